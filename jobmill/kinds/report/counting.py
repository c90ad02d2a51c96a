"""Counting a batch's tickets into a series. Doing it again changes nothing, so it can resume."""

import time
from array import array
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jobmill.errors import JobDeferred
from jobmill.kinds.report.corrections import Division, Rules, corrected
from jobmill.kinds.report.customers import better_voice, voice_of
from jobmill.kinds.report.discovery import Embed, Vectors, from_texts, nearest
from jobmill.kinds.report.edits import Edits
from jobmill.kinds.report.growing import Centres
from jobmill.kinds.report.ledger import (
    CLASSIFIED,
    MARK,
    NO_TOPIC,
    PLACED,
    SHOWN_AS,
    WAITING,
    Entry,
    Mark,
)
from jobmill.kinds.report.periods import FIRST_DATE, UNDATED, Period
from jobmill.kinds.report.report import Tickets
from jobmill.kinds.report.sample import OF_A_WEEK, Sample, Sampled, by_week, latest_first, week_of
from jobmill.kinds.report.series import DeskWords, InputFacts, Series, Topic, Unread

MOST_STUDIED = 40_000
"""Of one input's tickets. Beyond it, all but its two latest weeks have smaller samples."""
MOST_READ_AGAIN = 50_000
"""Of the tickets without a kept vector that a new topic may take, the latest."""
CLOSENESS_SLACK = 5
PAGE = 10_000
MOST_NAMED = 100

Record = dict[str, Any]
Records = Callable[..., Iterable[Record | None]]
"""Those of a batch: all, or from one index to another."""


class _Joined(NamedTuple):
    centre: int
    topic: int
    closeness: int
    tags: tuple[str, ...]

    def applied_to(self, entry: Entry) -> Entry:
        return corrected(entry._replace(topic=self.topic, closeness=self.closeness), self.tags)


