"""The dashboard, in headless Chromium."""

import asyncio
import os
import re
import shutil
import threading
import uuid

import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from jobmill.store import keys
from tests.http.serving import TOKEN, Server, echo, turn_reply
from tests.support.mill import tickets
from tests.support.provider import Provider

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>굵게</b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report("The dashboard's tests need chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails a test in which a script throws, breaks the policy, or reaches past loopback."""
    with browser.new_page(viewport={"width": 1200, "height": 800}) as page:
        page.set_default_timeout(60_000)
        problems, hosts = [], set()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        page.on("request", lambda request: hosts.add(re.search("//([^:/]+)", request.url)[1]))
        yield page
        assert not problems
        assert hosts == {"127.0.0.1"}


def card(page, heading):
    return page.locator("section").filter(has=page.get_by_role("heading", name=heading, exact=True))


def assert_markup_is_text(place):
    expect(place).to_contain_text(MARKUP)
    expect(place.page.locator("main").locator("img, script, b")).to_have_count(0)


def test_follow_a_batch_retry_its_failure_and_search(page, server, running):
    may_end = threading.Event()

    async def reply(call):
        while "Slow" in call.text and not may_end.is_set():
            await asyncio.sleep(0.01)
        return echo(call)

    running.provider.reply = reply
    page.goto(server.url)
    expect(card(page, "Workers")).to_contain_text("test-model")
    odd = [{"id": MARKUP, "text": f"«{MARKUP}»"}, f"BROKEN «환불 요청» {MARKUP}", "Slow."]
    batch = server.submit("summary-batches", tickets=[*tickets(30, "Watched"), *odd], name=MARKUP)
    row = card(page, "Batches").get_by_role("row").filter(has_text=MARKUP)
    expect(row).to_contain_text("32 / 33")
    expect(row).to_contain_text("running")
    assert_markup_is_text(row)

    row.get_by_role("link").click()
    expect(card(page, "32 of 33 jobs")).to_contain_text("running")
    may_end.set()
    expect(card(page, "33 of 33 jobs")).to_contain_text("finished")
    expect(card(page, "Failures")).to_contain_text("This ticket was refused")
    assert_markup_is_text(card(page, "Failures"))

    running.provider.reply = lambda call: '{"summary": ["환불 요청입니다."]}'
    page.get_by_role("button", name="Retry 1 failed job").click()
    expect(card(page, "Failures")).to_have_count(0)
    assert server.wait(batch)["counts"]["succeeded"] == 33

    summaries = card(page, "Summaries").locator("tbody tr")
    expect(summaries).to_have_count(25)
    page.get_by_role("button", name="Show more").click()
    expect(summaries).to_have_count(33)
    page.get_by_role("searchbox").fill("환불")
    expect(summaries.locator("li")).to_have_text(["환불 요청입니다."])
    page.get_by_role("searchbox").fill("<SCRIPT>")
    expect(summaries.locator(".id, li")).to_have_text([MARKUP, MARKUP])
    assert_markup_is_text(summaries)
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("img", name=re.compile("peaking at [1-9]|0\\.[1-9]"))).to_be_visible()


def test_resuming_at_the_budget_asks_for_a_new_one(page, server, running):
    client = running.client(price_input=1, price_output=1)
    batch = client.summarize_many(tickets(3, "Capped"), budget=0.0001)
    page.goto(server.url)
    card(page, "Batches").locator(f'a[href$="{batch.id}"]').click()
    page.on("dialog", lambda dialog: dialog.accept("2"))

    page.get_by_role("button", name="Resume").click()

    expect(card(page, "3 of 3 jobs")).to_contain_text("finished")
    assert batch.status().budget_usd == 2


def test_behind_a_token_read_a_session_and_an_eval_report(page, server, running):
    running.provider.reply = turn_reply
    session = f"a/b%20+ {uuid.uuid4()}"
    server.finish("runs", session=session, text=MARKUP)
    running.provider.reply = lambda call: MARKUP
    cases = [{"q": "Right?", "a": MARKUP, "tags": MARKUP}, {"q": "Wrong?", "a": "4"}]
    server.finish("evals", cases=cases, target="model", name="release gate")

    with Server(running, token=TOKEN) as guarded:
        page.goto(f"{guarded.url}/#/sessions")
        page.get_by_label("API token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That token was refused.")).to_be_visible()
        page.get_by_label("API token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.get_by_role("link", name=session).click()
        assert_markup_is_text(card(page, "History, newest first"))

        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_role("link", name=session)).to_be_visible()
        page.get_by_role("link", name="Evals").click()
        row = page.get_by_role("row").filter(has_text="release gate")
        expect(row.locator("strong")).to_have_text("50")
        row.get_by_role("link").click()
        expect(card(page, "Report").locator(".score")).to_have_text("50FAIL")
        assert_markup_is_text(card(page, "Cases"))
        page.get_by_label("Filter").select_option("score under 100")
        expect(card(page, "Cases").locator("tbody tr")).to_have_text([re.compile("Wrong")])
        with page.expect_download() as download:
            page.get_by_role("button", name="HTML").click()
        assert "release gate" in download.value.path().read_text("utf-8")
    expect(page.get_by_role("alert")).to_have_text("The server isn't answering.")


def test_a_page_on_another_port_can_neither_read_nor_act(page, server, running):
    batch = server.finish("summary-batches", tickets=["BROKEN for good"])["id"]
    before = set(running.redis.client.keys(keys.BATCH + "*"))

    async def form(request):
        action = f"{server.url}/v1/batches/{batch}/retry"
        html = f'<form method="post" action="{action}"><button>Go</button></form>'
        return web.Response(text=html, content_type="text/html")

    other_site = Provider([web.get("/v1", form)])
    try:
        page.goto(other_site.url)
        attempts = """async (url) => Promise.allSettled([
            fetch(`${url}/v1/batches`),
            fetch(`${url}/v1/summaries`, {method: "POST", mode: "no-cors", body: '{"text": "a"}'}),
            fetch(`${url}/v1/summaries`, {method: "POST",
                headers: {"Content-Type": "application/json"}, body: '{"text": "a"}'}),
        ]).then((outcomes) => outcomes.map(({status}) => status))"""
        assert page.evaluate(attempts, server.url) == ["rejected"] * 3
        with page.expect_response(re.compile("/retry")) as response:
            page.get_by_role("button").click()
        assert response.value.status == 403
    finally:
        other_site.close()
    assert set(running.redis.client.keys(keys.BATCH + "*")) <= before
    assert len(running.events(batch, "jobmill.batch.finished")) == 1
