"""A report's fixed words, and the three lines and the notes as code drafts them."""

import hashlib
import math
from collections.abc import Iterator
from datetime import date, datetime
from typing import NamedTuple

from jobmill.errors import InputError
from jobmill.kinds.report.periods import BARELY_BEGUN
from jobmill.kinds.report.report import (
    Change,
    Measure,
    PeriodFigures,
    Reading,
    Tickets,
    TopicTrend,
    TrackedTrend,
    Trend,
    TrendReport,
)
from jobmill.llm.languages import language_name
from jobmill.pages import LANGUAGES, translated
from jobmill.schemas.values import clipped, dollars

LINES = 3
LARGEST = 3
IDS_IN_A_NOTE = 5
MOST_ASIDES = 10
NOTABLE = 0.15
"""The part of the tickets from which repeats get a note."""


class Words:
    """In the report's language or, if the catalog lacks that, in English."""

    def __init__(self, report: TrendReport) -> None:
        language = report.language.partition(" (")[0]
        self.are_in_its_language = language in LANGUAGES
        self.code = LANGUAGES.get(language, "en")
        self._unit, self._unit_word, t = report.unit, "", self.t
        self._unit_word, self.now, self.before = {
            "hour": (t("hour"), t("This hour"), t("Hour before")),
            "day": (t("day"), t("This day"), t("Day before")),
            "week": (t("week"), t("This week"), t("Week before")),
            "month": (t("month"), t("This month"), t("Month before")),
            None: (t("export"), t("This export"), t("Export before")),
        }[report.unit]
        self.trends = {
            "rising": t("Up"),
            "falling": t("Down"),
            "new": t("New"),
            "steady": t("Steady"),
        }
        parts = t("Support trends"), report.series, self.period(report.period)
        self.heading = " · ".join(filter(None, parts))

    def t(self, english: str, **values: object) -> str:
        return translated(self.code, english, unit=self._unit_word, **values)

    def label(self, value: str) -> str:
        """Of a value, or of a built-in field."""
        t = self.t
        return {
            "": t("(blank)"), "true": t("yes"), "false": t("no"),
            "sentiment": t("sentiment"), "urgency": t("urgency"), "resolved": t("resolved"),
            "negative": t("negative"), "neutral": t("neutral"), "positive": t("positive"),
        }.get(value, value)  # fmt: skip

    def period(self, period: PeriodFigures) -> str:
        if not (period.start and period.end):
            return ""
        t, days = self.t, (period.start, period.end)
        if self._unit == "month":
            return t("{month} {year}", **self._parts(period.start))
        whole = [t("{day} {month} {year}", **self._parts(day)) for day in days]
        short = [t("{day} {month}", **self._parts(day)) for day in days]
        if isinstance(period.start, datetime):
            return f"{whole[0]} {period.start:%H:%M} – {period.end:%H:%M}"
        if self._unit == "day":
            return whole[0]
        return f"{whole[0]} – {short[1]}" if self.code == "ko" else f"{short[0]} – {whole[1]}"

    def short(self, period: PeriodFigures) -> str:
        if not period.start:
            return ""
        if isinstance(period.start, datetime):
            return f"{period.start:%H:%M}"
        t, parts = self.t, self._parts(period.start)
        return t("{month}", **parts) if self._unit == "month" else t("{day} {month}", **parts)

    def day(self, day: date) -> str:
        time = f" {day:%H:%M}" if isinstance(day, datetime) else ""
        return self.t("{day} {month}", **self._parts(day)) + time

    def usual(self, expected: float | None) -> str:
        """For a table."""
        return "–" if expected is None else f"{about(expected):,}"

    def against(self, count: int, expected: float | None) -> str:
        """What follows a count that stands by itself, in large."""
        tickets = self.t(" ticket") if count == 1 else self.t(" tickets")
        return tickets if expected is None else f"{tickets}, {_usual(expected, 0, self)}"

    def facts_of_topic(self, topic: TopicTrend) -> list[str]:
        shared = topic.model_dump(include=set(Change.model_fields))
        return self.facts(Change(**shared, topics=[topic.id], total=topic.count))

    def facts(self, change: Change) -> list[str]:
        """What is known of a change beside its counts, each in a few words."""
        t, facts = self.t, []
        if change.margin:
            facts.append(t("Margin: ±{margin}", margin=change.margin))
        if change.since and change.trend != "falling":
            facts.append(t("Since {day}", day=self.day(change.since)))
        if change.customers and change.trend != "falling":
            facts.append(t("Customers: {count}", count=change.customers))
        facts += [
            t("Mostly in {where}", where=f"{clipped(part.value, 60)} ({part.column})")
            for part in change.concentrated_in
        ]
        return facts + [self._measure(measure) for measure in change.measures]

    def tracked(self, question: TrackedTrend) -> list[str]:
        """Its cells under `tracked_titles`."""
        count = self.t("Not judged") if question.count is None else f"{question.count:,}"
        if question.low != question.high:
            count += f" ({question.low:,}–{question.high:,})"
        before = "–" if question.previous_count is None else f"{question.previous_count:,}"
        trend = "–" if question.expected is None else self.trends[question.trend]
        cost = "–" if question.cost_usd is None else dollars(question.cost_usd)
        return [question.name, trend, count, self.usual(question.expected), before, cost]

    @property
    def tracked_titles(self) -> list[str]:
        t = self.t
        return [t("Tracked questions"), "", self.now, t("Usual"), self.before, t("Cost")]

    def _measure(self, measure: Measure) -> str:
        t, name, elsewhere = self.t, self.label(measure.name), measure.elsewhere
        if measure.value is None:
            text = t("{name}: {mean} on average", name=name, mean=amount(measure.mean or 0))
            other = amount(elsewhere or 0)
        else:
            known = {("resolved", "false"): t("unresolved"), (measure.name, "true"): name}
            label = known.get((measure.name, measure.value))
            label = label or f"{name} {self.label(measure.value)}"
            text, other = f"{label}: {measure.share or 0:.0%}", f"{elsewhere or 0:.0%}"
        if elsewhere is not None:
            text = t("{figure} (others {other})", figure=text, other=other)
        if measure.sum is not None:
            text = t("{figure}, {sum} in all", figure=text, sum=amount(measure.sum))
        return text

    def _parts(self, day: date) -> dict[str, str]:
        month = self.t("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec").split()[day.month - 1]
        return {"year": str(day.year), "month": month, "day": str(day.day)}


