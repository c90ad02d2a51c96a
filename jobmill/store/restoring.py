"""Rebuilding a Redis that has lost its data from the archive.

Nothing goes on with a Redis that doesn't know its archive, as `pairing.py` has it. A restore gives
it the archive's id last, so it can be killed and repeated.
"""

import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from jobmill.errors import InputError, UnavailableError
from jobmill.schemas.callers import DEFAULT_TEAM
from jobmill.schemas.restorations import Interrupted, Restoration, RestoredTeam
from jobmill.sizes import pages
from jobmill.store import feeds, lasting, pairing
from jobmill.store.archive.layout import Archive, Fields
from jobmill.store.connection import Store, decode_hash
from jobmill.store.events import replay, topic
from jobmill.store.ids import START, Entry, is_single, order
from jobmill.store.jobs import erased_tickets, tool_calls
from jobmill.store.jobs.spec import FIGURE, NOTICE
from jobmill.store.lease import Lease
from jobmill.store.migrations import migrate
from jobmill.store.sessions import read_turns

PAGE = 500
MOST_LISTED = 1000
LEASE_SECONDS = 3
RESTORED = "restored"
PAUSE = {
    "state": "paused",
    "pause_code": RESTORED,
    "pause_message": "Redis was lost before it finished, and its inputs with it. Submit it again "
    "as before: only the jobs that have no result will run.",
}

# Of a batch's hash: what describes its jobs in the Redis that was lost.
_OF_ITS_RECORDS = ("pages_packed", "pages_evicted")
_OF_ITS_PROGRESS = (
    "total", "dispatched", "running", "retry_left", "succeeded", "failed", "skipped", "cancelled",
    "cached", "flagged", "sealed", "digest", "rotating", "blocked", "remote_batches", "at_provider",
    "awaiting", "input_bytes", "known_bytes", "record_bytes", "expected", "failed_evicted",
    "reserved_spent", "reserved_pending", "finished_at", "follow_up_id", "notice_id",
    "last_position",
)  # fmt: skip

Command = Sequence[Any]


def restore(store: Store, *, is_preview: bool = False) -> Restoration:
    """Of every team, from the archive in this process's settings."""
    store, location = store.unguarded(), store.archive_location or ""
    try:
        parts = pairing.parts(location)
        lease = Lease(store, store.keys.RESTORER, secrets.token_hex(8), LEASE_SECONDS)
        lease.wait()
        with lease.kept():
            return _restore(lease, parts, is_preview)
    except OSError as error:
        raise UnavailableError(
            f"Can't restore from {Archive(location).location}: {str(error).rstrip('.')}. Mend "
            "that, and run `jobmill restore` again."
        ) from None


def _restore(lease: Lease, parts: dict[str, Archive], is_preview: bool) -> Restoration:
    store, whole = lease.store, parts[DEFAULT_TEAM]
    known = pairing.archive_id(store)
    if known and known == whole.read_id():
        return Restoration(archive=whole.location, is_needed=False, is_done=False)
    if not pairing.has_been_used(store.archive_location or ""):
        raise InputError(
            f"There is nothing to restore at {whole.location}. Set JOBMILL_ARCHIVE_URL, or "
            "JOBMILL_DATA_DIR, to where the workers had their archive."
        )
    if known and any(topic.archive_progress(it).archived for it in store.all_teams()):
        raise InputError(
            f"Redis at {store.address} has been used with another archive, at "
            f"{topic.archive_progress(store).location}. Restore into an empty Redis."
        )
    teams = [_TeamRestorer(store.for_team(team), archive) for team, archive in parts.items()]
    if not is_preview:
        archive_id = whole.create_id()
        lost = "HSET", store.keys.LOST, "id", archive_id, "location", whole.location
        store.read_together([lost, ("HDEL", store.keys.ARCHIVE, "id")])
        for team in teams:
            team.run()
        if not lease.renew():
            raise OSError("this process stalled, or Redis was lost again")
        migrate(store, lambda notice: None)
        for team in reversed(teams):
            pairing.register(team.store, archive_id, whole.location, replace=True)
    reports = [team.report for team in teams]
    return Restoration(
        archive=whole.location, is_needed=True, is_done=not is_preview, teams=reports
    )


