import random

import jobmill
from jobmill.store.jobs import batches
from tests.support.mill import finish, keys, tickets
from tests.support.provider import SUMMARY, error
from tests.support.proxy import LossyProxy
from tests.support.waiting import eventually


def test_idle_half_busy_and_full_workers_ride_out_a_restart(mill):
    worker = mill.start_worker(JOBMILL_LEASE_SECONDS=5)
    for in_flight, count in ((0, 3), (2, 2), (4, 30)):
        mill.provider.reset()
        mill.provider.hold()
        name = mill.write(f"{count}.jsonl", tickets(count, f"Of {count}, ticket"))
        if in_flight:
            command = mill.start("summarize", name, "--out", "out.jsonl")
            eventually(lambda: mill.provider.in_flight == in_flight)  # noqa: B023

        outages = worker.log.read_text().count("isn't answering")
        mill.redis.kill()
        mill.provider.release()
        eventually(lambda: worker.log.read_text().count("isn't answering") > outages)  # noqa: B023
        eventually(lambda: mill.provider.in_flight == 0)
        mill.redis.start()

        finish(command) if in_flight else mill.invoke("summarize", name, "--out", "out.jsonl")
        assert len(mill.provider.calls) == count
        mill.assert_exactly_once(mill.read_lines("out.jsonl")[0]["batch_id"], count)
    assert worker.poll() is None


def test_a_dropped_reply_to_any_script_changes_nothing(mill):
    names = ["open", "submit", "claim", "commit", "heartbeat", "sweep", "pace", "reserve"]
    names += ["pause", "resume", "retry", "cancel"]
    names += ["register_archive", "fix_chunk", "acknowledge_chunk", "lease", "trim_topic"]
    proxy = LossyProxy(mill.redis, names)
    worker = mill.start_worker(
        JOBMILL_REDIS_URL=proxy.url, JOBMILL_RPM=60_000, JOBMILL_LEASE_SECONDS=5
    )
    mill.provider.reply = lambda call: error(400) if "Ticket 7 " in call.text else SUMMARY

    with jobmill.Client(proxy.url, price_input=1, price_output=1) as client:
        batch = client.summarize_many(tickets(60), budget=10)
        batch.pause()
        batch.resume()
        assert batch.wait(60).counts.succeeded == 59
        mill.assert_exactly_once(batch.id, 60)
        assert batch.retry() == 1
        assert batch.wait(60).counts.failed == 1
        batch.cancel()

    assert len(mill.provider.calls) == 61
    assert len(mill.archived(batch.id)) == 61
    assert len(mill.events(batch.id, "jobmill.batch.finished")) == 2
    assert batches.newest_batches(mill.store, 0, 100) == [batch.id]
    assert "commit refused" not in worker.log.read_text()
    assert sorted(proxy.dropped) == sorted(names)
    proxy.close()


def test_a_wiped_celery_queue_is_filled_again(mill):
    batch = mill.client().summarize_many(tickets(300))
    assert mill.redis.client.delete(keys.QUEUE + "summarize") == 1

    mill.start_worker(JOBMILL_CONCURRENCY=64)

    assert batch.wait(60).counts.succeeded == len(mill.provider.calls) == 300
    mill.assert_exactly_once(batch.id, 300)


def long_tickets(count):
    words = "".join(random.Random(1).choices("abcdefg ", k=20_000))
    return [f"Ticket {n}. {words}" for n in range(count)]


def limit_memory(mill, spare_bytes):
    used = mill.redis.client.info("memory")["used_memory"]
    mill.redis.client.config_set("maxmemory", used + spare_bytes)


def test_near_maxmemory_producers_wait_while_workers_drain(mill):
    mill.start_worker(JOBMILL_CONCURRENCY=16)
    limit_memory(mill, 4_000_000)
    mill.provider.hold()
    name = mill.write("big.jsonl", [{"text": text} for text in long_tickets(250)])

    command = mill.start("summarize", name, "--out", "out.jsonl")
    assert any("nearly full" in line for line in command.stderr)
    mill.provider.release()

    finish(command)
    assert len(mill.read_lines("out.jsonl")) == len(mill.archived()) == 250
    mill.invoke("audit")


def test_past_maxmemory_producers_are_refused_and_workers_go_on(mill, monkeypatch):
    monkeypatch.setattr("jobmill.producers.admission.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("jobmill.store.connection.NOTICEABLE_SECONDS", 0)
    batch = mill.client().summarize_many(tickets(50))
    mill.redis.client.config_set("maxmemory", 1)

    refused = mill.invoke("summarize", "-", stdin="One more ticket.", expect=3)
    mill.start_worker()

    assert "Raise maxmemory" in refused.stderr or "raise its maxmemory" in refused.stderr
    assert batch.wait(60).counts.succeeded == len(mill.archived(batch.id)) == 50
    eventually(lambda: not mill.redis.client.exists(keys.BATCH + batch.id))
    assert [result.id for result in batch.results()] == [f"t{n}" for n in range(50)]


def test_a_producer_killed_halfway_is_finished_by_the_same_command(mill, monkeypatch, caplog):
    monkeypatch.setattr("jobmill.producers.handles.NO_PRODUCER_SECONDS", 0)
    name = mill.write("big.jsonl", [{"text": text} for text in long_tickets(200)])
    limit_memory(mill, 3_000_000)
    command = mill.start("summarize", name, "--out", "out.jsonl")
    assert any("nearly full" in line for line in command.stderr)
    command.kill()
    mill.redis.client.config_set("maxmemory", 0)
    batch = mill.client().batch(*batches.newest_batches(mill.store, 0, 100))
    stored = batch.status().counts.total
    assert 0 < stored < 200

    mill.start_worker(JOBMILL_CONCURRENCY=16)
    eventually(lambda: batch.status().counts.succeeded == stored)
    assert any("hasn't submitted the last" in caplog.text for _ in batch.watch(60))
    mill.invoke("summarize", name, "--out", "out.jsonl")

    assert [row["id"] for row in mill.read_lines("out.jsonl")] == [str(n + 1) for n in range(200)]
    assert len(mill.provider.calls) == 200
    mill.assert_exactly_once(batch.id, 200)
