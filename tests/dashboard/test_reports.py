"""A series' pages."""

import asyncio
import csv
import io
import json
import re
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import (
    DROP,
    MARKUP,
    TOKENS,
    assert_markup_is_text,
    assert_usable,
    button,
    card,
    downloaded,
    from_the_menu,
    press,
    reply,
    state,
    unique,
)
from tests.reports.standin import CHANGED, week
from tests.support.waiting import eventually

LONG_ID = "x" * 150
STRAY = {"id": "stray", "text": "zebra crossing repainted", "date": "2026-03-10", "product": "Lamp"}
LATE = "49 tickets, where about 10 is usual"


@pytest.fixture(scope="module")
def _exported(_mill):
    """Two weeks, of which the second has three changes, and a ticket that fits no topic."""
    _mill.provider.reply, server = reply, _mill.server
    tickets = week(0) + [t | {"id": t["id"] + LONG_ID} for t in week(1, CHANGED)] + [STRAY]
    made = server.submit("reports", tickets=tickets, series="original", by=["product"])
    assert server.read(f"/v1/reports/{made}", wait=60)["report"]["unassigned"]["count"] == 1
    exported = server.read("/v1/series/export", series="original")
    server.post("/v1/series/delete", json={"series": "original"})
    return exported


class Series:
    def __init__(self, server, name):
        self.server, self.name, self.path = server, name, f"reports/{quote(name, safe='')}"

    def topic(self, word):
        topics = self.server.read("/v1/series/topics", series=self.name)["topics"]
        return next(topic["id"] for topic in topics if word in str(topic["phrases"]))

    def post(self, action, **body):
        return self.server.post(f"/v1/series/{action}", json={"series": self.name, **body})


@pytest.fixture
def series(_exported, server):
    """A copy of that, and the only series that there is."""
    made = Series(server, unique("고객/#?"))
    assert made.post("import", export=_exported).is_success
    yield made
    made.post("delete")


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def claim(page):
    return page.locator(".claim").first


def confirm(page, name):
    press(button(page.get_by_role("dialog"), name))
    expect(page.get_by_role("dialog")).to_have_count(0)


def as_csv(tickets):
    rows = csv.DictWriter(file := io.StringIO(), list(tickets[0]))
    rows.writeheader()
    rows.writerows(tickets)
    return file.getvalue()


def test_home_leads_to_a_change_and_the_address_keeps_the_way_there(page, series):
    page.visit("")
    news = card(page, f"What changed in {series.name}")
    expect(news.locator(".finding").first).to_contain_text(f"{LATE} · Since 9 Mar · Customers: 49")
    assert_usable(page)

    press(news.get_by_role("link").first)
    expect(claim(page)).to_have_text(LATE)
    expect(page.locator(".change").first).to_contain_text("Mostly in Sofa (product)")
    *rows, total = map(int, page.locator(".desk .cells > strong").all_inner_texts())
    assert sum(rows) == total == 134
    page.locator(".desk summary").first.press("Enter")
    expect(page.locator(".desk [open]")).to_have_count(1)
    assert_usable(page)

    press(link(page, "Read its tickets").first)
    press(button(page, "Next"))
    expect(card(page, "Its tickets")).to_contain_text("26–49 of 49")
    assert_usable(page)
    press(button(page, "Earlier"))
    expect(claim(page)).to_have_text("10 tickets")
    expect(button(page, "Earlier")).to_be_focused()

    page.go_back()
    page.reload()
    expect(card(page, "Its tickets")).to_contain_text("26–49 of 49")
    expect(page.get_by_label("Period")).to_have_value("2026-03-09")
    press(link(page, "The whole report"))
    expect(page.locator(".desk [open]")).to_have_count(1)
    press(page.get_by_role("link", name="Fits no topic"))
    expect(card(page, "Its tickets")).to_contain_text(STRAY["text"])


