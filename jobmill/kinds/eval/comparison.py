"""Holding a run against others: pairing their cases, and finding earlier runs."""

import json
import os
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import ValidationError

from jobmill.errors import InputError
from jobmill.files.notices import printable
from jobmill.kinds.eval.answers import canonical
from jobmill.kinds.eval.cases import READY_ANSWERS, Case, passes
from jobmill.kinds.eval.repeatability import is_beyond_luck, luck
from jobmill.kinds.eval.report import (
    AnyReport,
    Change,
    Comparison,
    Difference,
    EvalReport,
    MatrixReport,
    Row,
    StoredRun,
    Unpaired,
    runs_of,
)
from jobmill.kinds.eval.statistics import ALPHA, holm, paired_test
from jobmill.schemas.records import check_format

LARGE_CHANGE = 20
"""In points. Half as many count too, if the lower score is at most half the higher."""


def compare(report: EvalReport, baseline: StoredRun | EvalReport) -> Comparison:
    """Compare the cases that both runs scored."""
    pairs = pair_up(report.rows, baseline.rows, by_id=report.has_ids)
    changes, left_out = [], []
    for place, row in enumerate(report.rows):
        old = baseline.rows[pairs[place]] if place in pairs else None
        if old is None or old.score is None or row.score is None:
            left_out.append(
                Unpaired(id=row.id, question=row.question, why="error" if old else "new")
            )
            continue
        change = Change(row=place, before=old.score, after=row.score, pred_before=old.pred)
        change.question_before = None if asked(old) == asked(row) else old.question
        changes.append(change)
    if not changes:
        raise InputError(
            "This run and the baseline have no scored case in common. "
            "Give a report of the same suite."
        )
    kept = set(pairs.values())
    gone = [old for n, old in enumerate(baseline.rows) if n not in kept and not report.partial]
    left_out += [Unpaired(id=old.id, question=old.question, why="gone") for old in gone]

    before, after = [change.before for change in changes], [change.after for change in changes]
    test, p_value = paired_test(before, after)
    bar = report.threshold
    changes.sort(key=lambda change: -abs(change.after - change.before))
    same_side = [c for c in changes if passes(c.before, bar) == passes(c.after, bar)]
    broke = [c for c in changes if passes(c.before, bar) and not passes(c.after, bar)]
    failing = sum(not passes(score, bar) for score in after)
    chances = _luck_of(report, baseline, {change.row: pairs[change.row] for change in broke})
    # Another tool's report names no scorer, and a partial run only those of its own cases.
    is_told = bool(baseline.scorers) and not report.partial
    return Comparison(
        repeatable=(is_repeatable := is_beyond_luck(chances, failing)),
        may_be_luck=bool(chances) and not is_repeatable,
        scored_differently=is_told and not scored_alike(report, baseline),
        baseline_batch_id=baseline.batch_id,
        baseline_model=baseline.model,
        cases=len(changes),
        only_here=len(report.rows) - len(pairs),
        only_in_baseline=len(gone),
        reworded=sum(change.question_before is not None for change in changes),
        before=round(fmean(before), 1),
        after=round(fmean(after), 1),
        difference=round(fmean(after) - fmean(before), 4),
        test=test,
        p_value=p_value,
        significant=p_value < ALPHA,
        broke=broke,
        fixed=[c for c in changes if passes(c.after, bar) and not passes(c.before, bar)],
        worse=[c for c in same_side if _is_much_lower(c.after, c.before)],
        better=[c for c in same_side if _is_much_lower(c.before, c.after)],
        not_compared=left_out,
    )


