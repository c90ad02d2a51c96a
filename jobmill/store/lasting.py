"""The archive's copy of the keys that `keys.py` declares lasting.

It is a log. `state/<number>.keys` has a line for each key that had changed, and a later file wins.
A line has the key's whole value or, of a large key, the parts that had changed. Redis numbers a
file in the step that reads its keys, so writers need no turns. A *base* is every lasting key,
written anew from some number on. Once `state/<number>.base` says that it is complete, the files
before that number are ignored and removed.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import orjson

from jobmill.schemas.records import check_format
from jobmill.sizes import PAGE_BYTES, pages
from jobmill.store.archive.layout import Archive, in_parallel
from jobmill.store.connection import Store
from jobmill.store.keys import LASTING, STORE_FORMAT, Keys, team_of_lasting

FOLDER = "state"
KEYS_A_FILE = 1000
READERS = 8
LARGE_BYTES = 50_000
"""A larger key is saved in parts, or each of many small changes would cost a whole copy."""
LEAST_FILE_BYTES = 10_000
"""What even the smallest file counts as, so that a log of small changes has few files too."""
LEAST_LOG_BYTES = 4_000_000
"""A log is given a new base once it is longer than this, and than its base."""
LOG_BYTES_A_KEY = 100
"""A base scans every key of Redis, the cache's too, so a large Redis gets one less often."""

_WRITERS = {"string": "SET", "hash": "HSET", "set": "SADD", "list": "RPUSH", "zset": "ZADD"}
_REMOVERS = {"hash": "HDEL", "set": "SREM", "zset": "ZREM"}


def has_unsaved(store: Store) -> bool:
    return bool(store.redis.exists(store.keys.UNSAVED))


def save(store: Store, archive: Archive) -> None:
    """Write all that had changed when this was called. Raises `OSError`, like all here."""
    changed = store.redis.hscan_iter(store.keys.UNSAVED, count=KEYS_A_FILE)
    save_keys(store, archive, (key.decode() for key, _ in changed))


def save_keys(store: Store, archive: Archive, keys: Iterable[str]) -> None:
    """Return once the archive has these as they are now."""
    _write(store, archive, keys, only_unsaved=True)


def has_base(store: Store, archive: Archive) -> bool:
    """Whether the log is this Redis's. It isn't after an upgrade, a restore or an adoption."""
    base = store.redis.hget(store.keys.SAVED, "base")
    return bool(base) and int(base) == _base(_files(archive))


def is_long(store: Store) -> bool:
    since, base = store.redis.hmget(store.keys.SAVED, "bytes", "base_bytes")
    size = int(since or 0)
    is_over_its_base = size > max(int(base or 0), LEAST_LOG_BYTES)
    return is_over_its_base and size > LOG_BYTES_A_KEY * store.redis.dbsize()


def compact(store: Store, archive: Archive) -> None:
    """Write a new base. After it, the log has nothing that Redis had lost before this call."""
    number, _ = store.run("read_lasting", {"keys": []})
    life = _life(store)
    every = map(bytes.decode, store.redis.scan_iter(store.keys.start + "*", 5 * KEYS_A_FILE))
    own = (key for key in every if team_of_lasting(key) == store.team)
    size = _write(store, archive, own, only_unsaved=False)
    # A scan can pass keys by if the server changes, and a flush would leave an empty base.
    if not life[1] or life != _life(store):
        raise OSError("Redis changed while its lasting keys were being copied")
    archive.folder.write(f"{FOLDER}/{number}.base", b"")
    store.run("note_saved", {"number": str(number), "bytes": size, "is_base": True})
    old = [name for name in _files(archive) if _number(name) < number]
    in_parallel(lambda name: _discard(archive, name), old + archive.folder.find_drafts(FOLDER))


def saved_at(archive: Archive) -> float | None:
    """When the last change was read, in seconds since the epoch. None if there is none."""
    log = _log(archive)
    return _number(log[-1]) / 1e6 if log else None


def load(store: Store, archive: Archive) -> None:
    """Give Redis each key as it was last saved. It can be repeated."""
    log, at_once, expiries = iter(_log(archive)), 1, dict[str, int]()
    with ThreadPoolExecutor(READERS) as readers:
        while names := list(islice(log, at_once)):
            size = 0
            for name, content in zip(names, readers.map(archive.folder.read, names), strict=True):
                store.read_together(list(_commands(store.keys.start, name, content, expiries)))
                size += len(content)
            # A bucket is slow to give each small file, and large ones would fill the memory.
            at_once = min(2 * at_once, READERS) if size < PAGE_BYTES // READERS else 1
    # Last, since a key whose life was extended would otherwise expire before its later parts came.
    for page in pages(filter(expiries.get, expiries), KEYS_A_FILE, len):
        store.read_together([("PEXPIREAT", key, expiries[key]) for key in page])


