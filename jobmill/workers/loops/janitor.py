"""Keeps Redis small. One worker at a time applies retention and the size limits, and when memory
is short removes what the archive has, in the order of what is least missed."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain

from jobmill.background import BackgroundLoop
from jobmill.logs import log
from jobmill.settings import Settings
from jobmill.store import fleet, memory
from jobmill.store.connection import Store
from jobmill.store.events import replay, topic
from jobmill.store.jobs import overflow
from jobmill.store.jobs.records import unfinished_batches
from jobmill.store.lease import Lease
from jobmill.store.memory import FinishedWalk, Memory
from jobmill.waiting import polls
from jobmill.workers.loops.archiver import Archiver

SECONDS_PER_DAY = 86_400
PACK_ABOVE_BYTES = 250_000_000
FRESH_SECONDS = 60
"""A result this new is likely to be read soon."""
LEAST_CACHE_SHARE = 0.1
"""Lets a batch's identical jobs share one call, however short memory is."""
LEAST_TOPIC_SHARE = 0.04
"""Lets subscribers that keep up do without the archive."""
EVENT_BYTES = 1000
FREEING_SECONDS = 2
LEASES_BETWEEN_LISTINGS = 6
"""A bucket charges for each."""
NEARLY_SHORT = 0.5
"""A large batch keeps Redis above this share, and its producer waits for each piece of room."""
CACHE_IS_FULL = "the cache is at JOBMILL_CACHE_MB; what it drops is paid for if it comes again"

Page = tuple[Store, list[str]]
"""Some of a team's batches."""
Pieces = Iterator[object]
"""Work that yields after each bounded piece, and can be dropped there."""


