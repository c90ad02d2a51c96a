"""How well a report's topics agree with people's labels."""

import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy

from benchmarks.harness import report
from benchmarks.harness.intents import read_intents
from jobmill.kinds.report.embedding import encode
from tests.reports.standin import MONDAY, echo
from tests.support.mill import Mill

TARGETS = {"clinc150-test.csv": (83, 93)}
SEEDS = 5


def measure(file: str, a_week: int = 0) -> bool:
    """Topics: `jobmill report` on a FILE of labelled requests, beside k-means on its vectors.

    The provider only echoes each request, and never sees the labels. k-means is told their number.
    With `a_week`, the requests are shuffled and get dates, so many to a week.

    Choose a method on other data than CLINC150, such as DSTC11, HWU64 and BANKING77. On those,
    none of these gained more than a point of accuracy, alone or beside all-MiniLM-L6-v2:
    all-mpnet-base-v2, all-MiniLM-L12-v2, e5-small-v2, granite-embedding-30m-english and
    granite-embedding-small-english-r2. Nor did word features, or a consensus of several groupings.
    granite-embedding-english-r2 lost three points alone. Beside it, it gained 1 to 1.5, at ten
    times the CPU.
    """
    requests = list(read_intents(file))
    if a_week:
        Random(0).shuffle(requests)
    texts, intents = zip(*requests, strict=True)
    count = len(set(intents))
    report.show(Path(file).name, f"{len(texts):,} requests, {count} intents")
    rows: list[dict[str, object]] = [{"id": n, "text": text} for n, text in enumerate(texts)]
    for number, row in enumerate(rows if a_week else ()):
        row["date"] = str(MONDAY + timedelta(number * 7 // a_week))
    found = {"jobmill": _topics(rows), "told the number": _topics(rows, "--topic-count", count)}
    for name, topics in found.items():
        accuracy, nmi = agreement(intents, topics)
        sizes = (
            f"{len(set(topics) - {None})} topics, {topics.count(None) / len(topics):.1%} in none"
        )
        report.show(name, f"accuracy {accuracy:.1f}, NMI {nmi:.1f}; {sizes}")
    started = time.process_time()
    vectors = encode(texts)
    report.show(
        "embedding", f"{(time.process_time() - started) / len(texts) * 1000:.1f} ms of CPU each"
    )
    runs = (kmeans2(vectors, count, 30, minit="++", seed=seed)[1] for seed in range(SEEDS))
    accuracies, nmis = zip(*(agreement(intents, labels.tolist()) for labels in runs), strict=True)
    report.show("k-means", f"accuracy {report.spread(accuracies, 1)}, NMI {report.spread(nmis, 1)}")
    scores = zip(("accuracy", "NMI"), agreement(intents, found["jobmill"]), strict=True)
    targets = zip(scores, TARGETS.get(Path(file).name, ()), strict=False)
    return all([report.at_least(*score, target, "") for score, target in targets])  # noqa: C419


def agreement(intents: Sequence[str], topics: Sequence[object]) -> tuple[float, float]:
    """Accuracy under the best one-to-one matching, in which no topic is wrong, and NMI."""
    rows = np.unique(intents, return_inverse=True)[1]
    names, columns = np.unique(list(map(str, topics)), return_inverse=True)
    table = np.zeros((rows.max() + 1, len(names)))
    np.add.at(table, (rows, columns), 1)
    apart = entropy(table.sum(axis=0)) + entropy(table.sum(axis=1))
    nmi = 2 * (apart - entropy(table.ravel())) / apart
    table[:, names == "None"] = 0
    return 100 * table[linear_sum_assignment(-table)].sum() / len(rows), 100 * nmi


def _topics(rows: list[dict[str, object]], *flags: object) -> list[str | None]:
    with TemporaryDirectory() as folder, Mill(folder, embedded=True) as mill:
        mill.provider.reply = echo
        file = mill.write("requests.jsonl", rows)
        command = mill.start("report", file, "--rows", "rows.jsonl", *flags)
        said = command.communicate()[1]
        if command.returncode:
            raise RuntimeError(said)
        return [row["topic"] for row in mill.read_lines("rows.jsonl")]


if __name__ == "__main__":
    report.run_alone(measure)
