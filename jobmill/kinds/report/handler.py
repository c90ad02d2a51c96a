"""The handler of a report job. Every worker that has the extra loads this, but not yet numpy."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from jobmill.errors import BatchBlocked, JobDeferred, JobFailed, JobmillError, JobSkipped
from jobmill.handlers.context import Context, SyncContext
from jobmill.kinds.report.checking import check
from jobmill.kinds.report.edits import StaleEditError
from jobmill.kinds.report.news import NEWS, announce, publish_topics
from jobmill.kinds.report.periods import Period
from jobmill.kinds.report.report import (
    FinishedBatch,
    Give,
    ReportOptions,
    Split,
    Translate,
    TrendReport,
    Work,
)
from jobmill.kinds.report.series import Series, SeriesChanged, series_key
from jobmill.kinds.report.wording import (
    in_english,
    name_changes,
    name_themes,
    name_topics,
    three_lines,
)
from jobmill.kinds.summarize.encoder import TicketEncoder
from jobmill.kinds.summarize.summarizer import summarize
from jobmill.llm.chat import Model
from jobmill.schemas.kinds import Success
from jobmill.schemas.tickets import Ticket
from jobmill.store.series import SeriesTurn

if TYPE_CHECKING:
    from jobmill.kinds.report.reading import Reading

SECONDS_AT_A_STRETCH = 600
"""Then the job is handed back and resumes, so that no size of input meets its time limit."""

# Each may hold some hundred megabytes.
_THREADS = ThreadPoolExecutor(2, "jobmill-report")
_PHRASES = TicketEncoder(problem_phrase=True)


async def handle(job: Context, work: Work) -> Success:
    try:
        if isinstance(work, FinishedBatch):
            return await _report(job, work.batch_id)
        if not (series := await _take_turn(job, "")).exists:
            raise JobFailed("not_found", "The series has been deleted.")
        if isinstance(work, Split | Give):
            return Success({"split": await _divide(job, series, work)})
        if isinstance(work, Translate):
            return await _translate(job, series, work.language)
        assert job.storage
        judged = await check(series, work, job.storage.records, job.model, job.id)
        series.head.checked_by = job.id
        await asyncio.to_thread(series.commit)
        return Success({"judged": [topic.model_dump() for topic in judged]})
    except SeriesChanged:
        raise JobDeferred from None
    except StaleEditError as error:
        raise JobFailed(error.code, str(error)) from None
    except JobmillError as error:
        raise BatchBlocked("unavailable", str(error)) from None


async def _take_turn(job: Context, batch_id: str) -> Series:
    storage, name = job.storage, job.options.series
    assert storage
    key = series_key(name) if name else batch_id
    return await asyncio.to_thread(lambda: Series(storage.take_turn(key, name)))


async def _report(job: Context, batch_id: str) -> Success:
    storage, loop = job.storage, asyncio.get_running_loop()
    assert storage
    options: ReportOptions = job.options
    series = await _take_turn(job, batch_id)
    series.head.name = options.series
    series.use(options.model_copy(update={"topics": (), "notify": (), "only_changes": False}))
    if options.only_changes:
        series.head.options.unit = options.unit
    model, in_thread = None if options.read == 0 else job.model, SyncContext(job)
    given = await in_english(series.new_topics(options.topics), model)

    def begin() -> "Reading":
        from jobmill.kinds.report.reading import Reading

        return Reading(series, batch_id, in_thread, given)

    reading = await loop.run_in_executor(_THREADS, begin)
    period, doubted = await loop.run_in_executor(_THREADS, reading.count, SECONDS_AT_A_STRETCH)
    phrases = await asyncio.gather(*(_phrase_for(excerpt, job.model) for excerpt in doubted))
    await loop.run_in_executor(_THREADS, reading.finish, phrases)
    if model := None if series.head.words else model:
        await name_topics(series, model)
        await name_themes(series, model)
    if options.read != 0 and not options.only_changes:  # An alert doesn't show them.
        from jobmill.kinds.report.tracking import judge_new_tickets

        await judge_new_tickets(job, series, period, storage.records)
    report = await _build(job, series, period)
    if model:
        await name_changes(report, series, model)
        await _name_in_other_languages(job, series, None if options.only_changes else period)
    if model and not options.only_changes:  # An alert's message has none of the three lines.
        report.summary = await three_lines(report, series, model)
    series.head.quotes = report.quotes
    await asyncio.to_thread(series.commit)
    turn = series.parts
    assert isinstance(turn, SeriesTurn)
    await loop.run_in_executor(_THREADS, publish_topics, turn, series, report)
    news = await asyncio.to_thread(announce, turn, series, report, options)
    told = {"news": NEWS.dump_python(news, mode="json")} if news else {}
    return Success({"summary": report.summary, "output": report.model_dump(mode="json"), **told})


async def _build(job: Context, series: Series, period: Period) -> TrendReport:
    def build() -> TrendReport:
        from jobmill.kinds.report.figures import build_report

        assert job.storage
        return build_report(series, period, job.storage.records)

    return await asyncio.get_running_loop().run_in_executor(_THREADS, build)


async def _name_in_other_languages(job: Context, series: Series, period: Period | None) -> None:
    """Its topics and themes and, with a `period`, the changes of that."""
    for language in series.head.also_named_in:
        await name_themes(series, job.model)  # One that is outgrown loses all its names.
        with series.speaking(language):
            await name_topics(series, job.model)
            await name_themes(series, job.model)
            if period:
                await name_changes(await _build(job, series, period), series, job.model)


async def _translate(job: Context, series: Series, language: str) -> Success:
    series.head.also_named_in = list(dict.fromkeys([*series.head.also_named_in, language]))
    calendar = await asyncio.to_thread(series.calendar)
    latest = map(calendar.leading, calendar.periods(series.head.options.unit))
    await _name_in_other_languages(job, series, next(latest, None))
    await asyncio.to_thread(series.commit)
    return Success({"named_in": language})


async def _phrase_for(excerpt: str, model: Model) -> str | None:
    """Asked for as in the batch, so that it is worded as the others are."""
    try:
        return (await summarize(Ticket(excerpt), _PHRASES.options, model)).problem_phrase
    except (JobFailed, JobSkipped):
        return None  # The classifier places it after all.


async def _divide(job: Context, series: Series, asked: Split | Give) -> list[int]:
    """Returns the topic that was split, if one was, and the new ones."""
    storage, in_thread = job.storage, SyncContext(job)
    assert storage
    wanted = asked.into if isinstance(asked, Split) else series.new_topics(asked.given)
    given = await in_english(wanted, None if series.head.words else job.model)

    def divide() -> None:
        from jobmill.kinds.report.corrections import Division
        from jobmill.kinds.report.reading import embedder_of
        from jobmill.kinds.report.sample import Sample
        from jobmill.kinds.report.words import name_by_words

        sample = Sample(series, storage.records, embedder_of(series, in_thread))
        division = Division(series, sample, job.id, time.monotonic() + SECONDS_AT_A_STRETCH)
        if isinstance(asked, Split):
            division.split(asked, given)
        else:
            division.give(given)
        if series.head.words:
            name_by_words(series, storage.records)

    await asyncio.get_running_loop().run_in_executor(_THREADS, divide)
    if not series.head.words:
        await name_topics(series, job.model)
        await _name_in_other_languages(job, series, None)
    await asyncio.to_thread(series.commit)
    own = (edit for edit in series.edits.log if edit.job == job.id)
    return [number for edit in own for number in (edit.topic, *edit.made) if number]
