"""After a batch: its tickets are seen, and their summaries go back as private notes and tags."""

import logging
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from jobmill.errors import InputError, UnavailableError
from jobmill.logs import log
from jobmill.schemas.sources import SOURCE_ID, Feed, Owed, Seen, Write
from jobmill.schemas.text import normal_form
from jobmill.settings import Settings
from jobmill.sources.mapping import mapped
from jobmill.sources.pulling import each
from jobmill.sources.source import MARKER, Source, SourceChange
from jobmill.store.feeds import PAGE, PLACE_SECONDS, WRITTEN, Change, StoredFeed, change, source_id
from jobmill.waiting import backoff

Record = Mapping[str, Any]

MOST_RUNS = 3
"""That a ticket whose job fails is part of."""
MOST_NOTES_A_DAY = 3
DAY_SECONDS = 86_400
LEAST_PAUSE = 10
"""In multiples of JOBMILL_BACKOFF_SECONDS. A write whose reply was lost needs time to show."""
LATER_SECONDS = 900
MOST_OUTAGES = 20
"""In a row. The other writes that are due then fail with them, and cost no request."""
TAG_CHARACTERS = 80

# Zendesk expands placeholders and Markdown in a note, and every desk links addresses and mentions.
_LOOK_ALIKES = str.maketrans("{}[]<>*`~|\\", "｛｝［］＜＞＊｀～｜＼")
_LIVE = re.compile(r"(?<![\w.])[@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=\bwww)\.|&(?=#?\w+;)")
# Two feeds of one source are served by one worker, and mustn't both find a ticket without a note.
_TURNS = [threading.Lock() for _ in range(256)]


def settle(
    feed: StoredFeed, batch_id: str, pull: int, records: Iterable[Record], keep_seconds: int
) -> None:
    """Move a finished batch's tickets from owed to seen, and queue what is to be written."""
    start, records = source_id(feed.plan.address, ""), iter(records)
    until = time.time() + keep_seconds
    while page := list(islice(records, PAGE)):
        named = ((it.get("metadata", {}).get(SOURCE_ID, ""), it) for it in page)
        by_id = {name.removeprefix(start): record for name, record in named if name}
        owed = feed.read(feed.owed, list(by_id), Owed)
        changes = [
            _settled(feed, id_, it, by_id[id_], until)
            for id_, it in owed.items()
            if it.pull <= pull
        ]
        feed.apply(*changes, change(("EXPIRE", feed.writes, keep_seconds)))
    for rest in feed.pages(feed.owed, Owed):  # An erased ticket's record doesn't say which it is.
        feed.apply(
            *(_settled(feed, id_, it, {}, until) for id_, it in rest.items() if it.pull <= pull)
        )
    ending = [change(("EXPIRE", feed.seen, PLACE_SECONDS))]
    if pulled := feed.state().get("pulled"):
        ending += [
            change(("HSET", feed.key, "place", pulled), only_if=(feed.key, "pull", str(pull)))
        ]
    feed.forget_batch(batch_id, *ending)


def _settled(feed: StoredFeed, id_: str, ticket: Owed, record: Record, until: float) -> Change:
    """Only while it is owed, since an erasure may have come between."""
    if record.get("status") == "failed" and not ticket.problem and ticket.failures + 1 < MOST_RUNS:
        ticket.failures, ticket.pull = ticket.failures + 1, int(feed.state()["pull"]) + 1
        return change(("HSET", feed.owed, id_, ticket), only_if=(feed.owed, id_))
    seen = Seen(stamp=ticket.stamp, version=ticket.version)
    commands: list[Any] = [("HDEL", feed.owed, id_), ("HSET", feed.seen, id_, seen)]
    if record.get("status") == "succeeded" and not ticket.is_repeat:
        lines, tags = _note(feed.plan, record), _tags(feed.plan, record)
        write = Write(
            version=ticket.version, metadata=ticket.metadata, lines=lines, tags=tags, until=until
        )
        commands += [("HSET", feed.writes, id_, write)] * bool(lines or tags)
    return change(*commands, only_if=(feed.owed, id_))


def _note(plan: Feed, record: Record) -> list[str]:
    if "note" not in plan.writes or not record["summary"]:
        return []
    doubts = [f"Check this against the ticket: {inert(flag)}" for flag in record.get("flags", ())]
    return [*(f"• {inert(line)}" for line in record["summary"]), *doubts]


def inert(text: str) -> str:
    """One line, in which each character that a desk would act on is its full-width look-alike."""
    text = " ".join(text.split()).translate(_LOOK_ALIKES)
    text = _LIVE.sub(lambda found: chr(ord(found[0]) + 0xFEE0), text)
    return MARKER.sub("", text)


