"""Finding episodes in a table of counts: groups of topics that left their usual level together.

The last few periods are gone through in turn, so an episode has a beginning and an end, and nothing
has to be remembered from one report to the next.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.special import pdtr, pdtrc

from jobmill.kinds.report.report import Unit
from jobmill.kinds.report.statistics import (
    LEAST_WOBBLE,
    UNUSUAL,
    WOBBLE,
    Baseline,
    Counts,
    Mask,
    Tests,
    usual_shares,
)

EARLIER = 8
"""A period is held against at most so many."""
FEWEST_ALIKE = 3
"""With fewer weeks than this, a day or an hour is also held against other weekdays."""
FEWEST_VOICES = 5
SMALLEST_CHANGE = 1.3
"""Among a million tickets, a test finds changes that are too small to act on."""
FALLS = 0.25
"""Falls matter less, so they get this part of the false alarms that rises get."""
RAISED = 0.05
"""The chance under which a topic may be part of an episode that others have shown."""
STILL_RAISED = 0.01
"""And that under which it is part of one by its meaning alone, or an episode goes on."""
FADED, SURELY = 0.2, 0.0005
"""An episode ends once it surely runs at less than this part of its peak."""

# Cosines between topics' centres.
GROUPED = 0.45
"""On average, within a group that is tested as one."""
NEAR = 0.55
"""A raised topic that is this near an episode is part of it."""
RELATED = 0.2
"""And so is one that is this near, if its tickets came in the same hours."""


class Pace(NamedTuple):
    windows: tuple[int, ...]
    """How many periods are taken together. A slow surge shows only in the longer ones."""
    cycles: tuple[int, ...]
    """How many periods apart those are that are alike, the most alike first."""
    steps: int
    """How many periods are gone through."""
    passed_for: int
    """In how many reports an episode is said to have passed."""
    false_alarms: float
    """The part of quiet periods that may show a rise."""
    wobble: float

    @property
    def periods(self) -> int:
        return self.steps + max(self.windows) + EARLIER * self.cycles[0]


PACES: dict[Unit, Pace] = {
    "hour": Pace((1, 4, 24), (168, 24, 1), 72, 24, 0.001, 0.3),
    "day": Pace((1, 3), (7, 1), 10, 1, 0.008, 0.2),
    "week": Pace((1,), (1,), 4, 1, 0.012, WOBBLE),
    "month": Pace((1,), (1,), 3, 1, 0.012, WOBBLE),
}


@dataclass
class Episode:
    topics: list[int]
    direction: int
    first: int
    """The earliest period that it may have begun in."""
    found: int
    """The period in which it first showed."""
    ended: int | None = None
    """The first period that was usual again."""


InStep = Callable[[list[int], int, int, int], bool]
"""Whether an episode's topics and another topic had the same burst, from one period to another."""


