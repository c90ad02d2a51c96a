"""`jobmill eval`: its report files, its lines on the terminal and its exit status."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from datetime import UTC
from pathlib import Path
from typing import Any

import click

from jobmill.cli import results
from jobmill.cli.adapter import takes
from jobmill.cli.terminal import TimedOut, dollars, plural, say, show, show_json, show_table
from jobmill.errors import InputError, JobmillError
from jobmill.files.output import atomic_write, check_output
from jobmill.kinds.eval import formats, runs
from jobmill.kinds.eval.appending import add_cases
from jobmill.kinds.eval.operations.collecting import MakeCases
from jobmill.kinds.eval.operations.reading import GetEvalHistory
from jobmill.kinds.eval.operations.submitting import Evaluate
from jobmill.kinds.eval.report import (
    UNPAIRED,
    AnyReport,
    Comparison,
    EvalReport,
    MatrixReport,
    gated,
    runs_of,
)
from jobmill.producers.backend import Backend
from jobmill.producers.handles import Batch, view_of
from jobmill.producers.inputs import files_of
from jobmill.schemas.approvals import spell_call
from jobmill.schemas.records import BatchStatus
from jobmill.schemas.values import clipped, shorten

DEFAULT_OUT = Path("eval_result.json")
MOST_LINES = 20

Outputs = Mapping[str, Path]
"""The files that were asked for, by their flags' names."""

_FILE: dict[str, Any] = {"type": click.Path(path_type=Path), "metavar": "FILE"}
_WRITERS = {
    "out": lambda report: report.to_json(),
    "junit": formats.junit_report,
    "html": formats.html_report,
    "markdown": formats.markdown_report,
}


@takes(Evaluate, "eval")
@click.option("--out", **_FILE, help="The JSON report. Default: eval_result.json.")
@click.option("--junit", **_FILE, help="Also write JUnit XML.")
@click.option("--html", **_FILE, help="Also write a self-contained page.")
@click.option("--markdown", **_FILE, help="Also write a summary for a pull request.")
@click.option("--history", is_flag=True, help="Show the suite's past runs, and run nothing.")
@click.option("--resume", metavar="BATCH", multiple=True, help="Wait for earlier runs, and report.")
def evaluate(
    backend: Backend,
    request: Evaluate,
    history: bool,
    resume: tuple[str, ...],
    as_json: bool,
    **files: Path | None,
) -> None:
    outputs = {flag: path for flag, path in files.items() if path}
    if request.batch and (resume or history):
        raise InputError("--batch starts a run. Leave out --resume and --history.")
    if history:
        if outputs or resume or request.baseline or request.rescore:
            raise InputError("--history runs nothing, and writes no report. Give it just a SUITE.")
        _show_history(backend, request.suite_name, as_json)
    elif resume:
        _resume(backend, request, resume, outputs, as_json)
    elif backend.adapter.detaches:
        if outputs:
            raise InputError(
                "--detach writes no report. Ask for it later: jobmill eval --resume ID"
            )
        for run in (first := request.perform(backend)), *first.beside:
            results.show_detached(backend, run.id, as_json)
    else:
        sampled = files_of(view_of(backend, request.batch)) if request.batch else []
        _check(outputs, [*backend.adapter.sources, *sampled], request)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):  # A target may print.
            first = request.perform(backend)
        gate = first._baseline, first._fail_on_drop
        _see_through(backend, [first, *first.beside], outputs, as_json, *gate)


@takes(MakeCases)
@click.option("--to", **_FILE, help="Add them to this .jsonl or .yaml suite, which may be new.")
def case(backend: Backend, request: MakeCases, to: Path | None, as_json: bool) -> None:
    cases = request.perform(backend)
    if as_json or not to:
        for made in cases:
            show_json(made)
    if to:
        added = add_cases(to, cases)
        had = f" It had {len(cases) - added:,} already." * (added < len(cases))
        say(f"Added {plural(added, 'case')} to {to}.{had}")
        if agent := cases[0].get("agent"):
            say(f"To run it: jobmill eval {to} --agent {agent}")
        elif not any("gold" in made or "assert" in made for made in cases):
            say(f"To run them: jobmill eval {to} --target summarize --scorer faithful")


def finish(backend: Backend, batch: Batch, out: Path | None, as_json: bool) -> None:
    """End a detached run as a waiting one ends."""
    _check(outputs := {"out": out} if out else {}, [], Evaluate())
    _see_through(backend, [batch], outputs, as_json)


def _resume(
    backend: Backend, request: Evaluate, batch_ids: Sequence[str], outputs: Outputs, as_json: bool
) -> None:
    if backend.adapter.detaches or request.model_fields_set - {
        "budget",
        "baseline",
        "fail_on_drop",
    }:
        raise InputError(
            "A resumed run keeps its suite and options. Give --resume only with --budget, "
            "--baseline and the reports to write."
        )
    if request.fail_on_drop and not request.baseline and len(batch_ids) < 2:
        raise InputError("--fail-on-drop needs a report to compare with. Add --baseline REPORT.")
    backend.must_last = True
    backend.adapter.narrate("")
    baseline = runs.baseline_named(backend, request.baseline)
    found = [runs.find_run(backend, batch_id) for batch_id in batch_ids]
    _check(
        outputs, [it for run in found for it in view_of(backend, run.id).stored.sources], request
    )
    for run in found:
        backend.adapter.on_open(run.id)
        run.resume(budget=request.budget and request.budget / len(found))
    _see_through(backend, found, outputs, as_json, baseline, request.fail_on_drop or None)


