"""The topic's events, and choosing among them. docs/schemas/ is generated from these models."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date as Day
from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from jobmill.errors import InputError
from jobmill.schemas.approvals import Approval
from jobmill.schemas.erasures import ErasedJobs
from jobmill.schemas.metadata import Conditions, as_conditions, meets
from jobmill.schemas.records import Counts, Result, Usage, check_format

JobEventType = Literal[
    "jobmill.job.succeeded", "jobmill.job.failed", "jobmill.job.skipped", "jobmill.job.cancelled"
]
BATCH_FINISHED = "jobmill.batch.finished"
TYPES: tuple[str, ...] = (*get_args(JobEventType), BATCH_FINISHED)
"""Those that a subscriber gets unless it names others."""
ApprovalEventType = Literal["jobmill.approval.requested", "jobmill.approval.decided"]
APPROVAL_TYPES: tuple[str, ...] = get_args(ApprovalEventType)
ERASURE_COMPLETED = "jobmill.erasure.completed"
TOPIC_ASSIGNED = "jobmill.topic.assigned"
ChangeReason = Literal["began", "doubled", "ended"]
ChangeEventType = Literal["jobmill.change.began", "jobmill.change.doubled", "jobmill.change.ended"]
SERIES_TYPES: tuple[str, ...] = (TOPIC_ASSIGNED, *get_args(ChangeEventType))
"""They come by the thousand, so the archive keeps those of one range in one file."""
OTHER_TYPES = (*APPROVAL_TYPES, ERASURE_COMPLETED, *SERIES_TYPES)
"""Their data has no `batch_id`, and the archive keeps them apart from the batches."""
READ_AGAIN = "read_again"
"""True in the record of a job that stands for an input which an earlier job has dealt with."""

Names = str | Iterable[str]


def _with_its_time(given: object) -> object:
    """pydantic would read an hour that begins at midnight as a day."""
    return datetime.fromisoformat(given) if isinstance(given, str) and "T" in given else given


DayOrHour = Annotated[Day | datetime, BeforeValidator(_with_its_time)]


class BatchFinished(BaseModel):
    """How a batch ended. One with a `threshold` also has `average_score` and `pass`."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    batch_id: str
    kind: str
    name: str
    model: str | None
    prompt_version: str | None
    created_at: datetime
    finished_at: datetime
    round: int = Field(description="Rises each time the batch is retried.")
    counts: Counts
    usage: Usage
    metadata: dict[str, Any] = {}
    threshold: float | None = None
    average_score: float | None = None
    passed: bool | None = Field(None, alias="pass")
    format_version: int


class _OfSeries(BaseModel):
    model_config = ConfigDict(extra="allow")

    series: str | None = None
    report_id: str | None = Field(None, description="As in /v1/reports/{id}.")
    job_id: str = Field(description="The report job's.")
    kind: str
    erased: bool = False
    format_version: int


class TicketTopic(_OfSeries):
    id: str | None = Field(None, description="The ticket's.")
    date: Day | None = None
    topic: str | None = Field(None, description="Null if it no longer fits any.")
    name: str | None = Field(None, description="The topic's.")
    previous_topic: str | None = None


class TrendChange(_OfSeries):
    """As in a report's `changes`."""

    name: str | None = None
    trend: str | None = None
    topics: list[str] = []
    since: DayOrHour | None = None
    count: int | None = None
    expected: float | None = None
    total: int | None = None
    total_expected: float | None = None
    customers: int | None = None


class Event(BaseModel):
    """A CloudEvent from the topic."""

    model_config = ConfigDict(extra="allow")

    specversion: Literal["1.0"]
    id: str = Field(description="The same on every delivery of this event.")
    source: str
    type: str
    subject: str = Field(description="The id of the job, batch or erasure.")
    time: datetime
    datacontenttype: Literal["application/json"]
    data: Result | BatchFinished | Approval | ErasedJobs | TicketTopic | TrendChange
    _position: str = ""

    @property
    def position(self) -> str:
        """Its place in the topic. As a subscription's `start`, it gives the events after it."""
        return self._position


class JobEvent(Event):
    """A job has ended. `data` is its record."""

    type: JobEventType
    data: Result


class BatchFinishedEvent(Event):
    """A batch's last job has ended."""

    type: Literal["jobmill.batch.finished"]
    data: BatchFinished


class ApprovalEvent(Event):
    """A tool call has begun to wait for a person, or has been decided."""

    type: ApprovalEventType
    data: Approval


