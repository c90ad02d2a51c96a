"""The report of an eval run, or of several side by side, and its verdict in words."""

import json
from collections import Counter
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from jobmill.files.notices import printable, quoted
from jobmill.kinds.eval.cases import (
    Answer,
    Case,
    EvalOptions,
    Grade,
    Score,
    passes,
)
from jobmill.kinds.eval.labels import FieldScore
from jobmill.kinds.eval.statistics import Interval
from jobmill.schemas.records import FORMAT_VERSION, Problem, Usage

MOST_OF_BASELINE_LEFT_OUT = 0.1
MOST_OF_RUN_LEFT_OUT = 0.5

UNPAIRED = {"new": "only in this run", "gone": "only in the baseline", "error": "in error"}

DEFAULT_THRESHOLD = 80.0
NO_NOISE = "The target's answers are repeatable, so a case that broke is no noise."
MAY_BE_LUCK = (
    "What broke fails every time, but among so many failing cases it may have passed by luck. A "
    "baseline with --repeat 2 would tell."
)

SCORED_DIFFERENTLY = "The two were scored differently, so a case's answer may not have changed."
NO_BASELINE = "Nothing was compared: no earlier run that was scored in this way has passed."
NOT_RUN = "not_run"
"""The error of a case that its run was stopped before."""

Verdict = Literal["PASS", "FAIL", "ERROR"]

REASONS = {
    "wrong": "wrong",
    "partial": "partly right",
    "wrapped": "right, but wrapped in other words",
    "unsupported": "not supported by the ticket",
    "tool_use": "wrong use of tools",
    "no_match": "the pattern found no answer",
    "empty": "empty",
    "cut_off": "cut off",
    "refused": "refused",
    "out_of_steps": "out of steps",
    "malformed": "not in the required form",
}


def shown_score(score: float, threshold: float) -> str:
    """To one decimal, or as many as keep it on its side of the threshold."""
    rounded = (round(score, digits) for digits in range(1, 10))
    return f"{next((it for it in rounded if (it < threshold) == (score < threshold)), score):.12g}"


class Change(BaseModel):
    row: int
    """An index into the report's rows."""
    before: Score
    after: Score
    pred_before: str
    question_before: str | None = None
    """If the case has been reworded."""


class Unpaired(BaseModel):
    id: str
    question: str
    why: Literal["new", "gone", "error"]


