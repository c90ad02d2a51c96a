"""Token counts, and estimates that need no tokenizer. docs/performance.md gives their accuracy."""

from dataclasses import dataclass
from functools import lru_cache
from string import ascii_letters

import orjson

from jobmill.llm.chat import Prompt

LIKELY_OUTPUT_TOKENS = 100
TEMPLATE_TOKENS = 64
_TOKENS_AROUND_A_MESSAGE = 4

# Tokens for each kind of character, fitted to support text. A space stands for a word.
_LETTER, _SPACE, _DIGIT_OR_MARK = 0.075, 0.65, 0.77
_WIDE = 0.56  # Hangul, kana, Han and emoji
_OTHER = 0.25  # Alphabets such as Cyrillic, Arabic and Thai

_PROSE = f"{ascii_letters} ".encode()
_NOT_ASCII = bytes(range(128, 256))
_NOT_FIRST_OF_WIDE = bytes(range(0xE3))


@dataclass(slots=True)
class Tokens:
    """What one call used. A count that the provider left out is 0."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Like those read, they are among the input tokens."""
    service_tier: str | None = None
    is_estimated: bool = False


def estimate_tokens(text: str) -> int:
    """About how many tokens o200k_base, OpenAI's current tokenizer, makes of this text."""
    encoded = text.encode(errors="replace")
    rest = encoded.translate(None, _PROSE)
    prose = len(encoded) - len(rest)
    words = encoded.count(b" ")
    tokens = (prose - words) * _LETTER + words * _SPACE + 1
    if len(encoded) == len(text):
        return int(tokens + len(rest) * _DIGIT_OR_MARK)
    marks = len(rest.translate(None, _NOT_ASCII))
    wide = len(rest.translate(None, _NOT_FIRST_OF_WIDE))
    other = len(text) - prose - marks - wide
    return int(tokens + marks * _DIGIT_OR_MARK + wide * _WIDE + other * _OTHER)


_estimate_instructions = lru_cache(16)(estimate_tokens)  # All of a batch's jobs have the same.


def estimate_messages(prompt: Prompt) -> int:
    tokens = 0
    for message in prompt.messages:
        estimate = _estimate_instructions if message.get("role") == "system" else estimate_tokens
        tokens += estimate(message["content"])
    return tokens


def likely_input_tokens(prompt: Prompt) -> int:
    # Providers bill a schema in a terser form than its JSON.
    schema = estimate_tokens(orjson.dumps(prompt.schema).decode()) // 2
    return schema + estimate_messages(prompt) + _TOKENS_AROUND_A_MESSAGE * len(prompt.messages)


def most_input_tokens(prompt: Prompt) -> int:
    """A ceiling for budgets: no tokenizer makes more than one token of a byte."""
    size = sum(len(message["content"].encode()) + 8 for message in prompt.messages)
    return size + len(str(prompt.schema)) + TEMPLATE_TOKENS
