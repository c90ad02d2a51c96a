"""What a worker does to a series' topics: it splits, adds, translates and checks them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from jobmill.errors import (
    InputError,
    JobmillError,
    NotFoundError,
)
from jobmill.kinds.report import REPORT
from jobmill.kinds.report import series as stored
from jobmill.kinds.report.checking import interval
from jobmill.kinds.report.edits import StaleEditError
from jobmill.kinds.report.given_topics import read_topics
from jobmill.kinds.report.operations.lookup import (
    Revision,
    TopicInfo,
    authorize,
    minutes_of,
    read_series,
    require_free,
    topic_number,
    topics_of,
)
from jobmill.kinds.report.report import (
    Check,
    Give,
    GivenTopic,
    Judged,
    ReportOptions,
    Split,
    Translate,
    Work,
)
from jobmill.llm.languages import language_name
from jobmill.producers.backend import Backend
from jobmill.producers.batches import Budget, read_job
from jobmill.producers.calls import later
from jobmill.producers.handles import AsyncJob, Job
from jobmill.producers.operation import Flag, Operation
from jobmill.producers.submission import submit_job
from jobmill.schemas.callers import Role
from jobmill.schemas.records import Problem
from jobmill.store.jobs.batches import encode_input, read_batch, read_known_fields
from jobmill.store.jobs.spec import BatchSpec


class CheckedTopic(BaseModel):
    id: str
    name: str
    count: int
    judged: int
    unjudged: int
    """Those of the sample whose summary is gone, or on which the model gave no clear answer."""
    precision: float | None
    """The part of the judged ones that the model counts under the name."""
    interval: tuple[float, float] | None
    """Of 95%. It allows for the sample's luck, and not for the model's mistakes."""
    wrong_ticket_ids: list[str]
    same_as: list[str]
    """The nearby topics that the model takes for the same problem. None is merged for that."""


class TopicsOutcome(BaseModel):
    id: str
    state: Literal["pending", "paused", "finished"]
    problem: Problem | None = Field(default=None, description="Why it is paused, or has failed.")
    topics: list[TopicInfo] = Field(default=[], description="Those that were split, made or named.")
    checked: list[CheckedTopic] = Field(default=[], description="Of a check.")
    note: str | None = Field(default=None, description="Whose judgement a check is.")


class TopicsJob(Job):
    """Work on a series' topics, such as a split or a check, which a worker does."""

    def __init__(self, backend: Backend, job_id: str) -> None:
        super().__init__(backend, job_id)
        self._backend = backend

    def outcome(self, timeout: float | None = None) -> TopicsOutcome:
        """Wait for it. Raises `BatchPausedError`, `TimeoutError` or, if it fails, the cause."""
        self.wait(timeout)
        if problem := (outcome := self._view()).problem:
            known = {"stale_edit": StaleEditError, "cannot_split": InputError}
            raise known.get(problem.code, JobmillError)(problem.message)
        return outcome

    def _view(self) -> TopicsOutcome:
        if not is_topics_job(self._backend, self.id):
            raise NotFoundError(f"{self.id} is no split or check of a series' topics.")
        job, batch = read_job(self._backend, self.id), read_batch(self._backend.store, self.id)
        name = ReportOptions.model_validate_json(batch.options).series or ""
        outcome = TopicsOutcome(id=job.id, state=job.state, problem=job.pause_reason)
        if not job.result:
            return outcome
        record = job.result.model_dump()
        if job.result.status != "succeeded":
            outcome.problem = job.result.error or Problem(
                code="cancelled", message="It was cancelled."
            )
        elif language := record.get("named_in"):
            with (series := read_series(self._backend, name)).speaking(language):
                outcome.topics = topics_of(series)
        elif (split := record.get("split")) is not None:
            topics = {topic.id: topic for topic in topics_of(read_series(self._backend, name))}
            outcome.topics = [topics[f"t{n}"] for n in split if f"t{n}" in topics]
        else:
            series = read_series(self._backend, name)
            names, ids = series.names(), series.ledger.columns["id"]
            for it in map(Judged.model_validate, record.get("judged", ())):
                judged = it.right + len(it.wrong_rows)
                checked = CheckedTopic(
                    id=f"t{it.topic}",
                    name=names.get(it.topic, f"t{it.topic}"),
                    count=it.tickets,
                    judged=judged,
                    unjudged=it.sampled - judged,
                    precision=round(it.right / judged, 3) if judged else None,
                    interval=interval(it.right, judged) if judged else None,
                    wrong_ticket_ids=[ids[row] for row in it.wrong_rows if row < len(ids)],
                    same_as=[f"t{number}" for number in it.same_as],
                )
                outcome.checked.append(checked)
            outcome.note = (
                f"This is a model's judgement ({batch.model}) of a random sample of each topic's "
                "summaries. No person has checked it."
            )
        return outcome


class AsyncTopicsJob(AsyncJob):
    """`TopicsJob` for asyncio."""

    outcome = later(TopicsJob.outcome)