def _check(outputs: Outputs, sources: Sequence[str], request: Evaluate) -> None:
    """Find an unwritable path before any call."""
    paths = {"out": DEFAULT_OUT, **outputs}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("Two reports would go to one file. Give each its own name.")
    if paths["out"].suffix.lower() in (".html", ".xml", ".md", ".csv", ".xlsx", ".jsonl"):
        raise InputError("--out takes a .json file. See also --html, --junit and --markdown.")
    baseline, rescored = str(request.baseline or ""), str(request.rescore or "")
    is_replaced = baseline and Path(baseline).resolve() == paths["out"].resolve()
    if request.fail_on_drop and is_replaced and "out" not in outputs:
        raise InputError(
            f"This run would replace its baseline, {baseline}, so a drop would pass on its second "
            "try. Copy the baseline to another name, or give --baseline last."
        )
    reports = [name for name in (baseline, rescored) if Path(name).is_file()]
    for flag, path in paths.items():
        # Only the default may replace a report that was read.
        check_output(path, [*sources, *(reports if flag in outputs else ())], suffixes=())


def _see_through(
    backend: Backend,
    batches: Sequence[Batch],
    outputs: Outputs,
    as_json: bool,
    baseline: runs.Baseline = None,
    fail_on_drop: bool | None = None,
) -> None:
    """Runs that are paused or time out get a report too, so that no earlier PASS is left."""
    try:
        statuses = list(map(results.follow, batches))
    except TimedOut:
        with suppress(JobmillError):
            _write(runs.report_on(backend, batches), outputs)
        raise
    report, unpaired = runs.report_on(backend, batches), None
    try:
        runs.hold_against(backend, report, baseline, fail_on_drop)
    except (InputError, OSError) as error:
        unpaired = error
    written = _write(report, outputs)
    _show(report, as_json, is_paused=any(status.pause_reason for status in statuses))
    say(f"Wrote {', '.join(map(str, written))}.")
    followed_up = [results.await_the_rest(backend, status) for status in statuses]
    if report.verdict == "ERROR":
        raise JobmillError(report.headline + _how_to_retry(backend, runs_of(report), statuses))
    if unpaired:
        raise unpaired
    causes = [line for run in runs_of(report) for line in run.causes]
    for line in causes:
        say(line)
    sys.exit(1 if causes or not all(followed_up) else 0)


def _write(report: AnyReport, outputs: Outputs) -> list[Path]:
    files = {path: _WRITERS[flag](report) for flag, path in {"out": DEFAULT_OUT, **outputs}.items()}
    for path, content in files.items():
        with atomic_write(path) as file:
            file.write(content)
    return list(files)


def _how_to_retry(backend: Backend, reports: list[EvalReport], statuses: list[BatchStatus]) -> str:
    # The next command's own worker wouldn't allow this one's function or URL.
    if not backend.is_durable or (backend.is_embedded and reports[0].options.calls_an_app):
        return ""
    if reports[0].partial:
        return " To run those that failed again, give --only-failed last."
    if any(row.error and row.error.code == "code_changed" for run in reports for row in run.rows):
        return ""
    commands = [f"jobmill retry {status.id}" for status in statuses if status.counts.failed]
    return f" To run those in error again: {'; '.join(commands)}" if commands else ""


def _show(report: AnyReport, as_json: bool, *, is_paused: bool) -> None:
    if not is_paused:
        if isinstance(report, EvalReport):
            _list_failures(report)
            if report.partial:
                _show_details(report)
        _name_errors(runs_of(report))
    if as_json:
        show_json(report.to_dict())
    elif not is_paused and isinstance(report, MatrixReport):
        _show_matrix(report)
    elif not is_paused:
        _show_run(runs_of(report)[0])
    sys.stdout.flush()


def _list_failures(report: EvalReport) -> None:
    """On standard error, where a CI log shows them even under `--json`."""
    with redirect_stdout(sys.stderr):
        _show_some(formats.failures_table(report), [24, 6, 36, 20, 24, 60])
        sys.stdout.flush()
    if any(row.reason == "wrapped" and row.status != "passed" for row in report.rows):
        say("To accept wrapped answers, --rescore the report with --scorer contains or --extract.")


def _show_details(report: EvalReport) -> None:
    """What the table of failures has no room for."""
    for row in [row for row in report.rows if row.status != "passed"][:MOST_LINES]:
        parts = [(f"Case {row.id}", row.question)]
        for number, step in enumerate(row.steps, 1):
            parts += [(f"Step {number}, {name}", text) for name, text in step.items()]
        parts += [("Tool", spell_call(call["tool"], call["arguments"])) for call in row.calls]
        for name, text in [*parts, ("Gold", row.gold), ("Answer", row.pred), ("Why", row.why)]:
            if text:
                say(f"{name}: {shorten(text, 4000)}", multiline=True)


