"""Everything that knows an earlier format: the numbered migrations, and their one runner.

A migration is a list of steps that bring Redis to its number. It may be killed anywhere and then
starts over, so each step must be safe to repeat. Steps spell out the old names and shapes, and
change Redis through `_write`. None writes to the archive, so what earlier releases left there
is converted as it is read.
"""

import hashlib
import math
import secrets
import time
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import orjson

from jobmill.errors import UnavailableError
from jobmill.schemas.records import MICROS_PER_POINT, NANOS_PER_USD
from jobmill.sizes import pages
from jobmill.store.archive.layout import (
    MANIFEST,
    SINGLES,
    STORED,
    Archive,
    batch_folder,
    position_of,
)
from jobmill.store.archive.reading import open_archive
from jobmill.store.connection import Store, decode_hash
from jobmill.store.ids import is_single
from jobmill.store.keys import STORE_FORMAT
from jobmill.store.lease import Lease
from jobmill.waiting import polls

Command = Sequence[str | bytes | int]
Fields = dict[str, str]

PAGE = 1000
LEASE_SECONDS = 3


def migrate(store: Store, notify: Callable[[str], None], *, takes_over: bool = False) -> None:
    """Bring Redis to today's format, or wait for the process that is doing so.

    While an earlier release's workers run, only a worker `takes_over`. A command that someone
    has upgraded on their own machine mustn't stop a fleet.
    """
    store = store.unguarded()
    if (found := _stored_format(store)) == STORE_FORMAT:
        return
    if not found:
        mark = "SET", store.keys.FORMAT, STORE_FORMAT
        _write(store, [*_notices_to_format_1(()), mark], is_empty=True)
        return
    if not takes_over:
        _require_no_earlier_worker(store, notify)
    notify(f"Converting jobmill's data in Redis to format {STORE_FORMAT}. This happens once.")
    lease = Lease(store, store.keys.MIGRATOR, secrets.token_hex(8), LEASE_SECONDS)
    lease.wait()
    with lease.kept():
        for number in range(_stored_format(store) + 1, STORE_FORMAT + 1):
            _write(store, [("SET", store.keys.FORMAT, number - 1)])
            for step in MIGRATIONS[number]:
                step(store)
            _write(store, [("SET", store.keys.FORMAT, number)])


def _stored_format(store: Store) -> int:
    return int(store.run("migrations/read_format", {"unmarked": [*_renames(store), _HEARTBEATS]}))


def _require_no_earlier_worker(store: Store, notify: Callable[[str], None]) -> None:
    """One that was just killed still counts as alive, but doesn't renew its heartbeat."""

    def alive() -> dict[bytes, float]:
        now_ms = store.now() * 1000
        return dict(store.redis.zrangebyscore(_HEARTBEATS, now_ms, math.inf, withscores=True))

    if first := alive():
        notify("Waiting to see whether the workers of an earlier release have stopped.")
    for _ in polls():
        if not (latest := alive()) or store.redis.exists(store.keys.FORMAT):
            return
        if running := [name for name, until in latest.items() if until != first.get(name)]:
            raise UnavailableError(
                f"Redis at {store.address} is in use by workers of an earlier release, such as "
                f"{running[0].decode()}. Upgrade the workers first: the first new one converts "
                "the data. Nothing has been changed."
            )


def _write(store: Store, commands: Iterable[Command], *, is_empty: bool = False) -> None:
    """As one, even in a full Redis. They must be safe to replay."""
    if commands := list(commands):
        words = (str(word) if isinstance(word, int) else word for word in chain(*commands))
        # A failover mustn't undo one step and keep the next. An empty Redis has nothing to lose.
        run = store.run if is_empty else store.run_replicated
        run("migrations/write", {"lengths": list(map(len, commands))}, *words)


def _ids_in(store: Store, index: str) -> Iterator[list[str]]:
    for first in range(0, store.redis.zcard(index), PAGE):
        yield [found.decode() for found in store.redis.zrange(index, first, first + PAGE - 1)]


