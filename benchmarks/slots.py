"""Whether slow calls hold up new work, or the results of their slice-mates."""

import time
from statistics import fmean, median

from benchmarks.harness import report
from benchmarks.harness.provider import Provider
from benchmarks.harness.rig import MILL, POLL_SECONDS, Rig
from benchmarks.harness.tickets import write_tickets
from benchmarks.peers.job import IN_FLIGHT

MEDIAN_SECONDS = 2


def measure(seconds: float = 12, repeats: int = 3) -> bool:
    """Slots kept busy: 500 of them, latency round 2 s, and one call in a hundred over 20 s.

    Calls in flight are counted by the provider, once the worker has had a second to start.
    """
    busy, delays = zip(*(_run(seconds) for _ in range(repeats)), strict=True)
    report.show("calls in flight", report.spread([share * IN_FLIGHT for share in busy], 1))
    report.show("from a reply to its event on the topic", f"{report.spread(delays)} ms")
    return report.at_least("slots busy", median(busy) * 100, 95, "%")


def _run(seconds: float) -> tuple[float, float]:
    with Rig(MILL, Provider(MEDIAN_SECONDS, sigma=1)) as rig:
        rig.submit(write_tickets(rig.folder, round(IN_FLIGHT * (seconds / MEDIAN_SECONDS + 5))))
        rig.start_worker()
        rig.await_results(1)
        time.sleep(1)
        start = end = rig.provider.stats()
        unpublished = []
        while end.time < start.time + seconds:
            time.sleep(POLL_SECONDS)
            end = rig.provider.stats()
            unpublished.append(end.answered - rig.results())
    elapsed = end.time - start.time
    # Little's law: the mean wait is the mean number waiting over the rate of arrival.
    delay = fmean(unpublished) / ((end.answered - start.answered) / elapsed)
    return (end.call_seconds - start.call_seconds) / elapsed / IN_FLIGHT, max(delay, 0) * 1000


if __name__ == "__main__":
    report.run_alone(measure)
