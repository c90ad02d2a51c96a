"""Who converts a release's data, and when. `test_stored_data.py` shows that nothing is lost."""

import json
import threading
from itertools import count

import pytest

import jobmill
from jobmill.kinds.summarize import prompt
from tests.http.serving import Server
from tests.release import scenario, snapshot
from tests.release.recordings import V1, V2, restored
from tests.support.mill import keys
from tests.support.waiting import eventually


@pytest.fixture
def released(tmp_path):
    with restored(tmp_path, V2) as mill:
        yield mill


@pytest.fixture
def earlier_worker(released):
    """Only its heartbeat, which is all that the migration sees of one."""
    stopped, redis = threading.Event(), released.redis.client

    def beat():
        for beats in count():
            redis.zadd("jobmill:heartbeats", {"old-1": (redis.time()[0] + 60) * 1000 + beats})
            if stopped.wait(0.02):
                return

    (thread := threading.Thread(target=beat)).start()
    eventually(lambda: redis.zscore("jobmill:heartbeats", "old-1"))
    yield
    stopped.set()
    thread.join()


def contents(mill):
    stored = snapshot.dump(mill.redis.url)
    stored["zset"].pop("jobmill:heartbeats", None)
    return stored


def test_a_command_leaves_a_running_fleet_alone_and_a_worker_takes_over(released, earlier_worker):
    before = contents(released)

    refusal = released.invoke("status", expect=3).stderr

    assert "such as old-1. Upgrade the workers first" in refusal
    assert contents(released) == before
    released.start_worker()
    assert released.python.batch(released.ids["interrupted"]).wait(60).counts.succeeded == 60


def test_it_happens_once_and_writes_nothing_to_the_archive(released):
    def files():
        return {path: path.stat().st_mtime_ns for path in released.archive.rglob("*")}

    archive = files()

    assert "Converting" in released.invoke("status").stderr
    converted = contents(released)
    assert "Converting" not in released.invoke("status").stderr

    scenario.read_everything(released, released.ids)
    assert (files(), contents(released)) == (archive, converted)


def test_it_needs_no_free_memory(released):
    released.redis.client.config_set("maxmemory", 1)

    assert "finished" in released.invoke("status", released.ids["finished"]).stdout


def test_a_session_lists_the_turns_that_had_failed(released):
    turn, redis = released.ids["approved turn"], released.redis.client
    record = json.loads(redis.hget(f"jobmill:results:{turn}", "0"))
    record |= {"status": "failed", "error": {"code": "rejected", "message": "No."}}
    redis.hset(f"jobmill:results:{turn}", "0", json.dumps(record))
    redis.hset(f"jobmill:batch:{turn}", mapping={"failed": 1, "succeeded": 0})

    assert f"({turn}, failed, rejected)" in released.invoke("session", "show", "paid").stdout


def test_a_session_belongs_to_the_token_that_began_it(released):
    redis = released.redis.client
    redis.hset(f"jobmill:batch:{released.ids['approved turn']}", "submitted_by", "ann")
    tokens = {name: f"{name}-secret-0123456789" for name in ("ann", "bob")}
    listed = ",".join(f"{name}:submit:{secret}" for name, secret in tokens.items())

    with Server(released, JOBMILL_API_TOKENS=listed) as server:
        answers = [
            server.post(
                "/v1/runs",
                json={"session": "paid", "text": "Thanks."},
                headers={"Authorization": f"Bearer {secret}"},
            ).status_code
            for secret in tokens.values()
        ]

    assert answers == [202, 403]


def test_a_report_that_had_run_out_of_money_goes_on_when_its_batchs_budget_is_raised(released):
    redis, batch = released.redis.client, released.ids["counted"]
    job = redis.hget(f"jobmill:batch:{batch}", "follow_up_id")
    paused = {"state": "paused", "pause_code": "budget_reached", "pause_message": "", "budget": 0}
    redis.hset(f"jobmill:batch:{job}", mapping=paused)

    released.client(price_input=1.0, price_output=1.0).batch(batch).resume(budget=1)

    assert released.python.batch(job).status().state != "paused"


def test_a_later_releases_data_is_refused_and_ends_a_running_worker(mill):
    client, worker = mill.client(), mill.start_worker(JOBMILL_LEASE_SECONDS=0.5)

    mill.redis.client.incr(keys.FORMAT)

    assert worker.wait(60) == 3 and "Upgrade jobmill" in worker.log.read_text()
    assert "later release" in mill.invoke("status", expect=3).stderr
    with pytest.raises(jobmill.NewerFormatError):
        client.summarize("A ticket.")


def test_a_batch_on_the_first_local_model_resumes_on_todays(tmp_path):
    with restored(tmp_path, V1) as mill:
        redis, made = mill.redis.client, mill.ids["interrupted"]
        redis.hset(f"jobmill:batch:{made}", "model", "SmolLM2-1.7B-Instruct")

        assert mill.invoke("summarize", "tickets.csv", "--detach").stdout.strip() == made
        assert mill.python.batch(made).status().model == "test-model"


def test_a_command_resumes_a_releases_batch_under_newer_wording(released, monkeypatch):
    monkeypatch.setattr(prompt, "_RULES", prompt._RULES + " Be kind.")

    for topic in ("sorted", "keyed"):
        command = scenario.LATER_COMMANDS[topic][:-2]
        assert released.invoke(*command, "--detach").stdout.strip() == released.ids[topic]
