"""Read a Parquet file's rows as JSON's would be read: structs are objects, and numbers text."""

import math
import re
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from jobmill.errors import InputError
from jobmill.files.json_records import Parser
from jobmill.files.notices import Notices, quoted
from jobmill.files.record import Number, Origin, Record, Typed
from jobmill.files.sources import Source, damaged
from jobmill.files.workbooks import cell_text
from jobmill.schemas.kinds import how_to_install

_ROWS_AT_ONCE = 256
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")


def require_pyarrow(name: str) -> None:
    if not find_spec("pyarrow"):
        raise InputError(f"{name} is Parquet. {how_to_install('parquet')}")


def parquet_records(source: Source, notices: Notices) -> Iterator[Record]:
    require_pyarrow(source.name)
    import pyarrow
    import pyarrow.parquet

    origin, number = Origin(source.name, "json", "row"), 0
    # Spark, pandas and DuckDB move a partition's columns out of the file, into its folders' names.
    partition = {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in _PARTITION.findall(source.name)
    }
    try:
        file = pyarrow.parquet.ParquetFile(
            source.data,
            buffer_size=2**20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's year 9999 wraps to 1816.
        )
        # pandas saves its own row numbers as a column.
        fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_")]
        for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
            columns = {field.name: _values(batch[field.name]) for field in fields}
            for cells in zip(*columns.values(), strict=True):
                number += 1
                record = Record(dict(zip(columns, map(_value, cells), strict=True)), origin, number)
                for (name, value), cell in zip(record.values.items(), cells, strict=True):
                    if value is None and isinstance(cell, bytes):
                        advice = f"{quoted([name])} holds bytes that aren't UTF-8, read as empty."
                        notices.once(f"{record.place}: {advice}", key=advice)
                for name, value in partition.items():
                    record.values.setdefault(name, value)
                yield record
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise damaged(source.name, error) from None


def _values(column: Any) -> list[Any]:
    return list(column.cast(_in_microseconds(column.type), safe=False).to_pylist())


def _in_microseconds(kind: Any) -> Any:
    """Python's times have no nanoseconds, which pandas and Spark write."""
    import pyarrow

    if pyarrow.types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    if pyarrow.types.is_duration(kind):
        return pyarrow.duration("us")
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if pyarrow.types.is_time64(kind):
        return pyarrow.time64("us")
    if pyarrow.types.is_map(kind):
        return pyarrow.map_(_in_microseconds(kind.key_type), _in_microseconds(kind.item_type))
    if pyarrow.types.is_dictionary(kind):
        return _in_microseconds(kind.value_type)
    if isinstance(kind, pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType):
        return pyarrow.large_list(_in_microseconds(kind.value_type))
    return kind


def _value(value: Any) -> Any:
    match value:
        case None | bool() | str():
            return value
        case dict():
            return {str(key): _value(item) for key, item in value.items()}
        case [tuple(), *_]:  # A map, whose keys may repeat, and may be of any type.
            return Parser().object([(str(_value(key)), _value(item)) for key, item in value])
        case list():
            return list(map(_value, value))
        case float() if not math.isfinite(value):
            return None
        case int() | float():
            return Number(cell_text(value))
        case Decimal():
            return Number(f"{value:f}")
        case date() | time():
            return Typed(str(value), value)
        case timedelta():
            return cell_text(value)
        case bytes():  # Older writers don't say which of their bytes are text.
            try:
                return value.decode()
            except UnicodeDecodeError:
                return None
    return str(value)