def test_an_open_series_shows_its_own_period_as_it_stands_now_or_says_why_not(page, series):
    late, refund = series.topic("late"), series.topic("refund")
    page.visit(series.path)
    expect(claim(page)).to_have_text(LATE)

    page.route("**/v1/series/drawing?*", lambda route: route.fulfill(status=500))
    press(button(page, "Earlier"))
    expect(page.locator(".outage")).to_contain_text("isn't answering")
    expect(page.locator(".trends")).to_have_count(0)
    page.unroute_all()
    expect(page.locator(".headline")).to_contain_text("This is the first week")

    series.post("rename", topic=refund, name=MARKUP)
    assert_markup_is_text(page.locator(".headline"))
    series.post("merge", topics=[refund, late])
    page.visit(f"{series.path}?topic={late}")
    expect(page.locator(".notice")).to_contain_text("has been merged into this one")
    assert_markup_is_text(page.locator(".change h2"))
    page.visit(f"{series.path}?topic=t99")
    expect(page.locator(".notice")).to_contain_text("no longer there")
    series.post("delete")
    expect(page.locator("main")).to_contain_text("Nothing is here")
    expect(page.locator(".trends")).to_have_count(0)


def test_topics_are_corrected_and_any_edit_is_undone(page, series):
    late, login, broken = map(series.topic, ("late", "log in", "broken"))
    page.visit(f"{series.path}?topic={late}")
    press(button(page, "Rename…"))
    series.post("rename", topic=login, name="Access")
    page.get_by_role("textbox", name="Name").fill("Shipping")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("to “Access”. If you still want this")
    confirm(page, "Rename")
    expect(page.locator(".change h2")).to_contain_text("Shipping")
    expect(button(page, "Rename…")).to_be_focused()

    page.get_by_role("checkbox").first.check()
    press(button(page, "Move one ticket…"))
    page.get_by_label("Move to").select_option(broken)
    assert_usable(page)
    confirm(page, "Move")
    expect(claim(page)).to_contain_text("48 tickets")
    press(button(page, "Merge…"))
    page.get_by_label("Merge into").select_option(login)
    confirm(page, "Merge")
    expect(claim(page)).to_contain_text("69 tickets")

    press(link(page, "Corrections"))
    edits = card(page, "Edits").locator("tbody tr")
    expect(edits).to_contain_text(
        ["Merged “Shipping” into “Access”", "Moved", "Shipping", "Access"]
    )
    press(button(page, "Undo edit 3…"))
    confirm(page, "Undo")
    expect(edits.nth(1)).to_contain_text("Undone")
    assert page.evaluate("document.activeElement !== document.body")
    assert_usable(page)
    page.go_back()
    expect(claim(page)).to_contain_text("70 tickets")


def test_a_worker_splits_adds_and_checks_topics(page, mill, series):
    def judging(call):
        if "You check how" not in call.prompt:
            return reply(call)
        return json.dumps({"answer": "no" if "1007" in call.text else "yes"})

    mill.provider.reply = judging
    late = series.topic("late")
    series.post("merge", topics=[late, series.topic("log in")])
    page.visit(f"{series.path}?topic={late}")
    press(button(page, "Split…"))
    confirm(page, "Split")
    expect(page.locator(".notice.good a")).to_have_count(2)
    expect(claim(page)).to_contain_text("49 tickets")

    press(link(page, "Corrections"))
    press(button(page, "Add topics of your own…"))
    page.get_by_label("New topics").fill("Payments: card declined")
    confirm(page, "Add")
    expect(card(page, "Edits")).to_contain_text("Added “Payments”")
    press(button(page, "Check the topics…"))
    page.get_by_label("largest topics").fill("1")
    page.get_by_label("Tickets of each").fill("59")
    expect(page.get_by_role("dialog")).to_contain_text("up to 61 short calls")
    confirm(page, "Check")
    expect(card(page, "How right are the topics?")).to_contain_text("98% (91%–100%)")

    page.visit(f"{series.path}?tab=corrections")
    expect(card(page, "How right are the topics?")).to_contain_text(
        re.compile("a model's judgement.*Judged not to belong: late-1-7")
    )
    assert_usable(page)


def test_a_korean_reader_gets_korean_sentences_and_can_have_korean_names(page, mill, series):
    mill.provider.reply = lambda call: json.dumps({"name": "배송 지연"})
    page.visit(f"{series.path}?topic={series.topic('late')}")
    from_the_menu(page, "한국어")
    expect(claim(page)).to_have_text("49건, 평소 약 10건")
    press(link(page, "전체 리포트"))
    press(button(page, "한국어 주제 이름 만들기…"))
    confirm(page, "이름 만들기")

    expect(page.locator(".headline li").first).to_contain_text(re.compile("^배송 지연.*49건"))
    assert_usable(page)
    assert "배송 지연" in downloaded(button(page, "리포트 페이지")).decode()
    page.get_by_label("리포트 언어").select_option("en")
    expect(page.locator(".headline li").first).to_contain_text(re.compile("^[A-Z].*up to 49"))


