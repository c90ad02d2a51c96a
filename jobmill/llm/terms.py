"""What a call asks of a model, and how that gives way to what the model shows that it can't take.

`request_body` words a call. A rejection may name an option, which is then left out. A schema gives
way by steps: first its limits, then itself for JSON of any shape, then that too. `Quirks` keeps
what is learned of a model, since lists of names go stale, and `Terms` applies it to one call.
Ordinary calls and the Batch API share all this.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Collection, Set
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from jobmill.errors import JobFailed
from jobmill.llm.chat import ContextOverflow, Prompt
from jobmill.llm.endpoint import Api
from jobmill.llm.replies import Reply
from jobmill.llm.tokens import TEMPLATE_TOKENS, estimate_messages, estimate_tokens

PATHS: dict[Api, str] = {"chat": "/chat/completions", "responses": "/responses"}

FORMAT_STEPS = ("schema_limits", "schema", "json")
# Of what is left out, only these can change an answer.
NOTICED_OPTIONS = {
    "effort": "the reasoning effort",
    "temperature": "a temperature",
    "schema_limits": "a JSON schema's limits",
    "schema": "a JSON schema",
}

_LIMITS = (
    *("minItems", "maxItems", "uniqueItems", "minLength", "maxLength", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minProperties", "maxProperties"),
)
_WORDINGS = {
    "schema_limits": re.compile(
        r"(?i)(?:min|max|unique)_?(?:items|length|properties)\b|multipleOf|exclusiveM"
        r"|['\"`.](?:minimum|maximum|pattern)\b|invalid (?:json )?schema|[._]schema(?:\.|: )"
        r"|(?<!json)(?<!json.)schema|grammar"
    ),
    "schema": re.compile(r"(?i)json.schema|structured.output|response_format[. ]type"),
    "json": re.compile(r"(?i)response_format|json.(?:mode|object)|text\.format|mime.?type"),
    "temperature": re.compile(r"\btemperature\b"),
    "stop": re.compile(r"['\"`]stop['\"`]|\bstop (is|sequences?|parameter)"),
    "max_tokens": re.compile(r"max_completion_tokens"),
    "effort": re.compile(r"(?i)reasoning[._ ]?effort|['\"`]reasoning['\"`]|support thinking"),
    "system": re.compile(
        r"(?i)\A(?=.*(?:support|enabled|allowed))"
        r".*(?:(?:system|developer)\W{1,2}(?:role|message|prompt|instruction)|role.{0,30}system)"
    ),
}

THINKING_TOKENS = 8000
# A server may be restarted with other limits.
LIMITS_SECONDS = 300
_MOST_FORMS = 1000

# The output should fit even if the prompt is this much longer than estimated.
_ESTIMATE_ERROR = 1.25
_LEAST_ROOM = 64
_LEAST_GUESSED_LIMIT = 512

_LIMIT_TOO_HIGH = re.compile(
    r"max_?(?:output_?|completion_?|new_?)?tokens.{0,80}?"
    r"(?:too (?:large|high|big)|less than|at most|exceed|valid range|maximum|[<>])",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d[\d,]{2,8}")

SMALLEST_CONTEXT = 500
# The estimate is at most a quarter too high, and seldom a sixth.
_SURELY = 0.8
_LIKELY = 0.85
_PADDING_TOKENS = 256
_NEAR = 8
# A tokenizer takes a ruled line or an indent in one or two bites.
_RUN = re.compile(r"(\W)\1{2,}")


def request_body(
    api: Api,
    model: str,
    prompt: Prompt,
    output_tokens: int,
    effort: str | None = None,
    without: Set[str] = frozenset(),
) -> dict[str, Any]:
    """`without` names the options to leave out."""
    messages = _without_system(prompt.messages) if "system" in without else prompt.messages
    effort = None if "effort" in without else effort
    body: dict[str, Any] = {"model": model}
    if api == "responses":
        body.update(input=messages, max_output_tokens=max(output_tokens, 16), store=False)
        if reply_format := _format(api, prompt, without):
            body["text"] = {"format": reply_format}
        if effort:
            body["reasoning"] = {"effort": effort}
    else:
        body["messages"] = messages
        # Ollama ignores the newer name, and OpenAI's reasoning models reject the older.
        body["max_completion_tokens" if "max_tokens" in without else "max_tokens"] = output_tokens
        if reply_format := _format(api, prompt, without):
            body["response_format"] = reply_format
        if effort:
            body["reasoning_effort"] = effort
        if prompt.stop and "stop" not in without:
            body["stop"] = prompt.stop
    if prompt.temperature is not None and "temperature" not in without:
        body["temperature"] = prompt.temperature
    return body


def _format(api: Api, prompt: Prompt, without: Set[str]) -> dict[str, Any] | None:
    if not prompt.schema:
        return None
    if "schema" in without:
        return None if "json" in without else {"type": "json_object"}
    schema = without_limits(prompt.schema) if "schema_limits" in without else prompt.schema
    named = {"name": "answer", "schema": schema, "strict": True}
    return {"type": "json_schema", **(named if api == "responses" else {"json_schema": named})}


def _without_system(messages: list[dict[str, str]]) -> list[dict[str, str]]:
    """The instructions go at the start of the first other message."""
    instructions = [message["content"] for message in messages if message["role"] == "system"]
    first, *rest = [m for m in messages if m["role"] != "system"] or [{"role": "user"}]
    content = "\n\n".join(filter(None, [*instructions, first.get("content")]))
    return [first | {"content": content}, *rest]


def options_named_in(details: str) -> set[str]:
    """The options that a rejection names."""
    return {option for option, wording in _WORDINGS.items() if wording.search(details)}


def options_used_by(prompt: Prompt, effort: str | None) -> set[str]:
    used = {
        **dict.fromkeys(FORMAT_STEPS, bool(prompt.schema)),
        "temperature": prompt.temperature is not None,
        "stop": bool(prompt.stop),
        "effort": bool(effort),
        "system": prompt.messages[0]["role"] == "system",
    }
    return {option for option, is_used in used.items() if is_used}


def _next_without(without: Set[str], named: Collection[str], prompt: Prompt) -> frozenset[str]:
    """What to leave out next. Of the format, that is the mildest step that could help."""
    droppable = options_used_by(prompt, "any").difference(FORMAT_STEPS) | {"max_tokens"}
    dropped = {*without, *droppable.intersection(named)}
    steps = [number for number, step in enumerate(FORMAT_STEPS) if step in named]
    if steps and prompt.schema:
        taken = sum(step in without for step in FORMAT_STEPS)
        if not taken and without_limits(prompt.schema) == prompt.schema:
            taken = 1
        dropped.update(FORMAT_STEPS[: max(steps[0], taken) + 1])
    return frozenset(dropped)


def without_limits(schema: Any) -> Any:
    """The same types, keys and choices, with no bound on sizes, numbers or spellings."""
    if isinstance(schema, list):
        return [without_limits(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions"):
            plain[keyword] = {name: without_limits(each) for name, each in value.items()}
        elif keyword not in _LIMITS:
            plain[keyword] = value if keyword in ("enum", "const") else without_limits(value)
    return plain


@dataclass
class Form:
    """How a model takes the requests that have one schema, or none."""

    without: frozenset[str]
    """The options that it rejects."""
    is_accepted: bool = False
    rejections_in_a_row: int = 0
    diagnosing: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class Limits:
    """In tokens, where they are known."""

    context: int | None = None
    output: int | None = None
    since: float = field(default_factory=time.monotonic)
    times_asked: int = 0


@dataclass
class Quirks:
    set_context: int | None = None
    """From the settings, or the local model's."""
    thinking_tokens: int = 0
    has_reasoned: bool = False
    tokens_per_estimate: dict[bool, float] = field(default_factory=dict)
    """What its tokenizer makes of text, by whether much of that is outside ASCII."""
    _limits: Limits = field(default_factory=Limits)
    _forms: dict[bytes, Form] = field(default_factory=dict)
    _without: frozenset[str] = frozenset()

    @property
    def limits(self) -> Limits:
        if time.monotonic() > self._limits.since + LIMITS_SECONDS:
            self._limits = Limits()
        return self._limits

    @property
    def context_tokens(self) -> int | None:
        own, told = self.set_context, self.limits.context
        return min(own, told) if own and told else own or told

    def form_of(self, prompt: Prompt) -> Form:
        """One schema that a provider rejects mustn't loosen the others."""
        key = orjson.dumps(prompt.schema)
        if key not in self._forms:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            self._forms[key] = Form(self._without)
        return self._forms[key]

    def note_accepted(self, form: Form, without: frozenset[str]) -> None:
        form.is_accepted, form.rejections_in_a_row = True, 0
        if without != form.without:
            form.without |= without
            self._without |= without.difference(FORMAT_STEPS)


