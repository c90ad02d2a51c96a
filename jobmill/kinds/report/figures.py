"""A report's figures, from a series as it stands. No model has a part in them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jobmill.errors import JobmillError
from jobmill.kinds.report.breakdowns import Values
from jobmill.kinds.report.changes import Changes, drifts, volume
from jobmill.kinds.report.customers import NOBODY
from jobmill.kinds.report.ledger import EXCERPT, NO_TOPIC, Entry
from jobmill.kinds.report.lines import draft_lines, name_key, notes, wording_key
from jobmill.kinds.report.margins import add_margins
from jobmill.kinds.report.periods import Period
from jobmill.kinds.report.report import PastPeriod, Tickets, TopicTrend, TrendReport
from jobmill.kinds.report.rows import ReadRecords
from jobmill.kinds.report.series import InputFacts, Series, Unread
from jobmill.kinds.report.tally import MOST_IDS, Tally
from jobmill.kinds.report.themes import themes_of
from jobmill.kinds.report.tracking import tracked_trends
from jobmill.schemas.sources import SOURCE_ID
from jobmill.schemas.values import clipped

HISTORY = 12
EXAMPLES = 3
QUOTE_CHARACTERS = 200


def build_report(series: Series, period: Period, read: ReadRecords) -> TrendReport:
    """Its lines and its changes' names are those that the model has worded, or else drafts."""
    options, facts = series.head.options, series.head.inputs.get(period.key, InputFacts())
    tally = Tally(series, period)
    calendar, latest = tally.calendar, tally.calendar.periods(period.unit)[:1]
    periods = tally.back_from(period, HISTORY)
    history = tally.table(periods).astype(int)
    totals = history.sum(axis=1)
    columns = [Values(tally, "by", name) for name in options.by]
    columns += [
        Values(tally, "field", name, is_number=kind == "number")
        for name, kind in options.fields.items()
    ]
    changes, drifting = Changes(tally, columns), dict(drifts(tally))
    episodes = {number: episode for episode in changes.episodes for number in episode.topics}
    topics, quoted = [], changes.quoted
    for number, name in series.names().items():
        now, before = tally.among(tally.now, [number]), tally.among(tally.before, [number])
        quoted += (examples := changes.examples(now, EXAMPLES))
        source = None if series.proper_name(number) else series.topic(number).phrases
        topic = TopicTrend(
            id=f"t{number}",
            name=name,
            name_from=next(iter(source or ()), None),
            expected=changes.expected([number]),
            customers=tally.customers(now),
            automatic=int((tally.voices[now] == NOBODY).sum()),
            examples=tally.ids(examples),
            history=history[:, number].tolist(),
            **dict(tally.compared(now, before)),
        )
        if tests := changes.tests:
            chance = min(2 * tests.above[number], 2 * tests.below[number], 1)
            topic.p_value = float(f"{chance:.2g}")
        if episode := episodes.get(number):
            topic.trend = changes.trend([number], episode)
            topic.comes_and_goes = changes.comes_and_goes(number)
            topic.concentrated_in = changes.current[changes.episodes.index(episode)].concentrated_in
        if line := drifting.get(number):
            topic.drift, topic.drift_line = "rising" if line.last > line.first else "falling", line
        topics.append(topic)
    records = {entry.id: _record(entry, read) for entry in map(series.ledger.at, quoted)}
    automatic = int((tally.voices[tally.now] == NOBODY).sum())
    trend, expected = volume(tally)
    report = TrendReport(
        batch_id=facts.batch_id,
        series=series.head.name,
        language=options.language,
        unit=period.unit if period.has_dates else None,
        period=period.dates,
        previous_period=period.previous.dates if len(tally.before) else None,
        partial=calendar.is_partial(period),
        previous_partial=bool(len(tally.before) and calendar.is_partial(period.previous)),
        first=len(tally.periods) == 1,
        tickets=len(tally.now),
        previous_tickets=len(tally.before),
        expected_tickets=expected,
        volume=trend,
        changes=changes.current,
        passed=changes.passed,
        repeated_tickets=round(len(tally.now) - automatic - tally.weights[tally.now].sum()),
        automatic_tickets=automatic,
        topics=sorted(topics, key=lambda t: (-t.count, -t.previous_count, int(t.id[1:]))),
        themes=themes_of(series),
        tracked=list(tracked_trends(tally, periods)),
        revision=series.edits.revision,
        unassigned=tally.compared(
            tally.among(tally.now, [NO_TOPIC]), tally.among(tally.before, [NO_TOPIC])
        ),
        undated=facts.undated,
        unread=_named(tally.unread(period), facts.unread),
        previous_unread=_named([] if tally.is_hourly else tally.unread(period.previous), Tickets()),
        later_tickets=sum(
            calendar.count(last) for last in latest if last != period == calendar.leading(last)
        ),
        breakdowns=[column.breakdown() for column in columns],
        history=[
            PastPeriod(
                **dict(past.dates),
                tickets=total,
                partial=calendar.is_partial(past),
                unread=0 if tally.is_hourly else len(tally.unread(past)),
            )
            for past, total in zip(periods, totals.tolist(), strict=True)
        ],
        quotes={id_: text for id_, it in records.items() if (text := _quote(id_, it, series))},
        ticket_url=options.ticket_url or _ticket_url(records),
    )
    add_margins(report, tally)
    for change in *report.changes, *report.passed:
        [change.name] = series.head.wordings.get(name_key(report, change)) or [change.name]
    drafts, report.notes = draft_lines(report), list(notes(report))
    worded = series.head.wordings.get(wording_key(report, drafts))
    report.summary = worded or [line.text for line in drafts]
    return report


def _named(unread: list[Unread], others: Tickets) -> Tickets:
    ids = [ticket.id for ticket in unread] + others.ticket_ids
    return Tickets(count=len(unread) + others.count, ticket_ids=ids[:MOST_IDS])


def _record(entry: Entry, read: ReadRecords) -> Mapping[str, Any]:
    with suppress(JobmillError):  # An imported series has no records.
        [record] = read(entry.batch, entry.place, entry.place + 1)
        return record or {}
    return {}


def _quote(ticket_id: str, record: Mapping[str, Any], series: Series) -> str | None:
    if record.get("summary"):
        return clipped(record["summary"][0], QUOTE_CHARACTERS)
    if record.get(EXCERPT):
        return clipped(record[EXCERPT].replace("\n", " "), QUOTE_CHARACTERS)
    return series.head.quotes.get(ticket_id)


def _ticket_url(records: Mapping[str, Mapping[str, Any]]) -> str | None:
    """If all of these are a source's tickets, whose addresses differ only in their ids."""
    forms: set[str | None] = set()
    for ticket_id, record in records.items():
        metadata = record.get("metadata", {})
        found = re.fullmatch(r"(https?://[^\s{]{1,500}/)(.+)", str(metadata.get("url")))
        is_linked = SOURCE_ID in metadata and found and found[2] == ticket_id
        forms.add(f"{found[1]}{{id}}" if found and is_linked else None)
    return forms.pop() if len(forms) == 1 else None
