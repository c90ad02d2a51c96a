"""Drop the quoted part of a reply, but only the lines that the ticket already holds."""

import re

_MARKS = ("From:", "wrote:", "Von:", "De :", "De:", "보낸 사람", "보낸사람", "작성:", "差出人")
_ATTRIBUTION = re.compile(
    r"(?:(?:On|Am|Le|El|Em|Il|Op) .{0,200}\b(?:wrote|schrieb|a écrit|escribió|escreveu|ha scritto"
    r"|schreef)\b.{0,120}:|\d{4}.{0,200}(?:님이 작성|작성|のメール|写道)[:：])"
    r"|[-_ ]{2,40}(?:Original Message|원본 메시지|원본 메일|Ursprüngliche Nachricht"
    r"|Message d'origine|Mensaje original)[-_ ]{2,40}",
    re.IGNORECASE,
)
_SENDER = r"From|Von|De|보낸 ?사람|差出人"
_FROM_LINE = re.compile(rf"\*?(?:{_SENDER}) ?:")
_HEADER_LINE = re.compile(
    rf"\*?(?:{_SENDER}|Sent|Date|To|Cc|Gesendet|An|Envoyé|À|Enviado|Para|받는 ?사람|보낸 ?날짜|날짜"
    r"|참조|送信日時|宛先|Subject|Betreff|Objet|Asunto|제목|件名) ?:"
)
_SEARCH_BUDGET = 300_000_000
"""Characters searched for one ticket. Past it, quotes are kept, which loses nothing."""


def may_quote(text: str) -> bool:
    """A cheap test that most tickets fail."""
    if "\n" not in text:
        return False
    return ">" in text or (":" in text and any(map(text.__contains__, _MARKS)))


class Said:
    """What one ticket has said so far."""

    def __init__(self) -> None:
        self._squeezed = ""
        self._recent: list[str] = []
        self._budget = _SEARCH_BUDGET

    def without_repeats(self, text: str) -> str:
        if not may_quote(text):
            self._recent.append(text)
            return text
        lines = text.split("\n")
        bare = [line.lstrip("> \t").rstrip() for line in lines] + [""]
        kept: list[str] = []
        intro: list[str] = []  # "On Monday, X wrote:" stays only above a line that stays.
        in_chain = in_header = wrapped = False
        for line, this, following in zip(lines, bare, bare[1:], strict=False):
            if wrapped:
                wrapped = False
                intro.append(line)
            elif _ATTRIBUTION.fullmatch(this) or (
                wrapped := len(following) < 60
                and not _ATTRIBUTION.fullmatch(following)
                and bool(_ATTRIBUTION.fullmatch(f"{this} {following}"))
                and any(char.isdigit() for char in this)
            ):
                in_chain, intro = True, [line]
            elif _FROM_LINE.match(this) and _HEADER_LINE.match(following) and not in_header:
                in_chain = in_header = True
                intro = [line]
            elif in_header and _HEADER_LINE.match(this):
                intro.append(line)
            else:
                in_header = False
                is_quoted = in_chain or line.lstrip().startswith(">")
                if not this:
                    if kept and kept[-1] and not intro:
                        kept.append("")
                elif not (is_quoted and self._holds(this)):
                    kept += [*intro, line]
                    intro = []
                    self._recent.append(this)
                elif line.lstrip().startswith(">"):
                    # The quote is marked line by line, so unmarked lines are the writer's own.
                    in_chain, intro = False, []
        while kept and not kept[-1].strip("_ "):  # Outlook draws a line above its quote.
            kept.pop()
        return "\n".join(kept) or text

    def _holds(self, line: str) -> bool:
        if self._budget < 0:
            return False
        if self._recent:
            self._squeezed += "".join("".join(self._recent).split())
            self._recent.clear()
        self._budget -= len(self._squeezed)
        return "".join(line.split()) in self._squeezed
