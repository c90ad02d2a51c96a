"""Read a table: split delimited text into rows, find the header, and set aside what is no data."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from jobmill.errors import InputError
from jobmill.files.decoding import Text
from jobmill.files.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS, TOO_LONG
from jobmill.files.notices import Notices, line_range
from jobmill.files.record import (
    CsvRow,
    Origin,
    Record,
    Row,
    distinct,
    header_key,
    looks_like_id,
)

NO_SEPARATOR = "\udc00"
"""For a table of one column. Decoded text never holds this character, or the next ones."""
_HIDDEN = dict(zip(['"', "\n", ", ", "; "], "\udc01\udc02\udc03\udc04", strict=True))
"""What stands in for text that `csv` would take for a mark."""
_SHOWN = str.maketrans({stand_in: text for text, stand_in in _HIDDEN.items()})
_CUT_SHORT = "the file ends inside a quoted cell. It may be cut short: export it again."
_UNPAIRED = 'its quotes don\'t pair up. Close the quote, or double it ("").'
_MERGED = "read as one row, though they look like several. If they are, remove the stray quotes."
# In each, a comma stands for the table's separator, and `mark` is left as it is.
_INNER_QUOTE = r'(?P<mark>(?:^|(?<=,)) *+"|"(?= *+(?:,|[\r\n]|$)))(?: ++(?=,|[\r\n]|$))?|\\?"'
_UNPAIRED_QUOTE = r'(?P<mark>(?:^|(?<=,))"[^"]*+"(?=,|$))|"'

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))


@dataclass(frozen=True)
class Dialect:
    separator: str
    padded: bool = False
    """Spaces follow each separator, and are no part of the next cell."""


def split_rows(
    lines: Iterator[str],
    dialect: Dialect,
    width: int = 0,
    first_line: int = 1,
    warn: Callable[[str], None] = lambda message: None,
) -> Iterator[Row]:
    """The rows, as `csv` reads them. A row that it refuses is read again, and costs no other.

    After a stray quote, every CSV library merges rows without a word, or stops. So the row's lines
    go back to `csv` with the quotes that can't be marks hidden, until it has the table's `width`.
    """
    taken: list[str] = []  # The lines of the row being read.
    waiting: deque[str] = deque()
    separator = dialect.separator
    read = partial(csv.reader, delimiter=separator, skipinitialspace=dialect.padded, strict=True)

    def feed() -> Iterator[str]:
        while line := waiting.popleft() if waiting else next(lines, ""):
            taken.append(line)
            if len(line) > MAX_ROW_CHARACTERS:
                raise csv.Error
            yield line

    def keep_only(count: int) -> None:
        waiting.extendleft(reversed(taken[count:]))
        del taken[count:]

    def mended() -> tuple[list[str], str | None]:
        first = taken[0]
        if len(first) > MAX_ROW_CHARACTERS:
            return first[:200].split(separator)[:-1], TOO_LONG
        keep_only(0)
        with suppress(csv.Error):  # Quotes in a quoted cell that aren't doubled.
            hidden = (_hiding(_INNER_QUOTE, line, dialect) for line in feed())
            if len(cells := next(read(hidden))) == width or not width:
                return _shown(cells), None
        keep_only(1)  # A quote that opens no cell, or one that is never closed.
        with suppress(csv.Error):
            for line in feed():
                if _ends_the_row(line, first, separator, width):
                    keep_only(len(taken) - 1)
                    break
        text = _hiding(_UNPAIRED_QUOTE, "".join(taken).rstrip("\r\n"), dialect)
        if len(text) >= MAX_ROW_CHARACTERS:
            return first[:200].split(separator)[:-1], TOO_LONG
        cells = _shown(next(read([re.sub(r"\r\n?|\n", _HIDDEN["\n"], text)], strict=False)))
        if taken[-1][-1] not in '\r\n"' and "".join(taken).count('"') % 2:
            return cells, _CUT_SHORT
        return cells, None if len(cells) == width or not width else _UNPAIRED

    def say(message: str) -> None:
        warn(f"{line_range(number, number + len(taken) - 1)}: {message}")

    number, rows = first_line, read(feed())
    while True:
        try:
            cells, problem = next(rows) or [""], None
            if len(taken) > 1 and _is_like_a_row(taken[1], cells[0], separator, width):
                if len(cells) != width:
                    raise csv.Error
                say(_MERGED)
        except StopIteration:
            return
        except csv.Error:
            (cells, problem), rows = mended(), read(feed())
            if not problem and any('"' in cell for cell in cells):
                say("a stray quote was read as text. Check this row.")
        yield number, cells, problem
        number += len(taken)
        taken.clear()


def _hiding(quotes: str, text: str, dialect: Dialect) -> str:
    """A separator before a space is a sentence's, unless all of the table is written so."""
    if (spaced := f"{dialect.separator} ") in _HIDDEN and not dialect.padded:
        text = text.replace(spaced, _HIDDEN[spaced])
    pattern = quotes.replace(",", re.escape(dialect.separator))
    return re.sub(pattern, lambda found: found["mark"] or _HIDDEN['"'], text)


