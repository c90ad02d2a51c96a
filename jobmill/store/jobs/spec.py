"""A batch, typed: what it is submitted with, and what its hash in Redis adds."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self, cast

import orjson

from jobmill.schemas.metadata import Metadata
from jobmill.schemas.records import (
    MICROS_PER_POINT,
    NANOS_PER_USD,
    BatchState,
    BatchStatus,
    Counts,
    Priority,
    Problem,
    Usage,
    check_format,
)
from jobmill.store.keys import STORE_FORMAT

NOTICE = "notice:"
"""Starts the name of a batch's counter of jobs to which the sentence after it applies."""
FIGURE = "figure:"
"""Starts the name of the sum, in millionths, of a figure of its jobs."""


@dataclass(frozen=True)
class Goal:
    """The least mean of a figure of a batch's jobs. The batch's final event says if it was met."""

    figure: str
    at_least: float
    names: Sequence[str]
    """Of three fields of the event: `at_least`, the mean, and whether all jobs ran and met it."""
    margins: Sequence[str] = ()
    """More figures. The goal is met only if the sum of each is 0 or more."""


@dataclass(frozen=True, kw_only=True)
class BatchSpec:
    """What a batch's jobs share."""

    kind: str
    options: str = "null"
    """JSON, which the kind's handler is given."""
    needs: Sequence[str] = ()
    """The plug-ins that a worker must have, such as "agent:refunds"."""
    needs_model: bool = True
    """If false, waiting for it fetches no local model."""
    skips: bool = False
    """A job whose known fields begin with `"skip": true` ends as it is stored, with no worker."""
    name: str = ""
    model: str | None = None
    """If None, the first worker to claim a job fixes it."""
    providers: Sequence[str] = ()
    """The ids of those that may answer. A batch with another's answers isn't resumed."""
    codes: Sequence[str] = ()
    """The versions of the user's code that would run it. One that another has run isn't resumed."""
    prompt_version: str | None = None
    without_wording: Callable[[str], str] | None = None
    """If `options` hold jobmill's words for a prompt, this leaves only what the user asked for."""
    cache: Literal["use", "refresh"] | None = None
    goal: Goal | None = None
    copy_of: str | None = None
    """The batch whose text its jobs hold, and with which they are erased."""
    session: str | None = None
    """A session's key. The jobs that share one run one at a time, in order."""
    budget_usd: float | None = None
    price: tuple[float, float] | None = None
    provider_batch: bool = False
    sources: Sequence[str] = ()
    """The files that it was read from, which a later `--out` mustn't replace."""
    reading: str | None = None
    """JSON: how a command read them, for a later `--keep-columns`."""
    metadata: Metadata = field(default_factory=dict)
    priority: Priority = "normal"
    follow_ups: str | None = None
    """The jobs to start when it finishes, from `encode_follow_ups`."""
    request_digest: str | None = None
    """Of the request that its idempotency key came with."""
    submitted_by: str | None = None
    """The name of an API token."""
    trace_context: str | None = None
    """JSON: the W3C headers of its submission's span."""

    @property
    def route(self) -> str:
        return route_for(self.kind, *self.needs[:1])

    def asked(self, options: str) -> str:
        """What tells these options, of its kind, from those of another request."""
        return self.without_wording(options) if self.without_wording else options

    def fields(self) -> list[str]:
        return hash_fields(
            kind=self.kind,
            options=self.options,
            route=self.route if self.needs else None,
            needs=" ".join(self.needs) or None,
            no_model=None if self.needs_model else 1,
            skips=1 if self.skips else None,
            name=self.name,
            model=self.model,
            prompt_version=self.prompt_version,
            cache=self.cache,
            goal=self.goal and orjson.dumps(self.goal).decode(),
            copy_of=self.copy_of,
            session=self.session,
            provider_batch=1 if self.provider_batch else None,
            sources=json.dumps(self.sources) if self.sources else None,
            reading=self.reading,
            metadata=orjson.dumps(self.metadata).decode() if self.metadata else None,
            priority=None if self.priority == "normal" else self.priority,
            follow_ups=self.follow_ups,
            request_digest=self.request_digest,
            submitted_by=self.submitted_by,
            trace_context=self.trace_context,
        ) + money_fields(self.budget_usd, self.price)


