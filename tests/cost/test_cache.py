import asyncio
from contextlib import closing

import pytest

from tests.cost.checks import echo, reaches, records
from tests.cost.conftest import PRICES
from tests.support.mill import tickets
from tests.support.provider import Provider, error, rejecting


def finished(mill, rows, client=None, **options):
    batch = (client or mill.client(**PRICES)).summarize_many(rows, **options)
    return reaches(batch, "finished")


def test_a_second_file_pays_only_for_its_new_tickets(running):
    running.provider.reply = echo
    finished(running, tickets(1000))
    running.provider.calls.clear()
    renumbered = [{**row, "id": f"new-{row['id']}"} for row in tickets(1100)]

    status = finished(running, renumbered)

    assert len(running.provider.calls) == 100
    rows = records(running, status.id)
    assert [(r["id"], r["summary"]) for r in rows] == [
        (f"new-t{n}", [f"Ticket {n}"]) for n in range(1100)
    ]
    assert [row.get("cached", False) for row in rows] == [True] * 1000 + [False] * 100
    assert {row["usage"]["cost_usd"] for row in rows[:1000]} == {0}
    assert status.counts.cached == 1000
    assert status.usage.cost_usd == pytest.approx(sum(row["usage"]["cost_usd"] for row in rows))
    running.assert_exactly_once(status.id, 1100)


def test_identical_tickets_in_one_file_cost_one_call(running):
    status = finished(running, ["The parcel is late."] * 200)

    assert (status.counts.succeeded, status.counts.cached) == (200, 199)
    assert len(running.provider.calls) == 1


def test_whatever_shapes_the_answer_is_part_of_the_key(running):
    changes = [{}, {"language": "ko"}, {"prompt": "Be brief."}, {"fresh": True}]
    changes.append({"client": running.client(model_name="another")})

    assert [finished(running, ["Late."], **c).counts.cached for c in changes] == [0] * 5
    assert finished(running, ["Late.", "Late!"]).counts.cached == 1
    assert len(running.provider.calls) == 6


def test_a_failure_is_not_cached(running):
    running.provider.reply = rejecting("No.")
    assert finished(running, ["Ticket 1"]).counts.failed == 1
    running.provider.reply = echo

    counts = finished(running, ["Ticket 1"]).counts

    assert (counts.succeeded, counts.cached) == (1, 0)


def test_an_entry_outlives_a_month_and_each_use_renews_it(running):
    redis = running.redis.client
    finished(running, ["Ticket 1"])
    (key,) = redis.keys("jobmill:cache:*")
    assert 44 * 86_400 < redis.ttl(key) <= 45 * 86_400
    redis.expire(key, 3600)

    assert finished(running, ["Ticket 1"]).counts.cached == 1
    assert redis.ttl(key) > 44 * 86_400


def test_identical_tickets_that_fail_do_not_take_turns(running):
    async def reject(call):
        together.append(running.provider.in_flight)
        await asyncio.sleep(0.3)
        return error(400, "No.") if "Ticket" in call.text else "OK"

    together, running.provider.reply = [], reject

    assert finished(running, ["Ticket 1"] * 40).counts.failed == 40
    assert max(together) > 10


def test_another_provider_shares_neither_the_cache_nor_the_batch(embedded):
    def summarize(provider):
        env = {"OPENAI_BASE_URL": provider.url}
        embedded.invoke("summarize", "in.jsonl", "--out", "out.jsonl", env=env)
        (record,) = embedded.read_lines("out.jsonl")
        return record["batch_id"], record["summary"]

    embedded.write("in.jsonl", tickets(1))
    with closing(Provider()) as other:
        other.reply = lambda call: "From the other."

        first, second, third = map(summarize, [embedded.provider, other, embedded.provider])

    assert second[0] != first[0] and second[1] == ["From the other."]
    assert third == first and len(embedded.provider.calls) == 1
    assert "in 0 calls (1 cached)" in embedded.invoke("summarize", "in.jsonl", "--dry-run").stdout


def test_an_eval_of_the_summarizer_neither_reads_nor_writes_it(running):
    running.provider.reply = echo
    finished(running, ["Ticket 1"])
    cases = [{"question": f"Ticket {n}", "gold": f"Ticket {n}"} for n in (1, 2)]

    running.invoke("eval", running.write("cache-suite.jsonl", cases), "--target", "summarize")

    assert len(running.provider.calls) == 3
    assert len(running.redis.client.keys("jobmill:cache:*")) == 1
