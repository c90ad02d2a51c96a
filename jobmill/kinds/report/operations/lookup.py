"""Finding the series, topic or period that a caller names, or saying why there is none."""

from collections import Counter
from datetime import date
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from jobmill.errors import (
    InputError,
    NotFoundError,
)
from jobmill.files.notices import quoted
from jobmill.kinds.report import REPORT
from jobmill.kinds.report import series as stored
from jobmill.kinds.report.edits import Edits
from jobmill.kinds.report.given_topics import checked_name
from jobmill.kinds.report.lines import reworded
from jobmill.kinds.report.periods import Period, day_and_hour
from jobmill.kinds.report.report import TrendReport
from jobmill.kinds.report.settings import Making
from jobmill.llm.languages import language_name
from jobmill.producers.backend import Backend
from jobmill.producers.operation import Flag
from jobmill.store.jobs.records import read_records
from jobmill.store.series import StoredSeries

NO_TOPIC_WORD = "none"

Revision = Annotated[
    int | None,
    Field(description="The one that you saw. If there has been an edit since, this is refused."),
    Flag("N"),
]


ReadersLanguage = Annotated[
    str | None,
    Field(description="English or Korean, for its sentences. Default: the one it was made in."),
]


class TopicInfo(BaseModel):
    id: str
    name: str
    count: int
    """Over all periods."""
    merged: list[str]
    """The ids that have been merged into it."""
    phrases: list[str]
    """Its most typical problems."""


def parts_of(backend: Backend, name: str) -> StoredSeries:
    key = stored.series_key(name)
    return StoredSeries(backend.store, key, name)


def read_series(backend: Backend, name: str) -> stored.Series:
    if not (series := stored.Series(parts_of(backend, name))).exists:
        raise no_series(name)
    return series


def no_series(name: str) -> NotFoundError:
    return NotFoundError(f"There is no series {quoted([name])}. `jobmill topics list` shows them.")


def called(name: str | None) -> str:
    return f"The series {quoted([name or ''])}"


def authorize(backend: Backend, series: stored.Series) -> None:
    """Only its owner or an admin may change it."""
    backend.caller.require_owner((series.making or Making()).owner, called(series.head.name))


def topics_of(series: stored.Series) -> list[TopicInfo]:
    """The largest first."""
    counts = Counter(series.ticket_topics())
    merges = series.edits.merged_into.items()
    return [
        TopicInfo(
            id=f"t{number}",
            name=name,
            count=counts[number],
            merged=[f"t{merged}" for merged, into in merges if into == number],
            phrases=list(series.topic(number).phrases.values()),
        )
        for number, name in sorted(series.names().items(), key=lambda t: (-counts[t[0]], t[0]))
    ]


def topic_number(series: stored.Series, topic: str) -> int:
    known = {name.casefold(): number for number, name in series.names().items()}
    known |= {f"t{n}": series.resolved(n) for n in (*series.numbers, *series.edits.merged_into)}
    if not (number := known.get(checked_name(topic, "A topic").casefold())):
        raise NotFoundError(
            f"{called(series.head.name)} has no topic {quoted([topic])}. "
            "`jobmill topics list SERIES` shows their ids."
        )
    return number


def require_free(series: stored.Series, name: str, own: int | None) -> None:
    for other, taken in series.names().items():
        if other != own and taken.casefold() == name.casefold():
            raise InputError(f"t{other} has that name. Choose another, or merge the two.")


def edit_in_the_way(edits: Edits, number: int) -> int | None:
    """The latest edit that uses a topic which this one made, so that it can't be undone."""
    made = set(edits.log[number - 1].made)
    later = ((n, it) for n, it in reversed(edits.active.items()) if n > number)
    return next((n for n, it in later if it.action != "rename" and it.topics & made), None)


def minutes_of(series: stored.Series, asked: date | str | None) -> tuple[int, int] | None:
    span = period_of(series, asked).minutes if asked else None
    return (span.start, span.stop) if span else None


def period_of(series: stored.Series, asked: date | str | None) -> Period:
    calendar, text, day, hour = series.calendar(), str(asked), 0, None
    try:
        if text.isdecimal():
            day = int(text)
        elif asked:
            given, hour = day_and_hour(asked)
            day = given.toordinal()
    except ValueError:
        raise InputError(
            f"Give a period as a day, such as 2026-03-16, not {text[:40]!r}."
        ) from None
    periods = calendar.periods(unit := series.head.options.unit)
    if unit == "hour" and hour is not None and any(day in one.days for one in periods):
        return Period.holding(day, unit, hour)  # An hour without tickets is no gap.
    for period in periods:
        if not asked or day in period.days:
            return period if asked else calendar.leading(period)
    raise NotFoundError(f"The series has no tickets{f' in the period of {text}' * bool(asked)}.")


def period_id(period: Period) -> str:
    return start.isoformat() if (start := period.dates.start) else str(period.first)


def report_of(
    backend: Backend, series: stored.Series, period: Period, language: str | None
) -> TrendReport:
    """As the series stands. `language` is its reader's."""
    if not REPORT.is_installed():
        raise InputError(REPORT.how_to_install)
    from jobmill.kinds.report.figures import build_report

    with series.speaking(language and language_name(language)):
        report = build_report(series, period, partial(read_records, backend.store))
    return reworded(report, language)
