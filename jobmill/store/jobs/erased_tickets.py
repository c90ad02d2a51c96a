"""Remembering erased tickets, so that a later export can't bring them back.

A ticket has *marks*: facts such as its id with its text, any one of which tells it again. An
erasure keeps keyed hashes of them in the archive and in Redis. A submission replaces each job
that has one by the start of a tombstone, so the others keep their places.

A record doesn't have its job's text, so a hash of that is kept beside the batch. Nothing else here
runs until something has been erased.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from jobmill.errors import NotFoundError
from jobmill.schemas.erasures import labels_of
from jobmill.schemas.kinds import Kind
from jobmill.sizes import pages
from jobmill.store.archive.layout import Archive
from jobmill.store.archive.reading import open_archive
from jobmill.store.connection import Store
from jobmill.store.ids import is_single, job_id
from jobmill.store.jobs.spec import NOTICE, BatchSpec, follow_up_fields

HASH_LENGTH = 16
NO_HASH = "0" * HASH_LENGTH
LEFT_OUT = f"{NOTICE}Left out, as the same ticket was erased earlier"
AT_ONCE = 1000

_FOLDER = "erased"
_NO_TEXT = b'{"text":""'
_FILE, _SCHEME = b"file ", b"scheme "

Mark = tuple[Any, ...]
OwnerKeys = tuple[str, ...]
"""The keys of the metadata by which an erasure chose its jobs. Their values name the *owner*."""
Namer = Callable[[dict[str, Any]], Sequence[str]]


def text_hash(encoded_input: bytes) -> str:
    body = encoded_input.split(b"\n", 2)[2]
    return NO_HASH if body.startswith(_NO_TEXT) else hashlib.sha256(body).hexdigest()[:HASH_LENGTH]


def hashes_file(batch_id: str) -> str:
    """Where the archive has the hashes of a finished batch's texts, in the order of its jobs."""
    return f"index/{batch_id[-2:]}/{batch_id}.hashes"


def read_hashes(store: Store, batch_id: str) -> dict[int, str]:
    """Of a batch's texts, by their jobs' indexes, as far as they are known."""
    stored = store.redis.get(store.keys.TEXT_HASHES + batch_id) or b""
    with suppress(OSError):
        stored = stored or open_archive(store).folder.read(hashes_file(batch_id))
    hashes = (stored[n : n + HASH_LENGTH].decode() for n in range(0, len(stored), HASH_LENGTH))
    return {index: found for index, found in enumerate(hashes) if found.strip("0\0")}


def namer(spec: BatchSpec, kinds: Mapping[str, Kind]) -> Namer | None:
    """What the kind that follows a batch, and counts its jobs, calls each one's ticket."""
    follow_up = follow_up_fields(spec)
    kind = kinds.get(follow_up.get("kind", ""))
    quotes = kind and kind.quotes()
    return quotes.namer(follow_up["options"]) if quotes else None


class Ticket(NamedTuple):
    id: str
    has_own_id: bool
    """Otherwise its id is its row's number, which any other file has too."""
    text: str
    """A hash, or empty."""
    labels: Mapping[str, set[str]]
    names: Sequence[str]

    @classmethod
    def of(cls, record: dict[str, Any], index: int, text: str, name: Namer | None) -> "Ticket":
        """`record` may be only a record's start."""
        own, labels = record["id"].removesuffix(".0"), labels_of(record.get("metadata"))
        names = name(record) if name else ()
        return cls(own, own != str(index + 1), "" if text == NO_HASH else text, labels, names)

    def marks_left(self, keys: OwnerKeys) -> Iterator[Mark]:
        """Those to remember once it is erased."""
        yield from ((name,) for name in self.names)
        if owner := self._owner(keys):
            yield owner, self.id
        if self.text:
            yield owner or keys, "text", self.text
            yield self.id if self.has_own_id else keys, "id and text", self.text
            yield keys, "text", self.text

    def marks_sought(self, keys: OwnerKeys, *, by_text_alone: bool = True) -> Iterator[Mark]:
        """Those that would show it to be an erased one. Another owner's like text doesn't."""
        yield from ((name,) for name in self.names)
        if (owner := self._owner(keys)) and self.has_own_id:
            yield owner, self.id
        if self.text and self.has_own_id:
            yield self.id, "id and text", self.text
        if self.text and owner:
            yield owner, "text", self.text
        elif self.text and by_text_alone:
            yield keys, "id and text" if self.has_own_id else "text", self.text

    def _owner(self, keys: OwnerKeys) -> tuple[Any, ...]:
        if not all(key in self.labels for key in keys):
            return ()
        return tuple((key, *sorted(self.labels[key])) for key in keys)


