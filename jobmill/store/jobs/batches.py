"""Creating batches, reading and listing them, and steering them."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import orjson

from jobmill.errors import (
    ForbiddenError,
    InputError,
    JobmillError,
    NewerFormatError,
    NotFoundError,
    RedisFullError,
)
from jobmill.schemas.metadata import Metadata
from jobmill.schemas.records import BatchStatus, Priority, newer_format
from jobmill.store.connection import LONGEST_BLOCK_SECONDS, Store, decode_hash
from jobmill.store.ids import is_single, job_id, new_batch_id
from jobmill.store.jobs import overflow
from jobmill.store.jobs.erased_tickets import Screen
from jobmill.store.jobs.records import (
    PAGE,
    LostError,
    read_fields,
    read_many_fields,
    read_records,
)
from jobmill.store.jobs.spec import BatchSpec, StoredBatch, money_fields

Reuse = Literal["always", "unfinished", "never"]


def encode_input(known: dict[str, Any], body: bytes, digest: bytes = b"") -> bytes:
    """A job as it is stored: three lines, so that Lua needs to parse none.

    `known` starts the job's record however it ends, and holds at least its `id`. `body` is JSON
    for the handler. `digest` is the job's key in the cache, if it has one.
    """
    return b"%b\n%b\n%b" % (orjson.dumps(known), digest, body)


def decode_input(stored: bytes) -> tuple[dict[str, Any], bytes, str]:
    known, digest, body = stored.split(b"\n", 2)
    return orjson.loads(known), body, digest.decode()


def with_known(encoded: bytes, **more: Any) -> bytes:
    known, body, digest = decode_input(encoded)
    return encode_input(known | more, body, digest.encode())


def with_metadata(encoded: bytes, shared: Metadata) -> bytes:
    """Add its batch's metadata to a job's own, which wins."""
    if not shared:
        return encoded
    known, body, digest = decode_input(encoded)
    known["metadata"] = shared | known.get("metadata", {})
    return encode_input(known, body, digest.encode())


def open_batch(
    store: Store,
    spec: BatchSpec,
    identity: str | None = None,
    reuse: Reuse = "always",
) -> tuple[str, bool]:
    """Return the id of the batch with this identity, and whether it was there already."""
    args: dict[str, Any] = {
        "fields": spec.fields(),
        "identity": identity,
        "model": spec.model,
        "reuse": reuse,
    }
    args["codes"] = dict.fromkeys(spec.codes, True)
    outcome, batch_id = store.run_replicated(
        "open", {"batch": new_batch_id(), "providers": spec.providers, **args}
    )
    _raise_for(outcome, batch_id.decode())
    return batch_id.decode(), outcome == b"resumed"


def find_by_identity(store: Store, identity: str) -> str | None:
    found = store.redis.hget(store.keys.IDENTITY + identity, "latest")
    return found.decode() if found else None


def submit(
    store: Store,
    batch_id: str,
    first: int,
    inputs: Sequence[bytes],
    stored: Sequence[bytes] | None = None,
    *,
    seal: bool,
    digest: str | None = None,
    screen: Screen | None = None,
) -> None:
    """Store up to `PAGE` encoded inputs, the first of them at index `first`.

    `stored` has the stubs of those that wait in the archive, in their places.
    `digest` stands for the batch's inputs up to the last of these, and is kept with its total.
    """
    args = {"batch": batch_id, "first": first, "seal": seal, "digest": digest}
    outcome, total = _submit(store, args, inputs, stored or inputs, screen)
    _raise_for(outcome, batch_id)
    if outcome == b"sealed":
        raise JobmillError(f"Batch {batch_id} was cancelled while it was being submitted.")
    if outcome == b"gap":
        raise JobmillError(
            f"Redis has lost jobs of batch {batch_id}: it holds {total} of the {first} submitted. "
            "Submit the batch again, and see `jobmill doctor` about persistence."
        )


def submit_single(
    store: Store,
    single_id: str,
    spec: BatchSpec,
    encoded_input: bytes,
    digest: str | None = None,
    screen: Screen | None = None,
) -> None:
    """Store one job on its own, unless this id is taken already."""
    args = {"batch": single_id, "first": 0, "seal": True, "fields": [*spec.fields(), "single", "1"]}
    inputs = [encoded_input]
    outcome, _ = _submit(store, args | {"digest": digest}, inputs, inputs, screen)
    _raise_for(outcome, single_id)


def _submit(
    store: Store,
    args: dict[str, Any],
    inputs: Sequence[bytes],
    stored: Sequence[bytes],
    screen: Screen | None,
) -> Any:
    if screen:
        return screen.submit(args, inputs, stored)
    return store.run_replicated("submit", args, *stored)


def read_batch(store: Store, batch_id: str) -> StoredBatch:
    """From Redis, or else from the archive."""
    return StoredBatch.from_hash(batch_id, read_fields(store, batch_id))


def read_kept_batch(store: Store, batch_id: str) -> StoredBatch | None:
    """Only until its retention has passed, which is as long as its idempotency key names it."""
    if stored := decode_hash(store.redis.hgetall(store.keys.BATCH + batch_id)):
        return StoredBatch.from_hash(batch_id, stored)
    has_left_early = store.redis.zscore(store.keys.KEYED, batch_id) is not None
    return read_batch(store, batch_id) if has_left_early else None


def read_status(store: Store, batch_id: str) -> BatchStatus:
    return read_batch(store, batch_id).status()


def model_of(store: Store, batch_id: str) -> str | None:
    model = store.redis.hget(store.keys.BATCH + batch_id, "model")
    return model.decode() if model else None


def locate_job(store: Store, wanted_id: str) -> tuple[StoredBatch, int]:
    """The batch that a job belongs to, and its index there."""
    batch_id, _, suffix = wanted_id.partition(".")
    batch = read_batch(store, batch_id)
    index = int(suffix) if suffix.isdecimal() and len(suffix) < 12 else 0
    if job_id(batch_id, index) != wanted_id or index >= batch.counts.total:
        raise NotFoundError(
            f"No job has the id {wanted_id[:80]!r}. Those of a batch end in a dot and an index "
            "from 0."
        )
    return batch, index


def read_record(store: Store, batch_id: str, index: int) -> dict[str, Any] | None:
    return next(read_records(store, batch_id, index, index + 1))


def read_known_fields(store: Store, batch_id: str, total: int) -> Iterator[dict[str, Any]]:
    """Each job's record or, until it has one, the part of it that was known at the start."""
    for first in range(0, total, PAGE):
        stop = min(first + PAGE, total)
        # Inputs first: a job that ends between the two reads loses its input and gains a record.
        inputs = store.read_hash_values(store.keys.INPUTS + batch_id, range(first, stop))
        starts = [decode_input(stored)[0] if stored else None for stored in inputs]
        for start, record in zip(starts, read_records(store, batch_id, first, stop), strict=True):
            if known := record or start:
                yield known


