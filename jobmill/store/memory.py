"""How full Redis is, and the ways in which results shrink or leave it.

A share is of `maxmemory`, and counts what Redis holds plus what its unfinished jobs will add.
`lua/lib/memory.lua` keeps that sum, and the janitor says what leaves Redis at each share.
Generators yield after each bounded piece of work.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from jobmill.errors import UnavailableError
from jobmill.schemas.records import Counts
from jobmill.store.archive.layout import Fields, describe
from jobmill.store.archive.reading import open_archive
from jobmill.store.connection import Store
from jobmill.store.events import topic
from jobmill.store.jobs.records import PAGE, pack_page, read_many_fields
from jobmill.store.keys import STORE_FORMAT
from jobmill.store.scripts import PACKED_RECORDS, USUAL_REMAINS_BYTES

SHORT = 0.65
FULL_FOR_BATCHES = 0.7
"""The rest is for others, so that one large batch can't shut them out."""
VERY_SHORT = 0.75
FULL = 0.8
"""The rest is for Redis's buffers, and for results that are larger than expected."""
CRITICAL = 0.9
REQUEST_SECONDS = 1

BATCHES_AT_ONCE = 100
FEWEST_PACKED = 20
LARGEST_PACKED = 16_000
"""In bytes. To read one record is to unpack its page, so larger ones stay as they are."""
STRAGGLERS = 2000
"""In a running batch, jobs this near the number that have ended may well be running still."""

_FAILED = b'"status":"failed"'


@dataclass(frozen=True)
class Memory:
    """In bytes. All are 0 where INFO is forbidden."""

    limit: int
    """0 if there is none."""
    used: int
    policy: str = ""
    buffers: int = 0
    """The part of `used` that is for clients, and comes and goes."""
    expected: int = 0
    """What the unfinished jobs will add."""
    requested: int = 0
    """What a producer that is about to give up has asked for."""
    is_freeing: bool = False
    """`used` still counts keys that have been removed, and are being freed in the background."""

    def room_below(self, share: float) -> float:
        return self.limit * share - self.used - self.expected if self.limit else math.inf


def measure(store: Store) -> Memory:
    info = store.info("memory")
    used = info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0)
    if not (limit := info.get("maxmemory", 0)):
        return Memory(0, used)
    expected, requested = (
        int(n or 0) for n in store.redis.mget(store.keys.EXPECTED, store.keys.REQUESTED)
    )
    policy, buffers = info["maxmemory_policy"], info.get("mem_clients_normal", 0)
    is_freeing = bool(info.get("lazyfree_pending_objects"))
    return Memory(limit, used, policy, buffers, expected, requested, is_freeing)


def require_no_eviction(store: Store, memory: Memory) -> None:
    if memory.policy.startswith("allkeys"):
        raise UnavailableError(
            f"Redis at {store.address} has maxmemory-policy {memory.policy}, under which it could "
            "drop accepted jobs. Set it to noeviction."
        )


def footprint(encoded_input: bytes) -> int:
    """The most that a new job takes: its input with a copy on the way, or else what it leaves."""
    return max(2 * len(encoded_input), USUAL_REMAINS_BYTES + 3 * encoded_input.index(b"\n"))


def request_room(store: Store, size: float) -> None:
    """Ask the workers to free this much, even of what is costly to lose."""
    store.run("request_room", {"bytes": round(size), "ms": REQUEST_SECONDS * 1000})


def trim_cache(store: Store, cursor: str, most_bytes: float) -> tuple[str, int]:
    """Look at a sample of the keys. Returns the next cursor, and how many entries it removed."""
    following, removed = store.run("trim_cache", {"cursor": cursor, "most_bytes": most_bytes})
    return following.decode(), removed


class FinishedWalk:
    """Goes through each team's finished batches and single jobs, oldest first.

    It keeps its places.
    """

    def __init__(self, fleet: Store, after_ms: Mapping[str, float] | None = None) -> None:
        self._fleet = fleet
        self.after_ms = dict(after_ms or {})
        """By team."""

    def pages(self, until_ms: Callable[[Store], float]) -> Iterator[tuple[Store, list[str]]]:
        """A page counts as passed once the next is asked for."""
        for store in self._fleet.all_teams():
            between = partial(store.redis.zrangebyscore, store.keys.FINISHED)
            after, until = self.after_ms.get(store.team, -1), until_ms(store)
            while found := between(f"({after}", until, 0, BATCHES_AT_ONCE, withscores=True):
                last_ms = found[-1][1]
                # Many can finish in one millisecond, so a page ends with all of its last.
                yield store, list(map(bytes.decode, between(f"({after}", last_ms)))
                after = self.after_ms[store.team] = last_ms