def _hashes_in(store: Store, index: str) -> Iterator[dict[str, Fields]]:
    """Pages of the batches that an index lists."""
    for ids in _ids_in(store, index):
        hashes = zip(ids, store.run("read_batches", {"batches": ids}), strict=True)
        yield {batch_id: decode_hash(flat) for batch_id, flat in hashes if flat}


# Format 2 gives keys a team or the fleet. Format 1 is that of 389f82e (0.1.0) and 22067d7.

_UNFINISHED, _FINISHED, _HEARTBEATS = "jobmill:unfinished", "jobmill:finished", "jobmill:heartbeats"
_ROUTES = ("summarize", "run", "eval", "report", "link")
_NOTICE = "all: this Redis has format 2, and only upgraded workers get jobs"
_SIGNPOST = "upgrade"
_LONGEST_SEARCH_SECONDS = 2
_RENAMED_FIELDS = {
    "away": "at_provider",
    "shipments": "remote_batches",
    "score_micros": "figure:score",
}


def _renames(store: Store) -> dict[str, str]:
    keys = store.keys
    return {
        _UNFINISHED: keys.UNFINISHED,
        _FINISHED: keys.FINISHED,
        "jobmill:batches": keys.BATCHES,
        "jobmill:chores": keys.BULK_CHANGES,
        "jobmill:deleted-sessions": keys.DELETED_SESSIONS,
        "jobmill:expected": keys.EXPECTED,
        "jobmill:groups": keys.GROUPS,
        "jobmill:last-token": keys.LAST_TOKEN,
        "jobmill:leases": keys.LEASES,
        "jobmill:pending-approvals": keys.PENDING_APPROVALS,
        "jobmill:series-names": keys.SERIES_NAMES,
        "jobmill:sessions": keys.SESSIONS,
        "jobmill:visits": keys.POLLS,
        "jobmill:wakeups": keys.WAKEUPS,
    }


def _take_over(store: Store) -> None:
    """Earlier workers and producers may be running until the last line of this."""
    since, first_turns = round(store.now() * 1000) - 1, dict[bytes, tuple[int, bytes]]()
    for index in _UNFINISHED, _FINISHED:
        cursor = None if store.redis.type(index) == b"zset" else b"0"
        while cursor != b"0":
            args = {"index": index, "cursor": (cursor or b"0").decode()}
            cursor, turns, prompts = store.run_replicated("migrations/2_mark_batches", args)
            _keep_prompts(store, prompts)
            for session, created_at, submitter in turns:
                turn = int(created_at), submitter
                first_turns[session] = min(turn, first_turns.get(session, turn))
    # A session belongs to the token that began it, as far as Redis still knows.
    owners = (
        ("HSETNX", store.keys.SESSION_KEYS + session.decode(), "owner", submitter)
        for session, (_, submitter) in first_turns.items()
        if submitter
    )
    for page in pages(owners, PAGE, len):
        _write(store, page)
    indexes = {"unfinished": _UNFINISHED, "finished": _FINISHED}
    changes = {"since": since, "renames": list(_renames(store).items()), "notice": _NOTICE}
    store.run_replicated("migrations/2_cut_over", {**indexes, **changes})


def _keep_prompts(store: Store, prompts: list[list[bytes]]) -> None:
    for version, stored in prompts:
        options, key = orjson.loads(stored), store.keys.FORMER_PROMPTS
        if options and "rules" in (prompt := options.get("summary") or options):
            keep = "HSET", key, version, orjson.dumps(prompt)
            _write(store, [keep, ("EXPIRE", key, 365 * 86_400)])


def former_identity(
    store: Store,
    kind: str,
    asked: str,
    without_wording: Callable[[str], str],
    key_text: str,
    jobs: Iterable[bytes] | None,
) -> str | None:
    """The identity under which format 1 stored a batch of this request, if it did.

    That hashed the prompt's words with the user's key or the jobs. Redis has neither, so no step
    could convert it.
    """
    for prompt in former_prompts(store, asked, without_wording):
        text = key_text if jobs is None else _former_content(jobs, prompt) + key_text[64:]
        identity = _digest(f"{kind}\n{asked.replace(without_wording(prompt), prompt)}\n{text}")
        if store.redis.exists(store.keys.IDENTITY + identity):
            return identity
    return None


