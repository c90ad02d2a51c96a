"""Redis's memory while a very large batch waits."""

from benchmarks.harness import report
from benchmarks.harness.provider import Provider
from benchmarks.harness.rig import MILL, Rig
from benchmarks.harness.tickets import write_tickets
from jobmill.store.jobs import overflow

MOST_PEAK_MB = 500
SECONDS_A_CALL = 30


def measure(tickets: int = 1_000_000) -> bool:
    """Backlog: `summarize --detach`, with no `maxmemory` and a provider that is far too slow."""
    with Rig(MILL, Provider(SECONDS_A_CALL), JOBMILL_CONCURRENCY=8) as rig:
        rig.start_worker()
        rig.await_workers()
        producer = rig.submit(write_tickets(rig.folder, tickets))
        counts = rig.mill.client().batch(producer.stdout).status().counts
        peak_mb = rig.redis.info("memory")["used_memory_peak"] / 1e6
        files = (rig.mill.archive / overflow.FOLDER).glob("*")
        archive_mb = sum(file.stat().st_size for file in files) / 1e6
    report.show("tickets that wait", f"{counts.total - counts.ended:,} of {tickets:,}")
    report.show("the command", f"{producer.seconds:.0f} s, {producer.peak_mb:.0f} MB")
    report.show("in the archive", f"{archive_mb:,.0f} MB")
    is_small = report.at_most("Redis, at its peak", round(peak_mb), MOST_PEAK_MB, " MB")
    return is_small and counts.total == tickets


if __name__ == "__main__":
    report.run_alone(measure)