class Counting:
    def __init__(self, series: Series, batch_id: str, records: Records, embed: Embed) -> None:
        self._series = series
        self._batch_id = batch_id
        self._records = records
        self._options = series.head.options
        self._sample = Sample(series, records, embed)
        self._centres = Centres(series)
        self._rules = Rules(series, self._sample)
        self._joined: dict[int, _Joined] = {}
        """By a phrase's hash. It spares embedding a phrase twice."""
        made = series.head.made
        made.setdefault(batch_id, 0)
        self._counted_since = set(list(made)[list(made).index(batch_id) + 1 :])
        self._own_day = UNDATED if self._options.day else self._number_for_the_input()
        self.asked = 0
        """How many of the batch's tickets went to the model."""

    def begin_with(self, given: Mapping[str, str]) -> Mapping[str, str]:
        """The user's new topics, if the series has none yet. Returns those that are left."""
        if not given or self._series.head.centres or self._sample.kept:
            return given
        vectors = self._sample.embedded(given.values())
        self._centres.give(list(given), [vectors[words] for words in given.values()])
        self._commit_topics()
        return {}

    def give(self, job_id: str, given: Mapping[str, str], deadline: float) -> None:
        Division(self._series, self._sample, job_id, deadline).give(given)

    def run(self, job_id: str, deadline: float) -> Period:
        """Raises `JobDeferred` past the deadline, with the work so far stored."""
        head = self._series.head
        self._commit_topics()
        period, pending = self._survey()
        if head.discovered_by != job_id and len(pending):
            head.discovered_by = job_id
            self._find_topics(pending)
        changes = self._changes()
        while page := list(islice(changes, PAGE)):
            self._count(page)
            if time.monotonic() > deadline:
                raise JobDeferred
        self._read_again()
        return period

    def add(self, phrases: Mapping[int, str], placed: tuple[str, ...] | None) -> None:
        """These rows of the ledger were waiting for the classifier, and have got phrases."""
        entries = []
        for entry, phrase in zip(
            map(self._series.ledger.at, phrases), phrases.values(), strict=True
        ):
            values = {name: it for name, it in entry.values.items() if name != PLACED}
            values |= {PLACED: placed} if placed else {}
            voice = entry.voice if self._series.head.words else voice_of(entry.voice, phrase)
            entries.append((entry._replace(values=values, voice=voice), phrase))
        if entries:
            self._centres = Centres(self._series)
            self._grow(
                [Sampled(week_of(e.day), e.fingerprint, e.key, e.id, "", it) for e, it in entries]
            )
            self._count(entries)
            self._read_again()

    def _number_for_the_input(self) -> int:
        latest = max((d for d in self._series.ledger.columns["day"] if d < FIRST_DATE), default=0)
        return self._series.head.undated_inputs.setdefault(self._options.input_digest, latest + 1)

    def _tickets(
        self, only: Container[int] | None = None
    ) -> Iterator[tuple[int, Record, Mark, Entry | None]]:
        """Each one's index, record and mark, and what the series has of it. Not erased ones."""
        ledger = self._series.ledger
        for index, record in enumerate(self._records(self._batch_id)):
            if record and MARK in record and (only is None or index in only):
                key = ledger.key_for(mark := Mark.of(record))
                earlier = ledger.get(key)
                day, minute = mark.day or self._own_day, mark.minute
                may_move = mark.moves or (earlier and earlier.day < FIRST_DATE)
                if earlier and earlier.day not in (UNDATED, day) and not (mark.day and may_move):
                    day, minute = earlier.day, earlier.minute
                if earlier and self._is_behind(mark, earlier):
                    mark = mark._replace(is_repeat=True)
                if (key, day, minute) != (mark.key, mark.day, mark.minute):
                    mark = mark._replace(key=key, day=day, minute=minute)
                yield index, record, mark, earlier

    def _is_behind(self, mark: Mark, earlier: Entry) -> bool:
        """Whether a later version was counted since this was submitted, as before a retry."""
        is_later = self._series.head.made.get(earlier.batch, 0) > mark.made
        return earlier.batch in self._counted_since or (mark.is_new and is_later)

    def _survey(self) -> tuple[Period, Any]:
        """The period to report on, and each pending ticket's fingerprint, index and week."""
        facts, latest, pending = InputFacts(batch_id=self._batch_id), UNDATED, array("q")
        unread, made = self._series.unread(), 0
        for index, record, mark, earlier in self._tickets():
            latest, made = max(latest, mark.day), max(made, mark.made)
            if mark.is_repeat:
                continue
            self.asked += record["status"] != "skipped"
            if self._is_pending(record, mark, earlier):
                if not mark.is_passed_over:
                    pending.extend((mark.fingerprint, index, week_of(mark.day)))
            elif not earlier and mark.day != UNDATED:
                unread[mark.key] = Unread(record["id"], mark.day, record["status"] != "skipped")
            elif not earlier:
                _name(facts.unread, record["id"])
                continue
            if mark.day == UNDATED:
                _name(facts.undated, record["id"])
        self._series.head.made[self._batch_id] = made
        day = self._options.day.toordinal() if self._options.day else latest
        period = Period.holding(day, self._options.unit, self._options.hour)
        self._series.head.inputs[period.key] = facts
        self._series.commit(unread={key: tuple(ticket) for key, ticket in unread.items()})
        # A fingerprint is a hash, so the first rows by it are a fair and repeatable sample.
        rows = np.array(pending).reshape(-1, 3)
        return period, rows[np.argsort(rows[:, 0])]

    def _find_topics(self, pending: Any) -> None:
        weeks, sizes = np.unique(pending[:, 2], return_counts=True)
        most = np.full(len(weeks), OF_A_WEEK)
        if np.minimum(sizes, most).sum() > MOST_STUDIED:
            most[:-2] = max((MOST_STUDIED - 2 * OF_A_WEEK) // len(weeks), 1)
        wanted = {
            index
            for week, size in zip(weeks, most, strict=True)
            for index in pending[pending[:, 2] == week][:size, 1].tolist()
        }
        fresh = [
            Sampled(
                week_of(mark.day),
                mark.fingerprint,
                (known or mark).key,
                record["id"],
                "",
                _phrase(record),
            )
            for _, record, mark, known in self._tickets(wanted)
        ]
        self._grow(fresh)

    def _grow(self, fresh: list[Sampled]) -> None:
        self._joined.clear()
        vectors = self._sample.embedded(ticket.phrase or "" for ticket in fresh)
        tickets = self._sample.tickets()
        tickets |= {it.key: it._replace(vector=vectors[it.phrase or ""]) for it in fresh}
        sampled = by_week(tickets.values())
        self._centres.study(sampled, self._rules.taught)
        self._centres.describe(latest_first(sampled), self._sample)
        self._commit_topics(sampled)
        self._join(vectors)

    def _commit_topics(self, sampled: dict[int, list[Sampled]] | None = None) -> None:
        """With the kept tickets that now belong elsewhere, so that periods stay comparable."""
        centres, ledger, recount = self._centres, self._series.ledger, self._series.head.recount
        recount |= dict.fromkeys(centres.lost, 100)
        moved, added = [], set(self._series.head.centres[centres.unchanged :]) - centres.redone
        if sampled or centres.lost:
            kept = {key: text for key, text in self._sample.kept.items() if key in ledger.rows}
            for key, joined in zip(kept, self._nearest(from_texts([*kept.values()])), strict=True):
                entry = ledger.at(ledger.rows[key])
                is_open = entry.topic in centres.redone or entry.topic in centres.lost
                is_open |= joined.centre >= centres.unchanged
                if not is_open or entry.values.get(PLACED) == CLASSIFIED:
                    continue
                if joined.topic in added:
                    closest = max(recount.get(entry.topic, 0), entry.closeness + CLOSENESS_SLACK)
                    recount[entry.topic] = closest
                if (joined.topic, joined.closeness) != (entry.topic, entry.closeness):
                    moved.append(self._recounted(entry, joined))
        if sampled:
            self._sample.keep(sampled)
        changed = {"sample": self._sample.kept} if sampled or self._series.head.lessons else {}
        self._series.commit(moved, centres=centres.texts, **changed)
        centres.lost = set()

    def _read_again(self) -> None:
        """Tickets without a kept vector follow the others into new topics, or out of lost ones."""
        series, recount, columns = (
            self._series,
            self._series.head.recount,
            self._series.ledger.columns,
        )
        if not recount:
            return
        facts = zip(
            *(columns[name] for name in ("key", "batch", "topic", "closeness")), strict=True
        )
        rows = [
            row
            for row, (key, batch, topic, closeness) in enumerate(facts)
            if closeness <= recount.get(topic, -101)
            and key not in self._sample.kept
            and series.placed_by(row) != "classifier"
            and not (batch == self._batch_id and self._options.read is None)
        ]
        latest = sorted(rows, key=columns["day"].__getitem__)[-MOST_READ_AGAIN:]
        phrases = self._sample.phrases(latest)
        self._join_unseen(phrases.values())
        live, moved = {NO_TOPIC, *series.head.centres}, []
        for row in rows:
            joined = (
                self._joined[hash(phrases[row])] if row in phrases else _Joined(-1, NO_TOPIC, 0, ())
            )
            is_nearer = joined.topic != NO_TOPIC and joined.closeness > columns["closeness"][row]
            topic = columns["topic"][row]
            if topic not in live or (is_nearer and joined.topic != topic):
                moved.append(self._recounted(series.ledger.at(row), joined))
        recount.clear()
        series.commit(moved)

    def _recounted(self, entry: Entry, joined: _Joined) -> Entry:
        head = self._series.head
        if entry.batch not in head.final_batches or entry.topic == NO_TOPIC:
            return joined.applied_to(entry)
        is_settled = entry.topic in head.centres and entry.topic not in self._centres.redone
        values = ({SHOWN_AS: (str(entry.topic),)} if is_settled else {}) | entry.values
        return entry._replace(topic=joined.topic, closeness=joined.closeness, values=values)

    def _changes(self) -> Iterator[tuple[Entry, str | None]]:
        """The entries to store, each with its phrase if it has yet to join a topic."""
        for index, record, mark, earlier in self._tickets():
            if mark.is_repeat:
                continue
            answers = record.get("fields", {})
            fields = {name: answers[name] for name in self._options.fields if name in answers}
            values = (earlier.values if earlier else {}) | mark.values(fields)
            if self._is_pending(record, mark, earlier):
                values.pop(SHOWN_AS, None)
                values.pop(PLACED, None)
                names = (earlier or mark).key, record["id"], self._batch_id, index
                numbers = mark.fingerprint, mark.day, NO_TOPIC, WAITING
                if mark.is_passed_over:
                    values[PLACED], voice, phrase = CLASSIFIED, mark.voice, None
                else:
                    voice = voice_of(mark.voice, phrase := _phrase(record))
                yield Entry(*names, *numbers, mark.text, mark.minute, voice, values), phrase
            elif earlier:
                text = mark.text if mark.is_known else earlier.text
                minute = mark.minute or earlier.minute
                entry = earlier._replace(day=mark.day, minute=minute, text=text, values=values)
                entry = entry._replace(voice=better_voice(earlier.voice, mark.voice))
                if entry != earlier:
                    yield entry, None

    def _count(self, page: Sequence[tuple[Entry, str | None]]) -> None:
        self._join_unseen(phrase for _, phrase in page if phrase)
        self._series.commit(
            [self._joined[hash(phrase)].applied_to(it) if phrase else it for it, phrase in page]
        )

    def _join_unseen(self, phrases: Iterable[str]) -> None:
        self._join(self._sample.embedded(it for it in phrases if hash(it) not in self._joined))

    def _join(self, vectors: Mapping[str, str]) -> None:
        pairs = iter(vectors.items())
        while page := dict(islice(pairs, PAGE)):
            joined = self._nearest(from_texts(list(page.values())))
            self._joined.update(zip(map(hash, page), joined, strict=True))

    def _nearest(self, vectors: Vectors) -> Iterator[_Joined]:
        centres, cosines = nearest(vectors, self._centres.vectors)
        topics = np.array([*self._series.head.centres, NO_TOPIC])[centres]
        closeness = np.rint(cosines * 100).astype(int).tolist()
        tags = self._rules.tags(vectors, topics, cosines)
        return map(_Joined, centres.tolist(), topics.tolist(), closeness, tags)

    def _is_pending(self, record: Record, mark: Mark, earlier: Entry | None) -> bool:
        """One that was counted without a summary is counted again when another batch has it."""
        is_same = earlier is not None and earlier.fingerprint == mark.fingerprint
        if (
            earlier
            and is_same
            and (earlier.batch == self._batch_id or PLACED not in earlier.values)
        ):
            return False
        return record["status"] == "succeeded" or mark.is_passed_over


def begin_again(series: Series, words: DeskWords | None) -> None:
    """Forget the topics and their corrections, and have every ticket wait for the classifier."""
    head, ledger = series.head, series.ledger
    forgotten = {"undone": True, "parts": [], "seeds": {}}
    series.edit(lambda edits: Edits(log=[it.model_copy(update=forgotten) for it in edits.log]))
    head.topics = [Topic() for _ in head.topics]  # No id is used twice.
    head.centres, head.drafts, head.settled_week, head.words = [], 0, -1, words
    head.recount, head.lessons, head.dividing, head.chosen = {}, {}, {}, {}
    entries = [
        entry._replace(
            topic=NO_TOPIC, closeness=WAITING, values=entry.values | {PLACED: CLASSIFIED}
        )
        for entry in map(ledger.at, range(len(ledger)))
    ]
    series.commit([corrected(entry, ()) for entry in entries], centres=[], sample={})


def _phrase(record: Record) -> str:
    return str(record["problem_phrase"])


def _name(tickets: Tickets, ticket_id: str) -> None:
    tickets.count += 1
    if tickets.count <= MOST_NAMED:
        tickets.ticket_ids.append(ticket_id)
