"""The tickets that a series has counted, and the marks by which their records join it.

A ticket takes about 25 bytes in Redis, and none of its text is kept.
"""

import hashlib
import sys
from array import array
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import orjson

from jobmill.kinds.report.periods import UNDATED
from jobmill.schemas.events import READ_AGAIN

NO_TOPIC = 0
BY_CONTENT = "#"
"""Begins the key of a ticket that has no id."""
_ERASED = "#erased:"
SHOWN_AS = "shown as"
"""A column of values: the topic that a ticket keeps, although a newer one is nearer."""
PLACED = "placed"
"""Another, for the tickets of a report with `--read` that have no summary."""
CLASSIFIED, CHOSEN = ("classified",), ("chosen",)
"""By the classifier, or read after all because it was in doubt."""
WAITING = -100
"""The closeness of a ticket that the classifier has yet to place."""

Values = dict[str, tuple[str, ...]]
"""By `by:<column>` or `field:<name>`. A list of choices has several, and a blank has none.

`SHOWN_AS`, `PLACED` and `edits.CORRECTED` are among them too.
"""


class Entry(NamedTuple):
    key: str
    """Tells it from every other ticket: its id or, without one, a digest of its text and day."""
    id: str
    batch: str
    place: int
    """With `batch`, where its summary's record is."""
    fingerprint: int
    """A digest of its text and of what was asked about it."""
    day: int
    topic: int
    """The number of the topic that it joined, before any merge, move or split."""
    closeness: int
    """To that topic's centre, in hundredths. If classified, it is minus the chance of an error."""
    text: int
    """A digest of its text alone, or 0 if that isn't known."""
    minute: int
    """Of its day. It is 0 for a date without a time."""
    voice: int
    """A digest of its customer or its wording, as `customers` makes it."""
    values: Values


TEXTS, NUMBERS = Entry._fields[:3], Entry._fields[3:-1]
_DIGESTS = "fingerprint", "text", "voice"


