"""Reading the result topic, and keeping track of how much of it is archived."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jobmill.sizes import REPLY_BYTES
from jobmill.store.connection import Store, decode_hash
from jobmill.store.ids import START, Entry, order
from jobmill.store.lease import Lease

PAGE = 1000


@dataclass(frozen=True)
class ArchiveProgress:
    archive_id: str | None
    location: str | None
    cursor: str
    """Every entry up to this position is on disk."""
    archived: int
    rewrites: int = 0
    """If this changes after something was read, an erasure has made that out of date."""

    def covers(self, position: str | None) -> bool:
        return order(position or START) <= order(self.cursor)


def read(
    store: Store, after: str, most: int, last: str = "+", most_bytes: int = REPLY_BYTES
) -> list[Entry]:
    """One page. It ends with the entry that takes it to `most_bytes`."""
    args = {"after": after, "last": last, "most": most, "most_bytes": most_bytes}
    flat = store.run("read_topic", args)
    return list(map(Entry, map(bytes.decode, flat[::2]), flat[1::2]))


def read_pages(store: Store, after: str = START, last: str | None = None) -> Iterator[list[Entry]]:
    """Up to `last`, or to where the topic ends now."""
    last = last or last_position(store)
    while after != last and (page := read(store, after, PAGE, last)):
        yield page
        after = page[-1].position


def last_position(store: Store) -> str:
    """Of the last entry ever published."""
    if not store.redis.exists(store.keys.TOPIC):
        return START
    return str(store.redis.xinfo_stream(store.keys.TOPIC)["last-generated-id"].decode())


def archive_progress(store: Store) -> ArchiveProgress:
    stored = decode_hash(store.redis.hgetall(store.keys.ARCHIVE))
    return ArchiveProgress(
        stored.get("id"),
        stored.get("location"),
        stored.get("cursor", START),
        int(stored.get("archived", 0)),
        int(stored.get("rewrites", 0)),
    )


def archive_lag(store: Store) -> tuple[int, float]:
    """How many events aren't archived yet, and the age in seconds of the oldest."""
    progress = archive_progress(store)
    oldest = read(store, progress.cursor, 1)
    if not oldest:
        return 0, 0
    published = store.redis.xinfo_stream(store.keys.TOPIC)["entries-added"]
    age = store.now() - order(oldest[0].position)[0] / 1000
    return max(published - progress.archived, 1), max(age, 0)


def fix_chunk(
    lease: Lease, after: str, read: Sequence[str], *, is_full: bool = False
) -> str | None:
    """The end of the range that the lease's holder is to archive, or None if it must start over.

    `read` has the last position of each page that the worker read. Replicas have the range too.
    """
    args = {"worker": lease.holder, "after": after, "read": read, "is_full": is_full}
    _, *fixed = lease.store.run_replicated("fix_chunk", args, patience=lease.seconds)
    return fixed[0].decode() if fixed else None


def trim(store: Store, keep: int, spare_from: str | None = None) -> int:
    """Remove some archived entries, down to the last `keep`, and return how many."""
    return int(store.run("trim_topic", {"keep": keep, "spare_from": spare_from}))


def acknowledge_chunk(store: Store, last: str, entries: int, keep: int) -> None:
    store.run("acknowledge_chunk", {"last": last, "entries": entries, "keep": keep})