def _shown(cells: list[str]) -> list[str]:
    return [cell.replace(_HIDDEN['"'] * 2, '"').translate(_SHOWN) for cell in cells]


def _ends_the_row(line: str, first: str, separator: str, width: int) -> bool:
    """Whether the line starts another row, as far as can be told without trusting quotes."""
    opens_a_cell = line.startswith('"') or f'{separator}"' in line
    is_as_wide = line.count(separator) == width - 1 and not line.rstrip().endswith('"')
    has_ids = all(looks_like_id(each.partition(separator)[0]) for each in (line, first))
    return width < 2 or opens_a_cell or is_as_wide or (has_ids and separator in line)


def _is_like_a_row(line: str, first_cell: str, separator: str, width: int) -> bool:
    """Stricter than `_ends_the_row`, since it doubts a row that is valid."""
    if width < 2 or line.count(separator) < width - 1:
        return False
    if looks_like_id(line.partition(separator)[0]) and looks_like_id(first_cell):
        return True
    inside = line.partition('"')[0]
    return inside.count(separator) == width - 1 > 1 and f"{separator} " not in inside


# Find a table's separator and its header, from its first rows.


SAMPLE_ROWS = 60
_SEPARATORS = ",\t;|"
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[ \t,;]*[\r\n]', re.IGNORECASE)
_KOREAN_SENTENCE = re.compile(r"(?:[어아해세예에네나가까데죠워와져돼려이]요|니다)[.!]?\s*$")
_NUMBER_OR_DATE = re.compile(r"[#$€£₩+-]?\d[\d\s.,:/TZ+-]*")


@dataclass(frozen=True)
class Header:
    line: int
    cells: list[str]
    known: int
    """How many of its cells are words that the caller expects."""
    is_data: bool = False
    """The table has no header, and this is its first row."""

    @property
    def names(self) -> list[str]:
        return distinct(
            (not self.is_data and clean_name(cell)) or f"column {number}"
            for number, cell in enumerate(self.cells, 1)
        )


@dataclass(frozen=True)
class Shape:
    dialect: Dialect
    header: Header
    regularity: float
    """The share of the rows under the header that are as wide as it is."""
    reads_as_text: bool
    """Two columns that are more likely a form's fields, a dialogue or sentences."""


def clean_name(cell: str) -> str:
    name = " ".join(cell.replace("\ufeff", "").replace("\u200b", "").split())
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == '"' else name