def unfinished_ids(store: Store, most: int | None = None) -> list[str]:
    """Batches and single jobs, oldest first."""
    return [
        found.decode() for found in store.redis.zrange(store.keys.UNFINISHED, 0, (most or 0) - 1)
    ]


def all_ids(store: Store) -> list[str]:
    finished = [
        found.decode() for found, _ in store.redis.zscan_iter(store.keys.FINISHED, count=PAGE)
    ]
    return sorted({*unfinished_ids(store), *finished})


def count_unfinished(store: Store) -> int:
    return int(store.redis.zcard(store.keys.UNFINISHED))


def await_settling(store: Store, batch_id: str, seconds: float) -> None:
    """Block until the batch is finished or at rest in a pause, for a short while at most."""
    # Moving the list's one entry onto itself wakes every waiter and consumes nothing.
    key = store.keys.SETTLED + batch_id
    seconds = min(max(seconds, 0.01), LONGEST_BLOCK_SECONDS)
    try:
        store.redis.blmove(key, key, seconds)
    except RedisFullError:
        time.sleep(seconds)


def pause(
    store: Store, batch_id: str, code: str, message: str, by: Literal["admin", "owner", None] = None
) -> None:
    args = {"batch": batch_id, "code": code, "message": message, "by": by}
    _check_steered(store, store.run_replicated("pause", args), batch_id)


def resume(
    store: Store,
    batch_id: str,
    budget_usd: float | None = None,
    price: tuple[float, float] | None = None,
    priority: Priority | None = None,
    *,
    is_admin: bool = True,
) -> None:
    args: dict[str, Any] = {"batch": batch_id, "fields": money_fields(budget_usd, price)}
    args |= {"priority": priority} | {"is_admin": is_admin, "has_budget": budget_usd is not None}
    while (outcome := store.run_replicated("resume", args)) == b"more":
        pass
    if outcome == b"held":
        raise ForbiddenError(f"An admin has paused {batch_id}, so only an admin can resume it.")
    _check_steered(store, outcome, batch_id)


def change_model(store: Store, batch_id: str, model: str) -> None:
    """Only for a single job that hasn't run. It is resumed too."""
    _raise_for(store.run("resume", {"batch": batch_id, "fields": ["model", model]}), batch_id)


def submitted_jobs(store: Store, batch_id: str) -> Iterator[str]:
    """Those that its handlers have submitted, at any depth, and that are unfinished or failed.

    It goes on until no more appear.
    """
    seen: set[bytes] = set()
    while new := set(store.redis.sscan_iter(store.keys.SUBMITTED + batch_id, count=PAGE)) - seen:
        seen |= new
        yield from map(bytes.decode, sorted(new))


