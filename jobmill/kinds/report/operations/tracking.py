"""Keeping a question as a tracked topic of a series, listing those, and removing one."""

from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, Field

from jobmill.errors import InputError, NotFoundError
from jobmill.files.notices import quoted
from jobmill.kinds.report.given_topics import checked_name
from jobmill.kinds.report.operations.lookup import authorize, called, read_series
from jobmill.kinds.report.tracked import ASKING_KIND, MOST_TRACKED, Question, Tracked, Verdicts
from jobmill.producers.backend import Backend
from jobmill.producers.operation import Operation
from jobmill.schemas import descriptions
from jobmill.schemas.callers import Role
from jobmill.store.jobs import batches


class TrackedQuestion(Question):
    model_config = ConfigDict(use_attribute_docstrings=descriptions.are_read)

    id: str
    read: int
    """The tickets that reports have had judged for it."""
    cost_usd: float | None
    """What that has cost. None if the model's price is unknown."""


class TrackedQuestions(BaseModel):
    tracked: list[TrackedQuestion]


class _OnTracked(Operation):
    series: str = Field(kw_only=False)

    def reply(self, backend: Backend, result: list[TrackedQuestion]) -> TrackedQuestions:
        return TrackedQuestions(tracked=result)

    def listed(self, backend: Backend) -> list[TrackedQuestion]:
        verdicts = (series := read_series(backend, self.series)).verdicts()
        return [
            TrackedQuestion(id=id_, **dict(question), **dict(verdicts.get(id_, Verdicts()).total))
            for id_, question in series.tracked().questions.items()
        ]

    def changed(self, backend: Backend, change: Callable[[Tracked], None]) -> list[TrackedQuestion]:
        authorize(backend, series := read_series(backend, self.series))
        series.track(change)
        return self.listed(backend)


class ListTracked(_OnTracked):
    """List the questions that a series tracks, and what each has cost."""

    role = Role.READ
    route = "GET /series/tracked"

    def run(self, backend: Backend) -> list[TrackedQuestion]:
        return self.listed(backend)


class TrackQuestion(_OnTracked):
    """Keep a question that `jobmill ask` has answered, so that the series' reports count it.

    Each report has the model judge its new tickets for it, or a sample of 1,900.
    """

    role = Role.SUBMIT
    route = "POST /series/track"

    series: str = Field(kw_only=False)
    job: str = Field(kw_only=False)
    """The id of the question's job."""
    name: str = Field(kw_only=False)
    """What reports call it."""

    def run(self, backend: Backend) -> list[TrackedQuestion]:
        batch, index = batches.locate_job(backend.store, job_id := self.job.strip())
        record = batches.read_record(backend.store, batch.id, index) or {}
        output = batch.kind == ASKING_KIND and record.get("output")
        reading = output["reading"] if output else {}
        if not reading.get("can_answer"):
            raise InputError(
                f"{job_id} has counted no tickets for a question. Give the id of a `jobmill ask` "
                "that has."
            )
        new = Question(name=checked_name(self.name), criterion=reading["criterion"], job_id=job_id)
        if (cost := record["usage"].get("cost_usd")) is not None and (
            read := record["output"]["read"]
        ):
            new.cost_usd_a_thousand = round(1000 * cost / read, 4)

        def add(tracked: Tracked) -> None:
            if new in (kept := tracked.questions.values()):
                return
            if new.name.casefold() in {question.name.casefold() for question in kept}:
                raise InputError(f"A tracked question has the name {quoted([new.name])} already.")
            if len(kept) == MOST_TRACKED:
                raise InputError(
                    f"A series can track {MOST_TRACKED} questions. Remove one with `jobmill topics "
                    "untrack`."
                )
            tracked.made += 1
            tracked.questions[f"q{tracked.made}"] = new

        return self.changed(backend, add)


class UntrackQuestion(_OnTracked):
    """Stop tracking a question. Reports that have been made keep its figures."""

    role = Role.SUBMIT
    route = "POST /series/untrack"

    series: str = Field(kw_only=False)
    question: str = Field(kw_only=False)
    """Its id, such as q1, or its name."""

    def run(self, backend: Backend) -> list[TrackedQuestion]:
        wanted = checked_name(self.question, "A question").casefold()

        def remove(tracked: Tracked) -> None:
            known = {it.name.casefold(): id_ for id_, it in tracked.questions.items()}
            id_ = wanted if wanted in tracked.questions else known.get(wanted, "")
            if not tracked.questions.pop(id_, None):
                raise NotFoundError(
                    f"{called(self.series)} tracks no {quoted([self.question])}. `jobmill topics "
                    "tracked SERIES` lists what it does."
                )

        return self.changed(backend, remove)
