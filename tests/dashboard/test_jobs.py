"""The pages of uploads, batches, jobs, sessions and approvals."""

import asyncio
import io
import json
import re
import threading
import uuid
from contextlib import suppress

import openpyxl
import pytest
from playwright.sync_api import TimeoutError as BrowserTimeout
from playwright.sync_api import expect

import jobmill
from jobmill.server.monitor import Monitor
from jobmill.store.ids import new_job_id
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec
from tests.dashboard.browsing import (
    DROP,
    MARKUP,
    POLL_SOONER,
    TOKENS,
    assert_markup_is_text,
    assert_usable,
    button,
    card,
    click_twice,
    downloaded,
    export,
    from_the_menu,
    press,
    reply,
    state,
    unique,
)
from tests.http.serving import turn_reply
from tests.support.mill import keys, tickets
from tests.support.provider import error
from tests.support.waiting import eventually

NOTHING = batches.encode_input({"id": "1"}, b"1")
AS_THE_PAGE = {"Authorization": f"Bearer {TOKENS['admin']}"}
JARGON = re.compile(r"--[a-z]|`jobmill |budget_reached|body\.|query\.")


def unserved(mill, count):
    """A batch of a kind that no worker has."""
    kind = jobmill.Kind("unserved", print)
    return mill.client().submit_many(kind, [{}] * count, name=unique("unserved"))


def test_from_an_upload_to_a_download(page, server, mill):
    order = uuid.uuid4().hex
    content = (
        "번호,문의내용,내부메모,등급\n"
        f"0001,«{MARKUP}» kim@example.com {order},빼야 할 메모,=1+1\n"
        f"0002,«환불 요청» {order},빼야 할 메모,골드\n"
    )
    file = {"name": "문의.csv", "mimeType": "text/csv", "buffer": content.encode("utf-16")}
    page.visit("")
    page.get_by_label("Choose a file").set_input_files(file)
    first = card(page, "The first ticket, as the model will see it").locator(".quote").first
    expect(first).to_contain_text("kim@example.com")
    expect(page.get_by_text('The private notes in "내부메모" are left out.')).to_be_visible()
    expect(page.get_by_label("Ticket id")).to_contain_text("번호 (found)")

    page.get_by_role("checkbox", name="등급").press("Space")
    expect(first).to_contain_text("=1+1")
    page.get_by_role("checkbox", name="등급").press("Space")
    page.get_by_role("checkbox", name="Mask personal data").press("Space")
    page.get_by_label("Language").select_option("Korean")
    page.get_by_label("Fields").select_option("triage")
    page.get_by_label("Budget").fill("$5")
    expect(first).to_contain_text("[email]")
    expect(card(page, "Estimate")).to_contain_text(re.compile(r"Tickets2Costabout \$0\.00"))
    assert_usable(page)
    assert not mill.provider.calls
    press(button(page, "Start summarizing"))

    expect(state(page)).to_have_text("Done")
    assert_markup_is_text(card(page, "Summaries"))
    assert server.read("/v1/batches", limit=1)["batches"][0]["budget_usd"] == 5
    sent = "\n".join(call.prompt for call in mill.provider.calls)
    assert "Korean" in sent and "example.com" not in sent and "=1+1" not in sent
    press(button(page, "Resolved: yes"))
    expect(card(page, "Summaries").locator("tbody li")).to_have_text(["환불 요청"])
    assert "환불 요청" in downloaded(button(page, "CSV")).decode()
    page.get_by_label("With the original columns").press("Space")
    names, *rows = openpyxl.load_workbook(
        io.BytesIO(downloaded(button(page, "Excel")))
    ).active.values
    assert [(row[0], row[names.index("등급")]) for row in rows] == [
        ("0001", "=1+1"),
        ("0002", "골드"),
    ]

    page.reload()
    expect(button(page, "CSV")).to_be_disabled()
    page.get_by_label("Choose the original file").set_input_files(file)
    assert "골드" in downloaded(button(page, "CSV")).decode()
    assert_usable(page)


