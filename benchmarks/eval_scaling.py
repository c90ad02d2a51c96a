"""How much faster 4 workers finish GSM8K than 1, when the provider's latency is the bottleneck.

    python -m benchmarks.eval_scaling path/to/gsm8k/test.jsonl

Each run has its own Redis, syncing every write, and is timed from reading the suite to the report.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

from tests.support.mill import SHARED_DATA, Mill
from tests.support.redis_server import RedisServer

AIM = 3.5
FLEETS = (1, 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?", default=SHARED_DATA / "gsm8k/test.jsonl")
    parser.add_argument("--latency", type=float, default=2.0, help="seconds for each call")
    parser.add_argument("--concurrency", type=int, default=16, help="calls in flight per worker")
    parser.add_argument("--target", choices=["model", "agent"], default="model")
    arguments = parser.parse_args()
    if not arguments.data.is_file():
        parser.error(f"{arguments.data} is absent. Name test.jsonl of openai/grade-school-math.")

    print(
        f"Target {arguments.target}, {arguments.latency:g} s a call, "
        f"{arguments.concurrency} in flight per worker"
    )
    one, four = (measure(workers, arguments) for workers in FLEETS)
    print(f"4 workers are {one / four:.2f} times as fast as 1 (aim {AIM})")
    return 0 if one / four >= AIM else 1


def measure(workers: int, arguments: argparse.Namespace) -> float:
    rows = [json.loads(line) for line in arguments.data.read_bytes().splitlines()]
    solutions = {row["question"]: row["answer"] for row in rows}
    most_in_flight = 0

    async def solve(call):
        nonlocal most_in_flight
        most_in_flight = max(most_in_flight, mill.provider.in_flight)
        await asyncio.sleep(arguments.latency)
        solution = solutions[call.text]
        is_agent = arguments.target == "agent"
        return f"<code>final_answer({solution!r})</code>" if is_agent else solution

    with (
        tempfile.TemporaryDirectory() as folder,
        Mill(folder, redis=RedisServer(fsync="always")) as mill,
    ):
        mill.provider.reply = solve
        mill.start_workers(workers, JOBMILL_CONCURRENCY=arguments.concurrency)
        client, options = mill.client(), {"target": arguments.target, "scorer": "number"}
        # A worker loads its libraries and opens its connections at its first calls.
        client.eval(rows[: 2 * workers * arguments.concurrency], **options).wait()
        mill.provider.calls.clear()

        started = time.perf_counter()
        report = client.eval(arguments.data, **options).report()
        seconds = time.perf_counter() - started

        assert report.counts.passed == len(mill.provider.calls) == len(rows), report.counts
        assert most_in_flight <= workers * arguments.concurrency
        mill.assert_exactly_once(report.batch_id, len(rows))
    print(f"{workers} x: {len(rows):,} cases in {seconds:.1f} s, {most_in_flight} calls at once")
    return seconds


if __name__ == "__main__":
    sys.exit(main())
