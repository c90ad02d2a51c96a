import json
import shutil

import pytest

import jobmill
from jobmill.producers import admission, submission
from jobmill.store.jobs import batches
from tests.support.mill import Mill, finish, keys, tickets
from tests.support.provider import error
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

LIMIT = 8_000_000


@pytest.fixture
def small(tmp_path):
    with Mill(tmp_path, redis=RedisServer("--maxmemory", str(LIMIT))) as mill:
        yield mill


def test_a_batch_several_times_maxmemory_finishes_and_the_next_job_is_accepted(small):
    small.provider.reply = lambda call: error(400) if "Ticket 7 " in call.text else "Late."
    rows = [row | {"notes": f"{row['id']} " * 500} for row in tickets(2500)]
    small.start_worker()

    flags = ["--text-column", "text", "--metadata-column", "notes", "--out", "out.jsonl"]
    done = small.run("summarize", small.write("in.jsonl", rows), *flags, expect=1)

    written = small.read_lines("out.jsonl")
    assert [(r["id"], r["metadata"]["notes"]) for r in written] == [
        (r["id"], r["notes"]) for r in rows
    ]
    assert "[t7] failed" in done.stderr and len(small.provider.calls) == 2500
    # Not its peak, which includes the buffers of a command that is running.
    assert "errorstat_OOM" not in small.redis.client.info("errorstats")
    assert small.client().summarize("One more.").wait(60).status == "succeeded"
    assert small.client().batch(written[0]["batch_id"]).retry() == 1
    small.invoke("audit")


def test_with_no_maxmemory_a_large_batch_is_fed_in_as_its_jobs_finish(mill, monkeypatch):
    def inputs():
        for number, ticket in enumerate(tickets(600)):
            waiting.append(number - len(mill.provider.calls))
            yield ticket | {"text": ticket["text"] + " word" * 200}

    monkeypatch.setattr(admission, "MOST_WAITING_BYTES", 100_000)
    monkeypatch.setattr(submission, "CHUNK_FOOTPRINT", 100_000)
    waiting, client = [], mill.client()
    with monkeypatch.context() as without_workers:
        without_workers.setattr(admission, "PATIENCE_SECONDS", 0)
        unattended = client.summarize_many(inputs())
    assert unattended.status().counts.total == 600
    unattended.cancel()

    waiting.clear()
    mill.start_worker()
    assert client.summarize_many(inputs()).wait(60).counts.succeeded == 600
    assert max(waiting) <= 200  # The backlog, the chunk last sent and the one being gathered.


def test_short_tickets_are_held_back_for_the_results_that_they_will_leave(small, monkeypatch):
    monkeypatch.setattr(admission, "PATIENCE_SECONDS", 0)
    client = small.client()

    with pytest.raises(jobmill.RedisFullError, match="none is alive"):
        client.summarize_many(tickets(10_000))

    batch = client.batch(*batches.newest_batches(small.store, 0, 100))
    assert 500 < batch.status().counts.total < 2500
    client.summarize("A single job still has room.")


def test_a_redis_that_is_past_its_limit_recovers_by_itself(mill):
    mill.start_worker(JOBMILL_CONCURRENCY=64)
    client = mill.client()
    batch = client.summarize_many([t | {"metadata": {"notes": "x" * 4000}} for t in tickets(900)])
    batch.wait(60)

    mill.redis.client.config_set("maxmemory", LIMIT)

    assert client.summarize("One more.").wait(60).status == "succeeded"
    assert mill.redis.client.info("memory")["used_memory"] < LIMIT
    assert len(list(batch.results())) == 900


def test_keys_outlast_a_redis_that_is_full(mill):
    def submit(text="Where is my parcel?"):
        return client.summarize(text, key="one"), client.summarize_many(tickets(2), key="many")

    mill.start_worker()
    client, redis = mill.client(), mill.redis.client
    job, batch = submit()
    plain = client.summarize("No key.")
    assert job.wait(60) and batch.wait(60) and plain.wait(60) and len(mill.archived()) == 4

    redis.set("another program's", "x" * LIMIT)
    redis.config_set("maxmemory", LIMIT)
    eventually(lambda: not redis.exists(keys.BATCH + job.id, keys.BATCH + plain.id))
    redis.config_set("maxmemory", 0)

    same_job, same_batch = submit()
    assert (same_job.wait(60), same_batch.id) == (job.result(), batch.id)
    assert same_batch.wait(60) and len(mill.provider.calls) == 4
    with pytest.raises(jobmill.InputError, match="key belongs to another"):
        submit("Another text.")


def test_a_flushed_redis_is_named_as_such(mill):
    command = mill.start("summarize", mill.write("in.jsonl", tickets(3)))
    eventually(lambda: mill.redis.client.keys(keys.INPUTS + "*"))
    job = mill.client().summarize("Where is my parcel?")

    mill.redis.client.flushall()

    assert "was flushed" in finish(command, expect=3).stderr
    with pytest.raises(jobmill.UnavailableError, match=r"has lost|Redis has no"):
        job.wait(60)


def test_events_from_before_a_flush_are_replayed_from_the_archive(mill):
    def replayed():
        lines = mill.invoke("events", "--from", "start").stdout.splitlines()
        return [json.loads(line)["subject"] for line in lines]

    worker, client = mill.start_worker(), mill.client()
    ids = [client.summarize("Before.").wait(60).job_id]
    mill.archived()
    mill.redis.client.flushall()
    mill.invoke("restore", "--yes")
    ids.append(client.summarize("After.").wait(60).job_id)

    assert replayed() == ids

    mill.archived()
    worker.kill()
    worker.wait()
    mill.redis.client.flushall()
    shutil.rmtree(mill.archive / "state")  # As an earlier release left it.
    mill.invoke("restore", "--yes")

    assert replayed() == ids
