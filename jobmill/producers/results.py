"""A batch's results: a page at a time, searched, as a file, and once they are archived."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, Field

from jobmill.errors import UnavailableError
from jobmill.files.output import write_as
from jobmill.index.words import values_in
from jobmill.producers.backend import Backend
from jobmill.producers.batches import OnBatch
from jobmill.producers.handles import View, view_of
from jobmill.producers.inputs import Files, read_again
from jobmill.producers.operation import Cursor, Download, Http, Limit, Listing, Page
from jobmill.schemas.metadata import as_conditions, meets
from jobmill.schemas.records import BatchStatus, JobStatus, Result
from jobmill.schemas.text import normal_form
from jobmill.sizes import PAGE_BYTES, first_page, json_size
from jobmill.store import fleet
from jobmill.store.archive.layout import batch_folder
from jobmill.store.archive.reading import Record
from jobmill.store.connection import Store
from jobmill.store.events import topic
from jobmill.store.ids import is_single
from jobmill.store.jobs import batches
from jobmill.store.jobs.records import PAGE, failed_indexes, read_chosen, read_records
from jobmill.waiting import polls

MOST_SEARCHED = 20_000
INPUT_CHARACTERS = 2000
STUCK_ARCHIVE_SECONDS = 3

_SEARCHED_FIELDS = ("id", "question", "gold", "pred", "input", "output", "metadata", "fields")
_MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "jsonl": "application/x-ndjson",
}


class Matches(Page):
    indexes: list[int] = Field(description="Of the jobs whose results match.")
    exact: list[int] = Field(description="Those among them whose id is `q` itself.")


class ResultPage(Page):
    results: list[Result]


class Failure(BaseModel):
    result: Result
    input: str | None = Field(description="The start of the job's input.")
    retries: int = Field(description="How often it was run again after failing.")


class _Search(OnBatch):
    cursor: Cursor = 0
    q: str = Field(default="", max_length=200)
    """Words that must all occur, in any case, in a result's id, summary, fields, output, metadata,
    flags or error, or in an eval's question, gold or answer. A ticket's own text isn't kept."""
    status: JobStatus | None = None
    """Only results with this status."""
    flagged: bool = False
    """Only results with flags."""
    score_under: float | None = None
    """Only an eval's cases that scored less."""
    metadata: list[str] = Field(default=[], max_length=20)
    """Only results with this metadata, each as KEY=VALUE."""
    field: list[str] = Field(default=[], max_length=20)
    """Only results with these values of fields, each as NAME=VALUE."""

    def test(self) -> Callable[[Record], bool]:
        words, bar = _folded(self.q).split(), self.score_under
        metadata, fields = as_conditions(self.metadata), as_conditions(self.field)
        return lambda record: (
            self.status in (None, record["status"])
            and (not self.flagged or bool(record.get("flags")))
            and (bar is None or (record.get("score") is not None and record["score"] < bar))
            and (not metadata or meets(record.get("metadata"), metadata))
            and (not fields or meets(record.get("fields"), fields))
            and _contains(record, words)
        )


class GetResults(_Search):
    """Results in input order. One request looks at 20,000 of them at most."""

    route = "GET /batches/{batch_id}/results"

    limit: Limit = 100
    partial: bool = False
    """Pass over jobs that haven't ended. Otherwise a page stops at the first of them."""
    index: list[Cursor] = Field(default=[], max_length=100)
    """In place of a page, the results of these jobs, as far as they have ended. If they are too
    large for one page, `cursor` counts in this list."""

    def run(self, backend: Backend) -> ResultPage:
        batch_id = self.batch_id
        status = batches.read_status(backend.store, batch_id)
        position, total, is_wanted = self.cursor, status.counts.total, self.test()
        if self.index:
            chosen = read_chosen(backend.store, batch_id, self.index[position:])
            page = first_page(chosen, len(self.index), json_size)
            found = [Result.model_validate(it) for it in page if it and is_wanted(it)]
            position += len(page)
            cursor = position if position < len(self.index) else None
            return ResultPage(results=found, next_cursor=cursor)
        stop = min(position + MOST_SEARCHED, total)
        results, size = [], 0
        for record in _records(backend.store, batch_id, position, stop, self.limit):
            if record is None and not self.partial:
                break
            position += 1
            if record and is_wanted(record):
                results.append(Result.model_validate(record))
                size += len(orjson.dumps(record))
                if len(results) == self.limit or size > PAGE_BYTES:
                    break
        is_last = position >= total and (status.sealed or self.partial)
        return ResultPage(results=results, next_cursor=None if is_last else position)


