"""Reads sources and writes to them, with this worker's credentials.

One worker at a time has an account's lease, so that one process keeps to its rate limit. Each feed
that is due gets a thread.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from urllib.parse import urlsplit

from jobmill.background import BackgroundLoop
from jobmill.errors import InputError, JobmillError, NotFoundError
from jobmill.handlers.offers import listed_sources, load_sources
from jobmill.logs import log
from jobmill.schemas.erasures import Selection
from jobmill.schemas.kinds import Kind
from jobmill.schemas.sources import SOURCE_ID, Pulled, may_use, scheme_of
from jobmill.settings import Settings
from jobmill.sources.pulling import Puller
from jobmill.sources.source import Source
from jobmill.sources.writing import Writer, settle
from jobmill.store import feeds
from jobmill.store.connection import Store
from jobmill.store.erasure import erasing
from jobmill.store.erasure.eraser import Eraser
from jobmill.store.feeds import LeaseLost, StoredFeed, change
from jobmill.store.jobs import batches
from jobmill.store.jobs.records import read_records
from jobmill.store.lease import Lease

LOOK_SECONDS = 0.1
EAGER_SECONDS = 0.5
"""After a feed has had work, it is looked for five times as often, as a command may be waiting."""
BATCH_SECONDS = 1
"""Between looks at a batch that hasn't finished."""
REST_SECONDS = 10


class SourceKeeper(BackgroundLoop):
    def __init__(
        self, settings: Settings, store: Store, worker_id: str, kinds: Mapping[str, Kind]
    ) -> None:
        super().__init__()
        self._settings, self._store, self._id, self._kinds = settings, store, worker_id, kinds
        self._sources = load_sources(settings)
        self._listed = listed_sources(settings)
        self._keep_seconds = math.ceil(settings.retention_days * 86_400)
        self._attending: dict[tuple[str, str], tuple[threading.Thread, Lease]] = {}
        self._eager_until = 0.0

    def step(self) -> float:
        if not self._sources:
            return 3600
        self._keep_the_needed_leases()
        for store in self._store.all_teams():
            for name in feeds.due_names(store):
                if (store.team, name) not in self._attending:
                    self._take_on(StoredFeed.find(store, name))
        return LOOK_SECONDS / (5 if time.monotonic() < self._eager_until else 1)

    def stop(self) -> None:
        """The lease of a thread that may be writing is left to run out."""
        super().stop()
        with suppress(JobmillError):
            self._keep_the_needed_leases()

    def _keep_the_needed_leases(self) -> None:
        held = {lease for _, lease in self._attending.values()}
        self._attending = {name: it for name, it in self._attending.items() if it[0].is_alive()}
        needed = {lease for _, lease in self._attending.values()}
        for lease in needed:
            lease.renew()
        for lease in held - needed:
            lease.release()

    def _take_on(self, feed: StoredFeed | None) -> None:
        if not feed or scheme_of(address := feed.plan.address) not in self._sources:
            return
        key = f"{self._store.keys.ACCOUNT}{scheme_of(address)}:{urlsplit(address).netloc}"
        lease = Lease(self._store, key, self._id, self._settings.lease_seconds)
        is_allowed = may_use(self._listed, feed.store.team, address, is_trusted=True)
        if is_allowed and lease.take():
            work = partial(self._attend, replace(feed, lease=lease))
            thread = threading.Thread(target=work, daemon=True)
            self._attending[feed.store.team, feed.name] = thread, lease
            self._eager_until = time.monotonic() + EAGER_SECONDS
            thread.start()

    def _attend(self, feed: StoredFeed) -> None:
        with suppress(LeaseLost):
            state = feed.state()
            try:
                due = self._work(feed, state)
            except LeaseLost:
                raise
            except Exception as error:
                log(logging.ERROR, "can't attend to a source", error, source=feed.plan.address)
                due = time.time() + REST_SECONDS
            feed.rest(state.get("woken", ""), due if due < math.inf else None)

    def _work(self, feed: StoredFeed, state: dict[str, str]) -> float:
        """Returns when there will be more."""
        unsettled = [it for it in feed.batches(state).items() if not self._settle(feed, *it)]
        due = time.time() + BATCH_SECONDS if unsettled else math.inf
        if state["asked"] != state.get("answered"):
            outcome = self._pull(feed, state).model_copy(update={"at": datetime.now(UTC)})
            answer = "answered", state["asked"], "outcome", outcome
            feed.apply(change(("HSET", feed.key, *answer), only_if=(feed.key, "plan")))
        if feed.store.redis.exists(feed.writes):
            with self._opened(feed) as source:
                for page_due in Writer(feed, source, self._settings).write_what_is_due():
                    due = min(due, page_due)
                    if feed.state()["woken"] != state["woken"]:
                        break  # Someone is waiting for a pull.
        return due

    def _pull(self, feed: StoredFeed, state: dict[str, str]) -> Pulled:
        try:
            with self._opened(feed) as source:
                puller = Puller(feed, source, state, self._keep_seconds)
                puller.run(partial(self._erase, feed.store))
                return puller.outcome
        except LeaseLost:
            raise
        except JobmillError as error:
            log(logging.WARNING, "can't read a source", problem=str(error))
            return Pulled(problem=str(error), may_pass=not isinstance(error, InputError))
        except Exception as error:  # Its message may quote a ticket or a token.
            log(logging.ERROR, "can't read a source", error, source=feed.plan.address)
            problem = f"Reading it raised {type(error).__name__}. The worker's log says where."
            return Pulled(problem=problem, may_pass=True)

    def _settle(self, feed: StoredFeed, batch_id: str, pull: int) -> bool:
        """False if it must wait. The tickets of a batch that came to nothing stay owed."""
        with suppress(NotFoundError):
            last = batch = batches.read_batch(feed.store, batch_id)
            if feed.plan.counts and batch.follow_up_id:
                last = batches.read_batch(feed.store, batch.follow_up_id)
            if last.state != "finished":
                return False
            if not batch.was_cancelled and (last is batch or last.counts.succeeded):
                records = read_records(feed.store, batch_id, 0, batch.counts.total)
                found = self._kinds[last.kind].labelled(feed.store, last, filter(None, records))
                settle(feed, batch_id, pull, found, self._keep_seconds)
        feed.forget_batch(batch_id)
        return True

    def _erase(self, store: Store, source_ids: list[str]) -> None:
        feeds.erase(store, source_ids, lambda metadata: False)
        eraser = Eraser(store, self._settings.lease_seconds, partial(log, logging.INFO))
        conditions = frozenset((SOURCE_ID, name) for name in source_ids)
        erasing.erase(eraser, self._kinds, Selection(conditions, is_any=True), None)

    @contextmanager
    def _opened(self, feed: StoredFeed) -> Iterator[Source]:
        address = feed.plan.address
        kind = self._sources[scheme_of(address)]
        with closing(
            kind(kind.parts_of(address), self._settings, bool(feed.plan.writes))
        ) as source:
            if hasattr(source, "api"):
                source.api.before_writing = feed.apply
            yield source
