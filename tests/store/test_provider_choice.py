"""Workers with different providers on one Redis keep to their own batches."""

import json
from contextlib import closing

import pytest

from jobmill.schemas.records import WorkerStatus
from jobmill.schemas.sessions import SessionWrite
from jobmill.store.jobs import batches
from jobmill.store.jobs.leases import Claim, Ending, Leases, Outcome
from jobmill.store.jobs.remote_batches import begin_poll
from jobmill.store.jobs.spec import BatchSpec, encode_follow_ups
from tests.support.mill import keys, tickets
from tests.support.provider import Provider

ROUTE = "summarize"
INPUT = batches.encode_input({"id": "1"}, b"{}")


class Worker:
    def __init__(self, store, provider, model="m"):
        self.store, self.model = store, model
        self.leases = Leases(store, provider, 600, routes=[ROUTE], provider_id=provider)
        self.advert = WorkerStatus.model_construct(id=provider, provider_id=provider, model=model)
        self.leases.heartbeat(self.advert, [])

    def leave(self):
        self.leases.heartbeat(self.advert, [], leaving=True)

    def claim(self):
        message = self.store.redis.rpop(keys.QUEUE + ROUTE)
        token, batch_id, *_ = json.loads(json.loads(message)["body"])[0]
        return self.leases.claim(token, batch_id, self.model, 1)

    def answer(self, status="succeeded", **more):
        claim = self.claim()
        place = claim.token, claim.batch.id, claim.jobs[0].index
        fields = b"" if more else b'{"id":"1"}'
        assert self.leases.commit([Ending(*place, status, fields, **more)]) == [Outcome.COMMITTED]


def submit(store, jobs=999, **spec):
    batch_id, _ = batches.open_batch(store, BatchSpec(kind=ROUTE, model="m", **spec))
    batches.submit(store, batch_id, 0, [INPUT] * jobs, seal=True)
    return batch_id


def test_each_provider_is_sent_only_its_own_batch(mill):
    with closing(Provider()) as other:
        mill.start_worker()
        mill.start_worker(OPENAI_BASE_URL=other.url, MODEL_NAME="other-model")
        client = mill.client()
        own = client.summarize_many(tickets(12))
        others = client.summarize_many(tickets(20), model="other-model")

        assert [batch.wait(60).counts.succeeded for batch in (own, others)] == [12, 20]
        assert [call.body["model"] for call in other.calls] == ["other-model"] * 20
        assert len(mill.provider.calls) == 12


def test_a_batch_goes_to_the_workers_whose_model_it_names(store):
    hosted, private = Worker(store, "hosted", "another"), Worker(store, "private")
    submit(store)
    assert hosted.claim() is Outcome.UNFIT
    assert isinstance(private.claim(), Claim)


def test_a_batch_stays_with_the_provider_that_took_it_first(store):
    hosted, private = Worker(store, "hosted"), Worker(store, "private")
    batch_id = submit(store)
    assert isinstance(private.claim(), Claim)
    batches.pause(store, batch_id, "paused", "By hand.")
    batches.resume(store, batch_id)
    assert hosted.claim() is Outcome.UNFIT
    assert isinstance(private.claim(), Claim)


def test_a_single_job_that_is_handed_back_stays_with_its_provider(store):
    hosted, private = Worker(store, "hosted"), Worker(store, "private")
    batches.submit_single(store, "j-1", BatchSpec(kind=ROUTE, model="m"), INPUT)
    private.answer("returned", delay_seconds=0)
    assert hosted.claim() is Outcome.UNFIT


@pytest.mark.parametrize(("model", "is_alive"), [("m", True), ("m", False), ("another", True)])
def test_a_session_stays_with_its_provider_while_it_can(store, model, is_alive):
    hosted, private = Worker(store, "hosted", model), Worker(store, "private")
    batches.submit_single(store, "j-1", BatchSpec(kind=ROUTE, model="m", session="s"), INPUT)
    claim = private.claim()
    turn = Ending(claim.token, "j-1", "0", "succeeded", b'{"id":"1"}')
    turn.session = SessionWrite({"turns": "1"}, [])
    private.leases.commit([turn])
    if not is_alive:
        private.leave()
    batches.submit_single(store, "j-2", BatchSpec(kind=ROUTE, model=model, session="s"), INPUT)
    assert (hosted.claim() is Outcome.UNFIT) == (is_alive and model == "m")


def test_a_follow_up_stays_with_its_batchs_provider(store):
    hosted, private = Worker(store, "hosted"), Worker(store, "private")
    submit(store, jobs=1, follow_ups=encode_follow_ups(BatchSpec(kind=ROUTE)))
    private.answer()
    assert hosted.claim() is Outcome.UNFIT


def test_a_batch_with_no_answer_follows_a_corrected_address(store):
    mistaken = Worker(store, "mistaken")
    submit(store)
    mistaken.answer("returned", delay_seconds=1)
    mistaken.leave()
    assert isinstance(Worker(store, "corrected").claim(), Claim)


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_batch_whose_provider_is_gone_waits_to_be_resumed(store, comes_back):
    hosted, private = Worker(store, "hosted"), Worker(store, "private")
    batch_id = submit(store)
    private.answer()
    private.leave()
    assert hosted.claim() is Outcome.UNFIT
    assert batches.read_status(store, batch_id).pause_reason.code == "other_provider"
    if comes_back:
        Worker(store, "private")
    batches.resume(store, batch_id)
    assert isinstance(hosted.claim(), Claim) != comes_back


def test_only_its_own_provider_is_sent_a_batchs_file_of_requests(store):
    private = Worker(store, "private")
    batch_id = submit(store, provider_batch=True)
    private.answer("returned", request=b"{}")
    assert begin_poll(store, "hosted", 600, "hosted") is None
    assert begin_poll(store, "private", 600, "private").batch.id == batch_id
