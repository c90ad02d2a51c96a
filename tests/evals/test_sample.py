"""`eval --batch`: judging a sample of the summaries that a batch has written."""

import json

import pytest

from tests.http.serving import Server
from tests.support.provider import error, is_probe

TICKETS = [{"id": f"t{n}", "body": f"Parcel {n} of kim@example.com is late."} for n in range(40)]


def summarizer(call):
    if is_probe(call):
        return "OK"
    number = call.text.split("Parcel ")[1].split()[0]
    if number == "0":
        return error(400)
    return json.dumps({"summary": [f"Parcel {number} of kim@example.com is late.", "Refunded."]})


def judge(call):
    given = json.loads(call.text)
    return json.dumps({"reason": "So it says.", "supported": given["line"] in given["source"]})


@pytest.fixture
def batch(running):
    running.provider.reply = summarizer
    rows = [row | {"text": "Not this column."} for row in TICKETS]
    summarize = "summarize", running.write("late.jsonl", rows), "--text-column", "body"
    batch_id = running.invoke(*summarize, "--fresh", "--detach").stdout.strip()
    running.client().batch(batch_id).wait(60)
    running.provider.reset()
    running.provider.reply = judge
    return batch_id


def test_a_sample_gives_the_share_of_supported_lines_and_writes_no_summary(running, batch):
    def judged(*options):
        options += "--judge-model", "strong", "--json"
        done = running.invoke("eval", "--batch", batch, *options, expect=1)
        assert "with strong at" in done.stderr.splitlines()[0]
        report = json.loads(done.stdout)
        return report, [row["id"] for row in report["rows"]]

    report, ids = judged("--sample", 12)
    lines = report["supported_lines"]
    assert (lines["lines"], lines["share"], len(running.provider.calls)) == (24, 50, 24)
    assert lines["interval"]["low"] < 50 < lines["interval"]["high"]
    assert (report["suite"], report["model"]) == ("late.jsonl", "test-model")
    assert not any("kim@" in call.prompt for call in running.provider.calls)
    assert set(ids) != {f"t{n}" for n in range(1, 13)}

    (running.folder / "late.jsonl").rename(running.folder / "moved.jsonl")
    _, all_ids = judged("moved.jsonl")
    assert (all_ids[:12], len(set(all_ids))) == (ids, 39)


def test_python_samples_alike_and_a_request_brings_the_tickets_itself(running, batch):
    ids = [row.id for row in running.client().eval(batch=batch, sample=3).report().rows]
    with Server(running) as server:
        refused = server.post("/v1/evals", json={"batch": batch})
        assert "Name the tickets" in refused.json()["error"]["message"]
        file = {"file": ("late.jsonl", (running.folder / "late.jsonl").read_bytes())}
        sent = server.post("/v1/evals", data={"batch": batch, "sample": 3}, files=file).json()
        report = server.read(f"/v1/batches/{server.wait(sent['id'])['id']}/report")
    assert [row["id"] for row in report["rows"]] == ids and len(ids) == 3


def test_no_summary_is_judged_against_a_ticket_that_has_since_been_edited(running, batch):
    edited = [row | {"body": "All is well."} if row["id"] == "t7" else row for row in TICKETS]
    file = running.write("edited.jsonl", edited)
    done = running.invoke("eval", file, "--batch", batch, "--json", expect=1)
    ids = {row["id"] for row in json.loads(done.stdout)["rows"]}
    assert ids == {f"t{n}" for n in range(1, 40)} - {"t7"}
    assert "1 ticket whose text has changed" in done.stderr


def test_what_cannot_be_sampled_is_refused_before_any_call(running, batch):
    running.provider.reset()
    from_python = running.client().summarize_many(["Hello."]).wait(60).id
    running.provider.calls.clear()
    running.write("sorted.jsonl", TICKETS[::-1])
    for arguments, message in {
        f"sorted.jsonl --batch {batch}": "unsorted",
        f"--batch {from_python}": "Name the tickets",
        f"--batch {batch} --scorer rouge": "no golds",
        f"--batch {batch} --target model": "doesn't apply",
        f"--batch {batch} --html late.jsonl": "is an input",
        f"--batch {batch} --history": "Leave out",
        "late.jsonl --sample 5": "goes with --batch",
    }.items():
        assert message in running.invoke("eval", *arguments.split(), expect=2).stderr
    assert running.provider.calls == []


def test_an_unfinished_batch_has_no_fair_sample(mill):
    waiting = mill.client().summarize_many(["Hello."])
    assert "hasn't finished" in mill.invoke("eval", "--batch", waiting.id, expect=2).stderr
