"""What a turn costs as its session grows, and how soon it follows the turn before.

python -m benchmarks.sessions

One session takes 500 turns in rounds of 50. After each round a plain Celery worker on the same
Redis takes 50 tasks, one at a time. Both delays run from just before the message is sent to Redis
(the commit, or `delay()`) to the first line of the next job, on the monotonic clock.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import session_probes
from jobmill.llm.chat import PROBE
from jobmill.store import fleet
from tests.sessions.fakes import answer, new_input, summary_reply
from tests.support.mill import Mill
from tests.support.waiting import eventually

ROUNDS, ROUND = 10, 50
PROBES = [sys.executable, "-m", "benchmarks.session_probes"]
WORDS = ["refund", "login", "parcel", "invoice", "delayed", "fixed", "customers", "outage", "환불"]


def main() -> bool:
    chance = random.Random(1)

    def words(fewest: int, most: int) -> str:
        return " ".join(chance.choices(WORDS, k=chance.randint(fewest, most)))

    def reply(call):
        lines = [words(8, 20) for _ in range(3)]
        return answer({"summary": lines}) if new_input(call) else summary_reply(*lines)

    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder, Mill(folder, PYTHONPATH=root) as mill:
        mill.provider.reply = reply
        for which in ("jobmill", "plain"):
            log = (mill.folder / f"{which}.log").open("w")
            mill.start(which, command=PROBES, stdout=log, stderr=log)
        eventually(lambda: fleet.live_workers(mill.store), what="the worker")
        plain = session_probes.plain_task(mill.redis.url)
        costs, sent = [], []
        for _ in range(ROUNDS):
            costs.append(_take_turns(mill, [words(20, 200) for _ in range(ROUND)]))
            for _ in range(ROUND):
                sent.append(time.monotonic())
                plain.delay()
                eventually(lambda: len(_times(mill, "plain")) == len(sent), what="plain Celery")
        # A prompt of about a usual context's size is sent again, padded, to see if it was cut.
        calls = [c for c in mill.provider.calls if c.body["max_tokens"] > PROBE.max_output_tokens]
        prompts = [len(call.prompt) for call in calls if new_input(call)]
        commits, starts = _times(mill, "commit"), _times(mill, "start")
        assert len(prompts) == len(commits) == len(starts) == ROUNDS * ROUND
        # A round's first turn follows no commit, and its first task may find a cold worker.
        counted = [n for n in range(len(starts)) if n % ROUND]
        gaps = [starts[n] - commits[n - 1] for n in counted]
        picked = _times(mill, "plain")
        pickups = [picked[n] - sent[n] for n in counted]

    early = max(prompts[:ROUND])
    print(f"{'':58}{'measured':>10}{'against':>10}{'ratio':>7}{'limit':>7}")
    verdicts = [
        _row("Prompt characters: turn 500, most in turns 1-50", prompts[-1], early, 1.2),
        _row("Prompt characters: most in turns 51-500, in 1-50", max(prompts[ROUND:]), early, 1.2),
        *(
            _row(
                f"Redis {name} a turn: turns 451-500, 51-100", costs[-1][name], costs[1][name], top
            )
            for name, top in (("commands", 1.2), ("bytes", 1.2), ("script microseconds", None))
        ),
        *(
            _row(f"Commit to next start, plain pickup: {name} ms", of(gaps), of(pickups), top)
            for name, of, top in (("median", _median_ms, 3), ("p95", _p95_ms, None))
        ),
    ]
    return all(verdicts)


def _take_turns(mill: Mill, notes: list[str]) -> dict[str, float]:
    """Returns all that Redis did meanwhile, for each turn: submitting and archiving included."""
    client, before = mill.client(), _redis_totals(mill)
    mill.provider.hold()
    runs = [client.run("weekly", text) for text in notes]
    mill.provider.release()
    assert runs[-1].wait(300).status == "succeeded"
    mill.archived()
    return {name: (now - before[name]) / len(notes) for name, now in _redis_totals(mill).items()}


def _redis_totals(mill: Mill) -> dict[str, float]:
    stats, commands = mill.redis.client.info("stats"), mill.redis.client.info("commandstats")
    return {
        "commands": stats["total_commands_processed"],
        "bytes": stats["total_net_input_bytes"] + stats["total_net_output_bytes"],
        "script microseconds": commands.get("cmdstat_evalsha", {}).get("usec", 0),
    }


def _times(mill: Mill, name: str) -> list[float]:
    path = mill.folder / f"{name}.times"
    return [float(line) for line in path.read_text().split()] if path.exists() else []


def _median_ms(seconds: list[float]) -> float:
    return statistics.median(seconds) * 1000


def _p95_ms(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20)[-1] * 1000


def _row(label: str, measured: float, against: float, limit: float | None) -> bool:
    ratio = measured / against
    is_met = limit is None or ratio <= limit
    figures = f"{measured:10,.1f}{against:10,.1f}{ratio:7.2f}{limit or '':>7}"
    print(f"{label:58}{figures}{'' if is_met else '  MISSED'}")
    return is_met


if __name__ == "__main__":
    sys.exit(not main())
