"""What a batch waits for and until when, or else what limits its speed."""

from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel

Value = str | int

# Where several apply, the first is given.
_STOPS = {
    "paused": "It is paused. {detail}",
    "no_worker": "No worker is alive for {kind} jobs.",
    "earlier_turn": "Waiting for an earlier turn of its session, {job_id}.",
    "throttled": "Waiting for the rate limit: {provider} answers 429 for {model}{until}.",
    "provider_failing": "Waiting for {provider}, where calls to {model} fail ({error}){until}.",
    "no_reply": "Waiting for {provider}: no reply from {model} for {seconds:,} s. Calls open: "
    "{calls:,}{until}.",
    "retrying": "Waiting to retry calls that failed at {provider} ({error}){until}.",
    "approval": "Waiting for approval: {jobs:,} of its jobs. See `jobmill approvals list`.",
    "provider_batch": "Waiting for the provider's Batch API: {jobs:,} of its jobs.",
    "deferred": "Waiting for jobs that were put off{until}.",
    "producer": "Waiting for its producer to submit more jobs.",
    "queued": "Waiting for a worker to have room.",
}
_LIMITS = {
    "budget": "Limited by its budget, which is nearly used up.",
    "request_limit": "Limited to {limit:,} requests a minute for {model}, by {source}.",
    "token_limit": "Limited to {limit:,} tokens a minute for {model}, by {source}.",
    "local_model": "{model} is at work on the CPU.",
    "concurrency": "Limited by JOBMILL_CONCURRENCY, which is {calls:,} a worker.",
    "worker_cpu": "Limited by a worker's CPU. More processes or workers would be faster.",
    "worker_memory": "Limited by a worker's memory, at {jobs:,} jobs.",
    "worker_files": "Limited by a worker's open files (ulimit -n), at {jobs:,} jobs.",
    "provider_capacity": "Limited by {provider}, which queues or fails beyond about {calls:,} "
    "calls at once to {model}.",
    "ramping_up": "Speeding up, now at {calls:,} calls at once to {model}.",
    "worker_jobs": "Limited to {jobs:,} jobs at once in a worker. More workers would be faster.",
}
_WORDING = _STOPS | _LIMITS
_UNTIL = {
    "throttled": ", and asks to wait until {}",
    "provider_failing": ", until {}",
    "no_reply": ", of which the first times out at {}",
}
_SOURCES = {"setting": "a setting", "provider": "the provider", "refusals": "the provider's 429s"}


class Holdup(BaseModel):
    """What a batch waits for, or else what limits its speed."""

    code: str
    message: str
    is_stopped: bool
    """False if jobs are ending, and this is only what keeps them from ending faster."""
    until: datetime | None = None
    pauses_at: datetime | None = None
    """When the batch will be paused, if the provider hasn't answered by then."""
    values: dict[str, Value] = {}
    """What the message is made of, for wording it in another language."""

    @classmethod
    def of(
        cls,
        code: str,
        until: datetime | None = None,
        pauses_at: datetime | None = None,
        **values: Value,
    ) -> Self:
        words = values | {
            "until": _UNTIL.get(code, ", until {}").format(_moment(until)) if until else "",
            "source": _SOURCES.get(str(values.get("source")), ""),
        }
        message = _WORDING[code].format_map(words)
        if pauses_at:
            message += f" Without an answer by {_moment(pauses_at)}, it pauses."
        stops = code in _STOPS
        return cls(
            code=code,
            message=message,
            is_stopped=stops,
            until=until,
            pauses_at=pauses_at,
            values=values,
        )

    @property
    def rank(self) -> int:
        """The lowest matters most. A later release's code comes last."""
        return list(_WORDING).index(self.code) if self.code in _WORDING else len(_WORDING)


class SeenHoldup(BaseModel):
    """As a worker advertises it."""

    holdup: Holdup
    batches: list[str] = []
    """Some of those that it holds up."""
    model: str | None = None
    """It also holds up this model's other batches. With no batch or model, it holds up all."""

    def concerns(self, batch_id: str, model: str | None) -> bool:
        if batch_id in self.batches:
            return True
        return self.model == model if self.model else not self.batches


def _moment(moment: datetime) -> str:
    day = "" if moment.date() == datetime.now(UTC).date() else "%Y-%m-%d "
    return moment.strftime(f"{day}%H:%M:%S UTC")
