"""A series and its stored parts, each of which is compressed JSON.

head         the topics, and how many pages there are
making       its settings and its owner, which a submission stores before any ticket is read
edits        people's corrections, apart so that they needn't wait for a running report
centres      the vectors by which tickets join topics
sample       the vectors of some recent tickets, by key
unread       by key, the id and day of each ticket that failed or had no text, and whether it failed
tickets:<n>  a page of the ledger

`tracked.py` has two more.

The only words of tickets are in the head: `phrases` and `quotes` by ticket id, and `wordings`.
"""

import base64
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import orjson
from pydantic import BaseModel, Field, ValidationError

from jobmill.errors import InputError, JobmillError
from jobmill.files.dates import today
from jobmill.kinds.report.edits import CORRECTED, Edit, Edits
from jobmill.kinds.report.ledger import (
    CLASSIFIED,
    NO_TOPIC,
    PLACED,
    SHOWN_AS,
    Entry,
    Ledger,
    page_of,
)
from jobmill.kinds.report.periods import MINUTES, Calendar
from jobmill.kinds.report.report import GivenTopic, ReportOptions, Tickets
from jobmill.kinds.report.settings import Making
from jobmill.kinds.report.tracked import Tracked, Verdicts
from jobmill.schemas.records import FORMAT_VERSION, check_format
from jobmill.schemas.sessions import check_text
from jobmill.schemas.text import normal_form
from jobmill.schemas.values import clipped, misfit
from jobmill.store.migrations import todays_edits, todays_ledger_page, todays_series_head

MAX_SERIES_CHARACTERS = 200
PHRASE_AS_NAME_CHARACTERS = 60

PlacedBy = Literal["model", "words", "classifier"]


class SeriesChanged(JobmillError):
    pass


class Parts(Protocol):
    def read(self, part: str) -> bytes | None: ...

    def write(self, parts: Mapping[str, bytes]) -> None:
        """All of them, or none."""

    def swap(self, part: str, old: bytes | None, new: bytes) -> bool: ...


class Topic(BaseModel):
    given_name: str | None = None
    """From the user's own list."""
    names: dict[str, str] = {}
    """The model's, by language. Empty where it was asked and gave none."""
    phrases: dict[str, str] = {}
    """Its most central ones, by ticket id."""
    neighbours: list[int] = []
    theme: int = 0
    draft: str | None = None
    """Until it is settled, its first centre, by which it is known when it is found again."""


class StoredTheme(BaseModel):
    names: dict[str, str] = {}
    """As for a topic."""
    named_at: int = 0
    """How many topics it had then."""


class Dividing(BaseModel):
    edit: Edit
    row: int = 0
    """The ledger's first that has yet to be looked at."""


class DeskWords(BaseModel):
    """What a series without a model has learned from its first tickets."""

    tickets: int = 0
    are_foreign: bool = False
    """They need the embedding model for many languages."""
    common: set[int] = set()
    """Digests of its stock sentences, and of words such as its brand."""
    centre: str = ""
    centring: float = 0
    """How much of that mean vector is taken from each ticket's."""


class Unread(NamedTuple):
    id: str
    day: int
    has_failed: bool


class InputFacts(BaseModel):
    """What a report says of its input, beyond the tickets that the series has counted."""

    batch_id: str | None = None
    undated: Tickets = Tickets()
    unread: Tickets = Tickets()
    """Only those without a date. The others are told with their own periods."""


