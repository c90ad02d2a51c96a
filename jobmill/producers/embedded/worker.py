"""The worker process of embedded mode, which ends when its parent does."""

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from jobmill.errors import InputError, UnavailableError
from jobmill.llm.endpoint import resolve_endpoint
from jobmill.producers.embedded.locks import open_lock, try_lock
from jobmill.settings import Settings

MOST_RESTARTS = 20
LONGEST_LOG_BYTES = 20_000_000
STOP_SECONDS = 10


class EmbeddedWorker:
    def __init__(self, settings: Settings, redis_url: str, redis_lock: int | None) -> None:
        self._folder = settings.data_dir.expanduser().absolute()
        self._log = self._folder / "worker.log"
        self._settings = settings.model_copy(
            update={"redis_url": redis_url, "data_dir": self._folder}
        )
        self._locks = [] if redis_lock is None else [redis_lock]
        self._provider_lock: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._restarts = 0

    def await_turn(self, notify: Callable[[str], None]) -> bool:
        """Wait out any command that uses another provider, and say if no other command runs.

        Workers in one folder share their queues, and text must go only where its command said.
        """
        endpoint = resolve_endpoint(self._settings)
        provider = endpoint.base_url or endpoint.model
        mine = hashlib.sha256(provider.encode()).hexdigest().encode()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            door, lock = (open_lock(self._folder / name) for name in ("door.lock", "provider.lock"))
        except OSError as error:
            raise InputError(
                f"Can't use the data folder {self._folder}: {error.strerror}. "
                "Set JOBMILL_DATA_DIR to a folder that you can write."
            ) from None
        self._provider_lock = lock
        self._locks.append(lock)
        try:
            fcntl.flock(door, fcntl.LOCK_EX)
            is_alone = try_lock(lock)
            if not is_alone and os.pread(lock, len(mine), 0) != mine:
                notify(
                    f"Another command is using {self._folder} with another provider. "
                    "Waiting for it; a different JOBMILL_DATA_DIR needn't wait."
                )
                fcntl.flock(lock, fcntl.LOCK_EX)
                is_alone = True
            os.pwrite(lock, mine, 0)
            fcntl.flock(lock, fcntl.LOCK_SH)
        finally:
            os.close(door)
        return is_alone

    def keep_running(self) -> None:
        """Start the process, or start it again if something killed it."""
        exit_code = self._process.poll() if self._process else 0
        if exit_code is None:
            return
        if exit_code == InputError.exit_code:
            raise InputError(self._log.read_text(errors="replace").strip().splitlines()[-1])
        self._restarts += 1
        if self._restarts > MOST_RESTARTS:
            raise UnavailableError(f"The worker keeps stopping. See {self._log}.")
        self._let_go()
        is_long = self._log.exists() and self._log.stat().st_size > LONGEST_LOG_BYTES
        with self._log.open("wb" if is_long else "ab") as log:
            # -P keeps the user's own redis.py or email.py from shadowing a library.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "jobmill.workers"],
                env=os.environ | self._settings.to_environment(),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=self._locks,
                start_new_session=True,
            )

    def close(self) -> None:
        self._let_go()
        if self._provider_lock is not None:
            os.close(self._provider_lock)

    def _let_go(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
            self._process.kill()
            self._process.wait()
