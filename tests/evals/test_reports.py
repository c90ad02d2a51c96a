import html
import json
from xml.etree import ElementTree

import pytest

from jobmill.errors import InputError, NewerFormatError
from jobmill.kinds.eval.comparison import compare, read_runs, side_by_side
from jobmill.kinds.eval.formats import html_report, junit_report, markdown_report
from jobmill.kinds.eval.report import NOT_RUN
from tests.evals.reports import MARKUP, compared, matrix_of, report_of


def test_the_json_has_the_promised_fields():
    written = report_of({"a1": 100, "a2": 0, "b1": 100}).to_json()
    report = json.loads(written)
    assert report["checked_at"] == "2026-01-01T00:00:00Z"
    assert (report["average_score"], report["pass"]) == (66.7, False)
    first = list(report["rows"][0].items())[:4]
    assert first == [("question", "a1"), ("gold", "gold"), ("pred", "said"), ("score", 100)]
    assert b'"score": 100,' in written
    assert {tag: one["average_score"] for tag, one in report["by_tag"].items()} == {
        "a": 50,
        "b": 100,
    }
    assert report["latency"] == {"median": 1, "p95": 1, "max": 1}


def test_the_threshold_is_met_by_the_unrounded_average():
    assert report_of({"a": 80}).passed
    close = report_of({"a": 79.96})
    assert (close.average_score, close.passed) == (80, False)
    assert close.headline == "The average score, 79.96, is under the threshold of 80."
    assert report_of({"a": 79.94}, threshold=79.92).shown_score == "79.94"


def test_an_error_is_left_out_of_the_average_and_forbids_a_pass():
    report = report_of({"a": 100, "b": None})
    assert (report.average_score, report.passed, report.verdict) == (100, False, "ERROR")
    assert (report.rows[1].score, report.counts.errors, report.counts.failed) == (None, 1, 0)
    nothing = report_of({"a": None})
    assert (nothing.average_score, nothing.interval, nothing.passed) == (None, None, False)
    assert b"no case could be scored" in html_report(nothing)


def test_repeats_make_one_row_and_show_flaky_cases():
    report = report_of({"a": [100, 0], "b": [100, 100], "c": [0, 0]})
    assert [(row.score, row.flaky) for row in report.rows] == [(50, True), (100, False), (0, False)]
    assert (report.repeat, report.rows[0].reason, report.rows[0].input_tokens) == (2, "wrong", 20)
    assert "clustered" in report.interval.method


def test_cases_pair_by_their_question_whatever_their_order():
    report = compared(
        {"gone": 0, "broke": 100, "fixed": 0, "same": 100, "error": 100},
        {"same": 100, "new": 0, "fixed": 100, "broke": 0, "error": None},
    )
    found = report.comparison
    assert [report.rows[change.row].question for change in found.broke] == ["broke"]
    assert [report.rows[change.row].question for change in found.fixed] == ["fixed"]
    assert (found.cases, found.only_here, found.only_in_baseline) == (3, 1, 1)
    with pytest.raises(InputError, match="in common"):
        compared({"a": 100}, {"b": 100})


@pytest.mark.parametrize(
    ("cases", "after", "dropped"), [(5, 0, False), (6, 0, True), (6, 100, False)]
)
def test_only_a_significant_fall_is_a_drop(cases, after, dropped):
    names = [f"q{number}" for number in range(cases)]
    report = compared(dict.fromkeys(names, 100 - after), dict.fromkeys(names, after))
    assert report.comparison.dropped is dropped
    report.fail_on_drop = True
    suite = ElementTree.fromstring(junit_report(report))
    assert (suite.find(".//testcase[@name='baseline']/failure") is not None) is dropped


def test_a_report_reads_back_and_so_does_a_bare_one(tmp_path):
    report, path = report_of({"a": [100, 0], "b": [None, 33.33]}), tmp_path / "report.json"
    path.write_bytes(report.to_json())
    assert read_runs(path)[0].rows == report.rows
    path.write_text('{"rows": [{"question": "a", "gold": "g", "pred": "p", "score": 0}]}')
    assert compare(report, read_runs(path)[0]).difference == 50


@pytest.mark.parametrize(
    "content", ["", "[]", '{"rows": []}', '{"rows": [1]}', '{"rows": [{"score": 500}]}']
)
def test_other_files_are_not_taken_for_reports(tmp_path, content):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(InputError, match="not an eval report"):
        read_runs(tmp_path / "other.json")


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "later.json").write_text('{"format_version": 2, "rows": []}')
    with pytest.raises(NewerFormatError):
        read_runs(tmp_path / "later.json")


