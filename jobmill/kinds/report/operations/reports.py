"""A report that has been submitted: its handle, and the operations that read it."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, Literal
from urllib.parse import quote

import orjson
from pydantic import BaseModel, Field

from jobmill import channels
from jobmill.errors import (
    InputError,
    JobmillError,
    NotFinishedError,
    NotFoundError,
)
from jobmill.files.notices import quoted
from jobmill.files.record import ResultRow
from jobmill.kinds.report import REPORT, notifying
from jobmill.kinds.report import series as stored
from jobmill.kinds.report.html import html_report
from jobmill.kinds.report.ledger import MARK, Mark
from jobmill.kinds.report.lines import reworded
from jobmill.kinds.report.news import NEWS, News, post_whole
from jobmill.kinds.report.operations.lookup import ReadersLanguage, parts_of
from jobmill.kinds.report.report import ReportOptions, TrendReport
from jobmill.kinds.report.rows import COLUMNS, PARTLY_READ_COLUMNS, rows
from jobmill.producers.backend import Backend
from jobmill.producers.batches import read_job
from jobmill.producers.calls import later
from jobmill.producers.handles import AsyncBatch, Batch, View, raise_if_paused
from jobmill.producers.notifying import await_messages
from jobmill.producers.operation import Cursor, Download, Limit, Operation, Page
from jobmill.schemas.callers import Role
from jobmill.schemas.records import Problem, Result
from jobmill.sizes import first_page, json_size
from jobmill.store.jobs import batches
from jobmill.store.jobs.records import read_records
from jobmill.store.jobs.spec import BatchSpec, follow_up_fields
from jobmill.store.overview import explained
from jobmill.store.series import StoredSeries


class ReportRun(Batch):
    """A batch of summaries, and the report job that follows it."""

    def __init__(self, backend: Backend, batch_id: str) -> None:
        """Also takes the id of the report job. Raises `InputError` if it is neither."""
        batch = batches.read_batch(backend.store, batch_id)
        if batch.kind == REPORT.name:
            [known] = batches.read_known_fields(backend.store, batch_id, 1)
            batch = batches.read_batch(backend.store, known.get("after", batch_id))
        if batch.is_erased:
            raise NotFoundError(f"The tickets of {batch_id} have been erased, with their report.")
        if not _is_reported_on(batch):
            raise InputError(f"{batch_id} is no report. See `jobmill status`.")
        super().__init__(backend, batch.id)
        self._options = ReportOptions.model_validate_json(follow_up_fields(batch)["options"])
        name = self._options.series
        self._series = parts_of(backend, name) if name else StoredSeries(backend.store, batch.id)

    def report(self, timeout: float | None = None) -> TrendReport:
        """Wait for it. Raises `BatchPausedError`, `TimeoutError` or, if it fails, the cause."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self.wait(timeout)
        job = self._job()
        for status in job.watch(timeout and max(deadline - time.monotonic(), 0.001)):
            raise_if_paused(status, can_resume=self._backend.is_durable)
            if (ahead := self._series.running_job()) not in (None, job.id):
                name = quoted([self._series.name or self.id])
                self._backend.notify_once(f"Waiting for {ahead}, another report of {name}.")
        [result] = job.results(wait=False)
        if result.erased:
            raise NotFoundError(f"The report job {job.id} has been erased.")
        if result.status != "succeeded":
            cause = f" {result.error.message}" if result.error else ""
            raise JobmillError(f"The report job {job.id} has {result.status}.{cause}")
        return TrendReport.model_validate(result.output)

    def html(self, timeout: float | None = None) -> str:
        """The report as one self-contained page."""
        return html_report(self.report(timeout)).decode()

    def rows(self, timeout: float | None = None) -> Iterator[Result]:
        """Each ticket's result in input order, with its `topic`: an id, or None."""
        self.report(timeout)
        return map(Result.model_validate, self._rows())

    def notify(self, *urls: str) -> int:
        """Send the report to each Apprise URL that hasn't had it, and return how many those are."""
        channels.check_urls(urls)
        report, job_id, names = self.report(), self._job().id, map(channels.name_for, urls)
        unsent = sum(post_whole(self._series, report, job_id, name) for name in set(names))
        await_messages(self._backend, job_id, urls, sends_itself=True)
        return unsent

    def resume(self, *, budget: float | None = None) -> None:
        """The budget is for the summaries and the report together."""
        super().resume(budget=budget)
        if (status := self.status()).state == "finished" and status.follow_up:
            self._job().resume()

    def _alert(self) -> str:
        """What `only_changes` has to tell of a finished report. It is empty if nothing."""
        [result] = self._job().results(wait=False)
        return self._text(self.report(), NEWS.validate_python(getattr(result, "news", [])))[1]

    def _text(self, report: TrendReport, news: list[News] | None) -> tuple[str, str]:
        """A message's title and body: the whole report's, or only this news."""
        if news is None:
            return notifying.message(report, self._links(report))
        changes = [(it.reason, it.change_in(report)) for it in news]
        return notifying.alert(report, changes, self._links(report))

    def _links(self, report: TrendReport) -> notifying.Link:
        series = stored.Series(self._series)

        def link(ticket_id: str) -> str | None:
            if report.ticket_url:
                return report.ticket_url.replace("{id}", quote(ticket_id, safe=""))
            with suppress(JobmillError):  # A source's tickets have theirs in their records.
                if entry := series.ledger.get(ticket_id):
                    record = batches.read_record(self._store, entry.batch, entry.place) or {}
                    url = str(record.get("metadata", {}).get("url"))
                    return url if re.fullmatch(r"https?://\S{1,500}", url) else None
            return None

        return link

    def _job(self) -> Batch:
        if not (job_id := self.status().follow_up):
            raise JobmillError(f"{self.id} was cancelled, so it has no report.")
        return Batch(self._backend, job_id)

    def _rows(self, start: int = 0, stop: int | None = None) -> Iterator[dict[str, Any]]:
        read, total = partial(read_records, self._store), self.status().counts.total
        if not (series := stored.Series(self._series)).exists:
            raise NotFoundError(f"The topics of {self.id} are past retention, or were deleted.")
        return rows(read(self.id, start, min(stop or total, total)), series, read)


