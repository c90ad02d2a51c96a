"""Working out a run's report from its jobs' records."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from statistics import fmean
from typing import Any

from jobmill.kinds.eval.cases import (
    PARTIAL_PASS,
    Case,
    EvalPlan,
    passes,
)
from jobmill.kinds.eval.labels import FieldScore, field_scores, labels_of
from jobmill.kinds.eval.report import (
    NOT_RUN,
    Counts,
    EvalReport,
    Latency,
    Outcome,
    Row,
    Shortfall,
    SupportedLines,
    TagScore,
    shown_score,
)
from jobmill.kinds.eval.scorers import MODEL_GRADED
from jobmill.kinds.eval.statistics import confidence_interval, percentile
from jobmill.schemas.records import MICROS_PER_POINT, Problem, Usage


def build_report(manifest: Mapping[str, Any], records: Iterable[Mapping[str, Any]]) -> EvalReport:
    """`manifest` is the batch's, with its options. `records` are its jobs', in order."""
    plan, threshold = EvalPlan.model_validate(manifest["options"]), manifest["threshold"]
    cases = groupby(records, key=lambda record: record["position"])
    rows = [_row(list(repeats), threshold) for _, repeats in cases]
    outcomes = [outcome for row in rows for outcome in row.outcomes]
    scores = _scores(rows)
    average = _average(scores)
    is_under = average is None or average < threshold
    shortfalls = _shortfalls(plan, rows, threshold)
    meets = not (is_under or shortfalls)
    statuses = [row.status for row in rows]
    scorers = sorted({name for row in rows for name in row.scorers_under(plan.options)})
    # A cancelled batch can lack cases that were never submitted, and its own verdict knows that.
    has_passed = manifest.get("pass") or manifest.get(PARTIAL_PASS)
    is_whole = bool(rows) and "error" not in statuses and bool(has_passed or not meets)
    is_numbered = plan.suite_size or all(row.id == str(n) for n, row in enumerate(rows, 1))
    return EvalReport(
        checked_at=manifest["finished_at"],
        started_at=manifest["created_at"],
        average_score=None if average is None else _rounded(average),
        unrounded_score=average,
        passed=is_whole and meets,
        verdict=("PASS" if meets else "FAIL") if is_whole else "ERROR",
        threshold=threshold,
        interval=confidence_interval(scores) if scores else None,
        suite=plan.suite,
        batch_id=manifest["batch_id"],
        model=plan.answered_by or manifest["model"],
        options=plan.options,
        scorers=scorers,
        model_graded=not MODEL_GRADED.isdisjoint(scorers),
        prompt_version=manifest.get("prompt_version"),
        rescores=plan.rescores,
        repeat=max((len(row.outcomes) for row in rows), default=1),
        counts=Counts(
            cases=len(rows),
            passed=statuses.count("passed"),
            failed=statuses.count("failed"),
            errors=statuses.count("error"),
            not_run=sum(not row.was_run for row in rows),
            flaky=sum(row.flaky for row in rows),
            flagged=sum(bool(row.flags) for row in rows),
        ),
        metrics=_means(outcome.metrics for outcome in outcomes),
        by_tag=_by_tag(rows),
        usage=_total([Usage.model_validate(manifest["usage"]), *(it.spent for it in outcomes)]),
        latency=_latency(outcomes),
        variant=plan.variant,
        matrix=plan.matrix,
        accepted=plan.accepted,
        has_ids=plan.has_ids or not is_numbered,
        suite_size=plan.suite_size,
        must_pass=plan.must_pass,
        tag_thresholds=plan.tag_thresholds,
        shortfalls=shortfalls,
        under_threshold=is_under,
        by_scorer=_by_scorer(rows),
        by_field=_by_field(plan, rows),
        supported_lines=_supported_lines(rows),
        rows=rows,
    )


def _shortfalls(plan: EvalPlan, rows: list[Row], threshold: float) -> list[Shortfall]:
    """What `EvalPlan.margins` adds up for the run's event, with the cases at fault."""
    every: list[str | None] = [None] if plan.suite_size else [*plan.must_pass]
    found = []
    for tag, least in [*((tag, None) for tag in every), *plan.tag_thresholds.items()]:
        tagged = [row for row in rows if tag is None or tag in row.tags]
        failed = [row.id for row in tagged if row.status == "failed" or row.flaky]
        average = _average(_scores(tagged))
        if average is not None and (failed if least is None else average < least):
            shown = float(shown_score(average, least or 0))
            found.append(Shortfall(tag=tag, threshold=least, average_score=shown, failed=failed))
    return found