class Window:
    """Some periods taken together, and the earlier ones that they are held against."""

    def __init__(
        self, now: Counts, earlier: list[Counts], baseline: Callable[[Counts], Baseline]
    ) -> None:
        self._now, self._earlier, self._baseline = now, earlier, baseline
        self._alone: Tests | None = None
        self.latest = earlier[0][-2:]
        self.size = len(now)

    @cached_property
    def _baselines(self) -> list[Baseline]:
        return [self._baseline(np.vstack([rows, self._now])) for rows in self._earlier]

    def at_a_glance(self, groups: Counts) -> tuple[Counts, Counts]:
        """Each group's count, and its chance if nothing wobbled and no period were busier."""
        count, earlier = self._now @ groups, np.sort(self._earlier[-1] @ groups, axis=0)
        return count, pdtrc(np.maximum(count - 1, 0), earlier[(len(earlier) - 1) // 2])

    def test(self, groups: Counts | None = None, spared: float = 0) -> Tests:
        if groups is None and self._alone:
            return self._alone
        tests = reduce(Tests.strictest, (each.test(groups, spared) for each in self._baselines))
        self._alone = tests if groups is None else self._alone
        return tests

    def test_one(self, topics: list[int]) -> Tests:
        return self.test(np.isin(np.arange(self.size), topics)[:, np.newaxis].astype(float))


class History:
    def __init__(
        self, counts: Counts, is_whole: Mask, unit: Unit, *, scales: bool = True, unnamed: float = 1
    ) -> None:
        """`is_whole` marks the periods that a later one can be held against.

        `unnamed` is the part of the tickets whose customer isn't known.
        """
        self.pace, self._unit, self._unnamed = PACES[unit], unit, unnamed
        self.is_whole, shares = is_whole, None
        if scales and unit in ("hour", "day") and len(past := counts[: -self.pace.steps]):
            starts = np.arange(0, len(past), 24 if unit == "hour" else 1)
            shares = usual_shares(np.add.reduceat(past, starts))
        # The desk as a whole is steadier than its topics.
        wobble = self.pace.wobble * (1 if scales else 0.6)
        self._baseline = partial(Baseline, wobble=wobble, scales=scales, shares=shares)
        self.seen = counts
        self.counts = counts.copy()
        """Without the episodes that have ended."""
        self.usual = counts.copy()
        """With what was expected in place of every episode, so that none becomes the baseline."""

    def window(self, last: int, length: int = 1) -> Window | None:
        """None if there is nothing to hold it against."""
        earlier: list[Counts] = []
        for cycle in self.pace.cycles:
            step = max(cycle, length)
            ends = range(last + 1 - step * EARLIER, last + 1, step)
            spans = [slice(end - length, end) for end in ends if end >= length]
            if rows := [
                self.usual[span].sum(axis=0) for span in spans if self.is_whole[span].all()
            ]:
                earlier.insert(0, np.array(rows))
            # The hours just before say little of this one, so they are the last resort.
            if len(rows) >= FEWEST_ALIKE or (earlier and cycle == 24):
                break
        now = self.counts[last + 1 - length : last + 1].sum(axis=0)
        return Window(now, earlier, self._baseline) if earlier else None

    def episodes(self, likeness: Counts, in_step: InStep) -> list[Episode]:
        """Those of the last period, and those that have just ended.

        `likeness` has the cosine of each pair of topics. Column 0 is of tickets without one.
        """
        groups, last = _groups(likeness), len(self.counts) - 1
        episodes: list[Episode] = []
        for period in range(max(last + 1 - self.pace.steps, 1), last + 1):
            if period < last and not self.is_whole[period]:
                continue
            windows = {n: w for n in self.pace.windows if (w := self.window(period, n))}
            going = [episode for episode in episodes if episode.ended is None]
            for episode in going:
                if windows and self._has_ended(episode, period, windows):
                    episode.ended, span = period, slice(episode.first, period)
                    self.counts[span, episode.topics] = self.usual[span, episode.topics]
                    windows = {n: w for n in windows if (w := self.window(period, n))}
            for length, window in windows.items():
                first = period + 1 - length
                for episode in self._scan(window, groups, first, period, likeness, in_step):
                    if episode.direction > 0 or period == last:
                        self._add(episode, episodes, window, likeness)
            for episode in episodes:
                if episode.ended is None and episode.direction > 0 and 1 in windows:
                    self.usual[period, episode.topics] = windows[1].test().expected[episode.topics]
        episodes = [e for e in episodes if e.ended is None or e.ended > last - self.pace.passed_for]
        for episode in episodes:
            episode.topics = self._members(episode) if episode.direction > 0 else episode.topics
        return episodes

    def excess(self, episode: Episode) -> Counts:
        """How many voices each topic of a rise has gained in all."""
        gained = (self.seen - self.usual)[episode.first : episode.ended, episode.topics]
        return np.asarray(gained.sum(axis=0))

    def _members(self, episode: Episode) -> list[int]:
        """Without the topics that were raised by chance for a while, and so were taken in."""
        excess = self.excess(episode)
        expected = self.usual[episode.first : episode.ended, episode.topics].sum(axis=0)
        ratio = float(np.clip(1 + excess.sum() / max(expected.sum(), 1), SMALLEST_CHANGE, 6))
        # Its count is likelier at the episode's pace than at its usual one.
        keeps_pace = (excess + expected) * np.log(ratio) >= (ratio - 1) * expected
        stands_out = excess >= UNUSUAL * np.sqrt(expected + (LEAST_WOBBLE * expected) ** 2)
        is_member = (keeps_pace | stands_out) & (excess >= min(1.5, excess.max()))
        return np.array(episode.topics)[is_member | (excess == excess.max())].tolist()  # type: ignore[no-any-return]

    def _add(self, new: Episode, episodes: list[Episode], window: Window, likeness: Counts) -> None:
        """As part of any episode that it shares a topic with. One that had just ended resumes."""
        same = [episode for episode in episodes if {*episode.topics} & {*new.topics}]
        going = [episode for episode in same if episode.ended is None]
        if new.direction < 0:
            # The end of a surge is no fall.
            episodes += [new] * all(old.ended and old.ended < new.found for old in same)
            return
        # As people learn more of a fault they word it anew, so it moves to a near topic.
        closeness = likeness[:, new.topics].max(axis=1)
        ending = (old for old in episodes if old.ended == new.found and old not in same)
        same += [old for old in ending if closeness[old.topics].max() >= NEAR]
        added = sorted({*new.topics}.difference(*(episode.topics for episode in going)))
        span = slice(new.first, new.found + 1)
        self.usual[span, added] = window.test().expected[added] / (span.stop - span.start)
        for old in same:
            if old.ended is None or old.ended > new.found - self.pace.passed_for:
                new.topics = sorted({*old.topics, *new.topics})
                new.first, new.found = min(old.first, new.first), min(old.found, new.found)
            episodes.remove(old)
        episodes.append(new)

    def _has_ended(self, episode: Episode, period: int, windows: dict[int, Window]) -> bool:
        span = slice(episode.first, period)
        excess = (self.counts - self.usual)[span, episode.topics].sum(axis=1)
        traffic, are_usual = self.usual[span].sum(axis=1), True
        for length, window in windows.items():
            count, expected, chance, _ = (each[0] for each in window.test_one(episode.topics))
            is_usual = chance > STILL_RAISED or count < SMALLEST_CHANGE * expected
            are_usual &= is_usual
            # A quiet night ends nothing: enough tickets must have been due.
            gained, then = (np.convolve(each, np.ones(length)) for each in (excess, traffic))
            busy = min(window.test().expected.sum() / max(then[gained.argmax()], 1e-9), 1)
            due = expected + FADED * gained.max() * busy
            if are_usual and length > 1 and pdtr(count, due) < SURELY:
                return True
            # What is left of it goes on only if it would be a change by itself.
            if length == 1 and self._unit != "hour" and count <= due:
                return True
        return bool(are_usual)

    def _scan(
        self,
        window: Window,
        groups: Counts,
        first: int,
        last: int,
        likeness: Counts,
        in_step: InStep,
    ) -> Iterator[Episode]:
        """Test every group, and take the clearest ones that don't overlap."""
        count, plain_chances = window.at_a_glance(groups)
        before, latest = (window.latest @ groups)[[0, -1]]
        # What has crept up over many periods is drift. A change has a beginning.
        has_begun = (count >= SMALLEST_CHANGE * latest) | (count >= SMALLEST_CHANGE**2 * before)
        # What stands out only because the rest of the desk is quiet hasn't risen.
        rises = has_begun & (count >= FEWEST_VOICES) & (plain_chances <= self.pace.false_alarms)
        has_falls = first == last and self._unit != "hour"
        if not (has_falls or rises.any()):
            return
        # People often write twice in other words, so no rise may hang on one unnamed ticket.
        tests, alone = window.test(groups, spared=self._unnamed), window.test()
        rises &= count >= SMALLEST_CHANGE * (expected := tests.expected)
        falls = SMALLEST_CHANGE * count <= np.minimum(expected, latest)
        tested = max(int((np.maximum(count, expected) >= 1).sum()), 1) * len(self.pace.windows)
        bound = self.pace.false_alarms / tested
        ways = [(1, tests.above, alone.above, rises, bound)]
        if has_falls:
            ways.append((-1, tests.below, alone.below, falls, bound * FALLS))
        for direction, chances, own_chances, is_large, bound in ways:
            excess = direction * (alone.seen - alone.expected)
            is_free, rank = np.arange(len(excess)) > 0, 1
            for group in np.argsort(np.where(is_large, chances, 2), kind="stable"):
                if not is_large[group] or chances[group] > bound * rank:
                    break
                members = np.flatnonzero(groups[:, group])
                if not is_free[members].all():
                    continue
                # A neighbour that only came along with the others is left out.
                is_moved = (own_chances[members] <= 4 * RAISED) & (excess[members] > 0)
                topics = members[is_moved if is_moved.any() else excess[members] > 0].tolist()
                others = np.flatnonzero(is_free & (own_chances <= RAISED) & (excess >= 2))
                is_near = likeness[:, topics].max(axis=1, initial=0) >= NEAR
                is_near &= own_chances <= STILL_RAISED
                # Twice, since one that joins late can bring in one that was passed over.
                for other in others[np.argsort(own_chances[others], kind="stable")].tolist() * 2:
                    if topics and other not in topics:
                        is_timed = direction > 0 and likeness[other, topics].max() >= RELATED
                        if is_near[other] or (is_timed and in_step(topics, other, first, last)):
                            topics.append(other)
                if topics:
                    is_free[topics], rank = False, rank + 1
                    yield Episode(sorted(topics), direction, first, last)


def _groups(likeness: Counts) -> Counts:
    """A column for each topic, and for each branch of a tree over them that is close in meaning."""
    columns = list(np.eye(len(likeness))[1:])
    if len(columns) > 1:
        distances: NDArray[np.float64] = 1 - likeness[1:, 1:][np.triu_indices(len(columns), 1)]
        for one, other, distance, _ in linkage(np.maximum(distances, 0), "average"):
            if distance <= 1 - GROUPED:
                columns.append(columns[int(one)] + columns[int(other)])
    return np.array(columns).reshape(-1, len(likeness)).T
