"""Search by meaning. A result's vector is made when a search first covers it, and then kept.

The file has a row for each `n`: a byte a dimension, then whether it has been made. USearch compares
the query with every vector within the filters, so none is missed.
"""

import os
import time
from collections import Counter
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from usearch.index import search

from jobmill.files.output import atomic_write
from jobmill.index.database import MEANINGS, UNFINISHED_MEANINGS, Copy, Record
from jobmill.index.searching import Filters, Matches, Scope
from jobmill.llm import encoders

Rows = NDArray[np.int64]
Vectors = NDArray[np.int8]

NEAR = 0.3
"""The cosine below which two texts have little to do with each other."""
MOST_FOUND = 1000
EMBEDDED_AT_ONCE = 24
COMPARED_AT_ONCE = 32_768
NOTICEABLE_RESULTS = 500

_ROW = np.dtype([("vector", np.int8, encoders.WIDTH), ("is_made", np.bool_)])


def by_meaning(scope: Scope, text: str, seconds: float) -> Matches:
    """The nearest first. It makes missing vectors for so long at most, the latest first."""
    [wanted], copy = _vectors([text]), scope.copy
    [(listed,)] = scope.select("group_concat(r.n)")
    if not listed:
        return Matches([], Counter())
    rows = np.sort(np.fromstring(listed, np.int64, sep=","))
    stored = _open(copy, rows)
    if len(missing := rows[~stored["is_made"][rows]]) > NOTICEABLE_RESULTS:
        copy.origin.notify(f"Reading the meaning of {len(missing):,} results, which is done once.")
    if len(left := _make(copy, missing, seconds)):
        copy.behind += len(left)
        with atomic_write(copy.folder / UNFINISHED_MEANINGS) as file:
            file.write(np.union1d(left, _unfinished(copy)).tobytes())

    def nearest(among: Rows) -> Rows:
        most = min(MOST_FOUND, len(among))
        found = search(stored["vector"][among], wanted, most, "cos", exact=True, threads=1)
        near: Rows = among[found.keys[found.distances <= 1 - NEAR]]
        return near

    parts = np.array_split(rows, len(rows) // COMPARED_AT_ONCE + 1)
    best = np.concatenate(list(map(nearest, parts)))
    ranked = nearest(best).tolist() if len(best) else []
    return Matches(ranked, Counter(scope.days_of(ranked)))


def make_the_rest(copy: Copy, seconds: float) -> None:
    """Go on with the vectors that searches had no time to make."""
    rows = _unfinished(copy)
    if not (len(rows) and len(_make(copy, rows[~_open(copy, rows)["is_made"][rows]], seconds))):
        (copy.folder / UNFINISHED_MEANINGS).unlink(missing_ok=True)


def _unfinished(copy: Copy) -> Rows:
    with suppress(FileNotFoundError):
        return np.fromfile(copy.folder / UNFINISHED_MEANINGS, np.int64)
    return np.empty(0, np.int64)


def _open(copy: Copy, rows: Rows) -> NDArray[np.void]:
    path, count = copy.folder / MEANINGS, int(rows[-1]) + 1
    if not path.exists() or path.stat().st_size < count * _ROW.itemsize:
        with copy.writing(), path.open("ab") as file:
            file.truncate(max(count * _ROW.itemsize, file.tell()))
    return np.asarray(np.memmap(path, _ROW, "r", shape=count))


def _make(copy: Copy, rows: Rows, seconds: float) -> Rows:
    """From the last one back. Returns those that it had no time for."""
    deadline, scope = time.monotonic() + seconds, Scope(copy, Filters())
    with (copy.folder / MEANINGS).open("r+b") as file:
        while len(rows) and time.monotonic() < deadline:
            rows, some = rows[:-EMBEDDED_AT_ONCE], rows[-EMBEDDED_AT_ONCE:].tolist()
            texts = list(map(_text_of, scope.records(some)))
            made = np.zeros(len(some), _ROW)
            made["vector"][list(map(bool, texts))] = _vectors(list(filter(None, texts)))
            made["is_made"] = True
            for n, row in zip(some, made, strict=True):
                os.pwrite(file.fileno(), row.tobytes(), n * _ROW.itemsize)
    return rows


def _vectors(texts: list[str]) -> Vectors:
    vectors = encoders.encode(texts)
    rounded: Vectors = np.rint(vectors / np.abs(vectors).max(axis=1, keepdims=True) * 127)
    return rounded.astype(np.int8)


def _text_of(record: Record) -> str:
    others = (record.get(name) for name in ("excerpt", "input", "question", "output"))
    lines = record.get("problem_phrase"), *(record.get("summary") or others)
    texts = () if record.get("erased") else lines
    return " ".join(it[:2000] for it in texts if it and isinstance(it, str)).strip()
