"""Searching and asking, sources, schedules and their alerts, and a team's spend."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import (
    MARKUP,
    TOKENS,
    assert_markup_is_text,
    assert_usable,
    button,
    card,
    from_the_menu,
    press,
    reply,
    state,
)
from tests.http.serving import Server
from tests.index.judge import judge
from tests.reports.standin import week
from tests.support.chat_room import SECRET as ROOM_SECRET
from tests.support.chat_room import ChatRoom
from tests.support.desks import SECRET, Zendesk
from tests.support.mill import Mill
from tests.support.waiting import eventually

LATE = {"late": 2, "card": 28}, {"late": 18, "card": 12}
SIGN_IN = "async (token) => (await import('./static/api.js')).signIn(token)"


@pytest.fixture(scope="module")
def _mill(tmp_path_factory):
    """Only the worker has the help desk's credentials and the channel's URL."""
    prices = {"JOBMILL_PRICE_INPUT": 1, "JOBMILL_PRICE_OUTPUT": 1}
    with Mill(tmp_path_factory.mktemp("screens"), **prices) as mill, ChatRoom() as mill.room:
        mill.desk, mill.provider.reply = Zendesk(), reply
        own = {"JOBMILL_SOURCES": Zendesk.address, "JOBMILL_CHANNELS": f"room={mill.room.url}"}
        worker = mill.start_worker(wait=False, **own, **mill.desk.env)
        named = ",".join(f"{role}-user:{role}:{secret}" for role, secret in TOKENS.items())
        named += ",south/guest:submit:south-secret"
        with Server(mill, token=TOKENS["admin"] + "2", JOBMILL_API_TOKENS=named) as mill.server:
            mill.await_worker(worker)
            tickets = week(0, LATE[0]) + week(1, LATE[1])
            for ticket in tickets:
                ticket["text"] += f" {MARKUP}"
            links = "https://help.example.com/{id}"
            mill.client().report(tickets, series="Shop", ticket_url=links).report(120)
            yield mill
        mill.desk.close()


@pytest.fixture
def desk(mill):
    mill.desk.reset()
    mill.room.is_down = False
    return mill.desk


def main(page):
    return page.locator("main")


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def field(place, label):
    return place.locator("label").filter(has_text=re.compile(f"^{label}")).locator("input, select")


def tick(page, label):
    """By keyboard, since what is still loading above it may move it."""
    field(page, label).press("Space")
    expect(field(page, label)).to_be_checked()


def test_a_search_is_narrowed_step_by_step_and_back_undoes_each(page):
    page.visit("sessions")
    page.get_by_label("Search all results").fill("order")
    press(page.get_by_label("Search all results"))
    field(page, "Series").select_option("Shop")

    assert_markup_is_text(found := card(page, "60 matches"))
    expect(link(found, "Help desk ↗").first).to_have_attribute("href", re.compile("example.com/"))
    assert_usable(page)
    press(button(found, "Next"))
    expect(found).to_contain_text("21–40 of 60")

    press(card(page, "Matches over time").get_by_role("link").last)
    expect(field(page, "First day")).to_have_value("2026-03-15")
    expect(card(page, "4 matches").locator("tbody tr")).to_have_count(4)
    press(button(page, "Narrow by a field…"))
    press(button(page, "Narrow"))
    expect(main(page)).to_contain_text("Nothing matches")
    expect(button(page, "Sentiment: negative ×")).to_be_visible()
    page.go_back()
    page.go_back()
    expect(found).to_contain_text("21–40 of 60")


def test_a_question_shows_its_price_pauses_at_its_budget_and_is_found_again(page, mill):
    question = f"Who waited, and why? {uuid.uuid4().hex[:6]} {MARKUP}"
    is_late = lambda text: ("late" in text or "delayed" in text) and "Slow post"  # noqa: E731
    mill.provider.reply = judge(is_late, criterion="Did they wait?", reasons=["Slow post"])
    page.visit("ask?series=Shop")

    expect(page.locator(".price")).to_contain_text(re.compile(r"Tickets60.*about \$0\.0"))
    page.get_by_label("Your question").fill(question)
    field(page, "Budget").fill("$0.0001")
    assert_usable(page)
    assert mill.provider.calls == []
    press(button(page, "Ask"))

    expect(state(page)).to_have_text("Paused")
    expect(page.locator("h1")).to_have_text(question)
    expect(card(page, "Progress")).to_contain_text("of up to about 63")
    press(button(page, "Raise the budget…"))
    page.locator("dialog input").fill("1")
    press(button(page.locator("dialog"), "Resume"))

    expect(page.locator(".answer")).to_contain_text(re.compile("20 of 60 tickets.*Did they wait"))
    expect(card(page, "Trend").locator(".badge")).to_have_text("↑ Up")
    expect(card(page, "Why")).to_contain_text("Slow post20")
    assert_markup_is_text(evidence := card(page, "Evidence"))
    assert_usable(page)
    first = evidence.locator(".id a").first.inner_text()
    press(button(evidence, "Next"))
    expect(evidence.locator(".id a").first).not_to_have_text(first)

    press(button(page, "Track…"))
    field(page.locator("dialog"), "What reports call it").fill("Waiting")
    press(button(page.locator("dialog"), "Track"))
    expect(page.locator("dialog[open]")).to_have_count(0)
    [tracked] = mill.server.read("/v1/series/tracked", series="Shop")["tracked"]
    assert (tracked["name"], tracked["criterion"]) == ("Waiting", "Did they wait?")
    mill.server.post("/v1/series/untrack", json={"series": "Shop", "question": tracked["id"]})
    press(page.locator("a.parent"))
    expect(main(page).locator("tr", has_text=question)).to_contain_text("20 / 60")


def test_write_back_needs_a_confirmation_and_the_source_says_what_became_of_it(page, desk):
    ticket, closed = (desk.open(f"«{uuid.uuid4().hex}»", days_ago=0) for _ in range(2))
    closed.is_closed = True
    page.visit("sources")
    press(link(card(page, desk.address), "Summarize…"))

    tick(page, "Add each summary")
    expect(page.locator(".price")).to_contain_text("Tickets2")
    press(button(page, "Start"))
    expect(field(page, "Yes, change the tickets")).to_be_focused()
    assert_usable(page)
    assert desk.writes == []
    tick(page, "Yes, change the tickets")
    not_yet = {"error": {"code": "still_reading", "message": "Ask again."}}
    starting = re.compile("summary-batches")
    page.route(starting, lambda it: it.fulfill(status=503, json=not_yet), times=1)
    press(button(page, "Start"))

    expect(state(page)).to_have_text("Done")
    page.visit("sources?unfold=connect")
    expect(main(page)).to_contain_text("Left out, as the ticket isn't open: 1Written back: 1")
    assert [note.is_public for note in ticket.notes] == [False]
    assert_usable(page)
    assert SECRET not in page.content()


def test_a_schedule_is_added_in_plain_words_and_its_failure_reaches_home(page, mill, desk):
    name = f"주간-{uuid.uuid4().hex[:6]}"
    page.visit("schedules")
    press(link(page, "Add a schedule"))
    field(page, "Name").fill(name)
    assert_usable(page)
    field(page, "What to make").select_option("summarize")
    field(page, "How often").select_option("month")
    field(page, "Time of day").fill("08:30")
    field(page, "Time zone").select_option("other")
    field(page, "Which time zone").select_option("Asia/Seoul")
    tick(page, "room")
    expect(page.locator(".next-runs li")).to_contain_text([re.compile(" 1, .*08:30")] * 5)
    press(button(page, "Add the schedule"))

    expect(page.locator(".heading")).to_contain_text("On day 1 of each month at 08:30 (Asia/Seoul)")
    made = mill.client().schedule(name)
    assert (made.cron, made.notify, made.owner) == ("30 8 1 * *", ["room"], "admin-user")
    desk.trouble, mill.room.is_down = lambda request: 403, True
    press(button(page, "Run now"))
    expect(state(page)).to_have_text("Failed")
    assert_usable(page)

    page.visit("")
    needs = card(page, "Needs attention")
    expect(needs.locator("li", has_text=name)).to_contain_text("Check the account's rights.")
    press(link(needs, "Messages to room aren't getting through"))
    expect(main(page).locator("tr", has_text=name)).to_contain_text("Not sent")
    assert_usable(page)
    assert ROOM_SECRET not in page.content()
    mill.client().delete_schedule(name)


def test_a_commands_schedule_is_edited_paused_and_deleted(page, mill):
    name, arguments = "nightly", {"tickets": mill.folder / mill.write("a.csv", "text\nLate.")}
    mill.client().add_schedule(name, "summarize", cron="30 8 28 * *", arguments=arguments)
    page.visit(f"schedules/{name}")

    press(link(page, "Edit"))
    expect(field(page, "Time of day")).to_have_value("08:30")
    field(page, "How often").select_option("cron")
    field(page, "Cron expression").fill("0 0 31 2 *")
    expect(page.locator(".next-runs")).to_contain_text("This is no cron expression that comes due.")
    assert_usable(page)
    field(page, "Cron expression").fill("0 0 29 2 *")
    press(button(page, "Save"))
    expect(page.locator(".heading")).to_contain_text("cron 0 0 29 2 *")
    press(button(page, "Pause"))
    expect(state(page).first).to_have_text("Paused")
    press(button(page, "Delete…"))
    press(button(page.locator("dialog"), "Delete"))
    expect(page.locator("h1")).to_have_text("Schedules")
    assert name not in [it.name for it in mill.client().schedules()]


def test_a_scheduled_report_is_sent_and_the_alerts_page_has_its_words(page, mill, desk):
    for ticket in week(0, {"late": 6}):
        desk.open(ticket["text"], days_ago=1)
    series = uuid.uuid4().hex
    page.visit(f"schedules?add=true&series={series}")
    field(page, "Name").fill("every monday")
    tick(page, "room")
    expect(page.locator(".price")).to_contain_text("Tickets6")
    press(button(page, "Add the schedule"))
    expect(main(page)).to_contain_text(f"Series{series}")
    expect(link(page, series)).to_have_count(0)
    press(button(page, "Run now"))

    expect(card(page, "Runs")).to_contain_text("Succeeded")
    expect(link(page, series)).to_be_visible()
    [message, *_] = eventually(lambda: mill.room.about(series))
    page.visit("alerts")
    sent = main(page).locator("tr", has_text=message["title"]).first
    expect(sent).to_contain_text(message["message"].partition("\n")[0])
    expect(sent.locator(".badge")).to_have_text("Sent")
    assert_usable(page)
    made = mill.client().schedule("every-monday")
    assert (made.cron, made.arguments["period_of"]) == ("0 9 * * MON", "yesterday")
    mill.client().delete_schedule(made.name)


def test_a_report_is_made_from_a_source_and_an_alert_watches_its_series(page, mill, desk):
    for ticket in week(0, {"late": 6}):
        desk.open(ticket["text"], days_ago=1)
    page.visit("sources")
    press(link(card(page, desk.address), "Make a report…"))
    field(page, "Series").fill(series := uuid.uuid4().hex)
    expect(page.locator(".price")).to_contain_text("Tickets6")
    assert_usable(page)
    press(button(page, "Start"))
    expect(link(page, f"Open the series {series}")).to_be_visible()

    page.visit(f"schedules?add=true&series={series}&make=alert")
    field(page, "Name").fill("surges")
    tick(page, "room")
    field(page, "How often").select_option("cron")
    field(page, "Cron expression").fill("0 0 29 2 *")
    expect(page.locator(".price")).to_contain_text("Tickets6")
    press(button(page, "Add the schedule"))

    expect(page.locator(".heading")).to_contain_text("Alert on changes")
    made = mill.client().schedule("surges").arguments
    assert (made["series"], made["period"], made["notify"]) == (series, "hour", ["room"])
    mill.client().delete_schedule("surges")


def test_a_teams_budget_stops_its_work_until_an_operator_lifts_it(page, server):
    def set_budget(text):
        press(button(main(page).locator(".head"), "Set limits…"))
        field(page.locator("dialog"), "Monthly budget").fill(text)
        press(button(page, "Save"))

    page.visit("spend")
    try:
        set_budget("0")
        expect(main(page)).to_contain_text("of a budget of $0.00")
        batch = server.submit("summary-batches", name=MARKUP, tickets=[f"«{uuid.uuid4().hex}»"])
        assert_markup_is_text(card(page, "Paused at the budget"))
        assert_usable(page)
        set_budget("")
        expect(main(page)).to_contain_text("The team has no monthly budget")
        eventually(lambda: server.read(f"/v1/batches/{batch}")["counts"]["succeeded"])
        expect(card(page, "By model")).to_contain_text("test-model")
    finally:
        server.post("/v1/teams/default", json={"monthly_budget": "none"})


def test_a_reader_is_offered_nothing_and_another_team_is_told_what_to_set(page, server, desk):
    arguments = {"tickets": desk.address}
    server.post(
        "/v1/schedules",
        json={"name": "seen", "cron": "0 0 29 2 *", "command": "summarize", "arguments": arguments},
    )
    page.evaluate(SIGN_IN, TOKENS["read"])
    expect(page.locator("nav")).to_contain_text("may read")
    for address, shown in {
        "ask": "Earlier questions",
        "sources": desk.address,
        "schedules": "seen",
        "schedules/seen?change=true": "It hasn't run yet.",
        "spend": "Only an admin of the default team",
    }.items():
        page.visit(address)
        expect(main(page)).to_contain_text(shown)
        expect(main(page).locator("form, button, .button")).to_have_count(0)

    page.visit("new")
    page.evaluate(SIGN_IN, "south-secret")
    expect(page.locator("nav")).to_contain_text("guest")
    from_the_menu(page, "한국어")
    for address, shown in {
        "sources": "JOBMILL_SOURCES=south/zendesk://SUBDOMAIN",
        "alerts": "JOBMILL_CHANNELS=south/",
        "schedules?add=true": "읽을 수 있는 헬프데스크가 없습니다",
    }.items():
        page.visit(address)
        expect(main(page)).to_contain_text(shown)
        expect(main(page)).not_to_contain_text("acme")
