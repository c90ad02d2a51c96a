"""The poller's scripts on a real Redis, with the test in the workers' place."""

import copy
from contextlib import closing

import orjson
import pytest

from jobmill.llm.batch_api import BatchApi
from jobmill.llm.batch_rows import Request
from jobmill.llm.chat import Prompt
from jobmill.llm.endpoint import Endpoint
from jobmill.llm.prices import flat_pricing
from jobmill.settings import Settings
from jobmill.store.jobs import batches
from jobmill.store.jobs.leases import Ending, Leases
from jobmill.store.jobs.remote_batches import RemoteBatch, Superseded, begin_poll
from jobmill.workers import batch_api
from tests.support.batch_api import BatchProvider
from tests.support.mill import keys, tickets
from tests.support.waiting import eventually

REQUEST = orjson.dumps(Request(Prompt([{"role": "user", "content": "환" * 1000}]), 600, []))


def claim_all(leases, batch_id):
    redis = leases.store.redis
    while tokens := redis.zrange(keys.UNCLAIMED + "summarize", 0, 0):
        yield leases.claim(tokens[0].decode(), batch_id, "test-model", 32)


def first_worker(mill):
    return Leases(mill.store, "first", lease_seconds=0.5, cache_seconds=60, routes=["summarize"])


@pytest.fixture
def poll(mill):
    """Of a batch whose four jobs have all filed a request, under a budget of 100 billionths."""
    client = mill.client(price_input=1, price_output=1)
    batch_id = client.summarize_many(tickets(4), provider_batch=True, budget=1e-7).id
    leases = first_worker(mill)
    for claim in claim_all(leases, batch_id):
        leases.commit(
            [
                Ending(claim.token, batch_id, j.index, "returned", request=REQUEST)
                for j in claim.jobs
            ]
        )
    return begin_poll(mill.store, "first", 600)


@pytest.fixture
def remote_batch():
    return RemoteBatch(id="s", provider="p", api="chat", staged_at=0)


def test_a_repeated_script_loads_and_counts_once(mill, poll, remote_batch):
    (index, _), *_ = poll.first_filed(4)
    assert poll.is_at_rest and not poll.is_busy

    for _ in range(2):
        assert poll.load(copy.copy(remote_batch), [40] * 4) == 2
        poll.store_answers(remote_batch, [(index, b"{}", {"cost_nanos": 7})])

    fields = mill.redis.client.hgetall(keys.BATCH + poll.batch.id)
    assert (fields["reserved_pending"], fields["cost_nanos"], fields["at_provider"]) == (
        "80",
        "7",
        "3",
    )
    assert len(poll.first_filed(4)) == 2


def test_a_batch_stays_with_a_living_poller_and_a_dead_one_is_fenced(mill, poll, remote_batch):
    mill.store.redis.zadd(keys.POLLS, {poll.batch.id: 0})
    assert begin_poll(mill.store, "second", 0.5) is None

    mill.store.redis.pexpire(poll.lease.key, 1)
    assert eventually(lambda: begin_poll(mill.store, "second", 0.5)).filed == 4
    with pytest.raises(Superseded):
        poll.load(remote_batch, [1])


def test_a_poller_cannot_send_the_requests_that_it_read_before_an_erasure(mill, poll, remote_batch):
    (index, _), *_ = poll.first_filed(4)

    mill.invoke("erase", "--batch", f"{poll.batch.id}.{index}", "--yes")

    with pytest.raises(Superseded):
        poll.load(remote_batch, [1])


def test_an_answer_outlasts_a_cancel_and_a_crash(mill, poll, remote_batch):
    (index, _), *_ = poll.first_filed(4)
    poll.load(remote_batch, [1])
    poll.store_answers(remote_batch, [(index, b"paid for", {})])
    batches.cancel(mill.store, poll.batch.id)

    (doomed,) = claim_all(first_worker(mill), poll.batch.id)
    eventually(lambda: first_worker(mill).sweep(reap=True).reaped_jobs)
    (again,) = claim_all(first_worker(mill), poll.batch.id)

    assert again.token != doomed.token
    assert [(job.index, job.answers) for job in again.jobs] == [(index, b"paid for")]
    assert batches.read_status(mill.store, poll.batch.id).counts.cancelled == 3


def test_a_file_stops_at_the_limit_of_bytes(poll, monkeypatch):
    monkeypatch.setattr(batch_api, "MOST_BYTES", 10_000)
    with closing(BatchProvider()) as provider:
        api = BatchApi(Endpoint("stand-in", "test-model", base_url=provider.url))

        batch_api.Sending(poll, api, Settings(), flat_pricing((0, 0))).send_if_ready()

    assert provider.sizes == [3] and len(poll.first_filed(4)) == 1
    assert 9000 < max(map(len, provider.contents.values())) <= 10_000
