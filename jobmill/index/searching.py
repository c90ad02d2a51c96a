"""The filters of every search, and finding results by words through FTS5."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import orjson

from jobmill.errors import InputError
from jobmill.index import words
from jobmill.index.database import Copy, Record
from jobmill.schemas.metadata import Conditions
from jobmill.sizes import pages
from jobmill.store.ids import is_batch_id

ROWS_AT_ONCE = 500
_ROWS = 2**32


@dataclass(frozen=True)
class Filters:
    series: str | None = None
    topic: str | None = None
    since: date | None = None
    until: date | None = None
    where: Conditions = frozenset()
    batch: str | None = None
    """The id of a batch, or of one job."""


@dataclass
class Matches:
    rows: list[int]
    """Each result's `n`, in the order in which they are shown."""
    days: Counter[int]


class Scope:
    """The results that pass some filters, as the end of a query."""

    def __init__(self, copy: Copy, filters: Filters) -> None:
        self.copy = copy
        self.series = filters.series and copy.load_series(filters.series)
        self.day = "t.day" if self.series else "r.day"
        self._values: dict[str, Any] = {"series": self.series}
        self._tests = ["t.series = :series AND t.job = r.job"] if self.series else []
        where, topic = set(filters.where), filters.topic
        if self.series:  # There `topic` means the series' own.
            topic = next((value for key, value in where if key == "topic"), topic)
            where -= {("topic", topic or "")}
        self._labels = [words.labelled(*condition) for condition in sorted(where)]
        if topic is not None:
            self.require("t.topic = :topic", topic=self._topic_id(topic))
        if filters.since:
            self.require(f"{self.day} >= :since", since=filters.since.toordinal())
        if filters.until:
            self.require(f"{self.day} <= :until", until=filters.until.toordinal())
        if filters.batch:
            first, last = copy.jobs_named(filters.batch)
            self.require("r.job BETWEEN :first AND :last", first=first, last=last)
        elif not self.series:
            quoting = [name for name, kind in copy.origin.kinds.items() if not kind.searchable]
            hidden = {name for name in quoting if ("kind", name) not in where}
            self._tests += [f"r.kind != '{name}'" for name in sorted(hidden)]

    def require(self, test: str, **values: Any) -> None:
        self._tests.append(test)
        self._values |= values

    def select(self, columns: str, match: str = "", ending: str = "") -> Iterator[Any]:
        """`r` is a result, `t` its ticket in the series, and `words` its entry in FTS5."""
        match = " AND ".join(f"({part})" for part in [match, *self._labels] if part)
        tables = ["words"] * bool(match) + ["results r"] + ["tickets t"] * bool(self.series)
        tests = ["words MATCH :match AND r.n = words.rowid"] * bool(match) + self._tests
        # A CROSS JOIN fixes the order. Without words to start from, SQLite chooses it.
        joined = (" CROSS JOIN " if match else ", ").join(tables)
        query = f"SELECT {columns} FROM {joined} WHERE {' AND '.join(tests) or 1} {ending}"
        return self.copy.db.execute(query, self._values | {"match": match})

    def days_of(self, rows: Sequence[int]) -> list[int]:
        found = self.copy.db.execute(
            f"SELECT {self.day} FROM json_each(?) CROSS JOIN results r ON r.n = value "
            "LEFT JOIN tickets t ON t.series = ? AND t.job = r.job",
            [orjson.dumps(rows).decode(), self.series],
        )
        return [day for (day,) in found]

    def records(self, rows: Sequence[int]) -> Iterator[Record]:
        """In this order. In a series each has its date and its topic there."""
        for page in pages(rows, ROWS_AT_ONCE, int.bit_length):
            found = self.copy.db.execute(
                "SELECT x.record, t.day, t.topic, p.name FROM json_each(?) AS asked "
                "CROSS JOIN records x ON x.n = asked.value LEFT JOIN results r ON r.n = x.n "
                "LEFT JOIN tickets t ON t.series = ? AND t.job = r.job "
                "LEFT JOIN topics p ON p.series = t.series AND p.topic = t.topic",
                [orjson.dumps(page).decode(), self.series],
            )
            for stored, day, topic, name in found.fetchall():
                record = orjson.loads(stored)
                if self.series:
                    dated = day and date.fromordinal(day).isoformat()
                    record |= {"date": dated, "topic": topic, "topic_name": name}
                yield record

    def _topic_id(self, topic: str) -> str:
        if not self.series:
            raise InputError("A topic belongs to a series. Name that too.")
        found = self.copy.one(
            "SELECT topic FROM topics WHERE series = ? AND ? COLLATE NOCASE IN (topic, name)",
            self.series,
            topic,
        )
        if not found:
            raise InputError(
                f"No ticket of this series has the topic {topic!r:.80}. Give an id or a name that "
                "`jobmill topics list SERIES` shows."
            )
        return str(found)


def names_a_job(text: str) -> bool:
    batch_id, _, index = text.strip().partition(".")
    return is_batch_id(batch_id) and len(batch_id) > 20 and (index.isdecimal() or not index)


def by_words(scope: Scope, text: str) -> Matches:
    """The latest first, after any whose id is the text itself."""
    match, found = words.all_of(text), Matches([], Counter())
    if text.strip() and not match:
        raise InputError("There is no letter or digit to search for.")
    # One number for the day and the row, since SQLite would take longer to group them than to find.
    [(listed,)] = scope.select(f"json_group_array(ifnull({scope.day}, 0) * {_ROWS} + r.n)", match)
    keys = sorted(orjson.loads(listed))
    end = len(keys)
    while end:
        start = bisect_left(keys, (day := keys[end - 1] // _ROWS) * _ROWS)
        found.days[day], end = end - start, start
    found.rows = [key % _ROWS for key in reversed(keys)]
    if match and (exact := [n for (n,) in scope.select("r.n", words.labelled("id", text))]):
        first = set(exact).intersection(found.rows)
        found.rows.sort(key=first.__contains__, reverse=True)
    return found
