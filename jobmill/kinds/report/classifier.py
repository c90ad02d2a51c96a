"""A small classifier of tickets by their words, and the correction of its counts by a sample.

It is logistic regression on weighted words and parts of words, which takes a hundredth of the time
of an embedding. It is trained afresh for each report, so nothing of it is stored.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from jobmill.kinds.report.discovery import Indexes

Chances = NDArray[np.float32]
"""A row for each ticket, and a column for each class."""
Mask = NDArray[np.bool_]

FOLDS, STEPS, PENALTY = 4, 25, 0.03
MOST_WEIGHTS, MOST_CALIBRATING = 3_000_000, 4000
CANDIDATES, UNLIKELY = 12, 0.03
"""A ticket goes to one of so many likeliest classes, with at least this part of the best chance."""
SURE = 3
"""In deviations. What a period's sample shows beyond this is no luck."""
MOVED, MOST_MOVED = 4, 40
"""In deviations, from which a class's share of a period is fitted again, and how many may be."""
INERTIA = 0.3
"""The weight of its usual share in that, without which two like classes would swing wildly."""
HALVED = 10
"""People say first what is wrong, so the word at this place weighs half as much as the first."""
PAIRS = 4_194_301
"""Pairs of words are counted in so many buckets."""
LUCK, WOBBLE = 2, 0.05
"""So many deviations of a word's count are put down to chance and to this part of the count."""

# Chinese and Japanese have no spaces, so each character serves as a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]{1,30}")


class Bags:
    """Which words each of many texts has."""

    def __init__(self, texts: Iterable[str]) -> None:
        numbers: dict[str, int] = defaultdict(count().__next__)
        found, ends = array("i"), array("q", [0])
        for text in texts:
            found.extend(map(numbers.__getitem__, dict.fromkeys(WORD.findall(text.lower()))))
            ends.append(len(found))
        self.vocabulary = list(numbers)
        self.sizes = np.diff(ends)
        self._found, self._ends = np.asarray(found), np.asarray(ends)

    def weighted(self) -> tuple[Any, Any]:
        """Texts by words, and words by their parts. Their product has the texts' features."""
        numbers: dict[str, int] = defaultdict(count().__next__)
        each = [[numbers[part] for part in _parts(word)] for word in self.vocabulary]
        sizes = np.array(list(map(len, each)), np.intp)
        columns = np.array([number for parts in each for number in parts], np.intp)
        cells = np.repeat(sizes**-0.5, sizes), columns, np.append(0, sizes.cumsum())
        rarity = np.log1p(len(self.sizes) / np.bincount(self._found)).astype(np.float32)
        places = np.arange(len(self._found)) - np.repeat(self._ends[:-1], self.sizes)
        weights = self._table(self._found, rarity[self._found] * HALVED / (HALVED + places))
        lengths = np.sqrt((weights * weights).sum(axis=1) + 0.3)[:, np.newaxis]
        return (
            csr_array(weights / lengths, dtype=np.float32),
            csr_array(cells, (len(each), len(numbers)), dtype=np.float32),
        )

    def suddenness(self, periods: Indexes) -> NDArray[np.float64]:
        """For each text, how much commoner its words and their pairs are in its period than else.

        It is the log of the odds, by naive Bayes, without the text itself.
        """
        before = np.roll(self._found, 1).astype(np.int64)
        before[self._ends[:-1][self.sizes > 0]] = -1
        scores = np.zeros(len(periods))
        for terms in self._found, (before * 1_000_003 + self._found) % PAIRS:
            table, totals = self._table(terms, np.ones(len(terms), bool)), np.bincount(terms)
            for period in np.unique(periods) if np.ptp(periods) else ():
                own = table[rows := np.flatnonzero(periods == period)]
                term, where, seen = np.unique(own.indices, return_inverse=True, return_counts=True)
                usual = (totals[term] - seen) * len(rows) / (len(periods) - len(rows))
                odds = np.log(seen / (usual + 1))
                luck = LUCK * np.sqrt(usual / (usual + 1) ** 2 + WOBBLE**2)
                texts = np.repeat(rows, self.sizes[rows])
                np.add.at(scores, texts, (odds - odds.clip(-luck, luck))[where])
        return scores

    def _table(self, terms: NDArray[Any], values: NDArray[Any]) -> Any:
        shape = len(self.sizes), terms.max(initial=-1) + 1
        return csr_array((values, terms, self._ends), shape, copy=True)


def _parts(word: str) -> list[str]:
    """Korean joins its particles to its words, and any language has endings and typing errors."""
    size, marked = 2 if word[0] > "\u3000" else 4, f"<{word}>"
    return [marked, *(marked[n : n + size] for n in range(len(marked) - size + 1))]


