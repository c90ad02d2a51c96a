"""Tickets with their topics: those of one input, or those that a series has counted."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from pydantic import BaseModel

from jobmill.errors import JobmillError
from jobmill.kinds.report.ledger import EXCERPT, MARK, NO_TOPIC, Entry, Mark
from jobmill.kinds.report.periods import Period
from jobmill.kinds.report.report import ReportOptions
from jobmill.kinds.report.series import PlacedBy, Series, series_key, topic_id
from jobmill.store.connection import Store
from jobmill.store.jobs.batches import read_known_fields
from jobmill.store.jobs.records import read_records
from jobmill.store.jobs.spec import StoredBatch
from jobmill.store.series import StoredSeries

Record = dict[str, Any]
ReadRecords = Callable[[str, int, int], Iterable[Record | None]]

COLUMNS = (
    "id", "date", "topic", "topic_name", "by.*", "status", "summary", "fields.*", "error", "flags",
)  # fmt: skip
PARTLY_READ_COLUMNS = (*COLUMNS[:4], "placed_by", "chance", *COLUMNS[4:7], EXCERPT, *COLUMNS[7:])
PAGE = 1000
LONGEST_SKIP = 50
SURE_TO_TAG = 0.7
"""A classifier's doubts cancel out in a count, but a wrong tag stays on its ticket."""

_ANSWER = ("summary", "fields", "problem_phrase", "flags", EXCERPT)


class CountedTicket(BaseModel):
    id: str
    date: datetime.date | None
    topic: str | None
    by: dict[str, str]
    fields: dict[str, str]
    summary: list[str] | None
    """None if its record is in neither Redis nor the archive. Empty if it has no summary."""
    placed_by: PlacedBy = "model"
    excerpt: str | None = None
    """How it begins, if its report had `--read`."""
    chance: float | None = None
    """How sure the classifier was, if it placed it."""
    moved: bool = False
    """A person put it in its topic."""


def counted_tickets(
    series: Series, ledger_rows: Iterable[int], read: ReadRecords
) -> Iterator[CountedTicket]:
    entries, topics = map(series.ledger.at, ledger_rows), series.ticket_topics()
    moved = {row for edit in series.edits.active.values() for row in edit.rows}
    while page := list(islice(entries, PAGE)):
        answers = earlier_answers(page, read)
        for entry in page:
            row, answer = series.ledger.rows[entry.key], answers.get((entry.batch, entry.place), {})
            yield CountedTicket(
                id=entry.id,
                date=Period.holding(entry.day, "day").dates.start,
                topic=topic_id(topics[row]),
                by=_values(entry, "by:"),
                fields=_values(entry, "field:"),
                summary=answer.get("summary"),
                placed_by=series.placed_by(row),
                excerpt=answer.get(EXCERPT),
                chance=_chance(entry) if series.placed_by(row) == "classifier" else None,
                moved=row in moved,
            )


def _chance(entry: Entry) -> float:
    return (100 + entry.closeness) / 100


def _values(entry: Entry, prefix: str) -> dict[str, str]:
    own = (name for name in entry.values if name.startswith(prefix))
    return {name.removeprefix(prefix): ", ".join(entry.values[name]) for name in own}


def rows(records: Iterable[Record | None], series: Series, read: ReadRecords) -> Iterator[Record]:
    """A ticket that wasn't read again gets its earlier summary."""
    ended, names, topics = filter(None, records), series.names(), series.ticket_topics()
    while page := list(islice(ended, PAGE)):
        marks = [Mark.of(record) if MARK in record else None for record in page]
        entries = [series.ledger.entry_for(mark) if mark else None for mark in marks]
        spared = [
            e if m and (m.is_known or m.is_repeat) else None
            for m, e in zip(marks, entries, strict=True)
        ]
        answers = earlier_answers(filter(None, spared), read)
        for record, entry, earlier in zip(page, entries, spared, strict=True):
            if earlier:
                answer = answers.get((earlier.batch, earlier.place), {})
                record |= answer | {"status": "succeeded", "cached": True}
            number = topics[row := series.ledger.rows[entry.key]] if entry else NO_TOPIC
            if entry and EXCERPT in record and record["status"] == "skipped":
                record["status"] = "succeeded"
            if entry:
                record["placed_by"] = series.placed_by(row)
            if entry and record["placed_by"] == "classifier":
                record["chance"] = _chance(entry)
            record.pop(MARK, None)  # A tombstone has none.
            yield record | {"topic": topic_id(number), "topic_name": names.get(number)}


def own_words(series: Series, ledger_rows: Iterable[int], read: ReadRecords) -> Iterator[str]:
    """Each ticket's excerpt or else its summary. It is empty if its record has neither."""
    entries = map(series.ledger.at, ledger_rows)
    while page := list(islice(entries, PAGE)):
        answers = earlier_answers(page, read)
        for answer in (answers.get((entry.batch, entry.place), {}) for entry in page):
            yield answer.get(EXCERPT) or "\n".join(answer.get("summary", ()))


def rows_counted_by(store: Store, job: StoredBatch, records: Iterable[Record]) -> Iterator[Record]:
    name = ReportOptions.model_validate_json(job.options).series
    [known] = read_known_fields(store, job.id, 1)
    series = Series(StoredSeries(store, series_key(name) if name else known["after"], name))
    for row in rows(records, series, partial(read_records, store)):
        yield row if row.get("chance", 1) >= SURE_TO_TAG else row | {"topic_name": None}


def earlier_answers(entries: Iterable[Entry], read: ReadRecords) -> dict[tuple[str, int], Record]:
    runs: dict[str, list[list[int]]] = defaultdict(list)
    for batch, index in sorted({(entry.batch, entry.place) for entry in entries}):
        if not runs[batch] or index - runs[batch][-1][-1] > LONGEST_SKIP:
            runs[batch].append([])
        runs[batch][-1].append(index)
    answers = {}
    for batch, nearby in runs.items():
        with suppress(JobmillError):
            for run in nearby:
                records = list(read(batch, run[0], run[-1] + 1))
                for index in run:
                    record = records[index - run[0]] or {}
                    answers[batch, index] = {
                        name: record[name] for name in _ANSWER if name in record
                    }
    return answers
