"""The operations that read a series, and that export, import or delete one."""

from typing import Annotated, Any

import orjson
from pydantic import BaseModel, Field

from jobmill.errors import (
    InputError,
)
from jobmill.files.decoding import read_text
from jobmill.files.notices import quoted
from jobmill.kinds.report import series as stored
from jobmill.kinds.report.html import html_report
from jobmill.kinds.report.operations.handle import PeriodInfo, Series
from jobmill.kinds.report.operations.lookup import ReadersLanguage, TopicInfo
from jobmill.kinds.report.report import (
    TrendReport,
    Unit,
)
from jobmill.kinds.report.rows import CountedTicket, counted_tickets
from jobmill.kinds.report.settings import Making
from jobmill.producers.backend import Backend, Notify
from jobmill.producers.operation import Cursor, Download, Flag, Http, Limit, Only, Operation, Page
from jobmill.producers.submitting import AsItIs
from jobmill.schemas.callers import Role
from jobmill.store.series import series_names

MAX_EXPORT_CHARACTERS = 400_000_000


class SeriesNames(BaseModel):
    series: list[str]


class ListSeries(Operation):
    """The names of the series."""

    role = Role.READ
    route = "GET /series"

    def run(self, backend: Backend) -> list[str]:
        return series_names(backend.store)

    def reply(self, backend: Backend, result: list[str]) -> SeriesNames:
        return SeriesNames(series=result)


class OpenSeries(Operation):
    """A handle on what reports of this name remember. Raises `NotFoundError`."""

    role = Role.READ

    name: str = Field(kw_only=False)

    def run(self, backend: Backend) -> Series:
        (series := Series(backend, self.name))._read()
        return series


class OnSeries(Operation):
    """A series' name is any text, so it is in no path."""

    role = Role.READ

    series: str = Field(kw_only=False)

    def opened(self, backend: Backend) -> Series:
        return Series(backend, self.series)


class GetSeriesSettings(OnSeries):
    """Show how a series is made, and whose it is."""

    route = "GET /series/settings"

    def run(self, backend: Backend) -> Making:
        return self.opened(backend).settings()


class ConfigureSeries(OnSeries):
    """Change the settings for which no ticket is read again. The others go with a report."""

    role = Role.SUBMIT
    route = "POST /series/configure"

    period: Unit | None = None
    """Every past period is regrouped by it."""
    ticket_url: str | None = None
    """Links the page's tickets, as in https://help.example.com/tickets/{id}. A blank removes it."""

    def run(self, backend: Backend) -> Making:
        return self.opened(backend).configure(period=self.period, ticket_url=self.ticket_url)


class Topics(BaseModel):
    series: str
    revision: int
    topics: list[TopicInfo]


class ListTopics(OnSeries):
    """A series' topics, the largest first."""

    route = "GET /series/topics"

    language: str | None = None
    """That of the names, if the topics have been translated into it."""

    def run(self, backend: Backend) -> Topics:
        # The revision is read first, so that it is never later than the topics.
        series = self.opened(backend)
        revision = series.revision()
        return Topics(series=self.series, revision=revision, topics=series.topics(self.language))


class Periods(BaseModel):
    series: str
    periods: list[PeriodInfo]


class ListPeriods(OnSeries):
    """A series' periods, the latest first."""

    route = "GET /series/periods"

    def run(self, backend: Backend) -> Periods:
        return Periods(series=self.series, periods=self.opened(backend).periods())


class OnPeriod(OnSeries):
    period: Annotated[str | None, Flag("DATE", "--period-of")] = None
    """A period's id, or any of its days."""


class GetSeriesReport(OnPeriod):
    """A period's report, by default the latest's, with today's names and merges."""

    route = "GET /series/report"

    language: ReadersLanguage = None

    def run(self, backend: Backend) -> TrendReport:
        return self.opened(backend).report(self.period, self.language)


class GetSeriesPage(OnPeriod):
    """A period's report as one page."""

    route = "GET /series/report.html"
    media_types = ("text/html",)

    language: ReadersLanguage = None

    def run(self, backend: Backend) -> Download:
        report = self.opened(backend).report(self.period, self.language)
        return Download(html_report(report), "text/html")


class TicketPage(Page):
    total: int
    tickets: list[CountedTicket]


class ListTickets(OnPeriod):
    """List the tickets that a series has counted: all, a topic's, or those of `none`."""

    route = "GET /series/tickets"

    series: str = Field(kw_only=False)
    topic: str | None = Field(default=None, kw_only=False)
    """Its id or its name, or `none`."""
    cursor: Annotated[Cursor, Only("http")] = 0
    limit: Annotated[Limit, Only("http")] = 100

    def run(self, backend: Backend) -> tuple[stored.Series, list[int]]:
        return self.opened(backend)._ledger_rows(self.topic, self.period)

    def reply(self, backend: Backend, result: tuple[stored.Series, list[int]]) -> TicketPage:
        (series, found), stop = result, self.cursor + self.limit
        tickets = counted_tickets(series, found[self.cursor : stop], self.opened(backend)._records)
        cursor = stop if stop < len(found) else None
        return TicketPage(total=len(found), tickets=list(tickets), next_cursor=cursor)


class ExportSeries(OnSeries):
    """A series as JSON that an import takes."""

    route = "GET /series/export"
    json_type = dict[str, Any]

    def run(self, backend: Backend) -> Download:
        return Download(self.opened(backend).export(), "application/json")


class DeleteSeries(OnSeries):
    """Forget a series. The archive keeps its past reports."""

    role = Role.SUBMIT
    route = "POST /series/delete"

    def run(self, backend: Backend) -> None:
        self.opened(backend).delete()

    def reply(self, backend: Backend, result: None) -> SeriesNames:
        return SeriesNames(series=series_names(backend.store))


def _read_file(path: str, notify: Notify) -> str:
    return read_text(path, MAX_EXPORT_CHARACTERS, None, notify)[1]


class ImportSeries(Operation):
    """Store an export of a series. FILE may be - for standard input."""

    role = Role.SUBMIT
    route = "POST /series/import"

    exported: Annotated[
        str | bytes | dict[str, Any],
        AsItIs,
        Flag("FILE", read=_read_file),
        Http(dict[str, Any], name="export"),
    ] = Field(kw_only=False)
    name: Annotated[str | None, Flag("NAME", "--series"), Http(name="series")] = None
    """Default: the name that it had."""
    replace: bool = False
    """Overwrite a series of the same name."""

    def run(self, backend: Backend) -> Series:
        given, caller = self.exported, backend.caller
        content = given if isinstance(given, str | bytes) else orjson.dumps(given)
        name, parts = stored.read_export(
            content, self.name, None if caller.is_admin else caller.name
        )
        series = Series(backend, name)
        if (is_there := stored.Series(series._parts).exists) and self.replace:
            series._authorize()
        backend.admission.admit(sum(map(len, parts.values())))
        if not series._parts.replace(parts, if_there=is_there and self.replace):
            raise InputError(
                f"There is a series {quoted([name])} already. Pass --replace, or a name."
            )
        return series

    def reply(self, backend: Backend, result: Series) -> Topics:
        return ListTopics(series=result.name).run(backend)
