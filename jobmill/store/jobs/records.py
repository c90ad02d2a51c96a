"""Reading a batch's fields and records from wherever they are.

A record is in Redis as it was committed, in a compressed page there, or only in the archive.
The cache, which `lua/lib/cache.lua` keeps, may hold its result for other jobs too.
"""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile

import orjson

from jobmill.errors import NotFoundError, UnavailableError
from jobmill.schemas.records import check_format
from jobmill.store import migrations
from jobmill.store.archive import layout
from jobmill.store.archive.layout import Archive, Fields, batch_folder
from jobmill.store.archive.reading import (
    ArchiveNeededError,
    Record,
    RecordFinder,
    needing_archive,
    open_archive,
)
from jobmill.store.connection import Store, decode_hash
from jobmill.store.ids import is_batch_id, is_single
from jobmill.store.scripts import PACKED_RECORDS

PAGE = 1000
_PENDING, _MOVED = 0, 1

Page = dict[int, Record | None]


class NotInRedisError(NotFoundError):
    """Whether the archive has it isn't known."""


class LostError(UnavailableError):
    def __init__(self, batch_id: str, more: str = "") -> None:
        super().__init__(
            f"Redis has lost {batch_id}: it was flushed, or it restarted or failed over without "
            f"its latest writes. {more and more + ' '}Submit it again, and see what "
            "`jobmill doctor` says of persistence."
        )


def read_fields(store: Store, batch_id: str) -> Fields:
    """A batch's hash, from Redis or else from the archive. Raises `NotFoundError`."""
    if not is_batch_id(batch_id):
        raise _not_found(batch_id)
    if stored := store.redis.hgetall(store.keys.BATCH + batch_id):
        return decode_hash(stored)
    try:
        archive = open_archive(store)
        described = layout.read_fields(archive, batch_id)
        if fields := described or migrations.read_undescribed(archive, batch_id):
            return migrations.todays_fields(fields)
        has_records = not is_single(batch_id) and archive.record_files(batch_id)
    except OSError as error:
        raise NotInRedisError(
            f"Redis has no batch or job with the id {batch_id!r}. An older one would be in the "
            f"archive, which can't be read: {str(error).rstrip('.')}. Set JOBMILL_ARCHIVE_URL to "
            "the workers' archive."
        ) from None
    if has_records:
        raise LostError(
            batch_id, f"Its first results are in {archive.location}/{batch_folder(batch_id)}."
        )
    raise _not_found(batch_id)


def unfinished_batches(store: Store) -> list[str]:
    """Oldest first, and without single jobs."""
    return list(map(bytes.decode, store.redis.zinter([store.keys.UNFINISHED, store.keys.BATCHES])))


def read_many_fields(store: Store, batch_ids: Sequence[str]) -> dict[str, Fields]:
    """Of those that Redis has."""
    hashes = store.run("read_batches", {"batches": batch_ids}) if batch_ids else []
    return {name: decode_hash(flat) for name, flat in zip(batch_ids, hashes, strict=True) if flat}


def read_records(store: Store, batch_id: str, start: int, stop: int) -> Iterator[Record | None]:
    """The records of jobs `start` to `stop - 1`, with None for each that hasn't ended."""
    return _Reader(store, batch_id).read(range(start, stop))


def read_chosen(store: Store, batch_id: str, indexes: Sequence[int]) -> Iterator[Record | None]:
    """Likewise for any jobs, in any order."""
    return _Reader(store, batch_id).read(indexes)


def failed_indexes(store: Store, batch_id: str, start: int, most: int) -> list[int]:
    """Which jobs have failed, in the order in which they did."""
    listed = store.redis.lrange(store.keys.FAILED + batch_id, start, start + most - 1)
    kind, evicted = store.redis.hmget(store.keys.BATCH + batch_id, "kind", "failed_evicted")
    if kind and not evicted:
        return list(map(int, listed))
    if not int(read_fields(store, batch_id).get("failed", 0)):
        return []
    if is_single(batch_id):
        return [0][start:]
    with needing_archive(f"The failed jobs of {batch_id} have"):
        return RecordFinder(open_archive(store), batch_id).failed_indexes()[start : start + most]