class _Scheme(NamedTuple):
    secret: str
    keys: OwnerKeys

    def hashed(self, marks: Iterable[Mark]) -> list[str]:
        key = bytes.fromhex(self.secret)
        return [
            hashlib.blake2b(orjson.dumps(m), key=key, digest_size=12).hexdigest() for m in marks
        ]


@dataclass
class _Index:
    """What Redis says of its marks. It only grows, so its size tells whether a copy is current."""

    version: int = 0
    schemes: list[_Scheme] = field(default_factory=list)
    files: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, store: Store) -> "_Index":
        entries = sorted(store.redis.smembers(store.keys.ERASED_INDEX))
        schemes = (orjson.loads(e.removeprefix(_SCHEME)) for e in entries if e.startswith(_SCHEME))
        return cls(
            len(entries),
            [_Scheme(secret, tuple(keys)) for secret, keys in schemes],
            {e.removeprefix(_FILE).decode() for e in entries if e.startswith(_FILE)},
        )


_indexes: WeakKeyDictionary[Store, _Index] = WeakKeyDictionary()


class Screen:
    """Stands between one batch's inputs and `submit.lua`, which asks for it once there is need."""

    def __init__(self, store: Store, spec: BatchSpec, kinds: Mapping[str, Kind]) -> None:
        self._store = store
        self._spec = spec
        self._kinds = kinds
        self.left_out = 0

    @classmethod
    def of(cls, store: Store, spec: BatchSpec, kinds: Mapping[str, Kind]) -> "Screen | None":
        """A turn comes from no export, and a verdict must be on all of its jobs."""
        return None if spec.session or spec.goal else cls(store, spec, kinds)

    def submit(self, args: dict[str, Any], inputs: Sequence[bytes], stored: Sequence[bytes]) -> Any:
        store, hashes = self._store, list(map(text_hash, inputs))
        while True:
            index, bulk, kept = _indexes.get(store) or _Index(), list(stored), hashes.copy()
            left_out = self._find(index, args["batch"], args["first"], inputs, hashes)
            for place, erasure in left_out.items():
                name = job_id(args["batch"], args["first"] + place)
                start = {"erased": True, "erasure": erasure, "id": name}
                bulk[place], kept[place] = orjson.dumps(start) + b"\n\nnull", NO_HASH
            screened = {"version": index.version, "hashes": "".join(kept), "notice": LEFT_OUT}
            reply = store.run_replicated("submit", args | {"screened": screened}, *bulk)
            if reply[0] != b"unscreened":
                self.left_out += len(left_out)
                return reply
            if reply[1] < 0:  # This Redis is new or was emptied, and no worker has restored it.
                with suppress(OSError):
                    restore(store, open_archive(store))
            index = _indexes[store] = _Index.read(store)
            index.version = index.version or min(reply[1], 0)

    def _find(
        self, index: _Index, batch_id: str, first: int, inputs: Sequence[bytes], hashes: list[str]
    ) -> dict[int, str]:
        """By a job's place among these, the erasure that removed the same ticket."""
        if not index.schemes:
            return {}
        name, sought = namer(self._spec, self._kinds), list[tuple[int, str]]()
        for place, (encoded, text) in enumerate(zip(inputs, hashes, strict=True)):
            known = orjson.loads(encoded[: encoded.index(b"\n")])
            ticket = Ticket.of(known, first + place, text, name)
            for scheme in index.schemes:
                # A bare text that is sent on its own is no export, and says nothing of its owner.
                marks = ticket.marks_sought(scheme.keys, by_text_alone=not is_single(batch_id))
                sought += ((place, mark) for mark in scheme.hashed(marks))
        found = self._store.read_hash_values(self._store.keys.ERASED_MARKS, [m for _, m in sought])
        return {place: by.decode() for (place, _), by in zip(sought, found, strict=True) if by}