def _name_errors(reports: Sequence[EvalReport]) -> None:
    errors = {row.why for run in reports for row in run.rows if row.error and row.was_run}
    if len(errors) <= 3:
        for error in sorted(errors):
            say(f"{error[0].upper()}{error[1:]}")


def _show_run(report: EvalReport) -> None:
    _show_some(formats.scores_table("tag", report.by_tag), [40])
    _show_some(formats.scores_table("scorer", report.by_scorer), [40])
    _show_some(formats.fields_table(report), [30])
    if report.comparison:
        _show_comparison(report, report.comparison)
    counts, usage = report.counts, report.usage
    extras = {"in error": counts.errors - counts.not_run, "not run": counts.not_run}
    extras |= {"flaky": counts.flaky, "flagged": counts.flagged}
    parts = [f"{counts.passed:,} passed", f"{counts.failed:,} failed"]
    parts += [f"{count:,} {name}" for name, count in extras.items() if count]
    graded = " (model-graded)" if report.model_graded else ""
    show(
        f"{plural(counts.cases, 'case')}, scored by {', '.join(report.scorers)}{graded}: "
        f"{', '.join(parts)}."
    )
    if report.supported_lines:
        show(str(report.supported_lines))
    if report.metrics:
        show(", ".join(f"{name} {value:.1f}" for name, value in report.metrics.items()) + ".")
    latency = report.latency
    show(
        f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens:,} out. "
        f"Cost: {dollars(usage.cost_usd)}."
        + (f" Latency: median {latency.median:.2f} s, p95 {latency.p95:.2f} s." if latency else "")
    )
    interval = f" 95% interval: {report.interval}." if report.verdict != "ERROR" else ""
    show("  ".join(gated(report)) + interval)


def _show_matrix(matrix: MatrixReport) -> None:
    for name, run in zip(matrix.names, matrix.runs, strict=True):
        if run.comparison or run.by_scorer or run.by_field or run.supported_lines:
            show(f"{name}: {run.supported_lines or ''}".rstrip())
        _show_some(formats.scores_table("scorer", run.by_scorer), [40])
        _show_some(formats.fields_table(run), [30])
        if run.comparison:
            _show_comparison(run, run.comparison)
    show(f"The runs differ on {plural(len(matrix.differences), 'case')}.")
    _show_some(formats.differences_table(matrix), [24, 40])
    show_table(formats.runs_table(matrix))
    show("  ".join(gated(matrix)))


def _show_history(backend: Backend, suite: str, as_json: bool) -> None:
    if not (past := GetEvalHistory(suite=suite or None).perform(backend)):
        say(f"There is no finished run of {suite or 'any suite'}.")
        return
    if as_json:
        for run in past:
            show_json(run.model_dump(mode="json", exclude={"rows"}))
        return
    header = ["started (UTC)", "suite", "run", "verdict", "score", "threshold", "95% interval"]
    table = [[*header, "cost", "cases", "scored by", "batch"]]
    for run in past:
        when = f"{(run.started_at or run.checked_at).astimezone(UTC):%Y-%m-%d %H:%M}"
        how = [f"{run.counts.cases:,}", ", ".join(run.scorers), run.batch_id]
        table.append([when, clipped(run.suite, 40), run.name, *formats.figures_of(run)[:5], *how])
    show_table(table)


def _show_comparison(report: EvalReport, comparison: Comparison) -> None:
    show(comparison.headline)
    lines = [
        f"{word}  {clipped(row.id, 40)}: {clipped(row.question, 70)} "
        f"({change.before:.4g} to {change.after:.4g})"
        for word, change in comparison.changes
        for row in [report.rows[change.row]]
    ]
    left_out = [
        f"{UNPAIRED[case.why]}  {clipped(case.id, 40)}: {clipped(case.question, 70)}"
        for case in comparison.not_compared
    ]
    for some, most in [(lines, 2 * MOST_LINES), (left_out, MOST_LINES)]:
        for line in some[:most]:
            show(f"  {line}")
        if len(some) > most:
            show(f"  ... and {len(some) - most:,} more in the report.")
    show()


def _show_some(table: formats.Table, widths: Sequence[int]) -> None:
    """Its first rows, if it has any. `widths` limit its first columns."""
    if len(table) > 1:
        shown = table[: MOST_LINES + 1]
        show_table([[*map(_fitted, row, widths), *row[len(widths) :]] for row in shown])
        if len(shown) < len(table):
            show(f"... and {len(table) - len(shown):,} more in the report.")
        show()


def _fitted(text: str, columns: int) -> str:
    """Clipped by its width on a terminal, where Hangul takes two columns."""
    from rich.cells import cell_len, set_cell_size

    line = clipped(text, columns)
    return line if cell_len(line) <= columns else set_cell_size(line, columns - 1).rstrip() + "…"
