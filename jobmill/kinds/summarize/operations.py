"""The operations that summarize tickets, or say what that would take."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import lru_cache, partial
from itertools import islice
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    WrapSerializer,
    WrapValidator,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from jobmill.errors import InputError
from jobmill.files.decoding import read_text
from jobmill.files.layout import FileLayout
from jobmill.files.limits import MAX_ID_CHARACTERS
from jobmill.files.tickets import ReadOptions
from jobmill.files.values import plain
from jobmill.kinds.summarize.encoder import TicketEncoder, TicketLike
from jobmill.kinds.summarize.estimate import Estimate, estimate, likely_model
from jobmill.kinds.summarize.fields import FieldsSource, read_fields
from jobmill.llm.endpoint import HUGGING_FACE_URL, OPENAI_URL, resolve_endpoint, server_id
from jobmill.producers.backend import Backend, Notify
from jobmill.producers.batches import Budget
from jobmill.producers.calls import call, later
from jobmill.producers.handles import AsyncBatch, AsyncJob, Batch, Job
from jobmill.producers.idempotency import digest
from jobmill.producers.inputs import Files
from jobmill.producers.operation import Flag, Http, Operation
from jobmill.producers.pulls import SAMPLE, Pull
from jobmill.producers.submitting import (
    AsItIs,
    Fresh,
    Inputs,
    SubmitOne,
    SubmitRows,
    listed_inputs,
)
from jobmill.schemas.sources import ADDRESS, Feed, WriteBack, is_source
from jobmill.schemas.tickets import MAX_TICKET_CHARACTERS, Ticket
from jobmill.store import fleet
from jobmill.store.jobs.records import find_cached

MAX_PROMPT_CHARACTERS = 1_000_000
EXAMPLE_CHARACTERS = 80

_ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
_encoder = lru_cache(maxsize=32)(TicketEncoder)


def read_prompt(path: str | os.PathLike[str], notify: Notify) -> str:
    return read_text(os.fspath(path), MAX_PROMPT_CHARACTERS, None, notify)[1]


Language = Annotated[str | None, Flag("LANGUAGE", "--lang")]
Prompt = Annotated[str | None, Flag("FILE", read=read_prompt)]
Fields = Annotated[
    FieldsSource | None,
    AsItIs,
    Flag("FILE|triage"),
    Http(Literal["triage"] | dict[str, Any]),
    Field(description="Typed values to get with each summary: `triage`, or your own."),
]


@with_config(extra="allow")
class ChatMessage(TypedDict, total=False):
    """As OpenAI, Anthropic or Gemini write it, with any calls of tools and their results."""

    role: str
    content: str | list[Any] | None


class _TicketContent(TypedDict, total=False):
    id: Annotated[str, Field(max_length=MAX_ID_CHARACTERS)] | int | None
    text: Annotated[str | None, Field(max_length=MAX_TICKET_CHARACTERS)]
    messages: Annotated[list[ChatMessage], Field(fail_fast=True)] | None


@with_config(extra="forbid", strict=True)
class TicketBody(_TicketContent, total=False):
    """A text or a conversation. One whose text is empty or null is skipped."""

    metadata: dict[str, Any] | None


def listed_tickets(ticket: Any) -> Http:
    """Over HTTP, a list of these objects or of texts, a source's address, or a form's files."""
    from_text = BeforeValidator(
        lambda given: {"text": given} if isinstance(given, str) else given,
        json_schema_input_type=ticket | str,
    )
    listed = listed_inputs(Annotated[ticket, from_text])
    or_a_source = WrapValidator(
        lambda given, check: given if is_source(given) else check(given),
        json_schema_input_type=listed.type | Annotated[str, Field(pattern=ADDRESS)],
    )
    as_it_came = WrapSerializer(lambda given, dump: given if is_source(given) else dump(given))
    return replace(listed, type=Annotated[listed.type, or_a_source, as_it_came])


class Column(BaseModel):
    name: str
    example: str
    is_id: bool
    is_text: bool


class Preview(BaseModel):
    columns: list[Column] = Field(default=[], description="Those of the first file.")
    notices: list[str] = []
    problem: str | None = Field(
        default=None, description="Why the file can't be submitted in this way."
    )
    estimate: Estimate | None = None
    providers: list[str] = Field(
        default=[], description="Who would see the text. Empty with no worker."
    )


class _SummaryOptions(Operation):
    language: Language = None
    """Of the summaries, such as ko or Korean. Default: each ticket's own. For the local model,
    jobmill guesses that, so name any but the larger languages."""
    prompt: Prompt = None
    """Your own instructions, of up to 50,000 characters. They are sent as they are written."""
    fields: Fields = None
    redact: bool = False
    """Mask emails, phone, card and resident numbers before anything is stored."""


class Summarize(_SummaryOptions, SubmitOne):
    """Summarize one ticket or conversation."""

    route = "POST /summaries"

    ticket: Annotated[TicketLike, AsItIs, Http(_TicketContent, spread=True)] = Field(
        kw_only=False, examples=[{"text": "My parcel is late."}]
    )
    fresh: Fresh = False
    budget: Budget = None

    def run(self, backend: Backend) -> Job:
        asked = self.language, self.prompt, self.redact, self.fresh, self.budget
        encoder = _encoder(*asked, fields=read_fields(self.fields, backend.notify))
        return self.submit(backend, encoder, self.ticket, "")


class SummarizeMany(ReadOptions, _SummaryOptions, SubmitRows):
    """Summarize tickets or conversations in at most three lines each.

    FILE is CSV, TSV, xlsx, Parquet, JSON, mail or text, maybe gzipped, or a folder of those, or -
    for standard input. Running the same command again resumes its batch. In place of files, a
    source such as zendesk://SUBDOMAIN gives the tickets that have changed since the last run.
    """

    route = "POST /summary-batches"

    tickets: Annotated[Inputs[TicketLike], listed_tickets(TicketBody)] = Field(
        kw_only=False, examples=[[{"id": "7", "text": "My parcel is late."}]]
    )
    provider_batch: bool = False
    """Use OpenAI's Batch API, which answers within a day at half the price."""

    since: Annotated[date | str | None, Flag("DATE"), Http(str)] = None
    """The day, in UTC, from which a source is first read. A report takes only the tickets that were
    also opened since then, so that its first weeks are whole. Default: 30 days ago."""
    write_back: Annotated[tuple[WriteBack, ...], Flag("note|tags"), _ONE_OR_MORE] = ()
    """Add the summary to a source's ticket as a private note, or the topic and fields as tags."""

    @model_validator(mode="after")
    def _find_the_source(self) -> Self:
        named = self.tickets.sources if isinstance(self.tickets, Files) else []
        if any(map(is_source, named)):
            if named[1:]:
                raise InputError("Give one source, and no file beside it.")
            self.tickets = Pull(str(named[0]))
        elif self.since or self.write_back:
            raise InputError("--since and --write-back are for a source, such as zendesk://acme.")
        try:
            self.since = date.fromisoformat(str(self.since)[:10]) if self.since else None
        except ValueError:
            raise InputError("--since takes a day, such as 2026-03-16.") from None
        return self

    @property
    def needs_real_redis(self) -> bool:
        return self.provider_batch or isinstance(self.tickets, Pull)

    def plan_the_pull(
        self, backend: Backend, encoder: TicketEncoder, series: str | None = None, **more: Any
    ) -> None:
        """If the tickets are a source's. Runs that ask for the same share their place in it."""
        if not isinstance(pull := self.tickets, Pull):
            return
        tagged = [it.name for it in encoder.fields if it.type in ("choice", "choices", "boolean")]
        if "tags" in self.write_back and not (tagged or more):
            raise InputError("--write-back tags needs --fields with a choice, or else a report.")
        asked = encoder.spec.asked(encoder.spec.options)
        pull.starts_over |= self.fresh
        pull.plan = Feed(
            address=pull.plan.address,
            since=self.since,
            redact=encoder.redact,
            writes=sorted(set(self.write_back)),
            tag_fields=tagged,
            purpose=digest(repr((asked, self.model, series, backend.caller.name))),
            sample=SAMPLE if self.location is None else None,
            **more,
        )

    def encoder(self, backend: Backend) -> TicketEncoder:
        asked = self.language, self.prompt, self.redact, self.fresh, self.budget
        return TicketEncoder(*asked, self.provider_batch, read_fields(self.fields, backend.notify))

    def run(self, backend: Backend) -> Batch:
        self.plan_the_pull(backend, encoder := self.encoder(backend))
        return self.submit(backend, encoder, self.tickets, "tickets", "Summarizing ticket")

    @contextmanager
    def previewing(self, backend: Backend, preview: Preview) -> Iterator[Backend]:
        """Gathers notices and the problem, since a file that has one has columns to choose from."""
        quiet = backend.acting_for(backend.caller, backend.adapter)
        quiet.notify = preview.notices.append
        try:
            yield quiet
        except InputError as error:
            preview.problem = str(error)
        if isinstance(self.tickets, Files) and self.tickets.layouts:
            preview.columns = _columns(self.tickets.layouts[0])

    def estimate(
        self, backend: Backend, encoder: TicketEncoder, tickets: Iterable[Ticket], into: Preview
    ) -> None:
        """With the workers' model, price and cache, as far as those are in reach."""
        scale = 1.0
        if isinstance(pull := self.tickets, Pull) and pull.plan.sample:
            tickets, scale = list(tickets), pull.scale
        settings, spec = backend.settings, replace(encoder.spec, model=self.model)
        settings = settings.model_copy(update={"model_name": self.model or settings.model_name})
        if not backend.has_data():
            into.estimate = estimate(tickets, encoder, settings)
            return
        is_router = settings.provider == "huggingface"
        url = HUGGING_FACE_URL if is_router else settings.openai_base_url or OPENAI_URL
        provider = server_id(url)
        if not backend.is_embedded:
            settings.model_name = model = backend.model_for(spec)
            provider = next(iter(backend.provider_ids(spec)), provider)
            workers = fleet.live_workers(backend.store, spec.kind)
            price = next((worker.price for worker in workers if worker.model == model), None)
            if price and settings.price_input is None:
                settings.price_input, settings.price_output = price
        if not backend.is_embedded or backend.adapter.face == "http":  # A dry run needs no key.
            into.providers = backend.providers_for(spec)
        model, is_local, _ = likely_model(encoder, settings)
        provider = resolve_endpoint(settings).id if is_local else provider
        cached = partial(find_cached, backend.store, provider, spec.kind, model)
        into.estimate = estimate(tickets, encoder, settings, cached, scale)
        if backend.adapter.face == "http":
            backend.completed(self.spec_for(backend, encoder.spec))


