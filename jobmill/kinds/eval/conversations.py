"""A case's conversation, as providers and data sets write one."""

import re
from collections.abc import Iterator
from typing import Any

from jobmill.files import messages as chats
from jobmill.kinds.eval.cases import (
    BadCase,
    Message,
    as_text,
    unpacked,
)

_ROLES = {
    "system": "system", "developer": "system", "user": "user", "human": "user",
    "assistant": "assistant", "gpt": "assistant", "ai": "assistant", "model": "assistant",
    "example_user": "user", "example_assistant": "assistant",
}  # fmt: skip
_TOOLS = ("tool", "function")
TOOL_RESULT = "[tool result] "
"""A case is text alone, so a tool's result is a message of the user that says what it is."""
A_CALL = re.compile(r"^\[calls ", re.MULTILINE)


def entries_of(value: Any) -> list[Any]:
    """The entries of a chat that a value holds, if it holds any."""
    items = unpacked(value)
    is_list = isinstance(items, list) and items and all(isinstance(it, dict) for it in items)
    return items if is_list and (chats.is_entry(items[0]) or "from" in items[0]) else []


def said(item: dict[str, Any]) -> Iterator[Message]:
    body = item["value"] if "value" in item else chats.body_of(item)
    # OpenAI's evals write few-shot examples as system messages with these names.
    if item.get("name") in ("example_user", "example_assistant"):
        item = item | {"role": item["name"]}
    is_plain = not (chats.has_parts(item) or isinstance(body, list))  # It is asked as written.
    for speaker, text in [(chats.role_of(item), body)] if is_plain else chats.turns(item, body):
        if (role := _ROLES.get(speaker := speaker.lower())) is None and speaker not in _TOOLS:
            raise BadCase(f'a message has the role "{speaker:.40}". Use system, user or assistant.')
        content = as_text(text) if role else TOOL_RESULT + as_text(text)
        yield Message.model_validate({"role": role or "user", "content": content})


def has_attachment(item: dict[str, Any]) -> bool:
    parts = body if isinstance(body := chats.body_of(item), list) else []
    return any(chats.attachment(part) for part in parts if isinstance(part, dict))


def system_text(value: Any) -> Any:
    """Anthropic's may be a list of blocks, and Gemini's has parts."""
    parts = chats.body_of(value) if isinstance(value, dict) else value
    if isinstance(parts, list) and any(isinstance(part, dict) for part in parts):
        return "\n".join(text for _, text in chats.turns({"role": "system"}, parts))
    return value
