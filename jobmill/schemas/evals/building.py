"""From the outcomes of a run's trials to its report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from statistics import fmean

from jobmill.schemas.evals.cases import Case, EvalPlan
from jobmill.schemas.evals.report import (
    Counts,
    EvalReport,
    Latency,
    Outcome,
    Row,
    TagScore,
    Usage,
    passes,
)
from jobmill.schemas.evals.scorers import JUDGE
from jobmill.schemas.evals.statistics import confidence_interval, percentile

MICROS = 1_000_000


def build_report(
    results: Sequence[tuple[Case, list[Outcome]]],
    plan: EvalPlan,
    *,
    threshold: float,
    batch_id: str,
    model: str | None,
    checked_at: datetime,
    cost_usd: float | None = None,
) -> EvalReport:
    rows = [_row(case, outcomes, threshold) for case, outcomes in results]
    outcomes = [outcome for row in rows for outcome in row.outcomes]
    scores = _scores(rows)
    average = unrounded_average(rows)
    statuses = [row.status for row in rows]
    scorers = sorted({name for row in rows for name, _ in row.checks_under(plan.options)})
    return EvalReport(
        checked_at=checked_at,
        average_score=None if average is None else round(average, 1),
        passed=average is not None and average >= threshold and "error" not in statuses,
        threshold=threshold,
        interval=confidence_interval(scores) if scores else None,
        suite=plan.suite,
        batch_id=batch_id,
        model=plan.answered_by or model,
        options=plan.options,
        scorers=scorers,
        model_graded=JUDGE in scorers,
        prompt_version=plan.summary.prompt_version if plan.summary else None,
        rescores=plan.rescores,
        repeat=max((len(row.outcomes) for row in rows), default=1),
        counts=Counts(
            cases=len(rows),
            passed=statuses.count("passed"),
            failed=statuses.count("failed"),
            errors=statuses.count("error"),
            flaky=sum(row.flaky for row in rows),
            flagged=sum(bool(row.flags) for row in rows),
        ),
        metrics=_mean_metrics(outcomes),
        by_tag=_by_tag(rows),
        usage=Usage(
            input_tokens=sum(row.input_tokens for row in rows),
            output_tokens=sum(row.output_tokens for row in rows),
            cost_usd=cost_usd,
        ),
        latency=_latency(outcomes),
        rows=rows,
    )


def unrounded_average(rows: Iterable[Row]) -> float | None:
    """The mean of all scored trials, from whole millionths as the batch's counter holds them."""
    micros = [round(score * MICROS) for case in _scores(rows) for score in case]
    return sum(micros) / len(micros) / MICROS if micros else None


def _row(case: Case, outcomes: list[Outcome], threshold: float) -> Row:
    worst = min(outcomes, key=lambda outcome: -1 if outcome.score is None else outcome.score)
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    mean = None if worst.score is None else round(fmean(scores), 4)
    totals = {
        "score": mean,
        "metrics": _mean_metrics(outcomes),
        "flags": list(dict.fromkeys(flag for outcome in outcomes for flag in outcome.flags)),
        "input_tokens": sum(outcome.input_tokens for outcome in outcomes),
        "output_tokens": sum(outcome.output_tokens for outcome in outcomes),
    }
    labels = [check.label for check in case.checks if check.label]
    return Row(
        **dict(case) | dict(worst) | totals,
        gold="\n".join(labels or case.golds[:1]),
        status="error" if mean is None else "passed" if passes(mean, threshold) else "failed",
        flaky=len({passes(score, threshold) for score in scores}) > 1,
        repeats=outcomes if len(outcomes) > 1 else [],
    )


def _scores(rows: Iterable[Row]) -> list[list[float]]:
    cases = ([one.score for one in row.outcomes if one.score is not None] for row in rows)
    return [scores for scores in cases if scores]


def _by_tag(rows: list[Row]) -> dict[str, TagScore]:
    tagged = defaultdict(list)
    for row in rows:
        for tag in row.tags:
            tagged[tag].append(row)
    return {
        tag: TagScore(
            cases=len(scores),
            average_score=round(fmean(score for case in scores for score in case), 1),
            interval=confidence_interval(scores),
        )
        for tag in sorted(tagged)
        if (scores := _scores(tagged[tag]))
    }


def _mean_metrics(outcomes: list[Outcome]) -> dict[str, float]:
    values = defaultdict(list)
    for outcome in outcomes:
        for name, value in outcome.metrics.items():
            values[name].append(value)
    return {name: round(fmean(values[name]), 2) for name in values}


def _latency(outcomes: list[Outcome]) -> Latency | None:
    seconds = sorted(outcome.seconds for outcome in outcomes if outcome.seconds is not None)
    if not seconds:
        return None
    return Latency(median=percentile(seconds, 50), p95=percentile(seconds, 95), max=seconds[-1])
