"""One pull: erase what the source has deleted, and store the tickets that have changed."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import chain, compress, islice
from typing import Any, TypeVar

from jobmill.errors import InputError, RedisFullError
from jobmill.schemas.sources import FIRST_DAYS, Place, Pulled, Seen
from jobmill.schemas.values import plural
from jobmill.sources.mapping import mapped
from jobmill.sources.source import Source, SourceChange, SourceTicket
from jobmill.store import memory
from jobmill.store.feeds import PAGE, SAMPLE_SECONDS, StoredFeed, change, source_id

T = TypeVar("T")

OVERLAP = timedelta(hours=1)
"""A service's lists lag behind its changes, so each pull starts this long before the last ended."""
NEWEST = 3

Erase = Callable[[list[str]], None]


def each(source: Source, work: Callable[[T], Any], items: Iterable[T]) -> list[Any]:
    """As many at a time as the source takes. The first error drops those that haven't begun."""
    gc.collect(1)  # The reader of files leaves cycles, and a worker collects seldom.
    with ThreadPoolExecutor(source.at_once, "jobmill-source") as threads:
        return list(threads.map(work, items))


class Puller:
    def __init__(
        self, feed: StoredFeed, source: Source, state: Mapping[str, str], keep_seconds: int
    ) -> None:
        """Owed tickets are kept for `keep_seconds`."""
        self._feed, self._plan, self._source = feed, feed.plan, source
        self._store, self._keys = feed.store, feed.store.keys
        self._starts_over = "starts_over" in state or not self._plan.keeps_place
        is_sample = self._plan.sample is not None
        self._keep_seconds = SAMPLE_SECONDS if is_sample else keep_seconds
        # A sample is of what the real run would read.
        real = self._plan.model_copy(update={"sample": None})
        self._real = StoredFeed.of(feed.store, real)
        self._known = self._keys.SOURCE_TICKETS + self._plan.address
        self._latest: datetime | None = None
        self._read = self._unreadable = 0
        self.outcome = Pulled(pull=int(state.get("pull", 0)) + 1)

    def run(self, erase: Erase) -> None:
        feed, plan, started = self._feed, self._plan, datetime.now(UTC)
        for what in plan.writes:
            self._source.check_write(what)
        earlier = self._real.place()
        self._starts_over |= bool(earlier and plan.since not in (None, earlier.floor.date()))
        self._place = place = (not self._starts_over and earlier) or self._first_place()
        if plan.sample is not None:
            self._look(plan.sample)
            return
        start: list[Any] = [("HSET", feed.key, "pull", self.outcome.pull, "progress", "")]
        if self._starts_over:
            start += [("DEL", feed.seen), ("HDEL", feed.key, "starts_over", "place")]
        if self._starts_over or not self._store.redis.exists(feed.owed):
            start += [("HDEL", feed.key, "pulled"), ("HSET", feed.key, "place", place)]
        feed.apply(change(*start))
        self._erase_the_deleted(erase)
        for page in self._changed():
            self._stage(page)
        owed = feed.read(feed.owed, [it.id for it in self._newest()], Seen)
        self._stage([it for it in self._newest() if it.id not in owed], even_if_seen=True)
        if self._latest:
            place.since = max(place.since, min(started, self._latest) - OVERLAP)
        feed.apply(change(("HSET", feed.key, "pulled", place)))
        if self._unreadable:
            self.outcome.notices.append(
                f"Left out {plural(self._unreadable, 'ticket')} that it lists, and that this "
                "account can't read. Once it can, pass --fresh."
            )

    def _first_place(self) -> Place:
        day = self._plan.since or datetime.now(UTC).date() - timedelta(FIRST_DAYS)
        floor = datetime(day.year, day.month, day.day, tzinfo=UTC)
        if not self._plan.since:
            self.outcome.notices.append(
                f"Reading the last {FIRST_DAYS} days, from {day}. For another start, pass --since."
            )
        return Place(floor=floor, since=floor)

    def _changed(self) -> Iterator[list[SourceChange]]:
        """A page at a time, without those that are as they were."""
        real, place = self._real, self._place
        changes = iter(self._source.changes(place.since, place.memo))
        while page := {it.id: it for it in islice(changes, PAGE)}:
            times = filter(None, chain([self._latest], (it.updated for it in page.values())))
            self._latest = max(times, default=None)
            opened = ((it.created, it.id) for it in page.values() if it.created)
            place.newest = sorted({*place.newest, *opened})[-NEWEST:]
            held = {} if self._starts_over else real.read(real.seen, list(page), Seen)
            if self._plan.sample is None:
                held |= real.read(real.owed, list(page), Seen)
            yield [it for it in page.values() if self._is_wanted(it, held.get(it.id, Seen()))]

    def _newest(self) -> list[SourceChange]:
        """A report is on the period of its latest ticket, so it needs that even if unchanged."""
        return [SourceChange(id_) for _, id_ in self._place.newest] if self._plan.counts else []

    def _is_wanted(self, found: SourceChange, held: Seen) -> bool:
        is_same = found.updated and held.stamp == found.updated.isoformat()
        return not (is_same or held.is_erased or self._is_too_old(found.created))

    def _is_too_old(self, created: datetime | None) -> bool:
        """Counting only those old tickets that happen to change would make old weeks look quiet."""
        return bool(self._plan.counts and created and created < self._place.floor)

    def _stage(self, page: list[SourceChange], even_if_seen: bool = False) -> None:
        if not page:
            return
        if memory.measure(self._store).room_below(memory.FULL_FOR_BATCHES) < 0:
            raise RedisFullError(
                f"Redis has no room for more of {self._plan.address}. Raise its maxmemory, or pass "
                "a later --since."
            )
        feed, ids = self._feed, [it.id for it in page]
        seen, owed = feed.read(feed.seen, ids, Seen), feed.read(feed.owed, ids, Seen)

        def stage(listed: SourceChange) -> SourceTicket | None:
            if not (found := self._source.read(listed)) or self._is_too_old(found.created):
                return found
            ticket = mapped(self._plan, listed.id, found)
            ticket.pull = self.outcome.pull
            ticket.is_repeat = ticket.version == seen.get(listed.id, Seen()).version
            if ticket.is_repeat and not (even_if_seen or listed.id in owed):
                now = Seen(stamp=ticket.stamp, version=ticket.version)
                feed.apply(change(("HSET", feed.seen, listed.id, now)))
                return found
            commands: list[Any] = [("HSET", feed.owed, listed.id, ticket)]
            commands += [("EXPIRE", feed.owed, self._keep_seconds)]
            commands += [("SADD", self._known, listed.id)] * (self._plan.sample is None)
            feed.apply(change(*commands))
            return found

        page = [it for it in page if not seen.get(it.id, Seen()).is_erased]
        place, found = self._place, each(self._source, stage, page)
        opened = ((it.created, listed.id) for listed, it in zip(page, found, strict=True) if it)
        place.newest = sorted({*place.newest, *opened})[-NEWEST:]
        self._unreadable += 0 if even_if_seen else found.count(None)
        self._read += len(page)
        self._tell(f"{plural(self._read, 'ticket')} read")

    def _look(self, most: int) -> None:
        """Count the changes, and read some from all over the list."""
        sample: list[SourceChange] = []
        count, step = 0, 1
        for page in self._changed():
            for found in page:
                sample += [found] * (count % step == 0)
                count += 1
                if len(sample) > most:
                    sample, step = sample[::2], step * 2
            self._tell(f"{plural(count, 'ticket')} counted")
        api = getattr(self._source, "api", None)
        listing, started = api.requests if api else 0, time.monotonic()
        self._stage(list({it.id: it for it in [*self._newest(), *sample]}.values()))
        self.outcome.changed = count
        seconds = (time.monotonic() - started) * count / max(self._read, 1)
        line = (
            f"It would read {plural(count, 'ticket')} since {self._place.since:%Y-%m-%d %H:%M} UTC"
        )
        if api:
            requests = listing + round((api.requests - listing) * count / max(self._read, 1))
            line += f", in about {plural(requests, 'request')}"
            seconds = requests / api.pace.per_second
        self.outcome.notices.append(f"{line}, within {plural(math.ceil(seconds / 60), 'minute')}.")

    def _erase_the_deleted(self, erase: Erase) -> None:
        redis, address = self._store.redis, self._plan.address
        deleted = self._keys.SOURCE_DELETED + address
        try:
            ids = iter(self._source.deleted(self._place.since) if redis.exists(self._known) else ())
            while page := list(islice(ids, PAGE)):
                if read := list(compress(page, redis.smismember(self._known, page))):
                    self._feed.apply(change(("SREM", self._known, *read), ("SADD", deleted, *read)))
        except InputError as error:
            self.outcome.notices.append(
                f"Deleted tickets can't be listed, so none is erased: {error}"
            )
        if doomed := sorted(map(bytes.decode, redis.smembers(deleted))):
            self._tell(f"erasing {plural(len(doomed), 'deleted ticket')}")
            erase([source_id(address, id_) for id_ in doomed])
            self._feed.apply(change(*(("SREM", deleted, id_) for id_ in doomed)))
            self.outcome.notices.append(f"Erased {plural(len(doomed), 'ticket')} deleted there.")

    def _tell(self, progress: str) -> None:
        feed = self._feed
        told = ("HSET", feed.key, "progress", progress), feed.renewal()
        feed.apply(change(*told, only_if=(feed.key, "plan")))
