"""Finding topics among vectors, and the topic that a vector joins. A topic is its centres.

Vectors have length 1, so that a dot product is a cosine.
"""

import base64
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, leaders, linkage, to_tree
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csr_array
from scipy.special import bdtrc, softmax

Vectors = NDArray[np.float32]
Indexes = NDArray[np.intp]
Embed = Callable[[Sequence[str]], Vectors]


def unit(vectors: NDArray[Any]) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    scaled: Vectors = (vectors / np.maximum(lengths, 1e-9)).astype(np.float32)
    return scaled


def as_texts(vectors: Vectors) -> list[str]:
    """A byte a dimension, which moves a cosine by about 0.001."""
    largest = np.maximum(np.abs(vectors).max(axis=1, keepdims=True, initial=0), 1e-9)
    rounded = np.rint(vectors / largest * 127).astype(np.int8)
    return [base64.b64encode(row.tobytes()).decode() for row in rounded]


def from_texts(texts: Sequence[str]) -> Vectors:
    rows = [np.frombuffer(base64.b64decode(text), np.int8) for text in texts]
    return unit(np.array(rows, np.float32)) if rows else np.empty((0, 0), np.float32)


MOST_AT_ONCE = 200
SMALLEST_FINER = 6
AVERAGED = 10
NEIGHBOURS, STEPS = 15, 6
ONE_WAY, OWN_WORDING = 0.1, 0.5
DISTINCT = 0.5
"""Where no more than this part of the phrases are distinct, walks would stay among copies."""
WALK_SLACK = 0.75
"""Separation favours averaging, which aims at it. Walks that reach this part of it are better."""
DIP = 0.03
"""How far the separation must fall between two peaks for them to be two."""
FLAT = 0.022
"""Separations that differ by about this much differ by chance."""
SHRINKAGE = 2
"""Added to the groups' spread in every direction, as a multiple of its mean."""
CROSSING = 0.09
"""Two groups of the mean size are one if this part of their links lead to each other."""
SETTLING_STEPS, SETTLING_SHARPNESS, SETTLING_STRIDE = 20, 12, 0.1
SHARPNESS, STRIDE = 20, 0.7
"""Of the steps by which centres part."""
SURGE = 0.001
"""The chance below which a group has too many of the latest tickets to have been there before."""

# Cosines.
FITS = 0.38
"""A vector that is further than this from every centre joins no topic."""
LOOSEST = 0.23
"""Of a topic's vectors with each other, on average. A looser group is a heap of leftovers."""
TIGHTEST = 0.7
"""A tighter group counts as no better, or each often repeated phrase would be a topic."""
UNRELATED = 0.45
"""Halves of a group that are this far apart are two groups."""
FOREIGN = 0.55
"""A group this far from every known topic is a new one, however long it has been there."""
FAMILIAR = 0.75
"""A group this near a known topic is no new one, unless it surges."""
FINER = 0.8
"""A group this near a known topic is no new one when all tickets are grouped afresh."""
ALIKE = 0.85
"""Groups that are this near are one."""
NEW_TOPIC_GAIN = 0.12
"""How much nearer a new topic must be to its tickets than the old ones are."""
GIVEN_SLACK = 0.08
"""A given topic takes the group that is nearest to it, and those that are almost as near."""


class Centre(NamedTuple):
    vector: Vectors
    given: int | None = None
    """The index of the given topic that it belongs to."""


def nearest(vectors: Vectors, centres: Vectors) -> tuple[Indexes, Vectors]:
    """For each vector the index of its centre, or -1, and their cosine."""
    if not len(centres) or not len(vectors):
        return np.full(len(vectors), -1), np.zeros(len(vectors), np.float32)
    cosines = vectors @ centres.T
    closeness = cosines.max(axis=1)
    return np.where(closeness >= FITS, cosines.argmax(axis=1), -1), closeness


