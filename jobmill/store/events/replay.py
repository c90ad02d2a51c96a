"""Reading events in order from any position: the archive supplies what the topic has dropped."""

import heapq
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice, takewhile

import orjson

from jobmill.errors import InputError, UnavailableError
from jobmill.sizes import PAGE_BYTES
from jobmill.store.archive.layout import Archive, is_span, position_of, span_of
from jobmill.store.archive.reading import open_archive
from jobmill.store.connection import LONGEST_BLOCK_SECONDS, Store
from jobmill.store.events import topic
from jobmill.store.ids import START, Entry, order

_LAST_SEQUENCE = 2**64 - 1


class MissingEventsError(UnavailableError):
    """Events have left Redis, and the archive can't supply them."""

    http_status, code = 410, "events_missing"


class ArchiveUnreadableError(MissingEventsError):
    """The events may well be in the archive, which this process can't read just now."""

    http_status, code = 503, "archive_unreadable"


OnGap = Callable[[MissingEventsError], None]


@dataclass(frozen=True)
class Extent:
    """What the topic holds."""

    floor: str
    """Every event after this position is still in the topic."""
    newest: str
    published: int
    trimmed: int

    def locate(self, start: str) -> tuple[str, int | None]:
        """The position to read after, and if known how many events come before it."""
        named = {"start": (START, 0), "oldest": (self.floor, self.trimmed)}
        named |= {"0": named["start"], "now": (self.newest, self.published)}
        if start in named:
            return named[start]
        if re.fullmatch(r"[0-9]{1,14}-[0-9]{1,20}", start) and order(start)[1] <= _LAST_SEQUENCE:
            return "{}-{}".format(*order(start)), None
        try:
            moment = datetime.fromisoformat(start)
        except ValueError:
            raise InputError(
                f"Can't start from {start[:80]!r}. Give start, oldest, now, a time such as "
                "2026-01-31T09:00+09:00, or an event's position."
            ) from None
        milliseconds = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        return just_before(f"{milliseconds}-0") if milliseconds > 0 else START, None


def extent(store: Store) -> Extent:
    if not store.redis.exists(store.keys.TOPIC):
        return Extent(floor := _end_of_earlier_events(store), floor, 0, 0)
    stream = store.redis.xinfo_stream(store.keys.TOPIC)
    published, newest = stream["entries-added"], stream["last-generated-id"].decode()
    floor = just_before(stream["first-entry"][0].decode()) if stream["length"] else newest
    if not (trimmed := published - stream["length"]):
        floor = min(floor, _end_of_earlier_events(store), key=order)
    return Extent(floor, newest, published, trimmed)


def note_earlier_events(store: Store, archive: Archive) -> None:
    """A Redis that was emptied begins its topic anew, and readers must know what came before."""
    if topic.archive_progress(store).cursor != START:
        return
    ends = map(position_of, filter(is_span, archive.find_in_days("*/*")))
    if last := max(ends, key=order, default=None):
        store.redis.hsetnx(store.keys.ARCHIVE, "earlier_until", last)


