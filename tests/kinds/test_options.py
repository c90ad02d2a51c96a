"""What every submission takes: metadata, model, key and then."""

import asyncio
import json
import logging
import threading

import pytest

import jobmill
from tests.cost.checks import reaches
from tests.http.serving import turn_reply
from tests.support.mill import tickets
from tests.support.provider import SUMMARY, completion, rejecting
from tests.support.waiting import eventually


def test_metadata_reaches_records_events_and_filters_but_not_the_model(kinds):
    client, shared = kinds.client(), {"tenant": "한빛", "big": 2**62 + 1, "none": [], "tier": 1}
    own = {"text": "The lamp broke.", "metadata": {"tier": 2}}
    batch = client.summarize_many([own, "The kettle leaks.", ""], metadata=shared, fresh=True)

    assert [r.metadata for r in batch.results()] == [shared | {"tier": 2}, shared, shared]
    assert batch.status().metadata == kinds.events(batch.id)[-1]["data"]["metadata"] == shared
    assert "한빛" not in json.dumps([c.body for c in kinds.provider.calls], ensure_ascii=False)
    events = client.subscribe(metadata={"tenant": "한빛", "tier": 2}, follow=False)
    assert [event.subject for event in events] == [f"{batch.id}.0"]
    printed = kinds.invoke("events", "--where", "tier=2", "--batch", batch.id).stdout
    assert json.loads(printed)["subject"] == f"{batch.id}.0"
    server = kinds.server
    assert len(server.read(f"/v1/batches/{batch.id}/results", metadata="tier=1")["results"]) == 2
    assert [b["id"] for b in server.read("/v1/batches", metadata="tenant=한빛")["batches"]] == [
        batch.id
    ]
    with server.events(batch=batch.id, metadata="tier=2", follow=False) as stream:
        assert [event["subject"] for _, event in stream if event] == [f"{batch.id}.0"]


def test_every_kind_takes_metadata_a_model_and_a_priority(kinds):
    kinds.provider.reply = lambda call: (
        turn_reply(call) if "final_answer" in call.prompt else SUMMARY
    )
    client, server = kinds.client(), kinds.server
    options = {"metadata": {"n": 1}, "model": "other-model", "priority": "high"}
    cases = [{"q": "2+2?", "a": "4"}]

    results = [
        client.summarize("It is late.", **options).wait(60),
        client.run("options", "It is late.", **options).wait(60),
        *client.eval(cases, target="model", **options).results(),
        client.submit("clash", {"item": "tea"}, **options).wait(60),
    ]
    over_http = [
        server.finish("summaries", text="It is later.", **options)["result"],
        server.finish("runs", session="options", text="Later.", **options)["result"],
    ]
    batch = server.finish("evals", cases=cases, target="model", **options)

    assert {(r.metadata["n"], r.model) for r in results} == {(1, "other-model")}
    assert {(r["metadata"]["n"], r["model"]) for r in over_http} == {(1, "other-model")}
    assert {name: batch[name] for name in options} == options
    assert {call.body["model"] for call in kinds.provider.calls} == {"other-model"}


def test_a_metadata_column_is_kept_from_the_model_and_gets_a_column(kinds):
    kinds.write("tickets.csv", "id,subject,description\n1,Kim's order,The parcel is late.\n")
    flags = ["--metadata-column", "Subject", "--metadata", "week=9", "--out", "out.csv"]

    kinds.invoke("summarize", "tickets.csv", *flags)

    header, row = (kinds.folder / "out.csv").read_text("utf-8-sig").split("\n", 1)
    assert (header, row.endswith(",9,Kim's order\n")) == (
        "id,status,summary,error,flags,week,Subject",
        True,
    )
    assert "Kim" not in kinds.provider.calls[0].prompt
    assert (
        'no column "who"'
        in kinds.invoke("summarize", "tickets.csv", "--metadata-column", "who", expect=2).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": {"note": "가" * 3000}}, "8,192 bytes"),
        ({"metadata": ["a"]}, "must be a mapping"),
        ({"metadata": {"f": print}}, "isn't JSON data"),
        ({"priority": "urgent"}, "'high', 'normal' or 'low'"),
        ({"model": ""}, "must be text"),
        ({"then": "nothing"}, "no job kind"),
        ({"then": "eval"}, "can't be submitted or chained"),
        ({"link": print}, "Celery signature"),
    ],
)
def test_a_bad_option_is_refused(kinds, options, message):
    with pytest.raises(jobmill.InputError, match=message):
        kinds.client().summarize("It is late.", **options)


def test_an_unknown_key_in_a_ticket_draws_one_notice(kinds, caplog):
    with caplog.at_level(logging.WARNING, "jobmill"):
        kinds.client().summarize_many([{"text": "Late.", "customer": "c-1"}] * 3).wait(60)

    assert caplog.text.count('The key "customer" is left out') == 1


def test_a_key_refuses_other_metadata_follow_ups_or_model(kinds):
    client = kinds.client()
    job = client.submit("echo", {}, key="k", metadata={"n": 1})
    batch = client.submit_many("echo", [{}], key="k", metadata={"n": 1})

    assert client.submit("echo", {}, key="k", metadata={"n": 1}).id == job.id
    assert client.submit_many("echo", [{}], key="k", metadata={"n": 1}).id == batch.id
    for other in ({"metadata": {"n": 2}}, {"metadata": {"n": 1}, "then": "echo"}):
        with pytest.raises(jobmill.InputError, match=job.id):
            client.submit("echo", {}, key="k", **other)
        with pytest.raises(jobmill.InputError, match=batch.id):
            client.submit_many("echo", [{}], key="k", **other)
    with pytest.raises(jobmill.InputError, match=job.id):
        client.submit("echo", {}, key="k", metadata={"n": 1}, model="other-model")


