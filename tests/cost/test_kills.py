import asyncio
import signal

import pytest

from tests.cost.checks import assert_clean_finish, echo
from tests.cost.conftest import PRICES, QUICK_POLLS
from tests.support.batch_api import BatchProvider
from tests.support.mill import Mill, tickets
from tests.support.waiting import eventually, freeze


@pytest.fixture
def mill(tmp_path):
    with Mill(tmp_path, provider=BatchProvider(), JOBMILL_LEASE_SECONDS=1, **QUICK_POLLS) as mill:
        mill.provider.reply = echo
        yield mill


def test_a_worker_is_killed_at_each_step_and_nothing_is_paid_for_twice(mill):
    provider = mill.provider
    batch = mill.client(**PRICES).summarize_many(tickets(20), provider_batch=True)
    for call in ("upload", "create", "download", "delete"):
        provider.after = {call: lambda: mill.workers[-1].kill()}
        worker = mill.start_worker(wait=False)
        eventually(worker.poll, what=f"a kill after the {call}")
    provider.after = {}
    mill.start_worker()

    rows = assert_clean_finish(mill, batch, 20)

    assert [row["summary"] for row in rows] == [[f"Ticket {n}"] for n in range(20)]
    assert provider.sizes == [20]


def test_a_create_call_that_arrives_after_its_worker_was_replaced_makes_no_second_batch(mill):
    provider, arrived = mill.provider, []
    frozen = mill.start_worker()

    async def stall():
        del provider.before["create"]
        freeze(frozen)
        while not provider.batches:
            await asyncio.sleep(0.01)
        frozen.send_signal(signal.SIGCONT)
        arrived.append(True)

    provider.before["create"] = stall
    provider.fate = lambda batch: "completed" if arrived else None
    batch = mill.client(**PRICES).summarize_many(tickets(20), provider_batch=True)
    eventually(lambda: not provider.before)
    mill.start_worker()

    assert_clean_finish(mill, batch, 20)
    assert sum(provider.sizes) == 20
