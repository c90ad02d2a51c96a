"""A producer's way to Redis and to the workers that share it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from jobmill.errors import InputError, JobmillError, RedisLostError
from jobmill.handlers.offers import unknown_plugin
from jobmill.kinds.catalog import BUILT_IN
from jobmill.llm.endpoint import OPENAI_URL, resolve_endpoint, server_id
from jobmill.llm.prices import Price, price_of, price_setting
from jobmill.producers.admission import Admission
from jobmill.schemas.callers import Caller
from jobmill.schemas.records import Offer
from jobmill.settings import Settings
from jobmill.store import fleet, pairing
from jobmill.store.connection import Store
from jobmill.store.jobs.spec import BatchSpec
from jobmill.store.migrations import migrate

Notify = Callable[[str], None]
Face = Literal["command", "python", "http"]

PARKED = "parked"
"""Why embedded mode pauses the batches that no command is waiting for."""
NO_REDIS = (
    "No redis-server on PATH: without it jobs live only in this command's memory, so nothing can "
    "be resumed, detached or remembered; install it with `apt install redis-server` or "
    "`brew install redis`, or set JOBMILL_REDIS_URL."
)


@dataclass
class Adapter:
    """What an operation may know of the command, the request or the client that called it."""

    face: Face = "python"
    narrate: Notify = lambda line: None
    """Tells a person at a terminal what is being done."""
    detaches: bool = False
    """The command won't wait, so it starts no embedded worker."""
    sources: list[str] = field(default_factory=list)
    """The files that a command has read, which its output mustn't replace."""
    on_open: Callable[[str], None] = lambda batch_id: None
    """Gets a batch's id as soon as there is one, so that an interrupted command can name it."""
    request: Callable[[], tuple[str, bytes]] | None = None
    """An HTTP request's route and content, which its idempotency key stands for."""
    while_wanted: Callable[[Iterable[Any]], Iterator[Any]] = iter
    """Passes rows on, and raises once an HTTP caller has left."""
    is_scheduled: bool = False
    """A worker is performing it, and has other schedules to attend to."""