def first_topics(vectors: Vectors, given: Vectors, count: int | None = None) -> list[Centre]:
    """The largest first. `given` stands for the user's own, and `count` fixes their number."""
    groups = groups_of(vectors, count) if count else natural_groups(vectors)
    groups.sort(key=len, reverse=True)
    found, own = [], []
    for group, centre, owners in zip(
        groups, _parting(groups), owners_of(groups, given), strict=True
    ):
        if len(owners):
            chosen = owners[(group @ given[owners].T).argmax(axis=1)]
            found += [Centre(centre_of(group[chosen == i]), int(i)) for i in np.unique(chosen)]
        else:
            own.append(Centre(centre))
    return found + own[: max((count or MOST_AT_ONCE) - len(given), 0)]


def later_topics(vectors: Vectors, latest: int, known: Vectors) -> list[Vectors]:
    """The centres to add to those `known`. The first `latest` vectors are of the newest tickets."""
    smallest, enough = (min(4 + tickets // 500, 10) for tickets in (latest, len(vectors)))
    if len(vectors) < smallest:
        return []
    (joined, closeness), found = nearest(vectors, known), list[Vectors]()
    # Only a ticket that is nearer to other tickets than to its topic can begin a new one.
    near = _neighbours(vectors, 4)[0][:, 1:]
    to_others = (vectors * unit(_links(near, np.ones(near.shape)) @ vectors)).sum(axis=1)
    restless = vectors[to_others - closeness >= NEW_TOPIC_GAIN]
    for group in sorted(_cores(groups_of(restless, None), smallest), key=len, reverse=True):
        is_member = vectors @ centre_of(group) > np.maximum(closeness, FITS)
        if len(members := vectors[is_member]) < smallest:
            continue
        to_the_rest = (members * unit(members.sum(axis=0) - members)).sum(axis=1)
        recent, centre = is_member[:latest].sum(), centre_of(members)
        # When a whole topic surges, each of its wordings does, and none of them is a new problem.
        is_beside = joined == np.bincount(joined[is_member] + 1).argmax() - 1
        usual = max(latest / len(vectors), is_beside[:latest].sum() / is_beside.sum())
        surges = bdtrc(recent - 1, len(members), usual) < SURGE
        # A related group that has long been large enough was left in its topic for a reason.
        furthest = FAMILIAR if len(members) - recent < 2 * enough else FOREIGN
        likeness = max([*known @ centre, *(other @ centre for other in found)])
        if (
            np.median(to_the_rest - closeness[is_member]) >= NEW_TOPIC_GAIN
            and _tightness(members) >= LOOSEST
            and ((surges and likeness < ALIKE) or (len(members) >= enough and likeness < furthest))
        ):
            found.append(centre)
            closeness = np.maximum(closeness, vectors @ centre)
    return found


def finer_topics(vectors: Vectors, known: Vectors) -> list[Vectors]:
    """The centres to add to those `known`, which were found among far fewer of these tickets.

    Each known topic stands for the group that has most of its tickets. The other groups are new.
    """
    if not (groups := [it for it in natural_groups(vectors) if len(it) >= SMALLEST_FINER]):
        return []
    joined = (nearest(group, known)[0] for group in groups)
    shared = np.array([np.bincount(each[each >= 0], minlength=len(known)) for each in joined])
    spare = np.delete(_parting(groups), shared.argmax(axis=0)[shared.any(axis=0)], axis=0)
    return list(spare[nearest(spare, known)[1] < FINER])


def natural_groups(vectors: Vectors) -> list[Vectors]:
    """Those that are large and tight enough to be topics, the largest first."""
    groups: list[Vectors] = []
    centres: list[Vectors] = []
    cores = _cores(groups_of(vectors, None), _smallest_topic(len(vectors)))
    for group in sorted(cores, key=len, reverse=True):
        cosines = [centre @ centre_of(group) for centre in centres]
        if max(cosines, default=0) < ALIKE:
            groups.append(group)
            centres.append(centre_of(group))
        else:
            alike = int(np.argmax(cosines))
            groups[alike] = np.concatenate([groups[alike], group])
            centres[alike] = centre_of(groups[alike])
    return groups


def groups_of(vectors: Vectors, count: int | None) -> list[Vectors]:
    """So many, or else as many as separate best."""
    if len(vectors) < 3:
        return [vectors] if count in (None, 1) and len(vectors) else list(vectors[:, np.newaxis])

    def grouped(places: Vectors, count: int | None) -> tuple[Any, Indexes]:
        tree = linkage(_distances(places), "ward")
        return tree, fcluster(tree, count or _natural_count(vectors, tree), "maxclust") - 1

    # Walks are better for free wording, and averages for phrases that often repeat.
    tree, labels = grouped(_smoothed(_smoothed(vectors)), count)
    is_free = len(np.unique(_first_copies(vectors))) > DISTINCT * len(vectors)
    if is_free:
        walked = grouped(_surroundings(vectors, step := _step(vectors)), count)[1]
        is_free = _separation(vectors, walked) >= WALK_SLACK * _separation(vectors, labels)
    if is_free:
        even = _evened(vectors, _settled(vectors, step, walked))
        tree, labels = grouped(_surroundings(even, step := _step(even)), walked.max() + 1)
    labels = labels if count else _unmixed(vectors, tree, labels)
    if is_free:
        labels = _settled(even, step, labels)
        labels = labels if count else _settled(even, step, _joined(step, labels))
    return [vectors[labels == label] for label in np.unique(labels)]


def _unmixed(vectors: Vectors, tree: Any, labels: Indexes) -> Indexes:
    """The labels, with each group that has unrelated halves divided."""
    nodes, smallest = to_tree(tree, rd=True)[1], _smallest_topic(len(vectors))
    branches = [nodes[index] for index in leaders(tree, labels.astype(np.int32))[0]]
    unmixed = np.empty(len(labels), np.intp)
    for branch in branches:
        halves = [] if branch.is_leaf() else [branch.left, branch.right]
        parts = [vectors[half.pre_order()] for half in halves]
        if parts and min(map(len, parts)) >= smallest and _likeness(*parts) < UNRELATED:
            branches += halves
        else:
            unmixed[branch.pre_order()] = branch.id
    return np.unique(unmixed, return_inverse=True)[1]


def _settled(vectors: Vectors, step: Any, labels: Indexes) -> Indexes:
    """A tree never mends an early mistake. Here the borders move to where few links cross them.

    Each group has a centre, and those climb the modularity of the neighbours' graph.
    """
    links, centres = _both_ways(step), unit(_members(labels) @ vectors)
    degrees, way = links.sum(axis=1)[:, np.newaxis], np.zeros_like(centres)
    for _ in range(SETTLING_STEPS):
        shares = softmax(SETTLING_SHARPNESS * vectors @ centres.T, axis=1)
        sizes = (degrees * shares).sum(axis=0)
        gains = links @ shares - 0.1 * degrees * sizes / sizes.mean()
        pull = shares * (gains - (shares * gains).sum(axis=1, keepdims=True))
        way = 0.8 * way + 0.2 * unit(pull.T @ vectors)
        centres = unit(centres + SETTLING_STRIDE * way)
    chosen: Indexes = (vectors @ centres.T).argmax(axis=1)[_first_copies(vectors)]
    # No group is emptied, since their number may be the user's.
    while not (is_left := np.isin(labels, chosen)).all():
        chosen = np.where(is_left, chosen, labels)
    return chosen


def _joined(step: Any, labels: Indexes) -> Indexes:
    """The labels, with groups joined that the tree has cut where many links cross."""
    members = _members(labels)
    between = (members @ _both_ways(step) @ members.T).toarray()
    into, mean_size = np.arange(len(between)), between.sum() / len(between)
    while True:
        sizes = between.sum(axis=1) + 1e-9
        crossing = np.triu(between, 1) * mean_size / np.outer(sizes, sizes)
        if crossing.max() < CROSSING:
            return np.unique(into[labels], return_inverse=True)[1]
        kept, gone = np.unravel_index(crossing.argmax(), crossing.shape)
        for table in between, between.T:
            table[kept], table[gone] = table[kept] + table[gone], 0
        into[into == gone] = kept


def _both_ways(step: Any) -> Any:
    """The links among neighbours, without each vector's to itself. On average one has 1."""
    links = step + step.T
    links.setdiag(0)
    return links * np.float32(step.shape[0] / links.sum())


def _evened(vectors: Vectors, labels: Indexes) -> Vectors:
    """What varies within the groups is wording, so those directions are made to count for less."""
    members = _members(labels)
    within = vectors - (members @ vectors / members.sum(axis=1)[:, np.newaxis])[labels]
    spread = within.T @ within
    spread[np.diag_indices_from(spread)] += SHRINKAGE * spread.diagonal().mean() + 1e-4
    centred = vectors - vectors.mean(axis=0)
    even = unit(solve_triangular(cholesky(spread, lower=True), centred.T, lower=True).T)
    return even[_first_copies(vectors)]


def _parting(groups: list[Vectors]) -> Vectors:
    """Their centres, each moved a little, so that fewer members are nearer to another's."""
    if not groups:
        return np.empty((0, 0), np.float32)
    vectors, sizes = np.concatenate(groups), np.array([len(group) for group in groups])
    own = np.arange(len(vectors)), np.repeat(np.arange(len(groups)), sizes)
    centres = np.stack([centre_of(group) for group in groups])
    for _ in range(10):
        pull = -softmax(SHARPNESS * vectors @ centres.T, axis=1)
        pull[own] += 1
        centres = unit(centres + STRIDE * pull.T @ vectors / sizes[:, np.newaxis])
    return centres


def _members(labels: Indexes) -> Any:
    """A row for each group, with a 1 for each of its vectors."""
    return csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))


