"""A report's one view, as a page that has no script and loads nothing, or for the dashboard."""

import re
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote

from jobmill.kinds.report import lines
from jobmill.kinds.report.report import TrendReport
from jobmill.pages import document, macros

CARDS = 6
"""Any further changes are folded away."""


def html_report(report: TrendReport) -> bytes:
    values = _values(report, is_live=False)
    return document(__package__, values["words"].code, title=values["words"].heading, **values)


def elements(report: TrendReport, part: str, *arguments: str) -> list[Any]:
    """One of view.html's macros as [tag, attributes, children...], which need no parsing."""
    values, tree = _values(report, is_live=report.series is not None), _Tree()
    view = macros(__package__, "view.html", values["words"].code, **values)
    tree.feed(str(getattr(view, part)(*arguments)))
    return tree.open[0]


def _values(report: TrendReport, *, is_live: bool) -> dict[str, Any]:
    words, drafts = lines.Words(report), lines.draft_lines(report)
    return {
        "report": report,
        "is_live": is_live,
        "words": words,
        "percent": lines.percent,
        "amount": lines.amount,
        "link": lambda id_: (report.ticket_url or "").replace("{id}", quote(id_, safe="")),
        "lines": [(text, it.trend) for text, it in zip(report.summary, drafts, strict=False)],
        "remarks": lines.remarks(report, words),
        "topics": {topic.id: topic for topic in report.topics},
        "counted": lambda it: (
            (it.total, it.total_expected) if report.unit == "hour" else (it.count, it.expected)
        ),
        "passed": [(it, lines.passed_line(report, it, words).text) for it in report.passed],
        "drifting": [(it, lines.drift_line(it, words).text) for it in report.drifting],
        "themes": lines.themes(report),
        "changes_in": lambda own: [c for c in report.changes if any(t.id in c.topics for t in own)],
        "history_of": lambda change: lines.summed(report, change.topics),
        "cards": CARDS,
    }


class _Tree(HTMLParser):
    """The view closes every tag that it opens."""

    def __init__(self) -> None:
        super().__init__()
        self.open: list[list[Any]] = [[]]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.open[-1].append(element := [tag, dict(attrs)])
        self.open.append(element)

    def handle_endtag(self, tag: str) -> None:
        self.open.pop()

    def handle_data(self, data: str) -> None:
        self.open[-1].append(re.sub(r"[ \n]+", " ", data))
