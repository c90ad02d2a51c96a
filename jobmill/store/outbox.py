"""Messages that wait for a worker to send them. None holds a channel's URL or a job's result."""

import hashlib
import secrets
from collections.abc import Iterator
from math import inf
from typing import Literal

from pydantic import BaseModel

from jobmill.store.connection import Store
from jobmill.store.lease import Lease

KEPT_SECONDS = 2 * 86_400
"""A message is tried for so long."""
SENT_SECONDS = 400 * 86_400
"""The id of one that was sent is remembered for so long, since a report may be made again."""
REWORD_SECONDS = 10
MOST_LISTED = 200

Fate = Literal["sent", "dropped", "given_up"]
_ENDED: dict[bytes | None, Fate] = {b"": "sent", b"dropped": "dropped", None: "given_up"}
"""By what is stored in a message's place."""


class Letter(BaseModel):
    id: str = ""
    channel: str = ""
    title: str = ""
    body: str = ""
    job_id: str | None = None
    """Its kind's view words the message as it is sent, so an erasure has nothing to find here."""
    detail: str = ""
    """For that view, or what has happened to the schedule."""
    schedule: str | None = None
    posted_at: float = 0
    sent_to: list[str] = []
    failures: int = 0


def post(store: Store, occasion: str, channel: str, letter: Letter) -> bool:
    """A channel gets one message for an occasion. Returns whether that has yet to be sent."""
    id_ = hashlib.sha256(f"{occasion}\n{channel}".encode()).hexdigest()[:32]
    letter = letter.model_copy(update={"id": id_, "channel": channel, "posted_at": store.now()})
    args = {"id": id_, "ms": KEPT_SECONDS * 1000, "listed": MOST_LISTED}
    entry = letter.model_dump_json(exclude={"body"})  # An error in a body may quote a ticket.
    return bool(store.run_replicated("post_message", args, letter.model_dump_json(), entry))


def posted(store: Store) -> list[tuple[Letter, Fate | None]]:
    """The latest first, each with what became of it. Only one that still waits has its body."""
    entries, oldest = store.redis.lrange(store.keys.POSTED, 0, -1), store.now() - SENT_SECONDS
    letters: dict[str, Letter] = {}
    for letter in map(Letter.model_validate_json, entries):
        if letter.posted_at > oldest:
            letters.setdefault(letter.id, letter)  # One that was given up can be posted again.
    stored = store.redis.mget([store.keys.MESSAGE + id_ for id_ in letters]) if letters else []
    return [
        (letter, _ENDED[now]) if now in _ENDED else (Letter.model_validate_json(now), None)
        for letter, now in zip(letters.values(), stored, strict=True)
    ]


def waiting(store: Store, due_by: float = inf) -> Iterator[Letter]:
    """The one that has been due for longest comes first."""
    for id_ in store.redis.zrangebyscore(store.keys.OUTBOX, 0, due_by):
        if letter := read(store, id_.decode(), due_by):
            yield letter


def read(store: Store, id_: str, due_by: float) -> Letter | None:
    """None if it has been sent, put off or given up."""
    due, stored = store.read_together(
        [("ZSCORE", store.keys.OUTBOX, id_), ("GET", store.keys.MESSAGE + id_)]
    )
    if stored in _ENDED:
        store.redis.zrem(store.keys.OUTBOX, id_)
        return None
    return Letter.model_validate_json(stored) if due and float(due) <= due_by else None


def note(store: Store, letter: Letter) -> None:
    store.redis.set(store.keys.MESSAGE + letter.id, letter.model_dump_json(), xx=True, keepttl=True)


def reword(store: Store, letter: Letter, body: str) -> None:
    """Between two attempts, since an attempt stores the message as it has read it."""
    lease = Lease(store, store.keys.SENDER + letter.id, secrets.token_hex(8), REWORD_SECONDS)
    lease.wait()
    if found := read(store, letter.id, inf):
        note(store, found.model_copy(update={"body": body}))
    lease.release()


def try_in(store: Store, letter: Letter, seconds: float) -> None:
    store.redis.zadd(store.keys.OUTBOX, {letter.id: store.now() + seconds}, xx=True)


def close(store: Store, letter: Letter, *, was_sent: bool) -> None:
    mark = "" if was_sent else "dropped"
    store.redis.set(store.keys.MESSAGE + letter.id, mark, xx=True, ex=SENT_SECONDS)
    store.redis.zrem(store.keys.OUTBOX, letter.id)
