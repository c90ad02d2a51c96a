"""Reconciles the three places where a result stands: its record, the topic and the archive.

It is safe beside running workers. What ends while it reads is left for the next audit.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, get_args

import orjson
from pydantic import BaseModel

from jobmill.errors import NotFoundError
from jobmill.schemas.records import BatchStatus, JobStatus
from jobmill.store import ids
from jobmill.store.archive.layout import Archive, Event
from jobmill.store.archive.reading import ArchiveNeededError
from jobmill.store.connection import Store
from jobmill.store.erasure import eraser
from jobmill.store.events import replay, topic
from jobmill.store.ids import START, is_single, order
from jobmill.store.jobs import batches
from jobmill.store.jobs.records import read_records

MOST_LISTED = 100


class Audit(BaseModel):
    batches: int = 0
    records: int = 0
    events: int = 0
    archived: int = 0
    awaiting_archive: int = 0
    mismatch_count: int = 0
    mismatches: list[str] = []
    """The first hundred."""


class _Seen(NamedTuple):
    position: tuple[int, int]
    subject: str
    status: str
    content: int


def audit(store: Store, archive: Archive, batch_id: str | None = None) -> Audit:
    chosen = [batch_id] if batch_id else batches.all_ids(store)
    auditor = _Auditor(store, archive, batch_id)
    if eraser.is_unfinished(store):
        auditor.note([eraser.UNFINISHED])
    for found in chosen:
        try:
            auditor.check(found)
        except NotFoundError:
            continue  # Its retention ended meanwhile.
        except ArchiveNeededError as error:
            auditor.note([f"{found}: {error}"])
        except OSError as error:
            auditor.note([f"{found}: its archive can't be read: {error}"])
    return auditor.report


class _Auditor:
    def __init__(self, store: Store, archive: Archive, batch_id: str | None) -> None:
        self.report = Audit()
        self._store = store
        self._archive = archive
        self._cursor = order(topic.archive_progress(store).cursor)
        last = topic.last_position(store)
        self._published = _by_batch(_topic_events(store, last), batch_id)
        self._floor, self._last = order(replay.extent(store).floor), order(last)

    def note(self, mismatches: Iterable[str]) -> None:
        for mismatch in mismatches:
            self.report.mismatch_count += 1
            if len(self.report.mismatches) < MOST_LISTED:
                self.report.mismatches.append(mismatch)

    def check(self, batch_id: str) -> None:
        published, archived = self._published[batch_id], self._read_archive(batch_id)
        self.report.batches += 1
        self.report.events += len(published)
        self.report.archived += len(archived)
        self.report.awaiting_archive += sum(seen.position > self._cursor for seen in published)
        self.note(self._compare_copies(published, archived))

        # A key that is submitted again after its retention gives the same id a new life.
        before = batches.read_status(self._store, batch_id)
        born = round(before.created_at.timestamp() * 1000), 0
        events = {seen.position: seen for seen in archived + published if seen.position >= born}
        latest: dict[str, _Seen] = {}
        for seen in sorted(events.values()):
            earlier = latest.get(seen.subject)
            if earlier and earlier.status not in ("failed", "finished"):
                self.note([f"{seen.subject}: it ended twice"])
            latest[seen.subject] = seen

        mismatches = list(self._compare_records(before, latest))
        is_still = before == batches.read_status(self._store, batch_id)
        if is_still and order(before.position or START) <= self._last:
            self.note(mismatches)

    @cached_property
    def _archived_singles(self) -> dict[str, list[_Seen]]:
        return _by_batch(self._archive.single_job_events())

    def _read_archive(self, batch_id: str) -> list[_Seen]:
        if is_single(batch_id):
            found = self._archived_singles
        else:
            found = _by_batch(self._archive.events(batch_id=batch_id))
        return [seen for seen in found[batch_id] if seen.position <= self._last]

    def _compare_copies(self, published: list[_Seen], archived: list[_Seen]) -> Iterator[str]:
        copies, in_topic = Counter(archived), set(published)
        for seen in published:
            if seen.position <= self._cursor and seen not in copies:
                yield f"{seen.subject}: its event is missing from the archive, or differs there"
        for seen, count in copies.items():
            if count > 1:
                yield f"{seen.subject}: it is archived {count} times"
            if seen.position > self._floor and seen not in in_topic:
                yield f"{seen.subject}: its archived event isn't in the result stream"

    def _compare_records(self, batch: BatchStatus, latest: dict[str, _Seen]) -> Iterator[str]:
        statuses: Counter[str] = Counter()
        records = read_records(self._store, batch.id, 0, batch.counts.total)
        for index, record in enumerate(records):
            job_id = ids.job_id(batch.id, index)
            seen = latest.get(job_id)
            if record:
                statuses[record["status"]] += 1
                if seen is None:
                    yield f"{job_id}: it has a record, but no event"
                elif seen.content != _fingerprint(record):
                    yield f"{job_id}: its record differs from its event"
            elif batch.state == "finished" or (seen and seen.status != "failed"):
                yield f"{job_id}: it has ended, but has no record"
        self.report.records += statuses.total()
        for status in get_args(JobStatus):
            if (counted := getattr(batch.counts, status)) != statuses[status]:
                yield f"{batch.id}: it counts {counted} {status}, but {statuses[status]} records do"
        if batch.state == "finished" and batch.id not in latest:
            yield f"{batch.id}: it has finished, but has no final event"


def _topic_events(store: Store, last: str) -> Iterator[tuple[str, Event]]:
    for entries in topic.read_pages(store, last=last):
        for position, stored in entries:
            try:
                event = orjson.loads(stored)
                if event["source"] == "/jobmill":
                    yield position, event
            except (ValueError, KeyError, TypeError):
                continue  # Another program's entry.


def _by_batch(
    events: Iterable[tuple[str, Event]], only: str | None = None
) -> dict[str, list[_Seen]]:
    grouped = defaultdict(list)
    for position, event in events:
        data, status = event["data"], event["type"].rpartition(".")[2]
        if only in (None, data["batch_id"]):
            seen = _Seen(order(position), event["subject"], status, _fingerprint(data))
            grouped[data["batch_id"]].append(seen)
    return grouped


def _fingerprint(data: dict[str, Any]) -> int:
    return hash(orjson.dumps(data, option=orjson.OPT_SORT_KEYS))
