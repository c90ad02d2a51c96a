"""Reading a help desk, and writing back to it."""

import json
import re
import threading
from datetime import date, timedelta
from itertools import count

import pytest

import jobmill
from jobmill.producers import pulls
from jobmill.producers.backend import Adapter
from jobmill.store import fleet, lasting
from jobmill.store.events import topic
from tests.http.serving import Server
from tests.reports.standin import echo
from tests.support.attending import attending
from tests.support.desks import AGENT, SECRET, Zendesk
from tests.support.live import bytes_in
from tests.support.provider import rejecting
from tests.support.waiting import eventually

NOTE = "--write-back", "note"
FIELDS = "mood: {enum: [calm, very angry]}\nwho: {type: string}\n"


def summarize(mill, desk, *words, **options):
    done = mill.invoke("summarize", desk.address, "--json", *words, **options)
    done.records = [json.loads(line) for line in done.stdout.splitlines()]
    done.ids = [int(record["id"].removeprefix("HD-")) for record in done.records]
    return done


def stored(mill):
    """All that Redis, the archive and the workers' logs hold."""
    redis = mill.redis.client
    reads = {"hash": redis.hgetall, "string": redis.get, "stream": redis.xrange}
    held = [reads.get(redis.type(key), str)(key) for key in redis.scan_iter(count=10_000)]
    return repr(held) + repr(bytes_in(mill.archive) + bytes_in(mill.folder, "*.log"))


def test_a_ticket_reads_as_it_does_in_the_desks_export(running, desk):
    desk.page_size, ticket = 2, desk.open("환불이 안 돼요 & <nothing> came.")
    for number in range(3):
        desk.say(ticket, f"We are on it, {number}.", AGENT)
    desk.say(ticket, "INTERNAL: a difficult customer.", AGENT, is_public=False)
    desk.say(ticket, "Thanks.")

    [record] = summarize(running, desk).records
    running.invoke("summarize", running.write("export.jsonl", [desk.exported(ticket)]), "--fresh")

    pulled, exported = (call.text for call in running.provider.calls)
    assert pulled == exported and "Agent: We are on it, 2." in pulled
    assert "INTERNAL" not in pulled + stored(running) and SECRET not in stored(running)
    assert record["metadata"].pop("url").endswith(str(ticket.id))
    source_id = f"{desk.address}#{ticket.id}"
    assert record["metadata"] == {"source_id": source_id, "requester": "11", "tags": ["vip"]}
    assert desk.writes == []


def test_an_odd_ticket_stops_no_other(running, desk):
    for text in "", "Half an emoji \ud83d here.", "12345", "[]", "Plain.":
        desk.open(text).subject = None

    statuses = [record["status"] for record in summarize(running, desk).records]

    assert statuses[:2] == ["skipped", "succeeded"] and statuses[4] == "succeeded"


def test_an_unknown_kind_of_part_is_taken_for_a_note(running, _desks, monkeypatch):
    intercom = _desks["intercom"]
    intercom.reset()
    intercom.say(intercom.open("Hello."), "Staff only.", AGENT, is_public=False)
    monkeypatch.setattr(intercom, "note_type", "a_new_kind")

    summarize(running, intercom)

    [call] = running.provider.calls
    assert "Hello." in call.text and "Staff only" not in call.text


def test_only_what_has_changed_is_read_again(running, desk):
    desk.page_size = 2
    old = desk.open("From long ago.", days_ago=40)
    tickets = [desk.open(f"Parcel {number} is late.", days_ago=number + 1) for number in range(5)]
    lagging = desk.open("The list doesn't have this yet.", days_ago=1.01)
    desk.unlisted.add(lagging.id)

    first = summarize(running, desk)
    assert first.ids == [ticket.id for ticket in tickets] and "last 30 days" in first.stderr

    desk.log.clear()
    desk.unlisted.clear()
    desk.say(tickets[3], "Still late.")
    desk.add_tags(tickets[2], ["seen"])
    assert summarize(running, desk).ids == [tickets[3].id, lagging.id]
    assert len([it for it in desk.asked("GET", "{id}") if "startAt" not in it.query]) == 3
    assert "No ticket has changed" in summarize(running, desk).stderr
    assert len(running.provider.calls) == 7
    assert old.id in summarize(running, desk, "--since", date.today() - timedelta(50)).ids
    assert summarize(running, desk).ids == []