def owner_keys(store: Store) -> set[str]:
    """Those that earlier erasures went by, and that no job may have any more."""
    return {key for scheme in _Index.read(store).schemes for key in scheme.keys}


def remember(
    store: Store, archive: Archive | None, erasure: str, keys: OwnerKeys, tickets: Iterable[Ticket]
) -> None:
    known = _Index.read(store).schemes
    scheme = _Scheme(known[0].secret if known else secrets.token_hex(32), keys)
    if marks := {mark for ticket in tickets for mark in scheme.hashed(ticket.marks_left(keys))}:
        content = {"schemes": [tuple(scheme)], "marks": {erasure: sorted(marks)}}
        _load(store, _write(archive, content), content)


def restore(store: Store, archive: Archive) -> None:
    """Give Redis the marks that only the archive has, as after it was emptied."""
    for name in sorted(_files(archive) - _Index.read(store).files):
        _load(store, name, archive.read_json(name))


def synchronize(store: Store, archive: Archive) -> None:
    """Also the other way, as the archive may be a new one."""
    restore(store, archive)
    index = _Index.read(store)
    if lacking := index.files and index.files - _files(archive):
        marks = defaultdict(list)
        for mark, erasure in store.redis.hscan_iter(store.keys.ERASED_MARKS, count=AT_ONCE):
            marks[erasure.decode()].append(mark.decode())
        first, *others = sorted(lacking)
        _write(archive, {"schemes": list(map(tuple, index.schemes)), "marks": marks}, first)
        for name in others:
            _write(archive, {"schemes": [], "marks": {}}, name)


def lift(store: Store, archive: Archive, erasure: str) -> None:
    """Let the tickets of one erasure in again, but for those that another has covered too."""
    synchronize(store, archive)
    contents = {name: archive.read_json(name) for name in _files(archive)}
    if not (own := [name for name, content in contents.items() if erasure in content["marks"]]):
        raise NotFoundError(
            f"No erasure with the id {erasure[:80]!r} is keeping tickets out. The record of a "
            "ticket that was left out has that id under `erasure`."
        )
    lifted = set(chain(*(contents[name]["marks"].pop(erasure) for name in own)))
    for name, content in contents.items():
        _load(store, name, content)
        lifted.difference_update(*content["marks"].values())
    for page in pages(lifted, AT_ONCE, len):
        store.redis.hdel(store.keys.ERASED_MARKS, *page)
    for name in own:  # Last, so that a repeat finishes what was interrupted.
        _write(archive, contents[name], name)


def _files(archive: Archive) -> set[str]:
    return set(archive.folder.find(f"{_FOLDER}/*.json"))


def _write(archive: Archive | None, content: dict[str, Any], name: str | None = None) -> str:
    name = name or f"{_FOLDER}/{secrets.token_hex(8)}.json"
    if archive:
        archive.folder.write(name, orjson.dumps(content))
    return name


def _load(store: Store, name: str, content: dict[str, Any]) -> None:
    for erasure, marks in content["marks"].items():
        for page in pages(marks, AT_ONCE, len):
            store.run("remember_erased", {"erasure": erasure, "marks": page, "entries": []})
    entries = [_FILE + name.encode(), *(_SCHEME + orjson.dumps(s) for s in content["schemes"])]
    store.run("remember_erased", {"marks": [], "entries": list(map(bytes.decode, entries))})