class Head(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str | None = None
    options: ReportOptions = ReportOptions()
    """Those of its latest report."""
    inputs: dict[str, InputFacts] = {}
    """Of each period's latest report, by `Period.key`."""
    embedding_model: str | None = None
    """One at the provider. None is the local one."""
    embeds_marks: bool = False
    """It began when the local model's marks for a text's start and end were part of a vector."""
    embedding_probe: list[str] = []
    """Its vectors for a few fixed texts, by which to know it again whatever it is called."""
    words: DeskWords | None = None
    """Set if its topics are from the tickets' own words, and no model has read any."""
    chosen: dict[str, list[int]] = {}
    """By the batch whose report is under way, the ledger's rows that are to be read after all."""
    topics_when_placed: int = 0
    agreement: float | None = None
    """Of the classifier's latest run: how many topics there were, and how often it was right."""
    made: dict[str, int] = {}
    """By batch, the latest minute that its input mentions."""
    topics: list[Topic] = []
    """Numbered from 1. None is ever removed, so no id changes, but a draft may lose its centre."""
    themes: list[StoredTheme] = []
    """Likewise."""
    centres: list[int] = []
    """The topic of each centre. A given topic has several."""
    drafts: int = 0
    """How many of the last centres are drafts."""
    regroups: bool = False
    """Its first topics, and their number, were not the user's, so more tickets may divide them."""
    settled_week: int = -1
    """The first day of the latest week whose topics are settled."""
    final_batches: list[str] = []
    """Those whose tickets keep their topics, whatever topics are added."""
    recount: dict[int, int] = {}
    """By topic, the closeness up to which its tickets have yet to be counted again."""
    lessons: dict[int, list[int]] = {}
    """By the number of a move, the ledger's rows that later tickets follow."""
    dividing: dict[str, Dividing] = {}
    """By job, a split or a list of given topics that is under way."""
    pages: int = 0
    discovered_by: str = ""
    """The job that last looked for new topics."""
    undated_inputs: dict[str, int] = {}
    """By its digest, the number that an input without dates has in place of a day."""
    quotes: dict[str, str] = {}
    wordings: dict[str, list[str]] = {}
    """The latest reports' lines, by a digest of their drafts."""
    checked_by: str | None = None
    """The job of the latest check."""
    also_named_in: list[str] = []
    """The languages, beside its own, in which the model names its topics."""


class Series:
    def __init__(self, parts: Parts | None) -> None:
        """Without parts it is empty, as for a report that belongs to no series."""
        self.parts = parts
        head = self.read("head")
        check_format((head or {}).get("format_version"), "This series")
        self.exists = head is not None
        self.head = Head.model_validate(head or {})
        self.edits = Edits.model_validate(self.read("edits") or {})
        self.stored_making = parts.read("making") if parts else None
        self.making: Making | None = None
        if self.stored_making:
            self.making = Making.model_validate_json(zlib.decompress(self.stored_making))
        elif self.head.name:
            self.making = Making.guessed(self.head.options)
        self.use(self.head.options)

    def use(self, options: ReportOptions) -> None:
        """A job that was submitted before a change of the settings doesn't undo it."""
        settings = self.making.settings if self.making and self.stored_making else None
        self.head.options = settings.applied_to(options) if settings else options

    @contextmanager
    def speaking(self, language: str | None) -> Iterator[None]:
        """Meanwhile it has its names in this language, if it has any. Nothing may be committed."""
        own = self.head.options
        if language in self.head.also_named_in:
            self.head.options = own.model_copy(update={"language": language})
        try:
            yield
        finally:
            self.head.options = own

    def new_topics(self, given: Sequence[GivenTopic]) -> list[GivenTopic]:
        known = (
            self.topic(number)
            for number in {*self.head.centres, *self.edits.topics} - self.edits.unmade
        )
        names = [*(topic.given_name for topic in known), *self.names().values()]
        taken = {name.casefold() for name in names if name}
        return [topic for topic in given if topic.name.casefold() not in taken]

    @property
    def is_corrected(self) -> bool:
        """Whether a person has had a hand in its topics."""
        return bool(self.edits.active or any(self.topic(n).given_name for n in self.numbers))

    def calendar(self) -> Calendar:
        columns, zone = self.ledger.columns, self.head.options.timezone
        return Calendar(columns["day"], columns["minute"], today(zone).toordinal())

    def unread(self) -> dict[str, Unread]:
        stored = (self.read("unread") or {}).items()
        return {key: Unread(*ticket) for key, ticket in stored if key not in self.ledger}

    @cached_property
    def ledger(self) -> Ledger:
        ledger = Ledger()
        for page in self.pages():
            ledger.add(page)
        return ledger

    def pages(self) -> Iterator[dict[str, Any]]:
        for number in range(self.head.pages):
            if (page := self.read(f"tickets:{number}")) is None:
                raise SeriesChanged("The series was deleted or replaced meanwhile. Try again.")
            yield page

    def read(self, part: str) -> Any:
        stored = self.parts.read(part) if self.parts else None
        return orjson.loads(zlib.decompress(stored)) if stored else None

    def commit(self, entries: Sequence[Entry] = (), **others: Any) -> None:
        """Store the head as it stands, with these entries and other parts."""
        if entries:
            self.ledger.add(page := page_of(entries))
            others[f"tickets:{self.head.pages}"] = page
            self.head.pages += 1
        assert self.parts
        parts = others | {"head": self.head}
        self.parts.write({name: packed(value) for name, value in parts.items()})

    def edit(self, change: Callable[[Edits], Edits]) -> None:
        """`change` is tried again if someone else's edit comes first."""
        assert self.parts
        while True:
            before = self.parts.read("edits")
            self.edits = Edits.model_validate_json(zlib.decompress(before)) if before else Edits()
            if self.parts.swap("edits", before, packed(changed := change(self.edits))):
                self.edits = changed
                return
            if not self.read("head"):
                raise SeriesChanged("The series was deleted meanwhile.")

    def tracked(self) -> Tracked:
        return Tracked.model_validate(self.read("tracked") or {})

    def verdicts(self) -> dict[str, Verdicts]:
        return {id_: Verdicts(**it) for id_, it in (self.read("verdicts") or {}).items()}

    def track(self, change: Callable[[Tracked], None]) -> None:
        """As `edit`, for the tracked questions."""
        assert self.parts
        while self.parts.read("head"):
            before = self.parts.read("tracked")
            change(
                tracked := Tracked.model_validate_json(zlib.decompress(before))
                if before
                else Tracked()
            )
            if self.parts.swap("tracked", before, packed(tracked)):
                return
        raise SeriesChanged("The series was deleted meanwhile.")

    @property
    def numbers(self) -> list[int]:
        """Of the topics that there are now."""
        every = {*self.head.centres, *self.edits.topics} - self.edits.unmade
        return sorted(every - self.edits.merged_into.keys())

    def topic(self, number: int) -> Topic:
        return self.head.topics[number - 1]

    def theme(self, number: int) -> StoredTheme:
        return self.head.themes[number - 1]

    def themes(self) -> dict[int, list[int]]:
        """By number, those that have topics, with theirs."""
        themes = defaultdict(list)
        for number in self.numbers:
            themes[self.topic(number).theme].append(number)
        return {theme: themes[theme] for theme in sorted(themes) if theme}

    def resolved(self, number: int) -> int:
        return self.edits.merged_into.get(number, number)

    def ticket_topics(self, *, recounted: bool = False) -> list[int]:
        """By ledger row, each one's topic after every edit. `recounted` ignores `SHOWN_AS`."""
        topics, edits = list(self.ledger.columns["topic"]), self.edits.active
        for row, shown in enumerate(() if recounted else self.ledger.values.get(SHOWN_AS, ())):
            topics[row] = int(shown[0]) if shown else topics[row]
        tagged = defaultdict(list)
        for row, tags in enumerate(self.ledger.values.get(CORRECTED, ())):
            for tag in tags or ():
                tagged[tag].append(row)
        for number, edit in edits.items():
            for tag, topic in edit.tags(number).items():
                for row in *edit.rows, *tagged[tag]:
                    topics[row] = topic
        live = set(self.numbers)
        merged = map(self.resolved, range(len(self.head.topics) + 1))
        final = [number if number in live else NO_TOPIC for number in merged]
        return [final[topic] for topic in topics]

    def rows_between(self, minutes: tuple[int, int] | None) -> Iterable[int]:
        """The ledger's, from one minute to another, or all."""
        if not minutes:
            return range(len(self.ledger))
        times = zip(self.ledger.columns["day"], self.ledger.columns["minute"], strict=True)
        span = range(*minutes)
        return (row for row, (day, minute) in enumerate(times) if day * MINUTES + minute in span)

    def names(self) -> dict[int, str]:
        """By number. A topic that shares a name with an earlier one also shows its id."""
        names, taken = {}, set()
        for number in sorted(self.numbers, key=lambda number: number not in self.edits.names):
            name = self.edits.names.get(number) or self.first_name(number)
            names[number] = f"{name} (t{number})" if name.casefold() in taken else name
            taken.add(name.casefold())
        return names

    def first_name(self, number: int) -> str:
        """What it is called unless someone renames it."""
        topic = self.topic(number)
        phrase = next(iter(topic.phrases.values()), f"t{number}")
        return topic.given_name or topic.names.get(self.head.options.language) or as_name(phrase)

    def placed_by(self, row: int) -> PlacedBy:
        placed = self.ledger.values.get(PLACED)
        if placed and placed[row] == CLASSIFIED:
            return "classifier"
        return "words" if self.head.words else "model"

    def proper_name(self, number: int) -> str | None:
        """A person's, or else the model's."""
        topic = self.topic(number)
        own = self.edits.names.get(number) or topic.given_name
        return own or topic.names.get(self.head.options.language)


def topic_id(number: int) -> str | None:
    return None if number == NO_TOPIC else f"t{number}"


def series_key(name: str) -> str:
    """Stands for the name in Redis keys, so that any text can be one."""
    check_text("A series' name", name, MAX_SERIES_CHARACTERS)
    return hashlib.sha256(normal_form("NFC", name).encode()).hexdigest()[:32]


def as_name(text: str) -> str:
    name = clipped(text, PHRASE_AS_NAME_CHARACTERS).rstrip(".")
    return name[:1].upper() + name[1:] if name.partition(" ")[0].islower() else name


def packed(value: Any) -> bytes:
    is_model = isinstance(value, BaseModel)
    return zlib.compress(value.model_dump_json().encode() if is_model else orjson.dumps(value))


Small = Annotated[int, Field(ge=0, lt=2**31)]


class _Page(BaseModel, strict=True):
    key: list[str] = Field(fail_fast=True)
    id: list[str] = Field(fail_fast=True)
    batch: list[str] = Field(fail_fast=True)
    place: list[Small] = Field(fail_fast=True)
    fingerprint: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field(fail_fast=True)
    day: list[Annotated[int, Field(ge=0, le=date(9000, 1, 1).toordinal())]] = Field(fail_fast=True)
    topic: list[Small] = Field(fail_fast=True)
    closeness: list[Annotated[int, Field(ge=-100, le=100)]] = Field(fail_fast=True)
    text: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field(fail_fast=True)
    minute: list[Annotated[int, Field(ge=0, lt=MINUTES)]] = Field(fail_fast=True)
    voice: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field(fail_fast=True)
    values: dict[str, list[list[str] | None]]


class _Export(BaseModel):
    head: Head
    making: Making | None = None
    edits: Edits
    unread: dict[str, Unread] = {}
    tracked: Tracked = Tracked()
    verdicts: dict[str, Verdicts] = {}
    centres: list[str]
    sample: dict[str, str]
    tickets: list[Any]


def export_series(series: Series) -> bytes:
    document = {
        "format_version": FORMAT_VERSION,
        "head": series.head.model_dump(mode="json"),
        "making": series.making and series.making.model_dump(mode="json"),
        "unread": series.read("unread") or {},
        "edits": series.edits.model_dump(mode="json"),
        "tracked": series.tracked().model_dump(),
        "verdicts": series.read("verdicts") or {},
        "centres": series.read("centres") or [],
        "sample": series.read("sample") or {},
        "tickets": [orjson.Fragment(orjson.dumps(page)) for page in series.pages()],
    }
    return orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE)


