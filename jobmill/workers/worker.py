"""One worker process: puts the parts together, runs Celery, and stops in good order."""

import gc
import logging
import math
import os
import secrets
import signal
import socket
import threading
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from celery.worker import state as celery_state

from jobmill import channels, tracing
from jobmill.background import BackgroundLoop
from jobmill.errors import JobmillError
from jobmill.handlers.offers import load_kinds, offer_of
from jobmill.handlers.plugins import load_plugins
from jobmill.index.keeping import Index, IndexKeeper
from jobmill.kinds.catalog import BUILT_IN
from jobmill.llm.endpoint import resolve_endpoint
from jobmill.llm.lane import is_adaptive
from jobmill.logs import configure_logs, log
from jobmill.producers.backend import Backend
from jobmill.schemas.records import WorkerStatus
from jobmill.settings import Settings
from jobmill.store import pairing
from jobmill.store.connection import Store
from jobmill.store.jobs.leases import Leases
from jobmill.store.jobs.records import cache_scope
from jobmill.store.migrations import migrate
from jobmill.subscribers.webhooks import webhook_dispatchers
from jobmill.workers import machine
from jobmill.workers.batch_api import Poller
from jobmill.workers.celery_app import consume, make_app, share_users_app
from jobmill.workers.execution import StepStore
from jobmill.workers.handler import Handler
from jobmill.workers.loops.archiver import Archiver
from jobmill.workers.loops.erasure_finisher import ErasureFinisher
from jobmill.workers.loops.janitor import SECONDS_PER_DAY, Janitor
from jobmill.workers.loops.liveness import FAREWELL_SECONDS, Heartbeat, Sweeper, Watchdog
from jobmill.workers.loops.messenger import Messenger
from jobmill.workers.loops.scheduler import Scheduler
from jobmill.workers.loops.sources import SourceKeeper
from jobmill.workers.models import Models
from jobmill.workers.runner import Runner

REDIS_START_SECONDS = 10
JOBS_SHARE_OF_MEMORY = 0.5
# Open beside the calls: Redis, the archive, webhooks and sandboxes.
OTHER_FILES = 400


