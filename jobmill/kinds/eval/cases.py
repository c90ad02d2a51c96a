"""What an eval job is given, and what it makes of that."""

import json
import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from jobmill.files.record import Number
from jobmill.files.values import written_in
from jobmill.kinds.summarize.fields import Field as SummaryField
from jobmill.kinds.summarize.options import SummaryOptions
from jobmill.schemas.records import Problem, Usage

MAX_CASES = 100_000
MAX_REPEAT = 100
MAX_RUNS = 24
MAX_TURNS = 50
MAX_TRIALS = 500_000
MAX_TEXT_CHARACTERS = 2_000_000
MAX_GOLD_CHARACTERS = 100_000

MODEL_TARGETS = ("agent", "model", "summarize")
TOOL_USE, FIELD_LABELS = "tool use", "field labels"
"""Listed among a report's scorers. No plug-in can have a name with a space."""
READY_ANSWERS = "answers"
"""The target of a run whose answers came with its suite."""
RAISES = "raises"
"""The one key of a tool's result that stands for an exception."""
PARTIAL_PASS = "partial_pass"
"""What a partial run's event and manifest have in place of `pass`."""

Unanswered = Literal["empty", "cut_off", "refused", "out_of_steps", "malformed"]
Score = Annotated[
    float,
    Field(ge=0, le=100),
    PlainSerializer(lambda score: int(score) if score == int(score) else score, int | float),
]
Gold = Annotated[str, Field(max_length=MAX_GOLD_CHARACTERS)]


def _if_used(default: Any = None, **limits: Any) -> Any:
    """A field that is written only when it is used, since a plan's JSON identifies its run."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


class _Bounded(BaseModel):
    # With a limit, pydantic also refuses half an emoji, which could be neither stored nor sent.
    model_config = ConfigDict(str_max_length=MAX_TEXT_CHARACTERS)


class EvalOptions(_Bounded):
    """How every case of a run is asked and scored."""

    target: str = "agent"
    """`agent`, `model`, `summarize`, `answers` (those in the suite), a function or a URL."""
    agent: str | None = None
    """A plug-in agent to test in place of the built-in one."""
    prompt: str | None = Field(None, max_length=100_000)
    """A system prompt, or for `summarize` what replaces its instructions."""
    language: str | None = Field(None, max_length=100)
    """The language of the summaries."""
    max_output_tokens: int | None = Field(None, ge=1, le=200_000)
    """For the target `model`."""
    scorer: str | None = None
    """Unset means `exact`, or `choice` for a case that has choices."""
    extract: str | None = None
    """A pattern whose last match, or that match's first group, is the answer to score."""
    rubric: str | None = Field(None, max_length=100_000)
    judge_model: str | None = Field(None, max_length=300)
    more_scorers: list[str] = _if_used([], max_length=20)
    request: str | None = _if_used(max_length=100_000)
    """For a URL, the JSON to post, with placeholders."""
    answer_path: str | None = _if_used(max_length=1000)
    """For a URL, where its reply holds the answer."""
    fields: tuple[SummaryField, ...] = _if_used(())
    """For `summarize`, the fields to ask for and to score."""

    @property
    def scorers(self) -> list[str]:
        return [self.scorer, *self.more_scorers] if self.scorer else []

    @property
    def has_several_scorers(self) -> bool:
        return len(self.scorers) + bool(self.fields) > 1

    @property
    def calls_an_app(self) -> bool:
        return self.target not in (*MODEL_TARGETS, READY_ANSWERS)


