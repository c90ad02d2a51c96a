"""Notes of the tool calls that jobs have begun, which outlive the loss of Redis.

A call that can change something starts only once its note is in the archive. A note has hashes and
no text, and goes when its job's result is archived. The notes that a restore finds are *lost*
calls, and belong to the job that is submitted with the same id, or else with the same request.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import orjson

from jobmill.schemas.events import BATCH_FINISHED
from jobmill.schemas.steps import ToolStep, moment
from jobmill.sizes import pages
from jobmill.store.connection import Store, decode_hash
from jobmill.store.ids import Entry

KEPT_SECONDS = 90 * 86_400
"""For the notes of a job that failed, or that nobody submits again."""
PAGE = 500
LOST = "lost "

_ENDED_FOR_GOOD = "jobmill.job.succeeded", "jobmill.job.skipped", "jobmill.job.cancelled"
_SIGNS = b'"idempotency_key"', BATCH_FINISHED.encode()


@dataclass(slots=True)
class Note:
    token: str
    batch: str
    job: str
    request: str
    """A hash of what was submitted, by which the job is known again under another id."""
    key: str
    call: str

    @staticmethod
    def describe(step: ToolStep) -> str:
        noted = {"key": step.key, "run": step.run, "agent": step.agent, "tool": step.tool}
        noted |= {"idempotency_key": step.idempotency_key, "started_at": moment()}
        return orjson.dumps(noted).decode()


def note(store: Store, notes: Sequence[Note]) -> list[str]:
    """Returns the lasting keys that must reach the archive before these calls start."""
    keys = store.run("note_tool_calls", {"notes": notes, "seconds": KEPT_SECONDS})
    return list(dict.fromkeys(map(bytes.decode, keys)))


def take_lost(store: Store, job_id: str, request: str) -> list[ToolStep]:
    """The calls that this job, or one like it, had begun when Redis was lost. Oldest first."""
    fields = decode_hash(store.run("take_tool_calls", {"job": job_id, "request": request}))
    calls = (
        ToolStep(**orjson.loads(call), arguments="arguments that are lost", status="in_doubt")
        for name, call in fields.items()
        if name.startswith(LOST)
    )
    return sorted(calls, key=lambda call: call.started_at)


def forget_archived(store: Store, entries: Iterable[Entry]) -> None:
    """Call with events that the archive has. Hardly any need to be parsed."""
    has_calls, is_finish = _SIGNS
    likely = (it.event for it in entries if has_calls in it.event or is_finish in it.event)
    for page in pages(likely, PAGE, len):
        jobs, finished = [], []
        for stored in page:
            with suppress(ValueError, KeyError, TypeError):  # Another program's entry.
                event = orjson.loads(stored)
                if event["type"] in _ENDED_FOR_GOOD:
                    jobs.append(str(event["subject"]))
                elif event["type"] == BATCH_FINISHED:
                    finished.append(str(event["data"]["batch_id"]))
        while store.run("forget_tool_calls", {"jobs": jobs, "finished": finished}) == b"more":
            pass


def mark_as_lost(store: Store) -> None:
    """For a restore, once it has forgotten the batches that can't go on. It can be repeated."""
    keys = store.keys
    found = map(bytes.decode, store.redis.scan_iter(keys.TOOL_CALLS + "*", 10 * PAGE))
    for page in pages(found, PAGE, len):
        jobs = [key.removeprefix(keys.TOOL_CALLS) for key in page]
        store.run("lose_tool_calls", {"jobs": jobs, "mark": LOST, "seconds": KEPT_SECONDS})