def _first_copies(vectors: Vectors) -> Indexes:
    """Copies of a phrase go where the first does, so that they are never cut apart."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), n) for n, row in enumerate(vectors)])


def _neighbours(vectors: Vectors, count: int) -> tuple[Indexes, Vectors]:
    """Each one's nearest, beginning with itself or a copy, and their cosines."""
    distinct, places = np.unique(_first_copies(vectors), return_inverse=True)
    near = np.empty((len(distinct), count), np.intp)
    closeness = np.empty(near.shape, np.float32)
    for first in range(0, len(distinct), 500):
        cosines = vectors[distinct[first : first + 500]] @ vectors.T
        best = np.argpartition(cosines, -count, axis=1)[:, -count:]
        order = np.argsort(-np.take_along_axis(cosines, best, axis=1), axis=1, kind="stable")
        near[first : first + 500] = best = np.take_along_axis(best, order, axis=1)
        closeness[first : first + 500] = np.take_along_axis(cosines, best, axis=1)
    return near[places], closeness[places]


def _links(near: Indexes, weights: NDArray[Any]) -> Any:
    size, count = near.shape
    return csr_array((weights.ravel(), near.ravel(), np.arange(size + 1) * count), (size, size))


def _smoothed(vectors: Vectors) -> Vectors:
    """Each is averaged with its nearest, which takes out much of what is mere wording."""
    count = min(AVERAGED, max(int(math.sqrt(len(vectors)) / 2.5), 1)) + 1
    near, cosines = _neighbours(vectors, count)
    return unit(_links(near, np.maximum(cosines, 0) ** 2) @ vectors)