class Line(NamedTuple):
    text: str
    trend: Trend = "steady"
    names: tuple[str, ...] = ()
    """Of topics and values. A rewording must keep them as they are."""


def draft_lines(report: TrendReport) -> list[Line]:
    words = Words(report)
    if report.is_empty:
        return [Line(text) for text in _without_tickets(report, words)]
    t, totals = words.t, {"count": report.tickets, "previous": report.previous_tickets}
    caveats = [Line(text)] if (text := " ".join(_caveats(report, words))) else []
    volume = list(_volume_line(report, words))
    found = findings(report, words)
    lines = caveats + found[: LINES - len(caveats) - len(volume)] + volume
    is_too_few = report.tickets < BARELY_BEGUN * report.previous_tickets and report.unit != "hour"
    if is_too_few and (report.partial or report.unread.count > report.tickets):
        lines.append(
            Line(t("Too few of this {unit}'s tickets are counted to tell what else has changed."))
        )
    elif report.is_compared and found:
        lines.append(Line(t("Every other topic is within its usual range.")))
    elif report.is_compared:
        lines.append(Line(t("Every topic is within its usual range.")))
    others = [it for it in report.topics if it.count > 2 * it.automatic and it.trend == "steady"]
    if largest := others[:LARGEST]:
        listed = ", ".join(f"{topic.name} ({topic.count:,})" for topic in largest)
        text = t("The largest topics: {topics}.", topics=listed)
        if report.changes:
            text = t("The largest of those: {topics}.", topics=listed)
        lines.append(Line(text, names=tuple(topic.name for topic in largest)))
    elif report.tickets and not report.changes:
        lines.append(Line(t("Too few tickets are alike to make a topic.")))
    if report.previous_period:
        total = t(
            "Tickets in this {unit}: {count}, against {previous} in the one before.", **totals
        )
    else:
        total = t("Tickets in this {unit}: {count}.", **totals)
    return [*lines, Line(total)][:LINES]


