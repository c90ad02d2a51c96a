"""Request bodies and replies of Chat Completions and of the Responses API, as plain JSON.

The SDK's typed models cost more CPU than the rest of a job, and hide none of what is checked here.
"""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from jobmill.llm.chat import Prompt, UnusableReply
from jobmill.llm.endpoint import Api
from jobmill.llm.failures import Transient

PATHS: dict[Api, str] = {"chat": "/chat/completions", "responses": "/responses"}
MOST_TOKENS = 10**9

# What a request can do without, and how a provider that rejects it words that.
_OPTIONAL = {
    "schema": re.compile(r"(?i)response_format|json.(schema|mode)|text\.format|structured output"),
    "temperature": re.compile(r"\btemperature\b"),
    "stop": re.compile(r"['\"`]stop['\"`]|\bstop (is|sequences?|parameter)"),
    "max_tokens": re.compile(r"max_completion_tokens"),
    "effort": re.compile(r"reasoning[._]effort"),
}
_UNUSABLE = {
    "refused": "The model refused to answer.",
    "cut_off": "The model's reply was cut off at the output limit.",
    "empty_reply": "The model's reply was empty.",
}


@dataclass(slots=True)
class Reply:
    text: str
    problem: str | None
    """`refused`, `cut_off` or `empty_reply`. Such a reply is billed like any other."""
    input_tokens: int | None
    output_tokens: int | None
    reasoned: bool

    def usable_text(self) -> str:
        if self.problem:
            raise UnusableReply(self.problem, _UNUSABLE[self.problem])
        return self.text


def request_body(
    api: Api,
    model: str,
    prompt: Prompt,
    output_tokens: int,
    effort: str | None = None,
    without: Set[str] = frozenset(),
) -> dict[str, Any]:
    schema = None if "schema" in without else prompt.schema
    effort = None if "effort" in without else effort
    body: dict[str, Any] = {"model": model}
    if api == "responses":
        body.update(input=prompt.messages, max_output_tokens=max(output_tokens, 16), store=False)
        if schema:
            body["text"] = {"format": {"type": "json_schema", **_named(schema)}}
        if effort:
            body["reasoning"] = {"effort": effort}
    else:
        body["messages"] = prompt.messages
        # Ollama ignores the newer name, and OpenAI's reasoning models reject the older.
        body["max_completion_tokens" if "max_tokens" in without else "max_tokens"] = output_tokens
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": _named(schema)}
        if effort:
            body["reasoning_effort"] = effort
        if prompt.stop and "stop" not in without:
            body["stop"] = prompt.stop
    if prompt.temperature is not None and "temperature" not in without:
        body["temperature"] = prompt.temperature
    return body


def unsupported_options(details: str) -> set[str]:
    """The optional parts of a request that a rejection names."""
    return {option for option, wording in _OPTIONAL.items() if wording.search(details)}


def read_reply(api: Api, body: Any) -> Reply:
    try:
        reply = _read_response(body) if api == "responses" else _read_completion(body)
        if not reply.problem and not reply.text.strip():
            reply.problem = "empty_reply"
    except (KeyError, IndexError, TypeError, AttributeError):
        raise malformed() from None
    return reply


def malformed() -> Transient:
    return Transient("malformed_reply", "The provider's reply wasn't in the form of its API.")


def _named(schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": "answer", "schema": schema, "strict": True}


def _read_completion(body: Any) -> Reply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    finish = choice.get("finish_reason")
    read, written = _count(usage.get("prompt_tokens")), _count(usage.get("completion_tokens"))
    # Gemini bills its thinking as output, but counts it only in the total.
    total = _count(usage.get("total_tokens")) or 0
    hidden = 0 if read is None or written is None else max(total - read - written, 0)
    written = written + hidden if written is not None else None
    if finish == "error":
        raise _failed("The provider failed partway through its reply.", read, written)
    is_filtered = isinstance(finish, str) and finish.startswith("content_filter")
    message = choice.get("message") or {} if is_filtered else choice["message"]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    thinks_aloud = content.lstrip().startswith("<think>")
    refused = message.get("refusal") or is_filtered
    return Reply(
        content.partition("</think>")[2] if thinks_aloud else content,
        "refused" if refused else "cut_off" if finish == "length" else None,
        read,
        written,
        bool(
            thinks_aloud
            or hidden
            or message.get("reasoning_content")
            or message.get("reasoning")
            or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        ),
    )


def _read_response(body: Any) -> Reply:
    status, usage = body["status"], body.get("usage") or {}
    read, written = _count(usage.get("input_tokens")), _count(usage.get("output_tokens"))
    if status not in ("completed", "incomplete"):
        raise _failed("The provider reported that its response failed.", read, written)
    messages = [item for item in body["output"] if item["type"] == "message"]
    parts = [part for message in messages for part in message["content"]]
    refused = any(part["type"] == "refusal" for part in parts) or (
        (body.get("incomplete_details") or {}).get("reason") == "content_filter"
    )
    return Reply(
        "".join(part["text"] for part in parts if part["type"] == "output_text"),
        "refused" if refused else "cut_off" if status == "incomplete" else None,
        read,
        written,
        bool((usage.get("output_tokens_details") or {}).get("reasoning_tokens")),
    )


def _failed(message: str, read: int | None, written: int | None) -> Transient:
    failure = Transient("provider_error", message)
    if read or written:
        failure.billed = read or 0, written or 0
    return failure


def _count(tokens: object) -> int | None:
    return tokens if type(tokens) is int and 0 <= tokens < MOST_TOKENS else None
