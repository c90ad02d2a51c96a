"""How a series gets its topics and themes, and how people correct and check them."""

import asyncio
import json
import re

import pytest

import jobmill
from tests.reports.standin import CHANGED, USUAL, by_problem, echo, reported, week


def made(client, tickets, series, **options):
    return client.report(tickets, series=series, **options).report(60).model_dump(mode="json")


def groups(handle):
    """Which tickets are together, whatever their topics' ids."""
    found = {}
    for ticket in handle.tickets():
        found.setdefault(ticket.topic, set()).add(ticket.id)
    return {frozenset(ids) for ids in found.values()}


def sizes(handle):
    return {topic.id: topic.count for topic in handle.topics()}


def saying(text, count, number):
    """Tickets of a week, all with one phrase."""
    tickets = enumerate(week(number, {"late": count}))
    return [it | {"id": f"own-{number}-{n}", "text": f"{text}. Order {n}."} for n, it in tickets]


def test_one_file_and_a_drip_give_the_same_topics_and_changes(running, series):
    client = running.client()
    tickets = sorted(week(0) + week(1) + week(2, CHANGED), key=lambda ticket: ticket["date"])
    whole = made(client, tickets, f"whole {series}")
    coupons = [ticket for ticket in tickets if ticket["id"].startswith("coupon")]
    others = [ticket for ticket in tickets if ticket not in coupons]
    parts = [others[:3], others[3:9], others[9:150], others[150:]]
    ids = []
    for part in *parts, *(coupons[n : n + 3] for n in (0, 3, 6)), coupons[9:]:
        dripped = made(client, part, series)
        ids.append({t["id"] for t in dripped["topics"] if "coupon" in str(t["ticket_ids"])})

    def changes(report):
        return [(c["trend"], c["count"], set(c["ticket_ids"])) for c in report["changes"]]

    assert groups(client.series(series)) == groups(client.series(f"whole {series}"))
    assert changes(dripped) == changes(whole) != []
    assert by_problem(dripped)["coupon"]["count"] == 21 and ids[-3] == ids[-2] == ids[-1]


def test_a_new_topic_takes_its_earlier_tickets_even_without_their_vectors(running, series):
    client = running.client()
    made(client, week(0) + week(1, USUAL | {"coupon": 1}) + week(2, USUAL | {"coupon": 2}), series)
    exported = json.loads(client.series(series).export())
    del exported["sample"]["coupon-1-0"]
    client.import_series(exported, replace=True)

    report = made(client, week(3, USUAL | {"coupon": 12}), series)

    assert by_problem(report)["coupon"]["history"] == [0, 1, 2, 12]
    assert by_problem(report)["refund"]["history"] == [42] * 4


def test_a_series_of_an_earlier_release_keeps_its_counts_and_claims_no_false_fall(running, series):
    client, counts = running.client(), {"refund": 42, "coupon": 21}
    made(client, week(0, counts) + week(1, counts), series, topic_count=1)
    exported = json.loads(client.series(series).export())
    del exported["head"]["final_batches"]
    client.import_series(exported, replace=True)

    report = made(client, week(2, counts | {"coupon": 120}), series)

    old, new = sorted(report["topics"], key=lambda topic: topic["id"])
    assert (old["history"], new["history"]) == ([63, 63, 42], [0, 0, 120])
    assert [(c["topics"], round(c["expected"])) for c in report["changes"]] == [(["t2"], 21)]


@pytest.mark.parametrize("first_topics", ["its own", "counted by the user", "corrected"])
def test_a_young_series_divides_its_coarse_topics_but_not_the_users(running, series, first_topics):
    client, counts = running.client(), {"refund": 42, "coupon": 21}
    made(client, week(0, counts), series, topic_count=1)
    exported = json.loads((handle := client.series(series)).export())
    exported["head"]["regroups"] |= first_topics != "counted by the user"
    client.import_series(exported, replace=True)
    if first_topics == "corrected":
        handle.move("refund-0-0", "none")

    report = made(client, week(1, counts) + week(2, counts), series)

    histories = [topic["history"][1:] for topic in report["topics"]]
    assert histories == ([[42, 42], [21, 21]] if first_topics == "its own" else [[63, 63]])
    assert report["changes"] == []