def former_prompts(store: Store, asked: str, without_wording: Callable[[str], str]) -> list[str]:
    """The words in which format 1 asked for this. Its digests of reports' inputs held them too."""
    prompts = map(bytes.decode, store.redis.hvals(store.keys.FORMER_PROMPTS))
    return sorted(prompt for prompt in prompts if without_wording(prompt) in asked)


def _former_content(jobs: Iterable[bytes], prompt: str) -> str:
    content, start = hashlib.sha256(), hashlib.sha256(prompt.encode()).digest()
    for known, cache_key, body in (job.split(b"\n", 2) for job in jobs):
        cache_key = cache_key and b64encode(hashlib.sha256(start + body).digest()[:18])
        job = b"\n".join([known, cache_key, body])
        content.update(len(job).to_bytes(4) + job)
    return content.hexdigest()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _convert_groups(store: Store) -> None:
    """A new `life` ends the members that are running, and the format keeps them from rejoining."""
    keys = store.keys
    for name in chain(*_ids_in(store, keys.GROUPS)):
        if store.redis.hget(keys.GROUP + name, "format_version") == b"1":
            held = sum(len(event) for _, event in store.redis.hscan_iter(keys.GROUP_EVENTS + name))
            fields = "format_version", 2, "life", secrets.token_hex(8), "kept_bytes", held
            _write(store, [("HSET", keys.GROUP + name, *fields)])


def _convert_keys(store: Store) -> None:
    """Those that no index lists, in one pass."""
    keys = store.keys
    renamed = {
        "group-aside": keys.GROUP_DEAD_LETTERS,
        "shipment": keys.REMOTE_BATCH,
        "shipments": keys.REMOTE_BATCHES,
        "shipped": keys.UNANSWERED,
    }
    dropped = {"courier", "queue", "rotation", "serving", "slice-size"}
    # The pattern leaves out the millions that start with batch, results, settled or cache.
    for key in store.redis.scan_iter("jobmill:[^b]?[^s][^th]*", 10 * PAGE):
        name, _, rest = key.decode().removeprefix("jobmill:").partition(":")
        if name in renamed:
            _write(store, [("COPY", key, renamed[name] + rest), ("UNLINK", key)])
        elif name in dropped:
            _write(store, [("UNLINK", key)])
        elif name == "unclaimed":
            tokens = [token.decode() for token in store.redis.zrange(key, 0, -1)]
            store.run_replicated("migrations/2_requeue", {"tokens": tokens, "batches": []})
            _write(store, [("UNLINK", key)])
        elif name == "request":
            _convert_request(store, key, rest)


def _convert_request(store: Store, key: bytes, identity: str) -> None:
    """0.1.0 noted an HTTP request's Idempotency-Key apart from what the request made."""
    keys, use = store.keys, orjson.loads(store.redis.get(key) or "{}")
    commands: list[Command] = [("UNLINK", key)]
    # One that broke off has no note of its batch, which has an identity made from the key.
    suspects = [use["made"]] if use.get("made") else chain(*_ids_in(store, keys.UNFINISHED))
    for made in suspects if use else ():
        stored = decode_hash(store.redis.hgetall(keys.BATCH + made))
        text = f"{stored.get('kind')}\n{stored.get('options')}\n{identity}:{use['digest']}"
        if stored and (use.get("made") or stored.get("identity") == _digest(text)):
            commands += [
                ("UNLINK", keys.IDENTITY + stored.get("identity", identity)),
                ("HSET", keys.IDENTITY + identity, "latest", made),
                ("HSET", keys.BATCH + made, "identity", identity, "request_digest", use["digest"]),
            ]
    _write(store, commands)


def _convert_batches(store: Store) -> None:
    """A single job that has finished has nothing to convert."""
    for index in store.keys.BATCHES, store.keys.UNFINISHED:
        for page in _hashes_in(store, index):
            commands: list[Command] = []
            for batch_id, old in page.items():
                key, new = store.keys.BATCH + batch_id, todays_fields(old)
                if _is_on_the_former_local_model(old):
                    del new["model"]  # So it takes that of the first worker to claim it.
                commands += [("HDEL", key, name) for name in old.keys() - new.keys()]
                commands += [("HSET", key, *field) for field in new.items() - old.items()]
                if "single" not in old:
                    commands += _sharing_its_budget(store, batch_id, old)
            _write(store, commands)


