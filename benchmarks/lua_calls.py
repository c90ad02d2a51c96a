"""Whether any Lua call, which blocks all of Redis, grows with the size of its batch."""

from benchmarks.harness import report
from benchmarks.harness.rig import MILL, Rig
from benchmarks.harness.slowlog import LuaCalls
from benchmarks.harness.tickets import ticket_texts

# Work in proportion to the batch would give 10. The longest of more calls is somewhat longer.
MOST_GROWTH = 3


def measure(jobs: int = 50_000) -> bool:
    """The longest Lua call while a batch is submitted, fails, is retried and is cancelled.

    It compares a batch with one a tenth of its size. Every job fails as unreadable, without a call.
    """
    longest = []
    for size in (jobs // 10, jobs):
        steps = _run(size)
        for step, calls in steps.items():
            report.show(f"{size:,} jobs: {step}", str(calls))
        longest.append(max(calls.longest_ms for calls in steps.values()))
    return report.at_most("longest call, large over small", longest[1] / longest[0], MOST_GROWTH)


def _run(jobs: int) -> dict[str, LuaCalls]:
    steps = {}
    with Rig(MILL) as rig:
        client = rig.mill.client()
        unreadable = client.summarize_many({"text": number} for number in range(1, jobs + 1))
        with LuaCalls(rig) as steps["fail"]:
            rig.start_worker()
            rig.await_results(jobs + 1)
        rig.stop_workers()
        with LuaCalls(rig) as steps["retry"]:
            retried = unreadable.retry()
        with LuaCalls(rig) as steps["cancel the retry"]:
            unreadable.cancel()
        counts = [retried, unreadable.status().counts.cancelled]
    with Rig(MILL) as rig:
        client = rig.mill.client()
        with LuaCalls(rig) as steps["submit 1 KB tickets"]:
            waiting = client.summarize_many(ticket_texts(jobs))
        with LuaCalls(rig) as steps["cancel them"]:
            waiting.cancel()
        counts.append(waiting.status().counts.cancelled)
    if counts != [jobs] * 3:
        raise RuntimeError(f"Of {jobs:,} jobs, the retry and the cancels covered {counts}.")
    return steps


if __name__ == "__main__":
    report.run_alone(measure)
