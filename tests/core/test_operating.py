import json

import pytest

import jobmill
from tests.support.mill import Mill, finish, keys, tickets
from tests.support.provider import error
from tests.support.waiting import eventually


def test_pause_resume_and_cancel(mill):
    mill.start_worker(JOBMILL_CONCURRENCY=64)
    mill.provider.hold()
    command = mill.start("summarize", mill.write("steer.jsonl", tickets(900, "Steer")))
    batch_id = next(line for line in command.stderr if line.startswith("Batch")).split()[1][:-1]
    batch = mill.client().batch(batch_id)
    eventually(lambda: mill.provider.in_flight == 64 and batch.status().sealed)

    assert json.loads(mill.invoke("pause", batch_id, "--json").stdout)["state"] == "paused"
    eventually(lambda: batch.status().running == 64)
    mill.provider.release()
    stopped = finish(command, 3)
    assert f"jobmill resume {batch_id}" in stopped.stderr
    assert stopped.stdout.count("The customer") == len(mill.provider.calls) == 64

    mill.provider.hold()
    mill.invoke("resume", batch_id)
    eventually(lambda: mill.provider.in_flight == 64)
    mill.invoke("cancel", batch_id)
    eventually(lambda: batch.status().running == 64)
    mill.provider.release()
    counts = batch.wait(60).counts
    assert (counts.succeeded, counts.cancelled) == (128, 772)
    mill.assert_exactly_once(batch_id, 900)


def test_audit_finds_each_kind_of_mismatch(mill):
    mill.start_worker()
    batch = mill.client().summarize_many(tickets(6))
    batch.wait(60)
    mill.client().summarize("A single job.").wait(60)
    mill.archived()
    assert "0 mismatches in 2 batches: 7 records" in mill.invoke("audit").stdout

    def chunk_of(index):
        job = f'"job_id":"{batch.id}.{index}"'
        path = next(p for p in mill.archive.rglob("*.jsonl") if job in p.read_text())
        return path, next(line for line in path.read_text().splitlines(True) if job in line)

    path, line = chunk_of(0)
    path.write_text(path.read_text().replace(line, ""))
    path, line = chunk_of(1)
    path.write_text(path.read_text() + line)
    mill.redis.client.hdel(keys.RESULTS + batch.id, "2")
    entries = {
        json.loads(fields["event"])["subject"]: (position, fields)
        for position, fields in mill.redis.client.xrange(keys.TOPIC)
    }
    mill.redis.client.xadd(keys.TOPIC, entries[f"{batch.id}.3"][1])
    mill.redis.client.xdel(keys.TOPIC, entries[batch.id][0])

    report = mill.invoke("audit", batch.id, expect=1).stdout
    for finding in (
        ".0: its event is missing from the archive",
        ".1: it is archived 2 times",
        ".2: it has ended, but has no record",
        ".3: it ended twice",
        f"{batch.id}: its archived event isn't in the result stream",
        "it counts 6 succeeded, but 5 records do",
    ):
        assert finding in report


def test_doctor_names_weak_settings_and_a_refused_key(mill):
    healthy = mill.invoke("doctor").stdout
    assert "appendfsync is everysec" in healthy and "No worker is alive" in healthy

    mill.redis.client.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", "1gb")
    mill.provider.reply = lambda call: error(401, "Incorrect key sk-test-secret")
    done = mill.invoke("doctor", "--json", expect=1)

    problems = {row["check"] for row in json.loads(done.stdout) if row["level"] == "problem"}
    assert problems == {"eviction", "provider"}
    assert "sk-test" not in done.stdout
    with pytest.raises(jobmill.UnavailableError, match="noeviction"):
        mill.client().summarize("Where is my parcel?")


def test_a_newer_format_is_refused_and_left_untouched(mill):
    client, redis = mill.client(), mill.redis.client
    newer = client.summarize_many(tickets(3, "Newer"))
    redis.hset(keys.BATCH + newer.id, "format_version", 3)
    before = redis.hgetall(keys.BATCH + newer.id), redis.hgetall(keys.INPUTS + newer.id)
    worker = mill.start_worker()

    assert client.summarize_many(tickets(3)).wait(60).counts.succeeded == 3
    assert "later release" in mill.invoke("status", newer.id, expect=3).stderr
    assert "later release" in mill.invoke("status").stdout
    for steer in (newer.pause, newer.resume, newer.cancel, newer.retry):
        with pytest.raises(jobmill.NewerFormatError):
            steer()
    assert "newer format" in worker.log.read_text()
    assert (redis.hgetall(keys.BATCH + newer.id), redis.hgetall(keys.INPUTS + newer.id)) == before


def test_retention_leaves_only_the_keys_that_are_kept_for_good(tmp_path):
    with Mill(tmp_path, JOBMILL_RETENTION_DAYS=0.00001, JOBMILL_RPM=60_000) as mill:
        mill.provider.reply = lambda call: error(400) if "Ticket 1 " in call.text else "Fine."
        mill.invoke("status")
        at_first = set(mill.redis.client.scan_iter())
        batch = mill.client().summarize_many(tickets(50), key="old")
        mill.client().summarize("A single job.", key="one")
        worker = mill.start_worker()
        redis = mill.redis.client

        eventually(lambda: not redis.exists(keys.UNFINISHED, keys.FINISHED))
        worker.terminate()
        worker.wait()

        lasting = {key for key in redis.scan_iter() if redis.ttl(key) == -1}
        lasting -= {keys.UNSAVED, *redis.keys(keys.SPEND + "*")}
        assert lasting - at_first == {keys.TOPIC, keys.LAST_TOKEN, keys.TOTALS, keys.SAVED}
        assert len(mill.archived(batch.id)) == 50
        assert "49 succeeded, 1 failed" in mill.invoke("status", batch.id).stdout

        mill.start_worker(JOBMILL_RETENTION_DAYS=1)
        reborn = mill.client().summarize("A single job.", key="one")
        reborn.wait(60)
        assert len({record["event"]["id"] for record in mill.archived(reborn.id)}) == 2
        mill.invoke("audit")
