"""What jobmill adds to a turn, and how much of that is the archive's note of each tool call."""

import asyncio
import time
import uuid
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.harness import report
from benchmarks.harness.rig import MILL, Rig
from tests.sessions.fakes import code
from tests.support.provider import Provider

PLUGIN = Path(__file__).with_name("harness") / "looker.py"
AGENTS = {"reader": "its tool is read-only", "looker": "its tool has effects"}
STEPS = 5
MODEL_MS = 200
WARM_UP_TURNS = 3
MOST_RATIO = 1.1


def measure(turns: int = 30) -> bool:
    """A five-step turn with four tool calls, on a Redis that syncs every write.

    Two agents take turns. They differ in whether their tool may change something, in which case
    each call waits for its note to be synced to the archive, here a local folder. A model that
    answers at once shows the bare cost.
    """
    _time_turns(0, turns * 3)
    ratio = _time_turns(MODEL_MS, turns) / (STEPS * MODEL_MS)
    return report.at_most("time of a turn, over its model's", ratio, MOST_RATIO)


def _time_turns(model_ms: int, turns: int) -> float:
    """Returns the median milliseconds of a turn whose tool has effects."""

    async def reply(call):
        await asyncio.sleep(model_ms / 1000)
        step = len(call.messages) // 2
        return code(f"order = look_up({step})\nprint(order)" if step < STEPS else "final_answer(1)")

    samples: dict[str, list[tuple[float, float]]] = {agent: [] for agent in AGENTS}
    with Rig(replace(MILL, fsync="always"), Provider(), JOBMILL_PLUGINS=PLUGIN) as rig:
        rig.provider.reply = reply
        rig.start_worker()
        rig.await_workers()
        client = rig.mill.client()
        for _ in range(WARM_UP_TURNS + turns):
            for agent, own in samples.items():
                cpu, started = rig.worker_cpu_seconds(), time.perf_counter()
                result = client.run(uuid.uuid4().hex, "Look them up.", agent=agent).wait(60)
                own.append((time.perf_counter() - started, rig.worker_cpu_seconds() - cpu))
                if [step["error"] for step in result.steps] != [None] * STEPS:
                    raise RuntimeError(f"The turn went wrong: {result}")
    milliseconds = {}
    for agent, own in samples.items():
        seconds, cpu = zip(*own[WARM_UP_TURNS:], strict=True)
        milliseconds[agent] = median(seconds) * 1000
        figures = (
            f"{milliseconds[agent]:.0f} ms, and {sum(cpu) / turns * 1000:.0f} ms of worker CPU"
        )
        report.show(f"{model_ms} ms a call, {AGENTS[agent]}", figures)
    return milliseconds["looker"]


if __name__ == "__main__":
    report.run_alone(measure)
