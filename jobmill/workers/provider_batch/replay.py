"""The model of a job whose calls go through the Batch API."""

import orjson

from jobmill.errors import BatchBlocked, JobFailed, JobSignal
from jobmill.llm.batch_rows import LOCAL_HAS_NONE, Answer, Request, prompt_key
from jobmill.llm.calls import JobModel
from jobmill.llm.chat import ContextOverflow, Prompt
from jobmill.llm.provider import THINKING_TOKENS


class RequestFiled(JobSignal):
    """The job can go no further until the provider has answered this."""

    def __init__(self, request: Request) -> None:
        self.request = orjson.dumps(request)


class ReplayingModel(JobModel):
    """Applies the ordinary retry policy to the answers so far, and files the next attempt."""

    answers: list[Answer]
    may_file: bool
    """False once the batch has gone back to ordinary calls."""

    async def complete(self, prompt: Prompt) -> str:
        key, attempts = prompt_key(prompt), self._calls.settings.max_attempts
        quirks = self._calls.provider.quirks(self.name)
        without: set[str] = set()
        failures = 0
        for answer in (answer for answer in self.answers if answer.key in (key, "")):
            if reply := answer.reply:
                quirks.unsupported = quirks.unsupported | without
                had_no_room = answer.output_limit == prompt.max_output_tokens
                if not (reply.reasoned and reply.problem == "cut_off" and had_no_room):
                    return reply.usable_text()
                quirks.thinking_tokens = THINKING_TOKENS
            elif answer.may_pass:
                failures += 1
                if failures >= attempts:
                    gave_up = f"{answer.message} Gave up after {attempts} attempts."
                    raise JobFailed(answer.code, gave_up)
                self.retries += 1
            elif answer.code == "context_length":
                raise ContextOverflow
            elif without.issuperset(answer.unsupported):
                raise JobFailed(answer.code, answer.message)
            else:
                without.update(answer.unsupported)
        if not self.may_file:
            return await super().complete(prompt)
        if self.is_local:
            raise BatchBlocked("no_batch_api", LOCAL_HAS_NONE)
        output_tokens = prompt.max_output_tokens + quirks.thinking_tokens
        raise RequestFiled(Request(prompt, output_tokens, [*without, *quirks.unsupported]))