class Worker:
    def __init__(
        self,
        settings: Settings,
        redis_url: str,
        kinds: Sequence[str] = (),
        *,
        owns_redis: bool,
        processes: int = 1,
        runs_schedules: bool = True,
        is_durable: bool = True,
    ) -> None:
        """With no `kinds` it takes all. So many `processes` share the machine's memory.

        Raises a `JobmillError` if it couldn't work.
        """
        self._id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self._settings = settings
        self._endpoint = resolve_endpoint(settings)
        self._offer = offer_of(settings, kinds)
        handlers = {name: Handler(kind) for name, kind in load_kinds(settings, kinds).items()}
        for handler in handlers.values():
            handler.kind.check(settings)
        share_users_app()
        self._store = store = Store(
            redis_url,
            patience=math.inf,
            replicas=0 if owns_redis else settings.redis_replicas,
            archive_location=settings.archive_location,
        )
        store.on_outage = lambda message: log(logging.WARNING, message)
        store.check_server()
        if is_durable:
            pairing.require_whole(store)
            pairing.require_archive(store, writes_it=True)
        migrate(store, partial(log, logging.WARNING), takes_over=True)
        leases = Leases(
            store,
            self._id,
            settings.lease_seconds,
            settings.cache_days * SECONDS_PER_DAY,
            self._offer.routes,
            frozenset(self._offer.plugins),
            {name: self._cache_scope(name) for name, it in handlers.items() if it.kind.cache},
            self._endpoint.id,
            self._offer.versions,
        )
        falling_back = {name for name, it in handlers.items() if it.kind.falls_back}
        files = machine.allow_many_files()
        most_calls = max(files - OTHER_FILES, files // 2)
        self._models = Models(settings, self._endpoint, leases, falling_back, most_calls)
        leave = partial(self.stop, settings.grace_seconds, pairing.OtherArchiveError.exit_code)
        self._archiver = Archiver(
            settings, store, self._id, is_durable=is_durable, on_other_archive=leave
        )
        memory = round(machine.memory_bytes() * JOBS_SHARE_OF_MEMORY / processes)
        steps = StepStore(leases, self._archiver.save_now)
        self._runner = Runner(
            settings, leases, self._models, handlers, steps, self._archiver.nudge, memory
        )
        fleets = {"redis_url": redis_url, "team": store.team}
        backend = Backend(settings.model_copy(update=fleets), lambda notice: None)
        backend.store, backend.is_an_embedded_workers = store, owns_redis
        known = load_plugins(settings).kinds | BUILT_IN
        self._loops: list[BackgroundLoop] = [
            *([Scheduler(backend)] if runs_schedules else []),
            Messenger(backend),
            Watchdog(settings, self._runner, is_local=self._endpoint.is_local),
            Sweeper(leases),
            Janitor(settings, store, self._id, self._archiver),
            self._archiver,
            ErasureFinisher(store, known, settings.lease_seconds),
            IndexKeeper(Index(store, settings, known), follows=False),
            SourceKeeper(settings, store, self._id, known),
            *webhook_dispatchers(settings, store),
            Heartbeat(leases, self._runner, self._advert, self._give_way),
        ]
        if not self._endpoint.is_local:
            poller = Poller(settings, self._endpoint, leases, self._models.pricing_of_batch)
            self._loops.insert(0, poller)
        self._is_stopping = threading.Lock()
        leases.heartbeat(self._advert(), [])

    def run(self, node_name: str | None = None) -> NoReturn:
        configure_logs(self._settings.log_level, self._id)
        tracing.set_up(partial(log, logging.WARNING), owns_process=True)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop(self._settings.grace_seconds))
        # Calls in flight hold many objects and make no cycles, so collecting often finds nothing.
        gc.freeze()
        gc.set_threshold(100_000, 20, 20)
        endpoint = self._endpoint
        log(
            logging.INFO,
            "ready",
            kinds=self._offer.kinds,
            provider=endpoint.label,
            model=endpoint.model,
            concurrency="auto" if is_adaptive(self._settings, endpoint) else endpoint.concurrency,
        )
        app = make_app(self._store.url, is_monitored=self._settings.celery_monitoring)
        parts = self._store, self._offer.routes, self._runner.take, self._loops
        was_told_to = consume(app, node_name or f"jobmill@{self._id}", *parts)
        self.stop(self._settings.grace_seconds, 0 if was_told_to else JobmillError.exit_code)
        while True:
            signal.pause()

    def stop(self, grace_seconds: float, exit_code: int = 0) -> None:
        """Begin to shut down. The process ends once that is done, or its time is up."""
        if self._is_stopping.acquire(blocking=False):
            celery_state.should_stop = 0
            threading.Timer(grace_seconds + FAREWELL_SECONDS, os._exit, [exit_code]).start()
            threading.Thread(target=self._shut_down, args=(grace_seconds, exit_code)).start()

    def _give_way(self, error: JobmillError) -> None:
        """A later release has converted the data, so nothing more can be committed."""
        log(logging.ERROR, "exiting", problem=str(error))
        os._exit(error.exit_code)

    def _shut_down(self, grace_seconds: float, exit_code: int) -> None:
        log(logging.INFO, "stopping", running=self._runner.running)
        self._runner.drain(grace_seconds)
        for loop in self._loops:
            loop.stop()
        tracing.tracer.flush()
        log(logging.INFO, "stopped")
        # An agent's thread or the local model may still be busy with a job that was handed back.
        os._exit(exit_code)

    def _cache_scope(self, kind: str) -> str:
        version = next((k.version for k in self._offer.user_kinds if k.name == kind), "")
        return cache_scope(self._endpoint.id, kind, version)

    def _advert(self) -> WorkerStatus:
        return WorkerStatus(
            **dict(self._offer),
            id=self._id,
            provider=self._endpoint.label,
            provider_id=self._endpoint.id,
            model=self._endpoint.model,
            fallbacks=[fallback.endpoint.title for fallback in self._models.fallbacks],
            price=self._models.price,
            concurrency=self._models.concurrency,
            holdups=self._runner.holdups.seen,
            running=self._runner.running,
            archive_problem=self._archiver.problem,
            channels=list(channels.known(self._settings)),
            counters=dict(self._models.activity.counters),
        )
