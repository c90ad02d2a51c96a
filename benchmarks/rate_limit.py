"""How close a fleet runs to the provider's limit, and how often it oversteps it."""

from benchmarks.harness import report
from benchmarks.harness.provider import Provider
from benchmarks.harness.rig import MILL, Rig
from benchmarks.harness.tickets import write_tickets

WORKERS = 3
# A call uses about 500 tokens, so either limit allows about 50 a second.
LIMITS = [("requests", 3000, "JOBMILL_RPM"), ("tokens", 1_500_000, "JOBMILL_TPM")]
SET_TARGETS = (95, 1)
LEARNED_TARGETS = (85, 5)


def measure(tickets: int = 900) -> bool:
    """Rate limits: 3 workers, and a provider that enforces a minute's limit each second.

    It counts from the fleet's first call to its last, so learning the limit is included.
    """
    met = []
    for unit, limit, variable in LIMITS:
        report.show(f"{limit:,} {unit} a minute, {variable} set", "")
        met.append(_run(tickets, unit, limit, {variable: limit}, SET_TARGETS))
        report.show(f"{limit:,} {unit} a minute, learned", "")
        met.append(_run(tickets, unit, limit, {}, LEARNED_TARGETS))
    return all(met)


def _run(
    tickets: int, unit: str, limit: int, env: dict[str, int], targets: tuple[int, int]
) -> bool:
    with Rig(MILL, Provider(limit=(unit, limit)), **env) as rig:
        for _ in range(WORKERS):
            rig.start_worker()
        rig.await_workers()
        batch = rig.mill.client().batch(rig.submit(write_tickets(rig.folder, tickets)).stdout)
        rig.await_results(tickets + 1)
        stats, counts = rig.provider.stats(), batch.status().counts
    used = stats.tokens if unit == "tokens" else stats.accepted
    # The span between n calls holds n - 1 gaps.
    per_minute = used * (1 - 1 / stats.accepted) / stats.calling_seconds * 60
    refused = stats.throttled / (stats.throttled + stats.accepted)
    met = [
        report.at_least("  share of the limit", per_minute / limit * 100, targets[0], "%"),
        report.at_most("  calls answered with 429", refused * 100, targets[1], "%"),
        report.at_most("  jobs that didn't succeed", counts.total - counts.succeeded, 0, ""),
    ]
    return all(met)


if __name__ == "__main__":
    report.run_alone(measure)
