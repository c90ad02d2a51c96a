"""Checks this machine's settings against Redis, the workers, the archive and the provider."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from pydantic import Field
from redis.exceptions import ResponseError

from jobmill.errors import InputError, JobmillError, JobSignal, UnavailableError
from jobmill.llm import local
from jobmill.llm.chat import PROBE
from jobmill.llm.endpoint import Endpoint, resolve_endpoint, resolve_fallbacks
from jobmill.llm.failures import Rejected, Throttled, Transient
from jobmill.llm.terms import options_named_in
from jobmill.producers.backend import NO_REDIS, Backend
from jobmill.producers.operation import Flag, Operation
from jobmill.producers.pulls import Pull, held_writes
from jobmill.schemas.callers import DEFAULT_TEAM
from jobmill.schemas.sources import addresses_of
from jobmill.schemas.values import plural
from jobmill.settings import Settings
from jobmill.store import feeds, fleet, memory, pairing
from jobmill.store.archive.layout import Archive
from jobmill.store.connection import Store, count_online, decode_hash
from jobmill.store.events import topic

PROBE_SECONDS = 20
LAG_WARNING_SECONDS = 60


class Finding(NamedTuple):
    check: str
    level: Literal["ok", "warning", "problem"]
    detail: str
    exit_code: int = 1


class Examine(Operation):
    """Check Redis, the workers, the provider and the archive, and exit 1 on a problem.

    Where a provider is set up, this makes one call of a few tokens.
    """

    sources: Annotated[tuple[str, ...], Flag("SOURCE")] = Field(default=(), kw_only=False)
    """Help desks to check, beside those that are listed or were read in the last 35 days."""
    adopt_archive: bool = False
    """Make the folder in this machine's settings the archive from now on."""

    @property
    def needs_real_redis(self) -> bool:
        return False

    def run(self, backend: Backend) -> list[Finding]:
        try:
            if self.adopt_archive:
                _adopt_archive(backend)
            findings = [
                *_check_redis(backend),
                *_check_workers(backend),
                _check_archive(backend),
                *_check_sources(backend, self.sources),
            ]
        except UnavailableError as error:
            part = "archive" if isinstance(error, pairing.OtherArchiveError) else "redis"
            findings = [Finding(part, "problem", str(error), error.exit_code)]
        return [*findings, _check_provider(backend.settings), *_check_fallbacks(backend.settings)]


def _check_redis(backend: Backend) -> Iterator[Finding]:
    store = backend.store
    if not backend.is_durable:
        yield Finding("redis", "warning", NO_REDIS)
        return
    version = str(store.info("server").get("redis_version", "unknown"))
    place = "embedded" if backend.is_embedded else f"at {store.address}"
    store.run("count_backlog", {"first": 0, "last": 0})  # Raises if no script could work here.
    yield Finding("redis", "ok", f"Version {version}, {place}.")
    yield _check_persistence(store)
    yield from _check_replication(store)

    policy = store.info("memory").get("maxmemory_policy", "unknown")
    if policy == "noeviction":
        yield Finding("eviction", "ok", "maxmemory-policy is noeviction.")
    else:
        advice = f"maxmemory-policy is {policy}, so Redis may drop data. Set it to noeviction."
        yield Finding("eviction", "problem" if policy.startswith("allkeys") else "warning", advice)
    if (now := memory.measure(store)).limit:
        used = f"{now.used / 1e6:,.0f} of {now.limit / 1e6:,.0f} MB are used"
        used += (
            f", and unfinished jobs will add {now.expected / 1e6:,.0f}." if now.expected else "."
        )
        if now.room_below(memory.FULL) < 0:
            yield Finding("memory", "problem", f"{used} Producers are held back. Raise maxmemory.")
        elif now.room_below(memory.SHORT) < 0:
            yield Finding("memory", "warning", f"{used} Results leave early, for the archive.")
        else:
            yield Finding("memory", "ok", used)


def _check_persistence(store: Store) -> Finding:
    try:
        reply = store.redis.execute_command("CONFIG", "GET", "append*")
        config = decode_hash(reply)
    except ResponseError:
        return Finding("persistence", "warning", "CONFIG is off, so ask the host how it syncs.")
    if config.get("appendonly") != "yes":
        loss = "appendonly is off: a Redis crash loses every job and result since its last snapshot"
    elif (sync := config.get("appendfsync")) != "always":
        span = "about a second" if sync == "everysec" else "about half a minute"
        loss = (
            f"appendfsync is {sync}: a crash of Redis's machine can lose {span} of accepted jobs "
            "and results, and a job whose event was already read may then end again"
        )
    else:
        return Finding("persistence", "ok", "appendonly is on, with appendfsync always.")
    return Finding("persistence", "warning", f"{loss}. Set appendonly yes and appendfsync always.")


def _check_replication(store: Store) -> Iterator[Finding]:
    replication = store.info("replication")
    if replication.get("role") == "slave":
        advice = "This is a replica, and takes no writes. Name the primary, or its Sentinels."
        yield Finding("replication", "problem", advice)
        return
    online, needed = count_online(replication), store.replicas_needed()
    have = f"{plural(online, 'replica')} online, and a write needs {needed}."
    if replication and online < needed:
        yield Finding("replication", "problem", f"{have} Submissions and the archive wait.")
    elif needed:
        yield Finding("replication", "ok", have)
    elif online:
        advice = "A failover can lose jobs, and run a tool twice. Unset JOBMILL_REDIS_REPLICAS."
        yield Finding("replication", "warning", f"{have} {advice}")
    elif store.sentinel:
        yield Finding("replication", "warning", "No replica is online, so none can take over.")


