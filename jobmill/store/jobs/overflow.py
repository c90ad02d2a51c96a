"""The inputs of a long backlog wait in the archive, so that Redis holds only a stub of each.

A stub is the job's input with `@FILE OFFSET SIZE KEY` for its body, so every script treats it as
it does any other. Each body is encrypted under a key of its own, which only its stub has. So the
archive holds no ticket's text, and whatever removes an input from Redis, be it a commit, an erasure
or Redis's loss, leaves bytes that nobody can read. The janitor removes those.
"""

import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from jobmill.schemas.records import Counts
from jobmill.store.archive.layout import Archive, in_parallel
from jobmill.store.archive.reading import open_archive
from jobmill.store.connection import Store
from jobmill.store.jobs.records import PAGE, read_many_fields, unfinished_batches

FOLDER = "waiting"
MARK = b"@"
"""No JSON starts with it."""
SMALLEST_BODY = 100

_NONCE = bytes(12)  # No key is used twice.


class Stub(NamedTuple):
    file: str
    offset: int
    size: int
    key: bytes

    @classmethod
    def of(cls, batch_id: str, body: bytes) -> "Stub":
        name, offset, size, key = body.removeprefix(MARK).split()
        return cls(_file(batch_id, name.decode()), int(offset), int(size), b64decode(key))

    def body_in(self, content: bytes) -> bytes | None:
        """None if the file is damaged."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        with suppress(InvalidTag):
            encrypted = content[self.offset : self.offset + self.size]
            return AESGCM(self.key).decrypt(_NONCE, encrypted, None)
        return None


def write(archive: Archive, batch_id: str, inputs: Sequence[bytes]) -> list[bytes]:
    """Return what Redis is to store for each. Raises `OSError`."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    name, content, stubs = secrets.token_hex(6), bytearray(), []
    for encoded in inputs:
        known, digest, body = encoded.split(b"\n", 2)
        if len(body) >= SMALLEST_BODY:
            encrypted = AESGCM(key := secrets.token_bytes(16)).encrypt(_NONCE, body, None)
            place = b"%b %d %d" % (name.encode(), len(content), len(encrypted))
            body = b"%b%b %b" % (MARK, place, b64encode(key))
            content += encrypted
        stubs.append(b"\n".join([known, digest, body]))
    if content:
        archive.folder.write(_file(batch_id, name), bytes(content))
    return stubs


def read(store: Store, file: str) -> bytes:
    """Raises `OSError`."""
    return open_archive(store).folder.read(file)


def waiting_bytes(store: Store, *, but_for: str) -> float:
    """About how much the inputs of the team's other unfinished batches take in Redis."""
    others, size = [it for it in unfinished_batches(store)[:PAGE] if it != but_for], 0.0
    for fields in read_many_fields(store, others).values():
        counts = Counts.model_validate(fields)
        size += int(fields.get("input_bytes", 0)) * (1 - counts.ended / max(counts.total, 1))
    return size


def remove_spent(store: Store, is_archived: Callable[[str | None], bool]) -> None:
    """The files of batches that have no job left to run or to retry. Raises `OSError`.

    Until a batch's last position `is_archived`, a failover could bring its jobs back.
    """
    folder = open_archive(store).folder
    # A killed writer's draft has a dot before its name.
    owners = {
        it: it.partition("/")[2].lstrip(".").split(".")[0] for it in folder.find(f"{FOLDER}/*")
    }
    needed = {
        batch_id
        for batch_id, fields in read_many_fields(store, list(set(owners.values()))).items()
        if fields["state"] != "finished"
        or int(fields.get("failed", 0))
        or not is_archived(fields.get("last_position"))
    }
    in_parallel(folder.remove, [name for name, owner in owners.items() if owner not in needed])


def _file(batch_id: str, name: str) -> str:
    return f"{FOLDER}/{batch_id}.{name}"