class Comparison(BaseModel):
    """This run beside a baseline, over the cases that both scored."""

    baseline_batch_id: str | None
    baseline_model: str | None
    cases: int
    only_here: int
    only_in_baseline: int
    reworded: int = 0
    before: float
    after: float
    difference: float
    test: str
    p_value: float
    significant: bool
    broke: list[Change]
    fixed: list[Change]
    worse: list[Change] = []
    """Much lower, though on the same side of the threshold."""
    better: list[Change] = []
    not_compared: list[Unpaired] = []
    repeatable: bool = False
    """The cases that broke repeated their answers too often for their passes to have been luck."""
    may_be_luck: bool = False
    """They repeated their answers as often as they are asked, and that doesn't rule luck out."""
    scored_differently: bool = False
    """The two runs had other scorers, another rubric or another judge."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def too_few_compared(self) -> bool:
        """Whether so many cases were left out that a drop could hide among them."""
        lost = sum(case.why != "new" for case in self.not_compared)
        of_baseline, of_run = (
            lost / (self.cases + lost),
            self.only_here / (self.cases + self.only_here),
        )
        return of_baseline > MOST_OF_BASELINE_LEFT_OUT or of_run > MOST_OF_RUN_LEFT_OUT

    @property
    def dropped(self) -> bool:
        return self.significant and self.difference < 0

    @property
    def fails_the_gate(self) -> bool:
        return self.dropped or self.repeatable or self.too_few_compared

    @property
    def finding(self) -> str:
        if not self.significant:
            return "no significant change"
        return "significant drop" if self.dropped else "significant gain"

    @property
    def changes(self) -> list[tuple[str, Change]]:
        """Each with a word for it, the bad ones first."""
        words = ("broke", "worse", "fixed", "better")
        return [(word, change) for word in words for change in getattr(self, word)]

    @property
    def headline(self) -> str:
        reworded = f" ({self.reworded:,} reworded)" if self.reworded else ""
        more = {"much worse": self.worse, "much better": self.better}
        counts = Counter(case.why for case in self.not_compared)
        left_out = ", ".join(f"{count:,} {UNPAIRED[why]}" for why, count in counts.items())
        return (
            f"Against the baseline: {self.before:g} to {self.after:g} on {self.cases:,} paired "
            f"cases{reworded}, {self.finding} (p = {self.p_value:.2g}, {self.test}). "
            f"{len(self.broke):,} broke, {len(self.fixed):,} fixed"
            + "".join(f", {len(cases):,} {word}" for word, cases in more.items() if cases)
            + (f". Not compared: {left_out}" if left_out else "")
            + (", which is too many to rule out a drop." if self.too_few_compared else ".")
            + f" {NO_NOISE}" * self.repeatable
            + f" {MAY_BE_LUCK}" * self.may_be_luck
            + f" {SCORED_DIFFERENTLY}" * self.scored_differently
        )


class Shortfall(BaseModel):
    """A demand on some of a run's cases that they didn't meet."""

    tag: str | None
    """None for the cases of a partial run."""
    threshold: Score | None = None
    """The tag's own. None if every case had to pass."""
    average_score: float
    failed: list[str]
    """The ids of its cases that failed, in any of their answers."""

    @property
    def cause(self) -> str:
        tag = f",tag={printable(self.tag)}" if self.tag else ""
        if self.threshold is None:
            return f"eval_must_pass:failed={len(self.failed)}{tag}"
        return f"eval_tag_failed:average_score={self.average_score}{tag}"

    def __str__(self) -> str:
        tagged = f" tagged {quoted([self.tag])}" if self.tag else ""
        if self.threshold is None:
            return f"Every case{tagged} must pass, and these didn't: {quoted(self.failed, 10)}."
        return (
            f"The cases{tagged} average {self.average_score:g}, under their threshold of "
            f"{self.threshold:g}."
        )


class Outcome(Grade, Answer):
    """One trial, as it ended."""

    error: Problem | None = None
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def answer(self) -> Answer | None:
        """None if the error came before any answer did."""
        if self.score is None and not self.pred and not self.calls:
            return None
        kept = Answer.model_fields.keys() - {"spent"}
        return Answer(**{name: getattr(self, name) for name in kept})

    @property
    def was_run(self) -> bool:
        return not (self.error and self.error.code == NOT_RUN)

    @property
    def why(self) -> str:
        """For people: what kept this from 100."""
        if self.error and self.was_run:
            return f"error ({self.error.code}): {self.error.message}"
        reason = REASONS.get(self.reason or "", self.reason) if self.was_run else "not run"
        return ": ".join(part for part in (reason, self.explanation) if part)


class Row(Outcome, Case):
    """One case. Under repeats it has their mean score and the answer of the worst."""

    gold: str
    status: Literal["passed", "failed", "error"]
    flaky: bool = False
    repeats: list[Outcome] = Field(default_factory=list)

    @property
    def case(self) -> Case:
        return Case(**{name: getattr(self, name) for name in Case.model_fields})

    @property
    def outcomes(self) -> list[Outcome]:
        return self.repeats or [self]

    def passes_in_a_row(self, threshold: float) -> int:
        """Of its latest answers, in this run and in the baselines that led to it."""
        if not passes(self.score or 0, threshold):
            return 0
        return 1 if self.flaky else self.outcomes[0].earlier_passes + len(self.outcomes)


class TagScore(BaseModel):
    cases: int
    average_score: float
    interval: Interval


class Counts(BaseModel):
    cases: int
    passed: int
    failed: int
    errors: int
    """The cases with no score."""
    not_run: int = 0
    """Those of `errors` that the run was stopped before."""
    flaky: int
    flagged: int


class Latency(BaseModel):
    """Seconds to an answer, waits and retries included."""

    median: float
    p95: float
    max: float


