"""The lifecycle inside one process: claim a slice, run its jobs on the loop, commit each."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping, Set
from contextlib import suppress

import uvloop

from jobmill.errors import JobDeferred, JobFailed
from jobmill.llm.endpoint import Endpoint
from jobmill.llm.waits import Waits
from jobmill.logs import log
from jobmill.settings import Settings
from jobmill.store.ids import job_id
from jobmill.store.jobs.batches import model_of
from jobmill.store.jobs.leases import Claim, Ending, Leases, Outcome
from jobmill.store.scripts import CRASHES_BEFORE_ALONE
from jobmill.workers.capacity import Capacity, Isolation
from jobmill.workers.execution import Execution, StepStore
from jobmill.workers.handler import Handler
from jobmill.workers.holdups import HoldupWatch
from jobmill.workers.models import Models
from jobmill.workers.shared_call import SharedCall
from jobmill.workers.shares import Shares

UNHEEDED_CANCEL_SECONDS = 2
UNFIT_SECONDS = 0.05
"""Or an idle worker would spin through a batch that is for others."""


class Runner:
    """Its public methods are called from threads, except for `fail_overdue_jobs`."""

    def __init__(
        self,
        settings: Settings,
        leases: Leases,
        models: Models,
        handlers: Mapping[str, Handler],
        steps: StepStore,
        on_idle: Callable[[], None],
        most_bytes: int,
    ) -> None:
        self._settings = settings
        self._leases = leases
        self._models = models
        self._handlers = handlers
        self._on_idle = on_idle
        self._endpoint = models.endpoint
        # The local model takes a few calls at a time, and a user's application needn't.
        slots = Endpoint.concurrency if settings.targets else self._endpoint.concurrency
        self._capacity = Capacity(settings.concurrency or slots, models.most_calls, most_bytes)
        self._shares = Shares(leases.store)
        self._isolation = Isolation()
        self._commit = SharedCall(self._send_endings, most_waits=5)
        self._steps = steps
        self._jobs: dict[Execution, asyncio.Task[None]] = {}
        self._starting: set[str] = set()
        """The tokens of claims that a busy loop has yet to get to. They need renewing too."""
        self._committing: set[Execution] = set()
        self._is_draining = False
        self.holdups = HoldupWatch(models, self._capacity, self._jobs)
        self.loop = uvloop.new_event_loop()
        threading.Thread(target=self._run_loop, name="jobs", daemon=True).start()

    @property
    def running(self) -> int:
        return len(self._jobs)

    def tokens(self) -> set[str]:
        # In this order, so that a claim which starts meanwhile is in one or the other.
        return self._starting.copy() | {execution.claim.token for execution in list(self._jobs)}

    def take(self, token: str, batch_id: str, urgent: bool, team: str) -> None:
        """Claim a slice and start its jobs.

        This returns without waiting for them, so a slow job holds up no Celery thread.
        """
        spare, joins_a_crowd = self._spare_room(team, batch_id)
        reserved = self._capacity.reserve(urgent=urgent or joins_a_crowd, spare=spare)
        is_spare, room, taken = bool(spare) and not joins_a_crowd, 0, 0
        try:
            if not self._is_draining:
                room = self._shares.allow(team, reserved, urgent=urgent, is_spare=is_spare)
            claim = self._leases.claim(token, batch_id, self._endpoint.model, room, team)
            if isinstance(claim, Claim):
                taken = len(claim.jobs)
                self._starting.add(claim.token)
                self.loop.call_soon_threadsafe(self._start, claim, urgent)
                self.loop.call_soon_threadsafe(self._starting.discard, claim.token)
            elif claim is Outcome.NEWER_FORMAT:
                log(logging.ERROR, "batch has a newer format; upgrade jobmill", batch_id=batch_id)
        finally:
            self._shares.release(team, room - taken, urgent=urgent)
            self._capacity.release(reserved - taken)
        if claim is Outcome.UNFIT:
            time.sleep(UNFIT_SECONDS)

    def halt(self, tokens: Set[str]) -> None:
        self.loop.call_soon_threadsafe(self._halt, lambda job: job.claim.token in tokens)

    def drain(self, grace_seconds: float) -> None:
        """Stop claiming, let started jobs finish for a while, and hand back the rest."""
        self._is_draining = True
        self._capacity.stop()
        asyncio.run_coroutine_threadsafe(self._drain(grace_seconds), self.loop).result()

    def fail_overdue_jobs(self, seconds: float) -> None:
        for execution, task in self._jobs.items():
            if execution.running_seconds < seconds or execution in self._committing:
                continue
            if not execution.stopped_by:
                overdue = JobFailed(
                    "job_timeout",
                    f"The job was still running after {seconds:g} s. If it needs longer, raise "
                    "JOBMILL_JOB_TIMEOUT_SECONDS on the workers.",
                )
                execution.stop(overdue)
                self.loop.call_later(UNHEEDED_CANCEL_SECONDS, self._give_up_on, execution, overdue)
            task.cancel()

    def fail_from_outside(self, job: str | None, failure: JobFailed) -> None:
        """For when the loop is blocked."""
        for execution in [execution for execution in list(self._jobs) if execution.id == job]:
            self._send_endings([execution.fail(failure)])

    def _run_loop(self) -> None:
        while True:
            # A task that a handler started passes these on to the loop, as well as to its awaiter.
            with suppress(SystemExit, KeyboardInterrupt):
                return self.loop.run_forever()

    def _spare_room(self, team: str, batch_id: str) -> tuple[int, bool]:
        """How many of the jobs held are stuck at other models, and whether this batch is new to
        one that has a crowd too. Such a batch has the next turn there, if only it is claimed."""
        crowds = self.holdups.crowds
        if not crowds or any(batch_id in crowd.batches for crowd in crowds):
            return 0, False
        model = model_of(self._leases.store.for_team(team), batch_id) or self._endpoint.model
        others = [crowd.calls for crowd in crowds if crowd.model != model]
        return sum(others), len(others) < len(crowds)

    def _give_up_on(self, execution: Execution, overdue: JobFailed) -> None:
        """Its handler may have caught the cancellation, and gone on."""
        if execution in self._jobs and execution not in self._committing:
            self._commit(execution.fail(overdue))

    async def _drain(self, grace_seconds: float) -> None:
        self._halt(
            lambda execution: not (execution.model.account.replies or execution.job.step_header)
        )
        if self._jobs:
            await asyncio.wait(self._jobs.values(), timeout=grace_seconds)
        for execution, task in self._jobs.items():
            if execution not in self._committing:
                execution.stop(JobDeferred())
                task.cancel()
        while self._jobs:
            await asyncio.wait(self._jobs.values())

    def _halt(self, applies: Callable[[Execution], bool]) -> None:
        for execution in filter(applies, self._jobs):
            execution.model.waits.halt()

    def _start(self, claim: Claim, urgent: bool) -> None:
        self.holdups.start()
        has_thread = not self._handlers[claim.batch.kind].is_async
        share, model_for = self._shares.of(claim.store.team), self._models.for_slice(claim)
        for job in claim.jobs:
            waits = Waits(self._capacity.set_aside, has_thread=has_thread, share=share)
            execution = Execution(claim, job, model_for(job, waits), self._steps)
            self._capacity.weigh(execution.input_bytes)
            task = self.loop.create_task(self._see_through(execution, urgent), name=execution.id)
            self._jobs[execution] = task
            if self._is_draining:
                execution.model.waits.halt()

    async def _see_through(self, execution: Execution, urgent: bool) -> None:
        # A job's third run shares its process only with its slice and with what is already
        # running, which narrows the suspects. From then on it runs alone.
        claim, job = execution.claim, execution.job
        is_suspect = job.crashes >= CRASHES_BEFORE_ALONE - 1
        alone = job.crashes >= CRASHES_BEFORE_ALONE
        if is_suspect:
            self._capacity.stop()
        has_entered = False
        try:
            try:
                await self._isolation.enter(alone=alone)
                has_entered = True
                if alone and not await asyncio.to_thread(
                    self._leases.isolate, claim.token, job.index
                ):
                    ending = execution.hand_back()
                else:
                    ending = await execution.run(self._handlers[claim.batch.kind], self._settings)
            except asyncio.CancelledError:
                ending = execution.hand_back()
            finally:
                self._shares.release(claim.store.team, 1, urgent=urgent)
                self._capacity.finish(execution.input_bytes)
            if ending.pause:
                self._halt(lambda other: other.claim.batch.id == claim.batch.id)
            self._committing.add(execution)
            trace = execution.trace
            await (trace.commit(ending, self._commit) if trace else self._commit(ending))
        except Exception as error:
            log(logging.ERROR, "commit failed; the job will run again", error, job_id=execution.id)
        finally:
            if has_entered:
                self._isolation.leave(alone=alone)
            if is_suspect:
                self._capacity.go_on()
            self._committing.discard(execution)
            del self._jobs[execution]
            if not self._jobs:
                self._on_idle()

    def _send_endings(self, endings: list[Ending]) -> list[Outcome]:
        outcomes = self._leases.commit(endings)
        committed, counters = [], self._models.activity.counters
        for ending, outcome in zip(endings, outcomes, strict=True):
            job = job_id(ending.batch_id, ending.index)
            if ending.status == "returned":
                continue
            if outcome is Outcome.COMMITTED:
                committed.append(job)
            else:
                counters["stale_commits"] += 1
                log(logging.WARNING, "commit refused", job_id=job, reason=outcome)
        if committed:
            counters["jobs"] += len(committed)
            log(logging.INFO, "committed", job_ids=committed)
        return outcomes
