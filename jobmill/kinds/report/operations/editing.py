"""The edits to a series' topics that are made at once."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from jobmill.kinds.report.operations.handle import EditInfo
from jobmill.kinds.report.operations.lookup import Revision
from jobmill.kinds.report.operations.series import ListTopics, OnSeries, Topics
from jobmill.producers.backend import Backend
from jobmill.producers.operation import Flag
from jobmill.schemas.callers import Role


class _EditTopics(OnSeries):
    role = Role.SUBMIT

    revision: Revision = None

    def reply(self, backend: Backend, result: Any) -> Topics:
        return ListTopics(series=self.series).run(backend)


class RenameTopic(_EditTopics):
    """Give a topic your own name, in every language. Its id stays."""

    route = "POST /series/rename"

    series: str = Field(kw_only=False)
    topic: str = Field(kw_only=False)
    """Its id or its name."""
    name: str = Field(kw_only=False)

    def run(self, backend: Backend) -> str:
        return self.opened(backend).rename(self.topic, self.name, revision=self.revision)


class MergeTopics(_EditTopics):
    """Make topics one. The first keeps its id and name, and takes the others' history."""

    route = "POST /series/merge"

    series: str = Field(kw_only=False)
    topics: Annotated[list[str], Flag("TOPIC")] = Field(
        min_length=1, max_length=1000, kw_only=False
    )
    into: Annotated[str | None, Flag("TOPIC")] = None
    """The one that stays. Default: the first."""

    def run(self, backend: Backend) -> str:
        into = self.into or self.topics[0]
        return self.opened(backend).merge(into, *self.topics, revision=self.revision)


class MoveTickets(_EditTopics):
    """Put tickets in another topic. Later ones follow, if most of those like them were moved."""

    route = "POST /series/move"

    series: str = Field(kw_only=False)
    tickets: Annotated[list[str | int], Flag("TICKET")] = Field(kw_only=False)
    """Their ids, up to 10,000."""
    to: Annotated[str, Flag("TOPIC")]
    """Its id or its name, or `none`."""
    period: Annotated[str | None, Flag("DATE", "--period-of")] = None
    """Their period, if several tickets have one id."""

    def run(self, backend: Backend) -> EditInfo:
        series = self.opened(backend)
        return series.move(self.tickets, self.to, period=self.period, revision=self.revision)


class UndoEdit(_EditTopics):
    """Take back a rename, merge, move or split, or topics that were given to a series later."""

    route = "POST /series/undo"

    series: str = Field(kw_only=False)
    edit: Annotated[int | None, Flag("EDIT")] = Field(default=None, kw_only=False)
    """Its number. Default: the latest that stands."""

    def run(self, backend: Backend) -> EditInfo:
        return self.opened(backend).undo(self.edit, revision=self.revision)


class EditLog(BaseModel):
    series: str
    revision: int
    edits: list[EditInfo]


class ListEdits(OnSeries):
    """List the edits to a series' topics, the earliest first."""

    route = "GET /series/edits"

    def run(self, backend: Backend) -> EditLog:
        series = self.opened(backend)
        return EditLog(series=self.series, revision=series.revision(), edits=series.edits())
