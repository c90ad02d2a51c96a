"""One attempt at a job: runs its handler, stores its steps, and words what happens as an ending."""

import asyncio
import itertools
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import orjson

from jobmill import tracing
from jobmill.errors import (
    ApprovalNeeded,
    BatchBlocked,
    JobDeferred,
    JobFailed,
    JobSkipped,
    NewerFormatError,
)
from jobmill.handlers.context import Context, Progress
from jobmill.handlers.journal import Journal, RecordingModel, digest
from jobmill.llm.calls import JobModel
from jobmill.llm.waits import Retry
from jobmill.logs import log
from jobmill.schemas.kinds import Success
from jobmill.schemas.records import FORMAT_VERSION, MICROS_PER_POINT, NANOS_PER_USD, JobStatus
from jobmill.schemas.sessions import JobSession, Turn
from jobmill.schemas.steps import Attempt, Recorded, Step, ToolStep, tools_that_ran
from jobmill.schemas.values import plain
from jobmill.settings import Settings
from jobmill.store import memory, sessions
from jobmill.store.connection import Store
from jobmill.store.ids import job_id
from jobmill.store.jobs import overflow, steps, tool_calls
from jobmill.store.jobs.leases import Claim, ClaimedJob, Ending, Leases, Outcome, Submitted
from jobmill.store.jobs.spec import FIGURE, NOTICE
from jobmill.store.series import JobStorage
from jobmill.waiting import backoff
from jobmill.workers.handler import Handler
from jobmill.workers.models import ReplayingModel, RequestFiled
from jobmill.workers.shared_call import SharedCall

_FALLBACK = "fallback:"

JOBS_IN_A_TRACE = 200
"""No collector takes a trace of a whole large batch, so its later jobs have their own."""

JOB_SECONDS = 3600
LOCAL_JOB_SECONDS = 86_400
MOST_DEFERRALS = 10_000
WAIT_FOR_EACH_DEFERRAL = 0.1
LONGEST_IMPOSED_WAIT = 60
HASTY_SECONDS = 1
FULL_REDIS_SECONDS = 5
FILES_KEPT = 8


class StepStore:
    """All that an attempt asks of the store before its commit. Most of its methods block."""

    def __init__(self, leases: Leases, save_now: Callable[[Store, list[str]], None]) -> None:
        self.worker = leases.worker
        self._leases = leases
        self._save_now = save_now
        # A job waits for its writes, so none is held back to gather others.
        self._write = SharedCall(partial(steps.record, leases), most_waits=0)
        self._note = SharedCall(partial(leases.by_team, send=self._send_notes), most_waits=0)
        self._readers = ThreadPoolExecutor(FILES_KEPT)
        self.read_file = lru_cache(FILES_KEPT)(self._start_reading)
        """Of inputs that wait in the archive. One has those of several slices."""

    def write(self, write: steps.StepWrite) -> asyncio.Future[Outcome]:
        return self._write(write)

    async def note(self, note: tool_calls.Note) -> None:
        await self._note(note)

    def take_lost_calls(self, claim: Claim, job: str, request: str) -> list[ToolStep]:
        return tool_calls.take_lost(claim.store, job, request)

    def read(self, claim: Claim, index: str, header: steps.Header) -> Recorded | None:
        return steps.read(claim.store, claim.batch.id, index, header)

    def read_turns(self, claim: Claim, start: int, stop: int) -> Iterable[Turn]:
        return sessions.read_turns(claim.store, claim.batch.session or "", start, stop)

    def count_deferral(self, claim: Claim, index: str, *, is_hasty: bool) -> tuple[int, int]:
        return self._leases.count_deferral(claim, index, is_hasty=is_hasty)

    def has_room(self, claim: Claim, submitted: Iterable[Submitted]) -> bool:
        """A batch's own jobs stop first, which leaves room for the jobs that they have led to."""
        share = memory.FULL if claim.batch.depth else memory.FULL_FOR_BATCHES
        need = sum(memory.footprint(job.encoded) for job in submitted)
        return memory.measure(claim.store).room_below(share) >= need

    def _start_reading(self, team: str, file: str) -> Future[bytes]:
        return self._readers.submit(overflow.read, self._leases.store.for_team(team), file)

    def _send_notes(self, store: Store, notes: list[tool_calls.Note]) -> list[bytes]:
        self._save_now(store, tool_calls.note(store, notes))
        return [Outcome.RECORDED.encode()] * len(notes)