def test_each_version_gets_one_private_note_through_lost_replies_and_429s(running, desk):
    tickets, requests = [desk.open(f"Parcel {number} is lost.") for number in range(4)], count()
    lost = []

    def trouble(request):
        is_write = request.method != "GET" and re.search(r"/\d+", request.path)
        if is_write and len(lost) < 2:
            lost.append(request.path)
            return "lose the reply"
        return 429 if next(requests) % 7 == 3 else None

    desk.trouble, desk.token_requests = trouble, 12
    assert "4 written" in summarize(running, desk, *NOTE).stderr
    assert [len(ticket.notes) for ticket in tickets] == [1] * 4 and len(lost) == 2

    writes = len(desk.writes)
    assert summarize(running, desk, *NOTE).ids == []
    assert "4 there already" in summarize(running, desk, *NOTE, "--since", "2020-01-01").stderr
    assert (len(desk.writes), len(running.provider.calls)) == (writes, 4)

    desk.say(tickets[0], "It has come.")
    summarize(running, desk, *NOTE, "--include-notes")
    assert "jobmill summary" not in running.provider.calls[-1].text
    assert [len(ticket.notes) for ticket in tickets] == [2, 1, 1, 1]
    assert not any(note.is_public for ticket in tickets for note in ticket.notes)


def test_tags_are_added_and_model_text_stays_text(running, desk):
    ticket = desk.open("Bob is very angry.")
    line = "@ann {{ticket.ccs}} [~bob] ![x](https://evil.example) <b>4711</b> _a_ ann@x.com a_b"
    answer = {"summary": [line], "fields": {"mood": "very angry", "who": "Bob"}}
    running.provider.reply = lambda call: json.dumps(answer)

    fields = "--fields", running.write("fields.yaml", FIELDS)
    [record] = summarize(running, desk, *NOTE, "--write-back", "tags", *fields).records

    text = re.sub("</?p>", "\n", ticket.notes[0].text)
    assert (
        "• ＠ann ｛｛ticket.ccs｝｝ ［～bob］ !［x］(https：//evil.example) ＜b＞4711＜/b＞ ＿a＿ "
        "ann@x.com a_b\n"
    ) in text
    assert record["flags"] and "Check this against the ticket" in text
    assert ticket.tags == ["vip", "jobmill_mood_very_angry"]


def test_refused_credentials_are_an_error_and_erase_nothing(running, desk):
    desk.open("Keep me.")
    [record] = summarize(running, desk).records
    desk.is_signed_out = True

    assert "refuses" in summarize(running, desk, expect=3).stderr
    assert "problem  source" in running.invoke("doctor", expect=1).stdout
    assert not running.client().job(record["job_id"]).result().erased


def test_a_ticket_is_erased_only_if_the_desk_says_that_it_was_deleted(running, desk):
    desk.page_size, mark = 1, type(desk).__name__
    running.provider.reply = echo
    deleted = [desk.open(f"Forget{mark} {number}. Order 1.") for number in range(2)]
    absent, twin = desk.open("Merely absent. Order 2."), desk.open("Same. Order 3.")
    deleted.append(desk.open("Same. Order 3."))
    before = summarize(running, desk).records
    for ticket in deleted:
        desk.delete(ticket)
    del desk.tickets[absent.id]

    summarize(running, desk)

    says_so = mark != "Jira"
    erased = [bool(running.client().job(record["job_id"]).result().erased) for record in before]
    assert erased == [says_so, says_so, False, False, says_so]
    assert (f"Forget{mark}" not in stored(running)) == says_so
    again = summarize(running, desk, "--fresh")
    assert again.ids == [twin.id] and again.records[0]["status"] == "succeeded"


