"""Runs jobmill beside its peers, and prints each figure with its target.

One measure runs alone as `python -m benchmarks.NAME`. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import time

from benchmarks import (
    backlog,
    ceiling,
    concurrency,
    features,
    file_to_file,
    idle,
    latency,
    levels,
    lua_calls,
    rate_limit,
    redis_memory,
    scale,
    slots,
    start_up,
    submit,
    throughput,
    turn_cost,
    waiting_turns,
)
from benchmarks.harness import report

MILLION = 1_000_000


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--million", action="store_true", help="add the runs of 1,000,000 tickets, which are slow"
    )
    million = parser.parse_args().million
    started = time.monotonic()
    report.show_hardware()
    measures = (throughput, submit, slots, latency, idle, redis_memory, rate_limit)
    measures += (turn_cost, waiting_turns, start_up, file_to_file, ceiling, levels, concurrency)
    met = {module: report.run(module.measure) for module in (*measures, features)}
    met[lua_calls] = report.run(lua_calls.measure, **{"jobs": MILLION} if million else {})
    if million:
        met[scale] = report.run(scale.measure, tickets=MILLION)
        met[backlog] = report.run(backlog.measure, tickets=MILLION)
    missed = ", ".join(module.__name__ for module, is_met in met.items() if not is_met)
    verdict = f"Targets were missed in {missed}." if missed else "Every target was met."
    print(f"\n{verdict} It took {(time.monotonic() - started) / 60:.1f} minutes.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
