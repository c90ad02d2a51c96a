"""Token estimates that need no tokenizer."""


def estimate_tokens(text: str) -> int:
    """About how many tokens a current OpenAI tokenizer makes of this text."""
    if text.isascii():
        return len(text) * 2 // 9 + 1
    narrow = len(text.encode("ascii", "ignore"))
    return narrow * 2 // 9 + (len(text) - narrow) * 3 // 4 + 1