def test_a_busy_ticket_gets_three_notes_a_day(running, zendesk):
    ticket = zendesk.open("Hello.")
    for number in range(4):
        zendesk.say(ticket, f"Message {number}.")
        done = summarize(running, zendesk, *NOTE)
    assert len(ticket.notes) == 3 and "has had 3 notes within a day" in done.stderr

    for note in ticket.notes:
        note.text = re.sub(r"\d{4}-\d\d-\d\d", "2020-01-01", note.text)
    zendesk.say(ticket, "A day later.")
    summarize(running, zendesk, *NOTE)
    assert len(ticket.notes) == 4


def test_a_failed_write_is_shown_and_fails_no_summary(running, zendesk):
    closed, refusing, changing = (zendesk.open(f"Ticket {number}.") for number in range(3))
    closed.is_closed = True
    is_refused = lambda request: request.method == "PUT" and str(refusing.id) in request.path  # noqa: E731
    zendesk.trouble = lambda request: 403 if is_refused(request) else None
    reply = running.provider.reply

    def change_meanwhile(call):
        zendesk.say(changing, "One more thing.")
        return reply(call)

    running.provider.reply = change_meanwhile
    done = summarize(running, zendesk, *NOTE)

    assert [record["status"] for record in done.records] == ["succeeded"] * 3
    assert "1 left out, as it is closed; 1 left for the next run" in done.stderr
    assert re.search("Not yet written to 1 ticket. .* answered 403", done.stderr)
    assert "warning  write-back   Not yet written" in running.invoke("doctor").stdout
    assert not (closed.notes or refusing.notes or changing.notes)


def test_an_outage_holds_the_writes_without_a_request_for_each(running, zendesk):
    tickets, reply = [zendesk.open(f"Parcel {n}.") for n in range(100)], running.provider.reply

    def sign_out(call):
        zendesk.is_signed_out = True
        zendesk.log.clear()
        return reply(call)

    running.provider.reply = sign_out
    assert "Not yet written to 100 tickets" in summarize(running, zendesk, *NOTE).stderr
    assert len(zendesk.log) < 2 * len(tickets)  # There were three attempts.


def test_a_ticket_that_cant_be_read_is_named_and_a_mistyped_source_is_forgotten(running, zendesk):
    hidden, shown = zendesk.open("Hidden."), zendesk.open("Shown.")
    zendesk.trouble = lambda request: 403 if str(hidden.id) in request.path else None
    done = summarize(running, zendesk)
    assert done.ids == [shown.id] and "Left out 1 ticket" in done.stderr

    zendesk.trouble = lambda request: 404
    running.invoke("summarize", "zendesk://acmee", expect=2)
    zendesk.trouble = lambda request: None
    assert "acmee" not in running.invoke("doctor").stdout


def test_a_note_that_couldnt_be_private_is_refused_before_any_call(running, jira):
    jira.project_type = "software"
    jira.open("A bug.")

    assert "can't be made internal" in summarize(running, jira, *NOTE, expect=2).stderr
    assert (running.provider.calls, jira.writes) == ([], [])


def test_tickets_stay_owed_until_their_jobs_have_succeeded(running, zendesk):
    reply, ticket = running.provider.reply, zendesk.open("Hard.")
    blocker = zendesk.open("Hard too.")
    running.provider.reply = rejecting()
    assert summarize(running, zendesk, *NOTE, expect=1).ids == [ticket.id, blocker.id]

    running.provider.reply = reply
    later = zendesk.open("Easy.", days_ago=0)
    assert summarize(running, zendesk, *NOTE).ids == [ticket.id, blocker.id, later.id]
    assert len(ticket.notes) == 1


def test_an_erasure_reaches_tickets_that_are_waiting(running, zendesk):
    ticket = zendesk.open("Waiting4711 in a failed job.")
    running.provider.reply = rejecting()
    summarize(running, zendesk, expect=1)
    assert "Waiting4711" in stored(running)

    running.invoke("erase", "--where", f"source_id={zendesk.address}#{ticket.id}", "--yes")
    zendesk.say(ticket, "More.")

    assert summarize(running, zendesk).ids == [] and "Waiting4711" not in stored(running)


