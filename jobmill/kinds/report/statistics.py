"""The tests behind every "up" and "down". Counts are by period and topic, the latest last.

A topic's count varies by chance, and by a wobble that doesn't shrink as the desk grows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, ndtr, ndtri, stdtr, xlogy

Counts = NDArray[np.float64]
Mask = NDArray[np.bool_]

WOBBLE = 0.15
"""Of a topic from period to period, as a part of its count, until its history shows another."""
LEAST_WOBBLE = 0.08
PRIOR_COUNTS = 6
"""How many counts the belief about a wobble weighs as much as."""
UNUSUAL = 3.0
"""A count that is this many deviations out has no part in what is usual."""
FADING = 0.85
"""The weight of a period against the next one's."""
BUCKET = 6
"""Small topics are taken together, up to so many tickets, to tell how busy a period was."""
SHARE_TICKETS = 10
"""How many tickets of one weekday a topic's share on all weekdays weighs as much as."""


class Tests(NamedTuple):
    """Each has a value for each group of topics."""

    seen: Counts
    expected: Counts
    above: Counts
    """The chance of so many or more. It is 1 if the count isn't above what is usual."""
    below: Counts

    def strictest(self, other: "Tests") -> "Tests":
        chances = np.maximum(self.above, other.above), np.maximum(self.below, other.below)
        return Tests(self.seen, self.expected, *chances)