def _step(vectors: Vectors) -> Any:
    """The chances of going from each vector to each of its nearest."""
    count = min(NEIGHBOURS, max(int(math.sqrt(len(vectors)) * 0.6), 1)) + 1
    near, cosines = _neighbours(vectors, count)
    links = _links(near, np.maximum(cosines, 0.01) / (1 + np.arange(count) / 3))
    # A link that only one side has counts for little, so that walks don't leak through strays.
    links = links.minimum(links.T) + ONE_WAY * (links + links.T)
    return csr_array(links / links.sum(axis=1)[:, np.newaxis], dtype=np.float32)


def _surroundings(vectors: Vectors, step: Any) -> Vectors:
    """Each vector, beside where a short random walk among nearest neighbours leads from it.

    Walks from one problem's wordings end in the same places, even if the wordings are far apart.
    """
    size, firsts = len(vectors), _first_copies(vectors)
    both = np.empty((size, size + vectors.shape[1]), np.float32)
    for first in range(0, size, 500):
        chances = step[firsts[first : first + 500]].toarray()
        for _ in range(STEPS - 1):
            chances = chances @ step
        own = OWN_WORDING * vectors[first : first + 500]
        both[first : first + 500] = unit(np.hstack([np.sqrt(chances), own]))
    return both


def _distances(vectors: Vectors) -> NDArray[np.float64]:
    """Of every pair, as scipy's `pdist` gives them, but several times sooner."""
    distances, filled = np.empty(len(vectors) * (len(vectors) - 1) // 2), 0
    for first in range(0, len(vectors), 500):
        for row, cosines in enumerate(vectors[first : first + 500] @ vectors[first:].T, 1):
            # Rounded, so that copies of one phrase are at no distance, and are never cut apart.
            later = np.sqrt(np.maximum(2 - 2 * cosines[row:], 0).round(5))
            distances[filled : (filled := filled + len(later))] = later
    return distances


def _natural_count(vectors: Vectors, tree: Any) -> int:
    most = min(MOST_AT_ONCE, max(len(vectors) // 2, 2))
    counts = np.unique(np.geomspace(2, most, 64).round().astype(int))
    scores = np.array([_separation(vectors, fcluster(tree, n, "maxclust") - 1) for n in counts])
    # Two product lines separate better than their topics do, so only the last peak counts.
    dips = np.flatnonzero(np.maximum.accumulate(scores[::-1])[::-1] - scores >= DIP)
    first = dips[-1] if len(dips) else 0
    # Its top is often flat, and then its middle is a far better guess than its highest point.
    weights = softmax(scores[first:] / FLAT)
    return round(math.exp(weights @ np.log(counts[first:])))


def _separation(vectors: Vectors, labels: Indexes) -> float:
    """The mean silhouette: how much nearer a vector is to its own group than to the next."""
    sizes, rows = np.bincount(labels), np.arange(len(labels))
    if len(sizes) == 1:
        return 0
    totals = vectors @ (_members(labels) @ vectors).T
    own = 1 - np.minimum((totals[rows, labels] - 1) / np.maximum(sizes[labels] - 1, 1), TIGHTEST)
    totals[rows, labels] = -np.inf
    other = 1 - (totals / sizes).max(axis=1)
    return float(np.where(sizes[labels] > 1, (other - own) / np.maximum(own, other), 0).mean())


def _likeness(one: Vectors, other: Vectors) -> float:
    """The cosine of two groups' centres, without the noise that makes small groups seem apart."""
    spread = math.sqrt(max(_tightness(one) * _tightness(other), 1e-4))
    return float(one.mean(axis=0) @ other.mean(axis=0) / spread)


def _smallest_topic(tickets: int) -> int:
    return min(2 + tickets // 60, 5)


def _cores(groups: list[Vectors], smallest: int) -> Iterator[Vectors]:
    """Those that are large and tight enough, without their outliers."""
    for group in groups:
        to_the_rest = (group @ group.sum(axis=0) - 1) / max(len(group) - 1, 1)
        core = group[to_the_rest >= LOOSEST / 2]
        if len(core) >= smallest and _tightness(core) >= LOOSEST:
            yield core


def _tightness(group: Vectors) -> float:
    """The mean cosine of its pairs."""
    total = group.sum(axis=0)
    return float((total @ total - len(group)) / (len(group) ** 2 - len(group)))


def owners_of(groups: list[Vectors], given: Vectors, least: float = FITS) -> list[Indexes]:
    """For each group, the given topics that it belongs to."""
    if not len(given) or not groups:
        return [np.empty(0, np.intp)] * len(groups)
    cosines = np.stack([centre_of(group) for group in groups]) @ given.T
    enough = np.clip(cosines.max(axis=0) - GIVEN_SLACK, least, FAMILIAR)
    return [np.flatnonzero(row >= enough) for row in cosines]


def centre_of(group: Vectors) -> Vectors:
    return unit(group.sum(axis=0))
