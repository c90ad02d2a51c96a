"""A worker's side of the lifecycle: claiming, renewing, committing and sweeping."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

import orjson

from jobmill.schemas.callers import DEFAULT_TEAM
from jobmill.schemas.records import JobStatus, WorkerStatus
from jobmill.schemas.sessions import SessionWrite
from jobmill.sizes import pages
from jobmill.store.connection import Store, decode_hash
from jobmill.store.jobs.batches import decode_input
from jobmill.store.jobs.spec import StoredBatch


class Outcome(StrEnum):
    COMMITTED = "committed"
    HANDED_BACK = "handed_back"
    UNFIT = "unfit"
    STALE = "stale"
    NEWER_FORMAT = "newer_format"
    GRANTED = "granted"
    GRANTED_LATE = "granted_late"
    WAIT = "wait"
    EXHAUSTED = "exhausted"
    TEAM_EXHAUSTED = "team_exhausted"
    RECORDED = "recorded"
    HALTED = "halted"


_OUTCOMES = {outcome.encode(): outcome for outcome in Outcome}


@dataclass(slots=True)
class ClaimedJob:
    index: str
    known: dict[str, Any]
    """The fields that its record has however it ends, `id` among them."""
    body: bytes
    digest: str
    crashes: int
    cached: bytes
    step_header: bytes = b""
    """Empty unless an earlier attempt has recorded steps."""
    answers: bytes = b""
    """What the provider's Batch API has said to it so far."""


@dataclass(slots=True, weakref_slot=True)
class Claim:
    store: Store
    """Its team's."""
    token: str
    batch: StoredBatch
    session: dict[str, str]
    jobs: list[ClaimedJob]
    has_team_budget: bool = False


class Submitted(NamedTuple):
    """A job that a handler has submitted, which its own job's commit creates."""

    id: str
    fields: list[str]
    encoded: bytes


@dataclass(slots=True)
class Ending:
    """What a worker reports of one job. `returned` hands it back to run later."""

    token: str
    batch_id: str
    index: str
    status: JobStatus | Literal["returned"]
    fields: bytes = b""
    """The job's own part of its record, as JSON. The commit adds the rest."""
    counters: dict[str, int] = field(default_factory=dict)
    error: tuple[str, str] | None = None
    """A code and a message."""
    usage: dict[str, Any] | None = None
    attempts: int = 1
    model: str | None = None
    """The one that answered, if that isn't the batch's."""
    failed_input: str | None = None
    """Stands for the input of a job that called the model and failed."""
    digest: str = ""
    cache_entry: bytes = b""
    session: SessionWrite | None = None
    submitted: Sequence[Submitted] = ()
    delay_seconds: float = 0
    pause: tuple[str, str] | None = None
    request: bytes = b""
    """For the provider's Batch API, or for a person. The job waits for the answer."""
    approval: tuple[str, float] | None = None
    """If the request is for a person, its id and the seconds that they have."""

    def size(self) -> int:
        size = len(self.fields or self.request) + len(self.cache_entry)
        if self.session:
            size += sum(map(len, [*self.session.turns, *self.session.fields.values()]))
        for job in self.submitted:
            size += len(job.encoded) + sum(map(len, job.fields))
        return size

    def as_args(self) -> dict[str, Any]:
        args: dict[str, Any] = {
            "token": self.token,
            "batch": self.batch_id,
            "index": self.index,
            "status": self.status,
            "counters": self.counters,
        }
        if self.attempts != 1:
            args["attempts"] = self.attempts
        if self.usage:
            args["usage"] = orjson.dumps(self.usage).decode()
        if self.error:
            args["error"] = orjson.dumps({"code": self.error[0], "message": self.error[1]}).decode()
        if self.model:
            args["model"] = self.model
        if self.failed_input:
            args["failed_input"] = self.failed_input
        if self.cache_entry:
            args["digest"] = self.digest
        if self.session:
            fields = [part for pair in self.session.fields.items() for part in pair]
            args["session"] = {"fields": fields, "turns": self.session.turns}
        if self.submitted:
            args["submitted"] = [
                {"id": job.id, "fields": job.fields, "input": job.encoded.decode()}
                for job in self.submitted
            ]
        if self.status == "returned":
            args["delay_ms"] = round(self.delay_seconds * 1000)
        if self.approval:
            args["approval"] = {"id": self.approval[0], "ms": round(self.approval[1] * 1000)}
        elif self.request:
            args["files"] = True
        if self.pause:
            args["pause"] = {"code": self.pause[0], "message": self.pause[1]}
        return args


@dataclass(slots=True)
class Reservation:
    """A job's call on its batch's budget and its team's, as `reserve.lua` takes it."""

    token: str
    batch: str
    index: str
    spent: int
    held: list[int]
    most: int
    overrun: int
    kept: int


class _Fenced(Protocol):
    token: str


Fenced = TypeVar("Fenced", bound=_Fenced)


class Swept(NamedTuple):
    reaped_jobs: int
    resent_messages: int
    more: bool


