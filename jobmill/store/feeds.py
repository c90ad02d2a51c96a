"""Feeds: what a producer and the worker that reads its source tell each other through Redis.

A ticket that has changed is *owed* until a batch that has it has finished. Only then is it *seen*,
and only then does the feed's place move. So whatever is killed, cancelled or expires is read again.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import orjson
from pydantic import BaseModel

from jobmill.errors import NotFoundError, UnavailableError
from jobmill.schemas.sources import SOURCE_ID, Feed, Owed, Place, Pulled, Seen, Write
from jobmill.store.connection import Store, decode_hash
from jobmill.store.jobs import batches
from jobmill.store.keys import WRITES
from jobmill.store.lease import Lease

Model = TypeVar("Model", bound=BaseModel)
Command = Sequence[object]
Change = dict[str, Any]

PLACE_SECONDS = 400 * 86_400
IN_USE_SECONDS = 35 * 86_400
SAMPLE_SECONDS = 600
LEFT_SECONDS = 3600
"""How long a reading that has ended waits for the request that left it."""
PAGE = 100
WRITTEN = "written:"
"""Starts the field of a feed's hash that counts its writes with one outcome."""

_BATCH = "batch:"


def change(*commands: Command, only_if: Sequence[str] | None = None) -> Change:
    """For `change_feed.lua`."""
    assert all(command[0] in WRITES for command in commands)
    spelled = [
        [part.model_dump_json() if isinstance(part, BaseModel) else str(part) for part in command]
        for command in commands
    ]
    return {"commands": spelled} | ({"only_if": only_if} if only_if else {})


@dataclass(frozen=True)
class StoredFeed:
    store: Store
    plan: Feed
    name: str
    lease: Lease | None = None
    """A worker's, without which it changes nothing."""

    @classmethod
    def of(cls, store: Store, plan: Feed) -> Self:
        return cls(store, plan, plan.name)

    @classmethod
    def find(cls, store: Store, name: str) -> Self | None:
        """One that has expired is dropped from the indexes."""
        key = store.keys.FEED + name
        if plan := store.redis.hget(key, "plan"):
            return cls(store, Feed.model_validate_json(plan), name)
        store.redis.zrem(store.keys.FEEDS_DUE, name)
        store.redis.srem(store.keys.FEEDS, name)
        return None

    @property
    def key(self) -> str:
        return self.store.keys.FEED + self.name

    @property
    def seen(self) -> str:
        return self.store.keys.FEED_SEEN + self.name

    @property
    def owed(self) -> str:
        return self.store.keys.FEED_OWED + self.name

    @property
    def writes(self) -> str:
        return self.store.keys.FEED_WRITES + self.name

    def state(self) -> dict[str, str]:
        return decode_hash(self.store.redis.hgetall(self.key))

    def is_recent(self) -> bool:
        """Whether a run has asked for it lately. A sample never has."""
        return bool(PLACE_SECONDS - self.store.redis.ttl(self.key) < IN_USE_SECONDS)

    def is_in_use(self) -> bool:
        """Whether it has also been read with success."""
        return self.is_recent() and "submitted" in self.state()

    def renewal(self) -> Command:
        return "EXPIRE", self.key, PLACE_SECONDS if self.plan.sample is None else SAMPLE_SECONDS

    def apply(self, *changes: Change) -> None:
        fence = {"lease": self.lease.key, "holder": self.lease.holder} if self.lease else {}
        if self.store.run("change_feed", fence | {"changes": changes}) == b"stale":
            raise LeaseLost

    def read(self, key: str, ids: Sequence[str], model: type[Model]) -> dict[str, Model]:
        values = zip(ids, self.store.read_hash_values(key, ids), strict=True)
        return {id_: model.model_validate_json(value) for id_, value in values if value}

    def pages(self, key: str, model: type[Model]) -> Iterator[dict[str, Model]]:
        """In the order of their ids, so that the same tickets make the same batch."""
        ids = sorted(map(bytes.decode, self.store.redis.hkeys(key)), key=lambda it: (len(it), it))
        for start in range(0, len(ids), PAGE):
            yield self.read(key, ids[start : start + PAGE], model)

    # A producer's side.

    def ask(self, *, starts_over: bool) -> int:
        """Have a worker read what has changed. Returns the number that `outcome` takes."""
        asked = int(self.state().get("asked", 0)) + 1
        fields = ["plan", self.plan, "asked", asked, *["starts_over", 1] * starts_over]
        self.wake(("HSET", self.key, *fields), ("HDEL", self.key, "left"), self.renewal())
        return asked

    def leave(self, *, starts_over: bool) -> None:
        """Stop waiting for the reading, which the same request can `rejoin`."""
        left = ("HSET", self.key, "left", int(starts_over))
        self.apply(change(left, self.renewal(), only_if=(self.key, "plan")))

    def rejoin(self, *, starts_over: bool) -> int | None:
        """As `ask`, for a reading that was left. A new one might again outlast the request."""
        state = self.state()
        if state.get("left") != str(int(starts_over)):
            return None
        if Feed.model_validate_json(state["plan"]) != self.plan:
            return None
        if state["asked"] == state.get("answered"):
            ended = Pulled.model_validate_json(state["outcome"])
            is_recent = ended.at and time.time() < ended.at.timestamp() + LEFT_SECONDS
            if not (is_recent and (ended.problem or self.store.redis.exists(self.owed))):
                return None
        return int(state["asked"])

    def collected(self) -> None:
        """The reading's outcome has been taken, so the next request gets another."""
        self.apply(change(("HDEL", self.key, "left")))

    def outcome(self, asked: int) -> Pulled | str:
        """Until there is one, a line on how far the worker has come."""
        state = self.state()
        if "plan" not in state:
            raise UnavailableError(f"Redis has lost the reading of {self.plan.address}. Try again.")
        if int(state.get("answered", 0)) < asked:
            return state.get("progress", "")
        return Pulled.model_validate_json(state["outcome"])

    def submitted(self, batch_id: str, pull: int) -> None:
        """This batch has the owed tickets, so an earlier one that has come to a halt can go."""
        state = self.state()
        for earlier in self.batches(state).keys() - {batch_id}:
            with suppress(NotFoundError):
                batch = batches.read_batch(self.store, earlier)
                if batch.state == "paused" or not batch.is_sealed:
                    batches.cancel(self.store, earlier)
        fields = [_BATCH + batch_id, pull, "submitted", batch_id]
        fields += ["last_batch", batch_id] * self.store.redis.exists(self.owed)
        counters = [("HDEL", self.key, name) for name in state if name.startswith(WRITTEN)]
        self.wake(("HSET", self.key, *fields), *counters)

    def wake(self, *commands: Command) -> None:
        keys = self.store.keys
        listing = ("SADD", keys.FEEDS, self.name), ("ZADD", keys.FEEDS_DUE, 0, self.name)
        self.apply(change(*commands, *listing, ("HSET", self.key, "woken", secrets.token_hex(4))))

    def is_resting(self) -> bool:
        due = self.store.redis.zscore(self.store.keys.FEEDS_DUE, self.name)
        return bool(due is None or due > time.time())

    def delete(self) -> None:
        self.apply(change(("DEL", self.key, self.seen, self.owed, self.writes)))
        self.find(self.store, self.name)

    # A worker's side.

    @staticmethod
    def batches(state: Mapping[str, str]) -> dict[str, int]:
        """Those that haven't been settled, each with its pull."""
        return {k.removeprefix(_BATCH): int(v) for k, v in state.items() if k.startswith(_BATCH)}

    def place(self) -> Place | None:
        """Past the owed tickets while those are there, and otherwise before them."""
        state = self.state()
        is_held = "pulled" in state and self.store.redis.exists(self.owed)
        stored = state.get("pulled" if is_held else "place")
        return Place.model_validate_json(stored) if stored else None

    def forget_batch(self, batch_id: str, *more: Change) -> None:
        self.apply(*more, change(("HDEL", self.key, _BATCH + batch_id)))

    def rest(self, woken: str, until: float | None) -> None:
        """Unless a producer has woken it since."""
        due = self.store.keys.FEEDS_DUE
        command = ("ZREM", due, self.name) if until is None else ("ZADD", due, until, self.name)
        self.apply(change(command, only_if=(self.key, "woken", woken)))