def test_themes_hold_every_topic_once_and_stay_as_they_are(running, series):
    client = running.client()
    more = ["parcel was lost", "password reset mail missing", "cancel my subscription"]

    def tickets(number, counts):
        own = [
            t | {"id": f"{n}{t['id']}"} for n, m in enumerate(more) for t in saying(m, 30, number)
        ]
        return week(number, counts) + own

    first = made(client, tickets(0, USUAL), series)
    second = made(client, tickets(1, CHANGED), series)

    for report in first, second:
        themed = sorted(topic for theme in report["themes"] for topic in theme["topics"])
        assert themed == sorted(topic["id"] for topic in report["topics"])
    assert len(first["themes"]) == 5 < len(first["topics"]) < len(second["topics"])
    for before, after in zip(first["themes"], second["themes"], strict=True):
        assert before["id"] == after["id"] and set(before["topics"]) <= set(after["topics"])
        assert before["name"] == after["name"] or len(before["topics"]) == 1
    assert [theme.model_dump() for theme in client.series(series).report().themes] == second[
        "themes"
    ]


def test_a_topic_that_returns_brings_back_no_theme_whose_room_is_taken(running, series):
    client = running.client()
    assert len(made(client, week(0), series)["themes"]) == 5
    (handle := client.series(series)).merge("t1", "t2")
    made(client, week(1, CHANGED), series)

    handle.undo()

    assert sorted(len(theme.topics) for theme in handle.report().themes) == [1, 1, 1, 1, 2]


@pytest.mark.parametrize("into", [[], ["--into", "Coupons: a discount code is rejected"]])
def test_a_split_holds_for_later_tickets_and_can_be_undone(running, series, into):
    client, counts = running.client(), {"refund": 42, "coupon": 21}
    made(client, week(0, counts), series, topic_count=1)
    handle = client.series(series)

    done = running.invoke("topics", "split", series, "t1", *into, "--json")

    assert [(t["id"], t["count"]) for t in json.loads(done.stdout)["topics"]] == [
        ("t1", 42),
        ("t2", 21),
    ]
    topics = by_problem(made(client, week(1, counts), series))
    assert (topics["coupon"]["id"], topics["coupon"]["history"]) == ("t2", [21, 21])
    assert topics["coupon"]["name"] == "Coupons" if into else "code" in topics["coupon"]["name"]

    handle.move("refund-0-0", "t2")
    with pytest.raises(jobmill.InputError, match="Edit 2 uses a topic"):
        handle.undo(1)
    assert "move 1 ticket to t2" in running.invoke("topics", "undo", series).stdout
    handle.undo()
    assert sizes(handle) == {"t1": 126}
    with pytest.raises(jobmill.InputError, match="no edit to undo"):
        handle.undo()
    with pytest.raises(jobmill.InputError, match="No group of t1"):
        handle.split("t1", "Volcano erupted").outcome(60)
    assert sizes(handle) == {"t1": 126}


def test_later_tickets_follow_a_move_only_if_most_like_it_were_moved(running, series):
    client = running.client()
    topics = by_problem(made(client, week(0), series))
    login, card, refund = (topics[name]["id"] for name in ("login", "card", "refund"))
    handle, before = client.series(series), sizes(client.series(series))
    every_login_fails = [f"login-0-{n}" for n in range(1, 21, 3)]

    running.invoke("topics", "move", series, *every_login_fails, "--to", card)
    handle.move(["refund-0-0"], "none")
    assert (
        "no ticket" in running.invoke("topics", "move", series, "x", "--to", card, expect=2).stderr
    )
    report = made(client, week(0) + week(1), series)

    history = {topic["id"]: topic["history"] for topic in report["topics"]}
    assert [history[id_] for id_ in (login, card, refund)] == [[14, 14], [28, 28], [41, 42]]
    copy = client.import_series(handle.export(), name=f"copy of {series}")
    assert sizes(copy) == sizes(handle)
    handle.undo(1), handle.undo(2)
    assert sizes(handle) == {id_: 2 * count for id_, count in before.items()}