def read_export(
    content: str | bytes, name: str | None, owner: str | None
) -> tuple[str, dict[str, bytes]]:
    """The series' name and its parts. `name` and `owner` replace its own."""
    try:
        document = orjson.loads(content)
        if isinstance(document, dict):
            check_format(document.get("format_version"), "The export")
            document["edits"] = todays_edits(document["edits"])
            batches = (batch for page in document["tickets"] for batch in page["batch"])
            document["head"] = todays_series_head(document["head"], batches)
        export = _Export.model_validate(document)
        export.tickets = list(map(todays_ledger_page, export.tickets))
        _check(export)
    except (ValueError, TypeError, KeyError) as error:
        problem = misfit(error) if isinstance(error, ValidationError) else f"{error}."
        raise InputError(
            f"This is not a whole series. {problem} Give what `jobmill topics export` wrote."
        ) from None
    export.head.name = name or export.head.name or ""
    export.making = export.making or Making.guessed(export.head.options)
    export.making.owner = owner or export.making.owner
    parts = export.model_dump(mode="json", exclude={"tickets"})
    parts |= {f"tickets:{number}": page for number, page in enumerate(export.tickets)}
    return export.head.name, {part: packed(value) for part, value in parts.items()}


def _check(export: _Export) -> None:
    head, merges = export.head, export.edits.merged_into
    check_format(head.format_version, "The series")
    head.dividing.clear()
    head.chosen.clear()
    head.checked_by = None
    vectors = [*export.centres, *export.sample.values(), *(t.draft for t in head.topics if t.draft)]
    vectors += [head.words.centre] if head.words and head.words.centre else []
    named = {*head.centres, *(number for topic in head.topics for number in topic.neighbours)}
    rows = [row for lesson in head.lessons.values() for row in lesson]
    for edit in export.edits.log:
        vectors += [*edit.seeds.values(), *(vector for _, vector in edit.parts)]
        named |= edit.topics | edit.seeds.keys() | {topic for topic, _ in edit.parts if topic}
        rows += edit.rows
    sizes = {len(base64.b64decode(text, validate=True)) for text in vectors}
    tickets = len({key for page in export.tickets for key in page["key"]})
    if (
        len(sizes) > 1
        or (len(export.centres), len(export.tickets)) != (len(head.centres), head.pages)
        or not named <= set(range(1, len(head.topics) + 1))
        or merges.keys() & set(merges.values())
        or not 0 <= head.drafts <= len(head.centres)
        or not all(0 <= topic.theme <= len(head.themes) for topic in head.topics)
        or not all(0 <= row < tickets for row in rows)
    ):
        raise ValueError("Its topics, centres and pages don't agree")
    for number, page in enumerate(map(_Page.model_validate, export.tickets), 1):
        columns = [*(getattr(page, name) for name in Entry._fields[:-1]), *page.values.values()]
        shown = (int(cell[0]) for cell in page.values.get(SHOWN_AS, ()) if cell)
        are_known = all(0 <= topic <= len(head.topics) for topic in (*page.topic, *shown))
        if len(set(map(len, columns))) != 1 or not are_known:
            raise ValueError(f"Page {number} of its tickets is damaged")
