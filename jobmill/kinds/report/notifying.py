"""A report as a short message, whole or only its news."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from jobmill.channels import Message
from jobmill.kinds.report.html import html_report
from jobmill.kinds.report.lines import (
    Words,
    asides,
    change_line,
    passed_line,
    themes,
)
from jobmill.kinds.report.report import Change, TrendReport
from jobmill.schemas.events import ChangeReason
from jobmill.schemas.values import clipped

MOST_CHANGES = 10
MOST_EXAMPLES = 3

Link = Callable[[str], str | None]
"""Gives the address of the ticket that has this id."""


def message(report: TrendReport, link: Link = lambda ticket_id: None) -> tuple[str, str]:
    """Its title and its body, in plain text."""
    words = Words(report)
    t, changes = words.t, []
    for change in report.changes[:MOST_CHANGES]:
        counts, usual = f"{change.previous_count:,} → {change.count:,}", change.expected
        if report.unit == "hour":
            counts, usual = f"{change.total:,}", change.total_expected
        facts = [f"{t('Usual')}: {words.usual(usual)}"] * (usual is not None) + words.facts(change)
        changes.append(f"{words.trends[change.trend]} · {change.name}: {counts}")
        changes += [f"  {' · '.join(facts)}"] * bool(facts) + [*_examples(change, link, words)]
    changes += asides(report, words)
    desk = [f"{theme.name}: {theme.count:,}" for theme, _ in themes(report) if theme.count]
    tracked = [
        f"{trend} · {name}: {before} → {count}".removeprefix("– · ")
        for name, trend, count, _, before, _ in map(words.tracked, report.tracked)
    ]
    parts = (
        report.summary,
        changes and [t("What changed"), *changes],
        tracked and [t("Tracked questions"), *tracked],
        desk and [t("The whole desk"), " · ".join(desk)],
        report.notes,
    )
    body = "\n\n".join("\n".join(lines) for lines in parts if lines)
    return words.heading, body


def alert(
    report: TrendReport, news: Sequence[tuple[ChangeReason, Change]], link: Link
) -> tuple[str, str]:
    """Likewise, for the changes that have begun, doubled or ended."""
    words, parts = Words(report), []
    for reason, change in news[:MOST_CHANGES]:
        if reason == "ended":
            parts.append(passed_line(report, change, words).text)
            continue
        line = change_line(report, change, words).text
        lines = [words.t("Doubled: {line}", line=line) if reason == "doubled" else line]
        # An hour's line says since when.
        rest = change.model_copy(update={"since": None}) if report.unit == "hour" else change
        lines += [f"  {' · '.join(facts)}"] if (facts := words.facts(rest)) else []
        parts.append("\n".join([*lines, *_examples(change, link, words)]))
    if more := len(news[MOST_CHANGES:]):
        parts.append(words.t("The report has {count} more.", count=more))
    return words.heading, "\n\n".join(parts)


def whole(report: TrendReport, text: tuple[str, str], public_url: str | None) -> Message:
    """With the way to the report, and its page."""
    batch_id, (title, body) = report.batch_id, text
    way = f"jobmill wait {batch_id} --out report.html"
    way = f"{public_url}/#/batches/{batch_id}" if public_url else way
    last = Words(report).t("The report: {way}", way=way)
    return Message(title, f"{body}\n\n{last}", cache(lambda: html_report(report)))


def _examples(change: Change, link: Link, words: Words) -> Iterator[str]:
    """Links or ids, and none of the tickets' words, since a channel may have many readers."""
    if ids := change.examples[:MOST_EXAMPLES]:
        shown = [link(ticket_id) or clipped(ticket_id, 60) for ticket_id in ids]
        yield "  " + words.t("For example: {tickets}", tickets=" · ".join(shown))