def test_redaction_comes_before_anything_is_stored(running, zendesk):
    zendesk.open("Write to hidden.person@example.com.")
    running.provider.reply = rejecting()

    summarize(running, zendesk, "--redact", expect=1)

    assert "Write to" in stored(running) and "hidden.person" not in stored(running)


def test_archived_tickets_are_read_too(running, zendesk):
    archived, too_old = (zendesk.open("Closed.", days_ago=days) for days in (200, 400))
    archived.is_closed = too_old.is_closed = True

    since = date.today() - timedelta(300)
    assert summarize(running, zendesk, "--since", since).ids == [archived.id]


def test_a_dry_run_says_what_it_would_read_write_and_cost(running, zendesk):
    for number in range(150):
        zendesk.open(f"Parcel {number} is late.")

    done = running.invoke("summarize", zendesk.address, *NOTE, "--dry-run")

    assert re.search("would read 150 tickets since .* in about 153 requests", done.stderr)
    assert "would add a private note" in done.stderr and "150, in 150 calls" in done.stdout
    assert len(zendesk.log) < 40 and (running.provider.calls, zendesk.writes) == ([], [])
    assert "Parcel 0" not in repr(running.redis.client.keys("*feed*"))
    assert "would read 150 tickets" in running.invoke("doctor", zendesk.address).stdout


def test_credentials_go_to_no_other_host(running, zendesk):
    other = Zendesk()
    zendesk.page_size, zendesk.link_host, zendesk.elsewhere = (
        1,
        other.url,
        other.url + "/api/v2/tickets",
    )
    tickets = [zendesk.open(f"Page {number}.") for number in range(3)]
    assert summarize(running, zendesk).ids == [ticket.id for ticket in tickets]

    zendesk.trouble = lambda request: 307
    assert "Redirects aren't followed" in summarize(running, zendesk, expect=2).stderr
    other.close()
    assert other.log == []


def test_it_leaves_half_of_the_rate_limit_to_other_apps(running, zendesk):
    zendesk.limit = 60
    for number in range(70):
        zendesk.open(f"Parcel {number}.")

    summarize(running, zendesk)

    assert len(zendesk.used) >= 2 and max(zendesk.used.values()) <= 45
    assert 429 not in {exchange.status for exchange in zendesk.log}


def test_a_scheduled_report_that_reads_a_part_tags_every_ticket(running, zendesk):
    running.provider.reply = echo
    problems = "parcel is late", "cannot log in"
    tickets = [zendesk.open(f"{problems[n % 2]}. Order {n}.", days_ago=0) for n in range(24)]
    words = "report", zendesk.address, "--series", "part", "--read", 12, "--write-back", "tags"
    running.invoke("schedule", "add", "part", "--cron", "0 0 1 7 *", "--", *words, *NOTE)

    run = running.client().run_schedule("part", timeout=120)

    assert (run.state, run.new_inputs) == ("succeeded", 24)
    eventually(lambda: all(ticket.tags[1:] for ticket in tickets))
    assert len({(n % 2, *ticket.tags) for n, ticket in enumerate(tickets)}) == 2
    assert tickets[0].tags != tickets[1].tags and sum(len(it.notes) for it in tickets) == 9
    running.client().delete_schedule("part")


