"""What a report tells channels and subscribers, and what it doesn't tell them again."""

import email
import json
import socketserver
import threading
from datetime import datetime, timedelta

import pytest
from jsonschema import Draft202012Validator

from tests.http.serving import Server, refusal
from tests.reports.standin import CHANGED, MONDAY, PROBLEMS, echo, week
from tests.support.chat_room import ChatRoom, assert_secret_is_kept
from tests.support.live import bytes_in
from tests.support.mill import Mill
from tests.support.waiting import eventually
from tests.topic.test_schemas import PUBLISHED

LINKS = "--ticket-url", "https://help.example.com/tickets/{id}"


class Mailbox(socketserver.StreamRequestHandler):
    """As much of RFC 5321 as a client needs to send."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line[:4].upper() == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mails.append(email.message_from_bytes(content))
            self.wfile.write(b"250 ok\r\n")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with (
        Mill(tmp_path_factory.mktemp("alerts")) as mill,
        ChatRoom() as mill.room,
        socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as mill.post,
    ):
        mill.post.mails, mill.provider.reply = [], echo
        threading.Thread(target=mill.post.serve_forever, args=[0.01], daemon=True).start()
        mail = (
            f"mailto://127.0.0.1:{mill.post.server_address[1]}?from=a@example.com&to=b@example.com"
        )
        mill.start_worker(
            JOBMILL_CHANNELS=f"room={mill.room.url} mail={mail}",
            JOBMILL_PUBLIC_URL="https://jobmill.example.com/",
        )
        yield mill
        mill.post.shutdown()


def hours(start, stop, surge=0):
    """One ticket an hour of each of three problems, and so many more of declined cards."""
    return [
        {
            "id": f"{problem}-{hour}-{n}",
            "text": f"{PROBLEMS[problem][n % 3]}. Order {hour}-{n}.",
            "created": str(datetime(*MONDAY.timetuple()[:3]) + timedelta(hours=hour, minutes=n)),
        }
        for hour in range(start, stop)
        for problem, count in {"late": 1, "login": 1, "card": 1 + surge}.items()
        for n in range(count)
    ]


def events(mill, series, type_, **options):
    found = mill.client().subscribe(type=type_, follow=False, **options)
    return [event for event in found if event.data.series == series]


def test_a_surge_is_told_when_it_begins_when_it_has_doubled_and_when_it_ends(desk):
    words = "report", desk.write("hours.jsonl", []), "--series", "hourly", "--period", "hour"
    words += *LINKS, "--only-changes", "--notify", "room"
    desk.invoke("schedule", "add", "alert", "--cron", "0 0 1 7 *", "--", *words)
    client, told = desk.client(), []

    for new in hours(0, 58), hours(58, 59, 30), hours(59, 60, 15), hours(60, 61, 30), hours(61, 72):
        desk.write("hours.jsonl", new)
        assert client.run_schedule("alert", timeout=60).state == "succeeded"
        told.append(len(events(desk, "hourly", "change")))

    assert told == [0, 1, 1, 2, 3]
    eventually(lambda: desk.room.about("hourly")[2:])
    began, doubled, ended = (message["message"] for message in desk.room.about("hourly"))
    assert "31 tickets since 4 Mar 10:00" in began and "help.example.com/tickets/card-58-" in began
    assert "https://jobmill.example.com/#/batches/b-" in began
    assert doubled.startswith("Doubled: ") and "back to normal" in ended
    listed = [it for it in client.messages(text=True) if "hourly" in (it.title or "")]
    assert [it.body.partition("\n")[0] for it in listed] == [
        it.partition("\n")[0] for it in (ended, doubled, began)
    ]
    published = desk.events(type_prefix="jobmill.change")
    assert [event["type"].split(".")[2] for event in published] == ["began", "doubled", "ended"]
    for event in published:
        Draft202012Validator(json.loads((PUBLISHED / "change-event.json").read_text())).validate(
            event
        )


def test_each_audience_hears_of_a_change_once(desk):
    words = "report", desk.write("two.jsonl", week(0) + week(1, CHANGED)), "--series", "twice"

    first, again = (desk.invoke(*words, "--only-changes") for _ in range(2))
    for _ in range(2):
        desk.invoke(*words, "--only-changes", "--notify", desk.room.url)

    assert "up to 49 tickets" in first.stdout
    assert again.stdout == "" and "No change has begun" in again.stderr
    [message] = desk.room.about("twice")
    assert "up to 49 tickets" in message["message"]
    assert_secret_is_kept(desk)


def test_workers_send_a_detached_report_and_mail_carries_its_page(desk):
    words = "report", desk.write("mail.jsonl", week(0) + week(1, CHANGED)), "--series", "mailed"

    desk.invoke(*words, "--notify", "mail", "--detach")

    [mail] = eventually(lambda: desk.post.mails)
    [page] = [part for part in mail.walk() if part.get_filename() == "report.html"]
    assert b"<title>Support trends \xc2\xb7 mailed" in page.get_payload(decode=True)
    desk.invoke(*words, "--notify", "mail")
    assert len(desk.post.mails) == 1


def test_a_request_names_a_channel_and_never_a_url(desk):
    body = {"tickets": week(0), "series": "asked"}
    with Server(desk) as server:
        refused = server.post("/v1/reports", json=body | {"notify": [desk.room.url]})
        server.submit("reports", **body, notify=["room"])

        assert refusal(refused) == (403, "forbidden")
        eventually(lambda: desk.room.about("asked"))


def test_a_schedule_of_changes_needs_a_series_to_remember_them(desk):
    words = "report", desk.write("one.jsonl", week(0)), "--only-changes"

    refused = desk.invoke("schedule", "add", "x", "--cron", "0 * * * *", "--", *words, expect=2)

    assert "needs --series" in refused.stderr


def test_a_ticket_has_an_event_for_each_topic_that_it_gets_and_none_for_being_read_again(desk):
    client, tickets = desk.client(), week(0)
    rows = list(client.report(tickets, series="tags").rows())
    first = events(desk, "tags", "topic")
    assert {it.data.id: it.data.topic for it in first} == {row.id: row.topic for row in rows}
    schema = json.loads((PUBLISHED / "topic-event.json").read_text())
    Draft202012Validator(schema).validate(desk.events(type_prefix="jobmill.topic")[0])

    again = client.report(tickets, series="tags")
    again.report()
    since = list(client.subscribe(start=first[-1].position, follow=False))
    assert {it.type for it in since if it.data.kind == "summarize"} == {"jobmill.batch.finished"}
    assert events(desk, "tags", "topic") == first

    topic_of = {row.id.partition("-")[0]: row.topic for row in rows}
    client.series("tags").merge(topic_of["login"], topic_of["card"])
    client.report(tickets, series="tags").report()
    moved = events(desk, "tags", "topic")[len(first) :]
    assert len(moved) == 21 and len({it.id for it in first + moved}) == len(first) + 21
    assert {frozenset([it.data.previous_topic, it.data.topic]) for it in moved} == {
        frozenset([topic_of["login"], topic_of["card"]])
    }

    desk.archived()
    desk.redis.client.xtrim(desk.store.keys.TOPIC, 0, approximate=False)
    assert events(desk, "tags", "topic", start="start") == first + moved


def test_an_erasure_takes_a_ticket_and_its_words_out_of_these_events(desk):
    hers = [
        {"id": f"zelda{n}", "text": f"Zanzibar kite lost. Order {n}.", "date": "2026-03-09"}
        | {"metadata": {"who": "z"}}
        for n in range(30)
    ]
    others = [it | {"metadata": {"who": "other"}} for it in week(0) + week(1)]
    desk.client().report(others + hers, series="erased").report()

    def traces():
        desk.archived()
        files = bytes_in(desk.archive, "*.events.json")
        places = files.decode(), json.dumps(desk.events())
        return [word in place for place in places for word in ("zelda", "Zanzibar")]

    assert all(traces())
    desk.invoke("erase", "--where", "who=z", "--yes")

    assert not any(traces())
    left = events(desk, "erased", "topic")
    assert sum(it.data.erased for it in left) == 30 and len(left) == len(others) + 30
