"""The reports that are downloaded and forwarded, opened as files in Chromium."""

import pytest
from playwright.sync_api import expect

from jobmill.kinds.eval.formats import html_report
from jobmill.kinds.eval.report import NOT_RUN
from tests.dashboard.browsing import SCREENS, top_of
from tests.evals.reports import MARKUP, compared, matrix_of, report_of
from tests.support.waiting import eventually

LONG = "a_long_id_" * 20


@pytest.fixture(scope="module", params=SCREENS)
def page(request, browser):
    width, colours = SCREENS[request.param]
    return browser.new_page(viewport={"width": width, "height": 800}, color_scheme=colours)


@pytest.fixture
def opened(page, tmp_path):
    def open_file(report):
        content = report if isinstance(report, bytes) else html_report(report)
        (tmp_path / "report.html").write_bytes(content)
        page.goto((tmp_path / "report.html").as_uri())
        return page, page.locator(".list .question")

    yield open_file
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0


def reload(page):
    """From outside, it could overtake a new address."""
    page.evaluate("() => { window.isOld = true; setTimeout(() => location.reload()); }")
    page.wait_for_function("() => !window.isOld && document.readyState === 'complete'")


def test_the_page_filters_keeps_its_filters_and_shows_markup_as_text(opened):
    before = {"환불 지연": 100, "배송": 0, "kept": 100, "down": 100}
    report = compared(before, {"환불 지연": 0, "배송": 100, "kept": 100, "down": None}, pred=MARKUP)
    report.rows[0].id = "a-long-id-" * 9
    report.rows[1].input_tokens = 987
    page, shown = opened(report)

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
    reload(page)
    expect(page.get_by_role("status")).to_have_text("1 of 4 cases")
    expect(page.get_by_label("Failures")).to_be_checked()
    shown.click()
    expect(page.locator("details[open] dl")).to_contain_text("<img src=x>{{7*7}}")
    assert page.title().startswith("ERROR")


def test_a_matrixs_page_shows_where_runs_differ_and_draws_more_rows(opened):
    first = {f"q{n}": 100 for n in range(150)}
    page, shown = opened(matrix_of(first, first | {"q140": 0}))

    expect(shown).to_have_count(100)
    page.keyboard.press("End")
    expect(shown).to_have_count(150)
    page.get_by_label("Runs differ").check()
    page.get_by_role("button", name="run1").click()
    expect(shown).to_have_text(["q140"])
    shown.click()
    expect(page.locator("details[open] dl")).to_contain_text("run0100 said 0run10 said 1")


def test_a_reload_keeps_the_place_and_back_undoes_a_choice(opened):
    page, shown = opened(
        report_of({f"{'qr'[n % 2]}{n} {'word ' * (n % 30)}": 0 for n in range(150)})
    )
    page.keyboard.press("End")
    shown.nth(130).click()
    case = page.locator("details[open]")
    top = top_of(case)

    reload(page)
    expect(case).to_contain_text("q130")
    eventually(lambda: abs(top_of(case) - top) < 2)

    page.locator(".tags").get_by_role("button", name="r").press("Enter")
    expect(page.get_by_title("Show all tags")).to_be_focused()
    page.get_by_role("searchbox").press_sequentially("r13")
    expect(page.get_by_role("status")).to_have_text("6 of 150 cases")
    for count in 75, 150:
        page.evaluate("history.back()")
        expect(page.get_by_role("status")).to_have_text(f"{count} of 150 cases")
    expect(case).to_contain_text("q130")


def test_a_stopped_run_shows_no_score_and_long_names_fit_in_korean(opened):
    stopped = report_of({"a": 100, "b": NOT_RUN})
    stopped.suite = stopped.model = stopped.rows[0].id = LONG
    stopped.by_tag[LONG] = stopped.by_tag["a"]
    page, _ = opened(stopped)
    expect(page.locator(".score")).to_have_text("NO VERDICT")
    expect(page.locator(".verdict")).to_contain_text("Cases failed0Not run1")

    page.get_by_role("button", name=LONG).click()
    page.get_by_role("button", name="한국어").click()
    expect(page.locator(".verdict")).to_contain_text("문항 2개 중 1개를 실행하기 전에 중단")