def test_a_series_settings_are_changed_and_it_is_deleted_by_its_name(page, server, series):
    page.visit(f"{series.path}?tab=settings")
    expect(card(page, "How its tickets are read")).to_contain_text("Break down byproduct")
    page.get_by_label("Period").select_option("hour")
    press(button(page, "Save"))
    expect(card(page, "The report")).to_contain_text("no times of day")
    page.get_by_label("Period").select_option("month")
    page.get_by_label("Link to a ticket").fill("https://help.example.com/t/{id}")
    press(button(page, "Save"))
    expect(page.locator(".toast")).to_have_text("Saved")
    assert_usable(page)
    page.visit(f"{series.path}?topic=none")
    expect(page.get_by_label("Period")).to_have_value("2026-03-01")
    expect(link(page, "stray")).to_have_attribute("href", "https://help.example.com/t/stray")

    press(link(page, "Settings"))
    press(button(page, "Delete the series…"))
    page.get_by_label("Type its name").fill("another")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("That isn't its name")
    page.get_by_label("Type its name").fill(series.name)
    confirm(page, "Delete for good")
    expect(page.get_by_role("heading", level=1)).to_have_text("Reports")
    assert series.name not in server.read("/v1/series")["series"]


def test_a_reader_is_offered_no_edit(page, series):
    series.post("rename", topic="t1", name="Mine")
    page.evaluate(
        "async (token) => (await import('./static/api.js')).signIn(token)", TOKENS["read"]
    )
    for place, last in ("topic=t1", "Order"), ("tab=corrections", "Mine"), ("tab=settings", "Week"):
        page.visit(f"{series.path}?{place}")
        expect(page.locator(".series-tab")).to_contain_text(last)
        expect(page.locator("main").get_by_role("button", name=re.compile("…|Save"))).to_have_count(
            0
        )
    assert_usable(page)


def test_a_dropped_export_joins_the_series_and_a_paused_report_is_not_done(page, mill, series):
    server, may_go_on = mill.server, threading.Event()

    async def wording_waits(call):
        while call.text.startswith("{") and not may_go_on.is_set():
            await asyncio.sleep(0.02)
        return reply(call)

    mill.provider.reply = wording_waits
    page.visit(series.path)
    expect(claim(page)).to_have_text(LATE)
    page.evaluate(DROP, as_csv(week(2, {"late": 10, "login": 70})))
    expect(page.get_by_label("Break down by")).to_have_value("product")
    expect(card(page, "Estimate")).to_contain_text(re.compile(r"Mar 16\s–\s22, 2026"))
    press(button(page, "Make the report"))
    expect(page).to_have_url(re.compile("#/batches/"))
    made = re.search(r"batches/([\w-]+)", page.url)[1]
    try:
        eventually(lambda: any(call.text.startswith("{") for call in mill.provider.calls))
        job = server.read(f"/v1/batches/{made}")["follow_up"]
        server.post(f"/v1/batches/{job}/pause")
        expect(state(page)).to_have_text("Paused")
        page.visit("reports")
        expect(card(page, "Recent reports").locator("td.state").first).to_contain_text("Paused")
        page.visit(series.path)
        expect(page.locator("main > .notice")).to_contain_text(re.compile("Paused.*aren't all"))
        server.post(f"/v1/batches/{job}/resume")
    finally:
        may_go_on.set()
    expect(page.locator(".notice")).to_have_count(0)
    expect(claim(page)).to_contain_text("70 tickets")

    series.post("merge", topics=[series.topic("card"), series.topic("log in")])
    page.visit(f"batches/{made}")
    expect(page.locator(".notice")).to_contain_text("This is a snapshot")
    expect(state(page)).to_have_text("Done")
    assert b"topic_name" in downloaded(button(page, "CSV"))
    assert_usable(page)
    press(link(page, "Read its tickets").first)
    expect(page.locator(".notice")).to_contain_text("has been merged into this one")


