"""Reading, importing and deleting sessions, and lining turns up. A turn's commit is in leases."""

import secrets
from collections.abc import Iterator
from hashlib import sha256
from itertools import count
from typing import NamedTuple

import orjson

from jobmill.errors import InputError, NotFoundError
from jobmill.schemas.records import Problem, newer_format
from jobmill.schemas.sessions import (
    Session,
    SessionHead,
    SessionInfo,
    Turn,
    session_key,
)
from jobmill.store.connection import Store, decode_hash
from jobmill.store.jobs.batches import read_batch
from jobmill.store.jobs.spec import StoredBatch

UNSEEN_SECONDS = 30 * 86_400


def read_session(store: Store, session_id: str) -> Session:
    """The session as one commit left it, though more may follow while its pages are read."""
    key = session_key(session_id)
    while True:
        fields = decode_hash(store.redis.hgetall(store.keys.SESSION + key))
        head = SessionHead.from_hash(fields, session_id)
        if "turns" not in fields:
            raise _missing(store, session_id)
        history = list(read_turns(store, key, 0, head.turns))
        imported, turns = store.redis.hmget(store.keys.SESSION + key, "import", "turns")
        was_replaced = (imported or b"").decode() != fields.get("import", "")
        was_deleted = turns is None or int(turns) < head.turns
        if not (was_replaced or was_deleted):
            return Session(
                id=session_id,
                history_count=head.turns,
                updated_at=head.updated_at,
                state=head.state,
                memory=head.memory(),
                history=history,
            )


def write_session(store: Store, session: Session, *, replace: bool) -> bool:
    """False, with nothing changed, if the session exists and isn't to be replaced."""
    fields = [part for pair in session.head().to_hash().items() for part in pair]
    turns = (turn.model_dump_json() for turn in session.history)
    args = {"session": session_key(session.id), "request": secrets.token_hex(8), "replace": replace}
    outcome = store.run_replicated("import_session", args, str(len(fields)), *fields, *turns)
    if outcome == b"newer_format":
        raise newer_format(f"Session {session.id!r}")
    return bool(outcome == b"imported")


def delete_session(store: Store, session_id: str) -> None:
    key = session_key(session_id)
    # Asked apart from the script, whose replay would find nothing left.
    keys = store.keys
    parts = keys.SESSION, keys.SESSION_QUEUE, keys.SESSION_KEYS, keys.FAILED_TURNS
    if not store.redis.exists(*(part + key for part in parts)):
        raise _missing(store, session_id)
    delete_by_key(store, key, f"Session {session_id!r}")


def delete_by_key(store: Store, key: str, what: str = "A session") -> None:
    while (outcome := store.run_replicated("delete_session", {"session": key})) == b"more":
        pass
    if outcome == b"newer_format":
        raise newer_format(what)


def claim(store: Store, key: str, name: str) -> str | None:
    """The session's owner. A token that adds the first turn of a new one becomes that."""
    if not store.redis.exists(store.keys.SESSION + key, store.keys.SESSION_QUEUE + key):
        store.redis.hsetnx(store.keys.SESSION_KEYS + key, "owner", name)
    owner = store.redis.hget(store.keys.SESSION_KEYS + key, "owner")
    return owner.decode() if owner else None


def paused_turn(store: Store, key: str) -> StoredBatch | None:
    """The turn whose pause holds up the session. Here and below, `key` is the session's."""
    first = store.redis.lindex(store.keys.SESSION_QUEUE + key, 0)
    turn = read_batch(store, first.decode()) if first else None
    return turn if turn and turn.pause_reason else None


def pause_ahead_of(store: Store, turn: StoredBatch) -> Problem | None:
    """Why a turn can't start, if an earlier one of its session is paused."""
    if not turn.session or turn.running or turn.state != "running":
        return None
    ahead = paused_turn(store, turn.session)
    # If this turn has ended since, the paused one is behind it.
    if not (ahead and ahead.pause_reason) or read_batch(store, turn.id).state != "running":
        return None
    message = (
        f"It waits for an earlier turn of its session, which is paused. "
        f"{ahead.pause_reason.message} To go on, `jobmill resume {ahead.id}`, or to drop that "
        f"turn, `jobmill cancel {ahead.id}`."
    )
    return Problem(code="earlier_turn_paused", message=message)


def turn_ahead_of(store: Store, turn: StoredBatch) -> str | None:
    """The id of the first turn in line, if this one waits behind it."""
    if not turn.session or turn.running:
        return None
    first = store.redis.lindex(store.keys.SESSION_QUEUE + turn.session, 0)
    return first.decode() if first and first.decode() != turn.id else None


def unfinished_turns(store: Store, key: str) -> list[str]:
    return [job_id.decode() for job_id in store.redis.lrange(store.keys.SESSION_QUEUE + key, 0, -1)]


def unanswered_turns(store: Store, session_id: str) -> list[str]:
    """The ids of those that its history lacks: the unfinished and the failed, the latest first."""
    key = session_key(session_id)
    unfinished = unfinished_turns(store, key)[::-1]  # Read first, as a turn may fail meanwhile.
    failed = store.redis.zrevrange(store.keys.FAILED_TURNS + key, 0, -1)
    return list(dict.fromkeys([*unfinished, *map(bytes.decode, failed)]))


