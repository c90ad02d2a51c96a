"""The operations that ask a question, say what it would cost, and read its answer."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, Field

from jobmill.errors import InputError, JobmillError, NotFinishedError, NotFoundError
from jobmill.handlers import judging
from jobmill.index.database import Copy, find_series
from jobmill.index.searching import Filters, Scope, by_words
from jobmill.kinds.ask import KIND, sampling
from jobmill.kinds.ask.shapes import Answer, Asked, Match, Question, Quote
from jobmill.llm.prices import price_of
from jobmill.llm.tokens import estimate_tokens
from jobmill.producers.backend import Backend
from jobmill.producers.batches import Budget
from jobmill.producers.calls import call, later
from jobmill.producers.handles import AsyncJob, Job, View
from jobmill.producers.idempotency import Key
from jobmill.producers.operation import MOST_EXAMINED, Flag, Listing, Operation
from jobmill.producers.questions import Narrowed, Text, read_index
from jobmill.producers.submission import submit_job
from jobmill.producers.submitting import SubmitOne
from jobmill.schemas.callers import Role
from jobmill.schemas.sessions import check_text
from jobmill.store import fleet
from jobmill.store.connection import Store
from jobmill.store.ids import is_single
from jobmill.store.jobs import batches, steps
from jobmill.store.jobs.spec import BatchSpec

QUESTION_CHARACTERS = 1000
MOST_QUOTES = 10
AT_ONCE = 30
"""Answers to read from the index, each with up to 1,900 matches."""
READING_CALLS, READING_TOKENS = 3, (600, 250)
"""For an estimate: those before the first verdict, and their input and output."""


class Inquiry(Job):
    """A question that has been asked."""

    def answer(self, timeout: float | None = None) -> Answer:
        """Wait for it. Raises a `JobmillError` if its job failed or was cancelled."""
        return self._answer(timeout, 0)

    def _answer(self, timeout: float | None, first_quote: int) -> Answer:
        result, store = self.wait(timeout), self._batch._store
        if result.kind != KIND.name or result.erased:
            raise NotFoundError(f"{self.id} is no question, or has been erased.")
        if result.status != "succeeded":
            cause = result.error.message if result.error else f"It was {result.status}."
            raise JobmillError(f"{self.id} has no answer. {cause}")
        answer = Answer.model_validate(result.output)
        for match in answer.matches[first_quote : first_quote + MOST_QUOTES]:
            batch_id, _, index = match.job_id.partition(".")
            with suppress(JobmillError):  # The archive may be out of reach, or pruned.
                record = batches.read_record(store, batch_id, int(index or 0))
                if record and (text := " ".join(judging.lines_of(record))):
                    answer.quotes.append(_quote(match, record, text))
        return answer


def _quote(match: Match, record: Mapping[str, Any], text: str) -> Quote:
    url = record.get("metadata", {}).get("url")
    return Quote(
        **dict(match),
        id=record["id"],
        text=text,
        summary=record.get("summary") or [record["excerpt"]],
        fields=record.get("fields", {}),
        url=str(url) if url else None,
    )


class AsyncInquiry(AsyncJob):
    """`Inquiry` for asyncio."""

    answer = later(Inquiry.answer)


class AskView(View):
    ending = "jobmill.kinds.ask.command:finish"

    def job(self, job_id: str) -> Inquiry:
        return Inquiry(self.backend, job_id)


class _Asking(Narrowed):
    question: str = Field(kw_only=False, examples=["How many customers threatened to cancel?"])

    def checked(self, backend: Backend) -> Question:
        """What can be told without the index is refused before any call."""
        if not self.question.strip():
            raise InputError("Give the question, as in: How many customers threatened to cancel?")
        check_text("A question", self.question, QUESTION_CHARACTERS)
        if self.topic and not self.series:
            raise InputError("A topic belongs to a series. Name that too.")
        if self.series:
            find_series(backend.store, self.series)
        filters = {name: getattr(self, name) for name in Narrowed.model_fields}
        return Question(text=self.question, **filters)


class Ask(_Asking, SubmitOne):
    """Count the tickets that fit a question, with an interval, a trend and the reasons.

    The model reads the summaries of the likeliest tickets and of a random sample of the rest,
    1,900 at most. A period that the question names is used unless --since or --until is given.
    """

    route = "POST /questions"

    budget: Budget = None

    def run(self, backend: Backend) -> Inquiry:
        question = self.checked(backend)
        spec = BatchSpec(
            kind=KIND.name,
            options=Asked(at=datetime.fromtimestamp(backend.store.now(), UTC)).model_dump_json(),
            without_wording=lambda options: "",  # A repeat of a key comes at another time.
            budget_usd=self.budget,
        )
        spec = self.spec_for(backend, spec)
        self.announce(backend, spec, "Answering", self.question)
        encoded = batches.encode_input({"id": "1"}, question.model_dump_json().encode())
        self.make_ready(backend, encoded)
        key = self._request_key or Key.for_job(self.key)
        return Inquiry(backend, submit_job(backend, spec, encoded, key))


class GetAnswer(Operation):
    """The answer to a question whose job has ended, with its quotes."""

    role = Role.READ
    route = "GET /questions/{job_id}"

    job_id: str = Field(kw_only=False)
    cursor: int = Field(default=0, ge=0, lt=2**40)
    """The place among its `matches` from which ten are quoted."""

    def run(self, backend: Backend) -> Answer:
        batches.locate_job(backend.store, self.job_id)
        if not (inquiry := Inquiry(backend, self.job_id)).result():
            raise NotFinishedError(f"{self.job_id} has no answer yet. Wait for its job.")
        return inquiry._answer(None, self.cursor)


class ListedQuestion(BaseModel):
    id: str
    state: Literal["pending", "paused", "succeeded", "failed", "cancelled"]
    at: datetime = Field(description="When it ended, or else when it was asked.")
    question: str | None = Field(description="Null once that is no longer kept.")
    count: int | None = None
    tickets: int | None = None
    is_exact: bool = Field(default=False, description="Whether every ticket was read.")
    asked: Question | None = Field(default=None, description="With its filters, until it ends.")
    calls: int = Field(default=0, description="Until then, about how many it has made.")


class ListQuestions(Listing):
    """The questions that have been asked: the unfinished ones, and then the latest first.

    Unfinished ones are looked for among the newest 1,000 unfinished jobs and batches.
    """

    route = "GET /questions"
    name_of_items = "questions"

    words: Annotated[Text, Flag("WORDS")] = Field(default="", max_length=500)
    """Only answered ones that have these words."""

    def items(self, backend: Backend, start: int) -> Iterator[ListedQuestion]:
        # These are read first, so that one which ends meanwhile isn't missed.
        unfinished = {} if self.words.strip() else {it.id: it for it in _unfinished(backend.store)}
        yield from list(unfinished.values())[start:]
        for first in count(max(start - len(unfinished), 0), AT_ONCE):
            page = read_index(backend, partial(self._ended, backend.store, first))
            yield from (it for it in page if it.id not in unfinished)
            if len(page) < AT_ONCE:
                return

    def run(self, backend: Backend) -> list[ListedQuestion]:
        return super().run(backend)

    def _ended(self, store: Store, first: int, copy: Copy) -> list[ListedQuestion]:
        scope = Scope(copy, Filters(where=frozenset({("kind", KIND.name)})))
        rows, listed = by_words(scope, self.words).rows[first : first + AT_ONCE], []
        for row, record in zip(rows, scope.records(rows), strict=True):
            answer, job_id = record.get("output") or {}, record["job_id"]
            listed.append(
                ListedQuestion(
                    id=job_id,
                    state=record["status"],
                    at=copy.one("SELECT ended FROM records WHERE n = ?", row),
                    question=answer.get("question") or batches.input_text(store, job_id, 0),
                    count=answer.get("count"),
                    tickets=answer.get("tickets"),
                    is_exact=bool(answer) and answer["read"] == answer["tickets"],
                )
            )
        return listed


def _unfinished(store: Store) -> Iterator[ListedQuestion]:
    newest = filter(is_single, batches.newest_unfinished(store, MOST_EXAMINED))
    for job in batches.read_batches(store, list(newest)):
        if job.kind == KIND.name and (given := orjson.loads(batches.input_of(store, job.id, 0))):
            asked = Question(**given)
            yield ListedQuestion(
                id=job.id,
                state="paused" if job.pause_reason else "pending",
                at=job.status().created_at,
                question=asked.text,
                asked=asked,
                calls=max(steps.count_so_far(store, job.id, 0) - 1, 0),  # One is the attempt.
            )


class AnswerEstimate(BaseModel):
    tickets: int
    read: int
    calls: int
    input_tokens: int
    output_tokens: int
    model: str | None
    cost_usd: float | None = Field(description="None if the model's price is unknown.")


class PreviewAnswer(_Asking, Operation):
    """What a question would take, if it names no period. It makes no call."""

    role = Role.READ
    route = "POST /question-previews"

    model: Annotated[str | None, Flag("NAME")] = None
    """Default: MODEL_NAME, or else the workers'."""

    def run(self, backend: Backend) -> AnswerEstimate:
        question = self.checked(backend)

        def draw(copy: Copy) -> sampling.Sample:
            return sampling.draw(copy, question, [], "9999", "")

        sample = read_index(backend, draw)
        prompts = (" ".join([question.text, *lines]) for lines in sample.drawn.values())
        read = READING_TOKENS[0] + sum(estimate_tokens(it) + judging.FRAME_TOKENS for it in prompts)
        written = READING_TOKENS[1] + len(sample.drawn) * judging.VERDICT_TOKENS
        model = backend.model_for(BatchSpec(kind=KIND.name, model=self.model))
        theirs = (it.price for it in fleet.live_workers(backend.store) if it.model == model)
        price = next(theirs, None) or (price_of(model, backend.settings) if model else None)
        return AnswerEstimate(
            tickets=sample.days.total(),
            read=len(sample.drawn),
            calls=len(sample.drawn) + READING_CALLS,
            input_tokens=read,
            output_tokens=written,
            model=model,
            cost_usd=price and (read * price[0] + written * price[1]) / 1e6,
        )


class Calls:
    ask = call(Ask)
    preview_answer = call(PreviewAnswer)
    questions = call(ListQuestions)


class AsyncCalls:
    ask = later(Calls.ask, AsyncInquiry)
    preview_answer = later(Calls.preview_answer)
    questions = later(Calls.questions)