def test_topics_given_to_an_existing_series_take_their_tickets(running, series):
    client = running.client()
    made(client, week(0) + week(1), series)
    handle, before = client.series(series), sizes(client.series(series))
    given = running.write(
        "topics.txt", "Delays: the delivery is late\nCoupons: a coupon code is rejected"
    )

    def histories(report):
        return {
            t["name"]: t["history"] for t in report["topics"] if t["name"] in ("Delays", "Coupons")
        }

    report = reported(running, week(1), "--series", series, "--topics", given)
    assert histories(report) == {"Delays": [10, 10], "Coupons": [0, 0]}
    report = reported(running, week(2, CHANGED), "--series", series, "--topics", given)
    assert histories(report) == {"Delays": [10, 10, 49], "Coupons": [0, 0, 21]}
    assert len(report["topics"]) == 6 and [edit.action for edit in handle.edits()] == ["give"]

    handle.undo()
    report = made(client, week(3, CHANGED), series)
    assert by_problem(report)["late"]["id"] in before and histories(report) == {}
    assert by_problem(report)["coupon"]["history"] == [0, 0, 21, 21]


def test_an_edit_from_a_stale_page_is_refused(running, series):
    client = running.client()
    seen = made(client, week(0), series)["revision"]
    handle = client.series(series)
    handle.merge("t1", "t2", revision=seen)
    merged = sizes(handle)

    for words in ["rename", "t2", "New"], ["merge", "t3", "t2"], ["split", "t1"], ["undo"]:
        done = running.invoke("topics", words[0], series, *words[1:], "--revision", seen, expect=3)
        assert "have been edited since" in done.stderr
    with pytest.raises(jobmill.JobmillError, match="have been edited since"):
        handle.move("late-0-0", "t1", revision=seen)

    assert sizes(handle) == merged and handle.revision() == handle.report().revision == seen + 1
    assert "merge t2 into t1" in running.invoke("topics", "edits", series).stdout


def test_a_check_gives_the_precision_that_the_model_finds(running, series):
    def judging(call):
        [summary] = json.loads(call.text)["ticket"]
        answer = "no" if "login fails" in summary else "perhaps" if "0000" in summary else "Yes."
        return json.dumps({"answer": answer})

    async def checked():
        async with running.client(jobmill.AsyncClient) as client:
            job = await (await client.series(series)).check(largest=3)
            return await job.outcome(60)

    login = by_problem(made(running.client(), week(0), series))["login"]["id"]
    running.provider.reply = judging
    running.provider.calls.clear()
    outcome = asyncio.run(checked())

    assert len(running.provider.calls) == 30 + 21 + 21 and "model's judgement" in outcome.note
    [found] = [topic for topic in outcome.checked if topic.id == login]
    assert (found.judged, found.unjudged, found.precision) == (20, 1, 0.65)
    assert found.interval == (0.433, 0.819)
    assert sorted(found.wrong_ticket_ids) == sorted(f"login-0-{n}" for n in range(1, 21, 3))
    job = running.invoke("topics", "check", series, "--detach").stdout.strip()
    assert "43% to 82%" in running.invoke("wait", job).stdout


@pytest.mark.parametrize(("answer", "is_proposed"), [("yes", True), ("no", False), ("{", False)])
def test_a_check_proposes_merges_and_makes_none(running, series, answer, is_proposed):
    tickets = week(0, {"late": 20, "login": 30})
    made(running.client(), tickets, series, topic_count=3)
    before = sizes(handle := running.client().series(series))
    running.provider.reply = lambda call: json.dumps({"answer": answer})

    said = running.invoke("topics", "check", series, "--sample", 1).stdout

    problems = {ticket.topic: ticket.id.partition("-")[0] for ticket in handle.tickets()}
    pairs = re.findall(r"(t\d) and (t\d)", said)
    assert [problems[one] == problems[other] for one, other in pairs] == [True] * is_proposed
    assert sizes(handle) == before and len(before) == 3


def test_a_split_and_a_check_need_no_worker_of_the_users(embedded):
    def reply(call):
        return json.dumps({"answer": "yes"}) if call.text.startswith('{"topic":') else echo(call)

    def topics(*words):
        return json.loads(embedded.run("topics", *words, "--json").stdout)

    embedded.provider.reply = reply
    file = embedded.write("week.jsonl", week(0, {"refund": 6, "coupon": 3}))
    embedded.run("report", file, "--series", "weekly", "--topic-count", 1)

    assert [topic["count"] for topic in topics("split", "weekly", "t1")["topics"]] == [6, 3]
    checked = topics("check", "weekly")["checked"]
    assert [(topic["judged"], topic["precision"]) for topic in checked] == [(6, 1), (3, 1)]