class ErasureEvent(Event):
    """The text of some jobs is gone from Redis and from the archive."""

    type: Literal["jobmill.erasure.completed"]
    data: ErasedJobs


class TopicEvent(Event):
    """A report has given a ticket a topic, or another than it had."""

    type: Literal["jobmill.topic.assigned"]
    data: TicketTopic


class ChangeEvent(Event):
    """A report has found a change, or found that it has doubled or ended."""

    type: ChangeEventType
    data: TrendChange


_SHAPES: dict[str, type[Event]] = {
    TOPIC_ASSIGNED: TopicEvent,
    **dict.fromkeys(get_args(ChangeEventType), ChangeEvent),
    **dict.fromkeys(APPROVAL_TYPES, ApprovalEvent),
    ERASURE_COMPLETED: ErasureEvent,
}


def batch_of(event: Mapping[str, Any]) -> Any:
    if event["type"] in OTHER_TYPES:
        return str(event["subject"]).partition(".")[0]
    return event["data"]["batch_id"]


def as_event(position: str, raw: dict[str, Any]) -> Event:
    check_format(raw["data"].get("format_version"), f"Event {position}")
    shape: type[Event] = JobEvent if "job_id" in raw["data"] else BatchFinishedEvent
    event = _SHAPES.get(raw["type"], shape).model_validate(raw)
    event._position = position
    return event


@dataclass(frozen=True)
class EventFilter:
    """An event must fit each part, and fits an empty part. `OTHER_TYPES` must be named."""

    kinds: frozenset[str] = frozenset()
    batches: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    metadata: Conditions = frozenset()

    @classmethod
    def of(
        cls,
        kinds: Names = (),
        batches: Names = (),
        types: Names = (),
        metadata: Mapping[str, Any] | Iterable[str] = (),
    ) -> Self:
        """A text may list several, with commas. A type may be cut short: `failed`, `job`."""
        return cls(
            _checked(kinds, r"[\w-]{1,100}", "the name of a job kind"),
            _checked(batches, r"b-\d{8}-[0-9a-f]+|j-[0-9a-f]+", "the id of a batch or single job"),
            frozenset(full for name in _split(types) for full in _types_called(name)),
            as_conditions(metadata),
        )

    def __str__(self) -> str:
        parts = {"kind": self.kinds, "batch": self.batches, "type": self.types}
        words = [f"{part}={','.join(sorted(v))}" for part, v in parts.items() if v]
        return " ".join(words + [f"{key!r}={value!r}" for key, value in sorted(self.metadata)])

    def parse(self, stored: bytes) -> dict[str, Any] | None:
        """The event, unless it doesn't fit or is something that another program wrote."""
        try:
            event: dict[str, Any] = orjson.loads(stored)
            data = event["data"]
            if event["type"] == ERASURE_COMPLETED:  # It may concern any kind, batch or metadata.
                return event if ERASURE_COMPLETED in self.types and "job_ids" in data else None
            values = event["id"], event["type"], data["kind"], batch_of(event)
        except (ValueError, KeyError, TypeError):
            return None
        if not all(isinstance(value, str) for value in values):
            return None
        if not self.types and event["type"] in OTHER_TYPES:
            return None
        if data.get(READ_AGAIN) and not self.batches:
            return None
        if self.metadata and not meets(data.get("metadata"), self.metadata):
            return None
        parts = zip(values[1:], (self.types, self.kinds, self.batches), strict=True)
        return event if all(value in wanted for value, wanted in parts if wanted) else None


def _split(names: Names) -> list[str]:
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in given):
        raise InputError("A filter is a text or a list of texts. For a batch, pass its `id`.")
    return [part.strip() for name in given for part in name.split(",")]


def _checked(names: Names, pattern: str, what: str) -> frozenset[str]:
    found = _split(names)
    for name in found:
        if not re.fullmatch(pattern, name):
            raise InputError(f"Can't filter by {name[:80]!r}. Give {what}.")
    return frozenset(found)


def _types_called(name: str) -> list[str]:
    for family in (TYPES, OTHER_TYPES):
        if found := [full for full in family if f".{name.removesuffix('.*')}." in f".{full}."]:
            return found
    choices = ", ".join(full.removeprefix("jobmill.") for full in TYPES + OTHER_TYPES)
    raise InputError(f"There is no event type {name[:80]!r}. Choose from {choices}.")
