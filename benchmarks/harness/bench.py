"""A worker, a server and a client on one Redis, and the CPU time that they all spend on a task."""

import gc
import json
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from aiohttp import web

from benchmarks.harness.provider_server import COMPLETION, LINES
from jobmill.store.events import topic
from tests.http.serving import Server
from tests.support.desks import Zendesk
from tests.support.mill import Mill
from tests.support.provider import Call, Provider
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
PROBLEMS = "parcel is late", "charged twice", "cannot sign in", "box was crushed", "wrong size"
DESKS = [f"zendesk://desk{number}" for number in range(16)]
"""Each is read only once, since a desk's second reading is of its changes."""


@dataclass(frozen=True)
class Timing:
    wall: float
    by_process: Counter[str]

    @property
    def cpu(self) -> float:
        return sum(self.by_process.values())


class Bench:
    """The provider, the help desk and the webhooks' receiver are stand-ins, and aren't timed."""

    def __init__(self, mill: Mill, desk: Zendesk) -> None:
        self.mill, self.desk, self.folder = mill, desk, mill.folder
        self.unread_desks, self.delivered = iter(DESKS), 0
        self._numbers = count(1)
        mill.provider.reply = _reply
        self._worker = mill.start_worker(wait=False)
        self.server = Server(mill)
        mill.await_worker(self._worker)
        self.client = mill.client(data_dir=mill.folder / ".jobmill")

    def unused(self) -> int:
        """A number from which on tickets are new to the cache."""
        return next(self._numbers) * 100_000

    def command(self, *words: object) -> str:
        return self.mill.run(*words).stdout

    def upload(self, route: str, path: Path, **fields: Any) -> Any:
        with path.open("rb") as file:
            return self.server.post(route, files={"file": file}, data=fields).raise_for_status()

    def post(self, route: str, **body: Any) -> Any:
        return self.server.post(route, json=body).raise_for_status().json()

    def timed(self, task: Callable[[], object]) -> Timing:
        """The CPU time runs on until the archive has the task's results."""
        self._settle()
        gc.freeze()  # Or a collection of all that the benchmark holds may fall to this task.
        before = self._others_cpu()
        own, started = self._own_cpu(), time.perf_counter()
        task()
        wall, own = time.perf_counter() - started, self._own_cpu() - own
        self._settle()
        spent = self._others_cpu()
        spent.subtract(before)
        spent["caller"] += own
        return Timing(wall, spent)

    def _settle(self) -> None:
        eventually(lambda: topic.archive_lag(self.mill.store)[0] == 0, what="the archive")
        self.mill.provider.calls.clear()

    def _own_cpu(self) -> float:
        async def of_its_thread() -> float:
            return time.thread_time()

        stand_ins = self.mill.provider, self.desk
        return time.process_time() - sum(it._run(of_its_thread()) for it in stand_ins)

    def _others_cpu(self) -> Counter[str]:
        processes = {"worker": self._worker, "server": self.server.process}
        processes["Redis"] = self.mill.redis.process
        spent = Counter({name: _tree_cpu(it.pid) for name, it in processes.items()})
        spent["caller"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return spent


@contextmanager
def open_bench(*, webhooks: bool = False) -> Iterator[Bench]:
    async def receive(request: web.Request) -> web.Response:
        await request.read()
        bench.delivered += 1
        return web.Response()

    provider = Provider([web.post("/v1/hook", receive)])
    with tempfile.TemporaryDirectory() as folder, closing(Zendesk()) as desk:
        plugins = ROOT / "examples/label.py", ROOT / "benchmarks/harness/looker.py"
        env = desk.env | {
            "JOBMILL_SOURCES": ",".join(DESKS),
            "JOBMILL_PLUGINS": ",".join(map(os.fspath, plugins)),
            "JOBMILL_CONCURRENCY": 200,
            "JOBMILL_WEBHOOK_URLS": f"{provider.url}/hook" if webhooks else None,
            "JOBMILL_WEBHOOK_SECRET": "whsec_" + "A" * 32 if webhooks else None,
        }
        with Mill(folder, provider=provider, **env) as mill:
            bench = Bench(mill, desk)
            with closing(bench.server):
                yield bench


def _tree_cpu(pid: int) -> float:
    """With its children, dead or alive. Linux gives each process a clock finer than its ticks."""
    root, seconds = psutil.Process(pid), 0.0
    for process in root, *root.children(recursive=True):
        with suppress(OSError, psutil.Error):
            times = process.cpu_times()
            seconds += time.clock_gettime(~process.pid << 3 | 2)
            seconds += times.children_user + times.children_system
    return seconds


def _reply(call: Call) -> web.Response:
    """A task that starts with `Run:` is an agent's code, and one with `Say:` the answer."""
    _, is_code, code = call.text.rpartition("Run: ")
    if is_code:
        text = f"<code>\n{code.splitlines()[0]}\n</code>"
    elif call.text.startswith("Say: "):
        text = call.text.split()[1]
    elif call.text.startswith("Which team"):
        text = '{"team": "billing"}'
    else:
        order = call.text.partition("order ")[2][:8].encode()
        reply: dict[str, Any] = {
            "summary": [(it.encode() % {b"order": order}).decode() for it in LINES]
        }
        if "urgency" in call.messages[0]["content"]:
            reply |= {"sentiment": "negative", "urgency": 3, "resolved": True}
        if "problem_phrase" in call.messages[0]["content"]:
            reply["problem_phrase"] = PROBLEMS[sum(order) % len(PROBLEMS)]
        text = json.dumps(reply)
    parts = {b"call": 1, b"read": 300, b"written": 60, b"total": 360}
    body = COMPLETION % (parts | {b"content": json.dumps(text).encode()})
    return web.Response(body=body, content_type="application/json")