class Classifier:
    def __init__(
        self, features: tuple[Any, Any], taught: Indexes, classes: Indexes, is_fair: Mask
    ) -> None:
        """Each `taught` row has a class, from 0. `is_fair` marks those that chance has chosen."""
        self._words, parts = features
        truth = np.eye(classes.max() + 1, dtype=np.float32)[classes]
        # Only the words and parts that the taught rows have take part in the learning.
        rows = self._words[taught]
        rows = rows[:, (words := np.unique(rows.indices))]
        seen = np.bincount(rows.indices) @ parts[words]
        most = min(np.count_nonzero(seen), MOST_WEIGHTS // truth.shape[1])
        parts = parts[:, np.argsort(-seen, kind="stable")[:most]]
        own = parts[words]
        folds = np.empty(len(taught), np.intp)
        folds[np.argsort(classes, kind="stable")] = np.arange(len(taught)) % FOLDS
        scores, weights = np.zeros_like(truth), np.zeros((parts.shape[1], truth.shape[1]), "f")
        bias = np.log(truth.mean(axis=0))
        for fold in range(FOLDS):
            solved = _fit(rows[folds != fold], own, truth[folds != fold], bias)
            scores[folds == fold] = rows[folds == fold] @ (own @ solved)
            weights += solved / FOLDS
        self._weights = parts @ weights
        fair = truth[is_fair].sum(axis=0) + 0.2
        self._shares: Chances = fair / fair.sum()
        self._calibrate(scores[is_fair], classes[is_fair])
        self.held_out = self._as_chances(scores)
        """For each taught row, what a classifier that hadn't been taught it made of it."""

    def chances(self, rows: Indexes) -> Chances:
        return self._as_chances(self._words[rows] @ self._weights)

    def _as_chances(self, scores: Chances) -> Chances:
        chances: Chances = softmax(scores * self._sharpness + self._bias, axis=1)
        return chances

    def _calibrate(self, scores: Chances, classes: Indexes) -> None:
        """So that on the fair sample its chances come true, and add up to each class's count."""
        some = slice(None, None, len(classes) // MOST_CALIBRATING + 1)
        self._bias = np.log(self._shares)

        def surprise(sharpness: float) -> float:
            logs = log_softmax(scores[some] * np.float32(sharpness) + self._bias, axis=1)
            return -float(logs[np.arange(len(logs)), classes[some]].sum())

        for _ in range(2):
            best = minimize_scalar(surprise, bounds=(0.3, 2), options={"xatol": 0.02})
            self._sharpness = np.float32(best.x)
            for _ in range(8):
                counted = self._as_chances(scores).sum(axis=0) + 0.2
                self._bias += np.log(self._shares * counted.sum() / counted)


def _fit(rows: Any, parts: Any, truth: Chances, bias: Chances) -> Chances:
    """The parts' weights for each class, by Adagrad with momentum."""
    weights = np.zeros((parts.shape[1], truth.shape[1]), np.float32)
    squares, speed = np.full_like(weights, 0.3), np.zeros_like(weights)
    for _ in range(STEPS):
        errors = softmax(rows @ (parts @ weights) + bias, axis=1) - truth
        slope = parts.T @ (rows.T @ errors) + PENALTY * weights
        squares += slope * slope
        speed = 0.7 * speed + slope / np.sqrt(squares)
        weights -= speed
    return weights


class Shares:
    """One period's tickets that nobody has read, beside those of it that were."""

    def __init__(self, chances: Chances, shares: Chances, read: Indexes) -> None:
        """`shares` are the classes' in all periods, and `read` has each read ticket's class."""
        known, squares = np.bincount(read, minlength=len(shares)), chances**2
        usual, moved = (len(chances) + len(read)) * shares, np.zeros(len(shares), bool)
        self._odds = np.ones_like(shares)
        # A classifier expects the usual shares, so it understates a surge and smears it over the
        # neighbours. The class that has most clearly moved is fitted again, and then the next.
        for _ in range(MOST_MOVED):
            for _ in range(10 if moved.any() else 1):
                scales = 1 / (chances @ self._odds)
                counts = known + self._odds * (scales @ chances)
                others = (counts[~moved].sum() + 1) / (usual[~moved].sum() + 1)
                own = (counts / usual + INERTIA) / (1 + INERTIA)
                self._odds = np.where(moved, own, others).astype(np.float32)
            spread = self._odds**2 * (scales**2 @ squares) + len(read) * shares + 0.5
            deviations = np.abs(counts - self._odds * usual) / np.sqrt(spread) * ~moved
            if deviations.max() < MOVED:
                break
            moved[deviations.argmax()] = True
        self.chances = self._weighed(chances)
        self.counts = self.chances.sum(axis=0)

    def correct(self, held_out: Chances, classes: Indexes) -> None:
        """By what the classifier got wrong in this period's fair sample, beyond bad luck."""
        chances, scale = self._weighed(held_out), len(self.chances) / max(len(classes), 1)
        missed = np.bincount(classes, minlength=len(self.counts)) - chances.sum(axis=0)
        luck = SURE**2 * ((chances * (1 - chances)).sum(axis=0) + 1)
        counts = (self.counts + scale * missed * (1 - luck / (missed**2).clip(luck))).clip(0)
        for _ in range(10 * (missed**2 > luck).any()):
            self.chances *= (counts + 0.01) / (self.counts + 0.01)
            self.chances /= self.chances.sum(axis=1, keepdims=True)
            self.counts = self.chances.sum(axis=0)

    def classes(self) -> Indexes:
        """Each ticket's. The surest go first, so the doubtful ones make the counts come right."""
        shares = self.counts * len(self.chances) / self.counts.sum()
        room = shares.astype(int)
        room[np.argsort(room - shares, kind="stable")[: len(self.chances) - room.sum()]] += 1
        most = min(CANDIDATES, len(room))
        likeliest = np.argpartition(-self.chances, most - 1, axis=1)[:, :most]
        chances = np.take_along_axis(self.chances, likeliest, axis=1)
        order = np.argsort(-chances, None, "stable")
        order = order[(chances >= UNLIKELY * chances.max(axis=1, keepdims=True)).flat[order]]
        left, placed = room.tolist(), {}
        for row, one in zip((order // most).tolist(), likeliest.flat[order].tolist(), strict=True):
            if left[one] and row not in placed:
                placed[row], left[one] = one, left[one] - 1
        classes: Indexes = self.chances.argmax(axis=1)
        classes[list(placed)] = list(placed.values())
        return classes

    def _weighed(self, chances: Chances) -> Chances:
        weighed: Chances = chances * self._odds / (chances @ self._odds)[:, np.newaxis]
        return weighed