class AsyncReportRun(AsyncBatch):
    """`ReportRun` for asyncio."""

    report = later(ReportRun.report)
    html = later(ReportRun.html)
    rows = later(ReportRun.rows, list)
    notify = later(ReportRun.notify)
    resume = later(ReportRun.resume)


class TrendFacts(BaseModel):
    is_report: bool = Field(
        default=False, description="Whether /reports/{id} has, or will have, a report."
    )
    series: str | None = Field(default=None, description="The series that it adds to, or works on.")
    report_job: dict[str, Any] | None = Field(
        default=None, description="The status of the job that follows it, until that succeeds."
    )


class TrendView(View):
    ending = "jobmill.kinds.report.command:see_through"
    shows_what_it_follows = True
    facts_type = TrendFacts

    def facts(self) -> dict[str, Any]:
        is_report = _is_reported_on(self.stored)
        options = follow_up_fields(self.stored)["options"] if is_report else self.stored.options
        facts = {"is_report": is_report, "series": orjson.loads(options or "{}").get("series")}
        if is_report and self.stored.follow_up_id:
            with suppress(NotFoundError):
                job = batches.read_batch(store := self.backend.store, self.stored.follow_up_id)
                if not job.counts.succeeded:
                    facts["report_job"] = explained(store, job).model_dump(mode="json")
        return facts

    def input_digest(self) -> str:
        """A report's jobs also depend on which tickets its series has."""
        if not _is_reported_on(self.stored):
            return super().input_digest()
        return ReportOptions.model_validate_json(
            follow_up_fields(self.stored)["options"]
        ).input_digest

    def passed_over(self) -> int:
        stored = self.stored
        options = follow_up_fields(stored)["options"] if _is_reported_on(stored) else "{}"
        if ReportOptions.model_validate_json(options).read is None:
            return 0
        records = filter(None, read_records(self.backend.store, stored.id, 0, stored.counts.total))
        skipped = (it for it in records if it["status"] == "skipped" and MARK in it)
        return sum(Mark.of(record).is_passed_over for record in skipped)

    def message(self, detail: str) -> channels.Message | None:
        if self.stored.state != "finished" or self.stored.counts.failed:  # It may be retried.
            raise NotFinishedError(self.stored.id)
        if not self.stored.counts.succeeded:
            return None
        report = (run := ReportRun(self.backend, self.stored.id)).report()
        text = run._text(report, NEWS.validate_json(detail) if detail else None)
        return notifying.whole(report, text, self.backend.settings.public_url)

    def table(
        self, kept_columns: Iterable[dict[str, Any]] | None = None
    ) -> tuple[Iterator[ResultRow], Sequence[str]]:
        """With their topics, once there is a report."""
        job = self.stored.follow_up_id if _is_reported_on(self.stored) else None
        if job and batches.read_batch(self.backend.store, job).counts.succeeded:
            with suppress(NotFoundError):  # The summaries outlast their topics.
                records = (run := ReportRun(self.backend, self.stored.id))._rows()
                columns = COLUMNS if run._options.read is None else PARTLY_READ_COLUMNS
                paired = zip(records, kept_columns or repeat({}), strict=False)
                return ((r, {} if r.get("erased") else kept) for r, kept in paired), columns
        return super().table(kept_columns)