def test_approve_one_call_and_deny_another(page, server):
    session, jobs = unique("a/b%20+"), []
    for name, order in (session, MARKUP), (unique("second"), "A-1\u202e2"):
        jobs.append(server.submit("runs", session=name, agent="refunds", text=f"Refund «{order}»"))
        eventually(lambda: server.read(f"/v1/jobs/{jobs[-1]}")["approval"])
    page.visit("approvals")
    first, second = (page.get_by_role("article").filter(has_text=t) for t in (MARKUP, "A-1"))
    assert_markup_is_text(first.locator("dl").first)
    expect(second.locator("dl").first).to_have_text("order_idA-1\\u{202e}2amount39")
    press(first.get_by_text("The turn so far"))
    expect(first.locator(".timeline")).to_contain_text("Model call")
    assert_usable(page)

    click_twice(button(first, "Approve"))

    expect(first).to_contain_text("Approved admin-user")
    assert server.wait(jobs[0])["result"]["status"] == "succeeded"
    assert server.read(f"/v1/jobs/{jobs[1]}")["approval"]["status"] == "pending"
    press(button(second, "Deny…"))
    page.get_by_label("Reason").fill("너무 늦음")
    page.keyboard.press("Enter")
    expect(second).to_contain_text("Denied admin-user · 너무 늦음")
    assert "너무 늦음" in json.dumps(server.wait(jobs[1])["result"], ensure_ascii=False)

    press(first.get_by_role("link", name="Open the job"))
    expect(card(page, "Timeline")).to_contain_text(re.compile("Approval of refund.*Attempt 2.*R-"))
    assert_markup_is_text(card(page, "Input"))
    assert_usable(page)
    press(page.get_by_role("link", name=session))
    assert_markup_is_text(card(page, "History, newest first"))


@pytest.mark.parametrize("place", ["the list", "the job's page"])
def test_a_tap_meant_for_a_call_that_another_decides_approves_no_other(browser, mill, place):
    def waiting(job, amount):
        found = mill.server.read(f"/v1/jobs/{job}")["approval"]
        return found and found["arguments"]["amount"] == amount and found["id"]

    def ask(session):
        return mill.server.submit("runs", session=unique(session), agent="refunds", text=session)

    calls = {"Both": 'refund("A", 10)\nrefund("B", 9000)', "Dear": 'refund("C", 9000)'}
    mill.provider.reply = lambda call: f"<code>\n{calls['Both' if 'Both' in call.text else 'Dear']}"
    jobs = [ask("Both")]
    cheap = eventually(lambda: waiting(jobs[0], 10))
    jobs.append(ask("Dear"))
    eventually(lambda: waiting(jobs[1], 9000))
    page = browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    page.add_init_script(f"{POLL_SOONER}; sessionStorage.setItem('token', '{TOKENS['admin']}')")
    approved = []
    page.on("request", lambda sent: "/approve?" in sent.url and approved.append(sent.url))
    page.goto(f"{mill.server.url}/#/{'approvals' if place == 'the list' else f'jobs/{jobs[0]}'}")
    expect(page.get_by_text("Both").first).to_be_visible()
    expect(button(page, "Approve").first).to_be_enabled()
    aim = button(page, "Approve").first.bounding_box()

    mill.server.post(f"/v1/approvals/{cheap}/approve")
    dear = page.get_by_role("article", name=eventually(lambda: waiting(jobs[0], 9000)))
    expect(button(dear, "Approve")).to_be_enabled()
    page.touchscreen.tap(aim["x"] + aim["width"] / 2, aim["y"] + aim["height"] / 2)

    with page.expect_request("**/v1/me*"):
        pass
    assert approved == []
    expect(page.get_by_role("article", name=cheap)).to_contain_text("Approved admin")

    def is_sent():
        """The button may slide once more just before a tap, which it then rightly ignores."""
        with suppress(BrowserTimeout), page.expect_response("**/approve?*", timeout=2000):
            button(dear, "Approve").tap(timeout=2000)
        return approved

    assert len(eventually(is_sent)) == 1
    page.close()
    for job in jobs:
        mill.server.post(f"/v1/jobs/{job}/cancel")


@pytest.fixture(scope="module")
def buried_failure(_mill):
    """It ended over 1,000 jobs ago."""
    _mill.provider.reply = reply
    job = _mill.server.finish("summaries", text="BROKEN long ago")["id"]
    for later in (new_job_id() for _ in range(1001)):
        batches.submit_single(_mill.store, later, BatchSpec(kind="unserved"), NOTHING)
        batches.cancel(_mill.store, later)
    return job


