"""Keeps track of what a worker's jobs are waiting for, to advertise, to log and to claim by."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from jobmill.llm.lane import NOTICEABLE_SECONDS, holdup_at, on_the_clock
from jobmill.llm.waits import Retry
from jobmill.logs import log
from jobmill.schemas.holdups import Holdup, SeenHoldup
from jobmill.workers.capacity import Capacity
from jobmill.workers.execution import Execution
from jobmill.workers.models import Models

LOOK_SECONDS = 0.5
LOG_AGAIN_SECONDS = 60
MOST_NAMED = 100
BUSY_SHARE = 0.9


class Crowd(NamedTuple):
    """Calls in a queue that is hardly moving. They needn't keep out the jobs of other models."""

    calls: int
    model: str
    batches: set[str]


class HoldupWatch:
    """Runs on the event loop, while there are jobs. Other threads may read `seen` and `crowds`."""

    def __init__(self, models: Models, capacity: Capacity, jobs: Collection[Execution]) -> None:
        self.seen: list[SeenHoldup] = []
        self.crowds: list[Crowd] = []
        self._models = models
        self._capacity = capacity
        self._jobs = jobs
        self._timer: asyncio.TimerHandle | None = None
        self._clocks = 0.0, 0.0
        self._logged: dict[tuple[str, str | None], float] = {}

    def start(self) -> None:
        if self._timer is None:
            self._clocks = time.monotonic(), time.process_time()
            self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look)

    def _look(self) -> None:
        self._timer, self.crowds = None, list(self._find_crowds())
        if not self._jobs:
            self.seen = []
            return
        self.seen = [*self._of_models(), *self._of_retries(), *self._of_worker()]
        self._log()
        self.start()

    def _of_models(self) -> Iterator[SeenHoldup]:
        for lane in self._models.busy_lanes():
            if holdup := holdup_at(lane):
                batches = list(islice(lane.calls, MOST_NAMED))
                yield SeenHoldup(holdup=holdup, batches=batches, model=lane.model)
        if batches := self._models.budget.waiting_batches()[:MOST_NAMED]:
            yield SeenHoldup(holdup=Holdup.of("budget"), batches=batches)

    def _of_retries(self) -> Iterator[SeenHoldup]:
        """For the batches whose every job here is backing off."""
        retries: dict[str, list[Retry]] = {}
        moving = set()
        for job in self._jobs:
            if retry := job.model.waits.retry:
                retries.setdefault(job.claim.batch.id, []).append(retry)
            else:
                moving.add(job.claim.batch.id)
        for batch_id in islice(retries.keys() - moving, MOST_NAMED):
            retry = min(retries[batch_id], key=lambda retry: retry.due)
            if retry.due - retry.failing_since > NOTICEABLE_SECONDS:
                values = {"provider": retry.provider, "model": retry.model, "error": retry.error}
                holdup = Holdup.of("retrying", on_the_clock(retry.due), None, **values)
                yield SeenHoldup(holdup=holdup, batches=[batch_id])

    def _of_worker(self) -> Iterator[SeenHoldup]:
        capacity, (then, cpu_then) = self._capacity, self._clocks
        shortage = capacity.shortage()
        if time.process_time() - cpu_then > BUSY_SHARE * (time.monotonic() - then):
            # The local model computes in this process, and more processes wouldn't speed it up.
            if not self._models.endpoint.is_local:
                yield SeenHoldup(holdup=Holdup.of("worker_cpu"))
        elif shortage in ("memory", "files"):
            yield SeenHoldup(holdup=Holdup.of(f"worker_{shortage}", jobs=capacity.held))
        elif shortage and not any(lane.has_waiting_calls for lane in self._models.busy_lanes()):
            yield SeenHoldup(holdup=Holdup.of("worker_jobs", jobs=capacity.slots))

    def _find_crowds(self) -> Iterator[Crowd]:
        long_ago = time.monotonic() - NOTICEABLE_SECONDS
        for lane in self._models.busy_lanes():
            waiting, outage = lane.gate.waiting(), lane.health.outage
            if outage or any(waiter.since < long_ago for waiter in waiting):
                calls = len(waiting) + (len(outage.alarms) if outage else 0)
                yield Crowd(calls, lane.model, set(lane.calls))

    def _log(self) -> None:
        now = time.monotonic()
        self._logged = {key: at for key, at in self._logged.items() if now - at < LOG_AGAIN_SECONDS}
        for seen in self.seen:
            holdup = seen.holdup
            if self._logged.setdefault((holdup.code, seen.model), now) == now:
                level, event = logging.INFO, "limited"
                if holdup.is_stopped:
                    level, event = logging.WARNING, "waiting"
                fields = holdup.model_dump(exclude={"is_stopped", "values"}, exclude_none=True)
                log(level, event, **fields, batch_ids=seen.batches[:10])
