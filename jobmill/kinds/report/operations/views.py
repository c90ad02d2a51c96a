"""What the dashboard shows of a series or a report, worded for its reader."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict

from jobmill.kinds.report import series as stored
from jobmill.kinds.report.edits import Edit
from jobmill.kinds.report.html import elements
from jobmill.kinds.report.lines import Words, reworded
from jobmill.kinds.report.operations.lookup import (
    NO_TOPIC_WORD,
    ReadersLanguage,
    edit_in_the_way,
    no_series,
    parts_of,
    period_id,
    period_of,
    read_series,
    report_of,
)
from jobmill.kinds.report.operations.reports import OnReport, ReportRun
from jobmill.kinds.report.operations.series import OnPeriod, OnSeries
from jobmill.kinds.report.report import TrendReport
from jobmill.llm.languages import language_name
from jobmill.pages import LANGUAGES, translated
from jobmill.producers.backend import Backend


class _Described(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class SeriesState(_Described):
    counts: str
    """It changes whenever a job has written to the series."""
    corrections: str
    """It changes with each edit of its topics, its settings or its tracked questions."""
    is_busy: bool
    """A job is at work on it, so that some tickets may be counted and others not yet."""


class GetSeriesState(OnSeries):
    """Whether a series has changed. Unlike its report, this is cheap to ask for."""

    route = "GET /series/state"

    def run(self, backend: Backend) -> SeriesState:
        parts = parts_of(backend, self.series)

        def digest(*contents: bytes | None) -> str:
            return hashlib.sha256(b"\n".join(it or b"" for it in contents)).hexdigest()[:16]

        if not (head := parts.read("head")):
            raise no_series(self.series)
        return SeriesState(
            counts=digest(head),
            corrections=digest(*map(parts.read, ("edits", "making", "tracked"))),
            is_busy=parts.running_job() is not None,
        )


class Drawing(_Described):
    elements: list[Any]
    """Each is a text, or [tag, attributes, children...]. A link to "#t4" means that topic."""
    language: str
    """The code of its sentences' language."""
    title: str
    """Its period in words. It is empty if the tickets have no dates."""
    period: str | None
    tickets: int

    @classmethod
    def of(cls, report: TrendReport, period: str | None, *part: str) -> "Drawing":
        words = Words(report)
        return cls(
            elements=elements(report, *part),
            language=words.code,
            title=words.period(report.period),
            period=period,
            tickets=report.tickets,
        )


class ShownTopic(_Described):
    id: str
    name: str
    count: int


class _AsEdited(_Described):
    revision: int
    last_edit: int
    """Its number, or 0."""


class SeriesDrawing(Drawing, _AsEdited):
    topics: list[ShownTopic]
    topic: str | None
    """The one that was asked for, or that it has been merged into. None if it is gone."""
    unassigned: int
    ticket_url: str | None
    made_in: str
    """The series' own language."""
    can_translate: bool
    """Its topics have no names in the reader's language, and the model could give them some."""


class DrawSeries(OnPeriod):
    """A period's report, or one topic of it, as the dashboard draws it."""

    route = "GET /series/drawing"

    language: ReadersLanguage = None
    topic: str | None = None
    """Its id, or `none`."""

    def run(self, backend: Backend) -> SeriesDrawing:
        period = period_of(series := read_series(backend, self.series), self.period)
        report, head = report_of(backend, series, period, self.language), series.head
        today = {topic.id: topic.id for topic in report.topics} | {NO_TOPIC_WORD: NO_TOPIC_WORD}
        today |= {f"t{old}": f"t{into}" for old, into in series.edits.merged_into.items()}
        topic = today.get(self.topic or "")
        part = ("one_topic", topic) if topic else ("whole",)
        named_in = head.options.language, *head.also_named_in
        return SeriesDrawing(
            **dict(Drawing.of(report, period_id(period), *part)),
            revision=report.revision,
            last_edit=len(series.edits.log),
            topics=[ShownTopic(**dict(it)) for it in report.topics],
            topic=topic,
            unassigned=report.unassigned.count,
            ticket_url=report.ticket_url,
            made_in=head.options.language,
            can_translate=bool(
                report.topics and not head.words and report.language not in named_in
            ),
        )


class DrawNews(OnSeries):
    """What has changed in a series' latest period, as the dashboard draws it."""

    route = "GET /series/news"

    language: ReadersLanguage = None

    def run(self, backend: Backend) -> Drawing:
        period = period_of(series := read_series(backend, self.series), None)
        report = report_of(backend, series, period, self.language)
        return Drawing.of(report, period_id(period), "news")


class ReportDrawing(Drawing):
    made_at: datetime | None
    cost_usd: float | None
    """Of its own job, beside the summaries."""


class DrawReport(OnReport):
    """A finished report, with the names and counts that it had then, as the dashboard draws it."""

    route = "GET /reports/{batch_id}/drawing"

    language: ReadersLanguage = None

    def run(self, backend: Backend) -> ReportDrawing:
        report = reworded(self.finished(backend), self.language)
        period = start.isoformat() if (start := report.period.start) else None
        job = ReportRun(backend, self.batch_id)._job().status()
        drawing = Drawing.of(report, period, "whole")
        return ReportDrawing(**dict(drawing), made_at=job.finished_at, cost_usd=job.usage.cost_usd)


class ToldEdit(_Described):
    number: int
    text: str
    at: datetime | None
    by: str | None
    undone: bool
    undo_first: int | None
    """A later edit, which uses a topic that this one made."""


class ToldEdits(_AsEdited):
    edits: list[ToldEdit]
    check: str | None
    """The job of the topics' latest check."""


class TellEdits(OnSeries):
    """The edits to a series' topics in words, with the names of their time. The latest is first."""

    route = "GET /series/edits/told"

    language: ReadersLanguage = None

    def run(self, backend: Backend) -> ToldEdits:
        series = read_series(backend, self.series)
        language = language_name(self.language or series.head.options.language)
        with series.speaking(language):
            told = list(_told(series, LANGUAGES.get(language, "en")))
        return ToldEdits(
            revision=series.edits.revision,
            last_edit=len(told),
            edits=told[::-1],
            check=series.head.checked_by,
        )


def _told(series: stored.Series, code: str) -> Iterator[ToldEdit]:
    t, renamed = partial(translated, code), dict[int, str]()

    def named(*topics: int) -> str:
        return ", ".join(f"“{renamed.get(it) or series.first_name(it)}”" for it in topics)

    def text(edit: Edit) -> str:
        if edit.action == "merge":
            into = named(max(edit.merged_into.values()))
            return t("Merged {topics} into {into}.", topics=named(*edit.merged_into), into=into)
        if edit.action == "give":
            return t("Added {topics}.", topics=named(*edit.made))
        if not edit.topic:
            return t("Took tickets out of their topic: {count}.", count=len(edit.rows))
        topic = named(edit.topic)
        return {
            "rename": t("Renamed {topic} to “{name}”.", topic=topic, name=edit.name),
            "move": t("Moved tickets to {topic}: {count}.", topic=topic, count=len(edit.rows)),
            "split": t("Split {topics} from {topic}.", topic=topic, topics=named(*edit.made)),
        }[edit.action]

    for number, edit in enumerate(series.edits.log, 1):
        first = None if edit.undone else edit_in_the_way(series.edits, number)
        yield ToldEdit(number=number, text=text(edit), undo_first=first, **dict(edit))
        if edit.action == "rename" and not edit.undone:
            renamed[edit.topic] = edit.name
