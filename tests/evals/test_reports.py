import html
import json
import shutil
from xml.etree import ElementTree

import pytest

from jobmill.errors import InputError, NewerFormatError
from jobmill.kinds.eval.building import build_report
from jobmill.kinds.eval.comparison import compare, read_runs, side_by_side
from jobmill.kinds.eval.formats import html_report, junit_report, markdown_report
from jobmill.kinds.eval.report import StoredRun

MARKUP = "<script>document.title='ran'</script><img src=x>{{7*7}} ]]> \x1b[31m\0 한글"


def outcome(score, pred):
    if score is None:
        return {"error": {"code": "provider_error", "message": "It is down."}}
    reason = None if score == 100 else "wrong"
    return {"score": score, "pred": pred, "reason": reason, "seconds": score / 100}


def report_of(scores, pred="said"):
    """`scores` maps each question to its score, or to a list of them. None is an error."""
    records = [
        {"id": str(place), "position": place, "question": question, "golds": ["gold"]}
        | {"tags": [question[0]], "usage": {"input_tokens": 10}}
        | outcome(one, pred)
        for place, (question, score) in enumerate(scores.items())
        for one in (score if isinstance(score, list) else [score])
    ]
    manifest = {"batch_id": "b", "model": "m", "threshold": 80, "pass": True, "usage": {}}
    manifest["created_at"] = "2026-01-01T00:00:00Z"
    manifest |= {"options": {"suite": "s", "options": {}}, "finished_at": "2026-01-01T00:00:00Z"}
    return build_report(manifest, records)


def compared(before, after, **more):
    report = report_of(after, **more)
    report.has_ids = False
    report.comparison = compare(report, StoredRun(rows=report_of(before).rows))
    return report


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
    assert "unrounded" in close.headline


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


def matrix_of(*runs):
    reports = [report_of(scores, pred=f"said {n}") for n, scores in enumerate(runs)]
    for number, report in enumerate(reports):
        report.variant = f"run{number}"
    return side_by_side(reports)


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


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def opened(browser, report, folder):
    (folder / "report.html").write_bytes(html_report(report))
    page = browser.new_page()
    page.requests = []
    page.on("request", lambda request: page.requests.append(request.url))
    page.goto((folder / "report.html").as_uri())
    return page, page.locator(".list .question")


def test_the_page_filters_keeps_its_filters_and_shows_markup_as_text(browser, tmp_path):
    from playwright.sync_api import expect

    before = {"환불 지연": 100, "배송": 0, "kept": 100, "down": 100}
    report = compared(before, {"환불 지연": 0, "배송": 100, "kept": 100, "down": None}, pred=MARKUP)
    report.rows[0].id = "a-long-id-" * 9
    report.rows[1].input_tokens = 987
    page, shown = opened(browser, report, tmp_path)

    expect(shown).to_have_text(list(before))
    expect(page.locator(".id").first).to_have_text("a-long-id-" * 9)
    expect(page.locator(".comparison")).to_contain_text("1 broke and 1 fixed")
    for label, questions in {"Failures": ["환불 지연", "down"], "Fixed": ["배송"]}.items():
        page.get_by_label(label).check()
        expect(shown).to_have_text(questions)
    page.locator(".tags button").first.click()
    expect(shown).to_have_text(["환불 지연"])
    page.get_by_title("Show all tags").click()
    page.get_by_role("searchbox").fill("987")
    expect(page.get_by_role("status")).to_have_text("No case matches.")
    page.get_by_label("Failures").check()
    page.get_by_role("searchbox").fill("지연  GOLD 환불")
    assert len(page.requests) == 1
    with page.expect_navigation():
        page.evaluate("location.reload()")  # From outside, it could overtake the new address.
    expect(page.get_by_role("status")).to_have_text("1 of 4 cases")
    expect(page.get_by_label("Failures")).to_be_checked()
    shown.click()
    expect(page.locator("details[open] dl")).to_contain_text("<img src=x>{{7*7}}")
    assert page.title().startswith("ERROR")


def test_a_matrixs_page_shows_where_runs_differ_and_draws_more_rows(browser, tmp_path):
    from playwright.sync_api import expect

    first = {f"q{n}": 100 for n in range(150)}
    page, shown = opened(browser, matrix_of(first, first | {"q140": 0}), tmp_path)

    expect(shown).to_have_count(100)
    page.keyboard.press("End")
    expect(shown).to_have_count(150)
    page.get_by_label("Runs differ").check()
    page.get_by_role("button", name="run1").click()
    expect(shown).to_have_text(["q140"])
    shown.click()
    expect(page.locator("details[open] dl")).to_contain_text("run0100 said 0run10 said 1")
