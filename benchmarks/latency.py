"""How long one job takes when nothing else is going on."""

import os
import time
from collections.abc import Callable
from statistics import median, quantiles
from unittest.mock import patch

from benchmarks.harness import report
from benchmarks.harness.provider import Provider
from benchmarks.harness.rig import CELERY, MILL, Rig
from benchmarks.harness.tickets import ticket_texts
from benchmarks.peers.job import MODEL, STREAM

WARM_UP = 10
PAUSE_SECONDS = 0.03


def measure(jobs: int = 150) -> bool:
    """One job on an idle fleet, from submit to result, with an instant provider.

    The two systems take turns. Celery's caller blocks on the result stream, which spares its
    worker a result backend.
    """
    with Rig(MILL, Provider(0)) as mill, Rig(CELERY, Provider(0)) as celery:
        mill.start_worker()
        celery.start_worker()
        callers = {MILL.name: _through_jobmill(mill), CELERY.name: _through_celery(celery)}
        times: dict[str, list[float]] = {name: [] for name in callers}
        for text in ticket_texts(WARM_UP + jobs):
            for name, call in callers.items():
                time.sleep(PAUSE_SECONDS)
                started = time.perf_counter()
                call(text)
                times[name].append((time.perf_counter() - started) * 1000)
    medians = {name: median(own[WARM_UP:]) for name, own in times.items()}
    for name, own in times.items():
        slow = quantiles(own[WARM_UP:], n=20, method="inclusive")[-1]
        report.show(name, f"median {medians[name]:.1f} ms, 95th percentile {slow:.1f} ms")
    return report.at_most("over Celery's", medians[MILL.name] / medians[CELERY.name], 2)


def _through_jobmill(rig: Rig) -> Callable[[str], None]:
    client = rig.mill.client(model_name=MODEL)

    def call(text: str) -> None:
        if (result := client.summarize(text).wait(120)).status != "succeeded":
            raise RuntimeError(f"The job failed: {result.error}")

    return call


def _through_celery(rig: Rig) -> Callable[[str], None]:
    with patch.dict(os.environ, BENCH_REDIS_URL=rig.redis_url, OPENAI_API_KEY="unused"):
        from benchmarks.peers.on_celery import summarize
    position = "0"

    def call(text: str) -> None:
        nonlocal position
        summarize.delay("1", text)
        for _ in range(60):
            if found := rig.redis.xread({STREAM: position}, block=2000):
                position = found[0][1][-1][0]
                return
        raise RuntimeError("Celery gave no result.")

    return call


if __name__ == "__main__":
    report.run_alone(measure)
