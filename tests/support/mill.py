"""A whole jobmill to test against: Redis, a provider, workers and commands, all private."""

import json
import os
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

import jobmill
from jobmill.cli import main
from jobmill.store import fleet
from jobmill.store.connection import Store
from jobmill.store.events import topic
from jobmill.store.keys import Keys
from tests.support.forking import Forked
from tests.support.provider import Provider
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

keys = Keys()
"""The default team's."""

JOBMILL = [sys.executable, "-P", "-m", "jobmill"]
SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
SETTING_PREFIXES = ("JOBMILL_", "OPENAI_", "MODEL_NAME", "OTEL_", "TRACEPARENT")


def bare_environment():
    """The developer's environment, without their own Redis, key or model."""
    # Compiling the same modules in each of a hundred processes would double the tests' time.
    dropped = (*SETTING_PREFIXES, "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}


class Mill:
    """Keyword arguments are environment variables. None unsets one."""

    forks = False
    """Whether commands start the quick way, which a benchmark must not measure."""

    def __init__(self, folder, *, embedded=False, redis=None, provider=None, **env):
        self.folder = Path(folder)
        self.archive = self.folder / ".jobmill" / "archive"
        self.provider = provider or Provider()
        self.redis = None if embedded else redis or RedisServer()
        self.store = self.redis and Store(self.redis.url)
        self.env = {
            "JOBMILL_REDIS_URL": self.redis and self.redis.url,
            "OPENAI_BASE_URL": self.provider.url,
            "OPENAI_API_KEY": "sk-test-secret",
            "MODEL_NAME": "test-model",
            "JOBMILL_BACKOFF_SECONDS": 0.01,
            **env,
        }
        self.workers = []
        self._processes = []
        self._clients = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        for process in self._processes:
            process.kill()
            process.wait()
        self.provider.close()
        if self.redis:
            self.store.close()
            self.redis.close()

    def start(self, *args, env=None, command=JOBMILL, **popen):
        """Start a command, with its output piped unless told otherwise."""
        variables = {**bare_environment(), **self.env, **(env or {})}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        options = {"cwd": self.folder, "env": variables, "encoding": "utf-8", **pipes, **popen}
        words = [*map(str, args)]
        if self.forks and command is JOBMILL and (inherited := _if_usual(words, variables, popen)):
            process = Forked(words, inherited, **options)
        else:
            process = subprocess.Popen(
                [*command, *words], preexec_fn=_restore_interrupts, **options
            )
        self._processes.append(process)
        return process

    def run(self, *args, expect=0, stdin="", env=None, **popen):
        return finish(self.start(*args, env=env, **popen), expect, stdin)

    def invoke(self, *args, expect=0, stdin="", env=None):
        """As `run`, but in this process, which saves a second of imports."""
        variables = {k: v if v is None else str(v) for k, v in (self.env | (env or {})).items()}
        with chdir(self.folder):
            done = CliRunner(env=variables).invoke(
                main, [*map(str, args)], stdin, catch_exceptions=False
            )
        assert expect in (None, done.exit_code), f"exit {done.exit_code}\n{done.stderr}"
        return done

    def start_worker(self, *args, wait=True, **env):
        log = self.folder / f"worker-{len(self.workers)}.log"
        with log.open("w") as output:
            worker = self.start("worker", *args, env=env, stdout=output, stderr=output)
        worker.log = log
        self.workers.append(worker)
        if wait:
            self.await_worker(worker)
        return worker

    def start_workers(self, count, *args, **env):
        workers = [self.start_worker(*args, wait=False, **env) for _ in range(count)]
        for worker in workers:
            self.await_worker(worker)
        return workers

    def await_worker(self, worker):
        def is_ready():
            assert worker.poll() is None, worker.log.read_text()
            return '"ready"' in worker.log.read_text()

        eventually(is_ready, what="a worker to start")

    def forget_replies(self):
        """So that no test of a shared mill is answered from the cache of another."""
        self.provider.reset()
        for key in self.redis.client.scan_iter(keys.CACHE + "*", 10_000):
            self.redis.client.delete(key)

    def advert(self, worker):
        """What a live worker says of itself."""
        return next((w for w in fleet.live_workers(self.store) if f"-{worker.pid}-" in w.id), None)

    def client(self, kind=jobmill.Client, **settings):
        client = kind(self.redis.url, **{"model_name": self.env["MODEL_NAME"], **settings})
        if kind is jobmill.Client:
            self._clients.append(client)
        return client

    def write(self, name, content):
        """Write a text, or a list as JSON Lines."""
        if not isinstance(content, str):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        (self.folder / name).write_text(content, encoding="utf-8")
        return name

    def read_lines(self, name):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def events(self, batch_id=None, type_prefix="jobmill."):
        events = (json.loads(fields["event"]) for _, fields in self.redis.client.xrange(keys.TOPIC))
        return [
            event
            for event in events
            if batch_id in (None, event["data"].get("batch_id"))
            and event["type"].startswith(type_prefix)
        ]

    def archived(self, batch_id=None):
        """The archive's job records, once it has caught up with the topic."""
        if self.store:
            eventually(lambda: topic.archive_lag(self.store)[0] == 0, what="the archive")
        files = sorted(self.archive.rglob("*.jsonl"))
        records = (record for path in files for record in self.read_lines(path))
        return [record for record in records if batch_id in (None, record["batch_id"])]

    def assert_exactly_once(self, batch_id, count):
        """Each job has one result, one event and one archived record, and they agree."""
        stored = map(json.loads, self.redis.client.hvals(keys.RESULTS + batch_id))
        published = [event["data"] for event in self.events(batch_id, "jobmill.job.")]
        archived = [{k: v for k, v in r.items() if k != "event"} for r in self.archived(batch_id)]
        stored, published, archived = (
            sorted(records, key=lambda record: record["job_id"])
            for records in (stored, published, archived)
        )
        assert len({record["job_id"] for record in stored}) == count
        assert stored == published == archived
        if batch_id.startswith("b-"):
            assert self.events(batch_id)[-1:] == self.events(batch_id, "jobmill.batch.finished")


def finish(process, expect=0, stdin=""):
    """Wait for a command, and check its exit status and that it printed no traceback."""
    stdout, stderr = process.communicate(stdin, timeout=170)
    assert "Traceback" not in stderr, stderr
    assert expect in (None, process.returncode), f"exit {process.returncode}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def tickets(count, prefix="Ticket"):
    return [{"id": f"t{n}", "text": f"{prefix} {n} is about a late parcel."} for n in range(count)]


def _if_usual(words, variables, popen):
    """Of a command that differs from others only in settings, what they all inherit."""

    def inherited(environment):
        own = ("JOBMILL_", "OPENAI_", "MODEL_NAME", "PYTEST_CURRENT_TEST")
        return {name: value for name, value in environment.items() if not name.startswith(own)}

    is_usual = popen.keys() in (set(), {"stdout", "stderr"}) and "--help" not in words
    return is_usual and inherited(variables) == (usual := inherited(bare_environment())) and usual


def _restore_interrupts():
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