class SupportedLines(BaseModel):
    """What `faithful` found, over all lines of all answers."""

    lines: int
    supported: int
    share: float
    """From 0 to 100."""
    interval: Interval

    def __str__(self) -> str:
        return (
            f"{self.supported:,} of {self.lines:,} lines are supported: {self.share:g}% "
            f"(95% interval {self.interval}, model-graded)."
        )


class StoredRun(BaseModel):
    """As much of an earlier report as a comparison or a rescore needs."""

    batch_id: str | None = None
    suite: str = "suite"
    model: str | None = None
    threshold: Score = DEFAULT_THRESHOLD
    options: EvalOptions = EvalOptions()
    scorers: list[str] = []
    variant: str | None = None
    matrix: list[str] = []
    has_ids: bool = False
    suite_size: int | None = None
    must_pass: list[str] = []
    tag_thresholds: dict[str, Score] = {}
    rows: list[Row] = Field(min_length=1)


class EvalReport(BaseModel):
    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    format_version: int = FORMAT_VERSION
    checked_at: datetime
    started_at: datetime | None = None
    average_score: float | None
    """Rounded to one decimal."""
    unrounded_score: float | None = Field(default_factory=lambda it: it.get("average_score"))
    """What is held against the threshold."""
    passed: bool = Field(alias="pass")
    verdict: Verdict
    threshold: Score
    interval: Interval | None
    suite: str
    batch_id: str
    model: str | None
    options: EvalOptions
    scorers: list[str]
    model_graded: bool
    prompt_version: str | None
    rescores: str | None
    repeat: int
    counts: Counts
    metrics: dict[str, float]
    by_tag: dict[str, TagScore]
    usage: Usage
    latency: Latency | None
    variant: str | None = None
    matrix: list[str] = []
    accepted: bool = False
    has_ids: bool = False
    by_scorer: dict[str, TagScore] = {}
    by_field: dict[str, FieldScore] = {}
    supported_lines: SupportedLines | None = None
    comparison: Comparison | None = None
    found_no_baseline: bool = False
    """It was to be compared with the last accepted run, and there is none."""
    against_first: Comparison | None = None
    fail_on_drop: bool = False
    suite_size: int | None = None
    must_pass: list[str] = []
    tag_thresholds: dict[str, Score] = {}
    shortfalls: list[Shortfall] = []
    under_threshold: bool = Field(default_factory=lambda report: report.get("verdict") == "FAIL")
    rows: list[Row]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def partial(self) -> bool:
        """Whether it ran only chosen cases, and so says nothing of the suite."""
        return self.suite_size is not None

    @property
    def extent(self) -> str:
        """Starts every headline."""
        if not self.suite_size:
            return ""
        return f"A partial run, of {self.counts.cases:,} of {self.suite_size:,} cases. "

    @property
    def name(self) -> str:
        return self.variant or self.model or "no model"

    @property
    def shown_score(self) -> str:
        """Only a run with a verdict has a score to stand behind."""
        if self.verdict == "ERROR" or self.unrounded_score is None:
            return "-"
        return shown_score(self.unrounded_score, self.threshold)

    @property
    def gate(self) -> Comparison | None:
        """What `--fail-on-drop` goes by."""
        is_held = self.fail_on_drop and not self.accepted
        return (self.comparison or self.against_first) if is_held else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def causes(self) -> list[str]:
        """Why it fails, if it does: the lines that a CI log can be searched for."""
        lines = []
        if (gate := self.gate) and gate.too_few_compared:
            lines.append(f"eval_not_compared:cases={len(gate.not_compared)}")
        if gate and gate.dropped:
            lines.append(
                f"eval_regressed:difference={gate.difference:.1f},p_value={gate.p_value:.2g}"
            )
        elif gate and gate.repeatable:
            lines.append(f"eval_broke:cases={len(gate.broke)}")
        if self.verdict == "FAIL":
            lines += [shortfall.cause for shortfall in self.shortfalls]
            lines += [f"eval_failed:average_score={self.average_score}"] * self.under_threshold
        return [f"{line},run={self.variant}" if self.variant else line for line in lines]

    @property
    def headline(self) -> str:
        """The verdict in words."""
        shortfalls = self.shortfalls if self.verdict == "FAIL" else []
        return self.extent + " ".join([*map(str, shortfalls), self._of_the_average])

    @property
    def _of_the_average(self) -> str:
        counts = self.counts
        if self.verdict != "ERROR":
            side = "is under" if self.under_threshold else "meets"
            return (
                f"The average score, {self.shown_score}, {side} "
                f"the threshold of {self.threshold:g}."
            )
        failed, of_all = counts.errors - counts.not_run, f"of {counts.cases:,} cases"
        causes = [f"{failed:,} {of_all} ended in error"] * bool(failed)
        causes += [f"the run was stopped before {counts.not_run:,} {of_all}"] * bool(counts.not_run)
        if self.average_score is None and not counts.not_run:
            return "No verdict: no case could be scored."
        so_far = f" The answers that were scored average {self.average_score or 0:g}."
        return (
            f"No verdict: {', and '.join(causes) or 'the run was stopped before its end'}."
            + so_far * (self.average_score is not None)
        )

    def to_json(self) -> bytes:
        return json.dumps(self.to_dict(), ensure_ascii=False, indent=2).encode() + b"\n"

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. Rows open with the four fields that everyone reads."""
        report = self.model_dump(mode="json", exclude={"rows"})
        report["rows"] = [
            {"question": row.question, "gold": row.gold, "pred": row.pred, "score": None}
            | row.model_dump(mode="json")
            for row in self.rows
        ]
        return report


class Difference(BaseModel):
    """A case that the runs didn't all score alike. Its lists have an entry for each run."""

    id: str
    question: str
    scores: list[Score | None]
    rows: list[int | None]
    """Indexes into each run's rows."""

    @property
    def spread(self) -> float:
        scores = [score for score in self.scores if score is not None]
        return max(scores) - min(scores)