class _TeamRestorer:
    def __init__(self, store: Store, archive: Archive) -> None:
        self.store = store
        self._archive = archive
        saved = lasting.saved_at(archive)
        moment = datetime.fromtimestamp(saved, UTC) if saved else None
        self.report = RestoredTeam(name=store.team, saved_at=moment)
        self._cursor = START
        """Every event up to here is in the archive."""
        self._later: set[str] = set()
        """The positions after it that are there too."""

    def run(self) -> None:
        store, keys = self.store, self.store.keys
        self._send([("DEL", keys.ARCHIVE, keys.SAVED)])
        lasting.load(store, self._archive)
        if store.team != DEFAULT_TEAM:
            store.redis.sadd(keys.TEAMS, store.team)
        tool_calls.forget_archived(store, self._events_past_the_cursor())
        self._restore_groups(*self._restore_topic())
        # Batches first, as they look at the single jobs that follow them.
        for batches in chain(self._hashes(keys.BATCH, "b-*"), self._hashes(keys.BATCH, "j-*")):
            self._send([it for pair in batches.items() for it in self._restore_batch(*pair)])
        for sessions in self._hashes(keys.SESSION):
            self._list_sessions(sessions)
        tool_calls.mark_as_lost(store)
        feeds.restore(store)
        erased_tickets.restore(store, self._archive)

    def _events_past_the_cursor(self) -> Iterator[Entry]:
        """The lasting keys are saved before the events, so the archive may have a range more."""
        if self.report.saved_at:
            cursor = topic.archive_progress(self.store).cursor
            yield from replay.archived_entries(self._archive, cursor)

    def _restore_topic(self) -> tuple[str, int]:
        """It goes on where the archive ends, as if all of it had been trimmed."""
        keys, progress = self.store.keys, topic.archive_progress(self.store)
        last, count, self._cursor = progress.cursor, progress.archived, progress.cursor
        for entry in replay.archived_entries(self._archive, progress.cursor):
            last, count = entry.position, count + 1
            if self.report.saved_at:
                self._later.add(last)
        commands: list[Command] = [("HDEL", keys.ARCHIVE, "chunk_end"), ("DEL", keys.TOPIC)]
        if count:
            commands += [
                ("XADD", keys.TOPIC, "MAXLEN", 0, last, "event", ""),
                ("XSETID", keys.TOPIC, last, "ENTRIESADDED", count),
                ("HSET", keys.ARCHIVE, "cursor", last, "archived", count),
            ]
        self._send(commands)
        return last, count

    def _restore_groups(self, last: str, count: int) -> None:
        keys, now = self.store.keys, self.store.now() * 1000
        for groups in self._hashes(keys.GROUP):
            self.report.groups += len(groups)
            self._send([("ZADD", keys.GROUPS, now, name) for name in groups])
            # One that kept up has read events that never reached the archive.
            ahead = (name for name, it in groups.items() if order(it["cursor"]) >= order(last))
            self._send([("HSET", keys.GROUP + it, "cursor", last, "passed", count) for it in ahead])

    def _restore_batch(self, batch_id: str, fields: Fields) -> Iterator[Command]:
        keys = self.store.keys
        key, follow_up = keys.BATCH + batch_id, fields.get("follow_up_id")
        if not is_single(batch_id):
            yield "ZADD", keys.BATCHES, fields["created_at"], batch_id
        yield "HDEL", key, *_OF_ITS_RECORDS
        is_whole = self._has_finished(fields)
        if is_whole and follow_up and not is_single(batch_id):
            after = decode_hash(self.store.redis.hgetall(keys.BATCH + follow_up))
            is_whole = not after or self._has_finished(after)
        if not is_whole:
            yield from self._interrupt(batch_id, fields)
            return
        self.report.batches += 1
        yield "HSET", key, "evicted", 1, "failed_evicted", fields.get("failed", 0)
        yield "ZADD", keys.FINISHED, fields["finished_at"], batch_id

    def _has_finished(self, fields: Fields) -> bool:
        position = fields.get("last_position", START)
        is_archived = order(position) <= order(self._cursor) or position in self._later
        return fields["state"] == "finished" and is_archived

    def _interrupt(self, batch_id: str, fields: Fields) -> Iterator[Command]:
        """A batch is left empty and open. As it is submitted again, `submit.lua` counts the jobs
        that had ended and queues the others. Anything else is forgotten, and so starts over."""
        keys, key = self.store.keys, self.store.keys.BATCH + batch_id
        can_resume = not is_single(batch_id) and "identity" in fields
        can_resume &= "was_cancelled" not in fields
        counts = self._note_ended(batch_id) if can_resume else Counter()
        # The sums of figures can't be taken apart again, and a verdict rests on them.
        if any(name.startswith(FIGURE) for name in fields):
            can_resume &= counts["succeeded"] == int(fields.get("succeeded", 0))
        self.report.interrupted_count += 1
        if len(self.report.interrupted) < MOST_LISTED:
            about = {
                "kind": fields["kind"],
                "name": fields.get("name", ""),
                "total": fields.get("total", 0),
                "is_in_session": self._is_in_session(batch_id, fields),
            }
            kept = counts["ended"] * can_resume
            self.report.interrupted.append(
                Interrupted.model_validate(about | {"id": batch_id, "kept": kept})
            )
        if not can_resume:
            yield "DEL", key, keys.RESTORED + batch_id, keys.TEXT_HASHES + batch_id
            yield "ZREM", keys.BATCHES, batch_id
            return
        anew = PAUSE | {"restored": 1, "evicted": 1, "round": int(fields.get("round", 0)) + 1}
        anew |= {"paused_at": round(self.store.now() * 1000)}
        anew |= {"cached": counts["cached"], "flagged": counts["flagged"]}
        yield "HDEL", key, *_OF_ITS_PROGRESS, *(it for it in fields if it.startswith(NOTICE))
        yield "HSET", key, *chain(*anew.items())
        yield "ZADD", keys.UNFINISHED, fields["created_at"], batch_id

    def _is_in_session(self, job_id: str, fields: Fields) -> bool:
        """Sessions are saved before records, so one of its last turns may have no record."""
        if not (is_single(job_id) and "session" in fields and fields["state"] == "finished"):
            return False
        count = self.store.redis.llen(self.store.keys.SESSION_TURNS + fields["session"])
        latest = read_turns(self.store, fields["session"], max(count - PAGE, 0), count)
        return any(turn.job_id == job_id for turn in latest)

    def _note_ended(self, batch_id: str) -> Counter[str]:
        """The jobs whose records the archive has. Those that failed will run again."""
        key, counts = self.store.keys.RESTORED + batch_id, Counter[str]()
        self._send([("DEL", key)])
        for name in self._archive.record_files(batch_id):
            ended = [it for _, it in self._archive.read_lines(name) if it["status"] != "failed"]
            notes = [("HSETNX", key, it["job_id"].rpartition(".")[2], it["status"]) for it in ended]
            for record, is_new in zip(ended, self.store.read_together(notes), strict=True):
                if is_new:
                    counts.update(["ended", record["status"]])
                    counts.update(
                        cached=bool(record.get("cached")), flagged=bool(record.get("flags"))
                    )
        return counts

    def _list_sessions(self, sessions: dict[str, Fields]) -> None:
        commands: list[Command] = []
        for key, fields in sessions.items():
            if "turns" not in fields:  # Its first turn was running.
                commands.append(("DEL", self.store.keys.SESSION + key))
                continue
            written = 0.0
            with suppress(ValueError):  # An import may have any text there.
                written = datetime.fromisoformat(fields["updated_at"]).timestamp()
            commands.append(("ZADD", self.store.keys.SESSIONS, round(written * 1000), key))
            self.report.sessions += 1
        self._send(commands)

    def _hashes(self, prefix: str, pattern: str = "*") -> Iterator[dict[str, Fields]]:
        """Pages of them, by what follows the prefix."""
        found = map(bytes.decode, self.store.redis.scan_iter(prefix + pattern, 10 * PAGE))
        for page in pages(found, PAGE, len):
            hashes = zip(
                page, self.store.read_together([("HGETALL", k) for k in page]), strict=True
            )
            yield {key.removeprefix(prefix): decode_hash(it) for key, it in hashes if it}

    def _send(self, commands: Sequence[Command]) -> None:
        self.store.read_together(commands)
