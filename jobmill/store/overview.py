"""What is going on: workers, queues and lag at a glance, and what holds each batch up."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from pydantic import BaseModel

from jobmill.errors import NewerFormatError, NotFoundError
from jobmill.schemas.holdups import Holdup
from jobmill.schemas.records import BatchStatus, WorkerStatus
from jobmill.schemas.sources import addresses_of
from jobmill.store import fleet, sessions, teams
from jobmill.store.connection import Store
from jobmill.store.erasure import eraser
from jobmill.store.events import topic
from jobmill.store.ids import is_single
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import StoredBatch

MOST_UNFINISHED = 200
MOST_RECENT = 10


class QueueStatus(BaseModel):
    waiting: int = 0
    """Jobs that no worker holds, outside paused batches."""
    running: int = 0
    paused: int = 0
    oldest_seconds: float = 0
    """The age of the oldest batch with jobs still to run."""


class ArchiveStatus(BaseModel):
    location: str | None
    lag_events: int
    lag_seconds: float
    problems: list[str]


class Overview(BaseModel):
    workers: list[WorkerStatus]
    queues: dict[str, QueueStatus]
    batches: list[BatchStatus]
    """The unfinished ones and the latest, newest first."""
    archive: ArchiveStatus
    notices: list[str]


def read_overview(store: Store) -> Overview:
    workers = fleet.live_workers(store)
    unfinished = batches.unfinished_ids(store, MOST_UNFINISHED)
    found: list[BatchStatus] = []
    notices = [eraser.UNFINISHED] if eraser.is_unfinished(store) else []
    notices += filter(None, [teams.read_team(store).warning])
    for batch_id in dict.fromkeys(unfinished + batches.newest_batches(store, 0, MOST_RECENT)):
        try:
            found.append(explained(store, batches.read_batch(store, batch_id), workers))
        except NotFoundError:
            continue
        except NewerFormatError as error:
            notices.append(str(error))

    lag_events, lag_seconds = topic.archive_lag(store)
    listed = (s for s in found if not is_single(s.id) or s.state == "paused")
    return Overview(
        workers=[_as_seen_by(store, w) for w in sorted(workers, key=lambda worker: worker.id)],
        queues=read_queues(store, sorted({kind for worker in workers for kind in worker.kinds})),
        batches=sorted(listed, key=lambda status: status.created_at, reverse=True),
        archive=ArchiveStatus(
            location=topic.archive_progress(store).location,
            lag_events=lag_events,
            lag_seconds=lag_seconds,
            problems=[f"{w.id}: {w.archive_problem}" for w in workers if w.archive_problem],
        ),
        notices=notices,
    )


def _as_seen_by(store: Store, worker: WorkerStatus) -> WorkerStatus:
    """Without other teams' sources and channels, or what holds up only their batches."""
    holdups = []
    for seen in worker.holdups:
        found = store.redis.zmscore(store.keys.UNFINISHED, seen.batches) if seen.batches else []
        own = [batch_id for batch_id, score in zip(seen.batches, found, strict=True) if score]
        if own or not seen.batches:
            holdups.append(seen.model_copy(update={"batches": own}))
    sources = addresses_of(store.team, worker.listed_sources)
    channels = [name for name in worker.channels if name.startswith(f"{store.team}/")]
    shown = {"holdups": holdups, "listed_sources": sources, "channels": channels}
    return worker.model_copy(update=shown)


def read_queues(store: Store, kinds: Iterable[str]) -> dict[str, QueueStatus]:
    """Every unfinished job, by kind. `kinds` are listed even if they have none."""
    queues = {kind: QueueStatus() for kind in kinds}
    for part in batches.backlog(store):
        queue = queues.setdefault(part.kind, QueueStatus())
        queue.waiting += part.waiting
        queue.running += part.running
        queue.paused += part.paused
        queue.oldest_seconds = max(queue.oldest_seconds, part.oldest_ms / 1000)
    return queues


def explained(
    store: Store, batch: StoredBatch, workers: Sequence[WorkerStatus] | None = None
) -> BatchStatus:
    """Its status, with its holdup. Give the live `workers` to spare reading them for each batch."""
    status = batch.status()
    status.holdup = holdup_of(store, batch, workers)
    return status


def holdup_of(
    store: Store, batch: StoredBatch, workers: Sequence[WorkerStatus] | None = None
) -> Holdup | None:
    if batch.state == "finished":
        return None
    if pause := batch.pause_reason:
        return Holdup.of("paused", reason=pause.code, detail=pause.message)
    unfinished = batch.counts.total - batch.counts.ended
    if not unfinished:
        return Holdup.of("producer")
    if batch.awaiting_approval == unfinished:
        return Holdup.of("approval", jobs=unfinished)
    workers = fleet.live_workers(store) if workers is None else workers
    workers = [worker for worker in workers if worker.covers(batch.kind, batch.needs)]
    if not workers:
        return Holdup.of("no_worker", kind=batch.kind)
    if ahead := sessions.turn_ahead_of(store, batch):
        return Holdup.of("earlier_turn", job_id=ahead)
    if batch.running:
        return _seen_by(workers, batch)
    if batch.at_provider:
        return Holdup.of("provider_batch", jobs=batch.at_provider)
    if due := store.redis.zscore(store.keys.WAKEUPS, batch.id):
        return Holdup.of("deferred", datetime.fromtimestamp(due / 1000, UTC))
    return _seen_by(workers, batch) or Holdup.of("queued")


def _seen_by(workers: Sequence[WorkerStatus], batch: StoredBatch) -> Holdup | None:
    seen = (seen for worker in workers for seen in worker.holdups)
    found = (each.holdup for each in seen if each.concerns(batch.id, batch.model))
    return min(found, key=lambda holdup: holdup.rank, default=None)
