"""Token counts that need no tokenizer. docs/cost.md gives their accuracy."""

from string import ascii_letters

from jobmill.llm.chat import Prompt

_TEMPLATE_TOKENS = 64

# Tokens for each kind of character, fitted to support text. A space stands for a word.
_LETTER, _SPACE, _DIGIT_OR_MARK = 0.075, 0.65, 0.77
_WIDE = 0.56  # Hangul, kana, Han and emoji
_OTHER = 0.25  # Alphabets such as Cyrillic, Arabic and Thai

_PROSE = f"{ascii_letters} ".encode()
_NOT_ASCII = bytes(range(128, 256))
_NOT_FIRST_OF_WIDE = bytes(range(0xE3))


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


def most_input_tokens(prompt: Prompt) -> int:
    """A ceiling for budgets: no tokenizer makes more than one token of a byte."""
    size = sum(len(message["content"].encode()) + 8 for message in prompt.messages)
    return size + len(str(prompt.schema)) + _TEMPLATE_TOKENS