class JobRecorder:
    """Implements `journal.Recorder` for one attempt."""

    def __init__(self, store: StepStore, claim: Claim, job: ClaimedJob, model: JobModel) -> None:
        self.worker = store.worker
        self.started_at = time.time()
        self.forgiven_crashes = 0
        self._store = store
        self._claim = claim
        self._job = job
        self._model = model
        self._writes = 0

    def spent(self) -> dict[str, int]:
        account, fallback = self._model.account, self._model.fallback
        # A later attempt that replays a fallback's answer must know whose it is.
        answered = {_FALLBACK + fallback: 1} if fallback else {}
        return account.usage() | {"retries": account.retries} | answered

    async def read(self) -> Recorded:
        header = steps.decode_header(self._job.step_header)
        place = self._claim, self._job.index
        if not (recorded := await asyncio.to_thread(self._store.read, *place, header)):
            raise JobDeferred
        self._writes, self.forgiven_crashes = header.writes, header.forgiven_crashes
        return recorded

    def write(self, encoded: Mapping[int, bytes], has_agent: bool) -> asyncio.Future[Outcome]:
        self._writes += 1
        place = self._claim.token, self._claim.batch.id, self._job.index
        write = steps.StepWrite(
            *place, self._writes, encoded, self._model.account.usage(), has_agent
        )
        return self._store.write(write)

    async def note_call(self, call: ToolStep) -> None:
        job, about = self._identity(), tool_calls.Note.describe(call)
        place = self._claim.token, self._claim.batch.id
        await self._store.note(tool_calls.Note(*place, *job, call.idempotency_key, about))

    async def lost_calls(self) -> list[ToolStep]:
        return await asyncio.to_thread(self._store.take_lost_calls, self._claim, *self._identity())

    def _identity(self) -> tuple[str, str]:
        """The job's id, and a hash of what would be the same if it were submitted again."""
        batch, job = self._claim.batch, self._job
        request = [batch.kind, batch.session, job.known.get("metadata"), job.body.decode()]
        return job_id(batch.id, job.index), digest(request)


def fallback_in(spent: Mapping[str, int]) -> str | None:
    """The one that answered an earlier attempt, if any did."""
    return next((n.removeprefix(_FALLBACK) for n in spent if n.startswith(_FALLBACK)), None)


class AttemptTrace:
    """The attempt is the current span of the task that makes this, until its `commit` ends."""

    def __init__(self, claim: Claim, job: ClaimedJob, earlier: list[Step], at: float) -> None:
        self._open = ExitStack()
        self._attempt = self._open.enter_context(_begin(claim, job, earlier, at))

    async def commit(self, ending: Ending, send: Callable[[Ending], Awaitable[Outcome]]) -> None:
        handed_back = "awaiting_approval" if ending.approval else "handed_back"
        status = handed_back if ending.status == "returned" else ending.status
        self._attempt.note({"jobmill.status": status})
        if problem := ending.error or ending.pause:
            self._attempt.fail(problem[0])
        with self._open, tracing.tracer.start("commit", {}, "CLIENT") as span:
            if (outcome := await send(ending)) is not Outcome.COMMITTED:
                span.fail(outcome.value)


def _begin(claim: Claim, job: ClaimedJob, earlier: list[Step], at: float) -> tracing.Span:
    batch, tracer = claim.batch, tracing.tracer
    submission = orjson.loads(batch.trace_context or "{}")
    parent, link = (submission, None) if int(job.index) < JOBS_IN_A_TRACE else ({}, submission)
    attempts = [step for step in earlier if isinstance(step, Attempt)]
    ends = (datetime.fromisoformat(step.ended_at or step.started_at) for step in earlier)
    since = max((end.timestamp() for end in ends), default=batch.created_ms / 1000)
    about = {
        "jobmill.job.id": job_id(batch.id, job.index),
        "jobmill.batch.id": batch.id,
        "jobmill.kind": batch.kind,
    }
    after = {"jobmill.wait.after": attempts[-1].status if attempts else None}
    wait = tracer.start(
        f"wait {batch.kind}", about | after, parent=parent, link=link, at=min(since, at)
    )
    wait.end(at)
    own = {
        "jobmill.crashes": job.crashes,
        "jobmill.cached": bool(job.cached),
        "gen_ai.conversation.id": batch.session,  # A hash, as a session's id may be an address.
    }
    name = f"process {batch.kind}"
    return tracer.start(name, {**about, **own}, "CONSUMER", parent=wait.carrier(), at=at)


