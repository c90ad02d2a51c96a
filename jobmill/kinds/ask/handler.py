"""The handler of an ask job: read the question, draw a sample, have it judged, and count."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from jobmill.errors import BatchBlocked, InputError, JobFailed, JobmillError
from jobmill.handlers import judging
from jobmill.handlers.context import Context
from jobmill.index.keeping import Index
from jobmill.kinds.ask import sampling
from jobmill.kinds.ask.reading import read_question
from jobmill.kinds.ask.shapes import Answer, Match, Question, Reason
from jobmill.kinds.catalog import BUILT_IN
from jobmill.pages import translated
from jobmill.schemas.kinds import Success

REASONS_NAMED = 4


async def handle(job: Context, question: Question) -> Success:
    reading = await read_question(job, question, job.options.at.date())
    question.since, question.until = reading.since, reading.until
    keys = sorted({pair.partition("=")[0] for pair in question.where})
    answer = Answer(
        question=question.text,
        series=question.series,
        topic=question.topic,
        narrowed_by=keys + ["batch"] * bool(question.batch),
        reading=reading,
    )
    if reading.can_answer:
        if (sample := await _draw(job, question, [])).days.total() > judging.MOST_READ:
            reading.keywords = await judging.keywords_for(job, reading.criterion)
            sample = await _draw(job, question, reading.keywords)
        verdicts = await judging.judge(job, reading.criterion, sample.drawn, reading.reasons)
        _count(answer, sample, verdicts)
    answer.summary = three_lines(answer, words_for(question.text))
    return Success({"summary": answer.summary, "output": answer.model_dump(mode="json")})


async def _draw(job: Context, question: Question, keywords: list[str]) -> sampling.Sample:
    assert job.storage
    index = Index(job.storage.store, job.settings, BUILT_IN)
    before = f"{job.options.at:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
    try:
        return await asyncio.to_thread(
            index.read, lambda copy: sampling.draw(copy, question, keywords, before, job.id)
        )
    except InputError as error:
        raise JobFailed("bad_input", str(error)) from None
    except JobmillError as error:
        raise BatchBlocked("unavailable", str(error)) from None


def _count(answer: Answer, sample: sampling.Sample, verdicts: Mapping[str, str | None]) -> None:
    reasons: dict[str | None, float] = defaultdict(float)
    strata, weights = [], {}
    for size, drawn in sample.strata:
        judged = [ticket.job_id for ticket in drawn if ticket.job_id in verdicts]
        fitting = list(filter(verdicts.get, judged))
        strata.append(stratum := judging.Stratum(size, len(judged), len(fitting)))
        for job_id in fitting:
            reason = None if verdicts[job_id] == judging.OTHER else verdicts[job_id]
            answer.matches.append(Match(job_id=job_id, reason=reason))
            reasons[reason] += stratum.weight
            weights[job_id] = stratum.weight
    answer.count, answer.low, answer.high = judging.count_fitting(strata)
    answer.tickets, answer.undated = sample.days.total(), sample.days[None]
    answer.read, answer.trend = len(verdicts), sampling.trend_of(sample, weights)
    ranked = sorted(reasons.items(), key=lambda pair: -pair[1]) if answer.reading.reasons else []
    answer.reasons = [Reason(name=name, count=round(count)) for name, count in ranked]


def words_for(question: str) -> Callable[..., str]:
    return partial(translated, "ko" if re.search("[가-힣ᄀ-ᇿ]", question) else "en")


def three_lines(answer: Answer, t: Callable[..., str]) -> list[str]:
    if answer.count is None:
        return [t("The summaries can't answer this question.")]
    if not answer.tickets:
        return [t("No summarized ticket is within these filters and dates.")]
    figures = answer.model_dump(include={"count", "low", "high", "tickets", "read"})
    if answer.read == answer.tickets:
        lines = [
            t("It is true of {count} of {tickets} tickets, all of which were read.", **figures)
        ]
    else:
        lines = [
            t(
                "It is true of about {count} of {tickets} tickets (95% interval: {low} to {high}), "
                "going by {read} that were read.",
                **figures,
            )
        ]
    if answer.count:
        lines.append(_trend_line(answer, t))
    if answer.reasons:
        total, other = sum(reason.count for reason in answer.reasons), t("other or none given")
        named = (
            f"{reason.name or other} ({reason.count / total:.0%})"
            for reason in answer.reasons[:REASONS_NAMED]
        )
        lines.append(t("Reasons: {reasons}.", reasons=", ".join(named)))
    return lines


def _trend_line(answer: Answer, t: Callable[..., str]) -> str:
    if not (trend := answer.trend):
        return t("Too few tickets have different dates to show a trend.")
    shares = {"earlier": f"{trend.earlier_share:.1%}", "later": f"{trend.later_share:.1%}"}
    shares["day"] = str(trend.halfway)
    if trend.direction == "rising":
        return t("Their share is up: {earlier} before {day}, and {later} since.", **shares)
    if trend.direction == "falling":
        return t("Their share is down: {earlier} before {day}, and {later} since.", **shares)
    return t("No clear change: {earlier} before {day}, and {later} since.", **shares)
