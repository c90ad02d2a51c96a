"""One system under test, with a Redis, a provider and a folder of its own."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.harness.provider import Provider
from benchmarks.peers.job import IN_FLIGHT, MODEL, STREAM
from benchmarks.peers.lean import TASKS_AT_ONCE
from tests.support.mill import JOBMILL, Mill, keys
from tests.support.redis_server import RedisServer

ROOT = Path(__file__).parents[2]
POLL_SECONDS = 0.1
STALL_SECONDS = 120


@dataclass(frozen=True, eq=False)
class System:
    name: str
    worker: Sequence[str]
    submit: Sequence[str]
    """Followed by a file of tickets."""
    stream: str = STREAM
    fsync: str = "everysec"


def _python(module_and_arguments: str) -> list[str]:
    return [sys.executable, "-m", *module_and_arguments.split()]


def _celery(name: str, module: str, threads: int) -> System:
    worker = (
        f"celery -A benchmarks.peers.{module} worker --pool threads --concurrency {threads} "
        "--without-gossip --without-mingle --without-heartbeat --loglevel warning"
    )
    return System(name, _python(worker), _python(f"benchmarks.peers.{module}"))


def _taskiq(name: str, module: str, tasks: int) -> System:
    worker = (
        f"taskiq worker benchmarks.peers.{module}:broker --workers 1 "
        f"--max-async-tasks {tasks} --log-level WARNING"
    )
    return System(name, _python(worker), _python(f"benchmarks.peers.{module}"))


MILL = System("jobmill", [*JOBMILL, "worker"], [*JOBMILL, "summarize", "--detach"], keys.TOPIC)
CELERY = _celery("Celery", "on_celery", IN_FLIGHT)
TUNED_CELERY = _celery("Celery, tuned", "on_celery_tuned", TASKS_AT_ONCE)
TASKIQ = _taskiq("taskiq", "on_taskiq", IN_FLIGHT)
TUNED_TASKIQ = _taskiq("taskiq, tuned", "on_taskiq_tuned", TASKS_AT_ONCE)
DRAMATIQ = System(
    "Dramatiq",
    _python(f"dramatiq benchmarks.peers.on_dramatiq --processes 1 --threads {IN_FLIGHT}"),
    _python("benchmarks.peers.on_dramatiq"),
)
FLOOR = System("bare aiohttp", _python("benchmarks.peers.floor"), _python("benchmarks.peers.floor"))


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: float
    stdout: str

    def seconds_after(self, start_up: float) -> float:
        if self.seconds <= start_up:
            raise RuntimeError("The run was too short to tell from start-up. Raise --tickets.")
        return self.seconds - start_up


class Rig:
    """Keyword arguments are environment variables. It closes the provider that it is given."""

    def __init__(self, system: System, provider: Provider | None = None, **env: object) -> None:
        self.system = system
        self.provider = provider or Provider()
        self._stack = ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        port = _free_port()
        server = RedisServer("--port", str(port), "--bind", "127.0.0.1", fsync=system.fsync)
        self.redis_url = server.url = f"redis://127.0.0.1:{port}/0"
        self.redis: Any = server.client
        settings = {
            "MODEL_NAME": MODEL,
            "JOBMILL_CONCURRENCY": IN_FLIGHT,
            "JOBMILL_BACKOFF_SECONDS": None,
            "BENCH_REDIS_URL": self.redis_url,
            "PYTHONPATH": ROOT,
        }
        self.mill = Mill(self.folder, redis=server, provider=self.provider, **settings | env)
        self._stack.enter_context(self.mill)
        self._workers: dict[subprocess.Popen[str], Path] = {}
        self.peak_worker_mb = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            for worker in self._workers:
                # The peers fork, and a child would outlive its parent.
                with suppress(psutil.NoSuchProcess):
                    for process in _family(worker.pid):
                        process.kill()

    def start_worker(self) -> None:
        log = self.folder / f"worker-{len(self._workers)}.log"
        with log.open("w") as output:
            worker = self.mill.start(command=self.system.worker, stdout=output, stderr=output)
        self._workers[worker] = log

    @property
    def worker_pids(self) -> list[int]:
        return [worker.pid for worker in self._workers]

    def await_workers(self) -> None:
        """For jobmill only."""
        self.wait_for(lambda: all('"ready"' in log.read_text() for log in self._workers.values()))

    def stop_workers(self) -> None:
        while self._workers:
            worker, _ = self._workers.popitem()
            worker.terminate()
            worker.wait(STALL_SECONDS)

    def submit(self, tickets: Path) -> Finished:
        return self.run([*self.system.submit, tickets])

    def jobmill(self, *arguments: object) -> Finished:
        return self.run([*JOBMILL, *arguments])

    def results(self) -> int:
        """How many entries the result stream has ever had."""
        if not self.redis.exists(self.system.stream):
            return 0
        return int(self.redis.xinfo_stream(self.system.stream)["entries-added"])

    def await_results(self, count: int) -> None:
        while (so_far := self.results()) < count:
            self.wait_for(lambda: self.results() > so_far)

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Looks seldom, so as not to add to Redis's CPU time."""
        deadline = time.monotonic() + STALL_SECONDS
        while True:
            self._watch_workers()
            time.sleep(POLL_SECONDS)
            if condition():
                return
            if time.monotonic() > deadline:
                logs = "\n".join(log.read_text()[-2000:] for log in self._workers.values())
                raise RuntimeError(f"{self.system.name} stalled for {STALL_SECONDS} s.\n{logs}")

    def worker_cpu_seconds(self) -> float:
        processes = (process for worker in self._workers for process in _family(worker.pid))
        return float(sum(sum(process.cpu_times()[:4]) for process in processes))

    def stored_bytes(self) -> int:
        """Redis's memory, without its clients' and its file's buffers, which come and go."""
        memory = self.redis.info("memory")
        buffers = memory["mem_clients_normal"] + memory["mem_not_counted_for_evict"]
        return int(memory["used_memory"] - buffers)

    def redis_cpu_seconds(self) -> float:
        used = self.redis.info("cpu")
        names = ("sys", "user", "sys_children", "user_children")
        return float(sum(used[f"used_cpu_{name}"] for name in names))

    def run(self, command: Sequence[object]) -> Finished:
        stdout, stderr = self.folder / "stdout", self.folder / "stderr"
        started, peak = time.monotonic(), 0.0
        with stdout.open("w") as output, stderr.open("w") as errors:
            process = self.mill.start(*command, command=[], stdout=output, stderr=errors)
        results, worked, deadline = 0, 0.0, started + 5 * STALL_SECONDS
        while process.poll() is None:
            peak = max(peak, _resident_mb(process.pid))
            self._watch_workers()
            if time.monotonic() > deadline:
                # A large report has no result for minutes, while a worker finds its topics.
                before, worked = worked, self.worker_cpu_seconds()
                if results == (results := self.results()) and worked - before < STALL_SECONDS / 20:
                    raise RuntimeError(f"{command} stalled.\n{stderr.read_text()[-2000:]}")
                deadline += STALL_SECONDS
            time.sleep(0.02)
        if process.returncode:
            raise RuntimeError(f"{command} failed.\n{stderr.read_text()[-2000:]}")
        return Finished(time.monotonic() - started, peak, stdout.read_text().strip())

    def _watch_workers(self) -> None:
        for worker, log in self._workers.items():
            if worker.poll() is not None:
                raise RuntimeError(f"{self.system.name}'s worker died.\n{log.read_text()[-2000:]}")
            self.peak_worker_mb = max(self.peak_worker_mb, _resident_mb(worker.pid))


def _family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def _resident_mb(pid: int) -> float:
    try:
        return float(psutil.Process(pid).memory_info().rss / 1e6)
    except psutil.NoSuchProcess:
        return 0


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