def test_a_retry_hits_the_job_that_was_meant_and_leaves_a_trace(page, buried_failure, server):
    def fail():
        return server.finish("summaries", text=unique("BROKEN"))["id"]

    def retries():
        return [server.read(f"/v1/jobs/{job}")["retries"] for job in jobs]

    jobs = [fail(), fail()]
    page.visit("jobs?show=failed")
    expect(page.get_by_role("link", name=buried_failure)).to_be_visible()

    click_twice(button(page, f"Retry {jobs[1]}"))
    expect(page.get_by_role("row").filter(has_text=jobs[1])).to_contain_text("Failed again")
    assert retries() == [0, 1]

    button(page, f"Retry {jobs[0]}").focus()
    jobs.append(fail())
    expect(button(page, "Show 1 new")).to_be_visible()
    expect(button(page, f"Retry {jobs[0]}")).to_be_enabled()
    page.keyboard.press("Enter")
    eventually(lambda: retries() == [1, 1, 0])
    assert_usable(page)


def test_states_are_honest_and_steering_is_safe(page, server, mill):
    failed = server.finish("summary-batches", tickets=["BROKEN"], name=unique("failed"))
    waiting, monitor = unserved(mill, 600), Monitor(mill.client()._backend).watch()
    page.visit("")
    row = page.get_by_role("row").filter(has_text=waiting.status().name)
    expect(row.locator(".badge.warn")).to_have_text("No worker")
    expect(
        page.get_by_role("row").filter(has_text=failed["name"]).locator(".badge.bad")
    ).to_have_text("Failed")
    row.get_by_role("link").focus()
    newer = server.finish("summary-batches", tickets=[""], name=unique("newer"))
    expect(page.get_by_role("link", name=newer["name"], exact=True)).to_be_visible()
    assert_usable(page)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(waiting.status().name)

    click_twice(button(page, "Pause"))
    expect(button(page, "Resume")).to_be_enabled()
    expect(page.locator(".notice")).to_contain_text("Paused by hand")
    assert waiting.status().state == "paused"
    page.visit("?unfold=needs")
    press(page.get_by_role("link", name=f"{waiting.status().name}: Paused by hand"))

    monitor._sample()
    press(button(page, "Cancel…"))
    press(button(page, "Cancel the rest"))
    expect(page.locator(".heading .badge.quiet")).to_have_text("Cancelled")
    monitor._sample()
    assert monitor.samples[-1].ended == 0
    expect(page.locator(".heading :focus")).to_have_count(1)
    from_the_menu(page, "Batches")
    expect(row).to_contain_text("Cancelled0 / 600")
    from_the_menu(page, "Workers")
    expect(card(page, "Workers").get_by_role("listitem")).to_have_count(1)
    assert_usable(page)


def test_a_retry_in_a_pause_waits_and_only_what_was_retried_fails_again(page, server, mill):
    may_fail = threading.Event()

    async def fail(call):
        while "later" in call.text and not may_fail.is_set():
            await asyncio.sleep(0.02)
        return reply(call)

    mill.provider.reply = fail
    given = [{"id": name, "text": unique(f"BROKEN {name}")} for name in ("first", "later")]
    batch = server.submit("summary-batches", tickets=given)
    eventually(lambda: server.read(f"/v1/batches/{batch}")["counts"]["failed"])
    server.post(f"/v1/batches/{batch}/pause")
    for an_hour_ago in "created_at", "paused_at":
        mill.redis.client.hincrby(keys.BATCH + batch, an_hour_ago, -3_600_000)
    page.visit(f"batches/{batch}")
    took_seconds = re.compile(r"Time[\d.]+ (ms|sec)")
    expect(page.locator(".facts")).to_contain_text(took_seconds)

    press(button(page, "Retry one failed job"))

    expect(page.locator(".toast")).to_have_text("One job will run again once this is resumed.")
    expect(card(page, "Failures")).to_have_count(0)
    expect(page.locator("main:focus")).to_have_count(1)
    may_fail.set()
    press(button(page, "Resume"))
    expect(state(page)).to_have_text("Failed")
    rows = card(page, "Failures").locator("tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.filter(has_text="Failed again after one retry").locator(".id")).to_have_text(
        "first"
    )
    expect(page.locator(".facts")).to_contain_text(took_seconds)


