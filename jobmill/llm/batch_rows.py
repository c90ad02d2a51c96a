"""The lines of the Batch API's files, and what is kept of each. Importing this loads no SDK."""

import hashlib
from dataclasses import dataclass
from typing import Self

import orjson

from jobmill.errors import BatchBlocked, InputError, JobFailed
from jobmill.llm import wire
from jobmill.llm.chat import Prompt
from jobmill.llm.endpoint import Api, Endpoint
from jobmill.llm.failures import Rejected, Throttled, Transient, classify
from jobmill.llm.prices import Price, cost_nanos
from jobmill.llm.tokens import estimate_tokens, most_input_tokens

WITHOUT_BATCH_API = "Run the same command without --provider-batch."
LOCAL_HAS_NONE = f"The local model has no Batch API. {WITHOUT_BATCH_API}"

# The provider never ran such a row, so it uses up no attempt.
_NEVER_RAN = ("batch_expired", "batch_cancelled")


@dataclass(slots=True)
class Request:
    """A call that a job wants made. Whoever uploads it words it for their provider's API."""

    prompt: Prompt
    output_tokens: int
    without: list[str]

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        fields = orjson.loads(stored)
        return cls(Prompt(**fields["prompt"]), fields["output_tokens"], fields["without"])

    def most_it_can_cost(self, price: Price) -> int:
        return cost_nanos(price, most_input_tokens(self.prompt), self.output_tokens)

    def line(self, index: str, api: Api, model: str, effort: str | None) -> bytes:
        prompt, limit = self.prompt, self.output_tokens
        estimate = sum(estimate_tokens(message["content"]) for message in prompt.messages)
        row = {
            # All that reading its answer takes, since the request isn't kept.
            "custom_id": f"{index}-{prompt_key(prompt)}-{limit}-{estimate}",
            "method": "POST",
            "url": endpoint_path(api),
            "body": wire.request_body(api, model, prompt, limit, effort, set(self.without)),
        }
        return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


@dataclass(slots=True)
class Answer:
    """What the provider said to one request: a reply that it billed, or an error."""

    key: str
    """Of the prompt. Empty where the provider lost the row."""
    output_limit: int = 0
    reply: wire.Reply | None = None
    cost_nanos: int | None = 0
    """None when the price is unknown."""
    code: str = ""
    message: str = ""
    may_pass: bool = False
    """Whether the same request could work another time."""
    unsupported: tuple[str, ...] = ()
    billed: tuple[int, int] | None = None
    """The input and output tokens of an error that was billed."""

    @property
    def counters(self) -> dict[str, int]:
        tokens = (self.reply.input_tokens, self.reply.output_tokens) if self.reply else self.billed
        if not tokens:
            return {}
        return {
            "input_tokens": tokens[0] or 0,
            "output_tokens": tokens[1] or 0,
            **({"unpriced": 1} if self.cost_nanos is None else {"cost_nanos": self.cost_nanos}),
        }


LOST = Answer("", code="provider_error", message="The provider lost the request.", may_pass=True)


def require_batch_api(endpoint: Endpoint) -> None:
    if endpoint.is_local:
        raise InputError(LOCAL_HAS_NONE)


def endpoint_path(api: Api) -> str:
    return f"/v1{wire.PATHS[api]}"


def prompt_key(prompt: Prompt) -> str:
    return hashlib.sha256(orjson.dumps(prompt)).hexdigest()[:16]


def decode_answers(stored: bytes) -> list[Answer]:
    answers = []
    for fields in map(orjson.loads, stored.splitlines()):
        reply = fields.pop("reply")
        answers.append(Answer(reply=reply and wire.Reply(**reply), **fields))
    return answers


def read_line(
    line: bytes, api: Api, price: Price | None, secret: str
) -> tuple[str, Answer | BatchBlocked | None] | None:
    """A row's index and its answer, which is None if it never ran. None for any other line."""
    try:
        row = orjson.loads(line)
        index, key, limit, estimate = row["custom_id"].split("-")
        answer, input_estimate = Answer(key, int(limit)), int(estimate)
        response, error = row.get("response") or {}, row.get("error") or {}
        status, body = int(response.get("status_code") or 500), response.get("body")
        if error.get("code") in _NEVER_RAN:
            return index, None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    try:
        if status != 200 or error:
            raise classify(500 if status == 200 else status, error or body, {}, secret)
        _bill(answer, wire.read_reply(api, body), input_estimate, price)
    except Throttled:
        return index, None
    except BatchBlocked as blocked:
        return index, blocked
    except (Transient, JobFailed) as failure:
        _blame(answer, failure, price)
    return index, answer


def _bill(answer: Answer, reply: wire.Reply, input_estimate: int, price: Price | None) -> None:
    if reply.input_tokens is None:
        reply.input_tokens = input_estimate
    if reply.output_tokens is None:
        reply.output_tokens = estimate_tokens(reply.text)
    answer.reply = reply
    answer.cost_nanos = price and cost_nanos(price, reply.input_tokens, reply.output_tokens)


def _blame(answer: Answer, failure: Transient | JobFailed, price: Price | None) -> None:
    answer.code, answer.message = failure.code, str(failure)
    answer.may_pass = isinstance(failure, Transient)
    if isinstance(failure, Transient) and failure.billed:
        answer.billed = failure.billed
        answer.cost_nanos = price and cost_nanos(price, *failure.billed)
    if isinstance(failure, Rejected):
        answer.unsupported = tuple(wire.unsupported_options(failure.details))
