"""The operation that says which sources a team can read, and how their reading stands."""

from datetime import datetime
from typing import get_args

from pydantic import BaseModel, Field

from jobmill.producers.backend import Backend
from jobmill.producers.operation import Operation
from jobmill.producers.pulls import Access, access_to
from jobmill.schemas.callers import Role
from jobmill.schemas.sources import Pulled, Write, WriteBack, addresses_of, scheme_of
from jobmill.sources.catalog import BUILT_IN_SOURCES
from jobmill.store import feeds
from jobmill.store.feeds import PAGE, WRITTEN, StoredFeed
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import follow_up_fields


class FeedStatus(BaseModel):
    """The runs that ask a source for the same thing, and so share a place in its changes."""

    id: str
    name: str = Field(description="That of its series, or else of its latest batch.")
    is_for_reports: bool
    write_back: list[WriteBack]
    is_reading: bool
    read_at: datetime | None = Field(description="When its latest reading ended.")
    problem: str | None = Field(description="Why that reading failed.")
    batch_id: str | None = Field(description="The latest that had any of its tickets.")
    waiting: int = Field(description="Tickets that have been read, and are in no finished batch.")
    unwritten: int = Field(description="Tickets whose note or tags are still to be written.")
    held_for: list[str] = Field(description="Why some of those wait.")
    written: dict[str, int] = Field(description="The writes since its latest run, by outcome.")


class SourceStatus(BaseModel):
    address: str
    access: Access = Field(description="Whether the workers would read it for this caller.")
    write_back: list[WriteBack] = Field(description="What its service may take.")
    feeds: list[FeedStatus] = Field(description="Those of the last 35 days, the latest first.")


class Service(BaseModel):
    form: str = Field(examples=["zendesk://SUBDOMAIN"])
    credentials: str = Field(description="The names of the workers' settings for it.")
    is_set_up: bool = Field(description="Whether a live worker has those.")


class Sources(BaseModel):
    sources: list[SourceStatus]
    services: list[Service] = Field(description="The built-in ones.")


class ListSources(Operation):
    """The help desks that the workers list or have read lately, and how their reading stands.

    It asks no help desk, and shows no credentials.
    """

    role = Role.READ
    route = "GET /sources"

    def run(self, backend: Backend) -> Sources:
        store, offers = backend.store, backend.offers()
        listed = addresses_of(store.team, [it for offer in offers for it in offer.listed_sources])
        found: dict[str, list[FeedStatus]] = {address: [] for address in listed}
        for feed in filter(StoredFeed.is_recent, feeds.all_feeds(store)):
            found.setdefault(feed.plan.address, []).append(_status(feed))
        sources = [
            SourceStatus(
                address=address,
                access=access_to(backend, offers, address),
                write_back=[it for it in get_args(WriteBack) if _may_take(address, it)],
                feeds=sorted(own, key=lambda it: (it.is_reading, str(it.read_at or "")))[::-1],
            )
            for address, own in sorted(found.items())
        ]
        set_up = {scheme for offer in offers for scheme in offer.sources}
        services = [
            Service(form=source.form, credentials=source.credentials, is_set_up=scheme in set_up)
            for scheme, source in BUILT_IN_SOURCES.items()
        ]
        return Sources(sources=sources, services=services)


def _may_take(address: str, what: str) -> bool:
    """Only the workers know a source of the user's own, and they refuse what it can't do."""
    known = BUILT_IN_SOURCES.get(scheme_of(address))
    return known is None or known.can_write(what)


def _status(feed: StoredFeed) -> FeedStatus:
    redis, state = feed.store.redis, feed.state()
    outcome = Pulled.model_validate_json(state.get("outcome", "{}"))
    batch_id = state.get("last_batch")
    batch = batches.read_kept_batch(feed.store, batch_id) if batch_id else None
    series = batch and feed.plan.counts and follow_up_fields(batch).get("name")
    some_writes = map(Write.model_validate_json, redis.hscan(feed.writes, count=PAGE)[1].values())
    written = {name: int(count) for name, count in state.items() if name.startswith(WRITTEN)}
    return FeedStatus(
        id=feed.name,
        name=series or (batch.name if batch else ""),
        is_for_reports=feed.plan.counts,
        write_back=list(feed.plan.writes),
        is_reading=state.get("asked") != state.get("answered"),
        read_at=outcome.at,
        problem=outcome.problem,
        batch_id=batch_id,
        waiting=redis.hlen(feed.owed),
        unwritten=redis.hlen(feed.writes),
        held_for=sorted({write.held_for for write in some_writes if write.held_for})[:3],
        written={name.removeprefix(WRITTEN): count for name, count in sorted(written.items())},
    )