def reworded(report: TrendReport, language: str | None) -> TrendReport:
    """With its sentences in a reader's language. Its names and quotes stay as they are."""
    wanted = language_name(language or report.language)
    if wanted.partition(" (")[0] == report.language.partition(" (")[0]:
        return report
    if wanted.partition(" (")[0] not in LANGUAGES:
        raise InputError(
            f"This report can be read in {', '.join({report.language: '', **LANGUAGES})}."
        )
    other = report.model_copy(update={"language": wanted})
    other.summary, other.notes = [line.text for line in draft_lines(other)], list(notes(other))
    return other


def remarks(report: TrendReport, words: Words) -> list[str]:
    """What a list of the findings needs beside them, so as not to mislead."""
    if report.is_empty or not findings(report, words):
        return [line.text for line in draft_lines(report)[:2]]
    tracked = (_tracked_line(it, words) for it in report.tracked if it.trend != "steady")
    return [*_caveats(report, words), *(it.text for it in (*_volume_line(report, words), *tracked))]


def wording_key(report: TrendReport, drafts: list[Line]) -> str:
    """Under which a series keeps the model's wording of these drafts."""
    return hashlib.sha256(repr([report.language, *map(tuple, drafts)]).encode()).hexdigest()[:16]


def name_key(report: TrendReport, change: Change) -> str:
    """Under which a series keeps the model's name for a change of these topics."""
    names = sorted(topic.name for topic in report.topics if topic.id in change.topics)
    return wording_key(report, [Line("name", names=tuple(names))])


def notes(report: TrendReport) -> Iterator[str]:
    t = (words := Words(report)).t
    if report.reading:
        yield " ".join(_how_it_was_read(report, report.reading, words))
    if report.previous_period and (report.partial or report.previous_partial):
        yield t("A change is reported only if it also holds on the days and hours that both have.")
    if count := report.automatic_tickets:
        yield t("Spam and automatic replies, which make no change: {count}.", count=count)
    has_flood = any(
        one.count - (one.customers or one.count) >= max(one.count / 2, 10) for one in report.topics
    )
    if (count := report.repeated_tickets) and (
        has_flood or count >= max(NOTABLE * report.tickets, 10)
    ):
        yield t("Repeats of one customer or one text, which make no change: {count}.", count=count)
    if count := report.unassigned.count:
        share = percent(count, report.tickets)
        yield t("Tickets that fit no topic: {count} ({share}).", count=count, share=share)
    if report.undated.count:
        yield t(
            "Undated tickets, which are in no {unit}: {count} ({ids}).", **_named(report.undated)
        )
    if report.unread.count:
        yield t(
            "Tickets that failed or had no text, and aren't counted: {count} ({ids}).",
            **_named(report.unread),
        )
    if report.previous_unread.count:
        yield t(
            "Tickets of the {unit} before that failed or had no text, and aren't counted: "
            "{count} ({ids}).",
            **_named(report.previous_unread),
        )
    if short := [past for past in report.history[:-2] if past.unread]:
        listed = (f"{words.short(past)} ({past.unread:,})".strip() for past in short)
        yield t(
            "Earlier periods that are short of tickets that failed or had no text: {periods}.",
            periods=", ".join(listed),
        )
    if report.later_tickets:
        yield t(
            "The next {unit} has barely begun. "
            "Its tickets so far, which aren't in this report: {count}.",
            count=report.later_tickets,
        )


def percent(count: int, total: int) -> str:
    share = 100 * count / max(total, 1)
    return f"{share:.{0 if share >= 10 or not share else 1 if share >= 0.1 else 2}f}%"


def amount(number: float) -> str:
    return f"{number:,.{0 if abs(number) >= 100 else 1}f}".removesuffix(".0")


