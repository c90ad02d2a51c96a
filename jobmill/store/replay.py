"""Reading events in order from any position: the archive supplies what the topic has dropped."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import orjson
from redis.exceptions import ResponseError

from jobmill.errors import UnavailableError
from jobmill.store import keys, topic
from jobmill.store.archive import Archive
from jobmill.store.connection import LONGEST_BLOCK_SECONDS, Store
from jobmill.store.topic import START, Entry, order

_LAST_SEQUENCE = 2**64 - 1


class MissingEventsError(UnavailableError):
    """Events have left the topic, and the archive can't supply them."""


@dataclass(frozen=True)
class Extent:
    """What the topic holds."""

    floor: str
    """Every event after this position is still in the topic."""
    newest: str
    published: int
    trimmed: int


def extent(store: Store) -> Extent:
    try:
        stream = store.redis.xinfo_stream(keys.TOPIC)
    except ResponseError as error:
        if "no such key" not in str(error):
            raise
        return Extent(START, START, 0, 0)
    published, newest = stream["entries-added"], stream["last-generated-id"].decode()
    trimmed = published - stream["length"]
    if not trimmed:
        return Extent(START, newest, published, 0)
    floor = just_before(stream["first-entry"][0].decode()) if stream["length"] else newest
    return Extent(floor, newest, published, trimmed)


def just_before(position: str) -> str:
    milliseconds, number = order(position)
    return f"{milliseconds}-{number - 1}" if number else f"{milliseconds - 1}-{_LAST_SEQUENCE}"


class Replay:
    """A cursor for one thread. Keep it between pages, as opening the archive lists its files.

    Where events are missing it raises `MissingEventsError`, or tells `on_gap` and reads on.
    """

    def __init__(
        self,
        store: Store,
        archive_location: str,
        after: str = START,
        *,
        passed: int | None = None,
        on_gap: Callable[[str], None] | None = None,
    ) -> None:
        self.position = after
        self.passed = passed
        """How many events were ever published up to `position`, if known. It exposes gaps."""
        self._store = store
        self._location = archive_location
        self._on_gap = on_gap
        self._archived: Iterator[Entry | None] | None = None

    def read(self, most: int, block_seconds: float = 0) -> list[Entry]:
        """The next events. If there are none yet, wait for some, two seconds at most."""
        while True:
            if self._archived is None:
                entries = self._read_topic(most, block_seconds)
                # Looking afterwards also catches a trim that came during the read.
                held = extent(self._store)
                if order(self.position) >= order(held.floor):
                    self._pass(entries)
                    return entries
                self._archived = self._read_archive(held)
            archived, self._archived = self._archived, None
            if entries := _take(archived, most, self._pass):
                self._archived = archived
                return entries

    def move_to(self, position: str, passed: int | None) -> None:
        """Go on from where another reader has got to."""
        while self._archived is not None and order(self.position) < order(position):
            archived, self._archived = self._archived, None
            if _take(archived, 1, self._pass):
                self._archived = archived
        if self.position != position:
            self._archived = None
        self.position, self.passed = position, passed

    def _pass(self, entries: list[Entry]) -> None:
        if entries:
            self.position = entries[-1].position
            self.passed = None if self.passed is None else self.passed + len(entries)

    def _read_topic(self, most: int, block_seconds: float) -> list[Entry]:
        block = round(min(block_seconds, LONGEST_BLOCK_SECONDS) * 1000) or None
        reply = self._store.redis.xread({keys.TOPIC: self.position}, most, block)
        found = reply[0][1] if reply else []
        return [Entry(position.decode(), fields.get(b"event", b"")) for position, fields in found]

    def _read_archive(self, held: Extent) -> Iterator[Entry | None]:
        """The trimmed events. A None asks for those before it to be delivered first."""
        problem = None
        try:
            archive = self._open_archive()
            if self.passed is None and not _reaches_back(archive, self.position):
                self.passed = 0
            for entry in _entries(archive, self.position):
                if order(entry.position) > order(held.floor):
                    break
                yield entry
        except (OSError, ValueError) as error:
            problem = (
                f"The events after {self.position} have left the topic, and the archive can't be "
                f"read: {str(error).rstrip('.')}. Set JOBMILL_ARCHIVE_URL to the workers' archive."
            )
        yield None
        if not problem and self.passed is not None and self.passed < held.trimmed:
            problem = (
                f"{held.trimmed - self.passed:,} of the events that have left the topic aren't in "
                "the archive either. Restore its files from a backup."
            )
        if problem and self._on_gap is None:
            raise MissingEventsError(problem)
        if problem and self._on_gap:
            self._on_gap(problem)
        self.position, self.passed = held.floor, held.trimmed

    def _open_archive(self) -> Archive:
        known = topic.archive_progress(self._store)
        places = [self._location]
        if known.location and known.location.startswith("/"):
            places.append(known.location)  # The workers' folder, which may be on this machine.
        for archive in map(Archive, places):
            if known.archive_id and archive.read_id() == known.archive_id:
                return archive
        raise OSError(f"it is at {known.location or 'no known place'}, out of reach from here")


def _take(
    archived: Iterator[Entry | None], most: int, count: Callable[[list[Entry]], None]
) -> list[Entry]:
    """Up to `most` entries, or none once `archived` has run out."""
    entries = []
    for entry in islice(archived, most):
        if entry is None:
            break
        entries.append(entry)
    count(entries)
    return entries or list(filter(None, islice(archived, 1)))


def _entries(archive: Archive, after: str) -> Iterator[Entry]:
    events = (Entry(position, orjson.dumps(event)) for position, event in archive.events(after))
    names = archive.folder.find("foreign/*.txt")
    positions = sorted(
        (name.removeprefix("foreign/").removesuffix(".txt") for name in names), key=order
    )
    foreign = (Entry(position, b"") for position in positions if order(position) > order(after))
    return heapq.merge(events, foreign, key=lambda entry: order(entry.position))


def _reaches_back(archive: Archive, position: str) -> bool:
    if position == START:
        return False
    names = archive.folder.find("*/*/[0-9]*_*.json*")
    starts = (order(name.rpartition("/")[2].partition("_")[0]) for name in names)
    return any(start <= order(position) for start in starts)


def subscriber_lags(store: Store) -> dict[str, int]:
    """How many events each group has yet to handle. Plain Redis groups are named `redis:NAME`."""
    held = extent(store)
    lags = {}
    for name in map(bytes.decode, store.redis.zrange(keys.GROUPS, 0, -1)):
        passed = int(store.redis.hget(keys.GROUP + name, "passed") or 0)
        lags[name] = max(held.published - passed, 0) + store.redis.zcard(keys.GROUP_DUE + name)
    for group in store.redis.xinfo_groups(keys.TOPIC) if held.published else []:
        unread = held.published - held.trimmed if group["lag"] is None else group["lag"]
        lags["redis:" + group["name"].decode(errors="replace")] = unread + group["pending"]
    return lags
