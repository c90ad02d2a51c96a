"""The operations that ask the index: a search, a query, and its tables as files."""

import datetime
import hashlib
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator

from jobmill.errors import InputError, NotFoundError
from jobmill.files.output import SUFFIXES, atomic_write, check_output, write_results
from jobmill.index import searching, tables
from jobmill.index.database import Copy
from jobmill.index.keeping import Index
from jobmill.producers.backend import Backend
from jobmill.producers.handles import known_kinds
from jobmill.producers.operation import Cursor, Download, Flag, Http, Only, Operation, Page
from jobmill.schemas import descriptions
from jobmill.schemas.callers import Role
from jobmill.schemas.kinds import how_to_install
from jobmill.schemas.metadata import as_conditions
from jobmill.schemas.records import Result
from jobmill.schemas.text import whole_characters
from jobmill.sizes import first_page, json_size

T = TypeVar("T")

HTTP_CATCH_UP_SECONDS = 3
ROWS_MB, HTTP_ROWS_MB = 200, 16
HTTP_QUERY_SECONDS = 30
EXPORT_SECONDS = 3600

Text = Annotated[str, AfterValidator(whole_characters)]
Day = Annotated[
    datetime.date | None, Flag("DATE"), Http(Annotated[datetime.date, Field(strict=False)])
]
Behind = Annotated[int, Field(description="About how many results the index has yet to read.")]


def index_of(backend: Backend) -> Index:
    return Index(backend.store, backend.settings, known_kinds(backend), backend.notify_once)


def read_index(backend: Backend, question: Callable[[Copy], T]) -> T:
    return index_of(backend).read(question, _patience(backend))


def _patience(backend: Backend) -> float:
    """A request doesn't wait for long, as the server goes on catching up by itself."""
    return HTTP_CATCH_UP_SECONDS if backend.adapter.face == "http" else math.inf


def _pairs(given: Any) -> list[str]:
    try:
        pairs = [f"{key}={value}" for key, value in sorted(as_conditions(given))]
    except (TypeError, AttributeError):
        raise InputError("Give `where` as a mapping, or as texts of the form KEY=VALUE.") from None
    if len(pairs) > 20:
        raise InputError("Give at most 20 conditions.")
    return list(map(whole_characters, pairs))


class Narrowed(BaseModel):
    """The filters of a search, and of a question."""

    model_config = ConfigDict(use_attribute_docstrings=descriptions.are_read)

    series: Annotated[Text | None, Flag("NAME")] = None
    """Only the tickets that this series has counted, each once."""
    topic: Annotated[Text | None, Flag("TOPIC")] = None
    """Only this topic of the series, by id or name."""
    since: Day = None
    """From this day on, as in 2026-03-01."""
    until: Day = None
    """Up to this day, and including it."""
    where: Annotated[
        Any, PlainValidator(_pairs), Flag("KEY=VALUE", repeats=True), Http(list[str])
    ] = ()
    """Only this value of metadata, a field or a --by column, or of id, kind, status, model or
    session. Give up to 20."""
    batch: Annotated[Text | None, Flag("ID")] = None
    """Only this batch."""

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise InputError(f"No day is both since {self.since} and until {self.until}.")
        return self

    def filters(self, **others: Any) -> searching.Filters:
        own = {name: getattr(self, name) for name in Narrowed.model_fields}
        own["where"] = as_conditions(self.where)
        return searching.Filters(**own | others)


class _Question(Operation):
    role = Role.READ

    @property
    def needs_real_redis(self) -> bool:
        return False


class PeriodCount(BaseModel):
    start: datetime.date
    count: int


class Found(Page):
    total: int
    period: Literal["day", "week", "month"]
    counts: list[PeriodCount] = Field(description="Of all matches, for each period that has any.")
    results: list[Result]
    days: list[datetime.date | None] = Field(description="The day of each of these results.")
    behind: Behind


