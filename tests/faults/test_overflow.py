"""The inputs of a long backlog wait in the archive, where only their stubs make them readable."""

import json
import shutil

import pytest

from jobmill.producers import admission, submission
from tests.cost.checks import echo
from tests.erasure import traces
from tests.support.mill import Mill, keys
from tests.support.provider import error
from tests.support.waiting import eventually

ROWS = 120
TEAM = {"JOBMILL_TEAM": "north"}


@pytest.fixture(scope="module")
def _mill(tmp_path_factory):
    with Mill(tmp_path_factory.mktemp("overflow"), JOBMILL_LEASE_SECONDS=0.5) as mill:
        mill.start_worker(JOBMILL_CONCURRENCY=4)
        eventually(lambda: mill.redis.client.hget(keys.ARCHIVE, "id"))
        yield mill


@pytest.fixture
def held(_mill, monkeypatch):
    """Its provider answers nothing until it is released, and 20 tickets fill the backlog."""
    monkeypatch.setattr(admission, "MOST_WAITING_BYTES", 20_000)
    monkeypatch.setattr(submission, "CHUNK_FOOTPRINT", 20_000)
    _mill.forget_replies()
    _mill.provider.reply = echo
    _mill.provider.hold()
    return _mill


def detach(mill, word, env=None, count=ROWS):
    rows = [
        {"id": f"t{n}", "customer": f"c{n}", "text": f"{word} {n} is late. " + "More. " * 160}
        for n in range(count)
    ]
    flags = ["--text-column", "text", "--metadata-column", "customer", "--detach"]
    return mill.invoke("summarize", mill.write(f"{word}.jsonl", rows), *flags, env=env)


def files(mill, batch_id):
    return list(mill.archive.rglob(f"waiting/{batch_id}.*"))


def test_they_run_as_any_others_and_an_erasure_leaves_none_readable(held):
    batch_id = detach(held, "Kettle", TEAM).stdout.strip()
    north = held.store.for_team("north")
    stored = north.redis.hvals(north.keys.INPUTS + batch_id)
    assert len(stored) == ROWS and sum(map(len, stored)) < 50_000
    assert all("teams/north" in str(path) for path in files(held, batch_id))
    assert not traces.in_files(held.archive, "Kettle 100 is late")
    stub = north.redis.hget(north.keys.INPUTS + batch_id, 100).rpartition(b" ")[2].decode()
    assert traces.in_redis(held.store, stub)

    held.invoke("erase", "--where", "customer=c100", "--yes", env=TEAM)
    assert not traces.anywhere(held.store, held.archive, stub)
    held.provider.release()

    done = held.invoke("wait", batch_id, "--json", env=TEAM, expect=1)
    summaries = [json.loads(line)["summary"] for line in done.stdout.splitlines()]
    assert summaries == [[] if n == 100 else [f"Kettle {n}"] for n in range(ROWS)]
    eventually(lambda: not files(held, batch_id), what="the janitor")


def test_a_job_whose_file_is_gone_fails_alone_and_can_be_retried_once_it_is_back(held, tmp_path):
    batch = held.client().batch(detach(held, "Lamp").stdout.strip())
    batch.pause()
    last = held.redis.client.hget(keys.INPUTS + batch.id, ROWS - 1)
    [lost] = (path for path in files(held, batch.id) if f"@{path.suffix[1:]} " in last)
    shutil.move(lost, tmp_path / "lost")
    held.provider.reply = lambda call: error(400) if "Lamp 80 " in call.text else echo(call)
    held.provider.release()
    batch.resume()
    batch.wait(60)

    codes = {result.id: result.error.code for result in batch.results() if result.error}
    assert codes.pop("t80") != "input_lost" and set(codes.values()) == {"input_lost"}

    shutil.move(tmp_path / "lost", lost)
    held.provider.reply = echo
    batch.retry()
    assert batch.wait(60).counts.succeeded == ROWS


def test_many_small_batches_share_the_limit_and_a_copy_of_the_archive_is_not_used(held, tmp_path):
    first, second = (detach(held, word, count=19).stdout.strip() for word in ("Sofa", "Desk"))
    assert not files(held, first) and files(held, second)

    shutil.copy(held.archive / "archive.json", tmp_path)
    elsewhere = detach(held, "Chair", {"JOBMILL_ARCHIVE_URL": tmp_path})
    assert "takes Redis's memory too" in elsewhere.stderr and not list(tmp_path.glob("waiting"))

    held.provider.release()
    for batch_id in first, second, elsewhere.stdout.strip():
        assert not held.client().batch(batch_id).wait(60).counts.failed
