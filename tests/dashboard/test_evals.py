"""An eval's pages."""

import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import (
    MARKUP,
    assert_markup_is_text,
    assert_usable,
    button,
    downloaded,
    press,
    reply,
    top_of,
)
from tests.support.mill import keys
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def runs(_mill):
    """An earlier run, a matrix of two whose second is worse, and one that was cancelled."""
    _mill.provider.reply, server = reply, _mill.server
    cases = [{"q": f"Say {word}", "a": word, "tags": MARKUP} for word in ("a", "b", MARKUP, "no")]
    made = [server.finish("evals", cases=cases, target="model", name="gate", repeat=3)["id"]]
    matrix = {"cases": cases, "target": "model", "model": ["test-model", "worse"], "repeat": 3}
    first = server.post("/v1/evals", json=matrix | {"name": "gate"}).json()
    made += [server.wait(batch_id)["id"] for batch_id in [first["id"], *first["beside"]]]
    # The runs of a matrix can start in the same millisecond.
    redis, (one, other) = _mill.redis.client, (keys.BATCH + it for it in made[1:])
    redis.hset(other, "created_at", redis.hget(one, "created_at"))

    many = [{"q": f"Say {n}", "a": str(n)} for n in range(120)]
    short = {"target": "model", "max_output_tokens": 5, "budget": 0.0002}
    cut = server.submit("evals", cases=many, name="cut", **short)
    eventually(lambda: server.read(f"/v1/batches/{cut}")["state"] == "paused")
    server.post(f"/v1/batches/{cut}/cancel")
    assert server.wait(cut)["average_score"] == 100
    return made


def test_an_eval_its_baseline_its_matrix_and_its_history(page, runs):
    page.visit("evals")
    cut = page.get_by_role("row").filter(has=page.get_by_role("link", name="cut", exact=True))
    expect(cut).to_contain_text("Cancelled–")
    press(page.get_by_role("row").filter(has_text="worse").get_by_role("link", name="gate"))
    expect(page.locator(".verdict")).to_contain_text("Cases passed1 of 4Cases failed3")
    page.get_by_role("radio", name="Failures 3").press("Space")
    page.get_by_label("Baseline").select_option(runs[0])
    expect(page.locator(".comparison")).to_contain_text(runs[0])
    page.reload()
    cases = page.locator(".list details")
    expect(cases).to_have_count(3)
    press(cases.last.locator("summary"))
    assert_markup_is_text(cases.last.locator("dl"))
    assert_usable(page)
    comparison = json.loads(downloaded(button(page, "JSON")))["comparison"]
    assert (comparison["baseline_batch_id"], len(comparison["broke"])) == (runs[0], 3)

    press(page.get_by_role("link", name="See all 2 runs of its matrix"))
    expect(page.locator(".runs")).to_contain_text("1 of 2 runs passed")
    assert b'"runs":' in downloaded(button(page, "HTML"))
    press(page.get_by_role("link", name="Over time"))
    expect(page.get_by_role("img", name="Score over time: 100, 100, 25")).to_be_visible()
    assert_usable(page)


def test_a_cancelled_run_has_no_score_and_its_unrun_cases_are_no_errors(page, runs):
    page.visit("evals")
    press(page.get_by_role("link", name="cut", exact=True))
    expect(page.locator(".score")).to_have_text("NO VERDICT")
    expect(page.locator(".verdict")).to_contain_text("Not run")
    expect(page.locator(".verdict")).not_to_contain_text("error")


@pytest.fixture(scope="module")
def ready(_mill):
    """Runs of one suite's ready answers, by what sets each apart."""
    cases = [{"q": f"{n} {'word ' * (n % 30)}", "a": "x", "said": "xy"[n < 24]} for n in range(119)]
    cases = [case | {"tags": "odd" if n % 2 else "even"} for n, case in enumerate(cases)]
    usual = {"cases": cases, "name": "ready", "answer_column": "said", "threshold": 79.82}
    runs = {
        "unrelated": {"cases": [{"q": "?", "a": "x", "said": "y"}]},
        "other scorer": {"cases": cases[:30], "scorer": "f1", "threshold": 20},
        "close": {},
        "later": {"cases": cases[:30], "threshold": 10},
    }
    return {name: _mill.server.finish("evals", **usual | own)["id"] for name, own in runs.items()}


def test_a_baseline_is_an_earlier_run_scored_alike_and_never_hides_the_report(page, ready):
    page.visit(f"batches/{ready['close']}")
    expect(page.locator(".score")).to_have_text("79.83PASS")
    expect(page.locator(".comparison")).to_contain_text("Nothing was compared")
    expect(page.locator("main")).not_to_contain_text("test-model")
    menu = page.get_by_label("Baseline")
    expect(menu.locator("option")).to_have_count(3)

    menu.select_option(ready["unrelated"])
    expect(page.locator(".notice")).to_contain_text("no scored case in common")
    expect(page.locator(".score")).to_have_text("79.83PASS")

    page.visit(f"batches/{ready['close']}?beside={ready['later']}&beside={ready['other scorer']}")
    second = page.get_by_role("button", name="ready answers (said) #2")
    press(second)
    expect(page.locator(".runs [aria-current]")).to_contain_text("#2")
    expect(second).to_be_focused()
    expect(page.locator(".runs")).to_contain_text("scored differently")
    assert_usable(page)

    page.visit("evals/ready")
    expect(page.get_by_role("row").filter(has_text="79.82").first).to_contain_text("Passed79.83")


def test_the_address_holds_the_filters_the_open_case_and_the_place(page, ready):
    page.visit(f"batches/{ready['close']}")
    count = page.locator(".count")
    expect(count).to_have_text("119 of 119 cases")
    page.visit(f"batches/{ready['close']}?show=failing")
    expect(count).to_have_text("24 of 119 cases")
    press(page.locator(".tags").get_by_role("button", name="odd"))
    expect(page.get_by_title("Show all tags")).to_be_focused()
    page.locator(".cases").get_by_role("searchbox").press_sequentially("117")
    expect(count).to_have_text("1 of 119 cases")
    for found in 59, 24, 119:
        page.go_back()
        expect(count).to_have_text(f"{found} of 119 cases")

    page.locator(".list summary").nth(99).scroll_into_view_if_needed()
    page.locator(".list summary").nth(110).click()
    case = page.locator(".list details[open]")
    top = top_of(case)
    page.reload()
    expect(case).to_contain_text("110 word")
    eventually(lambda: abs(top_of(case) - top) < 2)