def _sharing_its_budget(store: Store, batch_id: str, fields: Fields) -> Iterator[Command]:
    """Its latest follow-ups each had a budget of their own, and now draw on the batch's."""
    keys, spent = store.keys, 0
    while "follow_up_id" in fields:
        job_id = fields["follow_up_id"]
        if not (fields := decode_hash(store.redis.hgetall(keys.BATCH + job_id))):
            break
        spent += int(fields.get("cost_nanos", 0)) + int(fields.get("unsure_nanos", 0))
        yield "HSET", keys.BATCH + job_id, "root", batch_id
        yield "HSET", keys.BATCH + batch_id, "others_nanos", spent
        if fields.get("pause_code") == "budget_reached":
            yield "SADD", keys.OUT_OF_BUDGET + batch_id, job_id


def _is_on_the_former_local_model(fields: Fields) -> bool:
    """0.1.0's default. An eval stays on it, since a run is of one model."""
    is_of_first_release = "input_bytes" not in fields
    can_change = fields["state"] != "finished" and fields["kind"] != "eval"
    return is_of_first_release and can_change and fields.get("model") == "SmolLM2-1.7B-Instruct"


def todays_fields(fields: Fields) -> Fields:
    """A batch's hash, whichever release wrote it. The archive keeps those as they were."""
    fields = {_RENAMED_FIELDS.get(name, name): value for name, value in fields.items()}
    if (threshold := fields.pop("threshold", None)) is not None:
        goal = {"figure": "score", "at_least": float(threshold)}
        names = ["threshold", "average_score", "pass"]
        fields["goal"] = orjson.dumps(goal | {"names": names}).decode()
        if source := (orjson.loads(fields["options"]) or {}).get("rescores"):
            fields["copy_of"] = source
    return fields


def _convert_series(store: Store) -> None:
    """A series gets its settings from its latest batches, in Redis or else in the archive."""
    for key in store.redis.scan_iter(store.keys.SERIES + "*", 10 * PAGE):
        stored = store.redis.hget(key, "head")
        if not stored or "made" in (head := orjson.loads(zlib.decompress(stored))):
            continue
        made: dict[str, int] = {}
        for name in (f"tickets:{number}" for number in range(head["pages"])):
            page = todays_ledger_page(orjson.loads(zlib.decompress(store.redis.hget(key, name))))
            _write(store, [("HSET", key, name, zlib.compress(orjson.dumps(page)))])
            for batch_id, day in zip(page["batch"], page["day"], strict=True):
                is_date = day > 100_000  # An input without dates has a small number instead.
                made[batch_id] = max(made.get(batch_id, 0), day * 24 * 60 * is_date)
        parts = {"head": todays_series_head(head, made) | {"made": made}}
        if edits := store.redis.hget(key, "edits"):
            parts["edits"] = todays_edits(orjson.loads(zlib.decompress(edits)))
        later = sorted(filter(None, (facts["batch_id"] for facts in head["inputs"].values())))
        found = [_fields_of(store, one) for one in [*list(made)[:1], *list(made)[-3:], *later[-3:]]]
        if head["name"] and any(found):
            parts["making"] = _making(head["options"], found[0], filter(None, found))
        packed = {name: zlib.compress(orjson.dumps(part)) for name, part in parts.items()}
        _write(store, [("HSET", key, name, part) for name, part in packed.items()])


def todays_series_head(head: dict[str, Any], batches: Iterable[str]) -> dict[str, Any]:
    """Also for an export. Format 1 had other vectors, and never moved a ticket from its topic."""
    return {"final_batches": sorted(set(batches)), "embeds_marks": True} | head


def todays_edits(edits: dict[str, Any]) -> dict[str, Any]:
    """Also for an export. Format 1 kept what the renames and merges came to, and no log of them."""
    if "log" in edits:
        return edits
    log = [
        {"action": "rename", "topic": n, "name": name} for n, name in dict(edits["names"]).items()
    ]
    merges = dict(edits["merged_into"]).items()
    return {"log": log + [{"action": "merge", "merged_into": {n: into}} for n, into in merges]}


