"""A submission's files: read once into jobs, held on disk, and read again for their columns."""

import hashlib
import json
import os
import pickle
import sys
import tempfile
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from jobmill.errors import InputError
from jobmill.files.notices import printable, quoted
from jobmill.files.record import header_key
from jobmill.files.sources import STDIN, Readable
from jobmill.handlers.inputs import AnInput, labelled
from jobmill.producers.backend import Backend, Notify
from jobmill.producers.handles import View
from jobmill.schemas.sources import is_source
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec

if TYPE_CHECKING:  # The readers are slow to load, and most commands read no file.
    from jobmill.files.layout import FileLayout
    from jobmill.files.reading import Reading
    from jobmill.files.tickets import ReadOptions

SAMPLE_CHARACTERS = 20_000
ADVICE = "Give the files that the batch was read from, unsorted and in the same order."


class Files:
    """Paths or uploads, as the value of an operation's field."""

    def __init__(self, sources: Sequence[Readable]) -> None:
        self.sources = sources
        self.columns: ColumnSpool | None = None
        """If a command sets this before they are read, it gets each row's columns."""
        self.layouts: list[FileLayout] = []
        self.sample = ""
        """The start of the first tickets, by which their language is known."""
        self._reading: Reading | None = None

    @classmethod
    def named(cls, paths: Sequence[str], _: Notify) -> Self:
        """By a command, which reads standard input if it is given none."""
        if not paths and sys.stdin.isatty():
            raise InputError("Name a FILE, or pipe the rows to standard input.")
        return cls(list(paths or [STDIN]))

    def rows(
        self,
        backend: Backend,
        options: "ReadOptions",
        schema: Mapping[str, Any] | None = None,
        *,
        keep_first: bool = False,
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each ticket with its columns or, with a `schema`, each row as a kind's input."""
        from jobmill.files.reading import Reading

        self._reading = Reading(self.sources, options, schema, keep_first=keep_first)
        rows = self._reading.rows(backend.notify, self.layouts.append)
        for item, columns in backend.adapter.while_wanted(rows):
            yield self._noted(item, columns, is_ticket=schema is None)

    def described(self, spec: BatchSpec) -> BatchSpec:
        """With their names, and how they were read. Call it once they have been."""
        name = printable(", ".join(Path(str(source)).name for source in self.sources))[:200]
        reading = self._reading.encoded() if self._reading else None
        return replace(spec, name=spec.name or name, reading=reading)

    def opened(self, backend: Backend, batch_id: str) -> None:
        """Called with the batch that is about to get the rows."""

    def _noted(
        self, item: Any, columns: dict[str, Any], *, is_ticket: bool
    ) -> tuple[Any, dict[str, Any]]:
        if is_ticket and len(self.sample) < SAMPLE_CHARACTERS:
            self.sample += item.text[:1000] + "\n"
        if self.columns is not None:
            self.columns.append(columns)
        return item, columns


def as_inputs(given: Any) -> Any:
    """A path or a source's address becomes `Files`. An iterable stays as it is, unread."""
    if is_source(given):
        return Files([given])
    if isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.lexists(given)):
        return Files([os.fspath(given)])
    if isinstance(given, str | bytes | Mapping | BaseModel) or not isinstance(
        given, Files | Iterable | AsyncIterable
    ):
        raise InputError(
            "Give an iterable of tickets or inputs, or the path of a file that exists. For one "
            "ticket or input, use summarize or submit."
        )
    return given


class Spool:
    """Holds values on disk, so that a file is read once and is known good before any call."""

    def __init__(self, *, is_worded: bool = False) -> None:
        """`is_worded` is for jobs whose keys in the cache hold a prompt, as `content` mustn't."""
        self._is_worded = is_worded
        self._file: IO[bytes] = tempfile.TemporaryFile(buffering=1 << 20)  # noqa: SIM115
        self._hash = hashlib.sha256()
        self._count = 0

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        read = self._file.read
        for _ in range(self._count):
            yield read(int.from_bytes(read(4)))

    def append(self, value: bytes) -> None:
        framed = len(value).to_bytes(4) + value
        self._file.write(framed)
        if self._is_worded:
            known, _, body = value.split(b"\n", 2)
            framed = b"%b\n%b\n" % (known, body)
        self._hash.update(framed)
        self._count += 1

    @property
    def content(self) -> str:
        return self._hash.hexdigest()