def test_a_series_reads_only_changes_and_tags_tickets_with_their_topics(running, zendesk):
    running.provider.reply = echo
    problems = "parcel is late", "cannot log in"
    tickets = [  # Their ids could pass for the numbers of a file's rows.
        zendesk.open(f"{problems[n % 2]}. Order {n}.", days_ago=0, id=n + 1) for n in range(24)
    ]
    zendesk.say(
        zendesk.open("Opened before the start. Order 1.", days_ago=90, id=9000), "Still there."
    )
    words = "report", zendesk.address, "--series", "desk", "--json", "--write-back", "tags", *NOTE

    first = json.loads(running.invoke(*words, "--by", "status").stdout)
    writes = len(zendesk.writes)
    second = json.loads(running.invoke(*words).stdout)

    assert first["tickets"] == second["tickets"] == 24 and len(zendesk.writes) == writes == 48
    assert first["ticket_url"] == "https://acme.zendesk.com/agent/tickets/{id}"
    assert {len(ticket.notes) for ticket in tickets} == {1}
    assert len({tuple(ticket.tags) for ticket in tickets}) == 2
    assert tickets[0].tags[1].startswith("jobmill_topic_")
    assert len([call for call in running.provider.calls if "Order " in call.text]) == 24
    assert "in 0 calls" in running.invoke(*words[:4], *words[5:], "--dry-run").stdout
    for ticket in tickets[:5]:
        zendesk.say(ticket, "Any news? " * 20)
    assert json.loads(running.invoke(*words).stdout)["tickets"] == 24
    for _ in range(2):  # With no series, nothing remembers the earlier tickets.
        alone = running.invoke("report", zendesk.address, "--json")
        assert json.loads(alone.stdout)["tickets"] == 24


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["zendesk://acme.example.com"], "as zendesk://SUBDOMAIN"),
        (["imaps://ann:hunter2@127.0.0.1/INBOX"], "credentials go in IMAP_PASSWORD"),
        (["imaps://ann@127.0.0.1/INBOX"], "IMAP_CLIENT_SECRET for the workers"),
        (["desk://acme"], "No worker can read desk://"),
        (["zendesk://acme", "file.csv"], "Give one source"),
        (["file.csv", *NOTE], "are for a source"),
        (["zendesk://acme", "--since", "May"], "--since takes a day"),
        (["zendesk://acme", "--write-back", "tags"], "needs --fields with a choice"),
        (["zendesk://acme", "--write-back", "reply"], "'note' or 'tags'"),
    ],
)
def test_a_bad_request_says_what_to_change(running, words, cause):
    said = running.invoke("summarize", *words, expect=2).stderr

    assert cause in said and "hunter2" not in said


def test_http_may_use_only_listed_sources(mill, zendesk, monkeypatch):
    ticket, body = zendesk.open("Over HTTP."), {"tickets": zendesk.address, "write_back": ["note"]}
    listed = f"{zendesk.address},jira://acme/HD,north/zendesk://far,imaps://me:hunter2@host/INBOX"
    mill.start_worker(**zendesk.env, JOBMILL_SOURCES=listed)
    with Server(mill) as server:
        unlisted = server.post("/v1/summary-batches", json=body | {"tickets": "zendesk://other"})
        assert unlisted.status_code == 403 and zendesk.log == []
        assert server.finish("summary-batches", key="k", **body)["counts"]["succeeded"] == 1
        eventually(lambda: mill.client().sources().sources[1].feeds[0].written == {"written": 1})
        shown = [(it["address"], it["access"]) for it in server.read("/v1/sources")["sources"]]
        assert shown == [("jira://acme/HD", "no_credentials"), (zendesk.address, "ready")]
        assert "//far" not in server.get("/v1/overview").text and "hunter2" not in stored(mill)

        # A request gives up waiting for a long reading. A run that a request has set up doesn't.
        schedule = {"name": "slow", "cron": "0 0 1 1 *", "command": "summarize", "arguments": body}
        server.post("/v1/schedules", json=schedule)
        monkeypatch.setattr(pulls, "HTTP_WAIT_SECONDS", -1)
        zendesk.latency = 0.05
        with attending(mill, "slow") as step:
            server.post("/v1/schedules/slow/run")
            step()
        assert server.read("/v1/schedules/slow")["runs"][0]["batch_ids"]
    assert ticket.notes
    with pytest.raises(jobmill.InputError, match="JOBMILL_SOURCES"):
        mill.client().summarize_many("zendesk://other")


def test_a_repeated_request_joins_the_reading_that_it_left(running, zendesk, monkeypatch):
    client, may_answer = running.client(), threading.Event()
    client._backend = client._backend.acting_for(client._backend.caller, Adapter("http"))
    monkeypatch.setattr(pulls, "may_use", lambda *_, **__: True)
    request = lambda: client.summarize_many(zendesk.address, fresh=True).wait(60)  # noqa: E731
    zendesk.open("Worth a long reading.")
    zendesk.trouble = lambda request: may_answer.wait(60) and None

    with monkeypatch.context() as impatient:
        impatient.setattr(pulls, "HTTP_WAIT_SECONDS", -1)
        for _ in range(3):
            with pytest.raises(pulls.StillReading):
                request()
        may_answer.set()
        eventually(lambda: not any(it.is_reading for it in client.sources().sources[0].feeds))
        assert request().counts.succeeded == 1
    assert len(zendesk.asked("GET", "comments")) == 1

    zendesk.open("Opened since.")
    assert request().counts.succeeded == 2


