"""Large results pass through every reader and writer in pieces of a bounded size."""

import asyncio
import tracemalloc
from contextlib import contextmanager

import orjson
import pytest

import jobmill
from jobmill.store import memory
from jobmill.store.events import groups, topic
from jobmill.store.jobs import batches
from jobmill.store.jobs.leases import Ending
from tests.store.window import SPEC, Window
from tests.support.mill import Mill, keys

COUNT, TEXT = 128, "x" * 500_000
MOST_BYTES = 56_000_000
"""Of 64 MB in all. orjson reserves eight times what it writes, and that counts too."""


@contextmanager
def holding_at_most(most=MOST_BYTES):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < most


@pytest.fixture(scope="module")
def mill(tmp_path_factory):
    with Mill(tmp_path_factory.mktemp("sizes")) as mill:
        mill.redis.client.config_set("appendonly", "no")
        mill.window = window = Window(mill.redis.url, mill.folder / ".jobmill")
        mill.app = mill.client(data_dir=mill.folder / ".jobmill")
        mill.batch_id, _ = batches.open_batch(window.store, SPEC)
        inputs = [
            batches.encode_input({"id": f"t{n}", "metadata": {"c": n % 2}}, b'"%b"' % TEXT.encode())
            for n in range(COUNT)
        ]
        batches.submit(window.store, mill.batch_id, 0, inputs, seal=True)
        mill.claimed = []
        while message := window.redis.rpop(keys.QUEUE + "summarize"):
            token = orjson.loads(orjson.loads(message)["body"])[0][0]
            jobs = window.leases.claim(token, mill.batch_id, "m", 32).jobs
            mill.claimed.append(sum(len(job.body) for job in jobs))
            window.leases.commit([ending(token, mill.batch_id, job) for job in jobs])
        yield mill
        window.store.close()


def ending(token, batch_id, job):
    fields = orjson.dumps(job.known | {"summary": [], "output": TEXT})
    return Ending(token, batch_id, job.index, "succeeded", fields)


def test_a_claim_takes_a_few_large_inputs(mill):
    assert max(mill.claimed) < 4_600_000


def test_the_archiver_cuts_even_a_range_that_is_fixed_already(mill):
    store = mill.window.store
    store.redis.hset(keys.ARCHIVE, "chunk_end", topic.last_position(store))

    with holding_at_most():
        mill.window.archive()

    assert max(file.stat().st_size for file in mill.archive.rglob("*.jsonl")) < 4_600_000
    assert mill.invoke("audit").exit_code == 0


def read_everything(mill):
    async def count_async():
        settings = {"data_dir": mill.folder / ".jobmill"}
        async with mill.client(jobmill.AsyncClient, **settings) as client:
            batch = await client.batch(mill.batch_id)
            return sum([result.output == TEXT async for result in batch.results(wait=False)])

    with holding_at_most():
        ids = [r.id for r in mill.app.batch(mill.batch_id).results() if r.output == TEXT]
        assert ids == [f"t{n}" for n in range(COUNT)]
        assert asyncio.run(count_async()) == COUNT
        assert sum(1 for _ in mill.app.subscribe(start="start", follow=False)) == COUNT + 1


def test_readers_of_redis(mill):
    mill.window.archive()
    with holding_at_most():
        list(memory.pack(mill.window.store, [mill.batch_id]))

    read_everything(mill)


def test_a_group_keeps_few_large_failures(mill, monkeypatch):
    monkeypatch.setattr(groups, "MOST_KEPT_BYTES", 2_000_000)

    def fail(event):
        raise ValueError

    with holding_at_most(), pytest.raises(jobmill.JobmillError, match="takes no new ones"):
        mill.app.subscribe("crm", start="start", follow=False, max_attempts=1).run(fail)

    assert mill.redis.client.hlen(keys.GROUP_EVENTS + "crm") == 4
    mill.invoke("events", "replay", "crm")
    assert sum(1 for _ in mill.app.subscribe("crm", follow=False)) == COUNT + 1


def test_readers_of_the_archive(mill):
    store = mill.window.store
    mill.window.archive()
    list(memory.evict(store, [mill.batch_id]))
    topic.trim(store, 0)
    assert not store.redis.exists(keys.RESULTS + mill.batch_id)

    read_everything(mill)