class Ledger:
    """In memory it is a column for each field of `Entry`, since it may hold millions."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.columns: dict[str, Any] = {name: [] for name in TEXTS}
        self.columns |= {name: array("q" if name in _DIGESTS else "i") for name in NUMBERS}
        self.replaced: set[int] = set()
        """The fingerprints of texts that later ones have replaced."""
        self.values: dict[str, list[tuple[str, ...] | None]] = {}
        self._has_erased = False
        self._shared: dict[tuple[str, ...], tuple[str, ...]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, key: str) -> bool:
        return key in self.rows or (self._has_erased and erased_key(key) in self.rows)

    def entry_for(self, mark: "Mark") -> Entry | None:
        return self.get(self.key_for(mark))

    def key_for(self, mark: "Mark") -> str:
        """Another input may have given its id to another ticket since this one was submitted."""
        if mark.is_new and (entry := self.get(mark.key)) and entry.text != mark.text:
            is_other = entry.day != mark.day or mark.numbers_rows
            if is_other and mark.text and not mark.key.startswith(BY_CONTENT):
                return own_key(mark.key, mark.text)
        return mark.key

    def get(self, key: str) -> Entry | None:
        row = self.rows.get(key)
        if row is None and self._has_erased:
            row = self.rows.get(erased_key(key))
        return None if row is None else self.at(row)

    def at(self, row: int) -> Entry:
        values = {name: v for name, column in self.values.items() if (v := column[row]) is not None}
        return Entry._make([*(column[row] for column in self.columns.values()), values])

    def add(self, page: dict[str, Any]) -> None:
        """Its entries replace any earlier ones of the same keys."""
        for name in page["values"].keys() - self.values.keys():
            self.values[name] = [None] * len(self)
        self._has_erased |= any(key.startswith(_ERASED) for key in page["key"])
        absent = [None] * len(page["key"])
        given = page | {
            "id": [own or key for own, key in zip(page["id"], page["key"], strict=True)],
            "batch": map(sys.intern, page["batch"]),
        }
        cells = [given[name] for name in self.columns]
        cells += [map(self._share, page["values"].get(name, absent)) for name in self.values]
        columns = [*self.columns.values(), *self.values.values()]
        for entry in zip(*cells, strict=True):
            size = len(self.rows)
            if (row := self.rows.setdefault(entry[0], size)) == size:
                for column, cell in zip(columns, entry, strict=True):
                    column.append(cell)
            else:
                earlier = self.columns["fingerprint"][row]
                for column, cell in zip(columns, entry, strict=True):
                    column[row] = cell
                self.replaced.add(earlier)
                self.replaced.discard(self.columns["fingerprint"][row])

    def _share(self, value: Sequence[str] | None) -> tuple[str, ...] | None:
        return None if value is None else self._shared.setdefault(tuple(value), tuple(value))


def own_key(ticket_id: str, text: int) -> str:
    """For a ticket that shares its id with another."""
    return f"{ticket_id}@t{text:x}"


def erased_key(key: str) -> str:
    """Stands for an erased ticket's key, so that it isn't counted twice if it is sent again."""
    if key.startswith(_ERASED):
        return key
    return _ERASED + hashlib.blake2b(key.encode(), digest_size=8).hexdigest()


def page_of(entries: Sequence[Entry]) -> dict[str, Any]:
    """As a ledger is stored: in pages of columns, which compress well."""
    page: dict[str, Any] = dict(zip(Entry._fields, zip(*entries, strict=True), strict=True))
    names = sorted({name for entry in entries for name in entry.values})
    return page | {
        "id": ["" if entry.id == entry.key else entry.id for entry in entries],
        "values": {name: [entry.values.get(name) for entry in entries] for name in names},
    }


MARK, EXCERPT = "counting", "excerpt"


class Mark(NamedTuple):
    key: str
    fingerprint: int
    day: int
    by: dict[str, str]
    text: int = 0
    minute: int = 0
    made: int = 0
    """The latest minute that its export mentions."""
    is_known: bool = False
    """The series has it as it is. Its job has no text, so it is skipped and costs nothing."""
    is_repeat: bool = False
    """Another row, or the series, has a later version of the ticket. This one has no text too."""
    is_new: bool = False
    """The series had no ticket of this key when it was submitted."""
    numbers_rows: bool = False
    moves: bool = False
    """The series has it on another day, and its owner has agreed to move it."""
    voice: int = 0
    is_passed_over: bool = False
    """The model isn't to read it. Its job is skipped, and its record has an excerpt."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Mark":
        own, day = record[MARK], record["date"]
        return cls(
            own.get("key", record["id"]),
            int(own["fingerprint"], 16),
            date.fromisoformat(day).toordinal() if day else UNDATED,
            record.get("by", {}),
            int(own.get("text", "0"), 16),
            own.get("minute", 0),
            own.get("made", 0),
            is_known="known" in own,
            is_repeat="repeat" in own,
            is_new="new" in own,
            numbers_rows="numbered" in own,
            moves="moves" in own,
            voice=own.get("voice", 0),
            is_passed_over="passed" in own,
        )

    def record_fields(self, ticket_id: str) -> dict[str, Any]:
        own = {
            "key": self.key != ticket_id and self.key,
            "fingerprint": f"{self.fingerprint:x}",
            "text": self.text and f"{self.text:x}",
            "minute": self.minute,
            "made": self.made,
            "known": self.is_known,
            "repeat": self.is_repeat,
            "new": self.is_new,
            "numbered": self.numbers_rows,
            "moves": self.moves,
            "voice": self.voice,
            "passed": self.is_passed_over,
        }
        return {
            "date": date.fromordinal(self.day) if self.day else None,
            **({"by": self.by} if self.by else {}),
            **({READ_AGAIN: True} if self.is_known or self.is_repeat else {}),
            MARK: {name: value for name, value in own.items() if value},
        }

    def values(self, fields: Mapping[str, Any]) -> Values:
        values = {f"by:{name}": value for name, value in self.by.items()}
        values |= {f"field:{name}": value for name, value in fields.items()}
        return {name: _choices(value) for name, value in values.items()}


def key_in_a_series(record: Mapping[str, Any]) -> str | None:
    """As an erasure spells it, since a row that the series knows by its text comes under that."""
    mark = record.get(MARK)
    return erased_key(mark.get("key", record["id"])) if isinstance(mark, dict) else None


def _choices(value: Any) -> tuple[str, ...]:
    given = value if isinstance(value, list) else [value]
    return tuple(
        item if isinstance(item, str) else orjson.dumps(item).decode()
        for item in given
        if item not in (None, "")
    )