def _total(usages: Iterable[Usage | None]) -> Usage:
    parts = [usage for usage in usages if usage]
    costs = [usage.cost_usd for usage in parts if usage.cost_usd is not None]
    return Usage(
        input_tokens=sum(usage.input_tokens for usage in parts),
        output_tokens=sum(usage.output_tokens for usage in parts),
        cost_usd=sum(costs) if len(costs) == len(parts) else None,
    )


def _average(cases: list[list[float]]) -> float | None:
    """Worked out as the batch's final event does it, so that the two never disagree."""
    micros = [round(score * MICROS_PER_POINT) for case in cases for score in case]
    return sum(micros) / len(micros) / MICROS_PER_POINT if micros else None


def _rounded(average: float) -> float:
    return math.floor(average * 10 + 0.5) / 10


def _outcome(record: Mapping[str, Any]) -> Outcome:
    outcome = Outcome.model_validate({**record, **record.get("usage", {})})
    if outcome.score is None and not outcome.error:
        outcome.error = Problem(code=NOT_RUN, message="The run stopped before this case.")
    return outcome


def _row(records: list[Mapping[str, Any]], threshold: float) -> Row:
    case, outcomes = Case.model_validate(records[0]), list(map(_outcome, records))
    worst = min(outcomes, key=lambda outcome: -1 if outcome.score is None else outcome.score)
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    mean = None if worst.score is None else round(fmean(scores), 4)
    totals = {
        "score": mean,
        "metrics": _means(outcome.metrics for outcome in outcomes),
        "scores": _means(outcome.scores for outcome in outcomes),
        "flags": list(dict.fromkeys(flag for outcome in outcomes for flag in outcome.flags)),
        "input_tokens": sum(outcome.input_tokens for outcome in outcomes),
        "output_tokens": sum(outcome.output_tokens for outcome in outcomes),
    }
    return Row(
        **vars(case) | vars(worst) | totals,
        gold=case.main_gold,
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
    return {tag: _group(scores) for tag in sorted(tagged) if (scores := _scores(tagged[tag]))}


def _by_scorer(rows: list[Row]) -> dict[str, TagScore]:
    cases = defaultdict(list)
    for row in rows:
        for name in row.scores:
            cases[name].append([one.scores[name] for one in row.outcomes if name in one.scores])
    return {name: _group(scores) for name, scores in cases.items()}


def _by_field(plan: EvalPlan, rows: list[Row]) -> dict[str, FieldScore]:
    scored = ((row, one) for row in rows for one in row.outcomes if one.score is not None)
    return field_scores(plan.options.fields, [(labels_of(row), one.fields) for row, one in scored])


def _group(scores: list[list[float]]) -> TagScore:
    average = _rounded(fmean(score for case in scores for score in case))
    return TagScore(cases=len(scores), average_score=average, interval=confidence_interval(scores))


def _supported_lines(rows: list[Row]) -> SupportedLines | None:
    """The lines of one summary tend to go wrong together, so the interval is clustered by case."""
    cases = [[100.0 * it.supported for one in row.outcomes for it in one.lines] for row in rows]
    if not (cases := list(filter(None, cases))):
        return None
    group, lines = _group(cases), [line for case in cases for line in case]
    return SupportedLines(
        lines=len(lines),
        supported=lines.count(100),
        share=group.average_score,
        interval=group.interval,
    )


def _means(figures: Iterable[Mapping[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for some in figures:
        for name, value in some.items():
            values[name].append(value)
    return {name: round(fmean(values[name]), 2) for name in values}


def _latency(outcomes: list[Outcome]) -> Latency | None:
    seconds = sorted(outcome.seconds for outcome in outcomes if outcome.seconds is not None)
    if not seconds:
        return None
    return Latency(median=percentile(seconds, 50), p95=percentile(seconds, 95), max=seconds[-1])