def test_a_new_series_reads_as_few_tickets_as_its_maker_chooses(page, server, mill):
    series = Series(server, unique("few"))
    tickets = [t | {"from": f"c{n}@example.com"} for n, t in enumerate(week(0) + week(1, CHANGED))]
    mill.forget_replies()
    mill.provider.reply = reply
    page.visit("reports")
    press(link(page, "New report"))
    page.evaluate(DROP, as_csv(tickets + tickets[:1]))
    page.get_by_label("Series").fill(series.name)
    page.keyboard.press("Tab")
    page.get_by_label("Customer column").select_option("from")
    page.get_by_label("Period", exact=True).select_option("month")
    page.get_by_label("Tickets for the model to read").select_option("200")
    expect(card(page, "Estimate")).to_contain_text(
        re.compile(r"at most 200about \$[\d.]+200 callsReading allabout \$[\d.]+241 calls")
    )
    from_the_menu(page, "한국어")
    expect(page.locator(".notice.warn")).to_have_text(
        re.compile("같은 문의가 반복된 행이 1개[^A-Za-z]*$")
    )
    expect(page.get_by_label("언어", exact=True)).to_have_value("Korean")
    from_the_menu(page, "English")
    expect(page.get_by_label("Language", exact=True)).to_have_value("English")
    press(button(page, "Make the report"))

    expect(page.locator(".headline")).to_contain_text(re.compile(r"read \d+ of this month's 241"))
    settings = server.read("/v1/series/settings", series=series.name)["settings"]
    assert (settings["read"], settings["customer_column"]) == (200, "from")
    counted = server.read("/v1/series/tickets", series=series.name, limit=241)["tickets"]
    placed = next(ticket for ticket in counted if ticket["placed_by"] == "classifier")
    own = [ticket for ticket in counted if ticket["topic"] == placed["topic"]]
    page.visit(
        f"{series.path}?topic={placed['topic'] or 'none'}&page={own.index(placed) // 25 + 1}"
    )
    expect(
        page.locator("tr").filter(has=page.get_by_label(placed["id"], exact=True))
    ).to_contain_text(re.compile(r"Order.*Placed by the classifier, [\d.]+% sure"))
    series.post("delete")


def test_a_report_on_cached_tickets_is_not_called_free(page, server):
    tickets = [t | {"text": f"{t['text']} Again."} for t in week(0, {"late": 8})]
    made = server.submit("reports", tickets=tickets, language="English")
    server.read(f"/v1/reports/{made}", wait=60)
    page.visit("reports")
    press(link(page, "New report"))

    page.evaluate(DROP, as_csv(tickets))
    page.get_by_label("Tickets for the model to read").select_option("0")
    expect(card(page, "Estimate")).to_contain_text("CostFree")
    page.get_by_label("Tickets for the model to read").select_option("")

    expect(card(page, "Estimate")).to_contain_text("CostOnly for naming topics")
    assert_usable(page)


def test_an_added_export_has_its_series_settings_and_a_change_needs_a_tick(page, server):
    series, calls = Series(server, unique("masked")), server.mill.provider.calls
    first, second = (
        [t | {"text": f"{t['text']} kim@example.com"} for t in week(n, {"late": 8})] for n in (0, 1)
    )
    made = server.submit("reports", tickets=first, series=series.name, redact=True, by=["product"])
    server.read(f"/v1/reports/{made}", wait=60)
    page.visit(series.path)
    press(link(page, "Add an export"))
    page.evaluate(DROP, as_csv(second))
    expect(page.get_by_label("Mask personal data")).to_be_checked()

    page.get_by_label("Mask personal data").uncheck()
    expect(card(page, "Estimate")).to_contain_text("Settings that changeMask personal data")
    expect(button(page, "Make the report")).to_be_disabled()
    page.get_by_label("Mask personal data").check()
    page.get_by_label("Break down by").select_option("")
    expect(card(page, "Estimate")).to_contain_text("Settings that changeBreak down by")
    assert_usable(page)
    page.get_by_label("Change the series").check()
    press(button(page, "Make the report"))

    expect(page.locator(".headline")).to_contain_text("against 8")
    assert server.read("/v1/series/report", series=series.name)["breakdowns"] == []
    assert not any("kim@" in call.text for call in calls)
    series.post("delete")