class ColumnSpool:
    """The input's columns for each job. Pickled, so that numbers and dates stay what they are."""

    def __init__(self) -> None:
        self._spool = Spool()

    def close(self) -> None:
        self._spool.close()

    def append(self, columns: dict[str, Any]) -> None:
        self._spool.append(pickle.dumps(columns))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(pickle.loads, self._spool)


def with_metadata_columns(
    rows: Iterable[tuple[AnInput, dict[str, Any]]], names: Sequence[str]
) -> Iterator[tuple[AnInput, dict[str, Any]]]:
    """Fill each input's metadata from its row. Raises `InputError` if no row has such a column."""
    wanted, missing = {header_key(name): name for name in names}, set(names)
    columns: Mapping[str, Any] = {}
    for item, columns in rows:
        if wanted:
            found = {
                wanted[k]: v for name, v in columns.items() if (k := header_key(name)) in wanted
            }
            missing -= found.keys()
            filled = {name: value for name, value in found.items() if value not in ("", None)}
            labelled(item, {"metadata": (item.metadata or {}) | filled})
        yield item, columns
    if missing:
        raise InputError(
            f"There is no column {quoted(sorted(missing))} for --metadata-column. "
            f"The columns are: {quoted(columns) or 'none'}."
        )


@contextmanager
def read_again(view: View, files: Sequence[Readable]) -> Iterator[ColumnSpool]:
    """Each job's columns, once it is sure that the files' rows are the batch's jobs."""
    with closing(ColumnSpool()) as spool:
        for _, columns, _ in rows_with_records(view, files):
            spool.append(columns)
        yield spool


def files_of(view: View) -> list[str]:
    """The files that a command read the batch from."""
    return list(json.loads(view.stored.reading or "{}").get("files", []))


def rows_with_records(
    view: View, files: Sequence[Readable]
) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """Each row, its columns and its job's record. Only at the end is it sure that they belong."""
    from jobmill.files.reading import Reading
    from jobmill.files.tickets import ReadOptions

    store, batch, kind = view.backend.store, view.stored, view.kind
    if kind and kind.options and not (kind.encoder or batch.reading):
        raise InputError(f"--keep-columns is for `summarize` and `submit`, not `{batch.kind}`.")
    if not files:
        raise InputError(f"Name the input: --keep-columns FILE. {ADVICE}")
    earlier = json.loads(batch.reading or "{}")
    schema = earlier.get("schema", None if kind and kind.encoder else {})
    name = printable(", ".join(map(str, files)))[:200]
    options = earlier.get("options", {})
    keep_first = options.get("keep_first_values", False)
    reading = Reading(files, ReadOptions(**options), schema, keep_first=keep_first)
    rows = reading.rows(lambda notice: None)  # They were shown when the batch was submitted.
    jobs = batches.read_known_fields(store, batch.id, batch.counts.total)
    for number, (row, job) in enumerate(zip_longest(rows, jobs), 1):
        if job is None and not batch.is_sealed:
            continue
        if row is None or job is None:
            raise InputError(
                f"{name} has {'more' if row else 'fewer'} rows than the batch's "
                f"{batch.counts.total:,} jobs. {ADVICE}"
            )
        if job.get("erased"):
            yield row[0], dict.fromkeys(row[1], ""), job
            continue
        if (id_ := row[0].id or str(number)) != job["id"]:
            raise InputError(
                f"{name} has the id {quoted([id_])} where the batch has {quoted([job['id']])}, "
                f"in place {number:,}. {ADVICE}"
            )
        yield row[0], row[1], job
    if earlier.get("unnamed_rows") not in (None, reading.unnamed_rows):
        raise InputError(f"{name} has rows without an id, and their text has changed. {ADVICE}")
