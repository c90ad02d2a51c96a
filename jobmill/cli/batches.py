"""The commands that submit a user's kind, and those that follow and steer any batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from jobmill.cli import results
from jobmill.cli.adapter import connected, json_option, out_option, takes, timeout_option
from jobmill.cli.results import Columns, keep_columns_option, totals
from jobmill.cli.terminal import dollars, plural, say, show, show_json, show_table
from jobmill.files.output import check_output
from jobmill.producers.backend import PARKED, Backend, no_worker_for
from jobmill.producers.batches import CancelBatch, GetTimeline, PauseBatch, ResumeBatch, RetryBatch
from jobmill.producers.handles import View, is_single, view_of
from jobmill.producers.inputs import files_of, read_again
from jobmill.producers.submitting import SubmitMany
from jobmill.producers.system import GetOverview, GetTotals, Overview
from jobmill.schemas.approvals import spell_call
from jobmill.schemas.records import BatchStatus
from jobmill.schemas.steps import Timeline, TimelineEntry
from jobmill.schemas.values import clipped

SHOWN_OTHERWISE = ("paused", "no_worker", "approval", "provider_batch")
LONGEST_DETAIL = 200

_files_argument = click.argument("files", nargs=-1, metavar="[FILE]...")


@takes(SubmitMany)
@out_option
@keep_columns_option
def submit(
    backend: Backend, request: SubmitMany, out: Path | None, keep_columns: bool, as_json: bool
) -> None:
    results.run_rows(backend, request, request.inputs, out, keep_columns, as_json)


@click.command()
@click.argument("batch_id", metavar="ID")
@_files_argument
@out_option
@keep_columns_option
@timeout_option
@json_option
def wait(
    batch_id: str, files: Sequence[str], out: Path | None, keep_columns: bool, as_json: bool
) -> None:
    """Wait for a detached batch or job, and show its results as its own command would."""
    with _fetching(batch_id, files, out, keep_columns) as (view, columns):
        results.see_through(view.backend, view.stored.id, out, as_json, columns)


@click.command()
@click.argument("batch_id", metavar="BATCH")
@_files_argument
@out_option
@keep_columns_option
@json_option
def export(
    batch_id: str, files: Sequence[str], out: Path | None, keep_columns: bool, as_json: bool
) -> None:
    """Write the results that a batch has so far, in input order.

    Without --out, they go to standard output as JSON Lines.
    """
    if out:
        check_output(out)
    with _fetching(batch_id, files, out, keep_columns) as (view, columns):
        status = view.batch().status()
        results.deliver(view.backend, status, out, as_json or not out, columns)
    say(totals(status))
    if status.state != "finished":
        say("The batch hasn't finished, so jobs that haven't ended are left out.")


@contextmanager
def _fetching(
    batch_id: str, files: Sequence[str], out: Path | None, keep_columns: bool
) -> Iterator[tuple[View, Columns]]:
    """The batch, and with `keep_columns` those of the files that it was read from."""
    if files and not keep_columns:
        raise click.UsageError("FILE is read only with --keep-columns. To write one, use --out.")
    with connected() as backend:
        view = view_of(backend, batch_id)
        if out:
            check_output(out, [*view.stored.sources, *files], suffixes=())
        if keep_columns:
            with read_again(view, files or files_of(view)) as columns:
                yield view, columns
        else:
            yield view, None


@takes(PauseBatch)
def pause(backend: Backend, request: PauseBatch, as_json: bool) -> None:
    if (state := request.batch(backend).status().state) != "running":
        say(f"Nothing to do: the batch is {state} already.")
    show_batch(request.perform(backend), as_json)


@takes(ResumeBatch)
@timeout_option
def resume(backend: Backend, request: ResumeBatch, as_json: bool) -> None:
    """Let a paused batch go on. In embedded mode this also runs it, as `wait` does."""
    _go_on(backend, request.perform(backend), as_json)


@takes(RetryBatch)
@timeout_option
def retry(backend: Backend, request: RetryBatch, as_json: bool) -> None:
    """Run a batch's failed jobs again. In embedded mode this also waits for them."""
    jobs = plural(request.perform(backend).retried, "failed job")
    status = request.batch(backend).status()
    is_held = status.pause_reason and status.pause_reason.code != PARKED
    say(f"{jobs} will run again once the batch is resumed." if is_held else f"Retrying {jobs}.")
    _go_on(backend, status, as_json)


