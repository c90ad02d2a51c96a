"""The backend of embedded mode, which starts its own Redis and worker."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jobmill import channels
from jobmill.embedded.redis_server import EmbeddedRedis, find_server
from jobmill.embedded.worker import EmbeddedWorker
from jobmill.errors import (
    InputError,
    JobmillError,
    NewerFormatError,
    RedisLostError,
    UnavailableError,
)
from jobmill.handlers.offers import offer_of, unknown_kind
from jobmill.handlers.targets import allowing
from jobmill.kinds.catalog import BUILT_IN, LINK
from jobmill.llm.endpoint import prepare_model, resolve_endpoint, resolve_fallbacks
from jobmill.producers.backend import NO_REDIS, PARKED, Backend, Notify
from jobmill.schemas.records import Offer
from jobmill.settings import Settings
from jobmill.store import fleet, lasting, outbox, pairing
from jobmill.store.archive.layout import Archive
from jobmill.store.connection import Store
from jobmill.store.ids import is_single
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec
from jobmill.waiting import polls

WORKER_START_SECONDS = 120
LAST_LINKS_SECONDS = 10


def connect(
    settings: Settings, notify: Notify, *, durable: bool = False, patience: float = 0
) -> Backend:
    """Redis is reached, or started, on first use or by `open`.

    With `durable`, refuse rather than fall back to a Redis that keeps nothing.
    """
    if settings.redis_url:
        return Backend(settings, notify, patience)
    backend = EmbeddedBackend(settings, notify, patience)
    backend.must_last = durable
    return backend


class EmbeddedBackend(Backend):
    is_embedded = True

    def __init__(self, settings: Settings, notify: Notify, patience: float = 0) -> None:
        self._worker: EmbeddedWorker | None = None
        self._has_started_worker = False
        self._starting = threading.Lock()
        self.is_durable = find_server() is not None
        super().__init__(settings, notify, patience)

    def close(self) -> None:
        """A link or a message is owed once its job has finished, so it gets a moment to be sent."""
        with suppress(JobmillError):
            for _ in polls(LAST_LINKS_SECONDS, longest=0.02):
                if not (self._has_started_worker and (self._owes_links() or self._owes_messages())):
                    break
        if "store" in vars(self) and self.is_durable and not self._has_started_worker:
            self._save()
        self._has_started_worker = False
        super().close()

    def await_turn(self) -> None:
        self._entered_worker()

    def start_worker(self, *, needs_model: bool = True) -> None:
        worker = self._entered_worker()
        with self._starting:
            if not self._has_started_worker:
                if needs_model:
                    prepare_model(self.settings)
                if worker.is_alone and not worker.runs_schedules:
                    self._park(single_jobs_too=False)
                self._has_started_worker = True
            worker.keep_running()

    def allow_target(self, target: str, headers: dict[str, str]) -> None:
        with self._starting:
            if (settings := allowing(self.settings, target, headers)) != self.settings:
                self.settings = settings
                if self._worker:
                    self._worker.reconfigure(settings)

    def take_on_everything(self) -> None:
        self._entered_worker().runs_schedules = True
        for store, batch_id in self._unfinished():
            reason = batches.read_batch(store, batch_id).pause_reason
            if reason and reason.code == PARKED:
                batches.resume(store, batch_id)

    def offers(self) -> Sequence[Offer]:
        """Its own worker's, which must agree with any other command's in this folder."""
        worker = self._entered_worker()
        own = self._await_advert(worker) if self._has_started_worker else offer_of(self.settings)
        others = [] if worker.is_alone else fleet.live_workers(self.store)
        shared = {*own.plugins, *(kind.name for kind in own.user_kinds)}
        for other in others:
            has_other_plugins = other.plugins_version != own.plugins_version and (
                shared & {*other.plugins, *other.kinds}
            )
            if has_other_plugins or own.targets | other.targets != other.targets | own.targets:
                raise InputError(
                    f"Another command's worker takes jobs in {self.settings.data_dir}, with other "
                    "plug-ins, targets or headers, or an older version of them. Restart it, "
                    "or set another JOBMILL_DATA_DIR."
                )
        return [own]

    def has_worker_for(self, spec: BatchSpec) -> bool:
        """Raises `InputError` rather than say no, since no other worker will come."""
        if spec.needs or spec.kind not in BUILT_IN:
            self.check_offered(spec)
        return True

    def completed(self, spec: BatchSpec) -> BatchSpec:
        if spec.provider_batch:
            from jobmill.llm.batch_rows import require_batch_api

            require_batch_api(resolve_endpoint(self.settings))
            if not self.is_durable:
                raise InputError(NO_REDIS)
        return super().completed(spec)

    def check_offered(self, spec: BatchSpec) -> None:
        [own] = self.offers()
        if not own.covers(spec.kind):
            if spec.kind in BUILT_IN:
                raise InputError(BUILT_IN[spec.kind].how_to_install)
            raise unknown_kind(spec.kind, own.kinds)
        super().check_offered(spec)

    def model_for(self, spec: BatchSpec) -> str | None:
        endpoint = resolve_endpoint(self.settings)
        if endpoint.is_local and spec.model not in (None, endpoint.model):
            raise InputError(
                f"The model {spec.model!r} needs a provider, as only {endpoint.model} runs here. "
                "Set OPENAI_API_KEY or OPENAI_BASE_URL."
            )
        return spec.model or endpoint.model

    def providers_for(self, spec: BatchSpec) -> list[str]:
        return [resolve_endpoint(self.settings).label]

    def fallbacks_for(self, spec: BatchSpec) -> list[str]:
        return [fallback.title for fallback in resolve_fallbacks(self.settings)]

    def provider_ids(self, spec: BatchSpec) -> list[str]:
        return [resolve_endpoint(self.settings).id]

    def _require_whole(self, store: Store) -> None:
        try:
            super()._require_whole(store)
        except RedisLostError:
            from jobmill.store import restoring

            self.notify("Redis's files are missing. Restoring them from the archive.")
            for team in restoring.restore(store).teams:
                for interrupted in team.interrupted:
                    self.notify(interrupted.in_words())

    def _save(self) -> None:
        """What a command has changed with no worker to archive it. A failure leaves it to one."""
        with suppress(JobmillError, OSError):
            self.store.patience = 0
            for store in filter(lasting.has_unsaved, self.store.all_teams()):
                archive = Archive(self.settings.archive_location, store.team)
                known = pairing.archive_id(store)
                if known and known == archive.read_id():
                    write = lasting.save if lasting.has_base(store, archive) else lasting.compact
                    write(store, archive)

    def _redis_url(self) -> str:
        server: Any
        if program := find_server():
            server = EmbeddedRedis(program, self.settings.data_dir)
            self._redis_problem = server.problem
        elif self.must_last:
            raise InputError(NO_REDIS)
        else:
            from jobmill.embedded.in_memory import InMemoryRedis

            server = InMemoryRedis()
            self.notify(NO_REDIS)
        self._connected.callback(server.close)
        self.redis_lock = server.lock
        return str(server.url)

    def _is_priced(self, model: str | None) -> bool:
        return resolve_endpoint(self.settings).is_local or super()._is_priced(model)

    def _entered_worker(self) -> EmbeddedWorker:
        """The worker, maybe not yet running, once no other provider has the folder."""
        with self._starting:
            if self._worker is None:
                worker = EmbeddedWorker(self.settings, self.store.url, self.redis_lock)
                self.cleanup.callback(worker.close)
                worker.await_turn(self.notify)
                self._worker = worker
                if worker.provider_has_changed:
                    self._park(single_jobs_too=True)
            return self._worker

    def _await_advert(self, worker: EmbeddedWorker) -> Offer:
        """Spares this process the import of the plug-ins."""
        for _ in polls(WORKER_START_SECONDS, longest=0.02):
            self.start_worker()
            for advert in fleet.live_workers(self.store):
                if advert.id.split("-")[-2] == str(worker.pid):
                    return advert
        raise UnavailableError(f"The worker hasn't started. See {worker.log}.")

    def _owes_links(self) -> bool:
        backlog = batches.backlog(self.store)
        return any(part.kind == LINK and part.waiting + part.running for part in backlog)

    def _owes_messages(self) -> bool:
        known, team = channels.known(self.settings), self.store.team
        letters = outbox.waiting(self.store) if known else ()
        return any(f"{team}/{it.channel}" in known and not it.failures for it in letters)

    def _unfinished(self) -> list[tuple[Store, str]]:
        """Of every team, since the worker serves them all."""
        teams = self.store.all_teams()
        return [(store, found) for store in teams for found in batches.unfinished_ids(store)]

    def _park(self, *, single_jobs_too: bool) -> None:
        """Keep this command's worker from sending, and paying for, what an earlier one left."""
        for store, batch_id in self._unfinished():
            message = f"No command is working on it. `jobmill wait {batch_id}` goes on."
            with suppress(NewerFormatError):
                # The jobs that a handler has submitted are as many as a batch's.
                is_alone = is_single(batch_id) and not batches.read_batch(store, batch_id).depth
                if single_jobs_too or not is_alone:
                    batches.pause(store, batch_id, PARKED, message)