class EvalPlan(_Bounded):
    """What the jobs of one run share."""

    suite: str
    options: EvalOptions
    summary: SummaryOptions | None = None
    """The summarizer's prompt, for the target `summarize`."""
    rescores: str | None = None
    """The batch whose stored answers this run scores. It then asks nothing itself."""
    answered_by: str | None = None
    """What gives the answers, if not the batch's model."""
    variant: str | None = _if_used()
    """Its name among the runs of a matrix."""
    matrix: list[str] = _if_used([])
    """The names of all those runs."""
    accepted: bool = _if_used(False)
    """If it meets its threshold, it is the next baseline even though it drops."""
    baseline: str | None = _if_used()
    """What its report is held against, unless that is a file: `last`, or a batch's id."""
    held_against: str | None = _if_used()
    """The id that `last` stood for, which saves later runs a reading of the whole history."""
    fail_on_drop: bool = _if_used(False)
    has_ids: bool = _if_used(False)
    """The cases' ids are the suite's own, and not just their numbers."""
    suite_size: int | None = _if_used()
    """How many cases the suite has, if this run is of chosen ones. Each of those must pass."""
    must_pass: list[str] = _if_used([])
    """Every answer to a case with one of these tags must pass."""
    tag_thresholds: dict[str, float] = _if_used({})
    threshold: float | None = _if_used()
    """The run's, where its jobs must know whether their answers pass."""

    @property
    def margin_names(self) -> list[str]:
        return ["required"] * bool(self.must_pass or self.suite_size) + [
            f"tag{number}" for number in range(len(self.tag_thresholds))
        ]

    def margins(self, case: "Case", score: float) -> dict[str, float]:
        """By how much an answer beats each demand on it. A run fails if a sum is negative."""
        margins = {
            f"tag{number}": score - least
            for number, (tag, least) in enumerate(self.tag_thresholds.items())
            if tag in case.tags
        }
        if self.suite_size or not set(self.must_pass).isdisjoint(case.tags):
            margins["required"] = 0 if passes(score, self.threshold or 0) else -1
        return margins


def passes(score: float, threshold: float) -> bool:
    """Whether one case is good enough. A zero never is, even under a threshold of 0."""
    return score > 0 and score >= threshold


def checked_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 100:
        raise ValueError(f"it must be a number from 0 to 100, not {threshold:g}")
    if 0 < threshold < 1:
        raise ValueError(
            f"scores run from 0 to 100, so almost anything would pass {threshold}. "
            f"Give {threshold * 100:g}"
        )
    return threshold


class Message(_Bounded):
    role: Literal["system", "user", "assistant"]
    content: str


class Check(_Bounded):
    """One demand on an answer, met by any of its golds."""

    scorer: str | None = None
    """Unset means the run's scorer."""
    golds: list[Gold] = []
    negate: bool = False
    label: str | None = None
    """The check as the suite wrote it."""
    weight: float | None = Field(None, ge=0, allow_inf_nan=False)


class ToolRule(_Bounded):
    """A tool call that a case requires or forbids."""

    tool: str
    arguments: dict[str, Any] = {}

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.tool}({arguments})" if arguments else self.tool


class Case(_Bounded):
    id: str
    question: str = Field(min_length=1)
    golds: list[Gold] = []
    """The right answers. Any one of them will do."""
    tags: list[str] = []
    messages: list[Message] = []
    """The whole conversation, if the suite gave one. `question` is its last user message."""
    choices: list[str] = Field([], max_length=26)
    checks: list[Check] = []
    """Used in place of `golds`. The answer gets their lowest score, or with weights their mean."""
    turns: list[str] = Field([], max_length=MAX_TURNS)
    """What the user says before the question, in the same session. Each is answered in turn."""
    required_tools: list[ToolRule] = []
    forbidden_tools: list[ToolRule] = []
    tool_results: dict[str, Any] = {}
    """What these tools return, in place of running."""
    pass_mark: Score | None = None
    """The case scores 100 if the mean of its checks reaches this, and otherwise 0."""
    copy_of: str | None = _if_used()
    """The job whose text and answer these are. Erasing that erases this case too."""

    @property
    def main_gold(self) -> str:
        """The first right answer, or the checks as the suite wrote them."""
        return "\n".join([check.label for check in self.checks if check.label] or self.golds[:1])

    @property
    def has_tool_rules(self) -> bool:
        return bool(self.required_tools or self.forbidden_tools)

    @property
    def listed_choices(self) -> str:
        return "\n".join(map("{}. {}".format, ascii_uppercase, self.choices))

    @property
    def conversation(self) -> list[dict[str, str]]:
        """The messages that ask this case."""
        turns = [dict(message) for message in self.messages]
        turns = turns or [{"role": "user", "content": self.question}]
        if self.choices:
            turns[-1]["content"] += f"\n\n{self.listed_choices}\n\nAnswer with the letter alone."
        return turns

    def checks_under(self, options: EvalOptions) -> list[tuple[str, Check]]:
        """Each check, with the name of the scorer that makes it in such a run."""
        usual = options.scorers or ["choice" if self.choices else "exact"]
        checks = self.checks or [Check(golds=self.golds)]
        if self.has_tool_rules and not (self.checks or self.golds or options.rubric):
            return []
        return [(name, c) for c in checks for name in ([c.scorer] if c.scorer else usual)]

    def scorers_under(self, options: EvalOptions) -> list[str]:
        return [name for name, _ in self.checks_under(options)] + [TOOL_USE] * self.has_tool_rules