def find_header(rows: Sequence[Row], expected: Container[str]) -> Header | None:
    """The first full row, unless another holds more of the expected words."""
    filled = [(line, cells) for line, cells, _ in rows if _filled(cells)]
    if not filled:
        return None
    counts = Counter(_filled(cells) for _, cells in filled)
    usual = max(counts, key=lambda count: (count > 1, counts[count], count))
    first_full = next(
        index
        for index, (_, cells) in enumerate(filled)
        if _filled(cells) > usual / 2 and not _is_preamble(index, filled)
    )
    known = [_known(cells, expected) for _, cells in filled]
    best = first_full
    for index, (line, cells) in enumerate(filled[: first_full + 20]):
        if known[index] <= known[best] or any(map(_is_value, cells)):
            continue
        wider = _filled(cells) > _filled(filled[best][1])
        apart = index > 0 and filled[index - 1][0] < line - 1 and _is_one_line(filled[index - 1][1])
        most = 2 * known[index] > _filled(cells)
        is_title = index < first_full and _filled(cells) == 1 and not _has_value(filled[first_full])
        if not is_title and (index < first_full or wider or (most and (apart or known[index] > 1))):
            best = index
    line, cells = filled[best]
    below = filled[best + 1][1] if best + 1 < len(filled) else []
    return Header(line, cells, known[best], not known[best] and _is_data(cells, below))


def find_shape(sample: str, expected: Container[str], suffix: str) -> Shape | None:
    """Try each usual separator, and keep the one that makes the best table."""
    if declared := _DECLARED_SEPARATOR.match(sample):
        rest = sample[declared.end() - 1 :]
        return _shape(rest, Dialect(declared[1]), expected)
    single = _shape(sample, Dialect(NO_SEPARATOR), expected)
    shapes = [
        shape
        for separator in ("\t" if suffix == ".tsv" else "") + _SEPARATORS
        if separator in sample and (shape := _shape(sample, Dialect(separator), expected))
        if len(shape.header.cells) > 1
    ]
    if not shapes or not single:
        return single
    best = max(
        shapes,
        key=lambda shape: (
            shape.header.known if shape.regularity >= 0.3 or shape.header.known > 1 else 0,
            not shape.header.is_data and shape.header.line == single.header.line,
            round(shape.regularity, 1),
            len(shape.header.cells),
        ),
    )
    # One column of sentences has commas too, but its header has none.
    under_a_title = best.header.line > single.header.line
    is_prose = any(cell.startswith(" ") for cell in best.header.cells) or best.regularity < 0.6
    if not best.header.known and is_prose and (under_a_title or single.header.is_data):
        return best if best.header.is_data and looks_like_id(best.header.cells[0]) else single
    return best


def _shape(sample: str, dialect: Dialect, expected: Container[str]) -> Shape | None:
    lines = io.StringIO(sample, newline="")
    rows = list(islice((row for row in split_rows(lines, dialect) if any(row[1])), SAMPLE_ROWS))
    if not (header := find_header(rows, expected)):
        return None
    if not dialect.padded and header.cells[1:] and header.cells[1].startswith(" "):
        return _shape(sample, Dialect(dialect.separator, padded=True), expected)
    widths = [len(cells) for line, cells, _ in rows if line > header.line and _filled(cells)]
    regularity = widths.count(len(header.cells)) / len(widths) if widths else 0.5
    labels = [header_key(cells[0][:200]) for line, cells, _ in rows if line > header.line]
    reads_as_text = len(header.cells) == 2 and (
        header_key(header.cells[0][:200]) in labels
        or (len(set(labels)) == len(labels) and any(label in expected for label in labels))
        or all(_KOREAN_SENTENCE.search(cell) for cell in header.cells)
    )
    return Shape(dialect, header, regularity, reads_as_text)


def _is_preamble(index: int, filled: list[tuple[int, list[str]]]) -> bool:
    """A comment, or a line such as `Exported,2026-03-02` above a wider row of names."""
    cells = filled[index][1]
    return any(
        not _has_value(row)
        and _filled(row[1]) > 1
        and (len(row[1]) > len(cells) or cells[0].startswith("# "))
        and all(0 < len(cell) < 40 and not cell.startswith("# ") for cell in row[1])
        and (index > 0 or cells[0].startswith("# ") or _has_value(filled[index]))
        for row in filled[index + 1 : index + 6]
        if not any(len(earlier) == len(row[1]) > 1 for _, earlier in filled[:index])
    )


def _is_one_line(cells: list[str]) -> bool:
    return not any("\n" in cell for cell in cells)