def test_junit_is_well_formed_whatever_the_model_said():
    root = ElementTree.fromstring(
        junit_report(report_of({"a": 100, "b": 0, "c": None}, pred=MARKUP))
    )
    assert [root.get(count) for count in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert "<script>" in root.find(".//failure").text
    assert root.find(".//failure").text.endswith("한글")


def test_reworded_cases_pair_by_the_suites_own_ids_and_never_pass_in_silence():
    before = report_of({f"q{n}": 100 for n in range(60)})
    after = report_of({f"q{n}{'?' * (n < 20)}": 100 * (n >= 20) for n in range(60)})
    found = compare(after, before)
    assert (found.cases, found.reworded, len(found.broke), found.dropped) == (60, 20, 20, True)

    after.has_ids = False
    found = compare(after, before)
    assert (found.cases, found.dropped, found.fails_the_gate) == (40, False, True)
    assert "Not compared: 20 only in this run, 20 only in the baseline" in found.headline
    assert {case.id for case in found.not_compared} == {str(n) for n in range(20)}


@pytest.mark.parametrize(
    ("kept", "added", "errors", "fails"),
    [(18, 0, 0, False), (17, 0, 0, True), (20, 20, 0, False), (20, 21, 0, True), (20, 0, 3, True)],
)
def test_the_gate_bears_a_few_cases_left_out(kept, added, errors, fails):
    before = {f"q{n}": None if n < errors else 100 for n in range(20)}
    after = {f"q{n}": 100 for n in [*range(kept), *range(100, 100 + added)]}
    assert compared(before, after).comparison.fails_the_gate is fails


def test_an_unchanged_question_outranks_an_id_that_has_shifted():
    found = compare(report_of({"new": 0, "a": 100, "b": 0}), report_of({"a": 100, "b": 0}))
    assert (found.cases, found.broke, found.fixed, found.only_here) == (2, [], [], 1)


def test_large_changes_of_partial_credit_are_listed_with_the_old_score():
    report = compared({"a": 75, "b": 75, "c": 30, "d": 10}, {"a": 18, "b": 60, "c": 15, "d": 70})
    listed = [(word, it.before, it.after) for word, it in report.comparison.changes]
    assert listed == [("worse", 75, 18), ("worse", 30, 15), ("better", 10, 70)]


def test_a_matrix_corrects_for_its_number_of_tests_and_reads_back(tmp_path):
    first = {f"q{n}": 100 for n in range(10)}
    six_broke = first | {f"q{n}": 0 for n in range(6)}
    assert matrix_of(first, six_broke).runs[1].against_first.dropped
    matrix = matrix_of(first, six_broke, first)
    assert not matrix.runs[1].against_first.dropped
    assert (matrix.verdict, len(matrix.differences)) == ("FAIL", 6)
    assert matrix.differences[0].scores == [100, 0, 100]
    assert matrix_of(first, dict.fromkeys(first)).verdict == "ERROR"
    assert ElementTree.fromstring(junit_report(matrix)).get("tests") == "33"

    (tmp_path / "matrix.json").write_bytes(matrix.to_json())
    assert [run.rows for run in read_runs(tmp_path / "matrix.json")] == [
        r.rows for r in matrix.runs
    ]


def test_markdown_keeps_answers_as_text_and_fits_a_comment():
    from markdown_it import MarkdownIt

    hostile = "@me [x](http://a.b) <img src=x> | `` \\| www.a.b #1"
    report = compared({"a": 100, "b": 100}, {"a": 0, "b": 100, "c": 100}, pred=hostile)
    page = MarkdownIt("gfm-like", {"linkify": False}).render(markdown_report(report).decode())
    assert f"<td><code>{html.escape(hostile)}</code></td>" in page.replace("\u200b", "")
    assert "<img" not in page and "1 broke" in page and "only in this run" in page

    many = {"가" * 80 + str(n): 0 for n in range(20)}
    runs = [report_of(many, pred="나" * 80) for _ in range(24)]
    assert 30_000 < len(markdown_report(side_by_side(runs)).decode()) < 65_536


def test_cases_that_were_never_run_are_no_errors_and_a_stopped_run_has_no_score():
    report = report_of({"a": 100, "b": None, "c": NOT_RUN, "d": NOT_RUN})
    assert report.headline.startswith(
        "No verdict: 1 of 4 cases ended in error, and the run was stopped before 2 of 4 cases."
    )
    junit = ElementTree.fromstring(junit_report(report))
    assert (junit.get("errors"), junit.get("skipped")) == ("2", "2")
    markdown = markdown_report(report).decode()
    assert "| ERROR | - | 80 | - |" in markdown and "Failing cases (1)" in markdown


def test_runs_side_by_side_keep_their_own_thresholds_scorers_and_names():
    runs = [report_of({"a": 100}), report_of({"a": 60}, threshold=50)]
    runs[1].scorers = ["f1"]
    matrix = side_by_side(runs)
    assert matrix.headline == "2 of 2 runs met their own thresholds."
    assert matrix.names == ["m #1", "m #2"]
    assert "scored differently" in runs[1].against_first.headline
    assert "| `m #2` | PASS | 60 | 50 |" in markdown_report(matrix).decode()
