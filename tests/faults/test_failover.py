import json
import signal
from dataclasses import replace

import pytest

import jobmill
from jobmill.settings import Settings
from jobmill.store.connection import Store
from jobmill.store.events import topic
from jobmill.store.jobs import batches, steps
from jobmill.store.jobs.leases import Leases
from jobmill.store.lease import Lease
from jobmill.workers.loops.archiver import Archiver
from tests.deploy.stack import free_port
from tests.erasure import traces
from tests.support.mill import Mill, finish, keys, tickets
from tests.support.proxy import OneAddress
from tests.support.redis_server import RedisServer
from tests.support.sentinels import PASSWORD, Sentinels
from tests.support.waiting import eventually, freeze


def listening(*flags):
    port = str(free_port())
    server = RedisServer("--bind", "127.0.0.1", "--port", port, *flags)
    server.port = port
    return server


@pytest.fixture
def pair(tmp_path):
    """A mill, and a replica of its Redis."""
    with Mill(tmp_path, redis=listening("--repl-diskless-sync-delay", "0")) as mill:
        replica = listening("--replicaof", "127.0.0.1", mill.redis.port)
        eventually(lambda: mill.redis.client.wait(1, 100))
        yield mill, replica
        replica.close()


def findings(mill, **env):
    done = mill.invoke("doctor", "--json", env=env, expect=None)
    return {row["check"]: (row["level"], row["detail"]) for row in json.loads(done.stdout)}


def test_a_failover_behind_one_address_is_followed_by_workers_and_waiting_commands(pair):
    mill, replica = pair
    address = OneAddress(mill.redis)
    mill.env |= {"JOBMILL_REDIS_URL": address.url, "JOBMILL_CONCURRENCY": 4}
    mill.start_worker()
    mill.provider.hold()
    command = mill.start("summarize", mill.write("in.jsonl", tickets(40)), "--out", "out.jsonl")
    eventually(lambda: mill.provider.in_flight == 4)
    eventually(lambda: "blmove" in {client["cmd"] for client in mill.redis.client.client_list()})

    mill.redis.client.execute_command("FAILOVER")
    eventually(lambda: replica.client.info("replication")["role"] == "master")
    address.target = replica
    mill.provider.release()

    finish(command)
    mill.assert_exactly_once(mill.read_lines("out.jsonl")[0]["batch_id"], 40)
    assert findings(mill, JOBMILL_REDIS_URL=mill.redis.url)["replication"][0] == "problem"
    address.close()


def test_submissions_tools_decisions_and_the_archive_wait_for_a_replica(pair, monkeypatch):
    monkeypatch.setattr("jobmill.store.connection.NOTICEABLE_SECONDS", 0.1)
    mill, replica = pair
    client = mill.client()
    job = client.summarize("Where is my parcel?")
    assert replica.client.exists(keys.BATCH + job.id)

    freeze(replica.process)
    client._backend.store.patience = 0
    leases = Leases(client._backend.store, "test", 5)
    step = steps.StepWrite("1", job.id, "0", 1, {}, {}, has_agent=False)
    for write in (
        job.cancel,
        lambda: client.summarize("And my refund?"),
        lambda: client.approve(f"{job.id}-0123abcd"),
        lambda: steps.record(leases, [replace(step, has_agent=True)]),
    ):
        with pytest.raises(jobmill.UnavailableError, match="0 of the replicas"):
            write()
    assert steps.record(leases, [step]) == ["stale"]
    settings = Settings(data_dir=mill.folder / ".jobmill", lease_seconds=0.5)
    archiver = Archiver(settings, client._backend.store, "test")
    archiver.step()
    assert "0 of the replicas" in archiver.problem
    assert not list(mill.archive.rglob("*.jsonl"))

    replica.process.send_signal(signal.SIGCONT)
    eventually(lambda: archiver.step() and not archiver.problem)
    assert [record["job_id"] for record in mill.archived()] == [job.id]


