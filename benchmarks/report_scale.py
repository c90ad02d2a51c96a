"""Whether a report's time and memory hold from a large file to one ten times its size."""

import json
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from random import Random

from benchmarks.against import checkout
from benchmarks.harness import report
from benchmarks.harness.provider import Provider
from benchmarks.harness.rig import MILL, ROOT, Rig
from benchmarks.harness.tickets import ticket_texts

MOST_MB = 1000
TICKETS_A_PHRASE = 50
MONDAY, WEEKS = date(2026, 3, 2), 4

_THINGS = "parcel", "refund", "password", "invoice", "coupon", "card", "app", "address", "battery"
_FAULTS = "late", "missing", "rejected", "wrong", "expired", "duplicated", "blocked", "broken"


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: dict[str, float]
    peak_mb: dict[str, float]


def measure(tickets: int = 1_000_000, other: str = "") -> bool:
    """Report scale: `jobmill report --series --by` on a file, and on a tenth of it.

    The provider answers in about 20 ms. One ticket in 50 brings a phrase that has to be embedded.
    With `other`, a checkout's folder or a git revision, it compares CPU time with that instead.
    That runs on this environment's packages, so 22067d7 needs `pip install webencodings` first.
    """
    if other:
        with checkout(other) as folder:
            theirs, ours = (_run(tickets, root).cpu_seconds for root in (folder, ROOT))
        for name in ours:
            report.show(f"{name}'s CPU", f"{ours[name]:.1f} s against {theirs[name]:.1f} s")
        ratio = sum(ours.values()) / sum(theirs.values())
        return report.at_most(f"CPU over {other[-24:]}'s", ratio, 1.2)
    runs = {size: _run(size) for size in (tickets // 10, tickets)}
    for size, run in runs.items():
        cpu = ", ".join(f"{name} {s / size * 1000:.2f}" for name, s in run.cpu_seconds.items())
        peaks = ", ".join(f"{name} {peak:,.0f}" for name, peak in run.peak_mb.items())
        report.show(f"{size:,} tickets", f"{run.seconds:.0f} s; ms of CPU a ticket: {cpu}")
        report.show("", f"MB at most: {peaks}")
    small, large = runs.values()
    cpu_ratio = sum(large.cpu_seconds.values()) / sum(small.cpu_seconds.values())
    met = [
        report.at_most("time, large over small", large.seconds / small.seconds, 12),
        report.at_most("CPU time, large over small", cpu_ratio, 12),
    ]
    met += [
        report.at_most(f"{n}'s memory", round(mb), MOST_MB, " MB")
        for n, mb in large.peak_mb.items()
    ]
    return all(met)


def _run(tickets: int, root: Path = ROOT) -> Run:
    with Rig(MILL, Provider(0.02), PYTHONPATH=root) as rig:
        rig.start_worker()
        rig.await_workers()
        with (file := rig.folder / "tickets.jsonl").open("w") as lines:
            lines.writelines(json.dumps(row) + "\n" for row in _rows(tickets))
        before = _ended_children_cpu_seconds()
        done = rig.jobmill("report", file, "--series", "weekly", "--by", "product", "--json")
        if (counted := sum(p["tickets"] for p in json.loads(done.stdout)["history"])) != tickets:
            raise RuntimeError(f"The report has {counted:,} of {tickets:,} tickets.")
        cpu = {
            "command": _ended_children_cpu_seconds() - before,
            "worker": rig.worker_cpu_seconds(),
        }
        redis_mb = rig.redis.info("memory")["used_memory_peak"] / 1e6
        return Run(
            done.seconds,
            cpu | {"Redis": rig.redis_cpu_seconds()},
            {"command": done.peak_mb, "worker": rig.peak_worker_mb, "Redis": redis_mb},
        )


def _rows(count: int) -> Iterator[dict[str, object]]:
    random, problems = Random(0), list(product(_THINGS, _FAULTS))
    for number, text in enumerate(ticket_texts(count)):
        variant, problem = divmod(random.randrange(count // TICKETS_A_PHRASE), len(problems))
        yield {
            "id": number,
            "text": "[{} is {} at branch {}] {}".format(*problems[problem], variant, text),
            "created_at": f"{MONDAY + timedelta(number * 7 * WEEKS // count)}T09:{number % 60:02}Z",
            "product": random.choice(["Kitchen", "Lighting", "Furniture"]),
        }


def _ended_children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    report.run_alone(measure)