@dataclass(frozen=True, kw_only=True)
class StoredBatch(BatchSpec):
    """A batch, or a single job, as it stood when it was read."""

    id: str
    state: BatchState
    is_sealed: bool
    was_cancelled: bool
    is_erased: bool
    has_mixed_code: bool
    """Several versions of the user's code have taken its jobs."""
    retries: int
    """How often its failed jobs have been run again."""
    has_used_batch_api: bool
    """Some of its jobs may be there still, even if `provider_batch` has been turned off."""
    inputs_digest: str | None
    counts: Counts
    running: int
    at_provider: int
    awaiting_approval: int
    usage: Usage
    figures: dict[str, float]
    """The sum of each, over its jobs."""
    pause_reason: Problem | None
    created_ms: int
    finished_ms: int | None
    paused_ms: int | None
    idle_ms: int
    position: str | None
    follow_up_id: str | None
    notice_id: str | None
    depth: int
    """How many handlers' submissions lie between it and a producer's."""
    notices: list[str]

    @classmethod
    def from_hash(cls, batch_id: str, stored: Mapping[str, str]) -> Self:
        check_format(stored.get("format_version"), f"Batch {batch_id}", STORE_FORMAT)

        def number(name: str) -> int:
            return int(stored.get(name, 0))

        return cls(
            id=batch_id,
            kind=stored["kind"],
            options=stored["options"],
            needs=stored.get("needs", "").split(),
            needs_model="no_model" not in stored,
            name=stored["name"],
            model=stored.get("model"),
            prompt_version=stored.get("prompt_version"),
            cache=cast(Any, stored.get("cache")),
            goal=Goal(**orjson.loads(stored["goal"])) if "goal" in stored else None,
            session=stored.get("session"),
            budget_usd=number("budget") / NANOS_PER_USD if "budget" in stored else None,
            price=tuple(orjson.loads(stored["price"])) if "price" in stored else None,
            provider_batch=stored.get("provider_batch") == "1",
            sources=json.loads(stored["sources"]) if "sources" in stored else (),
            reading=stored.get("reading"),
            metadata=orjson.loads(stored.get("metadata", "{}")),
            priority=cast(Priority, stored.get("priority", "normal")),
            follow_ups=stored.get("follow_ups"),
            request_digest=stored.get("request_digest"),
            submitted_by=stored.get("submitted_by"),
            trace_context=stored.get("trace_context"),
            state=cast(BatchState, stored["state"]),
            is_sealed="sealed" in stored,
            was_cancelled="was_cancelled" in stored,
            has_mixed_code=stored.get("code") == "mixed",
            is_erased="erased" in stored,
            retries=number("round"),
            has_used_batch_api="provider_batch" in stored,
            inputs_digest=stored.get("digest"),
            counts=Counts.model_validate(stored),
            running=number("running"),
            at_provider=number("at_provider"),
            awaiting_approval=number("awaiting"),
            usage=Usage(
                input_tokens=number("input_tokens"),
                output_tokens=number("output_tokens"),
                cost_usd=None if number("unpriced") else number("cost_nanos") / NANOS_PER_USD,
            ),
            figures={
                name.removeprefix(FIGURE): int(total) / MICROS_PER_POINT
                for name, total in stored.items()
                if name.startswith(FIGURE)
            },
            pause_reason=(
                Problem(code=stored["pause_code"], message=_pause_message(stored))
                if stored["state"] == "paused"
                else None
            ),
            created_ms=number("created_at"),
            finished_ms=number("finished_at") or None,
            paused_ms=number("paused_at") or None,
            idle_ms=number("idle_ms"),
            position=stored.get("last_position"),
            follow_up_id=stored.get("follow_up_id"),
            notice_id=stored.get("notice_id"),
            depth=number("depth"),
            notices=sorted(
                f"{name.removeprefix(NOTICE)} ({int(jobs):,} job{'s' * (jobs != '1')})."
                for name, jobs in stored.items()
                if name.startswith(NOTICE)
            ),
        )

    def mean(self, figure: str) -> float | None:
        """Over the jobs that have succeeded, if any has."""
        return (
            self.figures.get(figure, 0) / self.counts.succeeded if self.counts.succeeded else None
        )

    def status(self) -> BatchStatus:
        return BatchStatus(
            id=self.id,
            kind=self.kind,
            name=self.name,
            state=self.state,
            sealed=self.is_sealed,
            model=self.model if self.needs_model else None,
            prompt_version=self.prompt_version,
            counts=self.counts,
            running=self.running,
            at_provider=self.at_provider,
            awaiting_approval=self.awaiting_approval,
            usage=self.usage,
            budget_usd=self.budget_usd,
            pause_reason=self.pause_reason,
            created_at=_moment(self.created_ms),
            finished_at=_moment(self.finished_ms) if self.finished_ms else None,
            paused_at=_moment(self.paused_ms) if self.paused_ms else None,
            idle_seconds=self.idle_ms / 1000,
            position=self.position,
            metadata=self.metadata,
            priority=self.priority,
            follow_up=self.follow_up_id,
            notices=self.notices,
            submitted_by=self.submitted_by,
        )


def route_for(kind: str, *first_need: str) -> str:
    """Names a queue. Only workers that have the kind, and the plug-in if any, listen to it."""
    return "+".join([kind, *first_need])


def encode_follow_ups(then: BatchSpec | None, notice: BatchSpec | None = None) -> str | None:
    """`then` is dropped if the batch is cancelled. `notice` runs however it finishes."""
    follow_ups = [
        {"fields": spec.fields(), "is_notice": spec is notice} for spec in (then, notice) if spec
    ]
    return orjson.dumps(follow_ups).decode() if follow_ups else None


def follow_up_fields(spec: BatchSpec) -> dict[str, str]:
    """Of the first job that follows it, as that job's hash will have them."""
    fields = orjson.loads(spec.follow_ups)[0]["fields"] if spec.follow_ups else []
    return dict(zip(fields[::2], fields[1::2], strict=True))


def money_fields(budget_usd: float | None, price: tuple[float, float] | None) -> list[str]:
    return hash_fields(
        budget=None if budget_usd is None else round(budget_usd * NANOS_PER_USD),
        price=price and orjson.dumps(price).decode(),
    )


def hash_fields(**fields: object) -> list[str]:
    """Names and values in turn, without those that are None."""
    return [str(part) for pair in fields.items() if pair[1] is not None for part in pair]


def _pause_message(stored: Mapping[str, str]) -> str:
    """A batch's own cost doesn't show all that has used up its budget."""
    others = int(stored.get("others_nanos", 0)) if stored["pause_code"] == "budget_reached" else 0
    spent = f" The jobs that it has led to have spent ${others / NANOS_PER_USD:,.4f} of it."
    return stored["pause_message"] + (spent if others else "")


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