def test_a_denial_that_comes_second_keeps_its_reason_and_says_so(page, server):
    job = server.submit("runs", session=unique("race"), agent="refunds", text="Refund «A-7»")
    approval = eventually(lambda: server.read(f"/v1/jobs/{job}")["approval"])["id"]
    page.visit(f"jobs/{job}")
    press(button(page, "Deny…"))
    page.get_by_label("Reason").fill("It is fraud.")
    for _ in range(2):
        assert server.post(
            f"/v1/approvals/{approval}/deny", json={"reason": "너무 늦음"}
        ).is_success

    page.keyboard.press("Enter")

    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_contain_text("Your reason wasn't passed on.")
    expect(page.get_by_label("Reason")).to_have_value("It is fraud.")
    page.get_by_label("Reason").fill("Fraud.")
    expect(dialog.get_by_role("alert")).to_be_empty()
    press(button(dialog, "Go back"))
    expect(page.get_by_role("article")).to_contain_text("Denied admin · 너무 늦음")
    server.wait(job)


def test_a_session_shows_its_memory_and_its_failed_turns(page, server, mill):
    name = uuid.uuid4().hex * 6
    quotes = {"user_requests": ["Always answer in Korean."]}
    memory = {"summary": ["A parcel is late."], "quotes": quotes, "turns": 1}
    exported = {"format_version": 1, "id": name, "history": ["First", "Second"], "memory": memory}
    mill.client().import_session(exported)
    mill.provider.reply = lambda call: error(400) if "onerror" in call.prompt else reply(call)
    failed = server.finish("runs", session=name, text=MARKUP)["id"]
    page.visit("sessions")
    press(page.get_by_role("link", name=name))
    expect(card(page, "Memory of the first turn")).to_contain_text("Always answer in Korean.")
    assert_markup_is_text(unanswered := card(page, "Turns without an answer"))
    expect(unanswered).to_contain_text("The provider rejected it")
    assert_usable(page)
    assert f"{failed}, failed" in mill.invoke("session", "show", name).stdout

    mill.provider.reply = turn_reply
    press(button(unanswered, f"Retry {failed}"))

    assert_markup_is_text(card(page, "History, newest first"))
    expect(unanswered).to_have_count(0)


def test_the_budget_takes_dollars_as_people_write_them(page, server):
    batch = server.submit("summary-batches", tickets=tickets(30, unique("Capped")), budget=0.004)
    spent = server.read(f"/v1/batches/{batch}", wait=60)["usage"]["cost_usd"]
    page.visit(f"batches/{batch}")
    expect(page.locator(".notice")).to_contain_text("Budget reached")
    expect(page.locator("main")).not_to_contain_text(JARGON)
    press(button(page, "Raise the budget…"))

    for given, answer in ("lots", "Write an amount"), (str(spent / 2), "must be more than"):
        page.get_by_label("New budget").fill(given)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(answer)
    assert_usable(page)
    page.get_by_label("New budget").fill(" $1,005.50")
    page.keyboard.press("Enter")

    expect(state(page)).to_have_text("Done")
    assert server.read(f"/v1/batches/{batch}")["budget_usd"] == 1005.5


def test_search_page_and_scroll_survive_and_nothing_is_out_of_reach(page, many):
    page.visit(f"batches/{many}?failures=21")
    expect(card(page, "Failures")).to_contain_text("101–104 of 104")
    results = card(page, "Summaries")
    page.get_by_label("Filter").select_option("succeeded")
    page.get_by_role("searchbox").fill("7")
    expect(results.get_by_role("status")).to_have_text("61 matches")
    expect(results.locator("td.id").first).to_have_text("7")
    press(button(results, "Next"))
    link = results.get_by_role("link", name="order-40", exact=True)
    link.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 500

    def assert_as_it_was():
        expect(results).to_contain_text("26–50 of 61")
        expect(page.get_by_role("searchbox")).to_have_value("7")
        expect(page.get_by_label("Filter")).to_have_value("succeeded")
        eventually(lambda: abs(page.evaluate("scrollY") - scrolled) < 2)

    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("order-40")
    page.go_back()
    assert_as_it_was()
    page.reload()
    assert_as_it_was()
    page.evaluate("async () => (await import('./static/api.js')).signIn('expired')")
    page.get_by_label("API token").fill(TOKENS["admin"])
    button(page, "Sign in").click()
    assert_as_it_was()
    for _ in "page", "search":
        page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.get_by_label("Filter")).to_have_value("succeeded")
    page.visit(f"batches/{many}?show=failed")
    expect(results.get_by_role("status")).to_have_text("104 matches")

    expect(card(page, "Failures").locator("td.half").first).to_contain_text("… Read all")
    press(page.get_by_role("link", name="Read all").first)
    press(page.get_by_role("button", name="Show all"))
    expect(card(page, "Input")).to_contain_text("The very end.")


