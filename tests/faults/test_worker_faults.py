import asyncio
import signal
from collections import Counter

from jobmill.store import fleet
from tests.support.mill import keys, tickets
from tests.support.provider import SUMMARY
from tests.support.waiting import eventually, freeze

BLOCKING = """
import pathlib, time, jobmill

async def block(job, given: dict):
    pathlib.Path("blocked").touch()
    time.sleep(given["seconds"])

BLOCK = jobmill.Kind("block", block)
"""


def repeats(provider):
    return sum(count - 1 for count in Counter(call.text for call in provider.calls).values())


def test_after_kill_9_only_the_calls_in_flight_repeat(mill):
    async def stall_after_ten(call):
        await asyncio.sleep(100 if len(mill.provider.calls) > 10 else 0)
        return SUMMARY

    mill.provider.reply = stall_after_ten
    worker = mill.start_worker()
    batch = mill.client().summarize_many(tickets(40))
    eventually(lambda: batch.status().counts.succeeded == 10 and len(mill.provider.calls) == 14)

    worker.kill()
    mill.provider.reply = lambda call: SUMMARY
    mill.start_worker()

    assert batch.wait(60).counts.succeeded == 40
    assert repeats(mill.provider) == 4
    mill.assert_exactly_once(batch.id, 40)


def test_a_message_that_dies_unclaimed_with_a_frozen_worker_is_sent_again(mill):
    frozen = mill.start_worker()

    def freeze_while_it_waits_for_a_message():
        freeze(frozen)
        job = mill.client().summarize("Where is my parcel?", fresh=True)
        if mill.redis.client.llen(keys.QUEUE + "summarize") == 0:
            return job
        frozen.send_signal(signal.SIGCONT)
        job.wait(30)
        return None

    job = eventually(freeze_while_it_waits_for_a_message)
    frozen.kill()
    mill.start_worker()

    assert job.wait(60).attempts == 1
    mill.assert_exactly_once(job.id, 1)


def test_a_worker_woken_past_its_lease_has_its_commit_refused(mill):
    sleeper = mill.start_worker()
    mill.provider.hold()
    mill.provider.reply = lambda call: "The sleeper's answer."
    job = mill.client().summarize("Where is my parcel?")
    eventually(lambda: mill.provider.in_flight == 1)
    freeze(sleeper)
    mill.provider.release()
    eventually(lambda: mill.provider.in_flight == 0)

    mill.provider.reply = lambda call: "The successor's answer."
    mill.start_worker()
    job.wait(60)
    sleeper.send_signal(signal.SIGCONT)

    eventually(lambda: "commit refused" in sleeper.log.read_text())
    assert job.result().summary == ["The successor's answer."]
    mill.assert_exactly_once(job.id, 1)


def test_a_call_three_leases_long_runs_once(mill):
    async def slowly(call):
        await asyncio.sleep(3 * mill.env["JOBMILL_LEASE_SECONDS"])
        return SUMMARY

    mill.provider.reply = slowly
    mill.start_workers(2)

    job = mill.client().summarize("Where is my parcel?")

    assert job.wait(60).attempts == 1
    assert len(mill.provider.calls) == 1
    mill.assert_exactly_once(job.id, 1)


def test_a_job_that_is_claimed_while_the_loop_is_blocked_keeps_its_lease(mill):
    mill.start_worker(JOBMILL_PLUGINS=mill.write("blocking.py", BLOCKING))
    mill.client().submit("block", {"seconds": 2.5 * mill.env["JOBMILL_LEASE_SECONDS"]})
    eventually((mill.folder / "blocked").exists)

    job = mill.client().summarize("Where is my parcel?")

    assert (job.wait(60).attempts, len(mill.provider.calls)) == (1, 1)


def test_sigterm_finishes_or_hands_back_and_exits_0(mill):
    async def two_never_answer(call):
        await asyncio.sleep(100 if "Ticket 0 " in call.text or "Ticket 1 " in call.text else 0)
        return SUMMARY

    worker = mill.start_worker(JOBMILL_GRACE_SECONDS=3, JOBMILL_LEASE_SECONDS=600)
    mill.provider.hold()
    mill.provider.reply = two_never_answer
    batch = mill.client().summarize_many(tickets(8))
    eventually(lambda: mill.provider.in_flight == 4)

    worker.terminate()
    eventually(lambda: '"stopping"' in worker.log.read_text())
    mill.provider.release()

    assert worker.wait(30) == 0
    status = batch.status()
    assert (status.counts.succeeded, status.running, len(mill.provider.calls)) == (2, 0, 4)
    assert fleet.live_workers(mill.store) == []
    mill.provider.reply = lambda call: SUMMARY
    mill.start_worker()
    assert [result.attempts for result in batch.results()] == [1] * 8
    mill.assert_exactly_once(batch.id, 8)