class GetMatches(_Search):
    """Which results match, among the next 20,000 jobs. To count matches, add the pages up."""

    route = "GET /batches/{batch_id}/matches"

    def run(self, backend: Backend) -> Matches:
        batch_id = self.batch_id
        total = batches.read_status(backend.store, batch_id).counts.total
        start, stop = self.cursor, min(self.cursor + MOST_SEARCHED, total)
        found = Matches(indexes=[], exact=[], next_cursor=stop if stop < total else None)
        is_wanted, sought = self.test(), _folded(self.q).strip()
        for index, record in enumerate(read_records(backend.store, batch_id, start, stop), start):
            if record and is_wanted(record):
                found.indexes.append(index)
                if sought and _folded(record["id"]) == sought:
                    found.exact.append(index)
        return found


class GetFailures(Listing, OnBatch):
    """The failed jobs with their inputs, in the order in which they failed."""

    route = "GET /batches/{batch_id}/failures"
    name_of_items = "failures"

    def items(self, backend: Backend, start: int) -> Iterator[Failure | None]:
        store, batch_id = backend.store, self.batch(backend).id
        batch = batches.read_batch(store, batch_id)
        for first in count(start, PAGE):
            if not (indexes := failed_indexes(store, batch_id, first, PAGE)):
                return
            for index in indexes:
                text = batches.input_text(store, batch_id, index)
                record = batches.read_record(store, batch_id, index)
                if record and record["status"] == "failed":
                    yield Failure(
                        result=Result.model_validate(record),
                        input=text and text[:INPUT_CHARACTERS],
                        retries=batches.retries_of(store, batch, index),
                    )
                else:
                    yield None


class DownloadResults(OnBatch):
    """The results that a batch has so far, in input order. A report's have their topics."""

    route = "GET /batches/{batch_id}/results.{format}"
    media_types = tuple(_MEDIA_TYPES.values())

    format: Literal["csv", "xlsx", "jsonl"]

    def run(self, backend: Backend) -> Download:
        return self._file(view_of(backend, self.batch_id))

    def _file(self, view: View, kept_columns: Iterable[dict[str, Any]] | None = None) -> Download:
        """Written whole first, so that a failure is an error and never a file cut short."""
        rows, fields = view.table(kept_columns)
        with ExitStack() as on_failure:
            try:
                file = on_failure.enter_context(tempfile.TemporaryFile())
                write_as(f".{self.format}", file, view.backend.adapter.while_wanted(rows), fields)
                file.flush()
            except OSError as error:
                raise UnavailableError(f"The server can't write the file: {error}.") from None
            on_failure.pop_all()
        return Download(file, _MEDIA_TYPES[self.format], f"{view.stored.id}.{self.format}")


class DownloadResultsWithColumns(DownloadResults):
    """The same, beside the columns of the file that the batch was read from. It changes nothing."""

    route = "POST /batches/{batch_id}/results.{format}"

    files: Annotated[Files, Http(takes_files=True)]

    def run(self, backend: Backend) -> Download:
        view = view_of(backend, self.batch_id)
        with read_again(view, self.files.sources) as columns:
            return self._file(view, columns)


def await_archive(backend: Backend, status: BatchStatus) -> str:
    """Return where the batch is archived, once it is. Waits as long as the archive advances."""
    store, patience = backend.store, backend.settings.archive_wait_seconds
    cursor, advanced_at = "", time.monotonic()
    for _ in polls(longest=0.02):
        if (progress := topic.archive_progress(store)).covers(status.position):
            break
        backend.start_worker(needs_model=False)
        if progress.cursor != cursor:
            cursor, advanced_at = progress.cursor, time.monotonic()
        waited = time.monotonic() - advanced_at
        if waited > min(STUCK_ARCHIVE_SECONDS, patience):
            problems = [worker.archive_problem for worker in fleet.live_workers(store)]
            if waited > patience or (problems and all(problems)):
                cause = next(filter(None, problems), "No worker is archiving.")
                keeps = "They stay in Redis until it is mended." if backend.is_durable else ""
                raise UnavailableError(
                    f"The results are complete, but the archive is stuck. {cause} {keeps}".strip()
                )
    location = progress.location or ""
    return location if is_single(status.id) else f"{location}/{batch_folder(status.id)}"


def _records(
    store: Store, batch_id: str, start: int, stop: int, step: int
) -> Iterator[Record | None]:
    """Reads little for a page that fills at once, and more at a time for a search."""
    while start < stop:
        yield from read_records(store, batch_id, start, min(start + step, stop))
        start, step = start + step, step * 4


def _contains(record: Record, words: list[str]) -> bool:
    if not words:
        return True
    parts = list(values_in([record.get(name) for name in _SEARCHED_FIELDS]))
    parts += [*record["summary"], *record.get("flags", ()), *(record["error"] or {}).values()]
    text = _folded("\n".join(parts))
    return all(word in text for word in words)


def _folded(text: str) -> str:
    """Korean typed on a Mac may come as separate letters, and digits at full width."""
    return normal_form("NFKC", text).casefold()
