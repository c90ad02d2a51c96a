"""What all pages share: failures, tokens, languages and origins."""

import re
import signal
import uuid

import pytest
from aiohttp import web
from playwright.sync_api import expect

from jobmill.pages import catalog
from tests.dashboard.browsing import (
    ROOT,
    SAMPLES,
    TOKENS,
    assert_usable,
    button,
    card,
    export,
    from_the_menu,
    press,
    unique,
)
from tests.http.serving import Server
from tests.support.mill import keys
from tests.support.provider import Provider
from tests.support.waiting import freeze

JARGON = re.compile(r"--[a-z]|`jobmill |budget_reached|body\.|query\.")


def test_a_failed_read_leaves_no_old_rows_under_the_new_label(page, many):
    page.visit(f"batches/{many}")
    failures, banner = card(page, "Failures"), page.locator(".outage")
    expect(failures.locator("tbody tr")).to_have_count(5)
    page.route("**/failures?*", lambda route: route.fulfill(status=502))

    press(button(failures, "Next"))

    expect(banner).to_have_text("The server isn't answering.")
    expect(failures).to_contain_text("6–10 of 104")
    assert failures.locator("tbody tr").count() == 0
    page.unroute("**/failures?*")
    expect(failures.locator("tbody tr")).to_have_count(5)
    expect(banner).to_be_empty()
    expect(button(failures, "Next")).to_be_focused()


def test_a_hung_server_is_announced_wherever_the_page_is_scrolled(page, server, many):
    page.visit(f"batches/{many}?y=900")
    page.wait_for_function("() => scrollY === 900")
    freeze(server.process)
    try:
        page.evaluate(
            "{ const now = performance.now.bind(performance); performance.now = () => 10 * now(); }"
        )
        warning = page.get_by_text("The server isn't answering. What you see is from")
        expect(warning).to_be_in_viewport()
        expect(card(page, "Summaries")).to_contain_text("order-3")
    finally:
        page.evaluate("delete performance.now")
        server.process.send_signal(signal.SIGCONT)
    expect(warning).to_have_count(0)


def test_a_token_is_offered_what_its_role_allows_and_can_sign_out(page, server, many):
    own_kind = server.finish("kinds/label/jobs", input={"description": "Where?"})["id"]
    page.visit(f"batches/{many}")
    retry, upload = (
        page.get_by_role("button", name="Retry"),
        page.get_by_role("link", name="Upload"),
    )
    expect(retry).to_be_visible()

    for token, uploads in ("wrong", None), (TOKENS["submit"], 1), (TOKENS["read"], 0):
        if token != TOKENS["submit"]:
            with page.expect_event("load"):
                from_the_menu(page, "Sign out")
            assert page.evaluate("sessionStorage.length") == 0
        page.get_by_label("API token").fill(token)
        page.keyboard.press("Enter")
        if uploads is None:
            expect(page.get_by_text("That token was refused.")).to_be_visible()
            continue
        expect(card(page, "Failures")).to_be_visible()
        assert (retry.count(), upload.count()) == (0, uploads)
    page.visit(f"jobs/{own_kind}")
    expect(card(page, "Result").locator(".value")).to_have_text("teamshipping")


def test_a_korean_reader_meets_no_english_and_long_names_fit(page, server):
    long = "x" + uuid.uuid4().hex * 5
    given = [{"id": long, "text": f"«환불 요청» {long}"}, {"id": "2", "text": ""}]
    batch = server.finish("summary-batches", tickets=given, name=long, fields="triage")["id"]
    page.visit(f"batches/{batch}")
    from_the_menu(page, "한국어")
    press(button(page, "감정: 부정"))
    expect(card(page, "요약").locator("tbody tr")).to_have_count(1)
    expect(button(page, "감정: 부정")).to_be_focused()
    expect(card(page, "요약")).not_to_contain_text(re.compile("[a-z]{4} |true|negative"))
    assert_usable(page)
    press(page.get_by_role("link", name=long))
    expect(card(page, "결과")).to_contain_text("해결 여부: 예")
    assert_usable(page)

    page.visit("new")
    page.get_by_label("파일 선택").set_input_files(export("a.json", '[{"text": "늦어요"}, {"te'))
    expect(page.locator(".notice").first).to_contain_text("다시 내보내 주세요.")


