"""Holds a producer back until Redis has room for its jobs, and for what they will leave behind.

`Admission` keeps to `maxmemory`. `Backlog` keeps what waits small in any Redis.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property

from jobmill.errors import RedisFullError
from jobmill.schemas.callers import DEFAULT_TEAM
from jobmill.store import fleet, memory
from jobmill.store.archive.layout import Archive
from jobmill.store.archive.reading import open_archive
from jobmill.store.connection import Store
from jobmill.store.events import topic
from jobmill.store.jobs import batches, overflow
from jobmill.store.jobs.spec import StoredBatch
from jobmill.store.memory import FULL, FULL_FOR_BATCHES, SHORT, Memory
from jobmill.store.overview import explained
from jobmill.waiting import polls

PATIENCE_SECONDS = 10
SHORT_PATIENCE_SECONDS = 3
REQUEST_AFTER_SECONDS = 1
FRESH_MEASURE_SECONDS = 0.25
NOTICEABLE_BYTES = 10_000
MOST_WAITING_BYTES = 128_000_000
PROGRESS_SECONDS = 10


class Admission:
    def __init__(self, store: Store, notify: Callable[[str], None]) -> None:
        self._store = store
        self._notify = notify
        self._memory = Memory(0, 0)
        self._admitted = 0
        """Since the last measure."""
        self._measured_at = -math.inf

    def largest_chunk(self) -> float:
        """The footprint for which a batch finds room once the workers have cleaned up."""
        if self._measured_at == -math.inf:
            self._measure()
        return self._memory.limit * (FULL_FOR_BATCHES - SHORT) or math.inf

    def admit(
        self, need: int, jobs: int = 1, *, batch_id: str | None = None, is_patient: bool = True
    ) -> None:
        """Wait for `need` bytes, the jobs' footprints, for as long as the workers make room.

        With `batch_id` they are that batch's next, and with none they are all there is.
        """
        is_stale = time.monotonic() > self._measured_at + FRESH_MEASURE_SECONDS
        if is_stale or self._admitted + need > self._memory.room_below(FULL_FOR_BATCHES):
            self._measure()
        if need > self._memory.room_below(FULL_FOR_BATCHES):
            self._wait(need, jobs, batch_id, is_patient)
        self._admitted += need

    def _wait(self, need: int, jobs: int, batch_id: str | None, is_patient: bool) -> None:
        patience = PATIENCE_SECONDS if is_patient else SHORT_PATIENCE_SECONDS
        most_room, progress_at = -math.inf, time.monotonic()
        for has_waited in polls(first=0.1, longest=0.1):
            if has_waited:
                self._measure()
            batch = batches.read_batch(self._store, batch_id) if batch_id else None
            has_backlog = batch is not None and batch.counts.total - batch.counts.ended >= jobs
            is_whole_batch = batch is None and jobs > 1
            share = FULL_FOR_BATCHES if has_backlog or is_whole_batch else FULL
            if need <= (room := self._memory.room_below(share)):
                return
            if need > self._memory.limit * SHORT:
                raise self._refusal(f"These jobs need {need / 1e6:,.1f} MB. Send fewer at a time.")
            if is_patient:
                self._notify("Redis is nearly full. Waiting for the workers to drain it.")
                if room > most_room + NOTICEABLE_BYTES or (
                    has_backlog and _drains(self._store, batch)
                ):
                    most_room, progress_at = room, time.monotonic()
            waited = time.monotonic() - progress_at
            if waited >= patience:
                raise self._refusal(self._cause(batch))
            if waited >= REQUEST_AFTER_SECONDS and not has_backlog:
                memory.request_room(self._store, need + (FULL - share) * self._memory.limit)

    def _measure(self) -> None:
        self._memory = memory.measure(self._store)
        memory.require_no_eviction(self._store, self._memory)
        self._admitted, self._measured_at = 0, time.monotonic()

    def _cause(self, batch: StoredBatch | None) -> str:
        workers = fleet.live_workers(self._store)
        problems = [worker.archive_problem for worker in workers]
        if batch and batch.pause_reason:
            return f"{batch.id} is paused. {batch.pause_reason.message}"
        if not workers:
            return "Workers make room, and none is alive. Start one with `jobmill worker`."
        if all(problems) and topic.archive_lag(self._store)[0]:
            return f"Results leave Redis only once they are archived. {problems[0]}"
        return (
            "It holds unfinished or paused jobs, sessions or another program's keys, which only "
            "you can remove, and the keys of the last JOBMILL_RETENTION_DAYS. See `jobmill status`."
        )

    def _refusal(self, cause: str) -> RedisFullError:
        return RedisFullError(
            f"Redis at {self._store.address} is near its maxmemory, and takes no more jobs. What "
            f"it accepted is kept. {cause} Raise maxmemory or mend that, then submit again."
        )


class Backlog:
    """Keeps the inputs that wait in Redis to `MOST_WAITING_BYTES` for a team.

    A producer that waits anyway feeds its batch as the workers get through it. What doesn't fit
    even so waits in the archive. It refuses nothing, so that the producer may always leave.
    """

    def __init__(
        self,
        store: Store,
        batch_id: str,
        narrate: Callable[[str], None] | None,
        notify: Callable[[str], None],
        *,
        is_beside_a_worker: bool,
    ) -> None:
        """Without `narrate`, nobody waits for the batch."""
        self._store = store
        self._batch_id = batch_id
        self._narrate = narrate
        self._notify = notify
        self._is_beside_a_worker = is_beside_a_worker
        self._seen = self._seen_bytes = 0
        self._left = 0
        """How many jobs had left the backlog when it last looked."""
        self._can_overflow = True
        self._others = 0.0, 0.0
        """When to measure again what other batches have waiting, and the last measure."""
        self._drained_at = time.monotonic()
        self._next_line = self._drained_at + PROGRESS_SECONDS

    def make_room(self, first: int, inputs: Sequence[bytes]) -> Sequence[bytes]:
        """Return what Redis is to store for these. `first` is how many the batch has before."""
        self._seen += len(inputs)
        self._seen_bytes += sum(map(len, inputs))
        each = self._seen_bytes / self._seen
        enough = first - MOST_WAITING_BYTES / each
        for _ in polls(first=0.05, longest=0.5):
            if self._left >= enough or not self._is_worth_a_wait(enough):
                break
        own = (first - self._left) * each
        if first and self._can_overflow and own + self._of_others() > MOST_WAITING_BYTES:
            try:
                return overflow.write(self._archive, self._batch_id, inputs)
            except OSError as error:
                self._can_overflow = False
                self._notify(
                    f"Over {MOST_WAITING_BYTES // 10**6} MB of inputs are waiting, and the rest "
                    f"takes Redis's memory too, since it can't wait in the workers' archive: "
                    f"{error.strerror or error}. Set JOBMILL_ARCHIVE_URL as they have it."
                )
        return inputs

    def _of_others(self) -> float:
        if (now := time.monotonic()) > self._others[0]:
            waiting = overflow.waiting_bytes(self._store, but_for=self._batch_id)
            self._others = now + PROGRESS_SECONDS, waiting
        return self._others[1]

    @cached_property
    def _archive(self) -> Archive:
        """A copy of it has the same id, and no worker would look there."""
        store, archive = self._store, open_archive(self._store)
        if not self._is_beside_a_worker:
            theirs = topic.archive_progress(store.for_team(DEFAULT_TEAM)).location
            if not theirs or Archive(theirs, store.team).location != archive.location:
                raise OSError(f"it is at {theirs}" if theirs else "no worker has made one yet")
        return archive

    def _is_worth_a_wait(self, enough: float) -> bool:
        """Until so many jobs have left the backlog."""
        batch, now = batches.read_batch(self._store, self._batch_id), time.monotonic()
        # A person or the Batch API may take days, and the jobs behind those needn't wait for that.
        self._left = batch.counts.ended + batch.awaiting_approval + batch.at_provider
        if self._left >= enough or not self._narrate:
            return False
        if _drains(self._store, batch):
            self._drained_at = now
        if batch.state != "running" or now > self._drained_at + PATIENCE_SECONDS:
            return False
        if now > self._next_line:
            self._next_line, holdup = now + PROGRESS_SECONDS, explained(self._store, batch).holdup
            done = f"{batch.counts.ended:,} done. The rest is submitted as jobs finish."
            self._narrate(f"{done} {holdup.message}" if holdup else done)
        return True


def _drains(store: Store, batch: StoredBatch | None) -> bool:
    """However slow its provider is."""
    if batch is None or batch.state != "running":
        return False
    return bool(fleet.live_workers(store, batch.kind, batch.needs))
