"""A series' tickets as arrays: when each came, its topic, and how much of a voice it is."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from jobmill.kinds.report.customers import NOBODY, UNKNOWN
from jobmill.kinds.report.discovery import Indexes
from jobmill.kinds.report.episodes import PACES, History
from jobmill.kinds.report.ledger import SHOWN_AS
from jobmill.kinds.report.periods import MINUTES, Period
from jobmill.kinds.report.report import Compared, Unit
from jobmill.kinds.report.series import Series, Unread
from jobmill.kinds.report.statistics import Counts, Mask

MOST_IDS = 100
DRIFT_PERIODS = 13
MOST_FAILED = 0.03
"""A period with a larger part of its tickets uncounted says nothing of volume."""
SHARED = 0.25
"""A customer who usually has this part of the desk's tickets is an address that many write from."""


class Tally:
    """`now` and `before` are the ledger's rows in the report's period and the one before."""

    def __init__(self, series: Series, period: Period) -> None:
        self.series, self.period = series, period
        columns = series.ledger.columns
        self.topics = np.array(series.ticket_topics(), np.intp)
        self.width = len(series.head.topics) + 1
        """Counts are by topic number. The first is of the tickets without one."""
        self.times = np.array(columns["day"], np.int64) * MINUTES + np.array(columns["minute"])
        self.calendar = series.calendar()
        self.unit: Unit = period.unit if period.has_dates else "week"
        self._unread = list(series.unread().values())
        self.now = self.rows(period)
        # Against no tickets at all, every topic would seem steady.
        self.before = self.rows(period.previous) if len(self.now) or self.is_hourly else self.now
        self.comparable = self.topics
        """The earlier tickets' topics, had all of today's been there to choose from."""
        if SHOWN_AS in series.ledger.values:
            self.comparable = np.array(series.ticket_topics(recounted=True), np.intp)
            self.comparable[self.now] = self.topics[self.now]
        self.periods = self.back_from(period, PACES[self.unit].periods)
        self.voices, self.weights = self._weigh(np.array(columns["voice"], np.int64))
        voices = self.voices[self.rows(self.periods[0], period)]
        is_unnamed = ((voices % 2 == 1) | (voices == UNKNOWN))[voices != NOBODY]
        self._unnamed = float(is_unnamed.sum()) / max(len(is_unnamed), 1)

    @property
    def is_hourly(self) -> bool:
        return self.unit == "hour"

    def rows(self, first: Period, last: Period | None = None) -> Indexes:
        start, stop = first.minutes.start, (last or first).minutes.stop
        return np.flatnonzero((self.times >= start) & (self.times < stop))

    def back_from(self, last: Period, most: int) -> list[Period]:
        """It and the periods before it, but none from before the first ticket."""
        times = [ticket.day * MINUTES for ticket in self._unread if not self.is_hourly]
        periods = [last]
        earliest = min([self.times[self.times >= MINUTES].min(initial=last.minutes.start), *times])
        while len(periods) < most and periods[-1].minutes.start > earliest:
            periods.append(periods[-1].previous)
        return periods[::-1]

    def places(self, periods: Sequence[Period]) -> Indexes:
        """For each ticket the index of its period among these, which follow each other, or -1."""
        places = np.searchsorted([p.minutes.start for p in periods], self.times, "right") - 1
        return np.where(self.times < periods[-1].minutes.stop, places, -1)

    def table(self, periods: Sequence[Period], weights: Counts | None = None) -> Counts:
        """The tickets of each period and topic: as they are shown or, with weights, compared."""
        topics = self.topics if weights is None else self.comparable
        return _table(self.places(periods), len(periods), topics, self.width, weights)

    def history_of(self, rows: Indexes, kinds: Indexes, width: int) -> History:
        """Of these tickets' voices, each counted under its kind, on the hours that are compared."""
        places, weights, is_whole = self._compared
        counts = _table(places[rows], len(self.periods), kinds, width, weights[rows])
        # Months differ in length.
        days = np.array([len(period.days) for period in self.periods])[:, np.newaxis]
        counts *= days[-1] / days
        return History(counts, is_whole, self.unit, scales=width > 1, unnamed=self._unnamed)

    @cached_property
    def usual_repeats(self) -> Counts:
        """By topic, how many tickets a period usually has beyond its voices."""
        repeats = self.table(self.periods, 1 - self.weights)
        window = History(repeats, self._compared[2], self.unit, scales=False).window(
            len(repeats) - 1
        )
        return window.test().expected if window else np.zeros(self.width)

    @cached_property
    def uncompared(self) -> float:
        """The period's voices over those on the hours that are compared."""
        compared = self._compared[1][self.now].sum()
        return float(self.weights[self.now].sum() / compared) if compared else 1

    @cached_property
    def _compared(self) -> tuple[Indexes, Counts, Mask]:
        """Each ticket's period and weight, and the periods that others can be held against.

        The days and hours that this period lacks are left out of all. Mondays aren't Sundays.
        """
        places, periods, calendar = self.places(self.periods), self.periods, self.calendar
        has_tickets = np.bincount(places + 1, minlength=len(periods) + 1)[1:] > 0
        if self.is_hourly:
            # Only rises are looked for, so an hour that isn't over misleads no one.
            days = {day: calendar.gaps(Period.holding(day, "day")) for day in self._days}
            covered = [days[p.first].get(0, range(MINUTES)) for p in periods]
            hours = zip(periods, covered, strict=True)
            is_whole = np.array([p.minutes.start % MINUTES + 30 in had for p, had in hours])
            is_whole[-24:] = True
            return places, self.weights, is_whole
        gaps = [calendar.gaps(period) for period in periods]
        is_whole = has_tickets & np.array([not each for each in gaps])
        left_out = list(gaps[-1].items())
        if not is_whole[:-1].any() and len(periods) > 1:
            left_out += gaps[-2].items()
            is_whole[-2] = has_tickets[-2]
        if len(periods) > 1 and not has_tickets[-2] and is_whole[:-1].sum() < 2:
            is_whole[:] = False  # One period from before a gap is too little to go by.
        is_whole[-1] = True
        starts = np.array([period.minutes.start for period in periods])
        day, minute = np.divmod(self.times - starts[places], MINUTES)
        weights = self.weights.copy()
        for gap, had in left_out:
            weights[(day == gap) & ((minute < had.start) | (minute >= had.stop))] = 0
        return places, weights, is_whole

    @property
    def _days(self) -> range:
        return range(self.periods[0].first, self.period.last + 1)

    def unread(self, period: Period) -> list[Unread]:
        return [ticket for ticket in self._unread if period.first <= ticket.day <= period.last]

    def is_short(self, period: Period, counted: float) -> bool:
        failed = sum(ticket.has_failed for ticket in self.unread(period))
        return not self.is_hourly and failed > MOST_FAILED * counted

    def customers(self, rows: Indexes) -> int:
        voices = self.voices[rows]
        return len(np.unique(voices[voices > NOBODY])) + int((voices == UNKNOWN).sum())

    def compared(self, now: Indexes, before: Indexes, most: int = MOST_IDS) -> Compared:
        return Compared(
            count=len(now),
            previous_count=len(before),
            ticket_ids=self.ids(now[:most]),
            previous_ticket_ids=self.ids(before[:most]),
        )

    def among(self, rows: Indexes, topics: Sequence[int]) -> Indexes:
        return rows[np.isin(self.topics[rows], topics)]

    def ids(self, rows: Iterable[int]) -> list[str]:
        ids = self.series.ledger.columns["id"]
        return [ids[row] for row in rows]

    def _weigh(self, voices: Indexes) -> tuple[Indexes, Counts]:
        """The tickets of one voice in one period weigh 1 together, and automatic ones nothing.

        A voice that has many in every period is a company or a common wording, and may weigh more.
        """
        periods = self.periods
        if self.unit in ("hour", "day"):
            periods = self.back_from(Period.holding(self.period.last, "day"), 7 * DRIFT_PERIODS + 7)
        places = np.where(self.times < self.period.minutes.stop, self.places(periods), -1)
        weights = (voices != NOBODY) * 1.0
        rows = np.flatnonzero((places >= 0) & (voices > NOBODY))
        totals = np.bincount(places + 1)[1:]
        if not len(rows) or (busy := np.count_nonzero(totals)) < 2:
            return voices, weights
        who = np.unique(voices[rows], return_inverse=True)[1]
        pairs, pair, counts = np.unique(
            who * len(periods) + places[rows], return_inverse=True, return_counts=True
        )
        # What each voice has in most periods: the middle one of its counts, the largest first.
        owners = pairs // len(periods)
        ordered = counts[np.lexsort((-counts, owners))]
        middle = np.searchsorted(owners, np.arange(owners[-1] + 1)) + busy // 2
        is_regular = np.bincount(owners) > busy // 2
        usual = np.where(is_regular, ordered[np.minimum(middle, len(ordered) - 1)], 0)[who]
        earlier = counts[pair][places[rows] < places[rows].max()]
        others = np.ones(max(totals[:-1].sum() - len(earlier), 1))
        typical = np.median(np.concatenate([earlier, others]))

        is_text = voices[rows] % 2 == 1
        _, cell, in_topic = np.unique(
            pair * self.width + self.topics[rows], return_inverse=True, return_counts=True
        )
        in_all = np.maximum(2 * usual + 1, 2 * typical - 1) / counts[pair]
        in_one = np.maximum(np.maximum(usual, typical) / 2, 1) / in_topic[cell]
        weights[rows] = np.minimum(np.minimum(in_all, np.where(is_text, 1, in_one)), 1)
        most = max(SHARED * np.median(totals[totals > 0]), 5)
        many = rows[usual >= np.where(is_text, 2, most)]
        weights[many], voices[many] = 1, UNKNOWN
        return voices, weights


def _table(
    places: Indexes, periods: int, kinds: Indexes, width: int, weights: Counts | None
) -> Counts:
    counts = np.bincount((places + 1) * width + kinds, weights, (periods + 1) * width)
    return counts.reshape(-1, width)[1:].astype(float)