class MatrixReport(BaseModel):
    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    format_version: int = FORMAT_VERSION
    checked_at: datetime
    passed: bool = Field(alias="pass")
    verdict: Verdict
    """The worst of the runs'."""
    threshold: Score
    """The first run's. Runs that were submitted apart may each have their own."""
    suite: str
    differences: list[Difference]
    runs: list[EvalReport]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def names(self) -> list[str]:
        """Of the runs. Those that share a name are numbered."""
        names = [run.name for run in self.runs]
        return [it + f" #{n}" * (names.count(it) > 1) for n, it in enumerate(names, 1)]

    @property
    def headline(self) -> str:
        passed = sum(run.passed for run in self.runs)
        errors = sum(run.verdict == "ERROR" for run in self.runs)
        is_shared = all(run.threshold == self.threshold for run in self.runs)
        met = f"{passed} of {len(self.runs)} runs met "
        met += f"the threshold of {self.threshold:g}" if is_shared else "their own thresholds"
        met += " and the demands on their cases" * any(run.shortfalls for run in self.runs)
        return (
            self.runs[0].extent
            + met
            + (f", and {errors} ended with no verdict." if errors else ".")
        )

    def to_json(self) -> bytes:
        return json.dumps(self.to_dict(), ensure_ascii=False, indent=2).encode() + b"\n"

    def to_dict(self) -> dict[str, Any]:
        runs = [run.to_dict() for run in self.runs]
        return self.model_dump(mode="json", exclude={"runs"}) | {"runs": runs}


AnyReport = EvalReport | MatrixReport


def runs_of(report: AnyReport) -> list[EvalReport]:
    return report.runs if isinstance(report, MatrixReport) else [report]


def gated(report: AnyReport) -> tuple[Verdict, str]:
    """The verdict that the exit status gives, and its reason."""
    gates = [run.gate for run in runs_of(report) if run.gate and run.gate.fails_the_gate]
    if not (gates and report.passed):
        return report.verdict, report.headline
    if any(gate.dropped for gate in gates):
        return "FAIL", f"The comparison shows a significant drop. {report.headline}"
    if any(gate.repeatable for gate in gates):
        return "FAIL", f"{NO_NOISE} {report.headline}"
    return "FAIL", f"Too few cases were compared to rule out a drop. {report.headline}"
