"""Operations on batches and single jobs: find them, list them, and steer them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, create_model
from pydantic.fields import FieldInfo

from jobmill.errors import NewerFormatError, NotFoundError
from jobmill.kinds.catalog import BUILT_IN
from jobmill.producers.backend import Backend, Face, check_budget
from jobmill.producers.handles import Batch, Job, has_settled, view_of
from jobmill.producers.operation import MOST_EXAMINED, Flag, Http, Listing, Operation
from jobmill.schemas.approvals import Approval
from jobmill.schemas.callers import Role
from jobmill.schemas.holdups import Holdup
from jobmill.schemas.kinds import resolved
from jobmill.schemas.metadata import as_conditions, meets
from jobmill.schemas.records import BatchStatus, Problem, Result, WorkerStatus
from jobmill.schemas.steps import Timeline
from jobmill.store import fleet, sessions
from jobmill.store.ids import is_single
from jobmill.store.jobs import approvals, batches
from jobmill.store.jobs.spec import StoredBatch
from jobmill.store.overview import explained, holdup_of

Budget = Annotated[
    float | None,
    AfterValidator(check_budget),
    Flag("USD"),
    Field(description="Pause before the cost can pass this many dollars, across all workers."),
]


class ListedBatch(BatchStatus, extra="allow"):
    """With the `facts` of its view."""

    was_cancelled: bool
    retries: int = Field(description="How often its failed jobs have been run again.")

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        schema = handler(core_schema)
        facts = kinds_facts().model_json_schema()["properties"]
        handler.resolve_ref_schema(schema)["properties"].update(facts)
        return schema


class JobView(BaseModel):
    id: str
    kind: str
    state: Literal["pending", "paused", "finished"]
    created_at: datetime
    finished_at: datetime | None = Field(default=None, description="Of a single job.")
    retries: int = Field(default=0, description="How often it was run again after failing.")
    submitted_by: str | None = None
    pause_reason: Problem | None
    holdup: Holdup | None = Field(
        default=None, description="What it, or its batch, is waiting for."
    )
    result: Result | None
    follow_up: str | None = Field(default=None, description="The job that `then` started.")
    approval: Approval | None = Field(
        default=None, description="The tool call that it is waiting on."
    )


class JobInput(BaseModel):
    id: str | None = Field(description="The caller's own id for it.")
    input: str | None = Field(description="Its text, or else its JSON.")


class Retried(BaseModel):
    retried: int


class OnBatch(Operation):
    role = Role.READ

    batch_id: Annotated[str, Flag("BATCH")] = Field(kw_only=False)

    def batch(self, backend: Backend) -> Batch:
        return view_of(backend, self.batch_id).batch()


class GetBatch(OnBatch):
    """A batch's state, counts and cost. In Python, a handle on it."""

    route = "GET /batches/{batch_id}"
    is_settled = has_settled

    def run(self, backend: Backend) -> Batch:
        return self.batch(backend)

    def reply(self, backend: Backend, result: Batch) -> ListedBatch:
        return listed(backend, batches.read_batch(backend.store, result.id))


class ListBatches(Listing, extra="allow"):
    """Batches, newest first."""

    route = "GET /batches"
    name_of_items = "batches"

    kind: str | None = None
    """Only batches of this kind."""
    metadata: list[str] = Field(default=[], max_length=20)
    """Only with this metadata, each as KEY=VALUE."""

    @classmethod
    def options(cls, face: Face) -> dict[str, FieldInfo]:
        facts = kinds_facts().model_fields.items()
        return super().options(face) | {name: it for name, it in facts if it.annotation is bool}

    def items(self, backend: Backend, start: int) -> Iterator[ListedBatch | None]:
        conditions, workers = as_conditions(self.metadata), fleet.live_workers(backend.store)
        facts = [name for name, value in self if value is True]
        for batch_id in batches.newest_batches(backend.store, start, MOST_EXAMINED + 1):
            found = None
            with suppress(NotFoundError, NewerFormatError):
                batch = batches.read_batch(backend.store, batch_id)
                if self.kind in (None, batch.kind) and meets(batch.metadata, conditions):
                    found = listed(backend, batch, workers)
            yield found if all(getattr(found, fact, False) for fact in facts) else None


class _Steering(OnBatch):
    role = Role.SUBMIT  # The handle checks whose it is.

    def steer(self, batch: Batch) -> None:
        raise NotImplementedError

    def run(self, backend: Backend) -> BatchStatus:
        self.steer(batch := self.batch(backend))
        return batch.status()


class PauseBatch(_Steering):
    """Start no more of a batch's jobs. Calls in flight finish."""

    route = "POST /batches/{batch_id}/pause"

    def steer(self, batch: Batch) -> None:
        batch.pause()


class ResumeBatch(_Steering):
    """Let a paused batch go on."""

    route = "POST /batches/{batch_id}/resume"

    budget: Annotated[Budget, Http(in_query=True)] = None

    def steer(self, batch: Batch) -> None:
        batch.resume(budget=self.budget)


