"""Find the column that says when each ticket was opened, and read a whole input's days from it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from jobmill.errors import InputError
from jobmill.files.dates import NUMBER, ORDERS, SAYS_SOMETHING, DateOrder, Times, zone_named
from jobmill.files.notices import quoted
from jobmill.files.record import header_key
from jobmill.files.vocabulary import best_named, mentions

SAMPLE_ROWS = 200

_YEARS = range(1990, 2200)
_EXCEL_EPOCH = datetime(1899, 12, 30)
_EXCEL_DAYS = range(30_000, 100_000)
_LIKE_A_DATE = re.compile(r"\d+\D{1,20}\d")
_PLACEHOLDERS = frozenset(
    "0001-01-01 1753-01-01 1899-12-30 1899-12-31 1900-01-01 1969-12-31 1970-01-01 "  # noqa: SIM905
    "9999-12-31".split()
)
"""What databases and spreadsheets write for no date."""


class DateColumn:
    """Chosen from the first rows. A later file that lacks it may have another known name."""

    def __init__(
        self, rows: Sequence[Mapping[str, Any]], asked: str | None, notify: Callable[[str], None]
    ) -> None:
        columns = dict.fromkeys(name for row in rows for name in row)
        self._asked = asked
        self._in_row = lru_cache(64)(self._among)
        if asked:
            self.name = column_named(asked, list(columns))
            if not self.name:
                raise InputError(
                    f"There is no column {quoted([asked])} for --date-column. "
                    f"The columns are: {quoted(columns) or 'none'}."
                )
            return
        known = _best_named(list(columns))
        dated = [name for name in columns if _holds_dates([cell(r.get(name)) for r in rows], name)]
        unclaimed = [name for name in dated if not mentions(name, "not_opened")]
        # One that has the name, but dates in an unknown form, must stop the report and say so.
        unread = (n for n in known if any(_LIKE_A_DATE.search(cell(r.get(n))) for r in rows))
        likely = [name for name in known if name in dated] or list(unread)
        self.name = next(iter(likely or (unclaimed if len(unclaimed) == 1 else ())), None)
        if self.name:
            notify(f"Dates from {quoted([self.name])}.")
        elif len(unclaimed) > 1:
            raise InputError(
                f"Can't tell which of {quoted(unclaimed)} says when a ticket was opened. "
                "Name it with --date-column."
            )
        else:
            hint = f" To date it by {quoted(dated or known)}, pass --date-column."
            notify(f"No date column, so the input is one period.{hint * bool(dated or known)}")

    def stamp(self, row: Mapping[str, Any]) -> str:
        if not self.name:
            return ""
        return cell(row.get(self.name if self.name in row else self._in_row(tuple(row)) or ""))

    def _among(self, names: tuple[str, ...]) -> str | None:
        found = [column_named(self._asked, names)] if self._asked else _best_named(names)
        return next(iter(found), None)


class Days(Times):
    """Show it every stamp, then ask for each one's day. One 30/03 settles the order for all."""

    def __init__(
        self,
        timezone: str | None = None,
        order: DateOrder | None = None,
        language: str | None = None,
    ) -> None:
        if order not in (None, *ORDERS):
            raise InputError(f"The date order is one of {', '.join(ORDERS)}.")
        super().__init__(order, zone_named(timezone) if timezone else None, language)

    @property
    def order(self) -> DateOrder | None:
        """The one that was given, or that the stamps have settled."""
        fitting = [order for order in ORDERS if order in self.orders]
        return None if fitting[1:] else fitting[0]

    def day(self, stamp: str) -> date | None:
        return moment.date() if (moment := self.moment(stamp)) else None

    def moment(self, stamp: str) -> datetime | None:
        """A time with an offset is moved to the zone. Any other is taken as written.

        None for a cell that claims no date, such as "" or "n/a". Raises `InputError` for one that
        can't be read, or can be read in two ways.
        """
        if not SAYS_SOMETHING.search(stamp):
            return None
        try:
            is_number = NUMBER.fullmatch(stamp)
            moment = _numbered_time(stamp, self._zone) if is_number else self.read(stamp)
        except (ValueError, OverflowError) as error:
            if stamp[:10] in _PLACEHOLDERS:
                return None
            raise InputError(str(error)) from None
        if moment and moment.year in _YEARS:
            return moment.replace(tzinfo=None) if moment.tzinfo else moment
        if moment and moment.date().isoformat() in _PLACEHOLDERS:
            return None
        is_short = moment and not is_number and str(moment.year) not in stamp
        if moment and is_short and 2000 < moment.year + 57 <= date.today().year:
            with suppress(ValueError):
                return moment.replace(year=moment.year + 57, tzinfo=None)  # 69 is Thailand's 2569.
        raise InputError(
            f"{quoted([stamp])} is no day from {_YEARS[0]} to {_YEARS[-1]}. Export the dates as "
            "2026-03-02 09:05, or name another column with --date-column."
        )


def column_named(asked: str, names: Sequence[str]) -> str | None:
    """Whatever its case and spacing, and under whatever key an API has nested it."""
    key = header_key(asked)
    alike = (n for n in names if key and key in (header_key(n), header_key(n.rpartition(".")[2])))
    return asked if asked in names else next(alike, None)


def cell(value: Any) -> str:
    """As text. An API may wrap a value, as in `{"name": "Router"}`."""
    if isinstance(value, Mapping):
        value = next((value[k] for k in ("$date", "name", "value") if k in value), None)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(cell, value)))
    return "" if value is None else str(value).strip()


def _best_named(names: Sequence[str]) -> list[str]:
    own = {name.rpartition(".")[2]: name for name in reversed(names)}
    return [own[name] for name in best_named(reversed(own), "opened")]


def _holds_dates(stamps: list[str], name: str) -> bool:
    """A number is a date only under a known name, since it may as well be an id."""
    filled, is_known = [stamp for stamp in stamps if stamp][:20], bool(_best_named([name]))

    def is_date(stamp: str) -> bool:
        if is_known if NUMBER.fullmatch(stamp) else len(stamp) <= 60 and _LIKE_A_DATE.search(stamp):
            for order in ORDERS:
                with suppress(InputError):
                    return Days(order=order).day(stamp) is not None
        return False

    return sum(map(is_date, filled)) > (0 if is_known else len(filled) * 0.8)


def _numbered_time(stamp: str, zone: ZoneInfo | None) -> datetime | None:
    """Excel's days, a time without marks, or seconds since 1970, maybe in thousandths."""
    number = float(stamp[:30].replace(",", "."))
    if int(number) in _EXCEL_DAYS:
        return _EXCEL_EPOCH + timedelta(seconds=round(number * 86_400))
    if len(stamp) in (8, 12, 14) and stamp.startswith("20") and stamp.isdecimal():
        with suppress(ValueError):
            return datetime.fromisoformat(f"{stamp[:8]}T{stamp[8:] or '00'}")
        return None
    while number > 1e10:
        number /= 1000
    return datetime.fromtimestamp(number, zone or UTC) if number >= 5e8 else None