def test_a_lost_replica_is_waited_for_a_while_but_not_by_one_that_was_promoted(pair, monkeypatch):
    monkeypatch.setattr("jobmill.store.connection.NOTICEABLE_SECONDS", 0.1)
    mill, replica = pair
    mill.client().summarize("Where is my parcel?")

    replica.client.replicaof("NO", "ONE")
    eventually(lambda: not mill.redis.client.info("replication")["connected_slaves"])

    assert findings(mill)["replication"][0] == "problem"
    with jobmill.Client(replica.url, model_name="m") as promoted:
        assert promoted.summarize("And my refund?").id
    mill.redis.client.pexpire(keys.REPLICA_SEEN, 1)
    assert mill.client().summarize("And my refund?").id


def test_entries_that_were_read_from_a_dead_primary_are_not_archived(mill):
    kept = mill.redis.client.xadd(keys.TOPIC, {"event": "{}"})
    lease = Lease(mill.store, keys.ARCHIVER, "w", 60)
    assert lease.take()
    assert topic.fix_chunk(lease, "0-0", ["1-0", kept]) is None
    assert topic.fix_chunk(lease, "0-0", [kept]) == kept


def test_sentinels_with_passwords_and_tls_see_an_erasure_and_a_killed_primary_through(tmp_path):
    env = {"JOBMILL_CONCURRENCY": 4}
    with Mill(tmp_path, redis=Sentinels(tls=True, is_hasty=True), **env) as mill:
        client = mill.client(data_dir=tmp_path / ".jobmill")
        erased = client.summarize("김민지 calls.")
        eventually(lambda: all(traces.in_files(node.folder, "김민지") for node in mill.redis.nodes))
        client.erase(batch=erased.id, confirm=True)
        eventually(lambda: not any(traces.in_files(n.folder, "김민지") for n in mill.redis.nodes))

        worker = mill.start_worker()
        mill.provider.hold()
        command = mill.start("summarize", mill.write("in.jsonl", tickets(40)), "--out", "out.jsonl")
        eventually(lambda: mill.provider.in_flight == 4)

        mill.redis.sentinels.pop().kill()
        mill.redis.kill_primary()
        mill.provider.release()

        finish(command)
        mill.assert_exactly_once(mill.read_lines("out.jsonl")[0]["batch_id"], 40)
        assert PASSWORD not in worker.log.read_text()

        url = mill.redis.url
        for wrong, cause in {
            url.replace("/jobmill/0", "/other/0"): "watches jobmill, not other",
            f"{url}&sentinel_password=wrong": "needs a password, or another one",
            url.partition("?")[0]: "certificate verify failed",
        }.items():
            with pytest.raises(jobmill.UnavailableError, match=cause) as raised:
                Store(wrong).redis.ping()
            assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:secret@a:26379",
        "redis+sentinel://:secret@a:26379,/main/0",
        "redis+sentinel://:secret@a:26379/main/zero",
        "sentinel://:secret@a:26379/main/0",
    ],
)
def test_a_misspelt_sentinel_url_is_shown_the_right_form(url):
    with pytest.raises(jobmill.InputError, match=r"HOST:PORT\]/SERVICE/DB") as raised:
        Settings.load(redis_url=url)
    assert "secret" not in str(raised.value)


def test_doctor_names_a_cluster(tmp_path):
    cluster = listening("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    with Mill(tmp_path, redis=cluster) as mill:
        level, detail = findings(mill)["redis"]
    assert level == "problem" and "cluster mode" in detail


def test_a_scripts_error_is_put_down_to_its_real_cause(mill):
    redis = mill.redis.client
    redis.set(keys.BATCH + "j-1", "another program's")
    with pytest.raises(jobmill.UnavailableError, match=r"WRONGTYPE.*Another program"):
        batches.cancel(mill.store, "j-1")

    redis.execute_command("ACL SETUSER narrow on >pass ~other:* +@all")
    narrow = Store(f"{mill.redis.url}?username=narrow&password=pass")
    with pytest.raises(jobmill.UnavailableError, match="must be allowed"):
        batches.cancel(narrow, "j-2")