class CancelBatch(_Steering):
    """End a batch's jobs that haven't started as cancelled, for good. Calls in flight finish."""

    route = "POST /batches/{batch_id}/cancel"

    def steer(self, batch: Batch) -> None:
        batch.cancel()


class RetryBatch(OnBatch):
    """Run a batch's failed jobs again."""

    role = Role.SUBMIT
    route = "POST /batches/{batch_id}/retry"

    def run(self, backend: Backend) -> Retried:
        return Retried(retried=self.batch(backend).retry())


class OnJob(Operation):
    role = Role.READ

    job_id: str = Field(kw_only=False)


class GetJob(OnJob):
    """A job, single or of a batch, with its result once it has ended. In Python, a handle on it."""

    route = "GET /jobs/{job_id}"

    @staticmethod
    def is_settled(job: JobView) -> bool:
        return job.state != "pending"

    def run(self, backend: Backend) -> Job:
        return view_of(backend, batches.locate_job(backend.store, self.job_id)[0]).job(self.job_id)

    def reply(self, backend: Backend, result: Job) -> JobView:
        return read_job(backend, result.id)


class GetTimeline(OnJob):
    """What has happened to a job of any kind, from its submission until now."""

    route = "GET /jobs/{job_id}/timeline"

    def run(self, backend: Backend) -> Timeline:
        return Job(backend, self.job_id).timeline()


class GetInput(OnJob):
    """What a job was given. That is kept only while it may still run, or run again."""

    route = "GET /jobs/{job_id}/input"

    def run(self, backend: Backend) -> JobInput:
        batch, index = batches.locate_job(store := backend.store, self.job_id)
        known = batches.known_fields(store, batch.id, index)
        return JobInput(id=known.get("id"), input=batches.input_text(store, batch.id, index))


class ListJobs(Listing):
    """Single jobs and turns that have finished, the latest first."""

    route = "GET /jobs"
    name_of_items = "jobs"

    failed: bool = False
    """Only those that failed."""

    def items(self, backend: Backend, start: int) -> Iterator[JobView | None]:
        ids = batches.last_finished(backend.store, start, MOST_EXAMINED + 1)
        wanted = set(filter(is_single, ids))
        if self.failed:
            singles = batches.read_batches(backend.store, list(wanted))
            wanted = {single.id for single in singles if single.counts.failed}
        for job_id in ids:
            job = None
            with suppress(NotFoundError, NewerFormatError):
                job = read_job(backend, job_id) if job_id in wanted else None
            yield job if job and job.result else None


class CancelJob(OnJob):
    """Cancel a single job, unless it has started."""

    role = Role.SUBMIT
    route = "POST /jobs/{job_id}/cancel"

    def run(self, backend: Backend) -> JobView:
        Job(backend, self.job_id).cancel()
        return read_job(backend, self.job_id)


class ResumeJob(OnJob):
    """Let a single job go on after a pause, such as for a refused key."""

    role = Role.SUBMIT
    route = "POST /jobs/{job_id}/resume"

    budget: Annotated[Budget, Http(in_query=True)] = None

    def run(self, backend: Backend) -> JobView:
        Job(backend, self.job_id).resume(budget=self.budget)
        return read_job(backend, self.job_id)


class RetryJob(OnJob):
    """Run a single job again if it failed."""

    role = Role.SUBMIT
    route = "POST /jobs/{job_id}/retry"

    def run(self, backend: Backend) -> Retried:
        return Retried(retried=Job(backend, self.job_id).retry())


@cache
def kinds_facts() -> type[BaseModel]:
    """One model of what the built-in kinds' views add to a listed batch."""
    views = [resolved(kind.view) for kind in BUILT_IN.values() if kind.view]
    bases: Any = tuple(view.facts_type for view in views if view.facts_type)
    return create_model("Facts", __base__=bases or BaseModel)


def listed(
    backend: Backend, batch: StoredBatch, workers: Sequence[WorkerStatus] | None = None
) -> ListedBatch:
    return ListedBatch(
        **dict(explained(backend.store, batch, workers))
        | dict(kinds_facts()())
        | view_of(backend, batch).facts(),
        was_cancelled=batch.was_cancelled,
        retries=batch.retries,
    )


def read_job(backend: Backend, job_id: str) -> JobView:
    batch, index = batches.locate_job(store := backend.store, job_id)
    record = batches.read_record(store, batch.id, index)
    reason = None if record else batch.pause_reason or sessions.pause_ahead_of(store, batch)
    status = batch.status()
    return JobView(
        id=job_id,
        kind=batch.kind,
        state="finished" if record else "paused" if reason else "pending",
        created_at=status.created_at,
        finished_at=status.finished_at if batch.id == job_id else None,
        retries=batches.retries_of(store, batch, index),
        submitted_by=batch.submitted_by,
        pause_reason=reason,
        holdup=None if record else holdup_of(store, batch),
        result=Result.model_validate(record) if record else None,
        follow_up=batch.follow_up_id,
        approval=approvals.pending_in(store, batch.id, index) if batch.awaiting_approval else None,
    )
