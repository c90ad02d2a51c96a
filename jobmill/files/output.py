"""Write results to JSON Lines, JSON, CSV, xlsx or Parquet: streamed, and never half a file."""

import csv
import io
import os
import re
import secrets
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import orjson

from jobmill.errors import InputError, JobmillError
from jobmill.files.notices import printable
from jobmill.files.record import ResultRow, Typed
from jobmill.files.result_table import kind_of, result_table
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