@dataclass(frozen=True)
class Leases:
    """The transitions that one worker makes, for any team."""

    store: Store
    worker: str
    lease_seconds: float
    cache_seconds: float = 0
    routes: Sequence[str] = ()
    plugins: frozenset[str] = frozenset()
    cache_scopes: Mapping[str, str] = field(default_factory=dict)
    """By kind, what a cached result must share with this worker, besides the model."""
    provider_id: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of the user's code, by kind and by need."""
    _claims: WeakValueDictionary[str, Claim] = field(
        default_factory=WeakValueDictionary, init=False
    )
    """By token, for as long as any of their jobs is in this process."""

    def claim(
        self, token: str, batch_id: str, model: str, room: int, team: str = DEFAULT_TEAM
    ) -> Claim | Outcome:
        store = self.store.for_team(team)
        args = {"token": token, "batch": batch_id, "model": model, "request": secrets.token_hex(8)}
        plugins = dict.fromkeys(self.plugins, True)
        offer = {"routes": self.routes, "plugins": plugins, "provider": self.provider_id}
        outcome, *claimed = self._run(
            store, "claim", **args, **offer, **self._cache, versions=self.versions, room=room
        )
        if not claimed:
            return Outcome(outcome.decode())
        batch, session, is_capped, jobs = claimed
        self._claims[token] = claim = Claim(
            store,
            token,
            StoredBatch.from_hash(batch_id, decode_hash(batch)),
            decode_hash(session),
            [
                ClaimedJob(index.decode(), *decode_input(stored), int(crashes or 0), *rest)
                for index, stored, crashes, *rest in zip(*[iter(jobs)] * 6, strict=True)
            ],
            bool(is_capped),
        )
        return claim

    def commit(self, endings: Sequence[Ending]) -> list[Outcome]:
        def send(store: Store, some: list[Ending]) -> Any:
            return self._run(
                store,
                "commit",
                *(part for e in some for part in (e.fields or e.request, e.cache_entry)),
                request=secrets.token_hex(8),
                endings=[ending.as_args() for ending in some],
                provider=self.provider_id,
                **self._cache,
            )

        bounded = pages(endings, len(endings), Ending.size)
        return [outcome for page in bounded for outcome in self.by_team(page, send)]

    def heartbeat(
        self, advert: WorkerStatus, tokens: Sequence[str], *, leaving: bool = False
    ) -> set[str]:
        """Renew these leases, and return the ones whose jobs should stop making calls."""
        args = {"routes": self.routes, "advert": advert.model_dump_json(), "leaving": leaving}
        held: dict[str, list[str]] = {self.store.team: []}
        for token in tokens:
            held.setdefault(self._store_of(token).team, []).append(token)
        store = self.store.unguarded()  # A worker that is waiting for a restore is alive.
        return {
            token.decode()
            for team, some in held.items()
            for token in self._run(store.for_team(team), "heartbeat", **args, tokens=some)
        }

    def isolate(self, token: str, index: str) -> bool:
        outcome = self._run(self._store_of(token), "isolate", token=token, index=index)
        return bool(outcome == b"isolated")

    def count_deferral(self, claim: Claim, index: str, *, is_hasty: bool) -> tuple[int, int]:
        """How often the job was put off before, and how often in a row for next to no time."""
        place = {"token": claim.token, "batch": claim.batch.id, "index": index}
        earlier, hasty = claim.store.run("count_deferral", place | {"is_hasty": is_hasty})
        return earlier, hasty

    def reserve(self, reservations: Sequence[Reservation]) -> list[Outcome]:
        return self.by_team(
            reservations, lambda store, some: self._run(store, "reserve", requests=some)
        )

    def sweep(self, *, reap: bool) -> Swept:
        args = {"routes": self.routes, "reap": reap, "resend_ms": round(self.lease_seconds * 400)}
        swept = [self._run(store, "sweep", **args) for store in self.store.all_teams()]
        reaped, resent, more = map(sum, zip(*swept, strict=True))
        return Swept(reaped, resent, bool(more))

    def by_team(
        self, requests: Sequence[Fenced], send: Callable[[Store, list[Fenced]], list[bytes]]
    ) -> list[Outcome]:
        """Send each team's requests to its store, and give the outcomes in the requests' order."""
        teams = {token: self._store_of(token).team for token in {r.token for r in requests}}
        words = {
            team: iter(
                send(self.store.for_team(team), [r for r in requests if teams[r.token] == team])
            )
            for team in set(teams.values())
        }
        return [_OUTCOMES[next(words[teams[request.token]])] for request in requests]

    def _store_of(self, token: str) -> Store:
        """Tokens are the fleet's, so any other team's store takes one for stale."""
        claim = self._claims.get(token)
        return claim.store if claim else self.store

    @property
    def _cache(self) -> dict[str, Any]:
        return {
            "cache_ms": str(round(self.cache_seconds * 1000)),
            "cache_scopes": self.cache_scopes,
        }

    def _run(self, store: Store, script: str, *bulk: bytes, **args: Any) -> Any:
        lease_ms = round(self.lease_seconds * 1000)
        return store.run(script, {"worker": self.worker, "lease_ms": lease_ms, **args}, *bulk)