class Baseline:
    """What the earlier rows of `counts` lead one to expect of the last."""

    def __init__(
        self, counts: Counts, wobble: float, *, scales: bool, shares: Counts | None = None
    ) -> None:
        """With `scales`, a period in which most topics are busier expects more of each.

        `shares` are the topics' at all times, if the rows are only of some weekdays or hours.
        """
        self._counts, self._shares = counts, shares
        self._sizes = period_sizes(counts) if scales else np.ones(len(counts))
        rates = np.median(counts / self._sizes[:, np.newaxis], axis=0)
        self._spread = wobble**2
        # The median of two counts lies between them. That of a few more is itself uncertain.
        most = UNUSUAL * np.sqrt(0.5 if len(counts) == 2 else 1 + 1.5 / len(counts))
        for _ in range(3):
            is_usual = _deviations(counts, self._sizes, rates, self._spread) <= most
            usual = _rates(counts, self._sizes, is_usual)
            evidence, weight = self._evidence(counts, usual, is_usual)
            prior = PRIOR_COUNTS / max(self._spread, wobble**2) ** 2
            learned = (evidence.sum() + prior * wobble**2) / (weight.sum() + prior)
            self._spread = max(learned, LEAST_WOBBLE**2)
        # A wobble that rests on few counts may well be larger.
        self._spread += np.sqrt(2 / (weight.sum() + prior))

    def test(self, groups: Counts | None = None, spared: float = 0) -> Tests:
        """`groups` has a column for each, with 1 at its topics. Default: each topic alone.

        A rise is judged without `spared` of its tickets.
        """
        counts = self._counts if groups is None else self._counts @ groups
        now, size = counts[-1], self._sizes[-1]
        earlier, sizes = counts[:-1], self._sizes[:-1]
        # Of two periods that differ, nothing says which is the usual one, so both must be passed.
        ordered = np.sort(earlier / sizes[:, np.newaxis], axis=0)
        high = self._predict(earlier, ordered[len(ordered) // 2])
        low = high if len(ordered) % 2 else self._predict(earlier, ordered[len(ordered) // 2 - 1])
        if self._shares is not None:
            # A few Thursdays can lack a topic by chance, although most days have it.
            total = np.median(self._counts[:-1].sum(axis=1) / sizes)
            high = high.raised_to(
                total * (self._shares if groups is None else self._shares @ groups)
            )
        above = ndtr(-high.score(np.maximum(now - spared, 0), size))
        below = ndtr(low.score(now, size))
        # A topic that stays as it is while the others move hasn't changed.
        is_above = now > high.rate * max(size, 1)
        is_below = now < low.rate * min(size, 1)
        expected = np.where(is_below, low.rate, high.rate) * size
        return Tests(now, expected, np.where(is_above, above, 1), np.where(is_below, below, 1))

    def _predict(self, earlier: Counts, middle: Counts) -> "_Prediction":
        sizes = self._sizes[:-1]
        deviations = _deviations(earlier, sizes, middle, self._spread)
        is_usual = deviations <= UNUSUAL
        weights = is_usual * FADING ** np.arange(len(earlier))[::-1, np.newaxis]
        weights /= np.maximum(weights.sum(axis=0), 1e-9)
        periods = 1 / np.maximum((weights**2).sum(axis=0), 1e-9)
        size = np.maximum(sizes @ weights, 1e-9)
        rate = (weights * earlier).sum(axis=0) / size
        # Some topics wobble more than most. One incident says nothing of that, but several do.
        is_telling = is_usual | ((~is_usual).sum(axis=0) > 2)
        evidence, weight = self._evidence(earlier, rate, is_telling)
        prior = PRIOR_COUNTS / self._spread**2
        spread = np.maximum((evidence + prior * self._spread) / (weight + prior), self._spread)
        return _Prediction(rate, size * periods, spread * (1 + 1 / periods))

    def _evidence(self, counts: Counts, rates: Counts, is_used: Mask) -> tuple[Counts, Counts]:
        """By topic, the weighted sum of what its counts say of the squared wobble, and weight."""
        means = self._sizes[: len(counts), np.newaxis] * rates
        variances = np.maximum(means + self._spread * means**2, 1e-9)
        kept = np.maximum(1 - 1 / np.maximum(is_used.sum(axis=0), 1), 0)
        squares = np.minimum((counts - means) ** 2, (2 * UNUSUAL) ** 2 * variances)
        weights = is_used * (means / variances) ** 2
        evidence = weights * (squares - kept * means)
        return evidence.sum(axis=0), (weights * kept * means**2).sum(axis=0)


class _Prediction(NamedTuple):
    rate: Counts
    """In a period of the usual size."""
    periods: Counts
    """How many such periods the rate rests on."""
    spread: Counts

    def raised_to(self, belief: Counts) -> "_Prediction":
        """As far toward a higher rate as its own few tickets allow."""
        tickets = self.rate * self.periods + SHARE_TICKETS
        rate = belief * tickets / (belief * self.periods + SHARE_TICKETS)
        return self._replace(rate=np.maximum(self.rate, rate))

    def score(self, count: Counts, size: float) -> Counts:
        """How many deviations a count is above the rate.

        An exact binomial test says how much of that chance explains, and the wobble is added to it.
        """
        earlier, part = self.rate * self.periods, size / (size + self.periods)
        total = count + earlier
        sides = (count, part), (earlier, 1 - part)
        tails = [(at_least(n, total, p) + at_least(n + 1, total, p)) / 2 for n, p in sides]
        # For counts so large that the tail is too small for a float.
        deviance = 2 * sum(xlogy(n, n / np.maximum(total * p, 1e-9)) for n, p in sides)
        by_chance = np.minimum(ndtri(np.minimum(*tails)) ** 2, deviance).clip(1e-9)
        growth = np.log((count + 0.5) / (earlier + 0.5) * self.periods / size)
        scores: Counts = growth / np.sqrt(growth**2 / by_chance + self.spread)
        return scores


def period_sizes(counts: Counts) -> Counts:
    """How busy each period was for the middle topics. An earlier one is about 1."""
    earlier = counts[:-1]
    usual = np.median(earlier, axis=0)
    usual = np.where(usual < BUCKET, np.minimum(earlier.mean(axis=0), usual + 1), usual)
    # Ties fall by chance, but not by the topics' numbers, which depend on how the tickets came.
    order = np.lexsort(counts.round(6))
    order = np.random.default_rng(0).permutation(order[counts[:, order].any(axis=0)])
    order = order[np.argsort(usual[order], kind="stable")]
    starts = np.unique(np.cumsum(usual[order]) // BUCKET, return_index=True)[1]
    pooled = np.add.reduceat(counts[:, order], starts, axis=1)
    means = np.add.reduceat(usual[order], starts)
    pooled, means = pooled[:, means > 0], means[means > 0]
    if not len(means):
        return np.ones(len(counts))
    # One more topic that never changes breaks ties, and steadies a desk of few tickets.
    means = np.append(means, max(float(np.median(means)), BUCKET))
    pooled = np.column_stack([pooled, np.full(len(counts), means[-1])])
    weights = 1 / (1 / means + WOBBLE**2)
    ratios = (pooled + 0.5) / (means + 0.5)
    middle = np.quantile(ratios, 0.5, axis=1, weights=weights, method="inverted_cdf")
    used = weights * (_deviations(pooled, middle, means, WOBBLE**2) <= UNUSUAL - 0.5)
    sizes: Counts = (used * ratios).sum(axis=1) / used.sum(axis=1)
    return sizes / np.median(sizes[:-1])


def usual_shares(days: Counts) -> Counts:
    """Each topic's part of these days' tickets, without the days on which it stood out."""
    sizes = days.sum(axis=1)
    shares = _rates(days, sizes, np.ones(days.shape, bool))
    for _ in range(3):
        is_high = days > sizes[:, np.newaxis] * shares
        is_out = is_high & (_deviations(days, sizes, shares, (2 * WOBBLE) ** 2) > UNUSUAL)
        shares = _rates(days, sizes, ~is_out)
    return shares


def _rates(counts: Counts, sizes: Counts, is_used: Mask) -> Counts:
    rates: Counts = (counts * is_used).sum(axis=0) / np.maximum(sizes @ is_used, 1e-9)
    return rates


def _deviations(counts: Counts, sizes: Counts, rates: Counts, spread: float) -> Counts:
    means = sizes[:, np.newaxis] * rates
    deviations: Counts = np.abs(_steadied(counts, spread) - _steadied(means, spread))
    return deviations


def _steadied(counts: Counts, spread: float) -> Counts:
    """Anscombe's scale, on which a count of any size has a deviation of about 1."""
    steadied: Counts = 2 / np.sqrt(spread) * np.arcsinh(np.sqrt(spread * (counts + 3 / 8)))
    return steadied


def discoveries(chances: Counts, rate: float) -> Mask:
    """Benjamini and Hochberg's correction for the number of tests."""
    ordered = np.sort(chances)
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    is_found: Mask = chances <= passing.max(initial=-1)
    return is_found


DRIFT_RATE = 0.01
FEWEST_DRIFT_PERIODS = 6
SMALLEST_DRIFT = 1.5
BETTER_AS_A_STEP = 6
"""In squared deviations. A topic that jumped once has changed, and hasn't drifted."""


def drifts(counts: Counts, places: list[int]) -> dict[int, tuple[float, float]]:
    """By column, the fitted first and last counts of the topics that follow a sloping line."""
    tested = np.flatnonzero(counts.sum(axis=0) >= 2 * len(counts))
    if not len(tested):
        return {}
    sizes, times = period_sizes(counts)[:, np.newaxis], np.c_[places] - np.mean(places)
    scaled, free = counts[:, tested] / sizes, len(counts) - 2
    spread = WOBBLE**2
    for _ in range(3):  # The wobble at which the larger topics scatter by 1 about their lines.
        scatter = _fit(_steadied(scaled, spread), times)[-1]
        means = np.median(scaled, axis=0) + 0.5
        weights = 1 / (1 / means + spread) ** 2
        own = np.minimum(scatter / free, UNUSUAL) * (1 / means + spread) - 1 / means
        spread = max(float(np.average(own, weights=weights)), LEAST_WOBBLE**2)
    values, slope, scatter = _fit(_steadied(scaled, spread), times)
    variance = np.maximum((scatter + PRIOR_COUNTS) / (free + PRIOR_COUNTS), 1)
    scores = slope * np.sqrt((times**2).sum() / variance)
    chances = 2 * stdtr(free * len(tested) + PRIOR_COUNTS, -np.abs(scores))

    centred, before = values - values.mean(axis=0), np.arange(1, len(counts))[:, np.newaxis]
    steps = centred.cumsum(axis=0)[:-1] ** 2 * len(counts) / (before * (len(counts) - before))
    is_gradual = steps.max(axis=0) - slope**2 * (times**2).sum() < BETTER_AS_A_STEP * variance

    plain, plain_slope, _ = _fit(_steadied(counts[:, tested], spread), times)
    ends = np.maximum(plain.mean(axis=0) + plain_slope * times[[0, -1]], 0)
    first, last = np.maximum(np.sinh(ends * np.sqrt(spread) / 2) ** 2 / spread - 3 / 8, 0)
    is_large = np.where(slope > 0, last >= SMALLEST_DRIFT * first, first >= SMALLEST_DRIFT * last)
    return {
        int(tested[n]): (float(first[n]), float(last[n]))
        for n in np.flatnonzero(discoveries(chances, DRIFT_RATE) & is_gradual & is_large)
    }


def _fit(values: Counts, times: Counts) -> tuple[Counts, Counts, Counts]:
    """The values with incidents pulled in, their lines' slopes, and the squares left over."""
    one, other = np.triu_indices(len(times), 1)
    slope = np.median((values[other] - values[one]) / (times[other] - times[one]), axis=0)
    line = slope * times + np.median(values - slope * times, axis=0)
    values = line + np.clip(values - line, -UNUSUAL, UNUSUAL)
    slope = (values * times).sum(axis=0) / (times**2).sum()
    return values, slope, ((values - values.mean(axis=0) - slope * times) ** 2).sum(axis=0)


def at_least(count: Any, total: Any, share: Any) -> Any:
    """The chance of `count` or more of `total`, if each has the chance `share`."""
    return betainc(np.maximum(count, 1e-9), np.maximum(total - count + 1, 1e-12), share)