def test_the_upload_form_keeps_what_was_chosen_and_nothing_else(page, server, mill):
    word = uuid.uuid4().hex
    first = export("a.csv", "id,subject,description", f"1,Late,«Where is it?» {word}")
    second = export("tickets.2026.03.csv", "id,body", f"1,«It broke.» {word}")
    estimate, start = card(page, "Estimate"), button(page, "Start summarizing")
    page.get_by_label("Choose a file").set_input_files(first)
    for column in "subject", "description":
        page.get_by_role("checkbox", name=column).uncheck()
    expect(estimate).to_contain_text("Tick at least one column")
    expect(page.locator(".columns :checked")).to_have_count(0)
    page.get_by_role("checkbox", name="subject").check()
    page.get_by_label("Mask personal data").click()

    from_the_menu(page, "Batches")
    expect(page.get_by_role("heading", level=1)).to_have_text("Batches")
    press(page.get_by_role("link", name="Upload"))
    press(page.get_by_role("link", name="Continue"))
    expect(page.locator(".columns .tick:has(:checked) .name")).to_have_text(["subject"])
    expect(page.get_by_label("Mask personal data")).to_be_checked()

    page.get_by_label("Fields").select_option("own")
    page.get_by_label("Field name").fill("team")
    expect(page.locator(".own-fields")).to_contain_text("Give two choices or more")
    expect(start).to_be_disabled()
    page.get_by_label("Type").select_option("boolean")
    button(page, "Add a field").click()
    page.get_by_label("Field name").last.fill("Team")
    expect(page.locator(".own-fields")).to_contain_text("Another field has this name.")
    expect(start).to_be_disabled()
    page.get_by_label("Fields").select_option("")

    page.get_by_label("Choose another file").set_input_files(second)
    expect(page.locator(".columns .tick:has(:checked) .name")).to_have_text(["body"])
    page.route("**/summary-batches?*", lambda route: route.fulfill(status=502), times=1)
    press(start)
    expect(estimate.get_by_role("alert")).to_have_text("The server isn't answering.")
    page.get_by_text("Your own instructions").click()
    page.get_by_role("textbox", name="Your own instructions").fill("Be brief.")
    start.click()

    expect(state(page)).to_have_text("Done")
    assert "Be brief." in mill.provider.calls[0].prompt
    with page.expect_download() as download:
        press(button(page, "CSV"))
    assert download.value.suggested_filename == "tickets.2026.03-results.csv"
    page.visit("new?prompt=Be+brief.&redact=true&text_column=subject")
    page.get_by_label("Choose a file").set_input_files(second)
    expect(estimate).to_contain_text("Tickets1CostFreeReused, at no cost1")
    expect(estimate.get_by_role("alert")).to_be_empty()


def test_a_dropped_file_with_unclear_columns_own_fields_and_an_erasure(page, server, mill):
    mill.provider.reply = lambda call: json.dumps(
        {"summary": ["Fine."], "fields": {"팀: 이름": "b"}}
    )
    page.visit("jobs")
    own = page.viewport_size["width"]  # A text that is erased stays out of later batches.
    page.evaluate(DROP, f"a,b\n1,{own}\n3,{own + 1}\n")
    expect(page.get_by_role("alert").get_by_text("Tick them below.")).to_be_visible()
    expect(button(page, "Start summarizing")).to_be_disabled()
    page.get_by_role("checkbox", name=f"b {own}").click()
    page.get_by_label("Fields").select_option("own")
    page.get_by_label("Field name").fill("팀: 이름")
    page.get_by_label("Choices").fill("a:1, b")
    button(page, "Add a field").click()
    assert_usable(page)
    # As after a restart, the server has lost the upload, and the page sends the file again.
    upload = re.search("upload=([^&]+)", page.url)[1]
    assert server.delete(f"/v1/uploads/{upload}", headers=AS_THE_PAGE).status_code == 204
    press(button(page, "Start summarizing"))

    expect(button(page, "팀: 이름: b")).to_have_count(2)
    assert "a:1" in mill.provider.calls[0].prompt
    batch = re.search(r"batches/([\w-]+)", page.url)[1]
    assert server.post("/v1/erasures", json={"batch": batch, "confirm": True}).is_success
    page.reload()
    expect(page.get_by_text("Its text has been erased.")).to_have_count(2)
