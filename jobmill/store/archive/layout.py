"""The archive's layout: how a range of topic entries becomes files, and how to read them back.

archive.json                                     the archive's id
<day>/<batch>/<first>_<last>.jsonl               job records of one range of the topic
<day>/<batch>/<position>_<position>.event.json   a batch.finished event
<day>/<batch>/manifest.json                      the data of the latest such event, and its hash
<day>/single-jobs/<first>_<last>.jsonl           jobs submitted on their own
<day>/approvals/<position>_<position>.event.json an approval's request, or its decision
<day>/erasures/<position>_<position>.event.json  the ids of jobs that were erased
<day>/topics/<first>_<last>.events.json          by position, events of tickets' topics
<day>/changes/<first>_<last>.events.json         likewise, those of a series' changes
foreign/<position>.txt                           what another program wrote to the topic
index/<its id's end>/<single job>.json           its hash, once Redis has forgotten it
index/<its id's end>/<batch>.hashes              a hash of each job's text
erased/<name>.json                               keyed hashes of erased tickets
waiting/<batch>.<name>                           encrypted inputs, as `overflow.py` has them
state/<number>.keys, <number>.base               Redis's lasting keys, as `lasting.py` has them
teams/<team>/...                                 the same but the id, for any team but the default
"""

import heapq
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit

import orjson

from jobmill.schemas.callers import DEFAULT_TEAM, TEAM_NAME
from jobmill.schemas.events import BATCH_FINISHED, OTHER_TYPES, SERIES_TYPES
from jobmill.schemas.records import FORMAT_VERSION, check_format
from jobmill.store.archive.folders import MARKER, TEAMS, WRITE_CHECK, open_folder
from jobmill.store.ids import START, Entry, is_batch_id, is_single, order

Event = dict[str, Any]
Fields = dict[str, str]
"""Those of a batch's or a single job's hash in Redis."""
ReadHashes = Callable[[list[str]], Mapping[str, Fields]]

MANIFEST = "manifest.json"
STORED = "stored"
"""Where a manifest has the fields of its batch's hash in Redis."""
SINGLES = "single-jobs"
BUNDLE = ".events.json"
WRITERS = 16

_SPAN = re.compile(r"/\d+-\d+_\d+-\d+\.(jsonl|events?\.json)$")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def batch_folder(batch_id: str) -> str:
    """A batch stays in one folder, under the day on which it was created."""
    day = batch_id.split("-")[1]
    return f"{day[:4]}-{day[4:6]}-{day[6:]}/{batch_id}"


