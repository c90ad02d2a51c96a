"""Handles on batches and single jobs: wait for them, read their results, steer them."""

import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat, takewhile
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

from jobmill.channels import Message
from jobmill.errors import BatchPausedError, InputError, NotFoundError, UnavailableError
from jobmill.files.record import ResultRow
from jobmill.handlers.plugins import load_plugins
from jobmill.kinds.catalog import BUILT_IN
from jobmill.producers.backend import PARKED, Backend, check_budget, no_worker_for
from jobmill.producers.calls import Async, NotYet, is_awaited, later, streamed, timed_out
from jobmill.schemas.holdups import Holdup
from jobmill.schemas.kinds import Kind, resolved
from jobmill.schemas.records import BatchStatus, Result
from jobmill.schemas.steps import Timeline
from jobmill.sizes import first_page, json_size
from jobmill.store import ids, sessions
from jobmill.store.ids import is_batch_id
from jobmill.store.ids import is_single as is_single
from jobmill.store.jobs import approvals, batches
from jobmill.store.jobs.records import PAGE, LostError, NotInRedisError, read_records
from jobmill.store.jobs.spec import StoredBatch, follow_up_fields
from jobmill.store.overview import explained
from jobmill.store.timeline import read_timeline
from jobmill.waiting import LONGEST_POLL_SECONDS, polls

T = TypeVar("T")

PAUSED_BY_HAND = "paused"
NO_WORKER_SECONDS = 2
NO_PRODUCER_SECONDS = 3
LONGEST_SHOWN_CALL = 1000