class Search(Narrowed, _Question):
    """Find results, of any batch and any age, the latest first.

    A result must have all the WORDS, in any form. "Two words" in quotes must stand together, and
    refu* is the start of a word. Any part of a Korean word is found, and so is an id.
    """

    route = "GET /search"

    words: Annotated[Text, Flag("WORDS", read=lambda words, _: " ".join(words), repeats=True)] = (
        Field(default="", max_length=500, kw_only=False)
    )
    meaning: bool = False
    """Find what means the same in other words or another language, the nearest first."""
    limit: int | None = Field(default=None, ge=1, lt=2**40)
    """The most results to give. Default: 20, but all of them with --json."""
    cursor: Annotated[Cursor, Only("http", "python")] = 0

    def run(self, backend: Backend) -> Found:
        def search(copy: Copy) -> Found:
            scope, matches = self._find(backend, copy)
            rows = matches.rows[self.cursor : self.cursor + (self.limit or 20)]
            records = scope.records(rows)
            is_http = backend.adapter.face == "http"
            page = first_page(records, 1000, json_size) if is_http else list(records)
            end, (period, counts) = self.cursor + len(page), _over_time(matches.days)
            days = scope.days_of(rows[: len(page)])
            return Found(
                total=len(matches.rows),
                period=period,
                counts=counts,
                results=list(map(Result.model_validate, page)),
                days=[datetime.date.fromordinal(day) if day else None for day in days],
                next_cursor=end if end < len(matches.rows) else None,
                behind=copy.behind,
            )

        return read_index(backend, search)

    def records(self, backend: Backend) -> Iterator[dict[str, Any]]:
        """Every match, without holding them all. They wait in a file until the answer is sure."""
        backend.caller.require(self.role)
        with tempfile.TemporaryFile() as spool:

            def search(copy: Copy) -> None:
                scope, matches = self._find(backend, copy)
                spool.seek(0)
                spool.truncate()
                for record in scope.records(matches.rows[: self.limit]):
                    spool.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))

            read_index(backend, search)
            spool.seek(0)
            yield from map(orjson.loads, spool)

    def _find(self, backend: Backend, copy: Copy) -> tuple[searching.Scope, searching.Matches]:
        if searching.names_a_job(self.words) and not self.batch:
            scope = searching.Scope(copy, self.filters(batch=self.words.strip()))
            return scope, searching.by_words(scope, "")
        scope = searching.Scope(copy, self.filters())
        if not self.meaning:
            return scope, searching.by_words(scope, self.words)
        if not self.words.strip():
            raise InputError("Give the words whose meaning is to be found.")
        return scope, _by_meaning(backend, scope, self.words)


def _by_meaning(backend: Backend, scope: searching.Scope, text: str) -> searching.Matches:
    if not all(map(find_spec, ("huggingface_hub", "safetensors", "tokenizers", "usearch"))):
        raise InputError(how_to_install("report"))
    from jobmill.index.meaning import by_meaning

    return by_meaning(scope, text, _patience(backend))


def _over_time(days: Counter[int]) -> tuple[Literal["day", "week", "month"], list[PeriodCount]]:
    dated = {datetime.date.fromordinal(day): count for day, count in days.items() if day}
    span = (max(dated) - min(dated)).days if dated else 0
    counts: Counter[datetime.date] = Counter()
    for day, count in dated.items():
        back = day.day - 1 if span > 183 else day.weekday() if span > 21 else 0
        counts[day - datetime.timedelta(back)] += count
    listed = [PeriodCount(start=start, count=count) for start, count in sorted(counts.items())]
    return "month" if span > 183 else "week" if span > 21 else "day", listed


class Table(BaseModel):
    columns: dict[str, str] = Field(description="Each one's type in DuckDB.")
    rows: list[dict[str, Any]] = Field(description="As JSON data. Empty if they went to a file.")
    behind: Behind


