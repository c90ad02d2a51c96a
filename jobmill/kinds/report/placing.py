"""Giving topics to the tickets that the model hasn't read, and choosing those that it still should.

Such a ticket waits in the ledger until it is placed, so whichever report comes next can go on.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jobmill.kinds.report.classifier import Bags, Classifier, Shares
from jobmill.kinds.report.corrections import corrected
from jobmill.kinds.report.customers import NOBODY
from jobmill.kinds.report.discovery import Indexes
from jobmill.kinds.report.edits import CORRECTED
from jobmill.kinds.report.ledger import CHOSEN, CLASSIFIED, NO_TOPIC, PLACED, WAITING, Entry
from jobmill.kinds.report.periods import Period
from jobmill.kinds.report.rows import ReadRecords, own_words
from jobmill.kinds.report.series import Series

MOST_TAUGHT = 20_000
MOST_PLACED_AGAIN = 50_000
"""Of the earlier tickets that a new topic may take, the latest."""
OF_A_BURST = 12
"""Of one topic and period, so many sudden tickets are read, which is enough to make a topic."""
FOR_BURSTS = 0.8
"""The most that they may take of what is left to read."""
PAGE = 20_000


class _Class(NamedTuple):
    topic: int
    tags: tuple[str, ...]
    is_automatic: bool


class Placing:
    def __init__(self, series: Series, read: ReadRecords) -> None:
        self._series, self._read = series, read
        self._columns = series.ledger.columns

    @property
    def waiting(self) -> Indexes:
        """Ledger rows, in an order that makes the first ones a fair sample."""
        rows = np.flatnonzero(self._column("closeness") == WAITING)
        return rows[np.argsort(self._column("fingerprint")[rows])]

    def choose(self, most: int) -> list[int]:
        """The waiting rows that are most worth reading: those that look new, then the doubtful."""
        waiting = self.waiting
        if not (most > 0 and len(waiting)) or len(waiting) <= most or not (taught := self._teach()):
            return waiting[: max(most, 0)].tolist()  # type: ignore[no-any-return]
        places = np.searchsorted(self._rows, waiting)
        pages = map(taught.classifier.chances, np.array_split(places, len(places) // PAGE + 1))
        classes, sureness = np.hstack([(page.argmax(axis=1), page.max(axis=1)) for page in pages])
        periods, suddenness = self._periods[places], self._bags.suddenness(self._periods)[places]
        # The latest period is the one that someone is waiting to hear of.
        sudden = np.argsort(-suddenness * (1 + (periods == 0) / 2), kind="stable")
        sudden = sudden[suddenness[sudden] > 0]
        sudden = sudden[_ranks((periods * len(taught.names) + classes)[sudden]) < OF_A_BURST]
        # Tickets of the same words are equally sure, and a second one of them would teach nothing.
        worth = sureness + (_ranks(sureness) > 0)
        worth[sudden[: int(most * FOR_BURSTS)]] = -1
        return waiting[np.argsort(worth, kind="stable")[:most]].tolist()  # type: ignore[no-any-return]

    def place(self) -> None:
        """A placed ticket moves again only to a new topic, or out of one that is no more."""
        series, head, waiting = self._series, self._series.head, self.waiting
        if len(waiting) or len(self._open_again):
            changes = self._placed(taught) if (taught := self._teach()) else iter(())
            while page := list(islice(changes, PAGE)):
                series.commit(page)
            left = map(series.ledger.at, np.union1d(self.waiting, self._lost()).tolist())
            series.commit([entry._replace(topic=NO_TOPIC, closeness=WAITING + 1) for entry in left])
        head.topics_when_placed, head.chosen = len(head.topics), {}

    def _placed(self, taught: "_Taught") -> Iterator[Entry]:
        head, classifier, periods = self._series.head, taught.classifier, self._periods
        topics = np.array([self._series.resolved(one.topic) for one in taught.names])
        agrees = topics[classifier.held_out.argmax(axis=1)] == topics[taught.classes]
        head.agreement = round(float(agrees[taught.is_fair].mean()), 3)
        is_open = self._is(CLASSIFIED)[self._rows] & self._has_words
        lost, unread = set(self._lost().tolist()), np.flatnonzero(is_open)
        usual = np.bincount(taught.classes).astype(np.float32)
        for first in range(0, len(unread), PAGE):
            usual += classifier.chances(unread[first : first + PAGE]).sum(axis=0)
        for period in np.unique(periods[is_open]):
            places = np.flatnonzero(is_open & (periods == period))
            read = np.flatnonzero(periods[taught.places] == period)
            for part in range(parts := len(places) // PAGE + 1):
                some, own = places[part::parts], read[part::parts]
                shares = Shares(classifier.chances(some), usual / usual.sum(), taught.classes[own])
                fair = own[taught.is_fair[own]]
                shares.correct(classifier.held_out[fair], taught.classes[fair])
                classes = shares.classes()
                doubts = np.rint(99 * (shares.chances[np.arange(len(some)), classes] - 1))
                found = (it.astype(int).tolist() for it in (self._rows[some], classes, doubts))
                for row, number, closeness in zip(*found, strict=True):
                    topic, tags, is_automatic = taught.names[number]
                    is_waiting = self._columns["closeness"][row] == WAITING
                    if is_waiting or row in lost or topic > head.topics_when_placed:
                        entry = self._series.ledger.at(row)
                        voice = NOBODY if is_automatic and is_waiting else entry.voice
                        entry = entry._replace(topic=topic, closeness=closeness, voice=voice)
                        yield corrected(entry, tags)

    def _teach(self) -> "_Taught | None":
        places = np.flatnonzero(~self._is(CLASSIFIED)[self._rows] & self._has_words)
        if not len(places):
            return None
        rows, batches = self._rows[places], self._columns["batch"]
        # A full reading has only summaries, which are easier to place than people's own words.
        sampled = {batches[row] for row in self._rows[self._is(CLASSIFIED)[self._rows]].tolist()}
        is_fair = ~self._is(CHOSEN)[rows] & np.array([batches[row] in sampled for row in rows])
        topics, voices = self._columns["topic"], self._columns["voice"]
        tags = self._series.ledger.values.get(CORRECTED)
        each = [
            _Class(topics[row], (tags and tags[row]) or (), voices[row] == NOBODY)
            for row in rows.tolist()
        ]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(each))}
        classes, is_fair = np.array([numbers[name] for name in each]), is_fair | ~is_fair.any()
        classifier = Classifier(self._features, places, classes, is_fair)
        return _Taught(classifier, places, classes, is_fair, list(numbers))

    @cached_property
    def _rows(self) -> Indexes:
        """The ledger's that have a part in this: the waiting, the latest others, and the read."""
        is_classified = self._is(CLASSIFIED)
        earlier = is_classified & (self._column("closeness") != WAITING)
        latest = np.argsort(-self._column("day"), kind="stable")
        read = latest[~is_classified[latest]][:MOST_TAUGHT]
        again = latest[earlier[latest]][:MOST_PLACED_AGAIN]
        return np.sort(np.concatenate([self.waiting, read, again]))

    @property
    def _open_again(self) -> Indexes:
        """The placed rows, if the topics have changed under them."""
        head = self._series.head
        has_new = max(head.centres, default=0) > head.topics_when_placed
        is_placed = self._is(CLASSIFIED) & (self._column("closeness") != WAITING)
        return np.flatnonzero(is_placed) if has_new else self._lost()

    def _lost(self) -> Indexes:
        is_live = np.isin(self._column("topic"), [NO_TOPIC, *self._series.head.centres])
        return np.flatnonzero(self._is(CLASSIFIED) & ~is_live)

    @cached_property
    def _bags(self) -> Bags:
        return Bags(own_words(self._series, self._rows.tolist(), self._read))

    @cached_property
    def _features(self) -> tuple[Any, Any]:
        return self._bags.weighted()

    @cached_property
    def _has_words(self) -> Any:
        """An erased ticket has none, and nor has one of an imported series."""
        return self._bags.sizes > 0

    @cached_property
    def _periods(self) -> Indexes:
        """How far back each row's period is. An hour has too few tickets, so its day serves."""
        unit = self._series.head.options.unit
        days, places = np.unique(self._column("day")[self._rows], return_inverse=True)
        each = (Period.holding(day, "day" if unit == "hour" else unit) for day in days.tolist())
        return np.unique([-period.first for period in each], return_inverse=True)[1][places]

    def _column(self, name: str) -> Any:
        return np.array(self._columns[name])

    def _is(self, placed: tuple[str, ...]) -> Any:
        return np.array([each == placed for each in self._series.ledger.values[PLACED]], bool)


class _Taught(NamedTuple):
    classifier: Classifier
    places: Indexes
    """Among the rows that have a part."""
    classes: Indexes
    is_fair: Any
    names: list[_Class]


def _ranks(values: Any) -> Indexes:
    """For each, how many equal ones come before it."""
    order, ranks = np.argsort(values, kind="stable"), np.empty(len(values), np.intp)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks
