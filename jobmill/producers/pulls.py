"""A source where files would stand: a worker reads its changes, and they become a batch's rows."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from jobmill.errors import ForbiddenError, InputError, JobmillError, UnavailableError
from jobmill.producers.backend import Backend
from jobmill.producers.inputs import Files
from jobmill.schemas.records import Offer
from jobmill.schemas.sources import Feed, Pulled, has_password, may_use, scheme_of
from jobmill.schemas.tickets import Ticket
from jobmill.schemas.values import plural
from jobmill.sources.catalog import BUILT_IN_SOURCES
from jobmill.store import feeds
from jobmill.store.feeds import WRITTEN, StoredFeed
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec
from jobmill.waiting import polls

if TYPE_CHECKING:
    from jobmill.files.tickets import ReadOptions

SAMPLE = 32
HTTP_WAIT_SECONDS = 60
LINE_SECONDS = 10
NO_WORKER_SECONDS = 60

Access = Literal["ready", "no_worker", "no_credentials", "not_listed"]


class StillReading(UnavailableError):
    code = "still_reading"


class Pull(Files):
    """Its operation sets `plan` before the rows are read."""

    def __init__(self, address: str) -> None:
        super().__init__([address])
        if scheme := BUILT_IN_SOURCES.get(scheme_of(address)):
            scheme.parts_of(address)
        if has_password(address):
            raise InputError("A source's address is stored, so it may hold no password.")
        self.plan = Feed(address=address)
        self.starts_over, self.needs_model = False, True
        self.scale = 1.0
        """If the rows are a sample, how many tickets each stands for."""
        self._feed: StoredFeed | None = None
        self._pulled = Pulled()

    def rows(
        self,
        backend: Backend,
        options: "ReadOptions",
        schema: Mapping[str, Any] | None = None,
        *,
        keep_first: bool = False,
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        if options.joins_rows or options.id_column:
            raise InputError(
                "A source gives whole tickets, so drop --group-by, --reply-column and --id-column."
            )
        shaping = set(type(options).model_fields) - {"metadata_columns"}
        reading = options.model_dump(mode="json", include=shaping, exclude_defaults=True)
        feed = self._ask(backend, self.plan.model_copy(update={"reading": reading}))
        count = backend.store.redis.hlen(feed.owed)
        if feed.plan.sample is not None:
            self.scale = self._pulled.changed / max(count, 1)
        elif not count and (earlier := feed.state().get("last_batch")):
            backend.notify(f"No ticket has changed. The last ones are in batch {earlier}.")
        for owed in backend.adapter.while_wanted(feeds.owed_tickets(feed)):
            ticket = Ticket(owed.text, owed.id, owed.conversation, owed.problem, owed.metadata)
            yield self._noted(ticket, owed.columns, is_ticket=True)
        if feed.plan.sample is not None:
            feed.delete()

    def look(self, backend: Backend) -> None:
        """Only give the notices of what the next run would read."""
        self._ask(backend, self.plan.model_copy(update={"sample": 1})).delete()

    def described(self, spec: BatchSpec) -> BatchSpec:
        return replace(spec, name=spec.name or self.plan.address[:200])

    def opened(self, backend: Backend, batch_id: str) -> None:
        assert self._feed
        self._feed.submitted(batch_id, self._pulled.pull)
        if backend.is_embedded and backend.adapter.face == "python":
            backend.cleanup.callback(await_writes, backend, batch_id)  # The worker ends with it.

    def _ask(self, backend: Backend, plan: Feed) -> StoredFeed:
        address = plan.address
        check_source(backend, address)
        is_run = plan.sample is None and not backend.adapter.detaches
        backend.start_worker(needs_model=is_run and self.needs_model)
        feed = self._feed = StoredFeed.of(backend.store, plan)
        is_request = backend.adapter.face == "http" and not backend.adapter.is_scheduled
        left = feed.rejoin(starts_over=self.starts_over) if is_request else None
        asked, started = left or feed.ask(starts_over=self.starts_over), time.monotonic()
        for is_time_to_say in backend.adapter.while_wanted(_attending(backend, address)):
            if isinstance(found := feed.outcome(asked), Pulled):
                break
            progress = f"Reading {address}, within its rate limit{found and f': {found}'}."
            if is_request and time.monotonic() > started + HTTP_WAIT_SECONDS:
                feed.leave(starts_over=self.starts_over)
                raise StillReading(f"{progress} The workers go on. Ask again.")
            if is_time_to_say:
                backend.adapter.narrate(progress)
        assert isinstance(found, Pulled)
        feed.collected()
        if found.problem:
            raise (UnavailableError if found.may_pass else InputError)(
                f"{address}: {found.problem}"
            )
        self._pulled = found
        for notice in found.notices:
            backend.notify(f"{address}: {notice}")
        if plan.sample is not None:
            what = {"note": "a private note", "tags": "tags"}
            writes = " and ".join(what[name] for name in plan.writes)
            backend.notify(
                f"It would add {writes} to each." if writes else "It would write nothing."
            )
        return feed


def access_to(backend: Backend, offers: Sequence[Offer], address: str) -> Access:
    caller = backend.caller
    is_trusted = backend.adapter.face != "http" and caller.name is None
    able = [offer for offer in offers if scheme_of(address) in offer.sources]
    if any(may_use(it.listed_sources, caller.team, address, is_trusted=is_trusted) for it in able):
        return "ready"
    return "not_listed" if able else "no_credentials" if offers else "no_worker"


def check_source(backend: Backend, address: str) -> None:
    """Raise unless a worker has credentials for it, and lets this caller use them."""
    scheme, access = scheme_of(address), access_to(backend, backend.offers(), address)
    if access == "ready":
        return
    if access == "no_worker":
        raise UnavailableError(
            "No worker is alive, and only workers read a source. Start one with `jobmill worker`."
        )
    if access == "not_listed":
        raise ForbiddenError(
            "This source isn't in the workers' JOBMILL_SOURCES, so they won't give it their "
            "credentials. Add its address there, and restart them."
        )
    if known := BUILT_IN_SOURCES.get(scheme):
        place = "in the environment or in .env" if backend.is_embedded else "for the workers"
        raise InputError(f"To read {address}, set {known.credentials} {place}.")
    forms = ", ".join(source.form for source in BUILT_IN_SOURCES.values())
    raise InputError(
        f"No worker can read {scheme}:// addresses. Give a file or one of {forms}. A source of "
        "your own must be in the workers' JOBMILL_PLUGINS, with its credentials set."
    )


def await_writes(backend: Backend, finished: str) -> None:
    """If this batch or report job is a source's. It says what became of them."""
    store = backend.store
    try:
        for feed in feeds.all_feeds(store):
            batch_id = feed.state().get("submitted", "")
            if not (batch := batches.read_kept_batch(store, batch_id) if batch_id else None):
                continue
            last_id = (feed.plan.counts and batch.follow_up_id) or batch.id
            is_meant = finished in (batch.id, last_id)
            if is_meant and batches.read_batch(store, last_id).state == "finished":
                _see_through(backend, feed, batch.id)
    except JobmillError as error:
        backend.notify(f"Not waiting for write-back. {error}")


def _see_through(backend: Backend, feed: StoredFeed, batch_id: str) -> None:
    feed.wake()
    for is_time_to_say in _attending(backend, feed.plan.address):
        is_settled = feed.is_resting() and batch_id not in feed.batches(feed.state())
        if is_settled and all(write.held_for for write in feeds.waiting_writes(feed)):
            break
        if is_time_to_say:
            left = plural(backend.store.redis.hlen(feed.writes), "ticket")
            backend.notify(f"Writing back, within the rate limit: {left} to go.")
    counters = sorted((it for it in feed.state().items() if WRITTEN in it[0]), reverse=True)
    if counts := [f"{int(n):,} {name.removeprefix(WRITTEN)}" for name, n in counters]:
        backend.notify(f"Write-back to {feed.plan.address}: {'; '.join(counts)}.")
    for line in held_writes(feed):
        backend.notify(line)


def held_writes(feed: StoredFeed) -> Iterator[str]:
    held = Counter(write.held_for for write in feeds.waiting_writes(feed) if write.held_for)
    for reason, count in held.most_common(3):
        yield f"Not yet written to {plural(count, 'ticket')}. {reason} The workers will try again."


def _attending(backend: Backend, address: str) -> Iterator[bool]:
    """Polls while there is a worker for it. Yields whether it is time for a line on the wait."""
    said = checked = seen = 0.0
    for waited in polls(longest=0.1):
        if waited > checked + 1:
            checked = waited
            backend.start_worker(needs_model=False)
            if any(scheme_of(address) in offer.sources for offer in backend.offers()):
                seen = waited
            elif waited > seen + NO_WORKER_SECONDS:
                raise UnavailableError(
                    f"No worker for {address} is alive. Start one, and try again."
                )
        yield (is_time := waited > said + LINE_SECONDS)
        said = waited if is_time else said