def side_by_side(runs: Sequence[EvalReport]) -> MatrixReport:
    """Also gives each run after the first its `against_first`."""
    first, *others = runs
    for run in others:
        try:
            run.against_first = compare(run, first)
        except InputError:
            if "ERROR" not in (first.verdict, run.verdict):
                raise InputError(
                    "These runs have no case in common. Give runs of one suite."
                ) from None
    tests = [run.against_first for run in others if run.against_first]
    for test, is_significant in zip(tests, holm([test.p_value for test in tests]), strict=True):
        test.significant = is_significant

    places = [pair_up(first.rows, run.rows, by_id=first.has_ids) for run in runs]
    differences = []
    for place, row in enumerate(first.rows):
        rows = [pairs.get(place) for pairs in places]
        scores = [
            None if n is None else run.rows[n].score for run, n in zip(runs, rows, strict=True)
        ]
        if len(set(scores)) > 1:
            differences.append(
                Difference(id=row.id, question=row.question, rows=rows, scores=scores)
            )
    verdicts = {run.verdict for run in runs}
    return MatrixReport(
        checked_at=max(run.checked_at for run in runs),
        passed=verdicts == {"PASS"},
        verdict="ERROR" if "ERROR" in verdicts else "FAIL" if "FAIL" in verdicts else "PASS",
        threshold=first.threshold,
        suite=first.suite,
        differences=sorted(differences, key=lambda difference: -difference.spread),
        runs=list(runs),
    )


def _luck_of(
    report: EvalReport, baseline: StoredRun | EvalReport, broke: Mapping[int, int]
) -> list[float]:
    """If no answer varies. `broke` has each such case's place in the baseline, by its own."""
    chances = [
        luck(baseline.rows[old].passes_in_a_row(report.threshold), first.asked_again)
        for place, old in broke.items()
        if (first := report.rows[place].outcomes[0]).repeatable
    ]
    return [] if not chances or _varies([*report.rows, *baseline.rows]) else chances


def _varies(rows: Sequence[Row]) -> bool:
    """One case that does, when asked again or under `--repeat`, shows that any may."""
    return any(
        row.outcomes[0].repeatable is False or len({one.pred for one in row.repeats}) > 1
        for row in rows
    )


def _is_much_lower(low: float, high: float) -> bool:
    return high - low >= (LARGE_CHANGE / 2 if low <= high / 2 else LARGE_CHANGE)


# Which case of one run is which of another.


def pair_up(cases: Sequence[Case], earlier: Sequence[Case], *, by_id: bool) -> dict[int, int]:
    """Each case's position among the earlier ones, by its own position.

    With `by_id`, a reworded case pairs with the one that had its id. A question that is unchanged
    goes first, though, since ids shift when a sheet's rows are numbered anew.
    """
    ours, theirs = list(map(asked, cases)), list(map(asked, earlier))
    keys: list[Callable[[Case, Hashable], Hashable]] = [
        lambda case, question: (case.id, question),
        lambda case, question: question,
        lambda case, question: case.id,
    ]
    pairs: dict[int, int] = {}
    for key in keys if by_id else keys[:2]:
        taken, free = set(pairs.values()), defaultdict[Hashable, deque[int]](deque)
        for place, case in enumerate(earlier):
            if place not in taken:
                free[key(case, theirs[place])].append(place)
        for place, case in enumerate(cases):
            if place not in pairs and (alike := free.get(key(case, ours[place]))):
                pairs[place] = alike.popleft()
    return dict(sorted(pairs.items()))


def asked(case: Case) -> Hashable:
    # A changed system prompt is what a comparison is for, so it is no part of the case.
    said = [message.content for message in case.messages if message.role != "system"]
    return tuple(map(canonical, [*case.turns, *(said or [case.question])])), tuple(case.choices)


# Reading an earlier run's JSON report.


ReportSource = str | os.PathLike[str] | AnyReport


def read_runs(source: ReportSource) -> list[StoredRun]:
    """The one run of a report, or those of a matrix."""
    if isinstance(source, AnyReport):
        return [StoredRun.model_validate(dict(run)) for run in runs_of(source)]
    if not isinstance(source, str | os.PathLike):
        raise InputError("Give an earlier run as its report, the report's file or its batch's id.")
    path = Path(source)
    name = printable(str(path))
    try:
        report = json.loads(path.read_bytes())
        runs = report.get("runs") if isinstance(report, dict) and "rows" not in report else None
        return [_run(run, name) for run in runs or [report]]
    except OSError as error:
        raise InputError(f"{name} can't be read: {error.strerror}. Check the path.") from None
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, TypeError, RecursionError) as error:
        problem = str(error)
    raise InputError(
        f"{name} is not an eval report ({printable(problem)}). "
        "Give the JSON file that `jobmill eval` wrote."
    )