def todays_ledger_page(page: dict[str, Any]) -> dict[str, Any]:
    """Also for an export. Format 1 knew no ticket's text apart, its time of day, or its voice."""
    return {name: [0] * len(page["key"]) for name in ("text", "minute", "voice")} | page


def todays_report(report: dict[str, Any]) -> dict[str, Any]:
    """For one that is read from the archive. In format 1, each topic that moved was a change."""
    if "changes" in report:
        return report
    moved = [topic for topic in report.get("topics", ()) if topic["trend"] != "steady"]
    moved.sort(key=lambda topic: -abs(topic["count"] - topic["previous_count"]))
    return report | {"changes": [it | {"topics": [it["id"]], "total": it["count"]} for it in moved]}


def _fields_of(store: Store, batch_id: str) -> Fields:
    if fields := decode_hash(store.redis.hgetall(store.keys.BATCH + batch_id)):
        return fields
    with suppress(OSError, ValueError):
        manifest = open_archive(store).read_json(f"{batch_folder(batch_id)}/{MANIFEST}")
        return dict(manifest.get(STORED, {}))
    return {}


def _making(options: dict[str, Any], first: Fields, found: Iterable[Fields]) -> dict[str, Any]:
    """Nothing says whether it masked, or how it read its dates. Masking is the safe guess."""
    latest_first = sorted(found, key=lambda fields: -int(fields["created_at"]))
    asked = orjson.loads(latest_first[0]["options"])
    reading = next((orjson.loads(it["reading"]) for it in latest_first if "reading" in it), None)
    unknown = ["redact", "date_column", "date_order"]
    settings = (reading["options"] if reading else {}) | {
        "period": options["unit"],
        "language": asked["language"],
        "fields": (asked.get("extraction") or {}).get("fields", []),
        "redact": True,
        **{name: options[name] for name in ("timezone", "by", "ticket_url")},
    }
    if not asked["local_instructions"]:  # A prompt was stored without its file's last line break.
        settings["prompt"] = asked["instructions"] + "\n" * ("sources" in latest_first[0])
        unknown.append("prompt")
    return {"settings": settings, "owner": first.get("submitted_by"), "unknown": unknown}


def _requeue(store: Store) -> None:
    for ids in _ids_in(store, store.keys.UNFINISHED):
        store.run_replicated("migrations/2_requeue", {"tokens": [], "batches": ids})


def _turn_workers_away(store: Store) -> None:
    adverts = map(orjson.loads, store.redis.hvals("jobmill:workers"))
    _write(store, _notices_to_format_1(chain(*(advert["kinds"] for advert in adverts))))
    _write(store, [("UNLINK", "jobmill:workers", _HEARTBEATS)])


def _notices_to_format_1(routes: Iterable[str]) -> list[Command]:
    """Its workers listen to queues that get no more jobs, and these keys tell them why.

    Their sweep sends an unclaimed slice's message again every few seconds. The signpost's names a
    batch of format 2, so they log "batch has a newer format; upgrade jobmill" for as long as they
    run. Its producers fail on the texts that stand where an index and a number did, and its
    archivers wait for a writer that never ends.
    """
    message = {
        "body": orjson.dumps([[_NOTICE, _NOTICE, [], False], {}, {}]).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"lang": "py", "task": "jobmill.run_slice", "id": _SIGNPOST},
        "properties": {
            "delivery_tag": _SIGNPOST,
            "delivery_info": {"exchange": "", "routing_key": ""},
        },
    }
    return [
        ("SET", _UNFINISHED, _NOTICE, "NX"),
        ("SET", "jobmill:expected", _NOTICE),
        ("HSET", "jobmill:archive", "writer", _SIGNPOST, "writer_until", 2**53),
        ("HSET", f"jobmill:batch:{_SIGNPOST}", "kind", _SIGNPOST),
        (
            "HSET",
            f"jobmill:slice:{_SIGNPOST}",
            "batch",
            _SIGNPOST,
            "message",
            orjson.dumps(message),
        ),
        ("HSET", f"jobmill:batch:{_NOTICE}", "format_version", 2),
        ("HSET", f"jobmill:slice:{_NOTICE}", "batch", _NOTICE),
        *(("ZADD", f"jobmill:unclaimed:{route}", 0, _SIGNPOST) for route in {*_ROUTES, *routes}),
    ]


