"""Token estimates that need no tokenizer."""

from jobmill.llm.chat import Prompt

_TEMPLATE_TOKENS = 64


def estimate_tokens(text: str) -> int:
    """About how many tokens a current OpenAI tokenizer makes of this text."""
    if text.isascii():
        return len(text) * 2 // 9 + 1
    narrow = len(text.encode("ascii", "ignore"))
    return narrow * 2 // 9 + (len(text) - narrow) * 3 // 4 + 1


def most_input_tokens(prompt: Prompt) -> int:
    """A ceiling for budgets: no tokenizer makes more than one token of a byte."""
    size = sum(len(message["content"].encode()) + 8 for message in prompt.messages)
    return size + len(str(prompt.schema)) + _TEMPLATE_TOKENS
