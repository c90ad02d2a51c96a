"""Tickets a second, and the CPU that each costs the worker and Redis, beside the peers."""

import time
from dataclasses import dataclass, replace
from statistics import median

from benchmarks.harness import report
from benchmarks.harness.rig import CELERY, DRAMATIQ, FLOOR, MILL, TASKIQ, Rig
from benchmarks.harness.tickets import write_tickets
from benchmarks.peers.job import IN_FLIGHT

MILL_ALWAYS = replace(MILL, name="jobmill, appendfsync always", fsync="always")
# A faster system gets more of the same tickets, so that each is timed for about as long.
SHARES = [(MILL, 6), (MILL_ALWAYS, 6), (CELERY, 1), (DRAMATIQ, 1), (TASKIQ, 2), (FLOOR, 6)]
TARGETS = {CELERY.name: 3, DRAMATIQ.name: 3, TASKIQ.name: 1.3}


@dataclass(frozen=True)
class Run:
    per_second: float
    worker_ms: float
    redis_ms: float
    provider_ms: float


def measure(tickets: int = 1500, repeats: int = 3) -> bool:
    """Throughput: one worker process, 500 calls in flight, latency round 200 ms.

    The queue is filled first, and the clock runs between a warm-up and the queue's end.
    Redis's CPU includes submitting. `tickets` is the slowest system's share.
    """
    runs: dict[str, list[Run]] = {system.name: [] for system, _ in SHARES}
    for _ in range(repeats):
        for system, share in SHARES:
            with Rig(system) as rig:
                runs[system.name].append(time_steady_state(rig, tickets * share))

    report.show("", f"{'tickets/s':<26}{'worker CPU ms':<22}{'Redis CPU ms':<25}provider CPU ms")
    rate, worker, redis = {}, {}, {}
    for name, own in runs.items():
        rates, workers = [run.per_second for run in own], [run.worker_ms for run in own]
        redises, providers = [run.redis_ms for run in own], [run.provider_ms for run in own]
        rate[name], worker[name], redis[name] = median(rates), median(workers), median(redises)
        columns = f"{report.spread(rates):<26}{report.spread(workers, 2):<22}"
        report.show(name, f"{columns}{report.spread(redises, 3):<25}{median(providers):.3f}")

    met, ours = [], MILL.name
    for peer, target in TARGETS.items():
        met += [
            report.at_least(f"tickets a second, against {peer}", rate[ours] / rate[peer], target),
            report.at_least(f"worker CPU, against {peer}", worker[peer] / worker[ours], target),
        ]
    met.append(report.at_most("Redis CPU, over Celery's", redis[ours] / redis[CELERY.name], 1))
    report.show("one core of Redis can carry", f"{1000 / redis[ours]:,.0f} tickets a second")
    return all(met)


def time_steady_state(rig: Rig, tickets: int) -> Run:
    warm_up, total = IN_FLIGHT, tickets + 3 * IN_FLIGHT
    idle_redis = rig.redis_cpu_seconds()
    rig.submit(write_tickets(rig.folder, total))
    submitting = (rig.redis_cpu_seconds() - idle_redis) / total

    def counters() -> tuple[float, ...]:
        own = rig.results(), time.monotonic(), rig.worker_cpu_seconds(), rig.redis_cpu_seconds()
        return *own, rig.provider.stats().cpu_seconds

    rig.start_worker()
    rig.await_results(warm_up)
    before = counters()
    rig.await_results(warm_up + tickets)
    done, seconds, worker, redis, provider = (
        end - start for start, end in zip(before, counters(), strict=True)
    )
    _check_work(rig)
    each = 1000 / done
    return Run(done / seconds, worker * each, redis * each + submitting * 1000, provider * each)


def _check_work(rig: Rig) -> None:
    """A result that is no summary, or that cost no call, would flatter its system."""
    results, latest = rig.results(), rig.redis.xrevrange(rig.system.stream, count=100)
    summaries = sum("was charged twice" in str(fields) for _, fields in latest)
    if summaries < len(latest) - 1 or rig.provider.stats().answered < results - 1:
        raise RuntimeError(f"{rig.system.name} left tickets unsummarized: {latest[0]}")


if __name__ == "__main__":
    report.run_alone(measure)