class Backend:
    """For a Redis that others run. Embedded mode overrides what it must do itself."""

    is_embedded = False
    is_an_embedded_workers = False
    """It runs the schedules of a folder, with the settings that a command there has."""
    is_durable = True
    is_for_a_worker = False
    """Then it needs the archive, and converts the data even under an earlier release's workers."""
    must_last = False
    """In embedded mode: refuse, rather than fall back to a Redis that keeps nothing."""
    redis_lock: int | None = None
    """In embedded mode, a descriptor that keeps Redis running while any process has it open."""
    _redis_problem: Callable[[], str | None] | None = None
    """Says why a Redis that this backend runs has stopped for good."""

    def __init__(self, settings: Settings, notify: Notify, patience: float = 0) -> None:
        """`patience` is how many seconds Redis has to come up."""
        self.settings = settings
        self.notify = notify
        self.caller = Caller(team=settings.team)
        self.adapter = Adapter()
        self.cleanup = ExitStack()
        self._connected = ExitStack()
        self._patience = patience
        self._said: set[str] = set()

    @cached_property
    def store(self) -> Store:
        """Opened when it is first needed, so that a bad file is refused with nothing started."""
        try:
            (store := self.connection).check_server()
            self._set_up(store)
        except RedisLostError:
            raise  # It can be restored over the same connection.
        except BaseException:
            self._connected.close()
            vars(self).pop("connection", None)
            raise
        pairing.guard(store, self._set_up)
        return store.for_team(self.caller.team)

    @cached_property
    def connection(self) -> Store:
        """To Redis as it is, which may have to be restored or converted."""
        self.cleanup.callback(self._connected.close)
        store = Store(
            self._redis_url(),
            first_patience=self._patience,
            replicas=self.settings.redis_replicas if self.settings.redis_url else 0,
            archive_location=self.settings.archive_location,
        )
        store.lasting_problem = self._redis_problem
        store.on_outage = lambda message: self.notify(message)
        self._connected.callback(store.close)
        return store

    @cached_property
    def admission(self) -> Admission:
        return Admission(self.store, self.notify_once)

    def open(self) -> Self:
        """Reach Redis now, or raise `UnavailableError`."""
        _ = self.store
        return self

    def has_data(self) -> bool:
        """Whether Redis can be looked at, with no data folder made just for that."""
        if self.is_embedded and not (self.settings.data_dir.expanduser() / "redis").is_dir():
            return False
        try:
            return self.is_durable and bool(self.store)
        except JobmillError as error:
            self.notify_once(f"Going on as if Redis were empty. {error}")
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.cleanup.close()

    def acting_for(self, caller: Caller, adapter: Adapter) -> Self:
        """The same connections and worker, for one request to a server."""
        acting = copy(self)
        acting.caller, acting.adapter = caller, adapter
        acting.notify, acting._said = lambda notice: None, set()  # It could quote a ticket.
        if caller.team != self.caller.team:
            acting.store = self.store.for_team(caller.team)
            acting.admission = Admission(acting.store, acting.notify_once)
        return acting

    def notify_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < 100:
            self._said.add(message)
            self.notify(message)

    def await_turn(self) -> None:
        """Call before making jobs runnable, so that no embedded worker sends them elsewhere."""

    def start_worker(self, *, needs_model: bool = True) -> None:
        """In embedded mode, see to it that a worker runs until this backend is closed."""

    def allow_target(self, target: str, headers: dict[str, str]) -> None:
        """In embedded mode, let the worker call a function or URL. Never on a request's word."""
        if headers:
            raise InputError(
                "Headers never go through Redis, so shared workers can't be handed them. "
                "Put them in the workers' JOBMILL_TARGET_HEADERS."
            )

    def take_on_everything(self) -> None:
        """In embedded mode, make ready for a long-lived worker, which runs all that is due."""

    def offers(self) -> Sequence[Offer]:
        """What the workers that would get a new job can run."""
        return fleet.live_workers(self.store)

    def has_worker_for(self, spec: BatchSpec) -> bool:
        return any(offer.covers(spec.kind, spec.needs) for offer in self.offers())

    def completed(self, spec: BatchSpec) -> BatchSpec:
        """With its model and price. Raises `InputError` for what the workers can't do."""
        if spec.needs or spec.kind not in BUILT_IN:
            self.check_offered(spec)
            able = [offer for offer in self.offers() if offer.covers(spec.kind, spec.needs)]
            spec = replace(spec, codes=[offer.code_for(spec.kind, spec.needs) for offer in able])
        model = self.model_for(spec)
        return replace(spec, model=model, price=self.price_for(model, spec.budget_usd))

    def check_offered(self, spec: BatchSpec) -> None:
        """While no worker has the kind at all, one that can run the jobs may be about to start."""
        offers = [offer for offer in self.offers() if offer.covers(spec.kind)]
        if not offers:
            self.notify_once(no_worker_for(spec))
        elif not any(offer.covers(spec.kind, spec.needs) for offer in offers):
            raise unknown_plugin(spec.needs, offers)

    def model_for(self, spec: BatchSpec) -> str | None:
        """The model that a new batch takes. None leaves it to the first worker."""
        if model := spec.model or self.settings.model_name:
            return model
        # The newest heartbeat changes from moment to moment, and a batch's identity mustn't.
        models = [worker.model for worker in fleet.live_workers(self.store, spec.kind, spec.needs)]
        return max(sorted(models), key=models.count, default=None)

    @property
    def runs_local_model(self) -> bool:
        knows_the_model = self.is_embedded or self.is_an_embedded_workers
        return knows_the_model and resolve_endpoint(self.settings).is_local

    def providers_for(self, spec: BatchSpec) -> list[str]:
        """Who will see the text. Empty while no worker is alive."""
        return sorted({w.provider for w in fleet.live_workers(self.store, spec.kind, spec.needs)})

    def fallbacks_for(self, spec: BatchSpec) -> list[str]:
        """Who else may see the text, each as "MODEL at PROVIDER"."""
        workers = fleet.live_workers(self.store, spec.kind, spec.needs)
        return list(dict.fromkeys(title for worker in workers for title in worker.fallbacks))

    def provider_ids(self, spec: BatchSpec) -> list[str]:
        """Those that may answer a new batch. Empty while that isn't known."""
        workers = fleet.live_workers(self.store, spec.kind, spec.needs)
        ids = {worker.provider_id for worker in workers} - {""}
        # While workers are being replaced, the old ones may still count as alive.
        url = self.settings.openai_base_url
        return sorted(ids & {server_id(url or OPENAI_URL)} or ids)

    def price_for(self, model: str | None, budget_usd: float | None) -> Price | None:
        """The price to store with a batch, if the settings give one. Checks the budget too."""
        check_budget(budget_usd)
        if price := price_setting(self.settings):
            return price
        if budget_usd is not None and not self._is_priced(model):
            raise InputError(
                f"A budget needs a price, and that of {model or 'a model not yet chosen'} is "
                "unknown. Set MODEL_NAME to a listed model, or JOBMILL_PRICE_INPUT and "
                "JOBMILL_PRICE_OUTPUT to its dollars per million tokens."
            )
        return None

    def _set_up(self, store: Store) -> None:
        if self.is_durable:
            self._require_whole(store)
            pairing.require_archive(store, writes_it=self.is_embedded or self.is_for_a_worker)
        migrate(store, self.notify, takes_over=self.is_for_a_worker)

    def _require_whole(self, store: Store) -> None:
        pairing.require_whole(store)

    def _redis_url(self) -> str:
        return self.settings.redis_url or ""

    def _is_priced(self, model: str | None) -> bool:
        workers = fleet.live_workers(self.store)
        if any(worker.model == model and worker.price for worker in workers):
            return True
        return model is not None and price_of(model, self.settings) is not None


def check_budget(usd: float | None) -> float | None:
    if usd is not None and not (isinstance(usd, int | float) and 0 < usd < 1e9):
        raise InputError(f"The budget must be a number of dollars above 0, not {usd!r:.40}.")
    return usd


def no_worker_for(spec: BatchSpec) -> str:
    needs = " and ".join(need.replace(":", " ", 1) for need in spec.needs)
    settings = "the same JOBMILL_REDIS_URL"
    if needs.startswith("target "):
        settings += " and the target in JOBMILL_TARGETS"
    elif needs or spec.kind not in BUILT_IN:
        settings += " and the plug-in in JOBMILL_PLUGINS"
    if extra := spec.kind in BUILT_IN and BUILT_IN[spec.kind].extra:
        settings += f" and the extra `{extra}` installed"
    return (
        f"No worker is alive for {spec.kind} jobs{needs and f' with the {needs}'}. "
        f"Start one with `jobmill worker`, {settings}."
    )
