"""Read records from a workbook's sheets."""

import datetime
from collections.abc import Container, Iterator
from itertools import chain, islice

from jobmill.producers.files.delimited import Row
from jobmill.producers.files.headers import SAMPLE_ROWS, find_header
from jobmill.producers.files.notices import Notices
from jobmill.producers.files.record import Origin, Record
from jobmill.producers.files.sources import Source, damaged
from jobmill.producers.files.tables import table_records


def workbook_records(
    source: Source, expected: Container[str], notices: Notices
) -> Iterator[Record]:
    from python_calamine import CalamineError, CalamineWorkbook

    source.data.seek(0)
    try:
        sheet = CalamineWorkbook.from_filelike(source.data).get_sheet_by_index(0)
    except CalamineError as error:
        raise damaged(source.name, error) from None
    rows: Iterator[Row] = (
        (n, [_text(c) for c in cells], None)
        for n, cells in enumerate(sheet.to_python(skip_empty_area=False), 1)
    )
    sample = list(islice(rows, SAMPLE_ROWS))
    if header := find_header(sample, expected):
        rows = chain(sample[header.line - 1 :], rows)
        yield from table_records(
            rows, header, header.line > 1, Origin(source.name, "table", "row"), notices
        )


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)