def test_korean_and_the_readers_notices_in_plain_words(page, server):
    notices = [
        notice
        for sample in SAMPLES.iterdir()
        for notice in server.post(
            "/v1/summary-previews", files={"file": ("파일" + sample.suffix, sample.read_bytes())}
        ).json()["notices"]
    ]
    word = "async (all) => all.map((await import('./static/messages.js')).plainly)"
    assert sum(bool(JARGON.search(notice)) for notice in notices) > 8
    assert not any(map(JARGON.search, page.evaluate(word, notices)))

    from_the_menu(page, "한국어")
    for said in filter(None, page.evaluate(word, notices)):
        assert re.search(r"[다요]\.$", said), said
    page.reload()
    page.get_by_label("파일 선택").set_input_files(SAMPLES / "one-row-per-message.csv")
    press(button(page, "ticket_id 기준으로 행 합치기"))
    expect(card(page, "예상")).to_contain_text("문의 수2")
    expect(page.locator("html")).to_have_attribute("lang", "ko")
    assert_usable(page)


def test_the_sentences_that_are_translated_are_still_the_servers():
    files = [*ROOT.glob("jobmill/**/*.py"), *ROOT.glob("jobmill/**/*.lua")]
    source = "".join(file.read_text("utf-8") for file in files)
    source = re.sub(r'"\s+f?"', "", source)
    listed = (ROOT / "jobmill/server/static/sentences.js").read_text("utf-8")
    sentences = re.findall(r't\("(.*)"\),', listed.partition("const verbatim")[2])
    longest = (max(re.split(r"{.*?}|\. ", one), key=len).strip(". ") for one in sentences)
    assert sentences and [part for part in longest if part not in source] == []


def test_every_text_has_its_korean_with_the_same_values():
    used = set()
    for file in (file for end in ("js", "html", "py") for file in ROOT.glob(f"jobmill/**/*.{end}")):
        calls = re.findall(r'\bt\(\s*((?:".*?"\s*)+)', file.read_text("utf-8"))
        used |= {"".join(re.findall('"(.*?)"', call)) for call in calls}
    korean = catalog("ko")
    assert used == korean.keys()
    for english, text in korean.items():
        values = [set(re.findall(r"{\w+}", one)) - {"{unit}"} for one in (english, text)]
        assert values[0] == values[1], english


@pytest.fixture
def open_server(mill):
    """It asks for no token."""
    with Server(mill) as server:
        yield server


def test_a_page_on_another_port_can_neither_read_nor_act(browser, mill, open_server):
    server, before = open_server, set(mill.redis.client.keys(keys.BATCH + "*"))

    async def form(request):
        html = f"""<form method="post" action="{server.url}/v1/summary-batches"
            enctype="multipart/form-data">
            <input type="file" name="file"><button>Go</button></form>"""
        return web.Response(text=html, content_type="text/html")

    other_site, page = Provider([web.get("/v1", form)]), browser.new_page()
    try:
        page.goto(other_site.url)
        page.locator("input").set_input_files(SAMPLES / "jira.csv")
        attempts = """async (url) => Promise.allSettled([
            fetch(`${url}/v1/batches`),
            fetch(`${url}/v1/summary-batches`,
                {method: "POST", mode: "no-cors", body: new FormData(document.forms[0])}),
            fetch(`${url}/v1/summaries`, {method: "POST", mode: "no-cors", body: '{"text": "a"}'}),
            fetch(`${url}/v1/summaries`, {method: "POST",
                headers: {"Content-Type": "application/json"}, body: '{"text": "a"}'}),
        ]).then((outcomes) => outcomes.map(({status}) => status))"""
        assert page.evaluate(attempts, server.url) == ["rejected"] * 4
        with page.expect_response(re.compile("/summary-batches")) as response:
            page.get_by_text("Go").click()
        assert response.value.status == 403
    finally:
        other_site.close()
    assert set(mill.redis.client.keys(keys.BATCH + "*")) <= before


def test_a_page_that_is_left_open_drops_what_is_erased(page, server):
    name = unique("김민지")
    tickets = [
        {"id": name, "text": unique("Late"), "metadata": {"customer": name}},
        "Another calls.",
    ]
    batch = server.finish("summary-batches", tickets=tickets)
    page.visit(f"batches/{batch['id']}")
    expect(page.locator("main")).to_contain_text(name)

    server.post("/v1/erasures", json={"where": {"customer": name}, "confirm": True})

    expect(page.locator("main")).to_contain_text("erased")
    expect(page.locator("main").locator("tbody tr")).to_have_count(2)
    expect(page.locator("main")).not_to_contain_text(name)