def pack_page(records: Sequence[bytes]) -> bytes:
    """An empty one stands for a record that isn't in the page."""
    return zlib.compress(b"\n".join(records))


def _not_found(batch_id: str) -> NotFoundError:
    return NotFoundError(
        f"No batch or job has the id {batch_id[:80]!r}, in Redis or in the archive. "
        "`jobmill status` lists the recent ones. If it was accepted here, Redis has since been "
        "flushed or lost its data: submit it again."
    )


class _Reader:
    """Each place answers for as many of the indexes as fit in a page, and leaves out the rest."""

    def __init__(self, store: Store, batch_id: str) -> None:
        self._store = store
        self._id = batch_id

    def read(self, indexes: Sequence[int]) -> Iterator[Record | None]:
        done = 0
        while some := list(indexes[done : done + PAGE]):
            page = self._read_page(some)
            for index in takewhile(page.__contains__, some):
                if record := page[index]:
                    check_format(record["format_version"], f"A result of batch {self._id}")
                done += 1
                yield record

    def _read_page(self, indexes: list[int]) -> Page:
        args = {"key": self._store.keys.RESULTS + self._id, "fields": list(map(str, indexes))}
        stored = dict(zip(indexes, self._store.run("read_values", args), strict=False))
        found = {index: orjson.loads(record) for index, record in stored.items() if record}
        if absent := [index for index in stored if index not in found]:
            found |= self._read_absent(absent)
        return found

    def _read_absent(self, indexes: list[int]) -> Page:
        outcome, *located = self._store.run(
            "locate_records", {"batch": self._id, "indexes": indexes}
        )
        if outcome == b"pending":
            return dict.fromkeys(indexes)
        if outcome == b"missing":
            total = int(self._fields["total"])
            past: Page = {index: None for index in indexes if index >= total}
            return past | self._read_archived([i for i in indexes if i < total], is_in_redis=False)
        places, pages = located
        unpacked = {
            index: record
            for number, page in zip(pages[::2], pages[1::2], strict=True)
            if page
            for index, record in enumerate(
                zlib.decompress(page).split(b"\n"), number * PACKED_RECORDS
            )
        }
        found: Page = {}
        archived = []
        for index, place in zip(indexes, places, strict=False):
            if place == _PENDING:
                found[index] = None
            elif record := unpacked.get(index) if place == _MOVED else place:
                found[index] = orjson.loads(record)
            else:
                archived.append(index)
        return found | self._read_archived(archived, is_in_redis=True)

    def _read_archived(self, indexes: list[int], *, is_in_redis: bool) -> Page:
        if not indexes:
            return {}
        with needing_archive(f"Results of {self._id} have"):
            if is_single(self._id):
                record = layout.read_single_record(self._archive, self._id, self._fields)
                found = {0: record}
            else:
                found = self._finder.find(indexes, may_grow=is_in_redis)
        if not all(found.values()):
            raise ArchiveNeededError(
                f"Results of {self._id} have left Redis, and the archive at "
                f"{self._archive.location} lacks some of them. Restore its files from a backup."
            )
        return found

    @cached_property
    def _fields(self) -> Fields:
        return {"total": "0"} | read_fields(self._store, self._id)

    @cached_property
    def _archive(self) -> Archive:
        return open_archive(self._store)

    @cached_property
    def _finder(self) -> RecordFinder:
        return RecordFinder(self._archive, self._id)


def cache_scope(provider_id: str, kind: str, version: str = "") -> str:
    """What a cached result must share with a worker, besides the model's name."""
    return hashlib.sha256(f"{provider_id} {kind} {version}".encode()).hexdigest()[:8]


def find_cached(
    store: Store, provider_id: str, kind: str, model: str, digests: Sequence[str]
) -> list[bool]:
    """Which of these jobs of a built-in kind have a result in the cache."""
    scopes = {kind: cache_scope(provider_id, kind)}
    args = {"kind": kind, "model": model, "cache_scopes": scopes, "digests": digests}
    return [bool(found) for found in store.run("find_cached", args)]
