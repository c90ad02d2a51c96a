"""Runs that have been submitted: the handle on one, its report, and a suite's history."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, Field

from jobmill.errors import InputError, NotFinishedError
from jobmill.kinds.eval import KIND
from jobmill.kinds.eval.building import build_report
from jobmill.kinds.eval.comparison import (
    Earlier,
    ReportSource,
    compare,
    last_accepted,
    pair_up,
    read_runs,
    scored_alike,
    side_by_side,
)
from jobmill.kinds.eval.plans import PlannedRun
from jobmill.kinds.eval.report import AnyReport, EvalReport, StoredRun, runs_of
from jobmill.producers.backend import Backend
from jobmill.producers.calls import later
from jobmill.producers.handles import AsyncBatch, Batch, View, view_of
from jobmill.producers.system import find_archive
from jobmill.schemas.records import check_format
from jobmill.store.archive.layout import STORED, Archive, batch_folder
from jobmill.store.ids import is_batch_id
from jobmill.store.jobs import batches
from jobmill.store.jobs.records import PAGE
from jobmill.store.jobs.spec import StoredBatch

LAST, NONE = "last", "none"
MOST_RUNS_SEARCHED = 100

Baseline = str | Sequence[StoredRun] | None
"""The runs of a report, or `last` or `none`. None leaves it to what the run was submitted with."""


class EvalRun(Batch):
    """A batch whose jobs are a suite's cases."""

    beside: Sequence["EvalRun"] = ()
    """The other runs of its matrix, each a batch of its own."""
    _baseline: Baseline = None
    _fail_on_drop: bool | None = None

    def report(
        self,
        *,
        baseline: ReportSource | None = None,
        fail_on_drop: bool | None = None,
        timeout: float | None = None,
    ) -> EvalReport | Any:
        """Wait for the run, and report on it. With runs `beside` it, that is a `MatrixReport`.

        `baseline` is an earlier report, its file or its batch's id, or `last`.
        """
        earlier = baseline_named(self._backend, baseline) or self._baseline
        for run in (runs := [self, *self.beside]):
            run.wait(timeout)
        report = report_on(self._backend, runs)
        fails = self._fail_on_drop if fail_on_drop is None else fail_on_drop
        hold_against(self._backend, report, earlier, fails)
        return report


class AsyncEvalRun(AsyncBatch):
    """`EvalRun` for asyncio."""

    report = later(EvalRun.report)

    @property
    def beside(self) -> list["AsyncEvalRun"]:
        return list(map(AsyncEvalRun, self._sync.beside))


class EvalFacts(BaseModel):
    threshold: float | None = None
    average_score: float | None = Field(None, description="An eval's, over its scored answers.")
    variant: str | None = Field(None, description="An eval's name among the runs of a matrix.")
    baseline: str | None = Field(None, description="What an eval was submitted to be held against.")
    suite_size: int | None = Field(None, description="The whole suite's, if an eval is partial.")
    meets_demands: bool | None = Field(
        None, description="Whether an eval's answers meet its threshold and those on its tags."
    )


class EvalView(View):
    ending = "jobmill.kinds.eval.command:finish"
    facts_type = EvalFacts

    def batch(self) -> EvalRun:
        return EvalRun(self.backend, self.stored.id)

    def faults(self) -> list[str]:
        if faults := super().faults():
            return faults
        report: EvalReport = self.batch().report()
        drop = [report.gate.headline] if report.gate else []
        return [f"{self.stored.id}: {report.headline}", *drop] if report.causes else []

    def facts(self) -> dict[str, Any]:
        return {
            "threshold": _threshold_of(self.stored),
            "average_score": self.stored.mean("score"),
            **{
                name: _plan_of(self.stored).get(name)
                for name in ("variant", "baseline", "suite_size")
            },
            "model": _plan_of(self.stored).get("answered_by") or self.stored.status().model,
            "meets_demands": _meets_its_goal(self.stored),
        }


def find_run(backend: Backend, batch_id: str, *, finished: bool = False) -> EvalRun:
    stored = view_of(backend, batch_id).stored
    if stored.kind != KIND.name:
        raise InputError(
            f"{stored.id} is a {stored.kind} batch, not an eval. See `jobmill status`."
        )
    if finished and stored.state != "finished":
        raise NotFinishedError(
            f"The eval hasn't finished. Wait with `jobmill wait {stored.id}`, or with "
            f"/v1/batches/{stored.id}?wait=60."
        )
    return EvalRun(backend, stored.id)


def report_on(backend: Backend, runs: Sequence[Batch]) -> AnyReport:
    """Of one run or a matrix, in any state. Cases that haven't ended are in error."""
    reports = [_report_so_far(backend, run.id) for run in runs]
    return side_by_side(reports) if reports[1:] else reports[0]


def runs_named(backend: Backend, source: ReportSource) -> list[StoredRun]:
    """Those of a report, of its file, or of a batch. A request can't name the server's files."""
    if isinstance(source, str) and (
        backend.adapter.face == "http" or (is_batch_id(source) and not Path(source).exists())
    ):
        source = report_on(backend, [find_run(backend, source, finished=True)])
    return read_runs(source)


