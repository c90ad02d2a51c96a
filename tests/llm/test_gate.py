"""Who gets past a model's limit on the calls in flight."""

import asyncio

import pytest

from jobmill.llm.lane import Gate, Slots
from jobmill.llm.pacing import Pacer, Size
from jobmill.llm.waits import Share


@pytest.mark.parametrize(
    ("held", "limit", "passing"), [(80, 80, 8), (80, 30, 8), (80, 1, 8), (4, 4, 2), (1, 1, 0)]
)
def test_a_few_single_jobs_pass_stalled_calls_even_if_the_limit_has_shrunk(held, limit, passing):
    async def let_in():
        gate, share = Gate(Slots(1000), Pacer(None, None, None, is_azure=False)), Share()
        gate.open_fully()
        gate.limit = held
        stalled = [gate.request("batch", Size(1, 1), share) for _ in range(100)]
        gate.limit = limit
        singles = [gate.request(f"job {n}", Size(1, 1), share) for n in range(20)]
        return [sum(permit.done() for permit in permits) for permits in (stalled, singles)]

    assert asyncio.run(let_in()) == [held, passing]
