"""A schedule and its runs, as they are stored and shown."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

RunState = Literal["waiting", "starting", "running", "paused", "succeeded", "failed"]
Trouble = Literal["failed", "late", "quiet"]


class ScheduleRun(BaseModel):
    number: int
    state: RunState
    started_at: datetime | None = None
    finished_at: datetime | None = None
    batch_ids: list[str] = []
    new_inputs: int = Field(0, description="Those that were neither known nor cached.")
    cost_usd: float | None = Field(0, description="Null if it ended with a call of unknown price.")
    problem: str | None = Field(None, description="Why it failed, is paused or is tried again.")
    attempts: int = Field(0, description="At reading and submitting the input.")
    retry_at: datetime | None = None
    first_attempt: int = Field(1, description="The one that began the present submission.")

    @property
    def has_ended(self) -> bool:
        return self.state in ("succeeded", "failed")


class ScheduleSettings(BaseModel):
    """What was asked for, and by whom."""

    name: str
    cron: str
    timezone: str
    command: str
    arguments: dict[str, Any]
    listed_in: str | None = Field(None, description="The argument that lists its inputs, if any.")
    notify: list[str] = Field(description="The channels that are told of trouble.")
    monthly_budget_usd: float | None = Field(description="Null is the default.")
    quiet_hours: float | None
    owner: str | None = Field(description="The name of the API token that made it.")
    role: Literal["read", "submit", "admin"]
    made_over_http: bool = Field(description="Its runs can then do only what a request can.")


class Schedule(ScheduleSettings):
    id: str
    created_at: datetime
    next_run: datetime | None = Field(description="Null while it is paused.")
    is_asked: bool = Field(False, description="Someone has asked for a run, which hasn't begun.")
    is_owed: bool = Field(False, description="A run is to follow the one that was resumed.")
    runs: list[ScheduleRun] = Field([], description="The latest, the newest first.")
    month: str = ""
    spent_usd: float = Field(0, description="In that month.")
    last_input_at: datetime | None = None
    input_digest: str = Field("", description="Of the latest run's inputs.")
    longest_lull_hours: float = Field(0, description="Between two runs that had new input.")
    told: dict[Trouble, datetime] = Field({}, description="Its troubles, and when each was told.")
    failing_channels: list[str] = Field([], description="Those that a message can't be sent to.")

    @property
    def open_run(self) -> ScheduleRun | None:
        return self.runs[0] if self.runs and not self.runs[0].has_ended else None

    @property
    def next_number(self) -> int:
        return self.runs[0].number + 1 if self.runs else 1
