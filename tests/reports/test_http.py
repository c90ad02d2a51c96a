import json

import pytest

from tests.http.serving import Server, refusal
from tests.reports.standin import CHANGED, USUAL, WHAT_CHANGED, by_problem, echo, figures, week


@pytest.fixture
def server(running):
    with Server(running) as server:
        yield server


def test_a_report_and_its_series_over_http(running, server, series):
    body = {"tickets": week(0) + week(1, CHANGED), "series": series}
    running.provider.hold()
    made = server.submit("reports", "a key", **body, by=["product"])
    assert server.read(f"/v1/reports/{made}")["state"] == "summarizing"
    assert refusal(server.get(f"/v1/reports/{made}/rows")) == (409, "not_finished")
    running.provider.release()

    report = server.read(f"/v1/reports/{made}", wait=60)["report"]

    assert figures(report) == WHAT_CHANGED
    assert server.submit("reports", "a key", **body, by=["product"]) == made
    assert report["summary"][0] in server.get(f"/v1/reports/{made}/report.html").text
    late, card, login = (by_problem(report)[name]["id"] for name in ("late", "card", "login"))
    pages = server.pages(f"/v1/reports/{made}/rows", limit=200)
    assert sum(row["topic"] == late for page in pages for row in page["rows"]) == 59

    assert series in server.read("/v1/series")["series"]
    assert server.read("/v1/series/report", series=series) == report
    periods = server.read("/v1/series/periods", series=series)["periods"]
    assert [(p["id"], p["tickets"], p["batch_id"]) for p in periods] == [
        ("2026-03-09", 133, made),
        ("2026-03-02", 108, None),
    ]
    pages = server.pages(
        "/v1/series/tickets", series=series, topic=late, period="2026-03-04", limit=6
    )
    tickets = [ticket for page in pages for ticket in page["tickets"]]
    assert [ticket["id"] for ticket in tickets] == [f"late-0-{n}" for n in range(10)]
    assert tickets[0]["summary"] == ["parcel is late. Order 0000."]

    server.post("/v1/series/rename", json={"series": series, "topic": card, "name": "<Access>"})
    server.post("/v1/series/merge", json={"series": series, "topics": [card, login]})
    first = server.read("/v1/series/report", series=series, period="2026-03-02")
    assert ("<Access>", 42) in [(topic["name"], topic["count"]) for topic in first["topics"]]
    assert "&lt;Access&gt;" in server.get("/v1/series/report.html", params={"series": series}).text

    def refused(**query):
        return refusal(server.get("/v1/series/report", params={"series": series} | query))[0]

    assert [refused(series="no"), refused(period="2020-01-01"), refused(period="May")] == [
        404,
        404,
        422,
    ]


def test_corrections_and_a_check_over_http(running, server, series):
    running.client().report(
        week(0, {"refund": 9, "card": 6}), series=series, topic_count=1
    ).report()

    def posted(route, **body):
        return server.post(f"/v1/series/{route}", json={"series": series, **body})

    def awaited(reply):
        assert reply.status_code == 202
        return server.read(reply.headers["Location"], wait=60)

    def counts(answer):
        return [topic["count"] for topic in answer["topics"]]

    assert counts(awaited(posted("split", topic="t1", revision=0))) == [9, 6]
    move = {"tickets": ["refund-0-0"], "to": "t2"}
    assert refusal(posted("move", **move, revision=0)) == (409, "stale_edit")
    assert counts(posted("move", **move, revision=1).json()) == [8, 7]
    assert counts(posted("undo", revision=2).json()) == [9, 6]
    log = server.read("/v1/series/edits", series=series)
    assert log["revision"] == 3 and [edit["undone"] for edit in log["edits"]] == [False, True]
    # The provider's replies are no answers, so nothing is claimed.
    [checked] = awaited(posted("check", largest=1))["checked"]
    assert (checked["judged"], checked["unjudged"], checked["precision"]) == (0, 9, None)


def test_topics_are_given_and_settings_changed_without_an_export(running, server, series):
    running.client().report(week(0, {"refund": 9, "card": 6}), series=series).report()
    handle, link = running.client().series(series), "https://help.example.com/t/{id}"

    shown = running.invoke("topics", "give", series, "Payments: card declined").stdout
    running.invoke("topics", "configure", series, "--period", "month", "--ticket-url", link)

    report = handle.report()
    assert "Payments" in shown and (report.unit, report.ticket_url) == ("month", link)
    assert (report.topics[1].name, report.topics[1].count) == ("Payments", 6)
    assert handle.configure(ticket_url="").settings.ticket_url is None
    assert handle.undo().action == "give" and handle.settings().settings.period == "month"
    for bad in {"period": "hour"}, {"ticket_url": "javascript:{id}"}:
        refused = server.post("/v1/series/configure", json={"series": series, **bad})
        assert refusal(refused)[0] == 422


def test_a_series_is_read_in_a_second_language(running, server, series):
    def reply(call):
        is_korean = "in_topic" in call.text and "in Korean" in call.prompt
        names = {"coupon": "쿠폰 오류", "deliver": "배송 지연", "": "그 밖의 문의"}
        own = json.loads(call.text)["in_topic"] if is_korean else ()
        found = (json.dumps({"name": name}) for word, name in names.items() if word in str(own))
        return next(found) if is_korean else echo(call)

    running.provider.reply = reply
    running.client().report(week(0) + week(1, USUAL | {"late": 49}), series=series).report()
    handle = running.client().series(series)
    english = handle.report()

    name = english.changes[0].name
    assert handle.report(language="ko").summary[0].startswith(f"{name}: 49건(평소 약 10건)")
    assert "배송 지연" in [topic.name for topic in handle.translate("ko").outcome().topics]
    assert handle.report(language="ko").summary[0].startswith("배송 지연: 49건")
    assert handle.report() == english
    listed = server.read("/v1/series/topics", series=series, language="ko")["topics"]
    assert "배송 지연" in {it["name"] for it in listed} - {it.name for it in handle.topics()}

    later = running.client().report(week(2, CHANGED), series=series).report()
    page = server.get("/v1/series/report.html", params={"series": series, "language": "ko"}).text
    assert "쿠폰 오류" in page and "쿠폰" not in later.model_dump_json()
    refused = server.get("/v1/series/report", params={"series": series, "language": "fr"})
    assert refusal(refused)[0] == 422