@takes(CancelBatch)
@timeout_option
def cancel(backend: Backend, request: CancelBatch, as_json: bool) -> None:
    status = request.perform(backend)
    if backend.is_embedded and status.at_provider:
        say("Cancelling at the provider, and fetching what it has billed.")
        status = results.follow(request.batch(backend))
    show_batch(status, as_json)


def _go_on(backend: Backend, status: BatchStatus, as_json: bool) -> None:
    if backend.is_embedded:
        results.see_through(backend, status.id, None, as_json)
    else:
        show_batch(status, as_json)


@click.command()
@click.argument("batch_id", metavar="[ID]", required=False)
@json_option
def status(batch_id: str | None, as_json: bool) -> None:
    """Show workers, queues, batches and the archive's lag, or a batch, or a job's timeline."""
    with connected() as backend:
        if batch_id and "." in batch_id:
            _show_job_of_batch(GetTimeline(job_id=batch_id.strip()).perform(backend), as_json)
        elif batch_id:
            _show_status(view_of(backend, batch_id), as_json)
        elif as_json:
            show_json(GetOverview().perform(backend).model_dump(mode="json"), indent=2)
        else:
            _show_overview(GetOverview().perform(backend))
            if pending := GetTotals().perform(backend).pending_approvals:
                calls = plural(pending, "call")
                show(f"Waiting for approval: {calls}. See `jobmill approvals list`.")


def _show_status(view: View, as_json: bool) -> None:
    status = view.batch().status()
    if is_single(status.id):
        _show_single_job(status, view.job(status.id).timeline(), as_json)
    else:
        show_batch(status, as_json)
    if status.holdup and status.holdup.code == "no_worker":
        runs_it = f"No worker is alive for it. `jobmill wait {status.id}` runs it."
        say(runs_it if view.backend.is_embedded else no_worker_for(view.stored))


def show_batch(status: BatchStatus, as_json: bool) -> None:
    if as_json:
        show_json(status.model_dump(mode="json"), indent=2)
        return
    show(f"{status.id}: {status.kind} {status.name}".strip())
    show(f"State: {_state(status)}, {status.counts.done:,} done and {status.running:,} running.")
    if status.at_provider:
        show(f"Waiting for the provider's Batch API: {plural(status.at_provider, 'job')}.")
    if status.awaiting_approval:
        jobs = plural(status.awaiting_approval, "job")
        show(f"Waiting for approval: {jobs}. See `jobmill approvals list`.")
    if status.pause_reason:
        show(f"Reason: {status.pause_reason.message}")
    if status.holdup and status.holdup.code not in SHOWN_OTHERWISE:
        show(status.holdup.message)
    show(f"Model: {status.model or ('none' if status.counts.succeeded else 'not chosen yet')}")
    show(totals(status))
    for notice in status.notices:
        show(notice)
    if status.priority != "normal":
        show(f"Priority: {status.priority}")
    if status.follow_up:
        show(f"Followed by: {status.follow_up}")
    if status.budget_usd is not None:
        show(f"Budget: {dollars(status.budget_usd)}")


def _show_single_job(status: BatchStatus, timeline: Timeline, as_json: bool) -> None:
    if as_json:
        show_json(status.model_dump(mode="json") | timeline.model_dump(mode="json"), indent=2)
        return
    show_batch(status, as_json)
    show()
    show_timeline(timeline)


def _show_job_of_batch(timeline: Timeline, as_json: bool) -> None:
    if as_json:
        show_json(timeline.model_dump(mode="json"), indent=2)
        return
    show(f"{timeline.id}: {timeline.kind}")
    show()
    show_timeline(timeline)


def _state(status: BatchStatus) -> str:
    if status.pause_reason and status.pause_reason.code != "paused":
        return f"paused ({status.pause_reason.code})"
    if status.state == "finished" and status.counts.cancelled:
        return "finished (cancelled)"
    return status.state if status.sealed else f"{status.state} (not all submitted)"