class Batch:
    """Many jobs that share one prompt and one model."""

    def __init__(self, backend: Backend, batch_id: str) -> None:
        self.id = batch_id
        self._backend = backend
        self._store = backend.store
        self._next_worker_check = time.monotonic() + NO_WORKER_SECONDS
        self._has_no_worker = False
        self._noticed_approval = ""
        self._noticed_holdups: set[str] = set()
        self._producer_due = time.monotonic() + NO_PRODUCER_SECONDS

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def status(self) -> BatchStatus:
        """Where it stands now."""
        return explained(self._store, batches.read_batch(self._store, self.id))

    def wait(self, timeout: float | None = None) -> BatchStatus:
        """Block until every job has ended. Raises `BatchPausedError` or `TimeoutError`."""
        for status in self.watch(timeout):
            raise_if_paused(status)
        return status

    def watch(self, timeout: float | None = None) -> Iterator[BatchStatus]:
        """Yield the status a few times a second. The last one is finished or paused."""
        return self._blocking(self._status_pages(), timeout)

    def results(self, *, wait: bool = True) -> Iterator[Result]:
        """Yield results in input order, each as soon as it and all before it have ended.

        With `wait=False`, yield only those that have ended by now.
        """
        return self._blocking(self._result_pages(wait))

    def pause(self) -> None:
        """Start no more calls. Those in flight finish."""
        self._authorize()
        by: Any = "admin" if self._backend.caller.is_admin else "owner"
        batches.pause(self._store, self.id, PAUSED_BY_HAND, "It was paused by hand.", by)

    def resume(self, *, budget: float | None = None) -> None:
        """Go on after a pause, with a new budget in dollars if one is given."""
        self._authorize()
        price = None
        if budget is not None:
            check_budget(budget)
            batch = batches.read_batch(self._store, self.id)
            price = self._backend.price_for(batch.model, None if batch.price else budget)
        self._backend.await_turn()
        batches.resume(self._store, self.id, budget, price, is_admin=self._backend.caller.is_admin)

    def cancel(self) -> None:
        """End the jobs that haven't started as `cancelled`. Calls in flight finish."""
        self._authorize()
        batches.cancel(self._store, self.id)

    def retry(self) -> int:
        """Run the failed jobs again, and return how many they are."""
        self._authorize()
        self._backend.await_turn()
        return batches.retry(self._store, self.id)

    def submitted(self) -> Iterator["Job"]:
        """The jobs that its handlers led to, at any depth, and that are unfinished or failed."""
        return (Job(self._backend, found) for found in batches.submitted_jobs(self._store, self.id))

    def follow_up(self) -> "Job | None":
        """The job that `then` started. None until this has finished."""
        job_id = self.status().follow_up
        return Job(self._backend, job_id) if job_id else None

    def _authorize(self) -> None:
        if not (caller := self._backend.caller).is_admin:
            caller.require_owner(batches.read_batch(self._store, self.id).submitted_by, self.id)

    def _blocking(self, pages: Iterator[list[T]], timeout: float | None = None) -> Iterator[T]:
        """As `streamed` does for asyncio, it pauses at an empty page."""
        for _ in polls(timeout, first=LONGEST_POLL_SECONDS, sleep=self._idle):
            while page := next(pages, None):
                yield from page
            if page is None:
                return
        raise timed_out(self.id, timeout)

    def _idle(self, seconds: float) -> None:
        if is_awaited.get():
            raise NotYet(self.id)
        batches.await_settling(self._store, self.id, seconds)

    def _status_pages(self) -> Iterator[list[BatchStatus]]:
        while not has_settled(status := self._attend()):
            if status.state != "paused":
                yield [status]
            yield []
        yield [status]

    def _result_pages(self, wait: bool) -> Iterator[list[Result]]:
        if not wait:
            records = read_records(self._store, self.id, 0, self.status().counts.total)
            ended = filter(None, records)
            while found := first_page(ended, PAGE, json_size):
                yield list(map(Result.model_validate, found))
            return
        position = 0
        for statuses in self._status_pages():
            if not statuses:
                yield []
            for status in statuses:
                while page := self._next_results(position, status):
                    position += len(page)
                    yield page
                raise_if_paused(status)

    def _next_results(self, position: int, status: BatchStatus) -> list[Result]:
        stop = min(position + PAGE, status.counts.total, status.counts.ended)
        records = read_records(self._store, self.id, position, stop)
        page = first_page(takewhile(bool, records), PAGE, json_size)
        return list(map(Result.model_validate, page))

    def _attend(self) -> BatchStatus:
        """The status, having seen to it that a worker is there, or said that none is."""
        with _known_to_exist(self.id):
            batch, backend = batches.read_batch(self._store, self.id), self._backend
        if batch.pause_reason and batch.pause_reason.code == PARKED:
            backend.start_worker(needs_model=batch.needs_model)
            self.resume()
            batch = batches.read_batch(self._store, self.id)
        if has_settled(status := explained(self._store, batch)):
            return status
        backend.start_worker(needs_model=batch.needs_model)
        if backend.is_embedded and status.holdup and status.holdup.code == "no_worker":
            status.holdup = None  # It is starting.
        if ahead := sessions.pause_ahead_of(self._store, batch):
            raise BatchPausedError(f"{self.id} can't start. {ahead.message}")
        self._notice_a_lost_producer(status)
        self._notice_an_approval(batch)
        self._notice_the_provider(status.holdup)
        if time.monotonic() > self._next_worker_check:
            self._next_worker_check = time.monotonic() + NO_WORKER_SECONDS
            had_no_worker = self._has_no_worker
            self._has_no_worker = not backend.has_worker_for(batch)
            if self._has_no_worker and not had_no_worker:
                backend.notify(f"{no_worker_for(batch)} Still waiting.")
        return status

    def _notice_the_provider(self, holdup: Holdup | None) -> None:
        """Once for each kind of trouble."""
        is_theirs = holdup and holdup.is_stopped and "provider" in holdup.values
        if holdup and is_theirs and holdup.code not in self._noticed_holdups:
            self._noticed_holdups.add(holdup.code)
            self._backend.notify(holdup.message)

    def _notice_an_approval(self, batch: StoredBatch) -> None:
        waiter = batch.id if batch.awaiting_approval else sessions.turn_ahead_of(self._store, batch)
        approval = approvals.pending_in(self._store, waiter) if waiter else None
        if approval and approval.id != self._noticed_approval:
            self._noticed_approval = approval.id
            who = "Waiting" if waiter == batch.id else "An earlier turn of the session is waiting"
            # Never a part of the arguments, which a person might take for the whole.
            too_long = f"{approval.tool}, whose arguments `jobmill approvals list` shows"
            call = approval.call if len(approval.call) <= LONGEST_SHOWN_CALL else too_long
            more = batch.awaiting_approval - 1
            self._backend.notify(
                f"{who} for approval of {call}. {approval.message} Decide "
                f"with `jobmill approvals approve {approval.id}` or `jobmill approvals deny "
                f"{approval.id}`, by {approval.expires_at:%Y-%m-%d %H:%M} UTC."
                + (f" `jobmill approvals list` has {more:,} more." if more > 0 else "")
            )

    def _notice_a_lost_producer(self, status: BatchStatus) -> None:
        if status.sealed or status.counts.ended < status.counts.total:
            self._producer_due = time.monotonic() + NO_PRODUCER_SECONDS
        elif time.monotonic() > self._producer_due:
            self._producer_due = math.inf
            self._backend.notify(
                f"The jobs of {self.id} have ended, but its producer hasn't submitted the last. "
                "If that has stopped, run its command again, or close the batch with "
                f"`jobmill cancel {self.id}`. Still waiting."
            )