class Terms:
    """The options that one call leaves out, and its output limit. Each answer may change them."""

    def __init__(self, quirks: Quirks, prompt: Prompt) -> None:
        self.form = quirks.form_of(prompt)
        self.without = self.form.without
        self.estimate = estimate_messages(prompt)
        """The prompt's tokens."""
        self._quirks = quirks
        self._prompt = prompt
        self._thinking_tokens = 0
        self._ceiling: int | None = None

    @property
    def wants_to_think(self) -> bool:
        return bool(self._thinking_tokens or self._quirks.thinking_tokens)

    def output_limit(self) -> int:
        """The answer's tokens and room to think, but never more than fits."""
        quirks, answer = self._quirks, self._prompt.max_output_tokens
        limit = answer + (self._thinking_tokens or quirks.thinking_tokens)
        if context := quirks.context_tokens:
            room = context - self.estimate - TEMPLATE_TOKENS
            sure_room = context - int(self.estimate * _ESTIMATE_ERROR) - 4 * TEMPLATE_TOKENS
            # With no room at all, the estimate may be what is wrong, so the provider decides.
            least = answer if room < _LEAST_ROOM else min(room, _LEAST_GUESSED_LIMIT)
            limit = min(limit, max(sure_room, least))
        return min(limit, self._ceiling or limit, quirks.limits.output or limit)

    def catch_up(self) -> bool:
        """Leave out what other calls have found to be rejected, and say whether that is more."""
        before, self.without = self.without, self.without | self.form.without
        return self.without != before

    def after_rejection(self, named: Collection[str], message: str, limit: int) -> bool:
        """Whether to ask again. `named` is what `options_named_in` found in the rejection."""
        if _LIMIT_TOO_HIGH.search(message):
            numbers = (int(number.replace(",", "")) for number in _NUMBER.findall(message))
            # The message has the HTTP status too.
            allowed = [number for number in numbers if _LEAST_GUESSED_LIMIT <= number < limit]
            return self._lower(limit, max(allowed, default=None))
        before = self.without
        self.without = _next_without(before, named, self._prompt)
        return self.without != before

    def after_overflow(self, overflow: ContextOverflow, limit: int) -> bool:
        """Whether to ask again. Some servers count the output limit against the context."""
        if context := overflow.context_tokens:
            self._quirks.limits.context = context
            if self.estimate + TEMPLATE_TOKENS + _LEAST_ROOM > context:
                return False
        return self.output_limit() < limit or self._lower(limit)

    def after_reply(self, reply: Reply, limit: int) -> bool:
        """Whether to ask again, with room to think. Raises if the prompt has taken that room."""
        quirks = self._quirks
        quirks.note_accepted(self.form, self.without)
        quirks.has_reasoned |= reply.reasoned
        if self._ceiling and self.estimate < limit:
            quirks.limits.output = limit
        answer = self._prompt.max_output_tokens
        if self._thinking_tokens and reply.problem is None and reply.output_tokens > answer:
            quirks.thinking_tokens = THINKING_TOKENS
        if reply.problem != "cut_off":
            return False
        # Where the chat template opens the reasoning, a cut-off reply shows no tag at all.
        start = reply.text.lstrip()[:1]
        if quirks.has_reasoned or not start or (self._prompt.schema and start not in "{[`"):
            self._thinking_tokens = THINKING_TOKENS
        if reply.reasoned:
            quirks.thinking_tokens = THINKING_TOKENS
        if self.output_limit() > limit:
            return True
        is_cramped = limit < answer + self._thinking_tokens
        if is_cramped and self.estimate > (quirks.context_tokens or 10**9) / 4:
            raise ContextOverflow
        return False

    def _lower(self, limit: int, allowed: int | None = None) -> bool:
        """By a guess, unless the provider said what it allows. Room to think goes first."""
        answer, guess = self._prompt.max_output_tokens, limit * 2 // 3
        if allowed or limit > answer:
            self._ceiling = allowed or max(guess, answer)
        elif limit > self.estimate and guess >= _LEAST_GUESSED_LIMIT:
            self._ceiling = guess
        else:
            return False
        return True


