"""Seeing a batch through: a progress bar, its results, the archive, and the exit status."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import click
import orjson

from jobmill.cli.terminal import dollars, plain, plural, say, show, show_json
from jobmill.errors import InputError
from jobmill.files.output import check_output, write_results
from jobmill.producers.backend import PARKED, Backend
from jobmill.producers.handles import Batch, Job, raise_if_paused, view_of
from jobmill.producers.inputs import ColumnSpool
from jobmill.producers.results import GetFailures, await_archive
from jobmill.producers.submitting import SubmitRows
from jobmill.schemas.kinds import resolved
from jobmill.schemas.records import BatchStatus

LOG_LINE_SECONDS = 10
MOST_FAILURES_NAMED = 5

Columns = Iterable[dict[str, Any]] | None

keep_columns_option = click.option(
    "--keep-columns", is_flag=True, help="Put the input's columns beside each result."
)


def run_rows(
    backend: Backend,
    request: SubmitRows,
    files: Any,
    out: Path | None,
    keep_columns: bool,
    as_json: bool,
) -> None:
    """All of a command that submits a job for each row of the request's `files`."""
    if out and backend.adapter.detaches:
        raise InputError("--detach writes no --out. Use `jobmill wait BATCH --out FILE` later.")
    if out:
        check_output(out, backend.adapter.sources)
    if keep_columns:
        files.columns = backend.cleanup.enter_context(closing(ColumnSpool()))
    see_through(backend, request.perform(backend).id, out, as_json, files.columns)


def see_through(
    backend: Backend, batch_id: str, out: Path | None, as_json: bool, kept_columns: Columns = None
) -> None:
    """End as the command that submitted it does: by printing its id, or as its kind's view says."""
    if backend.adapter.detaches:
        show_detached(backend, batch_id, as_json)
        return
    view = view_of(backend, batch_id)
    backend.adapter.on_open(batch_id)
    if view.ending and kept_columns is None:
        resolved(view.ending)(backend, view.batch(), out, as_json)
    else:
        finish(backend, view.batch(), out, as_json, kept_columns)


def show_detached(backend: Backend, batch_id: str, as_json: bool) -> None:
    if backend.is_embedded:
        say(f"It is stored, and runs under `jobmill wait {batch_id}` or `jobmill worker`.")
    if as_json:
        show_json({"id": batch_id})
    else:
        show(batch_id)


def finish(
    backend: Backend, batch: Batch, out: Path | None, as_json: bool, kept_columns: Columns = None
) -> None:
    """Wait for a batch, deliver its results, and exit as it ended."""
    if out:
        check_output(out)
    status = follow(batch)
    deliver(backend, status, out, as_json, kept_columns)
    conclude(backend, status)


def deliver(
    backend: Backend, status: BatchStatus, out: Path | None, as_json: bool, kept_columns: Columns
) -> None:
    """The jobs that have ended, in input order. With `--json`, one record a line."""
    rows, fields = view_of(backend, status.id).table(kept_columns)
    if out:
        write_results(out, rows, fields)
        say(f"Wrote {out}.")
        name_failures(backend, status)
        if as_json:
            show_json(status)
        return
    for record, columns in rows:
        if as_json:
            show_json({**record, "columns": columns} if columns else record)
        else:
            show_record(record)


def name_failures(backend: Backend, status: BatchStatus) -> None:
    failures = filter(None, GetFailures(batch_id=status.id).items(backend, 0))
    for failure in islice(failures, min(status.counts.failed, MOST_FAILURES_NAMED)):
        if error := failure.result.error:
            say(f"[{failure.result.id}] failed, {error.code}: {error.message}")


def show_record(record: dict[str, Any]) -> None:
    status = record["status"]
    show(f"[{record['id']}]" + ("" if status == "succeeded" else f" {status}"))
    lines = record["summary"]
    if isinstance(output := record.get("output"), dict):
        lines = [f"{name}: {_text(value)}" for name, value in output.items()]
    elif output is not None:
        lines = _text(output).split("\n")
    for line in lines:
        show(f"  {line}")
    for name, value in record.get("fields", {}).items():
        show(f"  - {name}: {_text(value)}")
    for flag in record.get("flags", []):
        show(f"  ! {flag}")
    if error := record["error"]:
        show(f"  {error['code']}: {error['message']}")
    show()


def _text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def follow(batch: Batch) -> BatchStatus:
    """Show progress until the batch has finished or is paused."""
    if sys.stderr.isatty():
        return _follow_with_bar(batch)
    next_line = time.monotonic() + LOG_LINE_SECONDS
    for status, progress in _progress(batch):  # noqa: B007
        if time.monotonic() > next_line:
            next_line = time.monotonic() + LOG_LINE_SECONDS
            say(progress)
    return status