def cancel(store: Store, batch_id: str) -> None:
    """With the jobs that its handlers have submitted."""
    while (outcome := store.run_replicated("cancel", {"batch": batch_id})) == b"more":
        pass
    _check_steered(store, outcome, batch_id)
    for submitted in submitted_jobs(store, batch_id):
        store.run_replicated("cancel", {"batch": submitted})


def retry(store: Store, batch_id: str) -> int:
    """Run the failed jobs again, and return how many they are."""
    args = {"batch": batch_id, "request": secrets.token_hex(8)}
    while (reply := store.run_replicated("retry", args))[0] == b"more":
        pass
    _check_steered(store, reply[0], batch_id)
    if reply[0] in (b"missing", b"evicted") and read_batch(store, batch_id).counts.failed:
        raise InputError(
            f"The failed jobs of {batch_id} can't be retried, as their inputs have left Redis: "
            "past JOBMILL_RETENTION_DAYS, or because it was full. Submit them again."
        )
    if reply[0] == b"cancelling":
        raise InputError(f"Batch {batch_id} is being cancelled. Retry it once it has finished.")
    if reply[0] == b"session_deleted":
        raise InputError(
            f"The session of turn {batch_id} has been deleted, and a retry would bring it back. "
            "To start it anew, submit the turn again with `jobmill run`."
        )
    return int(reply[1])


def _check_steered(store: Store, outcome: bytes, batch_id: str) -> None:
    """One that only the archive has is finished, so there was nothing to do."""
    if outcome == b"missing":
        read_fields(store, batch_id)
    else:
        _raise_for(outcome, batch_id)


def _raise_for(outcome: bytes, batch_id: str) -> None:
    if outcome == b"newer_format":
        raise newer_format(f"Batch {batch_id}")
    if outcome == b"missing":
        raise LostError(batch_id)


class Backlog(NamedTuple):
    kind: str
    waiting: int
    running: int
    paused: int
    oldest_ms: int


def backlog(store: Store) -> Iterator[Backlog]:
    """Parts that add up to all unfinished jobs. Redis serves others between them."""
    for first in range(0, count_unfinished(store), PAGE):
        for kind, *counts in store.run("count_backlog", {"first": first, "last": first + PAGE - 1}):
            yield Backlog(kind.decode(), *counts)


def newest_batches(store: Store, start: int, most: int) -> list[str]:
    """Single jobs aren't listed."""
    return _newest(store, store.keys.BATCHES, start, most)


def newest_unfinished(store: Store, most: int) -> list[str]:
    return _newest(store, store.keys.UNFINISHED, 0, most)


def last_finished(store: Store, start: int, most: int) -> list[str]:
    """Batches and single jobs."""
    return _newest(store, store.keys.FINISHED, start, most)


def read_batches(store: Store, batch_ids: Sequence[str]) -> Iterator[StoredBatch]:
    """Those that Redis has and that this release can read, in one round trip."""
    for batch_id, fields in read_many_fields(store, batch_ids).items():
        with suppress(NewerFormatError):
            yield StoredBatch.from_hash(batch_id, fields)


def retries_of(store: Store, batch: StoredBatch, index: int) -> int:
    """How often `retry` has run this one job again."""
    if is_single(batch.id) or not batch.retries:
        return batch.retries
    return int(store.redis.hget(store.keys.RETRIES + batch.id, index) or 0)


def known_fields(store: Store, batch_id: str, index: int) -> dict[str, Any]:
    """How a job's record starts, for as long as Redis keeps its input."""
    stored = store.redis.hget(store.keys.INPUTS + batch_id, index)
    return decode_input(stored)[0] if stored else {}


def input_of(store: Store, batch_id: str, index: int) -> bytes:
    """A job's input as JSON, which is null unless the job may still run."""
    stored = store.redis.hget(store.keys.INPUTS + batch_id, index)
    body = decode_input(stored)[1] if stored else b"null"
    if not body.startswith(overflow.MARK):
        return body
    stub = overflow.Stub.of(batch_id, body)
    with suppress(OSError):
        return stub.body_in(overflow.read(store, stub.file)) or b"null"
    return b"null"


def input_text(store: Store, batch_id: str, index: int) -> str | None:
    """Its `text`, or else all of it."""
    if (given := orjson.loads(body := input_of(store, batch_id, index))) is None:
        return None
    text = given.get("text") if isinstance(given, dict) else given
    return text if isinstance(text, str) else body.decode()


def _newest(store: Store, index: str, start: int, most: int) -> list[str]:
    return [found.decode() for found in store.redis.zrevrange(index, start, start + most - 1)]
