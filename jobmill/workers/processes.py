"""Workers in processes of their own. Each lives while its parent holds its standard input open."""

import gc
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jobmill.errors import InputError, JobmillError
from jobmill.logs import configure_logs, log
from jobmill.schemas import descriptions
from jobmill.settings import Settings
from jobmill.waiting import backoff

GRACE_SECONDS = 1

LOOK_SECONDS = 0.1
# A process that keeps dying young is started again later and later.
HEALTHY_SECONDS = 30
FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.25, 15
# Past the grace period. A worker needs up to 4 s of it, so this is for one that is frozen.
KILL_SECONDS = 6


def command(**arguments: Any) -> list[str]:
    """Takes `Worker`'s. Run it with every setting in its environment."""
    # -P keeps the user's own redis.py or email.py from shadowing a library.
    return [sys.executable, "-P", "-m", "jobmill.workers.processes", json.dumps(arguments)]


def _run(**arguments: Any) -> None:
    worker = None

    def follow_parent() -> None:
        os.read(0, 1)
        if worker is None:
            os._exit(0)
        worker.stop(GRACE_SECONDS)

    threading.Thread(target=follow_parent, daemon=True).start()
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    descriptions.are_read = False
    from jobmill.workers.worker import Worker

    try:
        settings = Settings.load(_env_file=None)
        worker = Worker(settings, str(settings.redis_url), **arguments)
    except JobmillError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    worker.run()


@dataclass
class _Child:
    process: subprocess.Popen[bytes] | None = None
    starts_at: float = 0
    early_deaths: int = 0


class Supervisor:
    """Keeps several running, and passes on the signal to stop."""

    def __init__(
        self, settings: Settings, kinds: Sequence[str], processes: int, redis_lock: int | None
    ) -> None:
        """`redis_lock` is an embedded Redis's, which the processes need until they have stopped."""
        self._locks = [] if redis_lock is None else [redis_lock]
        self._command = command(kinds=kinds, processes=processes, owns_redis=bool(self._locks))
        self._settings = settings
        self._children = [_Child() for _ in range(processes)]
        self._exit_code: int | None = None

    def run(self) -> int:
        """Returns the exit status, once every process has ended."""
        configure_logs(self._settings.log_level, f"supervisor-{os.getpid()}")
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop(0))
        while self._exit_code is None:
            for child in self._children:
                self._keep_running(child)
            time.sleep(LOOK_SECONDS)
        self._end_all()
        return self._exit_code

    def _stop(self, exit_code: int) -> None:
        self._exit_code = self._exit_code or exit_code

    def _keep_running(self, child: _Child) -> None:
        now = time.monotonic()
        if child.process is None:
            if now >= child.starts_at:
                child.process, child.starts_at = self._start(), now
        elif (exit_code := child.process.poll()) == InputError.exit_code:
            self._stop(exit_code)  # It has said what is wrong, and another start wouldn't mend it.
        elif exit_code is not None:
            log(logging.ERROR, "process ended; restarting", pid=child.process.pid, status=exit_code)
            deaths = 0 if now - child.starts_at > HEALTHY_SECONDS else child.early_deaths + 1
            delay = deaths and backoff(deaths, FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS)
            child.process.communicate()
            child.process, child.starts_at, child.early_deaths = None, now + delay, deaths

    def _start(self) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C reaches it only as this process's SIGTERM.
        return subprocess.Popen(
            self._command,
            env=os.environ | self._settings.to_environment(),
            stdin=subprocess.PIPE,
            pass_fds=self._locks,
            start_new_session=True,
        )

    def _end_all(self) -> None:
        processes = [child.process for child in self._children if child.process]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + self._settings.grace_seconds + KILL_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            process.wait()


if __name__ == "__main__":
    _run(**json.loads(sys.argv[1]))
