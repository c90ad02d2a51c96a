"""Reading evals that have been submitted: a run, its reports, and a suite's past runs."""

import threading
from collections.abc import Callable
from datetime import datetime
from itertools import islice
from typing import ClassVar

from pydantic import BaseModel, Field

from jobmill.kinds.eval import formats, runs
from jobmill.kinds.eval.cases import (
    MAX_RUNS,
)
from jobmill.kinds.eval.report import (
    AnyReport,
    EvalReport,
    Verdict,
    runs_of,
)
from jobmill.kinds.eval.runs import EvalRun
from jobmill.kinds.eval.statistics import Interval
from jobmill.producers.backend import Backend
from jobmill.producers.batches import OnBatch
from jobmill.producers.operation import Download, Operation
from jobmill.schemas.callers import Role

MOST_RUNS_SHOWN = 50

# A report is built whole in memory, so a server builds one at a time.
_reporting = threading.Lock()


class GetEvalRun(OnBatch):
    """A handle on an earlier run. Raises `NotFoundError`."""

    def run(self, backend: Backend) -> EvalRun:
        return runs.find_run(backend, self.batch_id)


class _Reporting(OnBatch):
    written_by: ClassVar[Callable[[AnyReport], bytes]]

    baseline: str | None = None
    """A run to compare with, `last` for the last accepted, or `none`. Default: the run's own."""
    fail_on_drop: bool | None = None
    """Whether a significant drop from the baseline fails the run. Default: as it was submitted."""
    beside: list[str] | None = Field(default=None, max_length=MAX_RUNS - 1)
    """Other runs, which make it a matrix."""

    def run(self, backend: Backend) -> Download:
        ids = dict.fromkeys([self.batch_id, *(self.beside or ())])
        with _reporting:
            report = runs.report_on(
                backend, [runs.find_run(backend, it, finished=True) for it in ids]
            )
            baseline = runs.baseline_named(backend, self.baseline)
            runs.hold_against(backend, report, baseline, self.fail_on_drop)
            return Download(self.written(report), self.media_types[0], runs_scripts=True)

    def written(self, report: AnyReport) -> bytes:
        return type(self).written_by(report)


class GetEvalReport(_Reporting):
    """A finished eval's report, as `jobmill eval` writes it."""

    route = "GET /batches/{batch_id}/report"
    media_types = ("application/json",)
    json_type = AnyReport

    rows: bool = True

    def written(self, report: AnyReport) -> bytes:
        for run in () if self.rows else runs_of(report):
            run.rows = []
        return report.to_json()


class GetJunitReport(_Reporting):
    """A finished eval's report as JUnit XML."""

    route = "GET /batches/{batch_id}/report.xml"
    media_types = ("text/xml",)
    written_by = formats.junit_report


class GetHtmlReport(_Reporting):
    """A finished eval's report as one page."""

    route = "GET /batches/{batch_id}/report.html"
    media_types = ("text/html",)
    written_by = formats.html_report


class GetMarkdownReport(_Reporting):
    """A finished eval's report, short enough for a pull request's comment."""

    route = "GET /batches/{batch_id}/report.md"
    media_types = ("text/markdown",)
    written_by = formats.markdown_report


class PastRun(BaseModel):
    batch_id: str
    started_at: datetime
    checked_at: datetime
    model: str | None
    variant: str | None
    verdict: Verdict
    average_score: float | None
    unrounded_score: float | None
    scorers: list[str]
    interval: Interval | None
    threshold: float


class History(BaseModel):
    runs: list[PastRun]


class GetEvalHistory(Operation):
    """The last 50 finished runs, the latest to start first. Their reports have no rows."""

    role = Role.READ
    route = "GET /evals/history"

    suite: str | None = Field(default=None, kw_only=False)
    """The suite's name. Default: all suites."""
    baselines_for: str | None = None
    """A run's id, to list only those that it can be compared with: earlier, and scored alike."""

    def run(self, backend: Backend) -> list[EvalReport]:
        with _reporting:
            found = (
                runs.baselines_for(backend, self.baselines_for)
                if self.baselines_for
                else runs.history(backend, self.suite)
            )
            return list(islice(found, MOST_RUNS_SHOWN))

    def reply(self, backend: Backend, result: list[EvalReport]) -> History:
        return History(runs=[PastRun.model_validate(dict(run)) for run in result])