def _filled(cells: list[str]) -> int:
    return len([*filter(str.strip, cells)])


def _known(cells: list[str], expected: Container[str]) -> int:
    keys = {header_key(cell.strip()) for cell in cells[:MAX_COLUMNS] if len(cell) < 200}
    return sum(key in expected for key in keys)


def _is_value(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell.strip()) is not None


def _has_value(row: tuple[int, list[str]]) -> bool:
    return any(map(_is_value, row[1]))


def _is_data(cells: list[str], below: list[str]) -> bool:
    def is_sentence(cell: str) -> bool:
        return cell.count(" ") >= 2 and (cell.rstrip().endswith((".", "!")) or len(cell) > 100)

    if _filled(cells) == 1:
        # A name taken for a ticket costs a call, but a ticket taken for a name is lost.
        cell = "".join(cells).strip()
        spaces = 4 if cell.endswith(("?", ":")) else 1 if _KOREAN_SENTENCE.search(cell) else 2
        return cell.count(" ") >= spaces
    if below and looks_like_id(cells[0]) and re.sub(r"\d+", "0", cells[0]) == re.sub(
        r"\d+", "0", below[0]
    ):  # fmt: skip
        return True
    return _is_value(cells[0]) or (any(map(is_sentence, cells)) and any(map(_is_value, cells)))


# Turn a table's rows into records, setting aside what isn't data and saying so.


