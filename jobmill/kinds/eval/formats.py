"""An eval's report as a page, as JUnit XML, as Markdown and as tables."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jobmill.kinds.eval.report import (
    NO_BASELINE,
    UNPAIRED,
    AnyReport,
    Comparison,
    EvalReport,
    MatrixReport,
    Row,
    TagScore,
    gated,
    runs_of,
    shown_score,
)
from jobmill.pages import catalog, document
from jobmill.schemas.values import clipped, dollars

Table = list[list[str]]


def html_report(report: AnyReport) -> bytes:
    verdict, headline = gated(report)
    view = (files(__package__) / "page" / "view.js").read_text("utf-8")
    korean = {english: text for english, text in catalog("ko").items() if f'"{english}"' in view}
    return document(
        __package__,
        scripts=("view.js", "page.js"),
        title=f"{verdict} · {report.suite}" + " (partial)" * runs_of(report)[0].partial,
        headline=headline,
        report=_in_a_script(report.to_dict()),
        korean=_in_a_script(korean),
    )


def _in_a_script(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


# An eval report as JUnit XML, which CI systems show as test results.


_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_report(report: AnyReport) -> bytes:
    root = Element("testsuites")
    root.extend(_suite(run) for run in runs_of(report))
    root.attrib = _totals(root)
    indent(root)
    text = _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _suite(report: EvalReport) -> Element:
    """One test for each case, then one for each gate on the run as a whole."""
    title = f"{report.suite} ({report.variant})" if report.variant else report.suite
    title += " (partial)" * report.partial
    suite = Element("testsuite", name=title)
    properties = SubElement(suite, "properties")
    for name in ("batch_id", "model", "average_score", "threshold", "model_graded"):
        SubElement(properties, "property", name=name, value=str(getattr(report, name)))
    suite.extend(_case(title, row) for row in report.rows)

    gate = SubElement(suite, "testcase", classname=title, name="average score")
    if report.verdict == "ERROR":
        SubElement(gate, "error", message=report.headline)
    elif not report.passed:
        SubElement(gate, "failure", message=report.headline)
    if report.gate:
        gate = SubElement(suite, "testcase", classname=title, name="baseline")
        if report.gate.fails_the_gate:
            SubElement(gate, "failure", message=report.gate.headline)
    when = f"{report.checked_at:%Y-%m-%dT%H:%M:%S}"
    suite.attrib |= _totals(suite) | {"timestamp": when}
    return suite


def _totals(element: Element) -> dict[str, str]:
    tests = element.findall(".//testcase")
    return {
        "tests": str(len(tests)),
        "failures": str(len(element.findall(".//failure"))),
        "errors": str(len(element.findall(".//error"))),
        "skipped": str(len(element.findall(".//skipped"))),
        "time": f"{sum(float(test.get('time', 0)) for test in tests):.3f}",
    }


def _case(suite: str, row: Row) -> Element:
    name = f"{row.id}: {clipped(row.question, 100)}"
    case = Element("testcase", classname=suite, name=name, time=f"{_seconds(row):.3f}")
    if not row.was_run:
        SubElement(case, "skipped", message=row.why)
    elif row.status != "passed":
        problem = SubElement(case, "error" if row.error else "failure")
        problem.set("type", row.error.code if row.error else row.reason or "")
        problem.set("message", row.why if row.error else f"Scored {row.score:g}: {row.why}")
        problem.text = f"Question: {row.question}\nGold: {row.gold}\nAnswer: {row.pred}"
    return case


def _seconds(row: Row) -> float:
    return sum(outcome.seconds or 0 for outcome in row.outcomes)


# An eval report as GitHub-flavoured Markdown, short enough for a pull request's comment.


MOST_ROWS = 15
MOST_CHARACTERS = 65_000
"""GitHub refuses a comment of over 65,536."""

_WORDS = re.compile(r"(?:[A-Za-z\d%,()=+ -]|\.(?![A-Za-z]))*|\$[\d.,]+")


def markdown_report(report: AnyReport) -> bytes:
    runs = runs_of(report)
    verdict, headline = gated(report)
    parts = [f"## {verdict}: {_text(report.suite)}" + " (partial)" * runs[0].partial]
    # A shortfall quotes the suite's tags and ids.
    parts.append(_text(headline, 1000) if runs[0].shortfalls else headline)
    parts.append(_table(runs_table(report)))
    if isinstance(report, MatrixReport):
        parts += _folded("Cases where the runs differ", differences_table(report))
        for name, run in zip(report.names, runs, strict=True):
            parts += [f"### {_text(name)}", *_details(run)]
    else:
        parts += _details(report)
    while len(text := "\n\n".join(parts)) > MOST_CHARACTERS:
        parts[-2:] = ["The rest is in the full report."]
    return f"{text}\n".encode(errors="replace")


def _details(run: EvalReport) -> list[str]:
    parts = [str(run.supported_lines)] if run.supported_lines else []
    if run.by_scorer:
        parts.append(_table(scores_table("scorer", run.by_scorer)))
    if run.by_field:
        parts.append(_table(fields_table(run)))
    parts += [NO_BASELINE] * run.found_no_baseline
    if comparison := run.comparison:
        left_out = [[one.id, one.question, UNPAIRED[one.why]] for one in comparison.not_compared]
        parts.append(comparison.headline)
        parts += _folded("Cases that changed", changes_table(run, comparison), is_open=True)
        parts += _folded("Cases not compared", [["case", "question", "why"], *left_out])
    parts += _folded("Failing cases", failures_table(run))
    return parts + _folded("Tags", scores_table("tag", run.by_tag))


def _folded(title: str, table: Table, *, is_open: bool = False) -> list[str]:
    if not (count := len(table) - 1):
        return []
    rest = f"\n\n{count - MOST_ROWS:,} more are in the full report." if count > MOST_ROWS else ""
    return [
        f"<details{' open' * is_open}><summary>{title} ({count:,})</summary>\n\n"
        f"{_table(table[: MOST_ROWS + 1])}{rest}\n\n</details>"
    ]


def _table(table: Table) -> str:
    header, *rows = ([_text(cell).replace("|", r"\|") for cell in row] for row in table)
    lines: Sequence[list[str]] = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str, most: int = 80) -> str:
    """All but plain words go in a code span, where no link, tag or @mention has any effect."""
    line = "".join(c if c.isprintable() else "\ufffd" for c in clipped(text, most))
    if _WORDS.fullmatch(line):
        return line
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    # Renderers disagree on whether a backslash before an escaped pipe ends the cell.
    line = line.replace("\\|", "\\\u200b|")
    return f"{fence} {line} {fence}" if len(fence) > 1 else f"`{line}`"


# The tables that the terminal and the Markdown summary share. The first row is the header.


def runs_table(report: AnyReport) -> Table:
    header = ["run", "verdict", "score", "threshold", "95% interval", "cost", "median", "p95"]
    if isinstance(report, EvalReport):
        return [header, [report.name, *figures_of(report)]]
    table = [[*header, "against the first"]]
    for name, run in zip(report.names, report.runs, strict=True):
        against = ""
        if test := run.against_first:
            against = f"{test.difference:+.1f}, {test.finding} (p = {test.p_value:.2g})"
            against += ", scored differently" * test.scored_differently
        table.append([name, *figures_of(run), against])
    return table


def figures_of(run: EvalReport) -> list[str]:
    latency, interval = run.latency, run.verdict != "ERROR" and run.interval
    return [
        run.verdict,
        run.shown_score,
        f"{run.threshold:g}",
        str(interval or "-"),
        dollars(run.usage.cost_usd),
        f"{latency.median:.2f} s" if latency else "-",
        f"{latency.p95:.2f} s" if latency else "-",
    ]


def differences_table(matrix: MatrixReport) -> Table:
    rows = [[one.id, one.question, *map(_score, one.scores)] for one in matrix.differences]
    return [["case", "question", *matrix.names], *rows]


def failures_table(report: EvalReport) -> Table:
    rows = [row for row in report.rows if row.was_run and (row.status != "passed" or row.flaky)]
    rows.sort(key=lambda row: (row.error is not None, row.score))
    table = [["case", "score", "question", "gold", "answer", "why"]]
    for row in rows:
        why = f"flaky, {row.why}" if row.flaky else row.why
        score = "-" if row.score is None else shown_score(row.score, report.threshold)
        table.append([row.id, score, row.question, row.gold, row.extracted or row.pred, why])
    return table


def changes_table(report: EvalReport, comparison: Comparison) -> Table:
    table = [["change", "case", "before", "after", "question", "answer"]]
    for word, change in comparison.changes:
        row = report.rows[change.row]
        table.append(
            [word, row.id, _score(change.before), _score(change.after), row.question, row.pred]
        )
    return table


def scores_table(title: str, groups: Mapping[str, TagScore]) -> Table:
    """The lowest first."""
    lowest = sorted(groups.items(), key=lambda item: item[1].average_score)
    rows = [
        [name, f"{one.cases:,}", f"{one.average_score:.1f}", str(one.interval)]
        for name, one in lowest
    ]
    return [[title, "cases", "score", "95% interval"], *rows]


def fields_table(report: EvalReport) -> Table:
    table = [["field", "answers", "accuracy", "macro F1", "confusions (label → answer)"]]
    for name, one in report.by_field.items():
        figures = [f"{one.answers:,}", f"{one.accuracy:.1f}", f"{one.macro_f1:.1f}"]
        table.append([name, *figures, ", ".join(map(str, one.confusions[:3]))])
    return table


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:.4g}"