class _ByAWorker(Operation):
    role = Role.SUBMIT
    location = "/series/jobs/{id}"

    series: str = Field(kw_only=False)
    budget: Budget = None

    def reply(self, backend: Backend, result: TopicsJob) -> TopicsOutcome:
        return result._view()

    def _submit(self, backend: Backend, series: stored.Series, work: Work) -> TopicsJob:
        """With the series' own model, which has seen its tickets already."""
        if not (backend.settings.redis_url or REPORT.is_installed()):
            raise InputError(REPORT.how_to_install)
        spec = BatchSpec(
            kind=REPORT.name,
            options=ReportOptions(series=self.series).model_dump_json(),
            name=self.series,
            model=series.making.settings.model if series.making else None,
            budget_usd=self.budget,
            needs_model=not series.head.words,
        )
        backend.check_offered(spec)
        if not backend.adapter.detaches:
            backend.start_worker(needs_model=spec.needs_model)
        encoded = encode_input({"id": type(work).__name__.lower()}, work.model_dump_json().encode())
        return TopicsJob(backend, submit_job(backend, spec, encoded))


class SplitTopic(_ByAWorker):
    """Divide a topic's tickets, past and future. The part that fits its name keeps its id."""

    route = "POST /series/split"

    series: str = Field(kw_only=False)
    topic: str = Field(kw_only=False)
    """Its id or its name."""
    parts: Annotated[int, Field(ge=2, le=20), Flag("N")] = 2
    """How many topics to make of it, without --into."""
    into: Annotated[list[str], Flag("NAME")] = Field(default=[], max_length=20)
    """A topic to take out of it, as "Name" or "Name: what customers write"."""
    revision: Revision = None

    def run(self, backend: Backend) -> TopicsJob:
        authorize(backend, series := read_series(backend, self.series))
        series.edits.require(self.revision)
        into = _new_topics(backend, series, self.into)
        number, by = topic_number(series, self.topic), backend.caller.name
        work = Split(topic=number, parts=self.parts, into=into, revision=self.revision, by=by)
        return self._submit(backend, series, work)


class GiveTopics(_ByAWorker):
    """Add topics of your own to a series. Its tickets, past and future, join those they fit."""

    route = "POST /series/give"

    series: str = Field(kw_only=False)
    topics: Annotated[list[str], Flag("NAME")] = Field(min_length=1, kw_only=False)
    """Each as "Name" or "Name: what customers write"."""

    def run(self, backend: Backend) -> TopicsJob:
        authorize(backend, series := read_series(backend, self.series))
        if not series.numbers:
            raise InputError("The series has no topics yet. Pass --topics to its next report.")
        return self._submit(backend, series, Give(given=_new_topics(backend, series, self.topics)))


class TranslateTopics(_ByAWorker):
    """Have the model name the topics in a second language too, at one short call for each.

    Later reports do the same for new topics. Names that people gave stay as they are.
    """

    route = "POST /series/translate"

    series: str = Field(kw_only=False)
    language: str = Field(kw_only=False)
    """Its name or its code, such as Korean or ko."""

    def run(self, backend: Backend) -> TopicsJob:
        series, language = read_series(backend, self.series), language_name(self.language)
        if series.head.words:
            raise InputError("No model reads this series: its names are its tickets' own words.")
        if language == series.head.options.language:
            raise InputError(f"The topics are named in {language} already.")
        return self._submit(backend, series, Translate(language=language))


class CheckTopics(_ByAWorker):
    """Have the model judge random tickets of the largest topics, at one call for each."""

    route = "POST /series/check"

    series: str = Field(kw_only=False)
    largest: Annotated[int, Field(ge=1, le=50), Flag("N")] = 10
    """How many topics."""
    sample: Annotated[int, Field(ge=1, le=200), Flag("N")] = 30
    """How many tickets of each."""
    period: Annotated[str | None, Flag("DATE", "--period-of")] = None
    """Only the tickets of the period that holds this day."""

    def run(self, backend: Backend) -> TopicsJob:
        series = read_series(backend, self.series)
        work = Check(
            largest=self.largest, sample=self.sample, minutes=minutes_of(series, self.period)
        )
        return self._submit(backend, series, work)


class GetTopicsJob(Operation):
    """Where work on a series' topics stands and, once it has finished, its outcome."""

    role = Role.READ
    route = "GET /series/jobs/{job_id}"

    job_id: str = Field(kw_only=False)

    @staticmethod
    def is_settled(outcome: TopicsOutcome) -> bool:
        return outcome.state != "pending"

    def run(self, backend: Backend) -> TopicsOutcome:
        return TopicsJob(backend, self.job_id)._view()


def _new_topics(backend: Backend, series: stored.Series, lines: list[str]) -> list[GivenTopic]:
    topics = read_topics(dict(line.partition(": ")[::2] for line in lines), backend.notify)
    for topic in topics:
        require_free(series, topic.name, None)
    return topics


def is_topics_job(backend: Backend, batch_id: str) -> bool:
    """Any other job of the kind follows a batch."""
    if read_batch(backend.store, batch_id).kind != REPORT.name:
        return False
    return "after" not in next(read_known_fields(backend.store, batch_id, 1))
