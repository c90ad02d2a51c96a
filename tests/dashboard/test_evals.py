"""An eval's pages."""

import asyncio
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
)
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

    async def all_but_the_first(call):
        while call.text != "Say a" and not server.read(f"/v1/batches/{cut}")["was_cancelled"]:
            await asyncio.sleep(0.02)
        return reply(call)

    _mill.provider.reply = all_but_the_first
    _mill.provider.hold()
    cut = server.submit("evals", cases=cases[:2], target="model", name="cut")
    _mill.provider.release()
    eventually(lambda: server.read(f"/v1/batches/{cut}")["average_score"] == 100)
    server.post(f"/v1/batches/{cut}/cancel")
    server.wait(cut)
    _mill.provider.reply = reply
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
    expect(page.locator(".runs")).to_contain_text("1 of 2 runs met the threshold")
    assert b'"runs":' in downloaded(button(page, "HTML"))
    press(page.get_by_role("link", name="Over time"))
    expect(page.get_by_role("img", name="Score over time: 100, 100, 25")).to_be_visible()
    assert_usable(page)