class LeaseLost(Exception):
    """Another worker may have taken over the account."""


def due_names(store: Store) -> list[str]:
    return [it.decode() for it in store.redis.zrangebyscore(store.keys.FEEDS_DUE, 0, time.time())]


def all_feeds(store: Store) -> list[StoredFeed]:
    names = sorted(map(bytes.decode, store.redis.smembers(store.keys.FEEDS)))
    return [feed for name in names if (feed := StoredFeed.find(store, name))]


def restore(store: Store) -> None:
    """The owed tickets are lost, so no place may move past them. Waiting writes go on."""
    for feed in all_feeds(store):
        feed.wake(("HDEL", feed.key, "pulled"))


def source_id(address: str, ticket_id: str) -> str:
    return f"{address}#{ticket_id}"


def erase(
    store: Store, source_ids: Iterable[str], is_named: Callable[[dict[str, Any]], bool]
) -> None:
    """Drop these tickets' text, and that of any whose metadata is named, and read them no more."""
    doomed = set(source_ids)
    for feed in all_feeds(store):
        for key in feed.owed, feed.writes:
            held = (orjson.loads(v)["metadata"] for _, v in store.redis.hscan_iter(key, count=PAGE))
            doomed.update(metadata[SOURCE_ID] for metadata in held if is_named(metadata))
        start = source_id(feed.plan.address, "")
        ids = [name.removeprefix(start) for name in doomed if name.startswith(start)]
        for first in range(0, len(ids), PAGE):
            some, erased = ids[first : first + PAGE], Seen(is_erased=True)
            feed.apply(
                change(
                    ("HDEL", feed.owed, *some),
                    ("HDEL", feed.writes, *some),
                    *(("HSET", feed.seen, id_, erased) for id_ in some),
                    ("EXPIRE", feed.seen, PLACE_SECONDS),
                )
            )


def owed_tickets(feed: StoredFeed) -> Iterator[Owed]:
    return (ticket for page in feed.pages(feed.owed, Owed) for ticket in page.values())


def waiting_writes(feed: StoredFeed) -> Iterator[Write]:
    return (write for page in feed.pages(feed.writes, Write) for write in page.values())