def baseline_named(backend: Backend, source: ReportSource | None) -> Baseline:
    if source is None or (isinstance(source, str) and source in (LAST, NONE)):
        return source
    found = runs_named(backend, source)
    if any(run.suite_size for run in found):
        raise InputError(
            "The baseline is a partial run, of --case or --only-failed. Give a run of the whole "
            "suite, or --baseline last."
        )
    return found


def latest_runs(backend: Backend, suite: str) -> list[EvalReport]:
    """The latest whole run or matrix, after the partial runs since. The latest comes first."""
    found: list[EvalReport] = []
    whole: list[EvalReport] = []
    for run in _loaded(islice(_past_runs(backend, suite), MOST_RUNS_SEARCHED)):
        if whole and (run.matrix != whole[0].matrix or run.variant in [r.variant for r in whole]):
            break
        found.append(run)
        whole += [run] * (not run.partial)
    if not found:
        raise InputError(f"No run of {suite} has finished. Run it without --only-failed first.")
    return found


def with_baseline(
    backend: Backend, run: PlannedRun, baseline: str | Sequence[StoredRun], asks_again: bool
) -> PlannedRun:
    """Before a run is submitted: with what it needs to know of what will be its baseline."""
    now = datetime.fromtimestamp(backend.store.now(), UTC)
    model = backend.model_for(replace(run.spec(None), model=run.model))
    manifest = {"batch_id": "", "options": run.plan, "threshold": run.threshold, "usage": {}}
    manifest |= {"model": model, "created_at": now, "finished_at": now}
    unasked = build_report(manifest, (dict(it, position=n) for n, it in enumerate(run.cases)))
    # A run that is still going may yet become the baseline.
    is_settled = all(it.state == "finished" for it in _recent_runs(backend, run.plan.suite))
    if not (earlier := _baseline_for(backend, unasked, [], baseline)):
        return run
    if baseline == LAST and is_settled:
        run = run.changed(held_against=earlier.batch_id)
    pairs = pair_up(run.cases, earlier.rows, by_id=unasked.has_ids) if asks_again else {}
    rows = {place: earlier.rows[old] for place, old in pairs.items()}
    passes = {
        n: it.passes_in_a_row(run.threshold) for n, it in rows.items() if it.score is not None
    }
    return replace(run, earlier_passes=passes)


def hold_against(
    backend: Backend, report: AnyReport, baseline: Baseline, fail_on_drop: bool | None
) -> None:
    """Give each run its comparison. Raises `InputError` if one has no case to compare."""
    runs = runs_of(report)
    plan = _plan_of(batches.read_batch(backend.store, runs[0].batch_id))
    baseline = baseline or baseline_named(backend, plan.get("baseline")) or NONE
    for run in runs:
        run.fail_on_drop = plan.get("fail_on_drop", False) if fail_on_drop is None else fail_on_drop
    for run in runs:
        earlier = _baseline_for(backend, run, runs, baseline)
        if baseline == LAST:
            backend.notify(_about_last(run, earlier))
            run.found_no_baseline = not earlier
        run.comparison = compare(run, earlier) if earlier else None


def _baseline_for(
    backend: Backend,
    run: EvalReport,
    beside: Sequence[EvalReport],
    baseline: str | Sequence[StoredRun],
) -> StoredRun | EvalReport | None:
    if isinstance(baseline, str):
        return _last_baseline(backend, run, beside) if baseline == LAST else None
    # Of a matrix, the run with this name, or else with this model, or else the first.
    return min(baseline, key=lambda it: (it.variant != run.variant, it.model != run.model))


def history(backend: Backend, suite: str | None) -> Iterator[EvalReport]:
    """The whole, finished runs of a suite, or of all suites, the latest to start first.

    Their reports have no rows.
    """
    return (run for run in _loaded(_past_runs(backend, suite, rows=False)) if not run.partial)


def baselines_for(backend: Backend, batch_id: str) -> Iterator[EvalReport]:
    """Of its suite's `history`, the earlier runs that have a verdict and were scored like it."""
    run = _report_so_far(backend, find_run(backend, batch_id).id)
    return (
        old
        for old in history(backend, run.suite)
        if (old.started_at or old.checked_at) < (run.started_at or run.checked_at)
        and old.verdict != "ERROR"
        and (run.partial or scored_alike(old, run))
    )


def _plan_of(batch: StoredBatch) -> dict[str, Any]:
    return dict(orjson.loads(batch.options))


def _threshold_of(batch: StoredBatch) -> float:
    return batch.goal.at_least if batch.goal else 0


def _report_so_far(backend: Backend, batch_id: str) -> EvalReport:
    batch = batches.read_batch(backend.store, batch_id)
    status = batch.status()
    manifest = {
        "batch_id": batch_id,
        "options": _plan_of(batch),
        "threshold": _threshold_of(batch),
        "model": batch.model,
        "prompt_version": status.prompt_version,
        "usage": batch.usage,
        "created_at": status.created_at,
        "finished_at": status.finished_at or datetime.now(UTC),
        "pass": batch.state == "finished" and not batch.was_cancelled,
    }
    records = batches.read_known_fields(backend.store, batch_id, batch.counts.total)
    return build_report(manifest, records)