class ReportView(BaseModel):
    id: str
    state: Literal["summarizing", "reporting", "paused", "finished"]
    job_id: str | None = Field(
        default=None, description="The report job, once the summaries are done."
    )
    problem: Problem | None = Field(
        default=None, description="Why it is paused, or made no report."
    )
    report: TrendReport | None = None


class OnReport(Operation):
    role = Role.READ

    batch_id: str = Field(kw_only=False)

    def view(self, backend: Backend) -> ReportView:
        status = ReportRun(backend, self.batch_id).status()
        view = ReportView(id=status.id, state="summarizing", problem=status.pause_reason)
        if status.state == "finished" and status.follow_up:
            job = read_job(backend, status.follow_up)
            view.state, view.job_id, view.problem = "reporting", job.id, job.pause_reason
            if job.result:
                view.state, view.problem = "finished", job.result.error
                view.report = job.result.output and TrendReport.model_validate(job.result.output)
        elif status.state == "finished":
            view.state = "finished"
        if view.state == "finished" and not (view.report or view.problem):
            view.problem = Problem(code="cancelled", message="It was cancelled.")
        elif view.state != "finished" and view.problem:
            view.state = "paused"
        return view

    def finished(self, backend: Backend) -> TrendReport:
        if not (report := self.view(backend).report):
            raise NotFinishedError(f"There is no report yet. See /v1/reports/{self.batch_id}.")
        return report


class GetTrendReport(OnReport):
    """Where a report stands and, once it has finished, the report."""

    route = "GET /reports/{batch_id}"

    @staticmethod
    def is_settled(view: ReportView) -> bool:
        return view.state in ("finished", "paused")

    def run(self, backend: Backend) -> ReportRun:
        return ReportRun(backend, self.batch_id)

    def reply(self, backend: Backend, result: ReportRun) -> ReportView:
        return self.view(backend)


class GetTrendReportPage(OnReport):
    """A finished report as one page."""

    route = "GET /reports/{batch_id}/report.html"
    media_types = ("text/html",)

    language: ReadersLanguage = None

    def run(self, backend: Backend) -> Download:
        return Download(html_report(reworded(self.finished(backend), self.language)), "text/html")


class RowPage(Page):
    rows: list[Result]


class GetTrendReportRows(OnReport):
    """Each ticket's result in input order, with its `topic`."""

    route = "GET /reports/{batch_id}/rows"

    cursor: Cursor = 0
    limit: Limit = 1000

    def run(self, backend: Backend) -> RowPage:
        self.finished(backend)
        run = ReportRun(backend, self.batch_id)
        found = first_page(run._rows(self.cursor, self.cursor + self.limit), self.limit, json_size)
        stop = self.cursor + len(found)
        return RowPage(
            rows=list(map(Result.model_validate, found)),
            next_cursor=stop if found and stop < run.status().counts.total else None,
        )


def _is_reported_on(batch: BatchSpec) -> bool:
    return follow_up_fields(batch).get("kind") == REPORT.name
