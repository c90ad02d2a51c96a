"""Write results to JSON Lines, JSON, CSV, xlsx or Parquet: streamed, and never half a file."""

import csv
import io
import os
import pickle
import re
import secrets
import stat
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import orjson

from jobmill.errors import InputError, JobmillError
from jobmill.files.notices import printable
from jobmill.files.record import CsvRow, Number, ResultRow, Typed, numbered
from jobmill.files.sources import STDIN
from jobmill.sizes import pages

SUFFIXES = (".jsonl", ".json", ".csv", ".xlsx", ".parquet")


def check_output(
    path: Path, inputs: Sequence[str | Path] = (), suffixes: Sequence[str] = SUFFIXES
) -> None:
    """Raise InputError now if results couldn't, or shouldn't, be written to `path` later."""
    name = printable(str(path))
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{name} has no known extension. End it with {', '.join(suffixes)}.")
    if path.suffix.lower() == ".parquet":
        from jobmill.files.parquet import require_pyarrow

        require_pyarrow(name)
    target = _real(path)
    for source in inputs:
        if _is_same_file(target, source) or _is_linked_from(target, source):
            raise InputError(f"{name} is an input, and would be overwritten. Choose another name.")
        if str(source) != STDIN and _real(source) in target.parents:
            raise InputError(
                f"{name} is inside the input folder {printable(str(source))}, so the next run "
                "would read it as input. Choose a place outside that folder."
            )
    try:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(target.stat().st_mode):
                raise InputError(f"{name} is a folder or a device. Name a file.")
            if not os.access(target, os.W_OK):
                raise InputError(f"{name} is read-only. Choose another name.")
        probe = _draft_of(target)
        probe.touch(exist_ok=False)
        probe.unlink()
    except FileNotFoundError:
        raise InputError(f"The folder of {name} does not exist. Create it first.") from None
    except OSError as error:
        raise InputError(f"{name} can't be written: {error.strerror}. Choose another.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `path` if the block succeeds, and vanishes if not."""
    target = _real(path)
    draft = _draft_of(target)
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise JobmillError(
            f"{printable(str(path))} could not be written: {error.strerror or error}."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_results(path: Path, rows: Iterable[ResultRow], fields: Sequence[str]) -> None:
    """Write each (record, kept input columns) in the format that the extension names.

    A table shows only these `fields` of a record, and its metadata.
    """
    if path.suffix.lower() not in SUFFIXES:
        check_output(path)
    with atomic_write(path) as file:
        write_as(path.suffix.lower(), file, rows, fields)


def write_as(
    suffix: str, file: IO[bytes], rows: Iterable[ResultRow], fields: Sequence[str]
) -> None:
    writers: dict[str, Callable[[IO[bytes], Iterable[ResultRow]], None]] = {
        ".jsonl": _write_lines,
        ".json": _write_list,
        ".csv": partial(write_csv, fields=fields),
        ".xlsx": partial(write_xlsx, fields=fields),
        ".parquet": partial(write_parquet, fields=fields),
    }
    writers[suffix](file, rows)


def _write_lines(file: IO[bytes], rows: Iterable[ResultRow]) -> None:
    for row in rows:
        file.write(_json(*row) + b"\n")


def _write_list(file: IO[bytes], rows: Iterable[ResultRow]) -> None:
    file.write(b"[")
    for index, row in enumerate(rows):
        file.write((b",\n" if index else b"\n") + _json(*row))
    file.write(b"\n]\n")


def _json(record: dict[str, Any], columns: dict[str, Any]) -> bytes:
    line = orjson.dumps({**record, "columns": columns} if columns else record)
    if not line.isascii():
        # Valid in JSON, but many tools take these for line ends.
        for separator in "\x85\u2028\u2029":
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _draft_of(target: Path) -> Path:
    return target.with_name(f".jobmill-{secrets.token_hex(6)}.tmp")


def _is_same_file(target: Path, source: str | Path) -> bool:
    try:
        if str(source) == STDIN:
            return os.path.samestat(target.stat(), os.fstat(sys.stdin.fileno()))
        return target.samefile(source)
    except (OSError, ValueError, AttributeError):
        return False


def _is_linked_from(target: Path, source: str | Path) -> bool:
    """Whether a file in the input folder is a link to the target."""
    return os.path.lexists(target) and any(
        _is_same_file(target, Path(folder, name))
        for folder, _, names in os.walk(source)
        for name in names
    )


# Write results as a table that Excel opens as it is, in which text never becomes a formula.


SHEET_ROWS = 1_048_576
CELL_CHARACTERS = 32_767
_WIDTHS = {"id": 16, "status": 11, "summary": 90, "question": 60, "error": 30, "flags": 24}
_TIME_FORMATS = {
    "date": "yyyy-mm-dd",
    "datetime": "yyyy-mm-dd hh:mm:ss",
    "time": "hh:mm:ss",
    "duration": "[h]:mm:ss",
}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"-\d+(\.\d+)?")


def write_csv(file: IO[bytes], rows: Iterable[ResultRow], fields: Sequence[str]) -> None:
    # Without the byte-order mark, Excel reads UTF-8 in the system's legacy encoding.
    stream = io.TextIOWrapper(file, "utf-8-sig", newline="")
    try:
        # Quoting every cell keeps it whole where Excel splits on semicolons.
        plain, quoting = csv.writer(stream), csv.writer(stream, quoting=csv.QUOTE_ALL)
        with result_table(rows, fields, typed=False) as table:
            plain.writerow(map(_defused, table.names))
            for cells in table.rows:
                safe = list(map(_defused, cells))
                risky = any(";" in cell or "\t" in cell for cell in safe)
                (quoting if risky else plain).writerow(safe)
    finally:
        stream.detach()


def write_xlsx(file: IO[bytes], rows: Iterable[ResultRow], fields: Sequence[str]) -> None:
    """A full sheet goes on in the next sheet, and a full cell in the next column."""
    import xlsxwriter

    with (
        result_table(rows, fields, cell_limit=CELL_CHARACTERS) as table,
        tempfile.TemporaryDirectory() as scratch,
    ):
        book = xlsxwriter.Workbook(
            file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        )
        bold = book.add_format({"bold": True})
        # The text format keeps a cell from becoming a formula when someone edits it.
        text = book.add_format({"num_format": "@", "valign": "top"})
        wrapped = book.add_format({"num_format": "@", "valign": "top", "text_wrap": True})
        styles = [wrapped if name in _WIDTHS else text for name in table.names]
        shown_as = cache(lambda code: book.add_format({"num_format": code, "valign": "top"}))
        first = next(table.rows, None)
        while first is not None or not book.worksheets():
            count = len(book.worksheets())
            sheet = book.add_worksheet(f"Results {count + 1}" if count else "Results")
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(table.names):
                width = 28 if "instant" in table.kinds[column] else _WIDTHS.get(name, 20)
                sheet.set_column(column, column, width)
                _write_text(sheet, 0, column, name, bold)
            page = chain([first], islice(table.rows, SHEET_ROWS - 2)) if first else ()
            for number, cells in enumerate(page, 1):
                for column, cell in enumerate(cells):
                    if isinstance(cell, Typed) and (typed := _for_excel(cell)):
                        sheet.write(number, column, typed[0], shown_as(typed[1]))
                    elif cell:
                        _write_text(sheet, number, column, cell, styles[column])
            first = next(table.rows, None)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _for_excel(cell: Typed) -> tuple[Any, str] | None:
    """The value and its format, or None if Excel can't hold it."""
    kind, value = kind_of(cell), cell.value
    if kind in ("int", "float"):
        is_plain = cell.number_format in ("", "General")
        return value, ("0" if kind == "int" else "General") if is_plain else cell.number_format
    if isinstance(value, date) and value.year <= 1900:
        return None
    if kind == "instant":  # Excel has no time zones, so the format shows it.
        return value.replace(tzinfo=None), f'{_TIME_FORMATS["datetime"]} "{value:%z}"'
    if kind == "datetime" and ":" not in cell:
        return value, _TIME_FORMATS["date"]
    is_negative = isinstance(value, timedelta) and value.days < 0
    return (value, _TIME_FORMATS[kind]) if kind in _TIME_FORMATS and not is_negative else None


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own rich-text XML, and write it unescaped.
        failed = sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    else:
        failed = sheet.write_string(row, column, text, style)
    if failed:
        raise OSError("it has more columns than Excel allows. Write .csv or .jsonl instead")


def _defused(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


# Write results as a Parquet table, in which a column of one kind has that type.


_ROWS_IN_A_GROUP = 5_000


def write_parquet(file: IO[bytes], rows: Iterable[ResultRow], fields: Sequence[str]) -> None:
    import pyarrow
    import pyarrow.parquet

    types = [
        ({"bool"}, pyarrow.bool_()),
        ({"int", "long"}, pyarrow.int64()),
        ({"int", "float"}, pyarrow.float64()),
        ({"date"}, pyarrow.date32()),
        ({"date", "datetime"}, pyarrow.timestamp("us")),
        ({"instant"}, pyarrow.timestamp("us", "UTC")),
        ({"time"}, pyarrow.time64("us")),
        ({"duration"}, pyarrow.duration("us")),
    ]

    def array(cells: Sequence[str], kind: Any) -> Any:
        if kind == pyarrow.string():
            return pyarrow.array([str(cell) or None for cell in cells], kind)
        values = [cell.value if isinstance(cell, Typed) else None for cell in cells]
        if pyarrow.types.is_timestamp(kind):
            values = [datetime.combine(v, time()) if type(v) is date else v for v in values]
        return pyarrow.array(values, kind)

    with result_table(rows, fields) as table:
        schema = pyarrow.schema(
            (name, next((t for fit, t in types if set() < kinds <= fit), pyarrow.string()))
            for name, kinds in zip(table.names, table.kinds, strict=True)
        )
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for group in pages(table.rows, _ROWS_IN_A_GROUP, lambda row: sum(map(len, row))):
                arrays = list(map(array, zip(*group, strict=True), schema.types))
                writer.write_batch(pyarrow.record_batch(arrays, schema))


# Which cells of a result table are numbers or dates. Where there is any doubt, they are text.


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
