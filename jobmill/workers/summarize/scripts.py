"""Finding a summary that is written in the wrong script."""

from jobmill.llm.languages import script_of, script_sizes

_SAMPLE = 20_000
"""Characters, from each end of a ticket."""
_STRAY = 4
"""Two Chinese characters or four Greek letters: more than a unit's symbol."""
_SENTENCE = 16


def wrong_script(summary: str, ticket: str, language: str | None) -> str | None:
    """The script that shouldn't be there, if any. Latin product names are fine in any language."""
    if language is None and summary.isascii() and ticket.isascii():
        return None
    wanted = script_of(language) if language else None
    if language and not wanted:
        return None
    written = _sizes(summary)
    if not written:
        return None
    main = _main(written, share=0.15)
    foreign = [name for name, size in written.items() if name != "Latin" and size >= _STRAY]

    if wanted:
        if main != wanted:
            return main
    elif foreign in ([], [main]) and main == _main(_sizes(ticket[:120]), share=0.3) != "Latin":
        return None  # Written as the ticket starts, which settles most without reading on.
    if len(ticket) > 2 * _SAMPLE:
        ticket = ticket[:_SAMPLE] + ticket[-_SAMPLE:]
    source = _sizes(ticket)
    for name in foreign:
        if name != wanted and name not in source and (name, wanted) != ("Han", "Kana"):
            return name
    if wanted or not source or main == _main(source, share=0.3):
        return None
    # A Korean question above a long English log may be summarized in either.
    return None if main != "Latin" and source.get(main, 0) >= _SENTENCE else main


def _sizes(text: str) -> dict[str, int]:
    sizes = script_sizes(text)
    if "Kana" in sizes:  # Japanese mixes the two.
        sizes["Kana"] += sizes.get("Han", 0)
    return sizes


def _main(sizes: dict[str, int], share: float) -> str:
    """The largest script other than Latin, if it has this share against Latin."""
    latin = sizes.get("Latin", 0)
    size, name = max(
        ((size, name) for name, size in sizes.items() if name != "Latin"), default=(0, "")
    )
    return name if size > share * (size + latin) else "Latin"