def about(expected: float) -> int:
    """To two figures, which is all that an expectation is good for."""
    return round(float(f"{expected:.2g}"))


def _how_it_was_read(report: TrendReport, reading: Reading, words: Words) -> Iterator[str]:
    t, counts = words.t, {"read": reading.model, "count": report.tickets}
    if reading.words is None:
        yield t("The model read {read} of this {unit}'s {count} tickets.", **counts)
    else:
        yield t("No model read the tickets. The topics and their names are from their own words.")
    if count := reading.classifier:
        yield t("A classifier placed {count}, so the counts are estimates.", count=count)
    if reading.agreement is not None:
        share = f"{reading.agreement:.0%}"
        yield t("It agreed on {share} of a sample that it hadn't been taught.", share=share)
    if any(topic.margin for topic in report.topics):
        yield t("That sample corrects the counts, and gives their 95% margins (±).")


def _without_tickets(report: TrendReport, words: Words) -> Iterator[str]:
    t = words.t
    yield t("No tickets were counted for this {unit}.")
    if report.unread.count:
        yield t("All of its tickets failed or had no text.")
    else:
        yield t("Check that the export has arrived, and that it covers this {unit}.")
    yield t("Whether anything has changed isn't known.")


def _caveats(report: TrendReport, words: Words) -> Iterator[str]:
    t = words.t
    if report.partial:
        yield t("This {unit} is partial: its tickets don't cover all of it.")
    elif report.previous_partial:
        yield t("The {unit} before is partial: its tickets don't cover all of it.")
    if report.first:
        yield t("This is the first {unit}, so there is nothing to compare it with yet.")
    elif not report.is_compared:
        yield t("The {unit} before has no tickets, so there is nothing to compare this one with.")
    elif not (report.previous_period or report.unit == "hour") and _is_missed(report):
        yield t("The {unit} before has no tickets. Check that its export has arrived.")


def _is_missed(report: TrendReport) -> bool:
    """A desk may be closed on some days, such as every Sunday."""
    return report.unit != "day" or any(past.tickets for past in report.history[-9:-8])


def findings(report: TrendReport, words: Words) -> list[Line]:
    """The most important first. That a surge is over matters more than a third one, or a fall."""
    found = [change_line(report, change, words) for change in report.changes]
    rises = min(sum(change.trend != "falling" for change in report.changes), 2)
    found[rises:rises] = [passed_line(report, change, words) for change in report.passed]
    found += [_tracked_line(it, words) for it in report.tracked if it.trend != "steady"]
    return found + [drift_line(topic, words) for topic in report.drifting]


def _tracked_line(question: TrackedTrend, words: Words) -> Line:
    t, usual = words.t, _usual(question.expected, question.previous_count or 0, words)
    parts = {"name": question.name, "count": question.count, "usual": usual, "where": ""}
    if question.trend == "falling":
        text = t("{name}: down to {count}, {usual}{where}.", **parts)
    else:
        text = t("{name}: up to {count} tickets{since}, {usual}{where}.", since="", **parts)
    return Line(text, question.trend, (question.name,))


def asides(report: TrendReport, words: Words) -> list[str]:
    """What has passed and what drifts, but for that which is in the three lines."""
    lines = [passed_line(report, change, words) for change in report.passed[:MOST_ASIDES]]
    lines += [drift_line(topic, words) for topic in report.drifting[:MOST_ASIDES]]
    drafts = draft_lines(report)
    return [line.text for line in lines if line not in drafts]


def themes(report: TrendReport) -> list[tuple[TopicTrend, list[TopicTrend]]]:
    """Each as the sum of its topics, and those topics. The largest comes first."""
    found = []
    for theme in report.themes:
        own = [topic for topic in report.topics if topic.id in theme.topics]
        whole = TopicTrend(
            id=theme.id,
            name=theme.name,
            count=sum(topic.count for topic in own),
            previous_count=sum(topic.previous_count for topic in own),
            expected=sum(topic.expected or 0 for topic in own) if report.is_compared else None,
            history=summed(report, theme.topics),
            margin=math.ceil(math.hypot(*(topic.margin or 0 for topic in own))) or None,
        )
        found.append((whole, own))
    return sorted(found, key=lambda each: -each[0].count)