def _end_of_earlier_events(store: Store) -> str:
    archive_id, until = store.redis.hmget(store.keys.ARCHIVE, "id", "earlier_until")
    if not (archive_id or until):  # No worker has looked yet.
        with suppress(OSError):
            note_earlier_events(store, open_archive(store))
        until = store.redis.hget(store.keys.ARCHIVE, "earlier_until")
    return str(until.decode()) if until else START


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
        on_gap: OnGap | None = None,
    ) -> None:
        self.position = after
        self.passed = passed
        """How many events were ever published up to `position`, if known. It exposes gaps."""
        self._store = store
        self._location = archive_location
        self._on_gap = on_gap
        self._archived: _Archived | None = None

    def read(self, most: int, block_seconds: float = 0) -> list[Entry]:
        """The next events. If there are none yet, wait for some, two seconds at most."""
        while True:
            if self._archived is None:
                entries = self._read_topic(most, block_seconds)
                # Looking afterwards also catches a trim that came during the read.
                held = extent(self._store)
                if order(self.position) >= order(held.floor):
                    return self._pass(entries)
                self._archived = _Archived(self._read_archive(), held)
            if entries := self._archived.take(most):
                return self._pass(entries)
            archived, self._archived = self._archived, None
            self._leave_archive(archived)

    def skip_to(self, position: str, passed: int) -> None:
        """Go on from where another reader has got to, without opening the archive again."""
        while self._archived and order(self.position) < order(position):
            if not self._pass(self._archived.take(1)):
                break
        if self.position != position:
            self._archived = None
        self.position, self.passed = position, passed

    def close_archive(self) -> None:
        """Drop what has been read from it and not yet passed."""
        self._archived = None

    def _pass(self, entries: list[Entry]) -> list[Entry]:
        if entries:
            self.position = entries[-1].position
            self.passed = None if self.passed is None else self.passed + len(entries)
        return entries

    def _read_topic(self, most: int, block_seconds: float) -> list[Entry]:
        store, block = self._store, round(min(block_seconds, LONGEST_BLOCK_SECONDS) * 1000)
        entries = topic.read(store, self.position, most)
        # Only XREAD can wait, and it can't be held to a size.
        if not entries and block and store.redis.xread({store.keys.TOPIC: self.position}, 1, block):
            return topic.read(store, self.position, most)
        return entries

    def _read_archive(self) -> Iterator[Entry]:
        archive = open_archive(self._store, self._location)
        if self.passed is None and not _reaches_back(archive, self.position):
            self.passed = 0
        reached = order(self.position)
        for entry in archived_entries(archive, self.position):
            # After Redis is restored from a backup, a range can be archived twice.
            if order(entry.position) > reached:
                reached = order(entry.position)
                yield entry

    def _leave_archive(self, archived: "_Archived") -> None:
        held = archived.held
        gap: MissingEventsError | None = None
        if archived.trouble:
            gap = ArchiveUnreadableError(
                f"The events after {self.position} have left Redis, and the archive can't be "
                f"read: {archived.trouble}. Set JOBMILL_ARCHIVE_URL to the workers' archive."
            )
        elif self.passed is not None and self.passed < held.trimmed:
            gap = MissingEventsError(
                f"The archive lacks {held.trimmed - self.passed:,} of the events that have left "
                "Redis. Restore its files from a backup."
            )
        if gap and not self._on_gap:
            raise gap
        if gap and self._on_gap:
            self._on_gap(gap)
        self.position, self.passed = held.floor, held.trimmed


class _Archived:
    """One pass through the archive, up to where the topic began when the pass did."""

    def __init__(self, entries: Iterator[Entry], held: Extent) -> None:
        self.held = held
        self.trouble: str | None = None
        floor = order(held.floor)
        self._entries = takewhile(lambda entry: order(entry.position) <= floor, entries)

    def take(self, most: int) -> list[Entry]:
        entries, size = [], 0
        try:
            for entry in islice(self._entries, most):
                entries.append(entry)
                if (size := size + len(entry.event)) >= PAGE_BYTES:
                    break
        except (OSError, ValueError, KeyError, TypeError) as error:
            self.trouble = str(error).rstrip(".")
        return entries


def archived_entries(archive: Archive, after: str) -> Iterator[Entry]:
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
    names = filter(is_span, archive.find_in_days("*/*"))
    return any(span_of(name)[0] <= order(position) for name in names)


def slowest_position(store: Store) -> str | None:
    """The earliest entry that any group, jobmill's or a plain Redis one, may still want."""
    names = store.redis.zrange(store.keys.GROUPS, 0, -1)
    positions = [store.redis.hget(store.keys.GROUP + name.decode(), "cursor") for name in names]
    for group in (
        store.redis.xinfo_groups(store.keys.TOPIC) if store.redis.exists(store.keys.TOPIC) else []
    ):
        oldest_pending = store.redis.xpending(store.keys.TOPIC, group["name"])["min"]
        positions.append(oldest_pending or group["last-delivered-id"])
    return min((position.decode() for position in positions if position), key=order, default=None)


def subscriber_lags(store: Store) -> dict[str, int]:
    """How many events each group has yet to handle. Plain Redis groups are named `redis:NAME`."""
    held = extent(store)
    lags = {}
    for name in map(bytes.decode, store.redis.zrange(store.keys.GROUPS, 0, -1)):
        passed = int(store.redis.hget(store.keys.GROUP + name, "passed") or 0)
        lags[name] = max(held.published - passed, 0) + store.redis.zcard(
            store.keys.GROUP_DUE + name
        )
    for group in store.redis.xinfo_groups(store.keys.TOPIC) if held.published else []:
        unread = held.published - held.trimmed if group["lag"] is None else group["lag"]
        lags["redis:" + group["name"].decode(errors="replace")] = unread + group["pending"]
    return lags