First = Annotated[
    int | None,
    Field(ge=1, lt=2**40, description="Read only this many tickets."),
    Http(in_query=True),
]


class PreviewSummaries(SummarizeMany):
    """How these tickets would be read, and what summarizing them would take. It makes no call."""

    route = "POST /summary-previews"
    location = None
    keys_requests = False

    first: First = None

    def run(self, backend: Backend) -> Preview:  # type: ignore[override]
        with self.previewing(backend, preview := Preview()) as quiet:
            self.plan_the_pull(backend, encoder := self.encoder(quiet))
            rows = islice(self.rows(quiet, encoder, self.tickets, "tickets"), self.first)
            self.estimate(backend, encoder, (ticket for ticket, _ in rows), preview)
        return preview

    def reply(self, backend: Backend, result: Preview) -> Preview:  # type: ignore[override]
        return result


class Calls:
    summarize = call(Summarize)
    summarize_many = call(SummarizeMany)
    preview_summaries = call(PreviewSummaries)


class AsyncCalls:
    summarize = later(Calls.summarize, AsyncJob)
    summarize_many = later(Calls.summarize_many, AsyncBatch)
    preview_summaries = later(Calls.preview_summaries)


def _columns(file: FileLayout) -> list[Column]:
    texts = {field.name for field in file.layout.fields} if file.has_chosen else set()
    return [
        Column(
            name=name,
            example=next(filter(None, map(plain, values)), "")[:EXAMPLE_CHARACTERS],
            is_id=name == file.layout.id_column,
            is_text=name in texts,
        )
        for name, values in file.columns.items()
    ]
