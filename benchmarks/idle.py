"""What a worker costs while it has nothing to do."""

import time

from benchmarks.harness import report
from benchmarks.harness.rig import MILL, Rig
from benchmarks.harness.tickets import write_tickets

SETTLE_SECONDS = 2


def measure(seconds: float = 10) -> bool:
    """An idle worker, after one small batch."""
    with Rig(MILL) as rig:
        rig.start_worker()
        rig.jobmill("summarize", write_tickets(rig.folder, 100), "--out", "summaries.jsonl")
        time.sleep(SETTLE_SECONDS)
        worker, redis = rig.worker_cpu_seconds(), rig.redis_cpu_seconds()
        time.sleep(seconds)
        worker, redis = rig.worker_cpu_seconds() - worker, rig.redis_cpu_seconds() - redis
        report.show("worker's memory", f"{rig.peak_worker_mb:.0f} MB")
    report.show("Redis's share of a core", f"{redis / seconds:.2%}")
    return report.at_most("worker's share of a core", worker / seconds * 100, 1, "%")


if __name__ == "__main__":
    report.run_alone(measure)