def _life(store: Store) -> tuple[Any, Any]:
    """Changes with a restart, a failover or a flush."""
    return store.info("server").get("run_id"), store.redis.hget(store.keys.SAVED, "first")


def _write(store: Store, archive: Archive, keys: Iterable[str], *, only_unsaved: bool) -> int:
    start, size = store.keys.start, 0
    prefixes = [start + key for key in LASTING if key[-1] == ":"]
    args = {"only_unsaved": only_unsaved, "prefixes": prefixes, "large_bytes": LARGE_BYTES}
    for page in pages(keys, KEYS_A_FILE, len):
        while page:
            number, done, *entries = store.run("read_lasting", args | {"keys": page})
            page = page[done:]
            if entries:
                size += _write_file(store, archive, number, entries)
    return size


def _write_file(store: Store, archive: Archive, number: int, entries: Sequence[Any]) -> int:
    lines: list[Any] = [{"store_format": STORE_FORMAT}]
    for key, _, key_type, expiry, values, *replaced in entries:
        name = key.decode().removeprefix(store.keys.start)
        if name == Keys.ARCHIVE:
            values = _without_identity(values)
        lines.append([name, key_type.decode(), expiry, *map(_as_json, [values, *replaced])])
    name, content = f"{FOLDER}/{number}.keys", b"\n".join(map(orjson.dumps, lines))
    archive.folder.write(name, content)
    marks = chain.from_iterable(entry[:2] for entry in entries if entry[1])
    args = {"number": str(number), "bytes": max(len(content), LEAST_FILE_BYTES)}
    if store.run("note_saved", args, *marks) == b"outdated":  # It may hold what has been erased.
        _discard(archive, name)
    return len(content)


def _commands(
    start: str, name: str, content: bytes, expiries: dict[str, int]
) -> Iterator[Sequence[Any]]:
    try:
        header, *lines = map(orjson.loads, content.split(b"\n"))
        check_format(header["store_format"], f"The archive's {name}", STORE_FORMAT)
        for own, key_type, expiry, *stored in lines:
            key, (values, *replaced) = start + own, _from_json(stored)
            if expiry or key in expiries:
                expiries[key] = expiry
            if not replaced:
                yield "DEL", key
            elif key_type == "string":
                yield "SETRANGE", key, *replaced, values.pop()
            elif key_type == "list":
                yield "LTRIM", key, 0, replaced[0] - 1
            elif replaced[0]:
                yield _REMOVERS[key_type], key, *replaced[0]
            if values:  # A sorted set is read with each score after its member.
                yield _WRITERS[key_type], key, *values[:: -1 if key_type == "zset" else 1]
    except (ValueError, KeyError, TypeError):
        raise OSError(f"{name} is damaged") from None


def _without_identity(fields: Sequence[bytes]) -> list[bytes]:
    """A Redis that knows its archive counts as whole, so a restore tells it that last."""
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [part for pair in pairs if pair[0] not in (b"id", b"location") for part in pair]


def _as_json(value: Any) -> Any:
    if not isinstance(value, bytes):
        return list(map(_as_json, value)) if isinstance(value, list) else value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(value).decode()}


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return b64decode(value["base64"])
    return list(map(_from_json, value)) if isinstance(value, list) else value


def _discard(archive: Archive, name: str) -> None:
    try:
        archive.folder.remove(name)
    except PermissionError:  # A bucket may allow no deletions.
        archive.folder.write(name, b"")


def _files(archive: Archive) -> list[str]:
    found = archive.folder.find(f"{FOLDER}/[0-9]*")
    return [name for name in found if name.endswith((".keys", ".base"))]


def _log(archive: Archive) -> list[str]:
    files = _files(archive)
    base = _base(files)
    return [name for name in files if name.endswith(".keys") and _number(name) > base]


def _base(files: Sequence[str]) -> int:
    return max((_number(name) for name in files if name.endswith(".base")), default=0)


def _number(name: str) -> int:
    return int(name.rpartition("/")[2].partition(".")[0])
