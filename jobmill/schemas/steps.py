"""What a job records as it goes, and the timeline that shows it, from submission to commit."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict

from jobmill.schemas import descriptions
from jobmill.schemas.values import plain, shorten

SHOWN_CHARACTERS = 2000

Entry = dict[str, Any]
"""A step as a timeline shows it."""


def moment(seconds: float | None = None) -> str:
    when = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return when.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(slots=True, kw_only=True)
class Step:
    number: int = 0
    attempt: int = 0
    started_at: str = field(default_factory=moment)
    ended_at: str | None = None
    spent: dict[str, int] = field(default_factory=dict)
    """The job's usage counters, by how much they have risen since the step before."""

    def entry(self) -> Entry | None:
        return None

    def _entry(self, type: str, **own: Any) -> Entry:
        times = {"started_at": self.started_at, "ended_at": self.ended_at}
        return {"type": type, "attempt": self.attempt, **own, **times}


@dataclass(slots=True, kw_only=True)
class Attempt(Step):
    """One run of the job's handler, from a claim to a commit."""

    worker: str
    status: str = "started"
    """Then the job's own status, `awaiting_approval`, `handed_back` or `crashed`."""
    diverged: bool = False
    """It finished without some of the steps that earlier attempts had recorded."""
    approval_id: str | None = None
    """The approval that it stopped for."""

    def entry(self) -> Entry:
        return self._entry(
            "attempt",
            worker=self.worker,
            status=self.status,
            diverged=self.diverged,
            approval_id=self.approval_id,
        )


@dataclass(slots=True, kw_only=True)
class ModelCall(Step):
    key: str
    """A hash of the prompt."""
    model: str
    reply: str | None = None
    error: dict[str, str] | None = None
    """A code and a message."""
    error_class: str | None = None
    shows_reply: bool = False
    """Only an agent's replies are worth their room in the record."""

    def entry(self) -> Entry:
        return self._entry(
            "model_call",
            model=self.model,
            status="failed" if self.error else "succeeded",
            reply=shorten(self.reply, SHOWN_CHARACTERS)
            if self.reply and self.shows_reply
            else None,
            error=self.error,
            input_tokens=self.spent.get("input_tokens", 0),
            output_tokens=self.spent.get("output_tokens", 0),
        )


@dataclass(slots=True, kw_only=True)
class ClockReading(Step):
    """The time that an agent's code was told, which is `started_at`."""

    key: str
    """Names the agent's run."""


@dataclass(slots=True, kw_only=True)
class ToolStep(Step):
    """One try at a tool call."""

    call: int = 0
    """The number of the call's first try."""
    key: str
    """A hash of the agent, the tool and the arguments."""
    run: str
    """Names the agent's run, of which a job may have several."""
    agent: str
    tool: str
    arguments: Any
    """Shortened, as `shown` gives them."""
    idempotency_key: str
    status: Literal["not_run", "denied", "started", "in_doubt", "succeeded", "failed"] = "not_run"
    result: str | None = None
    """As JSON."""
    error: dict[str, str] | None = None
    """An exception's name as its code, and its message."""
    approval: dict[str, Any] | None = None
    """The id, cause, message and status of its approval, and who decided, when and why."""

    @property
    def has_run(self) -> bool:
        return self.status not in ("not_run", "denied")

    def entry(self) -> Entry:
        return self._entry(
            "tool_call",
            agent=self.agent,
            tool=self.tool,
            arguments=self.arguments,
            status=self.status,
            result=self.result and shown(self.result),
            error=self.error,
            approval=self.approval,
            idempotency_key=self.idempotency_key,
        )


_TYPES = {kind.__name__: kind for kind in (Attempt, ModelCall, ClockReading, ToolStep)}


@dataclass(slots=True)
class Recorded:
    """What a job's earlier attempts have left."""

    steps: list[Step] = field(default_factory=list)
    failed_at: int = 0
    """How many of them come from before the job last failed, and was retried."""
    has_agent: bool = False


def shown(json_text: str) -> Any:
    """The value, or if it is long, the start and end of its JSON."""
    if len(json_text) > SHOWN_CHARACTERS:
        return shorten(json_text, SHOWN_CHARACTERS)
    try:
        return plain(json.loads(json_text))
    except ValueError:
        return json_text


def encode_step(step: Step) -> bytes:
    """Three lines. Lua takes the first, which may be empty, for a timeline."""
    entry = step.entry()
    first = orjson.dumps(entry) if entry else b""
    return b"%b\n%b\n%b" % (first, type(step).__name__.encode(), orjson.dumps(step))


def decode_step(stored: bytes) -> Step:
    _, name, fields = stored.split(b"\n")
    step: Step = _TYPES[name.decode()](**orjson.loads(fields))
    return step


def tools_that_ran(timeline: list[Entry]) -> list[Entry]:
    """With those that may have."""
    calls = (entry for entry in timeline if entry["type"] == "tool_call")
    return [call for call in calls if call["status"] not in ("not_run", "denied")]


class TimelineEntry(BaseModel):
    """Each type adds fields of its own. A time is null if it is still to come, or wasn't kept."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=descriptions.are_read)

    type: Literal["submission", "wait", "attempt", "model_call", "tool_call", "approval", "commit"]
    status: str
    attempt: int | None = None
    """The number of the attempt that it is, or is part of."""
    started_at: datetime | None = None
    ended_at: datetime | None = None


class Timeline(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=descriptions.are_read)

    id: str
    kind: str
    input: str | None
    """A turn's text."""
    timeline: list[TimelineEntry]
    """In the order in which it happened."""