class Sql(_Question):
    """Run one SELECT, in DuckDB's dialect, over the tables results, tickets, cases and usage."""

    route = "POST /queries"

    query: Text = Field(
        max_length=100_000, kw_only=False, examples=["SELECT count(*) FROM results"]
    )
    out: Annotated[Path | None, Flag("PATH"), Only("command", "python")] = None
    """Write the answer to a .parquet, .csv, .xlsx, .jsonl or .json file."""
    seconds: float = Field(default=HTTP_QUERY_SECONDS, gt=0, le=3600)
    """Stop the query after this long. Default: 30, which is also the most over HTTP."""

    def run(self, backend: Backend) -> Table:
        tables.require_duckdb()
        is_http, out = backend.adapter.face == "http", self.out
        suffix = out.suffix.lower() if out else ""
        if out:
            check_output(out, suffixes=() if suffix == ".parquet" else SUFFIXES)

        def query(copy: Copy) -> Table:
            seconds = min(self.seconds, HTTP_QUERY_SECONDS) if is_http else self.seconds
            with tables.tables_of(copy) as held:
                form = suffix if suffix == ".parquet" else ".jsonl"
                answer, columns = held.run(self.query, form, seconds)
                most = HTTP_ROWS_MB if is_http else ROWS_MB
                if not out and answer.stat().st_size > most * 10**6:
                    raise InputError(
                        f"The answer has over {most} MB. Add a LIMIT, or "
                        "run `jobmill sql --out FILE`."
                    )
                if out:
                    _save(answer, list(columns), out)
                rows = [] if out else list(tables.read_rows(answer))
                return Table(columns=columns, rows=rows, behind=copy.behind)

        return read_index(backend, query)


def _save(answer: Path, columns: list[str], out: Path) -> None:
    if answer.suffix != ".parquet":
        rows = tables.read_rows(answer)
        if out.suffix.lower().startswith(".json"):
            write_results(out, ((row, {}) for row in rows), ())
        else:  # As kept columns, since a record's fields have meanings of their own.
            header = () if answer.stat().st_size else columns
            write_results(out, (({}, row) for row in rows), header)
        return
    with atomic_write(out) as file, answer.open("rb") as source:
        shutil.copyfileobj(source, file)


class Exported(BaseModel):
    written: list[str]
    removed: list[str]


class ExportTables(_Question):
    """Write the tables of `jobmill sql` into a folder, as typed Parquet.

    Run it again to bring the folder up to date. It writes only the files that have changed, and
    takes out what has been erased.
    """

    folder: Path = Field(kw_only=False)

    def run(self, backend: Backend) -> Exported:
        tables.require_duckdb()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.folder} can't be made a folder: {error.strerror}.") from None

        def export(copy: Copy) -> Exported:
            with tables.tables_of(copy) as held:
                written, removed = held.export(self.folder, EXPORT_SECONDS)
            return Exported(written=written, removed=removed)

        return read_index(backend, export)


class TableFile(BaseModel):
    name: str = Field(examples=["results/part-00000.parquet"])
    bytes: int
    sha256: str


class TableFiles(BaseModel):
    files: list[TableFile]
    behind: Behind


class ListTableFiles(_Question):
    """The files that `jobmill tables` would write.

    To keep a copy, fetch each whose digest is new, and delete any that is no longer listed.
    """

    route = "GET /tables"

    def run(self, backend: Backend) -> TableFiles:
        tables.require_duckdb()

        def described(name: str, path: Path) -> TableFile:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            return TableFile(name=name, bytes=path.stat().st_size, sha256=digest)

        def listing(copy: Copy) -> TableFiles:
            with tables.tables_of(copy) as held:
                files = [
                    described(f"{table}/{name}", path)
                    for table in held.names
                    for name, path in held.parts(table, HTTP_QUERY_SECONDS).items()
                ]
            return TableFiles(files=files, behind=copy.behind)

        return read_index(backend, listing)


class DownloadTableFile(_Question):
    """One Parquet file of a table, as it is now."""

    route = "GET /tables/{table}/{part}"
    media_types = ("application/vnd.apache.parquet",)

    table: str
    part: str

    def run(self, backend: Backend) -> Download:
        tables.require_duckdb()

        def download(copy: Copy) -> Download:
            with tables.tables_of(copy) as held:
                is_known = self.table in held.names
                parts = held.parts(self.table, HTTP_QUERY_SECONDS) if is_known else {}
                if self.part not in parts:
                    raise NotFoundError("The tables have no such file. GET /v1/tables lists them.")
                return Download(parts[self.part].read_bytes(), self.media_types[0], self.part)

        return read_index(backend, download)