def read_undescribed(archive: Archive, batch_id: str) -> Fields | None:
    """A finished batch's or job's hash, made up from its events. 0.1.0 archived no hashes."""
    if is_single(batch_id):
        return _search_for_single(archive, batch_id)
    try:
        manifest = archive.read_json(f"{batch_folder(batch_id)}/{MANIFEST}")
    except FileNotFoundError:
        return None
    finishes = archive.folder.find(f"{batch_folder(batch_id)}/*.event.json")
    fields = _from_manifest(manifest, position_of(finishes[-1]) if finishes else None)
    if fields["kind"] == "eval" and fields["options"] == "null":
        fields["options"] = _plan_in_report(archive, batch_id, fields["name"])
    return fields


def _plan_in_report(archive: Archive, batch_id: str, suite: str) -> str:
    """Only its report says how an eval was run."""
    plan = {"suite": suite, "options": {}}
    with suppress(FileNotFoundError):
        report = archive.read_json(f"{batch_folder(batch_id)}/report.json")
        plan |= {name: report[name] for name in ("suite", "options", "rescores")}
        plan["answered_by"] = report["model"]
    return orjson.dumps(plan).decode()


def _search_for_single(archive: Archive, job_id: str) -> Fields | None:
    """Newest first, and not for long, since most ids that come this far are mistyped."""
    deadline = time.monotonic() + _LONGEST_SEARCH_SECONDS
    for day in reversed(archive.days()):
        for name in reversed(archive.folder.find(f"{day}/{SINGLES}/*.jsonl")):
            if time.monotonic() > deadline:
                return None
            if job_id.encode() in archive.folder.read(name):
                for envelope, record in reversed(list(archive.read_lines(name))):
                    if record["job_id"] == job_id:
                        return _from_record(record, envelope)
    return None


def _from_record(record: dict[str, Any], envelope: dict[str, str]) -> Fields:
    created_ms = int(envelope["id"].split("-")[-2])
    counts = {"total": 1, record["status"]: 1, "cached": int(record.get("cached", False))}
    manifest = record | {
        "counts": counts | {"flagged": int(bool(record.get("flags")))},
        "created_at": datetime.fromtimestamp(created_ms / 1000, UTC).isoformat(),
        "finished_at": envelope["time"],
    }
    return _from_manifest(manifest, envelope["position"])


def _from_manifest(manifest: dict[str, Any], position: str | None) -> Fields:
    counts, usage = manifest["counts"], manifest["usage"]
    score = (manifest.get("average_score") or 0) * counts.get("succeeded", 0)
    fields = {
        **counts,
        **{name: manifest.get(name) for name in ("kind", "model", "prompt_version", "threshold")},
        "format_version": manifest["format_version"],
        "name": manifest.get("name", ""),
        "options": manifest.get(STORED, {}).get("options", "null"),
        "metadata": orjson.dumps(manifest.get("metadata", {})).decode(),
        "state": "finished",
        "sealed": 1,
        "was_cancelled": 1 if counts.get("cancelled") else None,
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "cost_nanos": round((usage["cost_usd"] or 0) * NANOS_PER_USD),
        "unpriced": int(usage["cost_usd"] is None),
        "score_micros": round(score * MICROS_PER_POINT),
        "created_at": _milliseconds(manifest["created_at"]),
        "finished_at": _milliseconds(manifest["finished_at"]),
        "last_position": position,
    }
    return {name: str(value) for name, value in fields.items() if value is not None}


def _milliseconds(moment: str) -> int:
    return round(datetime.fromisoformat(moment).timestamp() * 1000)


MIGRATIONS: dict[int, tuple[Callable[[Store], None], ...]] = {
    2: (
        _take_over,
        _convert_groups,
        _convert_keys,
        _convert_series,
        _convert_batches,
        _requeue,
        _turn_workers_away,
    ),
}