def pack(store: Store, batch_ids: Sequence[str]) -> Iterator[None]:
    """Compress the records that can't change any more."""
    for start in range(0, len(batch_ids), BATCHES_AT_ONCE):
        some = batch_ids[start : start + BATCHES_AT_ONCE]
        for batch_id, fields in read_many_fields(store, some).items():
            first, stop = int(fields.get("pages_packed", 0)) * PACKED_RECORDS, _packable(fields)
            for index in range(first, stop, PAGE):
                _pack_range(store, batch_id, range(index, min(index + PAGE, stop)))
                yield


def evict(store: Store, batch_ids: Sequence[str], *, with_failed: bool = False) -> Iterator[int]:
    """Remove archived records. Yields how many failed jobs can no longer be retried."""
    done, cursor = 0, b"0"
    while some := batch_ids[done : done + BATCHES_AT_ONCE]:
        args = {"batches": some, "cursor": cursor.decode(), "with_failed": with_failed}
        passed, cursor, failed = store.run("evict", args)
        done += passed
        yield failed


def forget(
    store: Store, batch_ids: Sequence[str], *, is_early: bool = False, costly_too: bool = True
) -> int:
    """Leave those that are finished and archived to the archive, and return how many they were.

    `is_early` is for before their retention has passed, while their keys must still name them.
    Raises `OSError` if this process can't write there.
    """
    if store.redis.exists(store.keys.ERASER):
        return 0  # It is changing the same hashes and files.
    stored, progress = read_many_fields(store, batch_ids), topic.archive_progress(store)
    ready = {
        batch_id: fields
        for batch_id, fields in stored.items()
        if _is_ours(fields)
        and fields["state"] == "finished"
        and progress.covers(fields.get("last_position"))
        and not (is_early and _must_stay(fields))
        and (costly_too or not _is_costly_to_forget(fields))
    }
    if ready:
        describe(open_archive(store), ready)
    described = [{"id": i, "position": ready.get(i, {}).get("last_position")} for i in batch_ids]
    return int(store.run("forget", {"batches": described, "is_early": is_early}))


def forget_keys(store: Store, until_ms: float) -> int:
    """End some keys of jobs that left early and finished by then. Returns how many."""
    if ended := store.redis.zrangebyscore(store.keys.KEYED, "-inf", until_ms, 0, PAGE):
        store.redis.zrem(store.keys.KEYED, *ended)
    return len(ended)


def _is_ours(fields: Mapping[str, str]) -> bool:
    return int(fields.get("format_version", 0)) <= STORE_FORMAT


def _must_stay(fields: Fields) -> bool:
    """Its key leads to it, or it holds the budget of the jobs that it has led to."""
    has_led_to_jobs = "follow_up_id" in fields or "submitted" in fields
    return "identity" in fields or ("budget" in fields and has_led_to_jobs)


def _is_costly_to_forget(fields: Fields) -> bool:
    """Its key would need the archive, its failed jobs couldn't be retried, or its follow-up would
    lose what it keeps under the batch's id."""
    mark = "digest" if "single" in fields else "follow_up_id"
    return mark in fields or fields.get("failed", "0") != fields.get("failed_evicted", "0")


def _packable(fields: Fields) -> int:
    """The index below which a batch's records are worth packing."""
    if not _is_ours(fields) or "evicted" in fields:
        return 0
    ended = Counts.model_validate(fields).ended
    if fields["state"] == "finished":
        return ended if ended >= FEWEST_PACKED else 0
    return (ended - STRAGGLERS) // PACKED_RECORDS * PACKED_RECORDS


def _pack_range(store: Store, batch_id: str, indexes: range) -> None:
    rewrites = topic.archive_progress(store).rewrites
    records = [
        record if record and len(record) <= LARGEST_PACKED and _FAILED not in record else b""
        for record in store.read_hash_values(store.keys.RESULTS + batch_id, indexes)
    ]
    pages = (
        pack_page(records[first : first + PACKED_RECORDS])
        for first in range(0, len(records), PACKED_RECORDS)
    )
    packed = [index for index, record in zip(indexes, records, strict=True) if record]
    args = {"batch": batch_id, "first": indexes[0] // PACKED_RECORDS, "indexes": packed}
    store.run("pack", args | {"rewrites": rewrites}, *pages)