class Job:
    """One job, submitted on its own or in a batch."""

    def __init__(self, backend: Backend, job_id: str) -> None:
        batch_id, _, index = job_id.partition(".")
        self.id = job_id
        self._batch = Batch(backend, batch_id)
        self._index = int(index or 0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def result(self) -> Result | None:
        """None until the job has ended."""
        with _known_to_exist(self._batch.id):
            record = batches.read_record(self._batch._store, self._batch.id, self._index)
        return Result.model_validate(record) if record else None

    def wait(self, timeout: float | None = None) -> Result:
        """Block until the job has ended. Raises `BatchPausedError` or `TimeoutError`."""
        if ids.is_single(self.id) and not is_awaited.get():
            # A quick job then costs two round trips, and no status.
            first_wait = min(math.inf if timeout is None else timeout, LONGEST_POLL_SECONDS)
            batches.await_settling(self._batch._store, self.id, first_wait)
        while (result := self.result()) is None:
            for status in self._batch.watch(timeout):
                if self.result():
                    break
                raise_if_paused(status)
        return result

    def timeline(self) -> Timeline:
        """What has happened to it, from its submission until now."""
        return read_timeline(self._batch._store, self.id)

    def resume(self, *, budget: float | None = None) -> None:
        """Let a single job go on after a pause, with a new budget in dollars if one is given."""
        self._alone().resume(budget=budget)

    def cancel(self) -> None:
        """Cancel a single job, unless it has started."""
        self._alone().cancel()

    def retry(self) -> int:
        """Run a single job again if it failed, and return 1 if so."""
        return self._alone().retry()

    def follow_up(self) -> "Job | None":
        """The job that `then` started. None until this one, or its batch, has finished."""
        return self._batch.follow_up()

    def _alone(self) -> Batch:
        if is_batch_id(self._batch.id) and not ids.is_single(self.id):
            raise InputError(
                f"A batch's jobs are steered together. Use the batch, {self._batch.id}."
            )
        return self._batch


class AsyncJob(Async):
    """`Job` for asyncio. Waiting holds no thread, so thousands can wait at once."""

    def __init__(self, sync: Job) -> None:
        super().__init__(sync)
        self.id = sync.id

    result = later(Job.result)
    wait = later(Job.wait)
    timeline = later(Job.timeline)
    resume = later(Job.resume)
    cancel = later(Job.cancel)
    retry = later(Job.retry)
    follow_up = later(Job.follow_up, lambda job: AsyncJob(job) if job else None)


class AsyncBatch(Async):
    """`Batch` for asyncio."""

    def __init__(self, sync: Batch) -> None:
        super().__init__(sync)
        self.id = sync.id

    status = later(Batch.status)
    wait = later(Batch.wait)
    pause = later(Batch.pause)
    resume = later(Batch.resume)
    cancel = later(Batch.cancel)
    retry = later(Batch.retry)
    follow_up = later(Batch.follow_up, lambda job: AsyncJob(job) if job else None)

    def submitted(self) -> AsyncIterator[AsyncJob]:
        return streamed([AsyncJob(job)] for job in self._sync.submitted())

    def watch(self) -> AsyncIterator[BatchStatus]:
        return streamed(self._sync._status_pages())

    def results(self, *, wait: bool = True) -> AsyncIterator[Result]:
        return streamed(self._sync._result_pages(wait))


class View:
    """How a batch and its results are shown. A kind may name a subclass as its `view`."""

    ending: ClassVar[str | None] = None
    """How a command waits for it and shows it: "module:function", like `cli.results.finish`."""
    shows_what_it_follows: ClassVar[bool] = False
    """It is also the view of a batch that a job of its kind follows."""
    facts_type: ClassVar[type[BaseModel] | None] = None
    """Its fields join those of every batch in a list, which its booleans can filter."""

    def __init__(self, backend: Backend, stored: StoredBatch, kind: Kind | None) -> None:
        self.backend, self.stored, self.kind = backend, stored, kind

    def batch(self) -> Batch:
        return Batch(self.backend, self.stored.id)

    def job(self, job_id: str) -> Job:
        return Job(self.backend, job_id)

    def facts(self) -> dict[str, Any]:
        """The values for `facts_type`."""
        return {}

    def faults(self) -> list[str]:
        """What a schedule's owner is told of a finished batch. With any, its run has failed."""
        batch = self.stored
        if batch.was_cancelled:
            return [f"{batch.id} was cancelled."]
        failed = f"{batch.counts.failed:,} of {batch.counts.total:,} {batch.kind} jobs failed."
        return [f"{failed} See `jobmill status {batch.id}`."] if batch.counts.failed else []

    def input_digest(self) -> str:
        """The same for the same inputs, by which a schedule sees that none are coming."""
        return (self.stored.inputs_digest or "") if self.stored.counts.total else ""

    def passed_over(self) -> int:
        """How many of its skipped inputs were new, and have been put to use without a job."""
        return 0

    def message(self, detail: str) -> Message | None:
        """What one of its jobs has had posted. Raises `NotFinishedError` until it can be said."""
        return None

    def table(
        self, kept_columns: Iterable[dict[str, Any]] | None = None
    ) -> tuple[Iterator[ResultRow], Sequence[str]]:
        """The jobs that have ended, in input order, and the fields that a spreadsheet shows."""
        stored = self.stored
        records = read_records(self.backend.store, stored.id, 0, stored.counts.total)
        paired = zip(records, kept_columns or repeat({}), strict=False)
        rows = (
            (record, dict.fromkeys(kept, "") if record.get("erased") else kept)
            for record, kept in paired
            if record
        )
        return rows, (self.kind or Kind).columns


def view_of(backend: Backend, batch: StoredBatch | str) -> View:
    """Raises `NotFoundError`."""
    if isinstance(batch, str):
        batch_id, dot, _ = batch.strip().partition(".")
        if dot:
            raise NotFoundError(f"That is one job of a batch. Name the batch: {batch_id[:80]}")
        batch = batches.read_batch(backend.store, batch_id)
    kind, follower = (
        kind_named(backend, name) for name in (batch.kind, follow_up_fields(batch).get("kind"))
    )
    if follower and follower.view and resolved(follower.view).shows_what_it_follows:
        return resolved(follower.view)(backend, batch, kind)  # type: ignore[no-any-return]
    return resolved((kind and kind.view) or View)(backend, batch, kind)  # type: ignore[no-any-return]


def kind_named(backend: Backend, name: str | None) -> Kind | None:
    """None if only the workers have it."""
    if name is None or name in BUILT_IN:
        return BUILT_IN.get(name or "")
    with suppress(InputError):  # A plug-in that won't load mustn't keep anyone from a batch.
        return load_plugins(backend.settings).kinds.get(name)
    return None


def known_kinds(backend: Backend) -> dict[str, Kind]:
    with suppress(InputError):  # Likewise.
        return load_plugins(backend.settings).kinds | BUILT_IN
    return BUILT_IN


@contextmanager
def _known_to_exist(batch_id: str) -> Iterator[None]:
    """A handle's id isn't mistyped, so if the archive lacks it too, Redis has lost it."""
    try:
        yield
    except NotInRedisError as error:
        raise UnavailableError(str(error)) from None
    except NotFoundError:
        raise LostError(batch_id) from None


def has_settled(status: BatchStatus) -> bool:
    """Whether no more results will come without someone acting."""
    return status.state == "finished" or (status.state == "paused" and not status.running)


def raise_if_paused(status: BatchStatus, *, can_resume: bool = True) -> None:
    if status.pause_reason:
        flag = " --budget USD" if status.pause_reason.code == "budget_reached" else ""
        advice = (
            f"To go on, run `jobmill resume {status.id}{flag}`, or the same command again "
            "(without --fresh)."
            if can_resume
            else "Without Redis it can't be resumed: another run starts over, and pays again."
        )
        if status.pause_reason.code == "team_budget_reached":
            advice = f"`jobmill wait {status.id}` then follows it."
        if status.pause_reason.code == "restored":
            advice = f"To give it up, run `jobmill cancel {status.id}`."
        raise BatchPausedError(
            f"{status.id} is paused after {status.counts.ended:,} of {status.counts.total:,} jobs. "
            f"{status.pause_reason.message} {advice}"
        )