def summed(report: TrendReport, topics: list[str]) -> list[int]:
    """Their history together."""
    own = (topic.history for topic in report.topics if topic.id in topics)
    return [sum(counts) for counts in zip(*own, strict=True)]


def change_line(report: TrendReport, change: Change, words: Words) -> Line:
    t, values = words.t, [clipped(found.value, 60) for found in change.concentrated_in[:1]]
    where = "".join(t(", mostly in {value}", value=value) for value in values)
    count, expected, since = change.count, change.expected, ""
    if report.unit == "hour" and change.since:
        count, expected = change.total, change.total_expected
        since = t(" since {day}", day=words.day(change.since))
    usual = _usual(expected, change.previous_count, words)
    parts = {"name": change.name, "count": count, "since": since, "usual": usual, "where": where}
    if change.trend == "falling":
        text = t("{name}: down to {count}, {usual}{where}.", **parts)
    elif change.ongoing and not since and 2 * count < change.previous_count:
        parts["previous"] = change.previous_count
        text = t("{name}: easing, from {previous} tickets to {count}, {usual}{where}.", **parts)
        return Line(text, names=(change.name, *values))
    elif change.ongoing and not since:
        text = t("{name}: still up, at {count} tickets, {usual}{where}.", **parts)
    elif change.trend == "new":
        text = t("{name}: new, with {count} tickets{since}{where}.", **parts)
    else:
        text = t("{name}: up to {count} tickets{since}, {usual}{where}.", **parts)
    if all(topic.comes_and_goes for topic in report.topics if topic.id in change.topics):
        text = t("{line} It comes and goes.", line=text)
    return Line(
        text, "rising" if change.ongoing and not since else change.trend, (change.name, *values)
    )


def passed_line(report: TrendReport, change: Change, words: Words) -> Line:
    t, parts = words.t, {"name": change.name, "count": change.count, "total": change.total}
    parts["previous"] = change.previous_count
    if report.unit == "hour":
        text = t("{name}: back to normal, after {total} tickets.", **parts)
    else:
        text = t("{name}: back to normal, from {previous} tickets to {count}.", **parts)
    return Line(text, names=(change.name,))


def drift_line(topic: TopicTrend, words: Words) -> Line:
    t, line = words.t, topic.drift_line
    assert line
    each = {"day": t("a day"), "week": t("a week"), "month": t("a month")}.get(line.unit)
    parts = {
        "name": topic.name,
        "first": about(line.first),
        "last": about(line.last),
        "each": each if line.since else t("an export"),
        "since": t(" since {day}", day=words.day(line.since)) if line.since else "",
    }
    if topic.drift == "rising":
        text = t("{name}: slowly growing{since}, from about {first} to {last} {each}.", **parts)
    else:
        text = t("{name}: slowly declining{since}, from about {first} to {last} {each}.", **parts)
    return Line(text, topic.drift or "steady", (topic.name,))


def _volume_line(report: TrendReport, words: Words) -> Iterator[Line]:
    t, count = words.t, report.tickets
    usual = _usual(report.expected_tickets, report.previous_tickets, words)
    if report.volume == "rising":
        text = t("Total volume is up, to {count} tickets, {usual}.", count=count, usual=usual)
        yield Line(text, "rising")
    elif report.volume == "falling":
        text = t("Total volume is down, to {count} tickets, {usual}.", count=count, usual=usual)
        yield Line(text, "falling")


def _usual(expected: float | None, previous: int, words: Words) -> str:
    t = words.t
    if expected is None:
        return t("from {previous}", previous=previous)
    if not about(expected):
        return t("where there are usually none")
    return t("where about {expected} is usual", expected=about(expected))


def _named(tickets: Tickets) -> dict[str, object]:
    shown = [clipped(ticket_id, 40) for ticket_id in tickets.ticket_ids[:IDS_IN_A_NOTE]]
    return {"count": tickets.count, "ids": ", ".join(shown + ["…"] * (tickets.count > len(shown)))}