_MOST_FOOTER_ROWS = 20
_EMPTY_OR_RULE = re.compile(r"[ \t\xa0\x1a\0\ufeff]*+| *+:?---[ :-]*+")
_TOTALS = frozenset(
    spelling(word) + colon
    for word in ("total", "totals", "grand total", "sum", "count", "합계", "총계", "총합계", "계")
    for spelling in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
_FOOTER = re.compile(
    r"(grand )?totals?\b(?! [a-z]+ [a-z])|(report )?(generated|exported|printed) (by|on|at|from)\b"
    r"|confidential information|copyright|©|end of (report|file|export)|page \d+"
    r"|\(?\d[\d,]* (rows?|records?|tickets?)\b|총 ?\d[\d,]* ?건|합계(?!.*[요다까?]$)"
    r"|출력 ?일|다운로드 ?일",
    re.IGNORECASE,
)
_SURE_FOOTER = re.compile(
    r"confidential information ?[-–] ?do not distribute\Z|generated by: "
    r"|(copyright|©).{0,80}all rights reserved\.?\Z",
    re.IGNORECASE,
)
"""No ticket reads so, in whichever column. The report's and the company's names stand around it."""


def delimited_records(text: Text, shape: Shape, notices: Notices) -> Iterator[Record]:
    origin = Origin(text.source.name, "table")
    header = shape.header
    lines = text.lines()
    above = sum(1 for line in islice(lines, header.line - 1) if line.strip(" \t\r\n,;|"))
    rows = split_rows(
        lines,
        shape.dialect,
        len(header.cells),
        header.line,
        lambda message: notices("rows with stray quotes", f"{origin.name}, {message}"),
    )
    yield from table_records(rows, header, above > 0, origin, notices)


def table_records(
    rows: Iterable[Row], header: Header, has_title: bool, origin: Origin, notices: Notices
) -> Iterator[Record]:
    """`rows` starts at the header."""
    if len(header.cells) > MAX_COLUMNS:
        raise too_wide(origin)
    rows = iter(rows)
    names, width = header.names, len(header.cells)
    if header.is_data:
        notices("tables without a header", f"{origin.name}: no header, so every row is data.")
    else:
        next(rows, None)
    if has_title:
        lines = line_range(1, header.line - 1, origin.unit)
        notices("titles", f"{origin.name}, {lines}: passed over as a title above the table.")

    held: list[Row] = []  # Rows that are a footer if no data follows them.
    doubtful = 0  # How many of those, from the first on, need a sure line of a footer among them.
    previous = [""]
    header_cells = [] if header.is_data else [clean_name(cell) for cell in header.cells]
    header_end = header.cells[-1]
    as_values = CsvRow if origin.unit == "line" else dict
    after_gap = False
    for row in rows:
        line, cells, problem = row
        last = cells[-1] if cells else ""
        ordinary = len(cells) == width and last and cells[0] and last != header_end
        if problem or not ordinary or cells[0] in _TOTALS or last.isspace():
            if not problem and _EMPTY_OR_RULE.fullmatch("".join(cells)):
                after_gap = True
                continue
            if last == header_end and list(map(clean_name, cells)) == header_cells:
                yield from _without_footer(held, doubtful, names, origin, notices)
                held, doubtful = [], 0
                place = f"{origin.name}, {origin.unit} {line}"
                notices("repeated headers", f"{place}: passed over a repeated header.")
                continue
            is_likely = not problem and _may_be_footer(cells, previous, width, after_gap)
            alone = "" if problem or width == 1 else _only_cell(cells)
            if is_likely or (alone and (after_gap or held or _SURE_FOOTER.match(alone))):
                held.append(row)
                doubtful = doubtful if is_likely else len(held)
                if len(held) > _MOST_FOOTER_ROWS:
                    yield _fit(held.pop(0), names, origin, notices)
                    doubtful = max(0, doubtful - 1)
                continue
        if held:
            yield from [_fit(each, names, origin, notices) for each in held]
            held, doubtful = [], 0
        previous, after_gap = cells or previous, False
        if len(cells) == width and not problem:
            yield Record(as_values(zip(names, cells)), origin, line)  # noqa: B905
        else:
            yield _fit(row, names, origin, notices)
    yield from _without_footer(held, doubtful, names, origin, notices)


def too_wide(origin: Origin) -> InputError:
    return InputError(f"{origin.name} has more than {MAX_COLUMNS:,} columns. Export fewer fields.")


def _may_be_footer(cells: list[str], previous: list[str], width: int, after_gap: bool) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    if filled == ["```"]:
        return True
    if width == 1 or any(len(cell) > 200 for cell in filled):
        return False
    if filled[0] in _TOTALS:
        return all(len(cell) < 24 for cell in filled)
    if len(filled) > 2 or not cells[0].strip() or looks_like_id(filled[0]):
        return False
    short = len(cells) < width
    if _FOOTER.match(filled[0]) and (short or after_gap or looks_like_id(previous[0])):
        return True
    return len(filled) == 1 and after_gap and (short or looks_like_id(previous[0]))


def _fit(row: Row, names: list[str], origin: Origin, notices: Notices) -> Record:
    line, cells, problem = row
    missing = len(names) - len(cells)
    values = zip(names, cells + [""] * missing, strict=False)
    record = Record((CsvRow if origin.unit == "line" else dict)(values), origin, line)
    if problem:
        return record.failing(problem)
    counts = f"it has {len(cells)} cell{'s' * (len(cells) > 1)} where the header has {len(names)}"
    if "".join(cells[len(names) :]).strip():
        fix = "Put quotes around any cell that holds the separator."
        return record.failing(f"{counts}. {fix if origin.unit == 'line' else 'Name each column.'}")
    if missing > 0:
        notices(
            "short rows",
            f"{record.place}: {counts}. The rest were read as empty. "
            "If a cell has line breaks, quote it.",
        )
    return record


def _only_cell(cells: list[str]) -> str:
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_alone = len(filled) == 1 and len(filled[0]) <= 200 and not looks_like_id(filled[0])
    return filled[0] if is_alone else ""


def _without_footer(
    last: list[Row], doubtful: int, names: list[str], origin: Origin, notices: Notices
) -> Iterator[Record]:
    if any(_SURE_FOOTER.match(_only_cell(cells)) for _, cells, _ in last):
        doubtful = 0
    yield from (_fit(row, names, origin, notices) for row in last[:doubtful])
    if footer := last[doubtful:]:
        lines = line_range(footer[0][0], footer[-1][0], origin.unit)
        notices("footers", f"{origin.name}, {lines}: passed over as a footer under the table.")
