"""`--read N` and `--read 0`."""

import asyncio
import csv
import json
from collections import Counter

import numpy as np
import pytest

import jobmill
from jobmill.kinds.report.classifier import Bags, Shares
from jobmill.kinds.report.excerpts import excerpt
from jobmill.store.jobs import steps
from tests.docs.pages import ROOT
from tests.erasure.traces import anywhere
from tests.http.serving import Server
from tests.reports.standin import (
    CHANGED,
    PROBLEMS,
    USUAL,
    WHAT_CHANGED,
    echo,
    figures,
    reported,
    ticket_of,
    tickets_read,
    week,
)
from tests.support.waiting import eventually
from tests.teams.test_restoring import lose_redis

NO_KEY = dict.fromkeys(("OPENAI_API_KEY", "OPENAI_BASE_URL", "MODEL_NAME"))


def reads(call):
    """As a model does, it gives all tickets of one problem the same phrase."""
    if ticket := ticket_of(call):
        [phrase] = (each[0] for each in PROBLEMS.values() if any(it in ticket for it in each))
        return json.dumps({"summary": [ticket], "problem_phrase": phrase})
    return echo(call)


@pytest.fixture
def running(running):
    running.provider.reply = reads
    return running


def two_weeks():
    return week(0) + week(1, CHANGED)


def as_mail(ticket, n):
    quote = "\n\nOn 2 Mar 2026, Acme Support <help@acme.test> wrote:\n> Your refund is on its way."
    text = (
        f"{['Hi Acme team,', 'Dear Sir or Madam,', 'Hello!'][n % 3]}\n\nAcme: {ticket['text']}"
        f"\nThis was sent from the help page of your account.\n\nKind regards,\nPat No{n}\nCard Ltd"
    )
    return ticket | {"text": text + quote * (n % 2)}


@pytest.mark.parametrize(
    ("text", "own"),
    [
        ("Hi Acme team,\n\nIt broke. Please help!\n\nThanks,\nAnn Lee\nCEO", "It broke."),
        ("Hello I can't log in, it says no.", "I can't log in, it says no."),
        ("Thanks. But it is late.\n-- \nAnn", "But it is late."),
        ("Still late.\nOn 2 Mar, Bo <b@x.test> wrote:\nWe sent it.", "Still late."),
        ("On 2 Mar, Bo <b@x.test> wrote:\nIt is late.", "It is late."),
        ("Subject: Re: Late\nBody: Hello,\nLate\nSee https://x.test/a", "Late\nSee"),
        ("Customer: Hi\nAgent: Any refund?\nCustomer: It broke.\nAgent: Sorry.", "It broke."),
        (
            "안녕하세요. 환불이 안 됐어요.\n확인 부탁드립니다.\n감사합니다.\n김민수 드림",
            "환불이 안 됐어요.",
        ),
        ("Thank you!", "Thank you!"),
    ],
)
def test_an_excerpt_has_only_the_customers_own_words(text, own):
    assert excerpt(text) == own


