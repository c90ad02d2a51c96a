"""A real worker behind a provider in trouble: who is told, and what goes on meanwhile."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from aiohttp import web

from jobmill.llm.waits import Aside
from jobmill.workers.capacity import JOB_BYTES, USUAL_SLICE, Capacity
from tests.support.mill import Mill, tickets
from tests.support.provider import SUMMARY, error
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def mill(tmp_path_factory):
    with Mill(tmp_path_factory.mktemp("why"), JOBMILL_BACKOFF_SECONDS=None) as mill:
        mill.start_worker()
        yield mill


async def stall(call):
    response = web.StreamResponse()
    await response.prepare(call.request)
    await response.write(b'{"id":')
    await asyncio.Event().wait()


def await_holdup(batch, code):
    return eventually(lambda: (it := batch.status().holdup) and it.code == code and it, what=code)


def test_each_trouble_is_named_and_holds_up_only_its_own_model_and_batch(mill):
    troubles = {
        "throttled": lambda call: error(429, headers={"retry-after": "14400"}),
        "provider_failing": lambda call: error(503, headers={"retry-after": "3600"}),
        "no_reply": stall,
    }
    mill.provider.reply = lambda call: troubles.get(call.body["model"], lambda _: SUMMARY)(call)
    batches = {code: mill.client(model_name=code).summarize_many(tickets(500)) for code in troubles}
    command = mill.start("wait", batches["throttled"].id)

    holdups = {code: await_holdup(batch, code) for code, batch in batches.items()}

    waits = [(holdup.until - datetime.now(UTC)).total_seconds() for holdup in holdups.values()]
    assert waits == pytest.approx([14_400, 3600, 120], abs=60)
    assert len(mill.provider.calls) < 40
    assert any("answers 429 for throttled, and asks to wait until" in it for it in command.stderr)
    assert "HTTP 503" in mill.invoke("status", batches["provider_failing"].id).stdout
    logged = map(json.loads, mill.workers[0].log.read_text().splitlines())
    assert {line["code"] for line in logged if "until" in line} >= set(troubles)

    assert mill.client().summarize_many(tickets(300)).wait(60).counts.succeeded == 300

    troubles.clear()
    for model, batch in batches.items():
        batch.cancel()
        eventually(lambda: batch.status().running <= 16 * (model == "no_reply"))  # noqa: B023
        assert mill.client(model_name=model).summarize("Again.").wait(30).status == "succeeded"


def test_a_single_job_gets_past_the_stalled_batches_of_its_own_model_and_of_another(mill):
    mill.provider.reply = lambda call: stall(call) if "Stuck" in call.text else SUMMARY
    batches = []
    for model in "first", "second":
        batches.append(mill.client(model_name=model).summarize_many(tickets(300, "Stuck")))
        eventually(lambda: batches[-1].status().running >= 48)

    assert mill.client(model_name="first").summarize("Alone.").wait(30).status == "succeeded"

    for batch in batches:
        batch.cancel()


def test_a_single_job_gets_past_a_batch_that_stalled_at_full_speed(mill):
    mill.provider.reply = lambda call: stall(call) if "Stuck" in call.text else SUMMARY
    client = mill.client(model_name="third")
    batch = client.summarize_many(tickets(1000, "Quick") + tickets(1000, "Stuck"))
    await_holdup(batch, "no_reply")

    assert client.summarize("Alone.").wait(30).status == "succeeded"

    batch.cancel()


def test_jobs_in_backoff_leave_room_for_healthy_ones(mill):
    mill.provider.reply = lambda call: error(500) if "Poison" in call.text else SUMMARY
    batch = mill.client(model_name="picky").summarize_many(tickets(150, "Poison") + tickets(50))

    eventually(lambda: batch.status().counts.succeeded == 50)

    assert await_holdup(batch, "retrying").values["error"] == "HTTP 500"
    assert not batch.status().counts.failed
    batch.cancel()


def test_agents_keep_their_slots_while_they_await_the_model(tmp_path):
    suite = [{"question": f"What is {n} + 1?", "gold": str(n + 1)} for n in range(200)]
    with Mill(tmp_path) as mill:
        mill.provider.hold()
        mill.start_worker()
        run = mill.client().eval(suite)

        eventually(lambda: mill.provider.in_flight == 16 and run.status().running >= 64)
        eventually(lambda: '"limited"' in mill.workers[0].log.read_text())

        assert run.status().running == 64


def fill(capacity, *, has_thread=False, input_bytes=0):
    """Claim jobs, each of which then awaits its reply, until there is no room."""
    while not capacity.shortage():
        for _ in range(capacity.reserve(urgent=False)):
            capacity.weigh(input_bytes)
            capacity.set_aside(Aside("calling", has_thread), 1)
    return capacity.shortage(), capacity.held


def test_a_worker_holds_what_its_threads_files_and_memory_allow():
    def about(jobs):
        return pytest.approx(jobs, abs=USUAL_SLICE)

    assert fill(Capacity(64, 1000, 10**10), has_thread=True) == ("slots", 64)
    assert fill(Capacity(64, 1000, 10**10)) == ("files", about(1000))
    assert fill(Capacity(64, 1000, 500 * JOB_BYTES)) == ("memory", about(500))
    assert fill(Capacity(64, 1000, 10**9), input_bytes=10**6) == ("memory", about(124))


def test_the_room_for_single_jobs_outlasts_a_surplus_and_has_its_own_limit():
    capacity = Capacity(64, 1000, 10**10)
    _, held = fill(capacity)
    capacity.set_aside(Aside("calling", has_thread=False), -held)  # All are throttled, and wait.

    assert [capacity.reserve(urgent=True) for _ in range(5)] == [4, 2, 1, 1, 0]
    capacity.finish(0)
    assert [capacity.reserve(urgent=urgent) for urgent in (False, True)] == [0, 1]
