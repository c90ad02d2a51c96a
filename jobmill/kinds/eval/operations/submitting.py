"""Submitting an eval: its options, the runs that they make, and the keys that resume those."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from jobmill.errors import InputError, NotFoundError
from jobmill.files.notices import printable, quoted
from jobmill.handlers import targets
from jobmill.handlers.offers import offer_of, unknown_plugin
from jobmill.kinds.eval import runs, summaries
from jobmill.kinds.eval.cases import (
    MAX_CASES,
    MAX_REPEAT,
    MAX_RUNS,
    MAX_TRIALS,
    READY_ANSWERS,
    Answer,
    Case,
    EvalOptions,
    EvalPlan,
    checked_threshold,
)
from jobmill.kinds.eval.columns import SuiteColumns
from jobmill.kinds.eval.comparison import ReportSource, failed_places, pair_up
from jobmill.kinds.eval.plans import PlannedRun, options_of
from jobmill.kinds.eval.report import (
    DEFAULT_THRESHOLD,
    EvalReport,
    StoredRun,
)
from jobmill.kinds.eval.runs import EvalRun
from jobmill.kinds.eval.scorers import BUILT_IN, FAITHFUL, JUDGE
from jobmill.kinds.eval.suites import Suite, check_golds, read_suite
from jobmill.kinds.summarize.fields import read_fields
from jobmill.kinds.summarize.operations import Fields, Language, read_prompt
from jobmill.llm.endpoint import prepare_model
from jobmill.producers.backend import Backend, Notify
from jobmill.producers.batches import Budget
from jobmill.producers.handles import view_of
from jobmill.producers.idempotency import Key, digest
from jobmill.producers.inputs import ADVICE, Files, files_of
from jobmill.producers.operation import Flag, Http, Only
from jobmill.producers.submitting import AsItIs, Submit, checked_model
from jobmill.schemas.metadata import key_value_pairs
from jobmill.schemas.patterns import compile_pattern
from jobmill.schemas.records import BatchStatus
from jobmill.schemas.text import normal_form
from jobmill.schemas.values import plural
from jobmill.store.ids import is_batch_id
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec, StoredBatch
from jobmill.store.teams import has_budget

USUAL_SAMPLE = 100
MOST_ASKED_HERE = 20
"""The most answers that a partial run gets in the caller's process, where it is one at a time."""

_COLUMNS = {"question_column", "gold_column", "tag_column", "id_column", "first_choice", "encoding"}
_ASKING = {
    "target", "answer_column", "request", "answer_path", "headers", "agent", "prompt", "language",
    "fields", "max_output_tokens", "repeat",
}  # fmt: skip