def test_without_a_model_topics_come_from_the_tickets_own_words(running, series):
    tickets = [as_mail(ticket, n) for n, ticket in enumerate(two_weeks())]
    options = "--series", series, "--rows", "rows.csv", "--html", "page.html"

    report = reported(running, tickets, "--read", 0, *options)

    assert figures(report) == WHAT_CHANGED and not running.provider.calls
    assert report["reading"] == {"model": 0, "words": 133, "classifier": 0, "agreement": None}
    names = " ".join(topic["name"] for topic in report["topics"]).lower()
    assert "refund" in names and "acme" not in names and "regards" not in names
    assert "No model read the tickets" in (running.folder / "page.html").read_text()
    rows = list(csv.DictReader((running.folder / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert {(row["placed_by"], row["status"]) for row in rows} == {("words", "succeeded")}
    later = reported(running, [as_mail(it, 0) for it in week(2, CHANGED)], "--series", series)
    assert figures(later)["late"][:2] == (49, 49) and not running.provider.calls


def test_with_no_key_a_long_report_does_without_the_model_and_says_so(embedded):
    words = "report", ROOT / "examples/three-weeks.csv", "--lang", "ko", "--rows", "rows.jsonl"
    env = NO_KEY | {"JOBMILL_LOCAL_MODEL": embedded.folder / "absent.gguf"}

    done = embedded.run(*words, env=env)

    assert "There is no key" in done.stderr and "--read all" in done.stderr
    assert "모델이 문의를 읽지 않았습니다" in done.stdout
    rows = embedded.read_lines("rows.jsonl")
    for english, korean in ("refund", "환불"), ("password", "비밀번호"), ("code", "코드"):
        commonest = [
            Counter(row["topic"] for row in rows if word in row["excerpt"]).most_common(1)[0][0]
            for word in (english, korean)
        ]
        assert commonest[0] == commonest[1] is not None
    assert len({row["topic"] for row in rows}) >= 6
    for chosen in (["--read", "all"], ["--fields", "triage"]):
        priced = embedded.invoke(*words[:2], *chosen, "--dry-run", "--json", env=env)
        assert json.loads(priced.stdout)["calls"] == 108
    said = embedded.invoke(*words[:2], "--dry-run", env=env).stdout
    assert said.count("OPENAI_API_KEY") == 1 and "108 calls.\nWith OPENAI_API_KEY" in said


def test_the_model_reads_a_part_and_a_classifier_places_the_rest(running, series):
    options = "--series", series, "--rows", "rows.jsonl", "--html", "page.html"

    report = reported(running, two_weeks(), "--read", 100, *options)

    assert tickets_read(running) == 100 and figures(report) == WHAT_CHANGED
    rows = running.read_lines("rows.jsonl")
    assert Counter(row["placed_by"] for row in rows) == {"model": 100, "classifier": 141}
    assert {row["attempts"] for row in rows if row["placed_by"] == "classifier"} == {0}
    assert all(0.5 < row["chance"] <= 1 for row in rows if row["placed_by"] == "classifier")
    reading = report["reading"]
    assert reading["model"] + reading["classifier"] == 133 and reading["agreement"] > 0.8
    assert all(0 < each["margin"] < 12 for each in report["changes"] + report["topics"])
    page = (running.folder / "page.html").read_text()
    assert f"The model read {reading['model']} of" in page and "Margin: ±" in page

    reported(running, two_weeks(), "--series", series)
    assert tickets_read(running) == 100
    lose_redis(running)
    running.invoke("restore", "--yes")
    eventually(lambda: running.advert(running.workers[0]))
    # With nothing read of a later week, the earlier answers still teach the classifier.
    later = reported(running, week(2, CHANGED), "--series", series, "--read", 0)
    assert figures(later)["coupon"][:2] == (21, 21) and tickets_read(running) == 100
    assert later["reading"]["classifier"] == 133 and later["topics"][0]["margin"] is None


def test_a_new_problem_that_the_sample_misses_is_read_for_its_sudden_words(running):
    usual = {problem: 9 * count for problem, count in USUAL.items()}
    tickets = week(0, usual) + week(1, usual) + week(2, usual | {"coupon": 16})

    report = reported(running, tickets, "--read", 80)

    [change] = report["changes"]
    assert (change["trend"], change["count"]) == ("new", 16) and tickets_read(running) == 80
    assert all(id_.startswith("coupon") for id_ in change["ticket_ids"])


def test_usual_words_are_sudden_in_a_new_order():
    usual = ["card lost today", "new parcel", "parcel lost", "my card", ""] * 200
    texts, periods = [*usual, *usual, *["lost my new card"] * 10], np.repeat([1, 0], [1000, 1010])

    suddenness = Bags(texts).suddenness(periods)

    assert np.flatnonzero(suddenness > 0).tolist() == list(range(2000, 2010))


def test_counts_are_corrected_where_the_sample_shows_the_classifier_wrong():
    """It can't tell a third class from the first, and takes them all for the first."""
    chances = np.repeat(np.array([[0.9, 0.001, 0.099], [0.001, 0.998, 0.001]], "f"), 500, axis=0)
    classes = np.repeat([0, 2, 1], [20, 80, 100])
    shares = Shares(chances, chances.mean(axis=0), classes)

    shares.correct(chances[::5], classes)

    assert np.abs(np.bincount(shares.classes()) - [100, 500, 400]).max() < 25


@pytest.mark.parametrize("first", [0, 60])
def test_a_series_can_be_read_in_full_later(running, series, first):
    before = reported(running, two_weeks(), "--series", series, "--read", first)
    paid = tickets_read(running)
    refused = reported(running, two_weeks(), "--series", series, "--read", "all", expect=2)
    assert "may now read" in refused["notices"] and tickets_read(running) == paid

    report = reported(running, two_weeks(), "--series", series, "--read", "all", "--change")

    assert figures(report) == WHAT_CHANGED and report["reading"] is None
    tickets = list(running.client().series(series).tickets())
    assert len(tickets) == 241 and all(it.summary and it.placed_by == "model" for it in tickets)
    ids = [{topic["id"] for topic in each["topics"]} for each in (before, report)]
    assert ids[0].isdisjoint(ids[1]) == (first == 0)


def test_a_series_that_began_with_a_few_tickets_finds_its_topics_again(running, series):
    mails = [as_mail(ticket, n) for n, ticket in enumerate(two_weeks())]
    reported(running, mails[:3], "--series", series, "--read", 0)

    report = reported(running, mails, "--series", series)

    assert figures(report) == WHAT_CHANGED
    assert "acme" not in " ".join(topic["name"] for topic in report["topics"]).lower()


def test_over_http_it_is_the_field_read(running):
    with Server(running) as server:
        made = server.submit("reports", "a key", tickets=week(0), read=1)
        report = server.read(f"/v1/reports/{made}?wait=60")["report"]
        rows = server.read(f"/v1/reports/{made}/rows")["rows"]
        wrong = server.post("/v1/reports", json={"tickets": week(0), "read": True})

    assert (report["reading"]["model"], tickets_read(running), wrong.status_code) == (1, 1, 422)
    assert Counter(row["placed_by"] for row in rows) == {"model": 1, "classifier": 107}


def test_the_dry_run_shows_both_prices(running):
    words = "report", running.write("t.jsonl", two_weeks()), "--model", "gpt-5.4-mini", "--dry-run"

    whole = json.loads(running.invoke(*words, "--json").stdout)
    part = json.loads(running.invoke(*words, "--read", 24, "--json").stdout)

    assert (part["tickets"], part["calls"], part["full_reading"]["calls"]) == (241, 24, 241)
    assert part["full_reading"]["cost_usd"] == whole["cost_usd"]
    assert part["cost_usd"] == pytest.approx(whole["cost_usd"] / 10, rel=0.05)
    assert "would take 241 calls, for about $" in running.invoke(*words, "--read", 0).stdout
    for wrong in ["-1"], ["1.5"], ["some"], ["0", "--fields", "triage"]:
        assert "--read" in running.invoke(*words, "--read", *wrong, expect=2).stderr
    assert not running.provider.calls


def test_a_kill_among_the_doubtful_tickets_costs_only_the_calls_in_flight(mill):
    async def hold_after_75(call):
        if ticket_of(call) and tickets_read(mill) > 75 and len(mill.workers) == 1:
            await asyncio.Event().wait()
        return reads(call)

    mill.provider.reply = hold_after_75
    worker = mill.start_worker(JOBMILL_CONCURRENCY=1, JOBMILL_LEASE_SECONDS=1)
    run = mill.client().report(two_weeks(), read=80)
    eventually(lambda: tickets_read(mill) > 75)
    # A reply is stored a moment after it comes. 60 were the sample's, and one step is the attempt.
    job = run.status().follow_up
    eventually(lambda: steps.count_so_far(mill.store, job, 0) == 75 - 60 + 1)
    worker.kill()
    mill.start_worker()

    assert figures(run.report(120).model_dump()) == WHAT_CHANGED
    assert Counter(row.placed_by for row in run.rows())["model"] == 80
    assert tickets_read(mill) == 81


@pytest.mark.parametrize("read", [0, 60])
def test_excerpts_are_masked_and_erased_and_stay_out_afterwards(running, series, read):
    name, tickets, client = f"zq{'xy'[bool(read)]}burg", two_weeks(), running.client()
    for ticket in tickets:
        ticket["text"] += " Call 010-1234-5678."
        if ticket["id"].startswith("coupon"):
            ticket |= {"text": f"{name} {ticket['text']}", "metadata": {"customer": name}}
    run = client.report(tickets, series=series, read=read, redact=True, customer_column="none")
    assert name in run.report(120).model_dump_json().lower()
    running.archived()
    assert not anywhere(running.store, running.archive, "1234-5678")

    client.erase(where={"customer": name}, confirm=True)

    assert not anywhere(running.store, running.archive, name)
    assert not anywhere(running.store, running.archive, name.title())
    again = client.report(tickets, read=read, redact=True)
    assert again.report(120).tickets == 133 - 21


def test_a_split_takes_the_classified_tickets_along(running, series):
    client = running.client()
    counts = {"late": 60, "login": 60}
    client.report(week(0, counts), series=series, read=40, topic_count=1).report(120)
    [topic] = client.series(series).topics()

    client.series(series).split(topic.id).outcome()

    pairs = {(it.id.partition("-")[0], it.topic) for it in client.series(series).tickets()}
    assert len(pairs) == len({topic for _, topic in pairs}) == 2


def test_a_budget_covers_the_doubtful_tickets_too(running):
    client = running.client(model_name="gpt-5.4-mini")
    tickets = [ticket | {"text": f"{ticket['text']} Budget."} for ticket in two_weeks()]
    client.report(tickets, read=80).report(120)

    run = client.report(tickets, read=80, budget=0.0001)  # Its sample is in the cache.

    with pytest.raises(jobmill.BatchPausedError):
        run.report(120)
    assert (run.status().state, tickets_read(running)) == ("finished", 80)
    run.resume(budget=5)
    assert run.report(120).tickets == 133 and tickets_read(running) == 100
