"""A large file through the Batch API stand-in, with an expired batch and killed workers.

    python -m benchmarks.provider_batch [TICKETS]

Workers are killed just after an upload, a create and a download, and while jobs are committing.
"""

import json
import re
import sys
import tempfile
import time

from jobmill.store.jobs import batches
from tests.support.batch_api import BatchProvider
from tests.support.mill import Mill, tickets

WORKERS = 2
KILLS_WHILE_COMMITTING = (0.1, 0.5, 0.8)


def main(count: int = 120_000) -> int:
    provider = BatchProvider()
    provider.reply = lambda call: json.dumps({"summary": [re.search(r"\w+ \d+", call.text)[0]]})
    fates = ["expired"]
    provider.fate = lambda batch: fates.pop() if fates else "completed"
    env = {"JOBMILL_PROVIDER_BATCH_POLL_SECONDS": 1, "MODEL_NAME": "gpt-5.4-mini"}
    env["JOBMILL_TOPIC_ENTRIES"] = 2 * count  # Untrimmed, so that every event can be checked.
    with tempfile.TemporaryDirectory() as folder, Mill(folder, provider=provider, **env) as mill:
        started = time.monotonic()
        _run_with_kills(mill, count)
        seconds = time.monotonic() - started
        rows = mill.read_lines("out.jsonl")
        mill.assert_exactly_once(rows[0]["batch_id"], count)
        memory = mill.redis.client.info("memory")["used_memory_peak"]
        usage = batches.read_status(mill.store, rows[0]["batch_id"]).usage
        killed = sum(worker.poll() is not None for worker in mill.workers)

    wrong = sum(row["summary"] != [f"Ticket {n}"] for n, row in enumerate(rows))
    repeats = provider.billed.total() - count
    billed = provider.billed_tokens["input"], provider.billed_tokens["output"]
    is_counted = (usage.input_tokens, usage.output_tokens) == billed
    files = [f"{b.request_counts.total:,} {b.status}" for b in provider.batches.values()]
    print(f"{len(rows):,} results, {wrong} wrong, one event and one archived record each")
    print(f"Provider batches: {', '.join(files)}")
    print(
        f"Workers killed: {killed}. Rows billed twice: {repeats}. Files left: {len(provider.files)}"
    )
    print(f"Tokens {'equal' if is_counted else 'differ from'} the provider's count")
    print(f"{seconds:.0f} s. Redis peaked at {memory / 1e6:.0f} MB")
    return 1 if wrong or repeats or provider.files or provider.calls or not is_counted else 0


def _run_with_kills(mill: Mill, count: int) -> None:
    def kill_all():
        for worker in list(mill.workers):
            worker.kill()

    def kill_once_after(call):
        mill.provider.after[call] = lambda: mill.provider.after.pop(call) and kill_all()

    for call in ("upload", "create", "download"):
        kill_once_after(call)
    name = mill.write("tickets.jsonl", tickets(count))
    with (mill.folder / "command.log").open("w") as log:
        command = mill.start(
            "summarize", name, "--provider-batch", "--out", "out.jsonl", stderr=log
        )
    marks = [share * count for share in KILLS_WHILE_COMMITTING]
    while command.poll() is None:
        alive = [worker for worker in mill.workers if worker.poll() is None]
        for _ in range(WORKERS - len(alive)):
            mill.start_worker(wait=False)
        for batch_id in batches.newest_batches(mill.store, 0, 100):
            status = batches.read_status(mill.store, batch_id)
            if alive and marks and status.running and status.counts.ended >= marks[0]:
                del marks[0]
                alive[0].kill()
        time.sleep(0.2)
    assert command.returncode == 0, (mill.folder / "command.log").read_text()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