class _PastRun(NamedTuple):
    """A finished run, before the cost of reading its report."""

    started_at: datetime
    variant: str
    """It orders the runs of a matrix that start in the same millisecond."""
    batch_id: str
    passed: bool
    held_against: str | None
    read: Callable[[], EvalReport]

    def report(self) -> EvalReport | None:
        try:
            return self.read().model_copy(update={"started_at": self.started_at})
        except (ValueError, FileNotFoundError):  # One damaged report mustn't hide the others.
            return None


def _last_baseline(
    backend: Backend, run: EvalReport, beside: Sequence[EvalReport]
) -> EvalReport | None:
    """What `last` stands for. The runs `beside` it are none of its baselines."""
    but = {one.batch_id for one in [run, *beside]}
    earlier = (
        old
        for old in _past_runs(backend, run.suite)
        if old.passed
        and old.batch_id not in but
        and old.started_at <= (run.started_at or run.checked_at)
    )
    passed = [
        Earlier(old.batch_id, old.held_against, old.report)
        for old in islice(earlier, MOST_RUNS_SEARCHED)
    ]
    return last_accepted(run, passed)


def _about_last(run: EvalReport, found: StoredRun | EvalReport | None) -> str:
    if isinstance(found, EvalReport):
        when = f"{found.started_at:%Y-%m-%d %H:%M} UTC"
        return f"The baseline is {found.batch_id}: {found.name}, {when}."
    return (
        f"Warning: nothing was compared. No earlier run of {run.suite} that was scored in this "
        "way has passed."
    )


def _past_runs(backend: Backend, suite: str | None, *, rows: bool = True) -> Iterator[_PastRun]:
    """Of Redis and the archive, the latest to start first, so that a retry moves none of them."""
    archive = find_archive(backend)

    def read(batch: StoredBatch) -> EvalReport:
        if rows:
            return _report_so_far(backend, batch.id)
        with suppress(OSError, ValueError):  # The archive has worked the figures out already.
            written = _report_in(archive, batch_folder(batch.id), rows=False)
            if written.checked_at == batch.status().finished_at:
                return written
        return _report_so_far(backend, batch.id).model_copy(update={"rows": []})

    recent = {
        batch.id: _PastRun(
            batch.status().created_at,
            _plan_of(batch).get("variant") or "",
            batch.id,
            _meets_its_goal(batch) and not _plan_of(batch).get("suite_size"),
            _plan_of(batch).get("held_against"),
            partial(read, batch),
        )
        for batch in _recent_runs(backend, suite)
        if batch.state == "finished"
    }
    archived = (run for run in _archived_runs(archive, suite, rows) if run.batch_id not in recent)
    return heapq.merge(sorted(recent.values(), reverse=True), archived, reverse=True)


def _recent_runs(backend: Backend, suite: str | None) -> list[StoredBatch]:
    newest = batches.read_batches(backend.store, batches.newest_batches(backend.store, 0, PAGE))
    return [it for it in newest if it.kind == KIND.name and suite in (None, it.name)]


def _loaded(runs: Iterable[_PastRun]) -> Iterator[EvalReport]:
    return filter(None, (run.report() for run in runs))


def _meets_its_goal(batch: StoredBatch) -> bool:
    is_whole = not (batch.counts.failed or batch.was_cancelled)
    margins = batch.goal.margins if batch.goal else ()
    return (
        is_whole
        and all(batch.figures.get(name, 0) >= 0 for name in margins)
        and (average := batch.mean("score")) is not None
        and average >= _threshold_of(batch)
    )


def _read(archive: Archive, name: str) -> dict[str, Any]:
    content = dict(orjson.loads(archive.folder.read(name)))
    check_format(content.get("format_version"), f"{name} in the archive")
    return content


def _report_in(archive: Archive, folder: str, rows: bool) -> EvalReport:
    report = _read(archive, f"{folder}/report.json")
    return EvalReport.model_validate(report if rows else report | {"rows": []})


def _archived_runs(archive: Archive, suite: str | None, rows: bool) -> Iterator[_PastRun]:
    folders = [name.rpartition("/")[0] for name in archive.folder.find("*/*/report.json")]
    for _, of_a_day in groupby(reversed(folders), lambda folder: folder.partition("/")[0]):
        runs = []
        for folder in of_a_day:
            with suppress(ValueError, TypeError, FileNotFoundError):
                found = _read(archive, f"{folder}/manifest.json")
                if found["kind"] == KIND.name and suite in (None, found["name"]):
                    started_at = datetime.fromisoformat(found["created_at"])
                    passed = found.get("pass", False)
                    report = partial(_report_in, archive, folder, rows)
                    plan = orjson.loads(found.get(STORED, {}).get("options", "null")) or {}
                    held, variant = plan.get("held_against"), plan.get("variant") or ""
                    runs.append(
                        _PastRun(started_at, variant, found["batch_id"], passed, held, report)
                    )
        yield from sorted(runs, reverse=True)