def job_seconds(settings: Settings, *, is_local: bool) -> float:
    return settings.job_timeout_seconds or (LOCAL_JOB_SECONDS if is_local else JOB_SECONDS)


class Execution:
    def __init__(self, claim: Claim, job: ClaimedJob, model: JobModel, steps: StepStore) -> None:
        self.claim = claim
        self.job = job
        self.model = model
        self.id = job_id(claim.batch.id, job.index)
        self.stopped_by: JobFailed | JobDeferred | None = None
        """Why the worker has cancelled its task. A handler can raise `CancelledError` too."""
        is_stub = job.body.startswith(overflow.MARK)
        self._stub = overflow.Stub.of(claim.batch.id, job.body) if is_stub else None
        self.input_bytes = self._stub.size if self._stub else len(job.body)
        self.trace: AttemptTrace | None = None
        self._progress = Progress(waits=model.waits, depth=claim.batch.depth)
        self._session: JobSession | None = None
        self._steps = steps
        self._recorder = JobRecorder(steps, claim, job, model)
        self._journal = Journal(self._recorder, Recorded())
        self._was_halted = False
        """By a pause or a shutdown, before its handler ended."""
        self._started: float | None = None

    @property
    def running_seconds(self) -> float:
        """Without its waits for a slot, the rate limit, the budget or a retry."""
        return time.monotonic() - self._started - self.model.waits.seconds if self._started else 0

    def stop(self, why: JobFailed | JobDeferred) -> None:
        """Call before cancelling its task. A thread then stops at its next call."""
        self.stopped_by = self.stopped_by or why
        self._progress.interruption = self.stopped_by

    async def run(self, handler: Handler, settings: Settings) -> Ending:
        self._started = time.monotonic()
        try:
            ending = await self._attempt(handler, settings)
        except asyncio.CancelledError:
            stop = self.stopped_by or JobFailed("internal_error", "The job's task was cancelled.")
            ending = self.fail(stop) if isinstance(stop, JobFailed) else self.hand_back()
        if ending.status == "returned" or (ending.status == "failed" and self._journal.has_agent):
            with suppress(JobDeferred, asyncio.CancelledError):
                await self._journal.save()
        return ending

    def hand_back(self, delay_seconds: float = 0, approval_id: str | None = None) -> Ending:
        self._journal.end_attempt(
            "awaiting_approval" if approval_id else "handed_back", approval_id
        )
        ending = self._ending("returned")
        ending.delay_seconds = delay_seconds
        return ending

    def fail(self, failure: JobFailed) -> Ending:
        log(logging.WARNING, "job failed", job_id=self.id, code=failure.code)
        ending, message = self._end("failed", failure.fields), str(failure)[:10_000]
        if ran := Counter(call["tool"] for call in tools_that_ran(self._journal.timeline())):
            tools = (
                tool if times == 1 else f"{tool} ({times} times)" for tool, times in ran.items()
            )
            message += f" Tools that had already run: {', '.join(tools)}."
        if self.model.account.calls:
            ending.failed_input = self.job.digest or self.job.index
        ending.error = plain(str(failure.code)), plain(message)
        return ending

    async def _attempt(self, handler: Handler, settings: Settings) -> Ending:
        try:
            if self.job.step_header:
                self._journal = Journal(self._recorder, await self._recorder.read())
            if tracing.is_on:
                began = self._recorder.started_at
                self.trace = AttemptTrace(self.claim, self.job, self._journal.steps, began)
            if self.job.cached:
                return self._succeed(Success({**orjson.loads(self.job.cached), "cached": True}))
            success = await self._handle(handler, settings)
            jobs = self._progress.submitted
            if jobs and not await asyncio.to_thread(self._steps.has_room, self.claim, jobs):
                log(logging.WARNING, "waiting for room in Redis to submit jobs", job_id=self.id)
                return self.hand_back(FULL_REDIS_SECONDS)
            return self._succeed(success)
        except JobSkipped:
            return self._end("skipped", {})
        except JobFailed as failure:
            return self.fail(failure)
        except JobDeferred as deferred:
            if self.stopped_by or self._was_halted:
                return self.hand_back(deferred.seconds)
            return await self._defer(deferred.seconds, settings)
        except ApprovalNeeded as needed:
            return self._await_approval(needed.request, settings)
        except RequestFiled as filed:
            ending = self.hand_back()
            ending.request = filed.request
            return ending
        except BatchBlocked as blocked:
            log(logging.WARNING, "pausing batch", job_id=self.id, code=blocked.code)
            ending = self.hand_back()
            ending.pause = blocked.code, str(blocked)
            return ending
        except BaseException as error:
            if self.stopped_by and isinstance(error, asyncio.CancelledError):
                raise
            log(logging.ERROR, "handler raised", error, job_id=self.id)
            message = f"The handler raised {type(error).__name__}. The worker's log says where."
            return self.fail(JobFailed("internal_error", message))

    async def _defer(self, seconds: float, settings: Settings) -> Ending:
        """A job waits longer the more often it has been put off, and not for ever."""
        count = partial(self._steps.count_deferral, is_hasty=seconds < HASTY_SECONDS)
        earlier, hasty = await asyncio.to_thread(count, self.claim, self.job.index)
        if earlier >= MOST_DEFERRALS:
            message = f"The job was put off {earlier:,} times. Give JobDeferred more seconds."
            return self.fail(JobFailed("too_many_deferrals", message))
        # One that asks to run again at once is as good as running, so its deadline holds.
        limit = job_seconds(settings, is_local=self.model.is_local)
        if sum(map(_imposed_wait, range(hasty))) >= limit:
            message = (
                f"The job kept asking to run again at once, {hasty:,} times in over {limit:g} s. "
                f"If it waits for something, give JobDeferred {HASTY_SECONDS} second or more."
            )
            return self.fail(JobFailed("job_timeout", message))
        return self.hand_back(max(seconds, _imposed_wait(earlier)))

    async def _handle(self, handler: Handler, settings: Settings) -> Success:
        claim, known, journal = self.claim, self.job.known, self._journal
        if problem := known.pop("problem", None):
            raise JobFailed("invalid_input", problem)
        if claim.batch.has_mixed_code and not handler.kind.falls_back:
            raise JobFailed(
                "code_changed",
                "Your code has changed since this run began, and a run is of one version. "
                "Start a new one, once all workers have the same code.",
            )
        if self._stub:
            self.job.body = await self._read_input(self._stub, settings)
        options = handler.options(claim.batch.options)
        metadata = plain(known["metadata"]) if "metadata" in known else {}  # The handler's copy.
        progress, self._session = self._progress, self._open_session()
        progress.journal = journal
        model = RecordingModel(self.model, journal, progress.interrupt)
        storage = JobStorage(claim.store, f"{claim.token} {self.job.index} {self.id}")
        context = Context(
            self.id, metadata, model, settings, options, self._session, storage, progress
        )
        try:
            success = await handler(context, progress, self.job.body, is_follow_up="after" in known)
        except BaseException:
            if not self.stopped_by:
                await self._let_calls_finish()
            raise
        if journal.calls_in_flight:
            await self._let_calls_finish()
        return success

    async def _read_input(self, stub: overflow.Stub, settings: Settings) -> bytes:
        since, failures, read_file = time.monotonic(), itertools.count(1), self._steps.read_file
        while True:
            reading = read_file(self.claim.store.team, stub.file)
            try:
                if not reading.done():
                    await asyncio.shield(asyncio.wrap_future(reading))
                body = stub.body_in(reading.result())
            except FileNotFoundError:
                body = None
            except OSError as error:
                read_file.cache_clear()
                due = time.monotonic() + backoff(next(failures), settings.backoff_seconds)
                cause = str(error.strerror or error)
                await self.model.waits.back_off(Retry("the archive", "", cause, since, due))
                continue
            if body is None:
                read_file.cache_clear()
                raise JobFailed(
                    "input_lost",
                    f"Its input waited in the archive's {stub.file}, which is missing or damaged. "
                    "Put that back and retry the job, or submit it again.",
                )
            return body

    def _open_session(self) -> JobSession | None:
        if not self.claim.batch.session:
            return None
        try:
            session = JobSession.from_hash(self.claim.session, self.job.known["session"])
        except NewerFormatError as error:
            raise JobFailed("newer_format", str(error)) from None
        session.read_stored = partial(self._steps.read_turns, self.claim)
        return session

    async def _let_calls_finish(self) -> None:
        """A handler's concurrent calls outlive it when one of them raises."""
        self._was_halted = self.model.waits.is_halted
        self.model.waits.halt()
        await self._journal.let_calls_finish()

    def _await_approval(self, call: dict[str, Any], settings: Settings) -> Ending:
        log(logging.INFO, "awaiting approval", job_id=self.id, approval=call["id"])
        job = {
            "job_id": self.id,
            "kind": self.claim.batch.kind,
            "metadata": self.job.known.get("metadata", {}),
            "format_version": FORMAT_VERSION,
        }
        ending = self.hand_back(approval_id=call["id"])
        ending.request = orjson.dumps(call | job)
        ending.approval = call["id"], settings.approval_timeout_seconds
        return ending

    def _succeed(self, success: Success) -> Ending:
        fields, submitted = success.fields, self._progress.submitted
        try:
            session = self._session.as_write() if self._session else None
        except ValueError as error:
            message = f"The session's state can't be stored. {error}"
            raise JobFailed("invalid_output", message) from None
        if submitted:
            fields = fields | {"submitted": [job.id for job in submitted]}
        ending = self._end("succeeded", fields)
        ending.session, ending.submitted = session, submitted
        if success.fields.get("flags"):
            ending.counters["flagged"] = 1
        for name, figure in success.figures.items():
            ending.counters[FIGURE + name] = round(figure * MICROS_PER_POINT)
        if self.job.cached:
            ending.counters["cached"] = 1
        elif self.job.digest and not (ending.model or session or submitted):
            ending.digest, ending.cache_entry = self.job.digest, orjson.dumps(success.fields)
        return ending

    def _end(self, status: JobStatus, fields: dict[str, Any]) -> Ending:
        ending, journal = self._ending(status), self._journal
        fields = {**self.job.known, "summary": [], **fields}
        journal.end_attempt(status)
        if journal.has_diverged:
            log(logging.WARNING, "replay took another path", job_id=self.id)
        if journal.needs_timeline:
            fields["timeline"] = journal.timeline()
        spent = self._spent_by_all_attempts(ending.counters)
        if fallback := self.model.fallback or (self.job.step_header and fallback_in(spent)):
            ending.model, _, fields["fallback"] = fallback.partition(" at ")
        ending.fields = orjson.dumps(fields)
        for notice in self.model.account.notices:
            ending.counters[NOTICE + notice] = 1
        ending.usage = {
            "input_tokens": spent.get("input_tokens", 0),
            "output_tokens": spent.get("output_tokens", 0),
            "cost_usd": None if "unpriced" in spent else spent.get("cost_nanos", 0) / NANOS_PER_USD,
        }
        crashes = self.job.crashes + self._recorder.forgiven_crashes
        ending.attempts = 1 + crashes + self.model.account.retries + spent.get("retries", 0)
        return ending

    def _spent_by_all_attempts(self, spent: dict[str, int]) -> dict[str, int]:
        """The batch has counted all but this attempt's, so the rest joins the record alone."""
        if self.job.step_header:
            spent = Counter(spent) + self._journal.spent_earlier()
        if isinstance(self.model, ReplayingModel):
            spent = Counter(spent)
            for answer in self.model.answers:
                spent.update(answer.counters)
        return spent

    def _ending(self, status: Any) -> Ending:
        counters = self.model.account.usage()
        return Ending(self.claim.token, self.claim.batch.id, self.job.index, status, b"", counters)


def _imposed_wait(earlier_deferrals: int) -> float:
    return min(earlier_deferrals * WAIT_FOR_EACH_DEFERRAL, LONGEST_IMPOSED_WAIT)
