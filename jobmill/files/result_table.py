"""Lay results out as one table, in which a cell is text unless it is surely a number or a date."""

import pickle
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import orjson

from jobmill.files.record import CsvRow, Number, ResultRow, Typed, numbered

Reader = Callable[[str], Typed | None]

EXCEL_DIGITS = 15

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17}|[1-8]\d{18})(?:\.(\d{1,20}))?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_KINDS = {
    bool: "bool", int: "int", float: "float", date: "date", datetime: "datetime", time: "time",
    timedelta: "duration",
}  # fmt: skip


def as_number(text: str) -> Typed | None:
    """None if a number would show as something else, as 0042 and a 20-digit id would."""
    if not (match := _NUMBER.fullmatch(text)):
        return None
    if not (decimals := match[1]):
        return Typed(text, int(text), "0")
    if Decimal(repr(float(text))) != Decimal(text):
        return None
    return Typed(text, float(text), f"0.{'0' * len(decimals)}" if len(decimals) < 9 else "")


def _as_short_number(text: str) -> Typed | None:
    """One long id keeps its whole column text."""
    return as_number(text) if "." in text or len(text) <= EXCEL_DIGITS else None


def _as_date(text: str, *, day_first: bool) -> Typed | None:
    from jobmill.files.dates import as_date

    return as_date(text, day_first=day_first)


def _as_iso_date(text: str) -> Typed | None:
    return _as_date(text, day_first=False) if _ISO_DATE.fullmatch(text) else None


KEPT_READERS: tuple[Reader, ...] = (
    _as_short_number,
    *(partial(_as_date, day_first=first) for first in (False, True)),
)
OUTPUT_READERS: tuple[Reader, ...] = (_as_iso_date,)
"""A job's values are JSON, which has numbers of its own but no dates."""


def kind_of(cell: str) -> str:
    if not isinstance(cell, Typed):
        return "text"
    if isinstance(cell.value, datetime) and cell.value.tzinfo:
        return "instant"
    is_long = type(cell.value) is int and abs(cell.value) >= 10**EXCEL_DIGITS
    return "long" if is_long else _KINDS.get(type(cell.value), "text")


class ColumnType:
    """Sees every cell of a column. Its text is typed only if all of that reads in one way."""

    def __init__(self, readers: Iterable[Reader]) -> None:
        self._kinds: set[str] = set()
        self._has_text = self._is_ambiguous = False
        self._readers: dict[Reader, set[str]] = {reader: set() for reader in readers}
        """Those that have read every cell so far, and the kinds of what they read."""

    def see(self, cell: str, *, is_from_csv: bool) -> None:
        """Other formats have numbers of their own, so their text is meant as text."""
        if isinstance(cell, Typed):
            self._kinds.add(kind_of(cell))
            return
        self._has_text = True
        values = set()
        for reader in list(self._readers):
            if (is_from_csv or reader is not _as_short_number) and (typed := reader(cell)):
                self._readers[reader].add(kind_of(typed))
                values.add(typed.value)
            else:
                del self._readers[reader]
        self._is_ambiguous |= len(values) > 1

    def typed(self, cell: str) -> str:
        if cell and not isinstance(cell, Typed) and (reader := self._reader):
            return reader(cell) or cell
        return cell

    @property
    def kinds(self) -> set[str]:
        if not self._has_text:
            return self._kinds
        return self._kinds | (self._readers[self._reader] if self._reader else {"text"})

    @property
    def _reader(self) -> Reader | None:
        """01/02/2026 may be in January or February, unless another cell is 30/01/2026."""
        if self._is_ambiguous and len(self._readers) > 1:
            return None
        return next(iter(self._readers), None)


# Lay records and their kept columns out as one table.


MAX_COLUMNS = 16_384
_KEPT = "input"


@dataclass(frozen=True)
class Table:
    names: list[str]
    kinds: list[set[str]]
    """What each column holds, in the words of `kind_of`."""
    rows: Iterator[list[str]]
    """A number or a date is `Typed`."""