class Janitor(BackgroundLoop):
    def __init__(self, settings: Settings, store: Store, worker: str, archiver: Archiver) -> None:
        super().__init__()
        self._settings = settings
        self._store = store
        self._lease = Lease(store, store.keys.JANITOR, worker, settings.lease_seconds)
        self._archiver = archiver
        self._packed, self._evicted, self._forgotten = (FinishedWalk(store) for _ in range(3))
        self._cache_cursor = "0"
        self._was_short = self._has_filled_cache = False
        self._problem: str | None = None
        self._next_listing = 0.0

    def step(self) -> float:
        if not self._is_leading():
            return 1
        now = memory.measure(self._store)
        is_short, is_nearly_short = _is_short(now), now.room_below(NEARLY_SHORT) < 0
        if is_short and not self._was_short:
            log(logging.INFO, "memory is short; archived results are leaving Redis")
        self._was_short = is_short or (self._was_short and is_nearly_short)
        if is_short:
            self._archiver.nudge()
            self._make_room(now)
        self._remove_spent_inputs()
        if not self._keep_limits(now):
            return 0
        return 0.1 if is_nearly_short and now.expected else 0.2 if is_short else 1

    def _make_room(self, now: Memory) -> None:
        least_topic = round(now.limit * LEAST_TOPIC_SHARE / EVENT_BYTES)
        least_topic //= len(self._store.all_teams())
        self._free_while(
            _is_short,
            self._trim_topic(least_topic, spare_unread=True),
            self._trim_cache(now.limit * LEAST_CACHE_SHARE),
            self._evict(self._evicted, FRESH_SECONDS),
            self._evict_running(),
        )
        now = self._measure()
        if now.room_below(memory.VERY_SHORT) < 0 or _is_desperate(now):
            self._free_while(
                _is_short,
                self._trim_topic(least_topic),
                self._forget(self._forgotten, FRESH_SECONDS, costly_too=False),
            )
        if _is_desperate(self._measure()):
            self._free_while(
                _is_still_desperate,
                self._trim_topic(0),
                self._trim_cache(0),
                self._evict(FinishedWalk(self._store, self._evicted.after_ms), 0),
                self._forget(FinishedWalk(self._store), 0, costly_too=False),
                self._evict(FinishedWalk(self._store), 0, with_failed=True),
                self._evict_running(with_failed=True),
                self._forget(FinishedWalk(self._store), 0, costly_too=True),
            )

    def _keep_limits(self, now: Memory) -> bool:
        """Return whether all is done. A backlog of such work mustn't delay making room."""
        settings = self._settings
        most_cached = settings.cache_mb * 1_000_000
        work = [self._trim_topic(settings.topic_entries), self._apply_retention()]
        if not 0 < now.used <= most_cached:
            work.append(self._keep_cache_limit(most_cached))
        if now.used > PACK_ABOVE_BYTES:
            work.append(self._pack())
        return sum(map(self._work_briefly, work)) == len(work)

    def _remove_spent_inputs(self) -> None:
        if (now := time.monotonic()) >= self._next_listing:
            self._next_listing = now + LEASES_BETWEEN_LISTINGS * self._settings.lease_seconds
            for store in self._store.all_teams():
                with suppress(OSError):  # The archiver says what is wrong.
                    overflow.remove_spent(store, topic.archive_progress(store).covers)

    def _work_briefly(self, pieces: Pieces) -> bool:
        deadline = time.monotonic() + 0.2
        return all(time.monotonic() < deadline for _ in pieces)

    def _free_while(self, is_needed: Callable[[Memory], bool], *work: Pieces) -> None:
        for _ in chain([None], *work):
            if not self._is_leading() or not is_needed(self._measure()):
                return

    def _measure(self) -> Memory:
        """Once what it has removed is freed, or it would go on to remove what is missed more."""
        for _ in polls(FREEING_SECONDS):
            if not (now := memory.measure(self._store)).is_freeing:
                break
        return now

    def _is_leading(self) -> bool:
        if self._stopped.is_set():
            return False
        # Forgetting writes to the archive, so it is better left to a worker that can.
        if self._archiver.problem and not all(
            worker.archive_problem for worker in fleet.live_workers(self._store)
        ):
            return False
        return self._lease.take()

    def _trim_topic(self, keep: int, *, spare_unread: bool = False) -> Pieces:
        for store in self._store.all_teams():
            spare_from = replay.slowest_position(store) if spare_unread else None
            while topic.trim(store, keep, spare_from):
                yield None

    def _trim_cache(self, most_bytes: float) -> Pieces:
        while True:
            self._cache_cursor, removed = memory.trim_cache(
                self._store, self._cache_cursor, most_bytes
            )
            if not removed:
                return
            yield None

    def _keep_cache_limit(self, most_bytes: float) -> Pieces:
        for piece in self._trim_cache(most_bytes):
            if not self._has_filled_cache:
                self._has_filled_cache = True
                log(logging.WARNING, CACHE_IS_FULL, megabytes=self._settings.cache_mb)
            yield piece

    def _pack(self) -> Pieces:
        for store, batch_ids in self._packed.pages(lambda store: store.now() * 1000 - 1):
            yield from memory.pack(store, batch_ids)
            yield None
        for store in self._store.all_teams():
            yield from memory.pack(store, unfinished_batches(store))

    def _evict(self, walk: FinishedWalk, seconds: float, *, with_failed: bool = False) -> Pieces:
        for store, batch_ids in _archived_for(walk, seconds):
            yield from self._evict_from(store, batch_ids, with_failed)

    def _evict_running(self, *, with_failed: bool = False) -> Pieces:
        for store in self._store.all_teams():
            yield from self._evict_from(store, unfinished_batches(store), with_failed)

    def _evict_from(self, store: Store, batch_ids: list[str], with_failed: bool) -> Pieces:
        for failed in memory.evict(store, batch_ids, with_failed=with_failed):
            if failed:
                log(logging.WARNING, "Redis is full; failed jobs lose their inputs", jobs=failed)
            yield None

    def _forget(self, walk: FinishedWalk, seconds: float, *, costly_too: bool) -> Pieces:
        return self._forget_pages(
            _archived_for(walk, seconds), is_early=True, costly_too=costly_too
        )

    def _apply_retention(self) -> Pieces:
        seconds = self._settings.retention_days * SECONDS_PER_DAY
        for store in self._store.all_teams():
            while memory.forget_keys(store, (store.now() - seconds) * 1000):
                yield None
        for count in self._forget_pages(_archived_for(FinishedWalk(self._store), seconds)):
            if not count:
                return  # An erasure is under way.
            yield None

    def _forget_pages(self, pages: Iterable[Page], **how: bool) -> Iterator[int]:
        try:
            for store, batch_ids in pages:
                yield memory.forget(store, batch_ids, **how)
        except OSError as error:
            if self._problem != (problem := str(error.strerror or error)):
                log(logging.ERROR, "can't leave old batches to the archive", problem=problem)
            self._problem = problem


def _archived_for(walk: FinishedWalk, seconds: float) -> Iterator[Page]:
    """Those that finished this long ago, and before the first event that isn't archived."""

    def until_ms(store: Store) -> float:
        events, lag = topic.archive_lag(store)
        return (store.now() - max(seconds, lag + 1 if events else 0)) * 1000

    return walk.pages(until_ms)


def _is_short(now: Memory) -> bool:
    return now.room_below(memory.SHORT) < 0 or _is_desperate(now)


def _is_desperate(now: Memory) -> bool:
    """Whether a producer is about to be refused, or Redis about to refuse everyone."""
    return _lacks_room(now, memory.FULL, memory.CRITICAL)


def _is_still_desperate(now: Memory) -> bool:
    """Goes further, so that the next producer needn't ask."""
    return _lacks_room(now, memory.VERY_SHORT, memory.VERY_SHORT)


def _lacks_room(now: Memory, share_on_request: float, share: float) -> bool:
    if now.requested and now.room_below(share_on_request) < now.requested:
        return True
    return now.used - now.buffers > now.limit * share > 0