def _tags(plan: Feed, record: Record) -> list[str]:
    if "tags" not in plan.writes:
        return []
    values = {name: record.get("fields", {}).get(name) for name in plan.tag_fields}
    pairs = [
        normal_form("NFC", f"jobmill {name} {one}").lower()
        for name, value in [("topic", record.get("topic_name")), *values.items()]
        for one in (value if isinstance(value, list) else [value])
        if one is not None
    ]
    return [re.sub(r"\W+", "_", pair)[:TAG_CHARACTERS].strip("_") for pair in pairs]


class Writer:
    def __init__(self, feed: StoredFeed, source: Source, settings: Settings) -> None:
        self._feed, self._source, self._settings = feed, source, settings
        self._outages: list[UnavailableError] = []
        """Those since the last write that met none."""

    def write_what_is_due(self) -> Iterator[float]:
        """Yields, after each page, when its writes that remain are due."""
        for page in self._feed.pages(self._feed.writes, Write):
            due = [item for item in page.items() if item[1].due <= time.time()]
            done = each(self._source, self._attempt, due)
            remain = page.keys() - {
                id_ for (id_, _), is_done in zip(due, done, strict=True) if is_done
            }
            yield min((page[id_].due for id_ in remain), default=float("inf"))

    def _attempt(self, item: tuple[str, Write]) -> bool:
        """Returns whether nothing is left of it."""
        (id_, write), feed, settings = item, self._feed, self._settings
        try:
            outcome = self._write_unless_down(id_, write)
        except (InputError, UnavailableError) as error:
            write.failures, outcome = write.failures + 1, None
            is_final = getattr(error, "status", 409) != 409
            first = settings.backoff_seconds
            pause = max(backoff(write.failures, first), LEAST_PAUSE * first)
            write.due, write.held_for = time.time() + pause, None
            if is_final or write.failures >= settings.max_attempts:
                write.due = time.time() + backoff(write.failures, LATER_SECONDS, DAY_SECONDS / 4)
                write.held_for = re.sub(rf"\b{re.escape(id_)}\b", "ID", str(error))
                log(
                    logging.WARNING,
                    "can't write back",
                    source=feed.plan.address,
                    problem=str(error),
                )
        commands: list[Any] = [("HSET", feed.writes, id_, write)]
        if outcome:
            commands = [("HDEL", feed.writes, id_), ("HINCRBY", feed.key, WRITTEN + outcome, 1)]
        # A write that a restore brings back finds its own marker, so no note is added twice.
        feed.apply(change(*commands, only_if=(feed.writes, id_)))
        return bool(outcome)

    def _write_unless_down(self, id_: str, write: Write) -> str | None:
        if write.until < time.time():
            return "given up"
        if len(self._outages) >= MOST_OUTAGES:
            raise UnavailableError(str(self._outages[-1]))
        try:
            with _TURNS[hash(id_) % len(_TURNS)]:
                outcome = self._write(id_, write)
        except UnavailableError as error:
            self._outages.append(error)
            raise
        self._outages = []
        return outcome

    def _write(self, id_: str, write: Write) -> str | None:
        """What became of it, or None if it is held. It looks at the ticket before every attempt."""
        if not (ticket := self._source.read(SourceChange(id_))):
            return "left out, as the ticket is gone"
        if mapped(self._feed.plan, id_, ticket).version != write.version:
            return "left for the next run, as the ticket has changed"
        markers = [found[-1] for note in ticket.own_notes if (found := MARKER.findall(note))]
        needs_note = bool(write.lines) and write.version not in (version for version, _ in markers)
        tags = [tag for tag in write.tags if tag not in ticket.tags]
        if not (needs_note or tags):
            return "written" if write.failures else "there already"
        if ticket.read_only:
            return f"left out, as {ticket.read_only}"
        times = sorted(datetime.fromisoformat(f"{when}Z").timestamp() for _, when in markers)
        free_at = times[-MOST_NOTES_A_DAY] + DAY_SECONDS if times[MOST_NOTES_A_DAY - 1 :] else 0
        is_held = needs_note and free_at > time.time()
        self._feed.apply()  # Raises if another worker may have taken over.
        if needs_note and not is_held:
            marker = f"jobmill summary {write.version}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
            self._source.add_note(id_, ticket, [*write.lines, marker])
        if tags:
            self._source.add_tags(id_, ticket, tags)
        if is_held:
            write.due = free_at
            write.held_for = f"The ticket has had {MOST_NOTES_A_DAY} notes within a day."
        return None if is_held else "written"
