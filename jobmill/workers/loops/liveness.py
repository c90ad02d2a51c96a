"""Keeps every job in the hands of a live worker: the heartbeat, the sweep and the watchdog."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable

from jobmill.background import BackgroundLoop
from jobmill.errors import JobFailed, JobmillError, NewerFormatError
from jobmill.logs import log
from jobmill.schemas.records import WorkerStatus
from jobmill.settings import Settings
from jobmill.store.jobs.leases import Leases
from jobmill.workers.execution import job_seconds
from jobmill.workers.runner import Runner

BEATS_PER_LEASE = 5
FAREWELL_SECONDS = 4
"""The time that a worker which is ending has for telling Redis. Leases cover whatever is left."""


class Heartbeat(BackgroundLoop):
    """Advertises the worker and renews its leases, apart from the loop that jobs can delay."""

    def __init__(
        self,
        leases: Leases,
        runner: Runner,
        advert: Callable[[], WorkerStatus],
        on_newer_format: Callable[[NewerFormatError], None],
    ) -> None:
        super().__init__()
        self._leases = leases
        self._runner = runner
        self._advert = advert
        self._on_newer_format = on_newer_format

    def step(self) -> float:
        try:
            if halted := self._leases.heartbeat(self._advert(), list(self._runner.tokens())):
                self._runner.halt(halted)
        except NewerFormatError as error:
            self._on_newer_format(error)
        return min(self._leases.lease_seconds / BEATS_PER_LEASE, 1)

    def stop(self) -> None:
        super().stop()
        self._leases.heartbeat(self._advert(), [], leaving=True)


class Sweeper(BackgroundLoop):
    """Recovers what dead workers held and lost messages named."""

    def __init__(self, leases: Leases) -> None:
        super().__init__()
        self._leases = leases
        self._last_step = time.monotonic()
        self._reap_after = self._last_step + leases.lease_seconds * 0.4

    def step(self) -> float:
        # After an outage every lease looks expired, so the living get a lease's time to renew.
        # The ping is what meets an outage, so that no sweep is left waiting with old trust.
        lease = self._leases.lease_seconds
        self._leases.store.redis.ping()
        self._leases.store.replicas_needed()  # So that an idle worker too knows of one that goes.
        now = time.monotonic()
        if now - self._last_step > lease * 0.6:
            self._reap_after = now + lease
        self._last_step = now
        swept = self._leases.sweep(reap=now > self._reap_after)
        if swept.reaped_jobs or swept.resent_messages:
            log(
                logging.WARNING, "recovered", jobs=swept.reaped_jobs, messages=swept.resent_messages
            )
        return 0.005 if swept.more else min(lease / 10, 0.5)


class Watchdog(BackgroundLoop):
    """Holds jobs to their deadline, and ends a worker whose event loop is blocked.

    The heartbeat has a thread of its own, so it would go on renewing the leases of such a worker.
    """

    def __init__(self, settings: Settings, runner: Runner, *, is_local: bool) -> None:
        super().__init__()
        self._job_seconds = job_seconds(settings, is_local=is_local)
        self._blocked_limit = settings.blocked_loop_seconds
        self._interval = min(self._job_seconds / 5, self._blocked_limit / 5, 1)
        self._runner = runner
        self._unanswered = 0

    def step(self) -> float:
        # Counting steps, not time, spares a process that was frozen as a whole and has woken.
        self._unanswered += 1
        if self._unanswered == 1:
            self._runner.loop.call_soon_threadsafe(self._answer)
        elif (self._unanswered - 1) * self._interval >= self._blocked_limit:
            self._end_the_worker()
        return self._interval

    def _answer(self) -> None:
        self._unanswered = 0
        self._runner.fail_overdue_jobs(self._job_seconds)

    def _end_the_worker(self) -> None:
        """Its other jobs go elsewhere as after any crash, with their recorded steps."""
        threading.Timer(FAREWELL_SECONDS, os._exit, [JobmillError.exit_code]).start()
        task = asyncio.current_task(self._runner.loop)
        name = task.get_name() if task else None
        log(logging.ERROR, "event loop is blocked; exiting", task=name)
        failure = JobFailed(
            "blocked_loop",
            f"The job blocked its worker's event loop for {self._blocked_limit:g} s. An async "
            "handler or tool mustn't make blocking calls: await them, or make it a plain def.",
        )
        self._runner.fail_from_outside(name, failure)
        os._exit(JobmillError.exit_code)
