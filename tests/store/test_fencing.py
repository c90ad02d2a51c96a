"""A fencing token is never given twice, whatever Redis forgets."""

import json

from jobmill.store.ids import new_job_id
from jobmill.store.jobs import batches
from jobmill.store.jobs.leases import Ending, Leases, Outcome
from tests.store.window import SPEC, encoded
from tests.support.mill import keys
from tests.support.waiting import eventually


def test_an_attempt_from_before_a_loss_cannot_end_the_job_that_is_submitted_again(store):
    leases, job = Leases(store, "w", 600, routes=["summarize"]), new_job_id()

    def attempt():
        batches.submit_single(store, job, SPEC, encoded(0, job))
        message = json.loads(store.redis.rpop(keys.QUEUE + "summarize"))
        claim = leases.claim(json.loads(message["body"])[0][0], job, "m", 1)
        return Ending(claim.token, job, "0", "returned", b"", {})

    old, lost_at = attempt(), store.now()
    store.redis.flushall()
    eventually(lambda: store.now() > lost_at + 0.001)
    new = attempt()

    assert [*leases.commit([old]), *leases.commit([new])] == [Outcome.STALE, Outcome.COMMITTED]
