"""The lines of the Batch API's files, and what is kept of each. Importing this loads no SDK."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import orjson

from jobmill.errors import BatchBlocked, InputError, JobFailed
from jobmill.llm.account import MARGIN
from jobmill.llm.chat import Prompt
from jobmill.llm.endpoint import Api, Endpoint
from jobmill.llm.failures import (
    CallFailure,
    Rejected,
    Throttled,
    Transient,
    classify,
    classify_reported,
)
from jobmill.llm.prices import Pricing
from jobmill.llm.replies import Reply, read_reply
from jobmill.llm.terms import (
    PATHS,
    options_named_in,
    request_body,
)
from jobmill.llm.tokens import Tokens, estimate_messages, most_input_tokens

WITHOUT_BATCH_API = "Run the same command without --provider-batch."
LOCAL_HAS_NONE = f"The local model has no Batch API. {WITHOUT_BATCH_API}"

# The provider never ran such a row, so it uses up no attempt.
_NEVER_RAN = ("batch_expired", "batch_cancelled")
_KEPT_OF_A_REPLY = ("text", "problem", "input_tokens", "output_tokens", "reasoned")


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

    def most_it_can_cost(self, pricing: Pricing) -> int:
        return pricing.most(most_input_tokens(self.prompt), self.output_tokens)

    def line(self, index: str, api: Api, model: str, effort: str | None) -> bytes:
        prompt, limit = self.prompt, self.output_tokens
        row = {
            # All that reading its answer takes, since the request isn't kept.
            "custom_id": f"{index}-{prompt_key(prompt)}-{limit}-{estimate_messages(prompt)}",
            "method": "POST",
            "url": endpoint_path(api),
            "body": request_body(api, model, prompt, limit, effort, set(self.without)),
        }
        return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


@dataclass(slots=True)
class Answer:
    """What the provider said to one request: a reply that it billed, or an error."""

    key: str
    """Of the prompt. Empty where the provider lost the row."""
    output_limit: int = 0
    reply: Reply | None = None
    cost_nanos: int | None = 0
    """None when the price is unknown."""
    code: str = ""
    message: str = ""
    may_pass: bool = False
    """Whether the same request could work another time."""
    unsupported: tuple[str, ...] = ()
    billed: tuple[int, int] | None = None
    """The input and output tokens of an error that was billed."""

    unsure_nanos: int = 0
    """What may have been billed beyond its cost. Only the batch's budget keeps it."""

    def encode(self) -> bytes:
        """What the job needs of it. Its counters go to the batch apart from this."""
        stored = asdict(self)
        del stored["unsure_nanos"]
        stored["reply"] = self.reply and {name: stored["reply"][name] for name in _KEPT_OF_A_REPLY}
        return orjson.dumps(stored)

    @property
    def counters(self) -> dict[str, int]:
        tokens = (self.reply.input_tokens, self.reply.output_tokens) if self.reply else self.billed
        unsure = {"unsure_nanos": self.unsure_nanos} if self.unsure_nanos else {}
        if not tokens:
            return unsure
        return unsure | {
            "input_tokens": tokens[0] or 0,
            "output_tokens": tokens[1] or 0,
            **({"unpriced": 1} if self.cost_nanos is None else {"cost_nanos": self.cost_nanos}),
        }


LOST = Answer("", code="provider_error", message="The provider lost the request.", may_pass=True)


def require_batch_api(endpoint: Endpoint) -> None:
    if endpoint.is_local:
        raise InputError(LOCAL_HAS_NONE)


def endpoint_path(api: Api) -> str:
    return f"/v1{PATHS[api]}"


def prompt_key(prompt: Prompt) -> str:
    return hashlib.sha256(orjson.dumps(prompt)).hexdigest()[:16]


def decode_answers(stored: bytes) -> list[Answer]:
    answers = []
    for fields in map(orjson.loads, stored.splitlines()):
        reply = fields.pop("reply")
        answers.append(Answer(reply=reply and Reply(**reply), **fields))
    return answers


def read_line(
    line: bytes, api: Api, pricing: Pricing | None, secrets: Sequence[str]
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
        if error:
            raise classify_reported(error, secrets)
        if status != 200:
            raise classify(status, body, {}, secrets)
        answer.reply = read_reply(api, body, secrets)
        _bill(answer, answer.reply, input_estimate, pricing)
    except Throttled:
        return index, None
    except BatchBlocked as blocked:
        return index, blocked
    except (Transient, JobFailed) as failure:
        _blame(answer, failure)
        if isinstance(failure, CallFailure) and (billed := failure.billed):
            _bill(answer, billed, input_estimate, pricing)
            answer.billed = billed.input_tokens, billed.output_tokens
    return index, answer


def _bill(answer: Answer, tokens: Tokens, input_estimate: int, pricing: Pricing | None) -> None:
    if not tokens.input_tokens:
        tokens.input_tokens, tokens.is_estimated = input_estimate, True
    answer.cost_nanos = pricing.cost(tokens) if pricing else None
    if tokens.is_estimated:
        answer.unsure_nanos = round((answer.cost_nanos or 0) * (MARGIN - 1))


def _blame(answer: Answer, failure: Transient | JobFailed) -> None:
    answer.code, answer.message = failure.code, str(failure)
    answer.may_pass = isinstance(failure, Transient)
    if isinstance(failure, Rejected):
        answer.unsupported = tuple(options_named_in(failure.details))