def _check_workers(backend: Backend) -> Iterator[Finding]:
    workers = fleet.live_workers(backend.store)
    if workers:
        uses = sorted({f"{worker.model} at {worker.provider}" for worker in workers})
        mixed = " Any of them may be given any batch, so give all the same provider."
        is_mixed = len({worker.provider for worker in workers}) > 1
        detail = f"{plural(len(workers), 'worker')}, using {' and '.join(uses)}."
        yield Finding("workers", "warning" if is_mixed else "ok", detail + mixed * is_mixed)
    elif not backend.is_embedded:
        yield Finding("workers", "warning", "No worker is alive. Start one with `jobmill worker`.")
    for worker in workers:
        if worker.archive_problem:
            yield Finding("archive", "problem", f"{worker.id}: {worker.archive_problem}")


def _adopt_archive(backend: Backend) -> None:
    try:
        pairing.adopt(backend.connection)
    except OSError as error:
        location = Archive(backend.settings.archive_location).location
        raise pairing.OtherArchiveError(
            f"Can't adopt {location}: {error.strerror or error}."
        ) from None


def _check_archive(backend: Backend) -> Finding:
    store, archive = (
        backend.store.for_team(DEFAULT_TEAM),
        Archive(backend.settings.archive_location),
    )
    try:
        progress = topic.archive_progress(store)
        if not backend.is_embedded and progress.archive_id not in (None, archive.read_id()):
            return Finding(
                "archive",
                "warning",
                f"The archive is at {progress.location}, and {archive.location} is another "
                "folder, so a worker won't start here. Mount it, or use --adopt-archive.",
            )
        archive.check_writable()
    except OSError as error:
        reason = error.strerror or error
        return Finding("archive", "problem", f"Can't write to {archive.location}: {reason}.")
    events, seconds = topic.archive_lag(backend.store)
    detail = f"{archive.location}, {plural(events, 'event')} behind."
    return Finding("archive", "warning" if seconds > LAG_WARNING_SECONDS else "ok", detail)


def _check_sources(backend: Backend, named: Sequence[str]) -> Iterator[Finding]:
    used = [feed for feed in feeds.all_feeds(backend.store) if feed.is_in_use()]
    listed = addresses_of(backend.store.team, backend.settings.sources)
    for address in dict.fromkeys([*named, *listed, *(feed.plan.address for feed in used)]):
        own = [feed for feed in used if feed.plan.address == address]
        quiet, notices = backend.acting_for(backend.caller, backend.adapter), list[str]()
        quiet.notify = notices.append
        try:
            pull = Pull(address)
            pull.plan = max(
                (feed.plan for feed in own), key=lambda it: it.writes, default=pull.plan
            )
            backend.start_worker(needs_model=False)
            pull.look(quiet)
            yield Finding("source", "ok", " ".join(notices))
        except JobmillError as error:
            # One that no worker is set up for may simply have been given up.
            is_past = isinstance(error, InputError) and address not in (*named, *listed)
            yield Finding("source", "warning" if is_past else "problem", str(error))
        for feed in own:
            yield from (Finding("write-back", "warning", line) for line in held_writes(feed))


def _check_provider(settings: Settings) -> Finding:
    try:
        endpoint = resolve_endpoint(settings)
        if endpoint.is_local and settings.redis_url and not settings.provider:
            return Finding("provider", "ok", "No key or URL is set here; only workers need one.")
        if endpoint.is_local:
            local.require_extra()
            return Finding("provider", "ok", f"{endpoint.model} on {endpoint.label}.")
    except JobmillError as error:
        return Finding("provider", "problem", str(error))
    return _try_a_call("provider", settings, endpoint)


def _check_fallbacks(settings: Settings) -> Iterator[Finding]:
    try:
        for endpoint in resolve_fallbacks(settings):
            finding = _try_a_call("fallback", settings, endpoint)
            if finding.level == "problem":
                detail = f"{endpoint.title}, in JOBMILL_FALLBACKS: {finding.detail}"
                finding = finding._replace(detail=detail)
            yield finding
    except JobmillError as error:
        yield Finding("fallback", "problem", str(error))


def _try_a_call(check: str, settings: Settings, endpoint: Endpoint) -> Finding:
    try:
        asyncio.run(_probe(settings, endpoint))
    except Throttled:
        return Finding(check, "warning", f"{endpoint.label} is throttling this key.")
    except (JobmillError, JobSignal, Transient) as error:
        return Finding(check, "problem", str(error))
    return Finding(check, "ok", f"{endpoint.title} answers.")


async def _probe(settings: Settings, endpoint: Endpoint) -> None:
    from jobmill.llm.provider import Provider

    impatient = replace(endpoint, timeout_seconds=min(endpoint.timeout_seconds, PROBE_SECONDS))
    provider = Provider(settings, impatient, lambda *_: None)
    try:
        try:
            await provider.send(endpoint.model, PROBE, PROBE.max_output_tokens, set())
        except Rejected as rejected:
            if not (without := options_named_in(rejected.details)):
                raise
            await provider.send(endpoint.model, PROBE, PROBE.max_output_tokens, without)
    finally:
        await provider.close()