def find_unfinished_turn(store: Store, key: str, encoded_input: bytes) -> str | None:
    for job_id in unfinished_turns(store, key):
        if store.redis.hget(store.keys.INPUTS + job_id, 0) == encoded_input:
            return job_id
    return None


def job_for_key(store: Store, key: str, name: str, digest: str) -> str:
    """The job id that belongs to the idempotency key `name`, for as long as the session lasts."""
    unused = None
    while not (stored := store.redis.hget(store.keys.SESSION_KEYS + key, name)):
        unused = _unused_id(store, key, name)
        store.redis.hsetnx(store.keys.SESSION_KEYS + key, name, f"{unused} {digest}")
    job_id, first_digest = str(stored.decode()).split()
    if first_digest != digest:
        raise InputError(
            f"This key belongs to another turn of this session ({job_id}), with another text or "
            "agent. Nothing was added. Use a new key for a new turn."
        )
    if job_id != unused and not store.redis.exists(store.keys.BATCH + job_id):
        # Its job is past retention, or its producer died before submitting it.
        turns = read_turns(store, key, 0, store.redis.llen(store.keys.SESSION_TURNS + key))
        if number := next((n for n, turn in enumerate(turns, 1) if turn.job_id == job_id), None):
            raise InputError(
                f"This key is already turn {number} of this session, and its result has left "
                "Redis. Nothing was added. `jobmill session show` has the turn."
            )
    return job_id


def _unused_id(store: Store, key: str, name: str) -> str:
    """Made from the key, so that a turn's tools have the same keys even if Redis was lost.

    A session that was deleted and begun again gets other ids.
    """
    seed = f"{store.team} {key} {name} {store.redis.zscore(store.keys.DELETED_SESSIONS, key)}"
    made = (sha256(f"{seed} {life}".encode()).hexdigest() for life in count())
    ids = (f"j-{digest[:20]}" for digest in made)
    return next(it for it in ids if not store.redis.exists(store.keys.BATCH + it))


def read_turns(store: Store, key: str, start: int, stop: int) -> Iterator[Turn]:
    for stored in store.read_list_values(store.keys.SESSION_TURNS + key, start, stop):
        yield Turn.model_validate(orjson.loads(stored))


def newest_sessions(store: Store, start: int, most: int) -> list[SessionInfo | None]:
    """None stands for one that was deleted meanwhile."""
    found = store.run(
        "list_session", {}, *store.redis.zrevrange(store.keys.SESSIONS, start, start + most - 1)
    )
    return [
        name and SessionInfo(id=name, history_count=turns, updated_at=updated_at)
        for name, turns, updated_at in found
    ]


def session_head(store: Store, session_id: str) -> SessionHead:
    fields = decode_hash(store.redis.hgetall(store.keys.SESSION + session_key(session_id)))
    head = SessionHead.from_hash(fields, session_id)
    if "turns" not in fields:
        raise NotFoundError(f"No turn of a session {session_id!r} has succeeded yet.")
    return head


def session_turn(store: Store, session_id: str, number: int) -> Turn | None:
    """`number` counts from 1."""
    stored = store.redis.lindex(store.keys.SESSION_TURNS + session_key(session_id), number - 1)
    return Turn.model_validate(orjson.loads(stored)) if stored else None


def _missing(store: Store, session_id: str) -> NotFoundError:
    if store.redis.exists(store.keys.SESSION_QUEUE + session_key(session_id)):
        return NotFoundError(
            f"The first turn of session {session_id!r} hasn't finished. See `jobmill status`."
        )
    if failed := unanswered_turns(store, session_id):
        return NotFoundError(
            f"No turn of session {session_id!r} has succeeded. `jobmill status {failed[0]}` says "
            "why the latest failed."
        )
    return NotFoundError(f"There is no session {session_id!r}. `jobmill session list` shows them.")


class Waiter(NamedTuple):
    """A command that has submitted a turn and not yet shown it. A repeat takes the turn up."""

    request: str
    """A digest of what it submitted."""
    host: str
    pid: int


def note_unseen(store: Store, key: str, job_id: str, waiter: Waiter) -> None:
    store.redis.hset(store.keys.UNSEEN_TURNS + key, job_id, orjson.dumps(tuple(waiter)))
    store.redis.expire(store.keys.UNSEEN_TURNS + key, UNSEEN_SECONDS)


def forget_unseen(store: Store, key: str, job_id: str) -> None:
    store.redis.hdel(store.keys.UNSEEN_TURNS + key, job_id)


def unseen_turns(store: Store, key: str) -> Iterator[tuple[str, Waiter]]:
    for job_id, stored in decode_hash(store.redis.hgetall(store.keys.UNSEEN_TURNS + key)).items():
        yield job_id, Waiter(*orjson.loads(stored))


def last_written_ms(store: Store, key: str) -> float:
    return float(store.redis.zscore(store.keys.SESSIONS, key) or 0)
