"""Listing and deciding the tool calls that wait for a person. A commit makes the request."""

import re
from collections.abc import Iterator
from typing import Literal

import orjson

from jobmill.errors import InputError, NotFoundError
from jobmill.schemas.approvals import MAX_REASON_CHARACTERS, Approval
from jobmill.schemas.records import check_format, newer_format
from jobmill.schemas.sessions import MAX_ID_CHARACTERS, check_text
from jobmill.store.connection import Store

_ID = re.compile(r"(b-[0-9]{8}-[0-9a-f]+(?=\.)|j-[0-9a-f]+)(?:\.[0-9]+)?-[0-9a-f]{8}")


class AlreadyDecided(InputError):
    http_status, code = 409, "already_decided"

    def __init__(self, approval: Approval, reason: str | None) -> None:
        fate, at = f"was {approval.status}", approval.decided_at
        if approval.status == "expired":
            fate, at = "has expired", approval.expires_at
        by = f" by {approval.decided_by}" if approval.decided_by else ""
        super().__init__(
            f"{approval.id} {fate}{by} already, at {at:%Y-%m-%d %H:%M:%S} UTC. "
            f"The first decision stands{', and this reason was not passed on' if reason else ''}."
        )


def pending(store: Store, first: int = 0) -> Iterator[Approval]:
    """The one that expires soonest comes first."""
    ids = store.redis.zrangebyscore(
        store.keys.PENDING_APPROVALS, _unexpired(store), "+inf", first, -1
    )
    return _pending_among(store, ids)


def count_pending(store: Store) -> int:
    return int(store.redis.zcount(store.keys.PENDING_APPROVALS, _unexpired(store), "+inf"))


def pending_in(store: Store, batch_id: str, index: int | None = None) -> Approval | None:
    """What a job waits for. Without an index, the first job of the batch that waits."""
    low, high = ("-inf", "+inf") if index is None else (index, index)
    ids = store.redis.zrangebyscore(store.keys.AWAITING + batch_id, low, high, 0, 1)
    return next(_pending_among(store, ids), None)


def read(store: Store, approval_id: str) -> Approval:
    if stored := store.redis.hget(store.keys.APPROVALS + _batch_of(approval_id), approval_id):
        return _decode(stored)
    raise _missing(approval_id)


def decide(
    store: Store,
    approval_id: str,
    status: Literal["approved", "denied"],
    reason: str | None = None,
    decided_by: str | None = None,
) -> Approval:
    """Repeating the decision that stands changes nothing. Another, or another reason, raises."""
    _batch_of(approval_id)
    if reason:
        check_text("A reason", reason, MAX_REASON_CHARACTERS)
    if decided_by:
        check_text("A decider's name", decided_by, MAX_ID_CHARACTERS)
    decision = {"status": status, "reason": reason or None, "decided_by": decided_by or None}
    outcome, *stored = store.run_replicated(
        "decide_approval", {"approval": approval_id, **decision}
    )
    if outcome == b"newer_format":
        raise newer_format(f"Approval {approval_id}")
    if not stored:
        raise _missing(approval_id)
    approval = _decode(stored[0])
    if approval.status != status or (reason and reason != approval.reason):
        raise AlreadyDecided(approval, reason)
    return approval


def _unexpired(store: Store) -> str:
    return f"({round(store.now() * 1000)}"


def _pending_among(store: Store, ids: list[bytes]) -> Iterator[Approval]:
    for approval_id in map(bytes.decode, ids):
        stored = store.redis.hget(store.keys.APPROVALS + _batch_of(approval_id), approval_id)
        if stored and (approval := _decode(stored)).status == "pending":
            yield approval


def _decode(stored: bytes) -> Approval:
    fields = orjson.loads(stored)
    check_format(fields["format_version"], f"Approval {fields['id']}")
    return Approval.model_validate(fields)


def _batch_of(approval_id: str) -> str:
    if isinstance(approval_id, str) and (match := _ID.fullmatch(approval_id)):
        return match[1]
    raise _missing(approval_id)


def _missing(approval_id: object) -> NotFoundError:
    return NotFoundError(
        f"No approval has the id {approval_id!r:.100}. `jobmill approvals list` shows those that "
        "are pending."
    )