class Answer(_Bounded):
    """What the target made of a case."""

    pred: str = ""
    """The answer."""
    unanswered: Unanswered | None = None
    flags: list[str] = []
    """The summarizer's own doubts about its summary."""
    fields: dict[str, Any] = _if_used({})
    """The values that came with the summary, without those that were invalid."""
    steps: Sequence[Mapping[str, Any]] = []
    """What an agent did: each step's code, output and error."""
    calls: Sequence[Mapping[str, Any]] = []
    """Its tool calls: each one's tool, arguments, result and error."""
    seconds: float | None = None
    cause: str | None = _if_used()
    """Why there is no answer, where more is known than `unanswered` says."""
    earlier_passes: int = _if_used(0)
    """How many answers in a row had passed by the baseline, in a run that fails on a drop."""
    repeatable: bool | None = _if_used()
    """If the case broke: whether each further answer was this one."""
    asked_again: int = _if_used(0)
    """How many further answers there were."""
    failure: Problem | None = _if_used()
    """Why a case that was asked in the caller's own process failed."""
    spent: Usage | None = _if_used()
    """What such a case used."""


class LineRuling(BaseModel):
    line: str
    supported: bool
    reason: str


class Grade(BaseModel):
    score: Score | None = None
    """None when the case is in error, which is no score at all."""
    reason: str | None = None
    """Why the score is under 100."""
    explanation: str | None = None
    extracted: str | None = None
    metrics: dict[str, float] = {}
    scores: dict[str, Score] = {}
    """Each scorer's own, where the run has several."""
    lines: list[LineRuling] = []
    """What `faithful` found of each line."""


class Trial(_Bounded):
    """One asking of one case: the input of an eval job."""

    case: Case
    stored: Answer | None = None
    """An earlier run's answer, to score without asking again."""
    earlier_passes: int = 0
    failed_before: int = 0
    """How many of the suite's cases failed in the baseline."""


# A suite's values as text, spelled as the file spells them.


_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


class BadCase(Exception):
    """What is wrong with one case and how to mend it. The reader adds the place."""


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value or "")
    return as_json(value)


def as_json(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{as_json(str(key))}: {as_json(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    if isinstance(value, Number) and _JSON_NUMBER.fullmatch(value):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def as_texts(value: Any) -> list[str]:
    """The value, or each of its items, leaving out blank ones."""
    items = value if isinstance(value, list | tuple) else [value]
    return [text for text in map(as_text, items) if text.strip()]


def unpacked(value: Any) -> Any:
    """The list or object that a table's cell spells in JSON or, as pandas writes it, in Python."""
    is_packed = isinstance(value, str) and value.lstrip()[:1] in ("[", "{")
    return value if not is_packed or (held := written_in(value.strip())) is None else held