def _as_suite(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return Files([os.fspath(given)])
    if isinstance(given, Mapping) or not isinstance(given, Files | Iterable):
        raise ValueError('give a file, or a list of cases such as [{"q": ..., "a": ...}]')
    return given


def _as_names(given: Any) -> Any:
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        return list(dict.fromkeys(given))
    return [given] if isinstance(given, str) else given


def _as_ids(given: Any) -> Any:
    """A case without an id has its number for one."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [str(it) if type(it) is int else it for it in listed]


def _as_repeat(times: int) -> int:
    if not 1 <= times <= MAX_REPEAT:
        raise ValueError(f"it must be a whole number from 1 to {MAX_REPEAT}")
    return times


def _as_pattern(pattern: str) -> str:
    try:
        compile_pattern(pattern)
    except ValueError as error:
        raise ValueError(f"it is not a usable pattern ({error}). Correct it") from None
    return pattern


def _as_request(given: str | Mapping[str, Any]) -> str:
    from jobmill.kinds.eval.apps import check_request  # It brings an HTTP client.

    check_request(
        text := given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    )
    return text


def _read_prompts(paths: Sequence[str], notify: Notify) -> dict[str, str]:
    return {printable(path): read_prompt(path, notify) for path in paths}


def _read_headers(lines: Sequence[str], _: Notify) -> dict[str, str]:
    parts = (line.partition(":") for line in lines)
    return {name.strip(): value.strip() for name, _, value in parts}


Names = Annotated[
    Sequence[Annotated[str, Field(max_length=300)]] | None,
    BeforeValidator(_as_names),
    Flag("NAME", repeats=True),
    Http(str | list[str]),
]
Prompt = Annotated[str, Field(max_length=100_000)]
Cases = Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MAX_CASES, fail_fast=True)]


class Submitted(BatchStatus):
    beside: list[str] = Field(description="The ids of the other runs of its matrix.")


class Evaluate(Submit):
    """Score a suite, and pass or fail it.

    SUITE is JSON, JSON Lines, CSV, xlsx or YAML. Each run asks afresh, but the same command resumes
    a run that hasn't finished. It exits 1 under the threshold, and 3 if any case is in error.
    """

    route: ClassVar[str | None] = "POST /evals"

    suite: Annotated[
        Iterable[Mapping[str, Any]] | str | os.PathLike[str] | Files | None,
        PlainValidator(_as_suite),
        Flag("SUITE", read=lambda path, _: Files([path]), repeats=False),
        Http(Cases, name="cases", takes_files=True, keeps_spelling=True),
    ] = Field(default=None, kw_only=False, examples=[[{"q": "2+2?", "a": "4"}]])
    """The cases, laid out as the rows of a suite's file."""
    name: Annotated[str, Field(max_length=200), Flag("TEXT")] = "suite"
    """The suite's, by which its history is kept. A file's is by default its own."""
    threshold: Annotated[float | None, AfterValidator(checked_threshold), Flag("0-100")] = None
    """The average to reach. Default: 80."""
    must_pass: Annotated[Names, Flag("TAG", repeats=True)] = None
    """Fail if any case with this tag fails, whatever the average."""
    tag_threshold: Annotated[
        Mapping[str, Annotated[float, AfterValidator(checked_threshold)]] | None,
        Flag("TAG=0-100", read=lambda pairs, _: dict(key_value_pairs(pairs)), repeats=True),
    ] = None
    """The average that the cases with a tag must reach."""

    case: Annotated[
        Annotated[Sequence[str], BeforeValidator(_as_ids), Field(min_length=1)] | None,
        Flag("ID", repeats=True),
        Http(str | list[str]),
    ] = None
    """Run only this case. Your function or agent then runs here, where it can be debugged."""
    only_failed: Annotated[ReportSource | None, AsItIs, Flag("REPORT|last"), Http(str)] = None
    """Likewise run only the cases that failed in an earlier run."""

    target: Annotated[str | None, Flag("TARGET")] = None
    """What answers: agent (the default), model, summarize, FILE.py:FUNCTION, MODULE:FUNCTION or a
    URL. Shared workers call only what their JOBMILL_TARGETS allows."""
    answer_column: str | None = None
    """Score the answers in this column instead."""
    request: Annotated[
        str | Mapping[str, Any] | None,
        AfterValidator(_as_request),
        Flag("JSON"),
        Http(dict[str, Any]),
    ] = None
    """What to post to a URL. Default: {"question": "{{question}}"}."""
    answer_path: Annotated[str | None, Field(max_length=1000), Flag("PATH")] = None
    """Where a URL's reply has the answer, such as choices.0.message.content."""
    headers: Annotated[
        Mapping[str, str] | None,
        Flag("'NAME: VALUE'", "--header", read=_read_headers, repeats=True),
        Only("command", "python"),
    ] = None
    """For a URL."""
    agent: Annotated[str | None, Flag("NAME")] = None
    """Test your own plug-in agent."""
    model: Names = None  # type: ignore[assignment]
    """Default: MODEL_NAME, or else the workers'. Several are compared."""
    prompt: Annotated[
        Prompt | dict[str, Prompt] | None, Flag("FILE", read=_read_prompts, repeats=True)
    ] = None
    """A system prompt, or the summarizer's instructions. Several, each named, are compared."""
    language: Annotated[Language, Field(max_length=100)] = None
    """Of the summaries."""
    fields: Fields = None
    max_output_tokens: int | None = Field(default=None, ge=1, le=200_000)
    """For the target `model`."""
    repeat: Annotated[int | None, AfterValidator(_as_repeat)] = None
    """Ask each case this many times."""

    scorer: Names = Field(
        default=None,
        max_length=20,
        description=f"{', '.join(BUILT_IN)}, or your own. Default: exact. The lowest score counts.",
    )
    extract: Annotated[str | None, AfterValidator(_as_pattern), Flag("PATTERN")] = None
    """Score only the pattern's last match, or its group."""
    rubric: Annotated[str | None, Field(max_length=100_000), Flag("TEXT")] = None
    """Have a model grade every answer by this."""
    judge_model: Annotated[str | None, AfterValidator(checked_model), Flag("NAME")] = None
    """Default: the model under test, or the first of several."""

    baseline: Annotated[ReportSource | None, AsItIs, Flag("REPORT|last"), Http(str)] = None
    """Compare case by case with an earlier run's report or id, or with the `last` accepted."""
    fail_on_drop: bool = False
    """Fail on a significant drop from the baseline."""
    accept: bool = False
    """Make this run the next baseline, even if it drops."""

    rescore: Annotated[ReportSource | None, AsItIs, Flag("REPORT"), Http(str)] = None
    """Score the answers of this earlier run, and ask nothing. A suite gives them other golds."""
    batch: Annotated[str | None, Flag("BATCH")] = None
    """Judge a sample of this batch's summaries instead. The suite is then its tickets."""
    sample: int = Field(default=USUAL_SAMPLE, ge=1, le=MAX_CASES)
    """How many of them. Default: 100."""

    question_column: Annotated[Names, Flag("C", repeats=True)] = None
    """Several are joined."""
    gold_column: Annotated[Names, Flag("C", repeats=True)] = None
    """Each holds a right answer."""
    tag_column: Annotated[Names, Flag("C", repeats=True)] = None
    """Report scores by its values."""
    id_column: str | None = None
    """The column that holds each case's id."""
    first_choice: Annotated[int | None, Field(ge=0, le=1), Flag("0|1")] = None
    """The number of the first choice, where golds are numbers."""
    encoding: Annotated[str | None, Flag("NAME")] = None
    """Such as cp949, if the guess is wrong."""

    fresh: bool = False
    """Start anew, even if this run was interrupted."""
    budget: Budget = None

    @property
    def needs_real_redis(self) -> bool:
        return self.batch is not None

    @property
    def keys_requests(self) -> bool:  # type: ignore[override]
        """A matrix is several batches, so each has the key together with its own options."""
        return len(self.model or ()) < 2 and len(self._prompts) < 2

    def run(self, backend: Backend) -> EvalRun:
        baseline = runs.baseline_named(backend, self.baseline)
        planned = self._chosen(backend, self._with_gate(backend, self._planned(backend), baseline))
        if self.headers and not targets.is_url(self.target or ""):
            raise InputError("--header goes with --target URL. Add that, or leave it out.")
        planned = [self._with_baseline(backend, run, baseline) for run in planned]
        if self._is_partial and (answered := self._asked_here(backend, planned)):
            planned = [answered]
        first, share = planned[0], self.budget and self.budget / len(planned)
        if first.asks_an_app and backend.adapter.face != "http":
            backend.allow_target(self.target or "", dict(self.headers or {}))
        specs = [replace(self.spec_for(backend, it.spec(share)), model=it.model) for it in planned]
        self._announce(backend, planned, specs[0])
        if (
            first.asks_an_app or backend.adapter.face != "command"
        ) and not backend.adapter.detaches:
            backend.start_worker(needs_model=specs[0].needs_model)  # It finds a broken function.
        for spec in specs[1:]:
            backend.completed(spec)  # No run starts if a later one would be refused.
        handle, *beside = (
            EvalRun(backend, self.send_batch(backend, spec, run.jobs(), key))
            for run, spec, key in zip(
                planned, specs, self._keys(backend, planned, specs), strict=True
            )
        )
        handle.beside, handle._baseline = beside, baseline
        handle._fail_on_drop = self.fail_on_drop or None
        return handle

    def reply(self, backend: Backend, result: EvalRun) -> Submitted:
        status = super().reply(backend, result)
        return Submitted(**dict(status), beside=[run.id for run in result.beside])

    def _planned(self, backend: Backend) -> list[PlannedRun]:
        for name in self.model or ():
            checked_model(name)
        if "sample" in self.model_fields_set and not self.batch:
            raise InputError("--sample goes with --batch BATCH. Add that, or leave it out.")
        if self.batch:
            self._refuse(_ASKING | _COLUMNS | {"extract", "rescore"})
            planned = [self._sampling(backend, self.batch)]
        elif self.rescore:
            self._refuse(_ASKING)
            earlier = runs.runs_named(backend, self.rescore)
            planned = [self._rescoring(backend, run) for run in earlier]
        elif self.suite is not None:
            planned = [self._asking(backend)]
        else:
            raise InputError("Name a SUITE with its cases, or give --rescore or --batch.")
        return [variant for run in planned for variant in self._matrix(self._with_demands(run))]

    def _with_demands(self, run: PlannedRun) -> PlannedRun:
        """The options add to what the suite demands of its tags."""
        must_pass = [*dict.fromkeys([*run.plan.must_pass, *map(_tag, self.must_pass or ())])]
        given = {_tag(tag): least for tag, least in (self.tag_threshold or {}).items()}
        thresholds = run.plan.tag_thresholds | given
        tags = dict.fromkeys(tag for case in run.cases for tag in case.tags)
        known = {_tag(tag): tag for tag in tags}
        # A mistyped tag would demand nothing.
        unknown = [tag for tag in [*must_pass, *thresholds] if _tag(tag) not in known]
        if unknown and not run.plan.suite_size:
            raise InputError(
                f"No case has the tag {quoted(unknown, 5)}. The suite's tags are: "
                f"{quoted(tags, 20) or 'none'}."
            )
        return run.changed(
            must_pass=[known.get(_tag(tag), tag) for tag in must_pass],
            tag_thresholds={known.get(_tag(tag), tag): it for tag, it in thresholds.items()},
            threshold=run.threshold
            if must_pass or self.fail_on_drop or run.plan.suite_size
            else None,
        )

    def _chosen(self, backend: Backend, planned: list[PlannedRun]) -> list[PlannedRun]:
        """The cases of `case` together with those of `only_failed`."""
        plan, cases = planned[0].plan, planned[0].cases
        if self.accept and (self._is_partial or plan.suite_size):
            raise InputError("A partial run can't be a baseline. Give --accept to a whole one.")
        if not self._is_partial:
            return planned
        wanted, ids = set(map(_tag, self.case or ())), [_tag(case.id) for case in cases]
        if unknown := wanted.difference(ids):
            raise InputError(
                f"The suite has no case {quoted(sorted(unknown), 5)}. "
                f"Its ids are {quoted(ids, 10)}."
            )
        places = {place for place, case_id in enumerate(ids) if case_id in wanted}
        if self.only_failed is not None:
            earlier: Sequence[StoredRun | EvalReport] = (
                runs.latest_runs(backend, plan.suite)
                if self.only_failed == runs.LAST
                else runs.runs_named(backend, self.only_failed)
            )
            places.update(failed_places(cases, earlier, by_id=plan.has_ids))
        if not places:
            raise InputError(
                "No case of this suite failed in that run, so there is none to run again. For a "
                "verdict, leave --only-failed out."
            )
        return [run.only(sorted(places)) for run in planned]

    def _with_baseline(
        self, backend: Backend, run: PlannedRun, baseline: runs.Baseline
    ) -> PlannedRun:
        """A case that has broken is asked again, which tells nothing where a judge may vary."""
        if not baseline or self.accept or self._is_partial:
            return run
        asks_again = (
            self.fail_on_drop and (run.asks_a_model or run.asks_an_app) and not run.is_judged
        )
        is_needed = asks_again or baseline == runs.LAST
        return runs.with_baseline(backend, run, baseline, asks_again) if is_needed else run

    def _asked_here(self, backend: Backend, planned: list[PlannedRun]) -> PlannedRun | None:
        """The run with its answers, if the user's own code gives them and can run here."""
        run, options, adapter = planned[0], planned[0].plan.options, backend.adapter
        is_function = run.asks_an_app and not targets.is_url(options.target)
        if adapter.face == "http" or not (is_function or (run.asks_a_model and options.agent)):
            return None
        obstacles = {
            "it is detached": adapter.detaches,
            "it has a key": self.key is not None,
            "it is a matrix": planned[1:],
            f"it asks over {MOST_ASKED_HERE} times": sum(map(len, run.answers)) > MOST_ASKED_HERE,
            "they have the model": not (is_function or backend.is_embedded),
            "they keep to budgets": not is_function and (self.budget or has_budget(backend.store)),
        }
        if not (obstacle := next((why for why, holds in obstacles.items() if holds), None)):
            from jobmill.kinds.eval import apps, debugging  # They bring an HTTP client.

            if not is_function:
                spec = replace(run.spec(None), model=run.model)
                self._announce(backend, planned, backend.completed(spec))
                prepare_model(backend.settings)
                return debugging.ask_agent(backend, run)
            try:
                function = apps.load_function(self.target or "")
            except InputError as error:
                if backend.is_embedded:
                    raise
                obstacle = f"this process can't. {error}".rstrip(".")
            else:
                return debugging.ask_function(backend, run, function)
        backend.notify(f"Workers run your code, and log what it prints, since {obstacle}.")
        return None

    def _refuse(self, options: set[str]) -> None:
        if given := sorted(name for name in options & self.model_fields_set if getattr(self, name)):
            raise InputError(f"The option {quoted(given)} doesn't apply here. Leave it out.")

    def _asking(self, backend: Backend) -> PlannedRun:
        if self.answer_column and self.target not in (None, READY_ANSWERS):
            raise InputError("--answer-column has the answers already, so leave --target out.")
        if not self.answer_column and self.target == READY_ANSWERS:
            raise InputError("Name the column that holds the answers with --answer-column.")
        options = self._options(
            target=READY_ANSWERS if self.answer_column else self.target or "agent",
            prompt=next(iter(self._prompts.values()), None),
            fields=read_fields(self.fields, backend.notify),
        )
        suite, repeat = self._read(backend, options), self.repeat or 1
        if len(suite.cases) * repeat > MAX_TRIALS:
            raise InputError(f"A run asks at most {MAX_TRIALS:,} times. Lower --repeat.")
        plan = EvalPlan(suite=self.suite_name or self.name, options=options, has_ids=suite.has_ids)
        plan.must_pass, plan.tag_thresholds = suite.must_pass, suite.tag_thresholds
        answers: list[list[Answer | None]] = [[None] * repeat] * len(suite.cases)
        if self.answer_column:
            plan.answered_by = f"column {printable(self.answer_column)}"
            answers = [[Answer(pred=answer)] * repeat for answer in suite.answers]
        elif options.calls_an_app:
            plan.answered_by = options.target
        return PlannedRun(plan, suite.cases, answers, self._threshold()).prompted(options.prompt)

    def _rescoring(self, backend: Backend, run: StoredRun) -> PlannedRun:
        options = self._options(run.options)
        cases, rows, has_ids = [row.case for row in run.rows], run.rows, run.has_ids
        demands: StoredRun | Suite = run
        if self.suite is None:
            for case in cases:
                check_golds(f"Case {quoted([case.id])} of the report", case, options)
        else:
            demands = suite = self._read(backend, options)
            cases, has_ids = suite.cases, suite.has_ids
            pairs = pair_up(cases, rows, by_id=False)  # An answer to another question is no answer.
            if missing := [case.id for place, case in enumerate(cases) if place not in pairs]:
                raise InputError(
                    f"The report has no answer to case {quoted(missing, 5)}, and a rescore asks "
                    "nothing. Run the suite without --rescore."
                )
            rows = [rows[place] for place in pairs.values()]
        plan = EvalPlan(
            suite=self.suite_name or run.suite,
            options=options,
            rescores=run.batch_id or "unknown",
            answered_by=run.model or "unknown",
            variant=run.variant,
            matrix=run.matrix,
            has_ids=has_ids,
            suite_size=run.suite_size if self.suite is None else None,
            must_pass=demands.must_pass,
            tag_thresholds=demands.tag_thresholds,
        )
        answers = [[outcome.answer for outcome in row.outcomes] for row in rows]
        return PlannedRun(plan, cases, answers, self._threshold(run.threshold))

    def _sampling(self, backend: Backend, batch_id: str) -> PlannedRun:
        """Redis keeps no finished ticket, so the batch's files are read again."""
        scorer = JUDGE if self.rubric else FAITHFUL
        options = self._options(EvalOptions(target=READY_ANSWERS, scorer=scorer))
        if not set(options.scorers) <= {FAITHFUL, scorer}:
            raise InputError("A batch has no golds. Score it with faithful, or by a --rubric.")
        batch = (view := view_of(backend, batch_id)).stored
        summaries.check_sampled(batch)
        is_given = self.suite is not None or backend.adapter.face == "http"  # Not a server's files.
        if not (files := self._files if is_given else files_of(view)):
            raise InputError(f"Name the tickets: jobmill eval FILE --batch {batch.id}. {ADVICE}")
        drawn = summaries.sample(view, files, self.sample)
        sample = [(summaries.masked(text), record) for text, record in drawn]
        cases = [Case(id=it["id"], question=text, copy_of=it["job_id"]) for text, it in sample]
        answers = [
            [Answer(pred=summaries.masked("\n".join(it["summary"])), flags=it.get("flags", []))]
            for _, it in sample
        ]
        name = self.name if "name" in self.model_fields_set else batch.name or batch.id
        plan = EvalPlan(suite=name, options=options, answered_by=batch.model, has_ids=True)
        return PlannedRun(plan, cases, answers, self._threshold())

    def _matrix(self, run: PlannedRun) -> list[PlannedRun]:
        """Every model with every prompt."""
        models, prompts = self.model or (), self._prompts
        if len(models) < 2 and len(prompts) < 2:
            return [replace(run, model=next(iter(models), None))]
        if not run.asks_a_model:
            raise InputError(
                "No model gives these answers, so there are none to compare. Give one."
            )
        if (len(models) or 1) * (len(prompts) or 1) > MAX_RUNS:
            raise InputError(f"A matrix has at most {MAX_RUNS} runs. Give fewer models or prompts.")
        if models[1:] and run.is_judged and not self.judge_model:
            # Scores from different judges don't compare.
            run = run.changed(
                options=run.plan.options.model_copy(update={"judge_model": models[0]})
            )
        named = {
            " + ".join([model] * (len(models) > 1) + [prompt] * (len(prompts) > 1)): (model, prompt)
            for model, prompt in product(models or [""], prompts or [""])
        }
        return [
            replace(run, model=model or None)
            .prompted(prompts.get(prompt))
            .changed(variant=name, matrix=sorted(named))
            for name, (model, prompt) in named.items()
        ]

    def _with_gate(
        self, backend: Backend, planned: list[PlannedRun], baseline: runs.Baseline
    ) -> list[PlannedRun]:
        """A run remembers a baseline that is `last` or an id, so a later report is gated too."""
        if self.fail_on_drop and not baseline and len(planned) < 2:
            raise InputError(
                "--fail-on-drop needs a report to compare with. Add --baseline REPORT."
            )
        if baseline and not isinstance(baseline, str):
            earlier, cases = baseline[0], planned[0].cases
            by_id = planned[0].plan.has_ids or any(it.id != str(n) for n, it in enumerate(cases, 1))
            if not pair_up(cases, earlier.rows, by_id=by_id):
                raise InputError(
                    "The baseline has none of this suite's cases. Give a report of this suite."
                )
            if earlier.scorers and set(earlier.scorers) != planned[0].scorers:
                backend.notify(
                    f"The baseline was scored by {', '.join(earlier.scorers)}, and this run isn't. "
                    "To compare the answers alone, --rescore the baseline first."
                )
        named = self.baseline if isinstance(self.baseline, str) else ""
        kept = named if named == runs.LAST or is_batch_id(named) else None
        if baseline and not kept and backend.adapter.detaches:
            raise InputError("--detach keeps no baseline's file. Give it to `eval --resume` later.")
        gate = {"baseline": kept, "fail_on_drop": self.fail_on_drop, "accepted": self.accept}
        return [run.changed(**gate) for run in planned]

    def _announce(self, backend: Backend, planned: list[PlannedRun], spec: BatchSpec) -> None:
        run, options = planned[0], planned[0].plan.options
        cases = plural(len(run.cases), "case")
        asked = f"Evaluating {cases} on {options.target}"
        if run.asks_a_model:
            doing = f"Evaluating {cases}" + f" in {len(planned)} runs" * (len(planned) > 1)
            model = " and ".join(self.model or ())
        elif run.is_judged:
            doing = f"{asked}, and judging them" if run.asks_an_app else f"Judging {cases}"
            model = options.judge_model or spec.model or ""
        else:
            doing = f"{'Rescoring' if run.plan.rescores else 'Scoring'} {cases}"
            backend.adapter.narrate(f"{asked if run.asks_an_app else doing}, with no model call.")
            return
        sample = "\n".join(case.question[:1000] for case in run.cases[:20])
        shown = spec if backend.runs_local_model else replace(spec, model=model)
        self.announce(backend, shown, doing, sample)

    def _keys(
        self, backend: Backend, planned: list[PlannedRun], specs: list[BatchSpec]
    ) -> Sequence[Key | None]:
        """The caller's, which with another suite or other options names another run.

        A command that has none resumes what is unfinished, and with it keeps the finished runs of
        its matrix.
        """
        if self._request_key and not planned[1:]:
            return [self._request_key]
        if self.key is not None:
            reuse: Any = "never" if self.fresh else "always"
            return [
                Key(f"{it.content}:{self.key}", reuse=reuse, options=it.identity) for it in planned
            ]
        if backend.adapter.face != "command":
            return [None] * len(planned)
        shared = _version_of_needs(backend, specs[0]) if specs[0].needs else ""
        if planned[1:]:
            pairs = zip(planned, specs, strict=True)
            asked = [[spec.asked(run.identity), backend.model_for(spec)] for run, spec in pairs]
            shared += digest(json.dumps(asked))
        reuse = "never" if self.fresh else "unfinished"
        keys = [
            replace(Key.for_content(run.content + shared, spec, reuse), options=run.identity)
            for run, spec in zip(planned, specs, strict=True)
        ]
        if self.fresh or not planned[1:]:
            return keys
        found = [_earlier(backend, key, spec) for key, spec in zip(keys, specs, strict=True)]
        # Runs are submitted in order, so one that is older than the first is of an earlier command.
        found = [
            it if it and found[0] and it.created_ms >= found[0].created_ms else None for it in found
        ]
        is_unfinished = any(it and it.state != "finished" for it in found)
        return [
            replace(key, reuse="always" if earlier and is_unfinished else "never")
            for key, earlier in zip(keys, found, strict=True)
        ]

    def _options(self, usual: EvalOptions | None = None, **worked_out: Any) -> EvalOptions:
        kept = dict(usual, scorer=usual.scorers) if usual else {}
        given = {name: value for name, value in self if value and name in EvalOptions.model_fields}
        return options_of(kept | given | worked_out)

    def _threshold(self, usual: float = DEFAULT_THRESHOLD) -> float:
        return float(usual if self.threshold is None else self.threshold)

    def _read(self, backend: Backend, options: EvalOptions) -> Suite:
        columns = SuiteColumns(
            question=self.question_column or (),
            gold=self.gold_column or (),
            tags=self.tag_column or (),
            id=self.id_column,
            answer=self.answer_column,
            first_choice=self.first_choice,
            encoding=self.encoding,
        )
        if self._files[1:]:
            raise InputError("A suite is one file. Send just one.")
        source: Any = self._files[0] if self._files else self.suite
        return read_suite(source, options, columns, backend.notify)

    @property
    def suite_name(self) -> str:
        """Empty if neither a name nor a file was given."""
        if "name" in self.model_fields_set:
            return self.name
        return next((printable(Path(str(it)).name)[:200] for it in self._files), "")

    @property
    def _is_partial(self) -> bool:
        return self.case is not None or self.only_failed is not None

    @property
    def _files(self) -> Sequence[Any]:
        return self.suite.sources if isinstance(self.suite, Files) else ()

    @property
    def _prompts(self) -> Mapping[str, str]:
        return {"": self.prompt} if isinstance(self.prompt, str) else self.prompt or {}


class Rescore(Evaluate):
    """Score a report's answers again: in another way, or against the golds of `suite`."""

    route = None

    rescore: Annotated[ReportSource, AsItIs] = Field(alias="report", kw_only=False)


def _tag(text: str) -> str:
    """A tag or an id, as it compares. macOS splits Hangul into letters."""
    return " ".join(normal_form("NFC", text).split())


def _earlier(backend: Backend, key: Key, spec: BatchSpec) -> StoredBatch | None:
    with suppress(NotFoundError):
        if batch_id := batches.find_by_identity(backend.store, key.identity(backend.store, spec)):
            return batches.read_batch(backend.store, batch_id)
    return None


def _version_of_needs(backend: Backend, spec: BatchSpec) -> str:
    """Of the plug-ins and a URL's headers: the live workers' or, with none, these settings'."""
    offers = [offer for offer in backend.offers() if offer.covers(spec.kind)]
    group, _, name = spec.needs[0].partition(":")
    if group == "target" and not offers:
        return ""  # A worker that allows it may be about to start.
    offers = offers or [offer_of(backend.settings)]
    if not (able := [offer for offer in offers if offer.covers(spec.kind, spec.needs)]):
        raise unknown_plugin(spec.needs, offers)
    return " ".join(sorted({offer.plugins_version + offer.targets.get(name, "") for offer in able}))
