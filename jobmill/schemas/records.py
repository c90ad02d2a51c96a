"""What jobs and batches look like from outside: results, statuses and workers."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from jobmill.errors import NewerFormatError
from jobmill.schemas.holdups import Holdup, SeenHoldup

FORMAT_VERSION = 1
"""Of what users' programs read too: records, events, exports and the archive's files."""
NANOS_PER_USD = 1_000_000_000
MICROS_PER_POINT = 1_000_000
LATENCY_BOUNDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)

JobStatus = Literal["succeeded", "failed", "skipped", "cancelled"]
BatchState = Literal["running", "paused", "cancelling", "finished"]
Priority = Literal["high", "normal", "low"]


def newer_format(what: str) -> NewerFormatError:
    return NewerFormatError(
        f"{what} was written by a later release of jobmill, and has been left untouched. "
        "Upgrade jobmill to open it."
    )


def check_format(version: int | str | None, what: str, known: int = FORMAT_VERSION) -> None:
    if int(version or 0) > known:
        raise newer_format(what)


class Problem(BaseModel):
    code: str
    message: str


class Usage(BaseModel):
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """Null when the model's price is unknown."""


class Result(BaseModel):
    """How one job ended. Each job kind adds fields of its own."""

    model_config = ConfigDict(extra="allow")

    id: str
    """The ticket's own id as text, or else its number from 1."""
    status: JobStatus
    """A job is skipped if it had nothing to do, as for a ticket without text."""
    summary: list[str] = []
    """At most three lines. Empty unless the job succeeded."""
    fields: dict[str, Any] = {}
    """The values of the fields that were asked for with a summary."""
    output: Any = None
    """The handler's value, for a kind of your own."""
    metadata: dict[str, Any] = {}
    """Your own data, as it was submitted."""
    error: Problem | None = None
    """Why it failed."""
    flags: list[str] = []
    """Doubts about a summary."""
    cached: bool = False
    """True if the result came from the cache."""
    erased: bool = False
    """True if an erasure has removed its text."""
    usage: Usage
    """That of its calls, with those that earlier attempts recorded."""
    attempts: int
    """1, plus the calls that were retried, plus the runs that were lost with a worker."""
    job_id: str
    """In a batch, that batch's id, a dot and the job's index from 0."""
    batch_id: str
    """A job that was submitted on its own has one id for both, which starts with `j-`."""
    kind: str
    model: str | None
    format_version: int


class Counts(BaseModel):
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    cancelled: int = 0
    cached: int = 0
    flagged: int = 0

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.skipped + self.cancelled

    @property
    def done(self) -> int:
        """What a person takes for progress: a cancelled job has ended, and wasn't done."""
        return self.ended - self.cancelled


class BatchStatus(BaseModel):
    """Where a batch, or a job that was submitted on its own, stands."""

    id: str
    kind: str
    name: str
    state: BatchState
    sealed: bool
    """Whether its producer has submitted the last job."""
    model: str | None
    prompt_version: str | None
    counts: Counts
    running: int
    at_provider: int
    """Jobs that wait for the provider's Batch API."""
    awaiting_approval: int = 0
    """Jobs that wait for a person to decide on a tool call."""
    usage: Usage
    budget_usd: float | None
    pause_reason: Problem | None
    """Why it is paused."""
    holdup: Holdup | None = None
    """What it waits for and until when, or else what limits its speed."""
    created_at: datetime
    finished_at: datetime | None
    paused_at: datetime | None = None
    """When its present pause began."""
    idle_seconds: float = 0
    """How long its earlier pauses lasted, with the time between a finish and a retry."""
    position: str | None
    """The position of its latest event in the result stream."""
    metadata: dict[str, Any] = {}
    priority: Priority = "normal"
    follow_up: str | None = None
    """The id of the job that `then` started, once this has finished."""
    notices: list[str] = []
    """What is worth knowing of how its jobs were answered, such as a setting that was left out."""
    submitted_by: str | None = None
    """The name of the API token that it came with."""


class KindInfo(BaseModel):
    """What a producer must know of a user's kind, whose code it may not have."""

    name: str
    input_schema: dict[str, Any]
    cache: bool
    version: str
    """A hash of its code."""


class Offer(BaseModel):
    """What a worker can run."""

    kinds: list[str]
    agents: list[str] = []
    scorers: list[str] = []
    targets: dict[str, str] = {}
    """The functions and URLs that its settings allow, each with a hash that tells a change."""
    sources: list[str] = []
    """The schemes of the sources that it has credentials for."""
    listed_sources: list[str] = []
    """The entries of its JOBMILL_SOURCES."""
    user_kinds: list[KindInfo] = []
    plugins_version: str = ""
    """A hash of the code of its plug-ins."""
    versions: dict[str, str] = {}
    """A hash of the user's code behind each kind and each need, such as "agent:refunds"."""
    routes: list[str] = []
    """The queues that it takes jobs from."""

    @property
    def plugins(self) -> set[str]:
        """Spelled as a batch's needs are."""
        groups = {"agent": self.agents, "scorer": self.scorers, "target": self.targets}
        return {f"{group}:{name}" for group, names in groups.items() for name in names}

    def code_for(self, kind: str, needs: Iterable[str]) -> str:
        """The version of the user's code that would run such a batch, as `claim.lua` writes it."""
        return "".join(self.versions.get(name, "") for name in (kind, *needs))

    def covers(self, kind: str, needs: Iterable[str] = ()) -> bool:
        return (kind in self.kinds or kind in self.routes) and self.plugins.issuperset(needs)


class WorkerStatus(Offer):
    """What a worker advertises. It holds no key."""

    id: str
    provider: str
    """Who sees the text, for people to read: "OpenAI", a server's address..."""
    provider_id: str = ""
    """A hash of the provider's address."""
    fallbacks: list[str] = []
    """Each as "MODEL at PROVIDER"."""
    model: str
    price: tuple[float, float] | None = None
    """Dollars for a million input tokens and for a million output tokens."""
    concurrency: int
    running: int = 0
    holdups: list[SeenHoldup] = []
    archive_problem: str | None = None
    channels: list[str] = []
    """Those that it can notify, each as "TEAM/NAME"."""
    counters: dict[str, int] = {}
    """Since it started: jobs, calls, retries, throttled, stale_commits, call_ms, and
    `calls_within:<seconds>`, a histogram of latency."""