def test_a_schedule_reads_the_source_and_writes_back(running, zendesk):
    words = "summarize", zendesk.address, "--since", "2020-01-01", *NOTE
    running.invoke("schedule", "add", "desk", "--cron", "0 0 1 1 *", "--", *words)
    for number in range(2):
        ticket = zendesk.open(f"Scheduled {number}.", days_ago=0)
        running.invoke("schedule", "run", "desk")
        eventually(lambda: ticket.notes)  # noqa: B023

    assert len(running.provider.calls) == len(zendesk.writes) == 2


def test_a_schedule_tries_a_source_that_is_down_again_within_its_run(running, zendesk):
    zendesk.open("Worth the wait.")
    zendesk.trouble, client = lambda request: 503, running.client()
    client.add_schedule(
        "down", "summarize", cron="0 0 1 1 *", arguments={"tickets": zendesk.address}
    )
    running.invoke("schedule", "run", "down", "--detach")

    [waiting] = eventually(lambda: [it for it in client.schedule("down").runs if it.retry_at])
    zendesk.trouble = lambda request: None

    [run] = eventually(lambda: [it for it in client.schedule("down").runs if it.has_ended])
    assert "answered 503" in waiting.problem and run.attempts > 1
    assert (run.state, run.new_inputs) == ("succeeded", 1)


def test_a_restore_brings_back_its_place_in_the_changes_and_the_notes_to_write(mill, zendesk):
    mill.start_worker(**zendesk.env, JOBMILL_LEASE_SECONDS=2, JOBMILL_MAX_ATTEMPTS=100)
    written, changed = (zendesk.open(f"Parcel {number}.") for number in range(2))
    zendesk.trouble = lambda it: 503 if it.method == "PUT" and str(changed.id) in it.path else None
    mill.invoke("summarize", zendesk.address, *NOTE, "--detach")
    eventually(lambda: written.notes)
    eventually(lambda: not (topic.archive_lag(mill.store)[0] or lasting.has_unsaved(mill.store)))
    mill.redis.client.flushall()
    mill.invoke("restore", "--yes")
    zendesk.trouble = lambda request: None
    eventually(lambda: changed.notes and fleet.live_workers(mill.store))
    zendesk.say(changed, "Any news?")

    assert summarize(mill, zendesk, *NOTE).ids == [changed.id]
    assert (len(written.notes), len(changed.notes), len(mill.provider.calls)) == (1, 2, 3)


def test_a_killed_command_resumes_without_reading_its_tickets_again(embedded, zendesk):
    tickets = [zendesk.open(f"Parcel {number} is late.") for number in range(30)]
    account = {"ZENDESK_EMAIL": "ann@example.com", "ZENDESK_API_TOKEN": SECRET}
    embedded.env |= account | {"JOBMILL_ZENDESK_URL": zendesk.url, "JOBMILL_LEASE_SECONDS": 1}
    reads = lambda: [it for it in zendesk.asked("GET", "comments") if it.status == 200]  # noqa: E731
    zendesk.trouble = lambda request: 429 if len(reads()) >= 25 else None

    command = embedded.start("summarize", zendesk.address, *NOTE)
    eventually(lambda: sum(exchange.status == 429 for exchange in zendesk.log) > 10)
    command.kill()
    command.wait()
    zendesk.trouble = lambda request: None
    batch = embedded.invoke("summarize", zendesk.address, *NOTE, "--detach").stdout.strip()
    done = embedded.invoke("wait", batch, "--json")

    assert len(done.stdout.splitlines()) == len(embedded.provider.calls) == 30
    assert {len(ticket.notes) for ticket in tickets} == {1}
    assert len(reads()) < 2 * 30 + 17  # Each is also read before its note is written.