def _show_overview(overview: Overview) -> None:
    _show_section(
        "No worker is alive.",
        ["WORKER", "KINDS", "MODEL", "PROVIDER", "JOBS HELD", "SLOTS"],
        [
            [w.id, ",".join(w.kinds), w.model, w.provider, str(w.running), str(w.concurrency)]
            for w in overview.workers
        ],
    )
    _show_section(
        "The queues are empty.",
        ["QUEUE", "WAITING", "RUNNING", "PAUSED", "OLDEST"],
        [
            [kind, f"{q.waiting:,}", f"{q.running:,}", f"{q.paused:,}", f"{q.oldest_seconds:.0f} s"]
            for kind, q in overview.queues.items()
        ],
    )
    _show_section(
        "There are no batches.",
        ["BATCH", "KIND", "STATE", "DONE", "FAILED", "COST", "NAME"],
        [
            [
                batch.id,
                batch.kind,
                _state(batch),
                f"{batch.counts.done:,}/{batch.counts.total:,}",
                f"{batch.counts.failed:,}",
                dollars(batch.usage.cost_usd),
                batch.name[:40],
            ]
            for batch in overview.batches
        ],
    )
    _show_holdups(overview.batches)
    archive = overview.archive
    lag = f"{plural(archive.lag_events, 'event')}, {archive.lag_seconds:.0f} s"
    show(f"Archive: {archive.location or 'none yet'}. Lag: {lag}.")
    for line in archive.problems + overview.notices:
        show(line)


def _show_holdups(statuses: list[BatchStatus]) -> None:
    held: dict[str, list[str]] = {}
    for status in statuses:
        if status.holdup:
            held.setdefault(status.holdup.message, []).append(status.id)
    for message, (first, *others) in held.items():
        show(f"{first}{f' and {len(others):,} more' if others else ''}: {message}")
    if held:
        show()


def _show_section(if_empty: str, header: list[str], rows: list[list[str]]) -> None:
    if rows:
        show_table([header, *rows])
    else:
        show(if_empty)
    show()


def show_timeline(timeline: Timeline) -> None:
    rows = [["TIME (UTC)", "TOOK", "STEP", "STATUS", "DETAIL"]]
    day = None
    for entry in timeline.timeline:
        start, end, time = entry.started_at, entry.ended_at, ""
        if start:
            time = f"{start:%H:%M:%S.%f}"[:-3]
            time, day = time if start.date() == day else f"{start.date()} {time}", start.date()
        # Times come from Redis's clock and from the workers', which may differ a little.
        took = f"{max((end - start).total_seconds(), 0):,.3f} s" if start and end else ""
        is_instant = entry.type in ("submission", "commit")
        status, detail = entry.status.replace("_", " "), clipped(_detail(entry), LONGEST_DETAIL)
        rows.append([time.rjust(23), "" if is_instant else took, _step(entry), status, detail])
    show_table(rows)


def _step(entry: TimelineEntry) -> str:
    if entry.type == "attempt":
        return f"attempt {entry.attempt}"
    return ("  " if entry.attempt else "") + entry.type.replace("_", " ")


def _detail(entry: TimelineEntry) -> str:
    own = entry.model_extra or {}
    error = own.get("error")
    parts = [
        own.get("submitted_by") and f"with the token {own['submitted_by']}",
        own.get("worker") and f"on {own['worker']}",
        own.get("diverged") and "took another path than the attempts before",
        own.get("model"),
        own.get("input_tokens")
        and f"{own['input_tokens']:,} tokens in, {own['output_tokens']:,} out",
        own.get("id"),
        own.get("decided_by") and f"by {own['decided_by']}",
        own.get("reason"),
        own.get("tool") and spell_call(own["tool"], own["arguments"]),
        own.get("cached") and "from the cache",
        own.get("attempts", 1) > 1 and f"{own['attempts']} tries, with retried calls and crashes",
        error and f"{error['code']}: {error['message']}",
    ]
    return "; ".join(filter(None, parts))
