"""What the dashboard's tests share: a provider for every kind of job, and checks on a page."""

import json
import re
import uuid
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.http.serving import echo
from tests.reports import standin
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "files" / "samples"
SCREENS = {"desktop": (1200, "light"), "phone": (390, "dark")}
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>굵게</b>"
TOKENS = {"admin": "admin-secret", "submit": "submit-secret", "read": "read-secret"}

# The page asks the server once a second, which would be most of these tests' time.
POLL_SOONER = """{
  const wait = setTimeout;
  setTimeout = (run, ms, ...rest) => wait(run, ms >= 1000 && ms < 8000 ? ms / 5 : ms, ...rest);
}"""
DROP = """(text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "dropped.csv"));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
_OFF_SCREEN_OR_SQUEEZED = """() => {
  const all = (root) => [...root.querySelectorAll("*")]
    .flatMap((one) => [one, ...(one.shadowRoot ? all(one.shadowRoot) : [])]);
  return all(document.body).filter((one) => {
    const { right, width, height } = one.getBoundingClientRect();
    const isSqueezed = one.matches(".badge, button, td") && width > 16 && width < 40 && height > 70;
    return right > innerWidth + 1 || isSqueezed;
  }).map((one) => one.outerHTML.slice(0, 100));
}"""


def reply(call):
    if "final_answer" in call.prompt:
        order = json.dumps(re.findall("«(.*?)»", call.prompt)[-1])
        decision = '{"decision": "refund", "amount": 39, "reason": "In time."}'
        step = "" if "너무 늦음" in call.text else f"refund({order}, 39)"
        return f"<code>\n{step}\nfinal_answer({decision})\n</code>"
    if "Which team" in call.text:
        return '{"team": "shipping"}'
    if call.text.startswith("Say "):
        return "no" if call.body["model"] == "worse" else call.text.removeprefix("Say ")
    if "problem_phrase" in json.dumps(call.body) or call.text.startswith("{"):
        return standin.echo(call)
    if "sentiment" in json.dumps(call.body):
        fields = {"sentiment": "negative", "urgency": 3, "resolved": "환불" in call.text}
        return json.dumps(json.loads(echo(call)) | {"fields": fields})
    return echo(call)


def unique(name):
    return f"{name} {uuid.uuid4().hex[:6]}"


def state(page):
    return page.locator(".heading .badge")


def card(page, heading):
    return page.locator("section").filter(has=page.get_by_role("heading", name=heading, exact=True))


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


_WATCH_CLICK = """control => {
  window.wasIgnored = false;
  const note = ({ target }) => (window.wasIgnored = target.ariaDisabled === "true");
  addEventListener("click", note, { once: true, capture: true });
  return "action" in control.dataset;
}"""


def _until_taken(control, act):
    """A button that has just slid ignores a click, although it was enabled a moment before."""
    while True:
        expect(control).to_be_enabled()
        can_slide = control.evaluate(_WATCH_CLICK)
        act()
        if not (can_slide and control.page.evaluate("window.wasIgnored")):
            return


def press(control):
    """By keyboard, once it takes a key."""
    _until_taken(control, lambda: control.press("Enter"))


def from_the_menu(page, name):
    """On a phone, it has to be opened first."""
    menu = page.locator("header .menu")
    expect(menu).to_be_attached()
    if menu.is_visible():
        menu.press("Enter")
    page.locator("nav").get_by_text(name, exact=True).press("Enter")


def click_twice(control, milliseconds=220):
    """At one place on the screen, whatever has come to be there by the second click."""

    def click():
        control.page.mouse.down()
        control.page.mouse.up()
        control.page.wait_for_timeout(milliseconds)

    _until_taken(control, lambda: (control.hover(), click()))
    click()


def downloaded(control):
    with control.page.expect_download() as download:
        press(control)
    return download.value.path().read_bytes()


def assert_markup_is_text(place):
    expect(place).to_contain_text(MARKUP)
    expect(place.page.locator("main").locator("img, script, b:not(.badge)")).to_have_count(0)


def assert_usable(page):
    """All of it is on the screen and readable, and axe finds nothing serious."""
    expect(page.locator(".loading")).to_have_count(0)
    assert page.evaluate(_OFF_SCREEN_OR_SQUEEZED) == []
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    options = {"resultTypes": ["violations"], "preload": False}  # Preloading breaks the policy.
    found = page.evaluate("async (options) => (await axe.run(options)).violations", options)
    grave = (one for one in found if one["impact"] in ("serious", "critical"))
    assert [(one["id"], one["nodes"][0]["html"]) for one in grave] == []


def export(name, header, *rows):
    return {"name": name, "mimeType": "text/csv", "buffer": "\n".join([header, *rows]).encode()}


def top_of(element):
    """It has no box while a drawing replaces it."""
    return eventually(element.bounding_box)["y"]
