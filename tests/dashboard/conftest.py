"""The dashboard in headless Chromium: on a desktop in light, and on a phone in dark."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.browsing import (
    MARKUP,
    POLL_SOONER,
    ROOT,
    SCREENS,
    TOKENS,
    reply,
)
from tests.http.serving import Server
from tests.support.mill import Mill

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

PATIENCE_MS = 1000 * int(os.environ.get("BROWSER_PATIENCE", 60))
_START_AFRESH = """async (token) => {
  delete document.hidden;
  sessionStorage.clear();
  document.querySelector("nav [lang=en], header [lang=en]")?.click();
  (await import("./static/api.js")).signIn(token);
}"""
# A hidden page asks the server for nothing, so it costs no time while the other is in use.
_HIDE = "void Object.defineProperty(document, 'hidden', { value: true, configurable: true })"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def _mill(tmp_path_factory):
    prices = {"JOBMILL_PRICE_INPUT": 1, "JOBMILL_PRICE_OUTPUT": 1}
    with Mill(tmp_path_factory.mktemp("dashboard"), **prices) as mill:
        plugins = f"{ROOT}/examples/refund_agent.py,{ROOT}/examples/label.py"
        worker = mill.start_worker(wait=False, JOBMILL_PLUGINS=plugins)
        named = ",".join(f"{role}-user:{role}:{secret}" for role, secret in TOKENS.items())
        with Server(mill, token=TOKENS["admin"] + "2", JOBMILL_API_TOKENS=named) as mill.server:
            mill.await_worker(worker)
            yield mill


@pytest.fixture
def mill(_mill):
    _mill.provider.reset()
    _mill.provider.reply = reply
    return _mill


@pytest.fixture
def server(mill):
    return mill.server


@pytest.fixture(scope="module")
def many(_mill):
    _mill.provider.reply = reply
    long = f"BROKEN {'word ' * 600}The very end."
    failing = [{"id": f"f{n}", "text": f"{n} {long}"} for n in range(104)]
    fine = [{"id": f"order-{n}", "text": f"«About 7, number {n}»"} for n in range(60)]
    given = [*fine, *failing, {"id": "7", "text": "«The one.»"}]
    return _mill.server.finish("summary-batches", tickets=given, name=MARKUP)["id"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report("The dashboard's tests need chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def new_page(browser, screen):
    width, colours = SCREENS[screen]
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=colours)
    page.set_default_timeout(PATIENCE_MS)
    page.add_init_script(POLL_SOONER)
    page.problems = []
    note = page.problems.append
    page.on("pageerror", lambda error: note(error))
    page.on("console", lambda line: "Security Policy" in line.text and note(line))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or note(sent))
    return page


@pytest.fixture(scope="module")
def _pages(browser):
    """One for each screen, as opening one takes longer than most tests."""
    return {}


@pytest.fixture(params=SCREENS)
def page(request, browser, _pages, server):
    """Signed in and in English, on the page for uploads.

    Fails a test in which a script throws, breaks the policy, or leaves loopback.
    """
    page = _pages.pop(request.param, None) or new_page(browser, request.param)
    page.visit = lambda address: page.goto(f"{server.url}/#/{address}")
    page.visit("new")
    page.evaluate(_START_AFRESH, TOKENS["admin"])
    expect(page.get_by_role("link", name="Upload")).to_be_visible()
    failures = request.session.testsfailed
    yield page
    problems = page.problems[:]
    if problems or request.session.testsfailed > failures:
        page.close()  # It may be in any state, which would fail the next test too.
    else:
        page.unroute_all(behavior="ignoreErrors")
        page.mouse.move(0, 0)
        page.visit("new")
        page.evaluate(_HIDE)
        _pages[request.param] = page
    assert not problems