def totals(status: BatchStatus) -> str:
    counts, usage = status.counts, status.usage
    extras = ("skipped", "cancelled", "cached", "flagged")
    parts = [f"{counts.succeeded:,} succeeded", f"{counts.failed:,} failed"]
    parts += [f"{getattr(counts, name):,} {name}" for name in extras if getattr(counts, name)]
    return (
        f"{plural(counts.total, 'job')}: {', '.join(parts)}. Tokens: {usage.input_tokens:,} in, "
        f"{usage.output_tokens:,} out. Cost: {dollars(usage.cost_usd)}."
    )


def conclude(backend: Backend, status: BatchStatus) -> None:
    """After the output is written: totals, the archive, and an exit status other than 0."""
    say(totals(status))
    has_followed_up = await_the_rest(backend, status)
    if status.counts.failed and backend.is_durable:
        say(f"To run the failed jobs again: jobmill retry {status.id}")
    if status.counts.failed or status.counts.cancelled or not has_followed_up:
        sys.exit(1)


def await_the_rest(backend: Backend, status: BatchStatus) -> bool:
    """Wait for the archive and the jobs that it led to, and return whether none of those failed."""
    from jobmill.producers.pulls import await_writes

    for notice in status.notices:
        say(notice)
    raise_if_paused(status, can_resume=backend.is_durable)
    say(f"Archive: {await_archive(backend, status)}")
    await_writes(backend, status.id)
    are_all_sound, first = True, status
    while status.follow_up:
        backend.adapter.on_open(status.follow_up)
        result = (job := Job(backend, status.follow_up)).wait()
        cause = f" {result.error.code}: {result.error.message}" if result.error else ""
        say(f"Then {result.kind} {result.status}.{cause} `jobmill wait {job.id}` shows it.")
        are_all_sound &= result.status != "failed"
        await_archive(backend, status := Batch(backend, job.id).status())
    return _await_submitted(backend, first.id) and are_all_sound


def _unpark_submitted(backend: Backend, batch_id: str) -> None:
    """All at once, as waiting for each in turn would run them one by one."""
    if backend.is_embedded:
        backend.start_worker()
        for job in Batch(backend, batch_id).submitted():
            if (reason := Batch(backend, job.id).status().pause_reason) and reason.code == PARKED:
                job.resume()


def _await_submitted(backend: Backend, batch_id: str) -> bool:
    """In embedded mode nothing else would run them."""
    are_all_sound, last = True, None
    for job in Batch(backend, batch_id).submitted():
        if last is None:
            say("Waiting for the jobs that its handler has submitted.")
            _unpark_submitted(backend, batch_id)
        if (result := (last := job).wait()).status == "failed" and result.error:
            say(f"{job.id} ({result.kind}) failed. {result.error.code}: {result.error.message}")
            are_all_sound = False
    if last:
        await_archive(backend, Batch(backend, last.id).status())
    return are_all_sound


def _progress(batch: Batch) -> Iterator[tuple[BatchStatus, str]]:
    samples: deque[tuple[float, int]] = deque(maxlen=120)
    for status in batch.watch():
        counts, now = status.counts, time.monotonic()
        # Only changes are kept, or a slow model's rate would rest on two or three jobs.
        if not samples or counts.ended != samples[-1][1]:
            samples.append((now, counts.ended))
        rate = (counts.ended - samples[0][1]) / max(now - samples[0][0], 0.001)
        left = timedelta(seconds=round((counts.total - counts.ended) / rate)) if rate > 0 else None
        done = f"{counts.done:,}/{counts.total:,} done"
        if counts.failed:
            done += f", {counts.failed:,} failed"
        if status.at_provider:
            done += f", {status.at_provider:,} at the provider's Batch API"
        if status.awaiting_approval:
            done += f", {status.awaiting_approval:,} waiting for approval"
        if left is not None and not (status.holdup and status.holdup.is_stopped):
            speed = f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.0f} s each"
            done += f", {speed}, {left} left"
        yield status, f"{done}. {status.holdup.message}" if status.holdup else done


def _follow_with_bar(batch: Batch) -> BatchStatus:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
    columns = SpinnerColumn(), BarColumn(bar_width=20), words
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("")
        for status, progress in _progress(batch):
            counts = status.counts
            bar.update(task, total=counts.total, completed=counts.done, description=plain(progress))
    return status