@contextmanager
def result_table(
    rows: Iterable[ResultRow],
    fields: Sequence[str],
    *,
    typed: bool = True,
    cell_limit: int | None = None,
) -> Iterator[Table]:
    """The rows pass through a file, since the last may add a column or change a column's type."""
    columns = _Columns([*fields, "metadata.*"])
    types: dict[int, ColumnType] = {}
    parts: dict[int, int] = defaultdict(lambda: 1)
    count = 0
    with tempfile.TemporaryFile() as spool:
        for record, kept in rows:
            cells, count = columns.cells(record, kept), count + 1
            pickle.dump(cells, spool)
            for index, cell in enumerate(cells) if typed else ():
                if index not in types:
                    types[index] = ColumnType(columns.readers.get(index, ()))
                if cell:
                    types[index].see(cell, is_from_csv=isinstance(kept, CsvRow))
                if cell_limit and len(cell) > cell_limit // 2:
                    parts[index] = max(parts[index], len(_split(cell, cell_limit)))

        names = columns.names()
        places = [(index, part) for index in names for part in range(parts[index])]

        def read_back() -> Iterator[list[str]]:
            for _ in range(count):
                cells = _padded(pickle.load(spool), len(names))
                for index, column in types.items():
                    cells[index] = column.typed(cells[index])
                if cell_limit and len(places) > len(names):
                    pieces = (_padded(_split(cells[i], cell_limit), parts[i]) for i in names)
                    yield [piece for some in pieces for piece in some]
                else:
                    yield [cells[index] for index in names]

        spool.seek(0)
        yield Table(
            [f"{names[i]} (part {part + 1})" if part else names[i] for i, part in places],
            [types[index].kinds if index in types else set() for index, _ in places],
            read_back(),
        )


class _Columns:
    """Numbers the columns as they turn up. A field marked `.*` has one for each of its keys."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._sources = [*(field.removesuffix(".*") for field in fields), _KEPT]
        self._plain = [field for field in fields if not field.endswith(".*")]
        self._spread = [field.removesuffix(".*") for field in fields if field.endswith(".*")]
        self._indexes = {(field, field): index for index, field in enumerate(self._plain)}
        self.readers: dict[int, Sequence[Reader]] = {}

    def cells(self, record: dict[str, Any], kept: dict[str, Any]) -> list[str]:
        cells = [_field(record.get(name), name) for name in self._plain]
        for field in self._spread:
            if (value := record.get(field)) is not None:
                values = value if isinstance(value, dict) else {field: value}
                for name, item in values.items():
                    self._put(cells, field, name, _field(item, ""))
        for name, item in kept.items():
            if name != "id" or item != record.get("id") or (_KEPT, name) in self._indexes:
                self._put(cells, _KEPT, name, _cell(item))
        return cells

    def names(self) -> dict[int, str]:
        """By index, in the order in which to write them, and each unlike the others."""
        taken = {name.casefold(): None for name in self._plain}
        names = dict(enumerate(self._plain))
        places = sorted(self._indexes.items(), key=lambda pair: self._sources.index(pair[0][0]))
        for (source, name), index in places:
            if index not in names:
                name = f"{name} ({source})" if name.casefold() in taken else name
                names[index] = numbered(name, names.values()) if name in names.values() else name
                if source != _KEPT:
                    taken[name.casefold()] = None
        return {index: names[index] for _, index in places}

    def _put(self, cells: list[str], source: str, name: str, cell: str) -> None:
        index = self._indexes.setdefault((source, name), len(self._indexes))
        if index >= MAX_COLUMNS:
            raise OSError(f"it would have over {MAX_COLUMNS:,} columns. Write .jsonl instead")
        if source != "metadata":
            self.readers[index] = KEPT_READERS if source == _KEPT else OUTPUT_READERS
        cells += [""] * (index + 1 - len(cells))
        cells[index] = cell


def _field(value: Any, name: str) -> str:
    if name == "error" and isinstance(value, dict):
        return f"{value.get('code')}: {value.get('message')}"
    is_lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "\n".join(value) if is_lines and name in ("summary", "flags", "") else _cell(value)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return as_number(value) or str(value) if isinstance(value, Number) else value
    if value is None:
        return ""
    text = orjson.dumps(value).decode()
    return Typed(text, value) if isinstance(value, int | float) else text


def _split(cell: str, limit: int) -> list[str]:
    if len(cell) <= limit // 2:
        return [cell]
    if len(cell.encode("utf-16-le")) > 2 * len(cell):
        limit //= 2  # Excel counts an emoji as two characters.
    return [cell[start : start + limit] for start in range(0, len(cell), limit)]


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))