class Archive:
    """One team's part of the archive at `location`. The id is the whole archive's."""

    def __init__(self, location: str, team: str = DEFAULT_TEAM) -> None:
        parts = urlsplit(location)
        self.location = (
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            if "://" in location
            else location
        )
        """Without credentials."""
        self._url = location
        self._top = self.folder = open_folder(location)
        if team != DEFAULT_TEAM:
            self.location = f"{self.location.rstrip('/')}/{TEAMS}{team}"
            self.folder = open_folder(location, f"{TEAMS}{team}/")

    def read_id(self) -> str | None:
        try:
            marker = orjson.loads(self._top.read(MARKER))
            check_format(marker["format_version"], f"The archive at {self.location}")
            return str(marker["id"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise OSError(f"{MARKER} is damaged; delete it and adopt the folder again") from None

    def create_id(self) -> str:
        marker = {"id": secrets.token_hex(8), "format_version": FORMAT_VERSION}
        if self.read_id() is None:
            with suppress(FileExistsError):
                self._top.write(MARKER, orjson.dumps(marker), replace=False)
        return self.read_id() or str(marker["id"])

    def write_chunk(
        self, entries: Sequence[Entry], read_hashes: ReadHashes
    ) -> list[dict[str, Any]]:
        """Write a range of the topic, and return the manifests of the batches that it finishes."""
        lines: dict[str, list[bytes]] = defaultdict(list)
        folders: dict[str, str] = {}
        finishes: dict[str, list[tuple[str, Event]]] = defaultdict(list)
        bundles: dict[str, dict[str, Event]] = defaultdict(dict)
        for position, stored in entries:
            try:
                event = orjson.loads(stored)
                record = event["data"]
                check_format(record["format_version"], f"Topic entry {position}")
                if event["type"] in OTHER_TYPES:
                    day = date.fromisoformat(event["time"][:10])
                    folder = f"{day}/{event['type'].split('.')[1]}s"
                    if event["type"] in SERIES_TYPES:
                        bundles[folder][position] = event
                    else:
                        name = f"{folder}/{_span(position, position)}.event.json"
                        self.folder.write(name, stored)
                    continue
                batch_id = record["batch_id"]
                folder = folders.get(batch_id) or folders.setdefault(batch_id, folder_for(event))
                if event["type"] == BATCH_FINISHED:
                    finishes[folder].append((position, event))
                    continue
                record["event"] = _envelope(event, position)
            except (ValueError, KeyError, TypeError):
                # Some other program wrote to the topic. Keep its entry, out of the way.
                self.folder.write(f"foreign/{position}.txt", stored)
                continue
            lines[folder].append(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))

        span = _span(entries[0].position, entries[-1].position)
        hashes = read_hashes([batch_id for batch_id in folders if folders[batch_id] in finishes])
        manifests = []

        def write_folder(folder: str) -> None:
            if folder in lines:
                self.folder.write(f"{folder}/{span}.jsonl", b"".join(lines[folder]))
            if folder in bundles:
                self.folder.write(f"{folder}/{span}{BUNDLE}", orjson.dumps(bundles[folder]))
            if folder in finishes:
                manifests.append(self._write_finishes(folder, finishes[folder], hashes))

        in_parallel(write_folder, list(lines | finishes | bundles))
        return manifests

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        style = orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE
        name = f"{batch_folder(manifest['batch_id'])}/{MANIFEST}"
        self.folder.write(name, orjson.dumps(manifest, option=style))

    def teams(self) -> list[str]:
        """Those that have a part of their own."""
        names = open_folder(self._url, TEAMS).list_top()
        return [name for name in names if re.fullmatch(TEAM_NAME, name)]

    def days(self) -> list[str]:
        return [name for name in self.folder.list_top() if _DAY.fullmatch(name)]

    def find_in_days(self, pattern: str) -> list[str]:
        return [name for day in self.days() for name in self.folder.find(f"{day}/{pattern}")]

    def record_files(self, batch_id: str) -> list[str]:
        """In the topic's order."""
        names = self.folder.find(f"{batch_folder(batch_id)}/*.jsonl")
        return [name for name in names if is_span(name)]

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(orjson.loads(self.folder.read(name)))
        except (ValueError, TypeError):
            raise OSError(f"{name} is damaged") from None

    def read_lines(self, name: str) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
        """For each record of a file, what it has of its event, and the record."""
        for number, line in enumerate(self.folder.read(name).splitlines(), 1):
            try:
                record = orjson.loads(line)
                yield record.pop("event"), record
            except (ValueError, KeyError, TypeError, AttributeError):
                raise OSError(f"line {number} of {name} is damaged") from None

    def events(
        self, after: str = START, batch_id: str | None = None
    ) -> Iterator[tuple[str, Event]]:
        """Archived events with their positions, in the topic's order."""
        if batch_id is None:
            return self._events_in(self.find_in_days("*/*"), after)
        if is_single(batch_id):
            return (
                pair for pair in self.single_job_events(after) if pair[1]["subject"] == batch_id
            )
        return self._events_in(self.folder.find(f"{batch_folder(batch_id)}/*"), after)

    def single_job_events(self, after: str = START) -> Iterator[tuple[str, Event]]:
        return self._events_in(self.find_in_days(f"{SINGLES}/*"), after)

    def check_writable(self) -> None:
        self.folder.write(WRITE_CHECK, bytes(10_000))  # A full disk takes an empty file.

    def _events_in(self, names: list[str], after: str) -> Iterator[tuple[str, Event]]:
        start = order(after)
        names = [name for name in names if is_span(name)]
        names = sorted((name for name in names if _ends(name) > start), key=_ends)
        of_ranges = (name for name in names if name.endswith((".jsonl", BUNDLE)))
        job_events = (
            found
            for _, same_range in groupby(of_ranges, _ends)
            for found in heapq.merge(*map(self._range_of_events, same_range), key=_by_position)
        )
        finishes = (
            (position_of(name), self.read_json(name))
            for name in names
            if name.endswith(".event.json")
        )
        for position, event in heapq.merge(job_events, finishes, key=_by_position):
            check_format(event["data"]["format_version"], f"Archived event {position}")
            if order(position) > start:
                yield position, event

    def _write_finishes(
        self, folder: str, finishes: list[tuple[str, Event]], hashes: Mapping[str, dict[str, str]]
    ) -> dict[str, Any]:
        for position, event in finishes:
            name = f"{folder}/{_span(position, position)}.event.json"
            self.folder.write(name, orjson.dumps(event))
        # A writer that wakes from a long pause mustn't put back an earlier round's manifest.
        if (latest := self.folder.find(f"{folder}/*.event.json")[-1]) != name:
            event = self.read_json(latest)
        manifest: dict[str, Any] = event["data"]
        if stored := hashes.get(manifest["batch_id"]):
            manifest[STORED] = stored
        self.write_manifest(manifest)
        for draft in self.folder.find_drafts(folder):
            self.folder.remove(draft)
        return manifest

    def _range_of_events(self, name: str) -> Iterator[tuple[str, Event]]:
        if name.endswith(BUNDLE):
            yield from self.read_json(name).items()
            return
        for envelope, record in self.read_lines(name):
            yield (
                envelope["position"],
                {
                    "specversion": "1.0",
                    "id": envelope["id"],
                    "source": "/jobmill",
                    "type": f"jobmill.job.{record['status']}",
                    "subject": record["job_id"],
                    "time": envelope["time"],
                    "datacontenttype": "application/json",
                    "data": record,
                },
            )


def describe(archive: Archive, batches: Mapping[str, Fields]) -> None:
    """Write these batches' fields, before Redis forgets them. It has their events already."""

    def describe_one(batch_id: str) -> None:
        if is_single(batch_id):
            archive.folder.write(index_entry(batch_id), orjson.dumps(batches[batch_id]))
            return
        with suppress(FileNotFoundError):  # Pruned, or left in an earlier archive.
            manifest = archive.read_json(f"{batch_folder(batch_id)}/{MANIFEST}")
            if manifest.get(STORED, {}).get("last_position") != batches[batch_id]["last_position"]:
                archive.write_manifest(manifest | {STORED: batches[batch_id]})

    in_parallel(describe_one, list(batches))


def read_fields(archive: Archive, batch_id: str) -> Fields | None:
    """As they were written. None unless it had finished."""
    try:
        if is_single(batch_id):
            return archive.read_json(index_entry(batch_id))
        manifest = archive.read_json(f"{batch_folder(batch_id)}/{MANIFEST}")
    except FileNotFoundError:
        return None
    check_format(manifest["format_version"], f"Batch {batch_id}")
    stored: Fields = manifest.get(STORED, {})
    return stored if stored.get("state") == "finished" else None


def read_single_record(archive: Archive, job_id: str, fields: Fields) -> dict[str, Any] | None:
    day = datetime.fromtimestamp(int(fields["finished_at"]) / 1000, UTC).date()
    position = fields["last_position"]
    for name in archive.folder.find(f"{day}/{SINGLES}/*.jsonl"):
        if spans(name, position):
            for envelope, record in archive.read_lines(name):
                if (envelope["position"], record["job_id"]) == (position, job_id):
                    return record
    return None


def index_entry(job_id: str) -> str:
    """A single job's id doesn't tell its day."""
    return f"index/{job_id[-2:]}/{job_id}.json"


def in_parallel(write: Callable[[str], None], names: Sequence[str]) -> None:
    """A write mostly waits, for a disk's sync or a bucket, and a disk syncs many files at once."""
    if len(names) == 1:
        write(names[0])
        return
    with ThreadPoolExecutor(WRITERS) as writers:
        list(writers.map(write, names))


def is_span(name: str) -> bool:
    """Whether this file holds events."""
    return _SPAN.search(name) is not None


def position_of(name: str) -> str:
    """Where a file's range ends."""
    return "{}-{}".format(*_ends(name))


def spans(name: str, position: str) -> bool:
    return is_span(name) and span_of(name)[0] <= order(position) <= _ends(name)


def span_of(name: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """Where a file's range begins and ends, in `order`."""
    return order(name.rpartition("/")[2].partition("_")[0]), _ends(name)


def size_of_envelope(event: Event, position: str) -> int:
    """By how many bytes a job's line is longer than its record."""
    return len(orjson.dumps({"event": _envelope(event, position)}))


def _envelope(event: Event, position: str) -> dict[str, str]:
    return {"id": event["id"], "time": event["time"], "position": position}


def folder_for(event: Event) -> str:
    batch_id = event["data"]["batch_id"]
    if not is_batch_id(batch_id):
        raise ValueError(batch_id)
    if is_single(batch_id):
        return f"{date.fromisoformat(event['time'][:10])}/{SINGLES}"
    return batch_folder(batch_id)


def _span(first: str, last: str) -> str:
    """Padded, so that names sort in the topic's order."""
    return "{:013}-{:05}_{:013}-{:05}".format(*order(first), *order(last))


def _ends(name: str) -> tuple[int, int]:
    return order(name.rpartition("_")[2].partition(".")[0])


def _by_position(found: tuple[str, Event]) -> tuple[int, int]:
    return order(found[0])