def _run(report: Any, name: str) -> StoredRun:
    """Rows need only `question`, `gold`, `pred` and `score`, so any tool can write a baseline."""
    if not isinstance(report, dict) or not isinstance(report.get("rows"), list):
        raise ValueError('it has no list "rows"')
    check_format(report.get("format_version"), name)
    rows = [_completed(row, number) for number, row in enumerate(report["rows"], 1)]
    return StoredRun.model_validate(report | {"rows": rows})


def _completed(row: Any, number: int) -> dict[str, Any]:
    if not isinstance(row, dict) or "score" not in row:
        raise ValueError(f"row {number} has no score")
    status = "error" if row["score"] is None else "passed" if row["score"] == 100 else "failed"
    return {"id": str(number), "golds": [row.get("gold")], "status": status} | row


def failed_places(
    cases: Sequence[Case], runs: Iterable[StoredRun | EvalReport], *, by_id: bool
) -> list[int]:
    """Of the cases that failed when they were last asked. Give the latest run first."""
    failed: dict[tuple[str | None, int], bool] = {}
    for run in runs:
        for place, old in pair_up(cases, run.rows, by_id=by_id).items():
            row = run.rows[old]
            failed.setdefault((run.variant, place), row.status != "passed" or row.flaky)
    return sorted({place for (_, place), has_failed in failed.items() if has_failed})


class Earlier(NamedTuple):
    """A run that met its threshold, before the cost of reading its report."""

    batch_id: str
    held_against: str | None
    """What `last` stood for when it began, if that is known."""
    read: Callable[[], EvalReport | None]


def last_accepted(run: EvalReport, passed: Sequence[Earlier]) -> EvalReport | None:
    """The baseline for a run, of earlier ones that met their threshold, given the latest first.

    Each of those is held against its own baseline, and one that drops is never accepted. Whether
    anyone gated it at the time doesn't count, or a regression would pass on its second try.
    """
    accepted: dict[object, EvalReport] = {}

    def comparable(earlier: Earlier) -> EvalReport | None:
        if not (old := earlier.read()) or not scored_alike(old, run):
            return None
        shared = len(pair_up(run.rows, old.rows, by_id=run.has_ids))
        return old if shared * 2 > min(len(old.rows), len(run.rows)) else None

    def baseline_for(one: EvalReport) -> EvalReport | None:
        # The runs of one matrix are meant to differ.
        others = (it for it in reversed(accepted.values()) if not _are_of_one_matrix(it, one))
        return accepted.get(_subject(one)) or next(others, None)

    # One that has been a baseline was accepted, so nothing before it matters.
    baselines = {it.held_against for it in passed}
    for place, it in enumerate(passed):
        if it.batch_id in baselines and (old := comparable(it)) and _subject(old) == _subject(run):
            accepted[_subject(old)], passed = old, passed[:place]
            break
    for old in filter(None, map(comparable, reversed(passed))):
        with suppress(InputError):  # They have no case in common.
            if not old.accepted and (its := baseline_for(old)) and _may_have_dropped(old, its):
                continue
        accepted.pop(_subject(old), None)
        accepted[_subject(old)] = old
    return baseline_for(run)


def _may_have_dropped(run: EvalReport, baseline: EvalReport) -> bool:
    """A run without the gate didn't ask its broken cases again, so nothing shows them as noise."""
    comparison = compare(run, baseline)
    could_ask = run.options.target != READY_ANSWERS and not run.model_graded
    unasked = any(run.rows[it.row].outcomes[0].repeatable is None for it in comparison.broke)
    return comparison.fails_the_gate or (could_ask and unasked and not _varies(run.rows))


def _are_of_one_matrix(one: EvalReport, other: EvalReport) -> bool:
    return bool(one.variant and other.variant) and one.matrix == other.matrix


def scored_alike(one: StoredRun | EvalReport, other: StoredRun | EvalReport) -> bool:
    ours, theirs = (
        (run.scorers, run.options.extract, run.options.rubric, run.options.judge_model)
        for run in (one, other)
    )
    return ours == theirs


def _subject(run: EvalReport) -> object:
    return run.model, run.options.target, run.options.agent, run.variant
