import asyncio

from tests.support.mill import tickets
from tests.support.provider import SUMMARY
from tests.support.waiting import eventually


def test_a_job_that_kills_its_worker_fails_and_its_neighbours_succeed(mill):
    async def kill_on_poison(call):
        if "POISON" in call.text:
            mill.workers[-1].kill()
        await asyncio.sleep(0.2)
        return SUMMARY

    def restart_until_finished():
        if mill.workers[-1].poll() is not None:
            mill.start_worker(wait=False)
        return batch.status().state == "finished"

    mill.provider.reply = kill_on_poison
    mill.start_worker()
    batch = mill.client().summarize_many([*tickets(2), "POISON", *tickets(6, "Other")])

    eventually(restart_until_finished, seconds=150)

    results = list(batch.results())
    assert [result.status for result in results] == ["succeeded"] * 2 + ["failed"] + [
        "succeeded"
    ] * 6
    assert (results[2].id, results[2].error.code) == ("3", "crashed")
    assert sum("POISON" in call.text for call in mill.provider.calls) == 5
    mill.assert_exactly_once(batch.id, 9)