def test_a_job_of_a_batch_has_a_handle_that_waits_for_it_alone(kinds):
    release = threading.Event()

    async def reply(call):
        while "Held 1" in call.text and not release.is_set():
            await asyncio.sleep(0.01)
        return SUMMARY

    kinds.provider.reply = reply
    client = kinds.client()
    batch = client.summarize_many(tickets(2, "Held"))

    first = client.job(f"{batch.id}.0").wait(60)

    assert client.job(first.job_id).result() == first
    assert client.job(f"{batch.id}.1").result() is None
    with pytest.raises(jobmill.InputError, match="steered together"):
        client.job(first.job_id).cancel()
    for missing in (batch.id, f"{batch.id}.2"):
        with pytest.raises(jobmill.NotFoundError):
            client.job(missing)
    release.set()
    batch.wait(60)


def test_a_chain_passes_each_record_on_with_the_metadata(kinds):
    given = {"total": 1, "metadata": {"own": True}}
    job = kinds.client().submit("double", given, metadata={"n": 7}, then=["double", "echo"])

    job.wait(60)
    second = job.follow_up().wait(60)
    third = job.follow_up().follow_up().wait(60)

    assert (second.output, second.after) == ({"total": 4}, job.id)
    assert third.output["given"]["job_id"] == second.job_id
    assert third.output["seen"] == third.metadata == {"n": 7, "own": True}


def test_a_command_waits_for_the_follow_up_of_its_batch(kinds):
    rows = kinds.write("totals.jsonl", [{"total": 1}, {"total": 2}])

    said = kinds.invoke("submit", "double", rows, "--then", "echo").stderr
    failed = kinds.invoke("submit", "double", rows, "--then", "clash", expect=1).stderr

    follow_up = kinds.client().job(said.split("`jobmill wait ")[1].split("`")[0]).result()
    assert follow_up.output["given"]["counts"]["succeeded"] == 2
    assert "Then clash failed. invalid_input" in failed


def test_a_follow_up_runs_for_each_finish_but_not_after_a_cancel(kinds):
    kinds.provider.reply = rejecting()
    client = kinds.client()
    batch = client.summarize_many(["Refused at first."], then="echo")
    batch.wait(60)
    first = batch.follow_up().wait(60)
    kinds.provider.reset()

    batch.retry()
    batch.wait(60)

    failures = [r.output["given"]["counts"]["failed"] for r in (first, batch.follow_up().wait(60))]
    assert failures == [1, 0]
    kinds.provider.hold()
    cancelled = client.summarize_many(["Never wanted."], then="echo")
    eventually(lambda: kinds.provider.in_flight)
    cancelled.cancel()
    kinds.provider.release()
    assert (cancelled.wait(60).state, cancelled.follow_up()) == ("finished", None)


def test_a_follow_up_gets_what_is_left_of_the_budget(kinds):
    client = kinds.client(price_input=1.0, price_output=1.0)
    batch = client.summarize_many(["A budgeted ticket."], budget=1, then="echo")

    spent = batch.wait(60).usage.cost_usd

    assert spent > 0
    assert client.batch(batch.follow_up().id).status().budget_usd == pytest.approx(
        1 - spent, abs=1e-9
    )


def test_a_jobs_calls_run_side_by_side_under_a_budget(kinds):
    kinds.provider.hold()
    client = kinds.client(model_name="unhurried", price_input=1.0, price_output=1.0)
    job = client.submit("spend_at_once", {}, budget=1)

    eventually(lambda: kinds.provider.in_flight >= 8)

    kinds.provider.release()
    assert job.wait(60).status == "succeeded"


@pytest.mark.parametrize("jobs", [1, 3])
def test_calls_that_run_side_by_side_use_the_budget_up_and_never_pass_it(kinds, jobs):
    async def reply(call):
        await asyncio.sleep(0.02)
        return completion(call, "Fine.", usage=(10, 100))

    kinds.provider.reply = reply
    client = kinds.client(price_input=0.001, price_output=1000.0)  # A call costs 10 cents.
    batch = client.submit_many("spend_at_once", [{}] * jobs, budget=3.05)

    assert reaches(batch, "paused").usage.cost_usd == pytest.approx(3)
    assert len(kinds.provider.calls) == 30

    batch.resume(budget=20)

    assert batch.wait(60).counts.succeeded == jobs
    assert len(kinds.provider.calls) == 40 * jobs


def test_follow_ups_of_every_round_share_the_one_budget(kinds):
    def spent():
        return sum("Spend" in call.text for call in kinds.provider.calls) / 10

    def at_rest(job):
        status = client.batch(job.id).status()
        return status.state != "running" and not status.running and status.state

    kinds.provider.reply = lambda call: completion(call, "Fine.", usage=(10, 100))
    client = kinds.client(price_input=0.001, price_output=1000.0)  # A call costs 10 cents.
    batch = client.submit_many("misbehave", [{"do": "fail"}], budget=0.55, then="spend")
    follow_ups = []
    for is_retry in (False, True, True):
        assert not is_retry or batch.retry() == 1
        batch.wait(60)
        follow_ups.append(batch.follow_up())
        eventually(lambda: at_rest(follow_ups[-1]))

    assert spent() == 0.5
    assert [at_rest(job) for job in follow_ups] == ["finished", "paused", "paused"]

    client.batch(follow_ups[2].id).resume(budget=0.15)
    eventually(lambda: spent() == 0.6 and all(map(at_rest, follow_ups)))

    batch.resume(budget=1)
    assert [job.wait(60).status for job in follow_ups] == ["succeeded"] * 3
    assert spent() == 0.9
