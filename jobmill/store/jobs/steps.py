"""Reading and writing the steps that jobs record. `lua/lib/steps.lua` has their layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from jobmill.schemas.steps import Entry, Recorded, ToolStep, decode_step
from jobmill.sizes import pages
from jobmill.store.connection import Store
from jobmill.store.jobs.leases import Leases, Outcome

DECISION = ("status", "decided_at", "decided_by", "reason")


class Header(NamedTuple):
    steps: int
    writes: int
    failed_at: int
    has_agent: bool
    token: str
    forgiven_crashes: int


def decode_header(stored: bytes) -> Header:
    fields = orjson.loads(stored)
    failed_at, forgiven = fields.get("failed_at", 0), fields.get("forgiven", 0)
    return Header(
        fields["count"], fields["writes"], failed_at, fields["has_agent"], fields["token"], forgiven
    )


@dataclass(slots=True)
class StepWrite:
    token: str
    batch: str
    index: str
    serial: int
    """Counts the job's writes over all its attempts, from 1."""
    steps: Mapping[int, bytes]
    """Encoded, by number."""
    usage: Mapping[str, int]
    """Of this attempt so far, for the batch to count should the attempt die."""
    has_agent: bool

    def as_args(self) -> dict[str, Any]:
        names = ("token", "batch", "index", "serial", "usage", "has_agent")
        return {name: getattr(self, name) for name in names} | {"numbers": list(self.steps)}


def record(leases: Leases, writes: Sequence[StepWrite]) -> list[Outcome]:
    parts = pages(writes, len(writes), lambda write: sum(map(len, write.steps.values())))
    return [outcome for part in parts for outcome in _record(leases, part)]


def _record(leases: Leases, writes: Sequence[StepWrite]) -> list[Outcome]:
    def send(store: Store, some: list[StepWrite]) -> Any:
        args = {"worker": leases.worker, "writes": [write.as_args() for write in some]}
        steps = (step for write in some for step in write.steps.values())
        # A failover that lost the note of a tool call's start would let the tool run again unasked.
        run = store.run_replicated if any(write.has_agent for write in some) else store.run
        return run("record_steps", args, *steps)

    return leases.by_team(writes, send)


def read(store: Store, batch_id: str, index: str, header: Header) -> Recorded | None:
    """With the decisions made since. None if the job has ended since its header was read."""
    fields = [f"{index}:{number}" for number in range(header.steps)]
    stored = [step or b"" for step in store.read_hash_values(store.keys.STEPS + batch_id, fields)]
    if not all(stored):
        return None
    steps = [decode_step(step) for step in stored]
    for step in steps:
        if isinstance(step, ToolStep) and step.approval and step.approval["status"] == "pending":
            found = store.redis.hget(store.keys.APPROVALS + batch_id, step.approval["id"])
            approval = orjson.loads(found or "{}")
            step.approval |= {name: approval[name] for name in DECISION if name in approval}
    return Recorded(steps, header.failed_at, header.has_agent)


def count_so_far(store: Store, batch_id: str, index: int) -> int:
    stored = store.redis.hget(store.keys.STEPS + batch_id, index)
    return decode_header(stored).steps if stored else 0


def read_so_far(store: Store, batch_id: str, index: int) -> tuple[list[Entry], str | None]:
    """The entries of a job's steps, and the fencing token under which the last was written."""
    stored = store.redis.hget(store.keys.STEPS + batch_id, index)
    header = stored and decode_header(stored)
    if header and (recorded := read(store, batch_id, str(index), header)):
        return [entry for step in recorded.steps if (entry := step.entry())], header.token
    return [], None
