"""How fast a file gets into the queue."""

from statistics import median

from benchmarks.harness import report
from benchmarks.harness.rig import CELERY, MILL, Rig, System
from benchmarks.harness.tickets import write_tickets

SHARES = [(MILL, 10), (CELERY, 1)]


def measure(tickets: int = 8000, repeats: int = 3) -> bool:
    """Submitting a file: `jobmill summarize --detach` against a loop of Celery's `delay()`.

    Start-up is taken out of both, as the time for a file of one ticket. Celery gets `tickets`,
    and jobmill ten times as many, so that each is timed for about as long.
    """
    rates: dict[str, list[float]] = {system.name: [] for system, _ in SHARES}
    for _ in range(repeats):
        for system, share in SHARES:
            rates[system.name].append(_rate(system, tickets * share))
    for name, runs in rates.items():
        report.show(name, f"{report.spread(runs)} tickets a second")
    ratio = median(rates[MILL.name]) / median(rates[CELERY.name])
    return report.at_least("against Celery", ratio, 8)


def _rate(system: System, tickets: int) -> float:
    with Rig(system) as rig:
        # The quicker of two, since the first may have to fill the disk's cache.
        start_up = min(rig.submit(write_tickets(rig.folder, 1, first)).seconds for first in (0, 1))
        return tickets / rig.submit(write_tickets(rig.folder, tickets, 2)).seconds_after(start_up)


if __name__ == "__main__":
    report.run_alone(measure)