def cannot_fit(prompt: Prompt, estimate: int, context: int | None) -> bool:
    if context is None or estimate * _SURELY <= context:
        return False
    return sum(estimate_tokens(_RUN.sub(r"\1", m["content"])) for m in prompt.messages) > (
        context / _SURELY
    )


async def was_cut(
    prompt: Prompt,
    estimate: int,
    reply: Reply,
    quirks: Quirks,
    send: Callable[[Prompt], Awaitable[Reply]],
) -> bool:
    """Whether the server silently read only part of the prompt, as Ollama does.

    No estimate is good enough to prove that, so a doubt is settled by sending a longer prompt: the
    server's count of a whole prompt grows with it, and its count of a cut one doesn't. If it was
    cut, `quirks` learns a context. `send` makes one call for a few tokens.
    """
    read, context = reply.input_tokens, quirks.limits.context
    if reply.is_estimated:
        return estimate > (context or estimate)
    characters = sum(len(message["content"]) for message in prompt.messages)
    size = sum(len(message["content"].encode(errors="replace")) for message in prompt.messages)
    is_wide = size > 1.2 * characters
    usual = quirks.tokens_per_estimate.get(is_wide, 1)
    # A small vocabulary spells other scripts byte by byte, so that even a cut count looks high.
    could_be_longer = read < (size if is_wide else size / 2)
    if could_be_longer and (read < estimate * usual * _LIKELY or _is_a_limit(read, context)):
        try:
            longer = await send(_padded(prompt))
        except JobFailed:
            return False  # A server that refuses a long prompt doesn't cut one.
        if not longer.is_estimated and longer.input_tokens < read + _PADDING_TOKENS // 2:
            quirks.limits.context = context if context and context <= 2 * read + _NEAR else read
            return True
    quirks.tokens_per_estimate[is_wide] = usual + (read / estimate - usual) * 0.2
    return False


def _is_a_limit(read: int, context: int | None) -> bool:
    """Servers keep the whole context or half of it, and most contexts are a power of two."""
    limits = (context, context // 2) if context else (max(1 << (read - _NEAR).bit_length(), 2048),)
    return any(abs(read - limit) <= _NEAR for limit in limits)


def _padded(prompt: Prompt) -> Prompt:
    """In the oldest message after the instructions, since some servers drop whole messages."""
    messages = list(prompt.messages)
    place = next((n for n, message in enumerate(messages) if message["role"] != "system"), 0)
    padded = messages[place]["content"] + " the" * _PADDING_TOKENS
    messages[place] = messages[place] | {"content": padded}
    return replace(prompt, messages=messages)
