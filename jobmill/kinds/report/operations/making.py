"""The operations that make a report, or say what it would take."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from itertools import islice
from typing import Annotated

from pydantic import Field, with_config

from jobmill.errors import (
    InputError,
    JobmillError,
)
from jobmill.files.dates import today
from jobmill.files.notices import quoted
from jobmill.files.tickets import ReadOptions, TicketRow
from jobmill.handlers.inputs import labelled
from jobmill.kinds.report import REPORT
from jobmill.kinds.report import series as stored
from jobmill.kinds.report.given_topics import TopicsSource, read_topics
from jobmill.kinds.report.intake import ReportInput
from jobmill.kinds.report.operations.handle import Series
from jobmill.kinds.report.operations.lookup import called, parts_of
from jobmill.kinds.report.operations.reports import ReportRun
from jobmill.kinds.report.periods import day_and_hour
from jobmill.kinds.report.report import PeriodFigures, ReportOptions
from jobmill.kinds.report.settings import ReportSettings, SeriesSettings
from jobmill.kinds.summarize.encoder import TicketLike
from jobmill.kinds.summarize.estimate import Estimate
from jobmill.kinds.summarize.fields import read_fields
from jobmill.kinds.summarize.operations import (
    First,
    Preview,
    SummarizeMany,
    TicketBody,
    listed_tickets,
)
from jobmill.producers.backend import Backend
from jobmill.producers.idempotency import Key
from jobmill.producers.inputs import Files, with_metadata_columns
from jobmill.producers.notifying import Channels, channel_names
from jobmill.producers.operation import Flag, Http
from jobmill.producers.pulls import Pull
from jobmill.producers.submitting import AsItIs, Inputs
from jobmill.schemas.values import dollars, plural
from jobmill.store import migrations
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec, encode_follow_ups

MAX_TOPIC_COUNT = 500
PHRASE_TOKENS = 10
"""Of the few words for a ticket's problem, which are embedded."""
_SCALED = "calls", "input_tokens", "output_tokens", "cost_usd", "most_cost_usd", "seconds"


@with_config(extra="allow", strict=True)
class ReportTicket(TicketBody, total=False):
    """It may have more keys, for `by` to name."""

    date: str | int | None


class MakeReport(ReportSettings, SummarizeMany):
    """Group tickets into topics, and say in three lines what has changed.

    It covers the latest period in the files, against earlier ones. FILE is anything that
    `summarize` reads. Running the same command again resumes it, and counts no ticket twice.
    """

    route = "POST /reports"
    location = "/reports/{id}"

    tickets: Annotated[Inputs[TicketLike], listed_tickets(ReportTicket)] = Field(
        kw_only=False, examples=[[{"text": "Late.", "date": "2026-03-16"}]]
    )
    series: Annotated[str | None, Flag("NAME")] = None
    """Remember the settings, topics and counts under this name."""
    change: bool = False
    """Go ahead although this rewrites the series, or reads its tickets again."""
    period_of: Annotated[date | str | None, Flag("DATE"), Http(str)] = None
    """Report on the period that holds this day, an hour such as 2026-03-16T09, or `yesterday`.
    Default: the latest."""
    notify: Annotated[
        Channels, Flag("CHANNEL|URL", repeats=True, envvar="JOBMILL_NOTIFY_URLS")
    ] = ()
    """Send the report to this channel of the workers', or this Apprise URL, once."""
    only_changes: bool = False
    """Tell only of a change that has begun, doubled or ended since it was last told. The command
    prints that in place of the report, and nothing if there is none."""
    topic_count: int | None = None
    """How many topics a series' first report is to find, up to 500. Default: the number that
    separates the tickets best, up to 200."""
    topics: Annotated[
        TopicsSource | None, AsItIs, Flag("FILE", repeats=False), Http(list[str] | dict[str, str])
    ] = None
    """Up to 200 topics of your own, in text, YAML or JSON: names, or names with descriptions in the
    customers' words."""
    redact: bool | None = None  # type: ignore[assignment]
    """Mask emails, phone, card and resident numbers. Default: as the series does, or else not."""
    include_notes: bool | None = None  # type: ignore[assignment]
    """Send private notes too. Default: as the series does, or else not."""

    @property
    def needs_real_redis(self) -> bool:
        return self.series is not None or super().needs_real_redis

    def check_repeatable(self, backend: Backend) -> None:
        super().check_repeatable(backend)
        if self.only_changes and self.series is None:
            raise InputError("--only-changes needs --series NAME, to remember what it has told.")

    def run(self, backend: Backend) -> ReportRun:
        if not (backend.settings.redis_url or REPORT.is_installed()):
            raise InputError(REPORT.how_to_install)
        with self.taking_in(backend, self._series(backend)) as found:
            if found.needs_consent and not self.change:
                raise InputError(self._refusal(backend, found))
            waits = backend.adapter.face == "command" and not backend.adapter.detaches
            found.options.notify = tuple(channel_names(backend, self.notify, is_awaited=waits))
            found.options.only_changes = self.only_changes
            own = found.summaries.spec
            if former := migrations.former_prompts(
                backend.store, own.asked(own.options), own.asked
            ):
                found.identify(former[0])
            spec = self._spec(backend, found)
            for rewrite in found.rewrites:
                backend.notify(rewrite)
            if found.needs_consent:
                backend.notify(self._cost(backend, found))
            sample = self.tickets.sample if isinstance(self.tickets, Files) else ""
            doing, most = f"Reporting on {plural(len(found), 'ticket')}", found.options.read
            if most == 0:
                backend.adapter.narrate(f"{doing}, and sending none of them to a model.")
            else:
                reading = f", reading at most {most:,}" if most else ""
                self.announce(backend, spec, doing + reading, sample)
            backend.completed(spec)  # What the workers can't do mustn't begin or change a series.
            _remember(backend, found)
            batch_id = self.send_batch(backend, spec, found.jobs(), self._key(backend, spec))
        run = ReportRun(backend, batch_id)
        # A repeated submission also restarts its report job, if that is paused or has failed.
        if (status := run.status()).state == "finished" and status.follow_up:
            job = run._job().status()
            if job.counts.failed:
                run._job().retry()
            if job.counts.failed or job.state == "paused":
                run.resume(budget=self.budget)
        return run

    @contextmanager
    def taking_in(
        self, backend: Backend, series: stored.Series, first: int | None = None
    ) -> Iterator[ReportInput]:
        """The tickets, read with the series' settings and held against its own."""
        if self.topic_count not in (None, *range(1, MAX_TOPIC_COUNT + 1)):
            raise InputError(f"The topic count must be from 1 to {MAX_TOPIC_COUNT}.")
        given = {name: getattr(self, name) for name in SeriesSettings.model_fields}
        given = {name: given[name] for name in given.keys() & self.model_fields_set}
        # So that one series can serve a weekly report and an hourly alert.
        own_unit = given.pop("period", None) if self.only_changes else None
        if "fields" in given:
            given["fields"] = read_fields(given["fields"] or None, backend.notify)
        options = ReportOptions(
            series=self.series,
            topic_count=self.topic_count,
            topics=tuple(read_topics(self.topics, backend.notify)),
        )
        asked = {"fresh": self.fresh, "budget": self.budget, "provider_batch": self.provider_batch}
        with ReportInput(series, given, options, **asked) as found:
            found.options.unit = own_unit or found.options.unit
            found.options.day, found.options.hour = self._moment(found.settings.timezone)
            found.has_slow_model = self._has_slow_model(backend, found.settings)
            if found.settings.read == 0 and "note" in self.write_back:
                raise InputError("--write-back note needs summaries, and --read 0 makes none.")
            self._authorize(backend, found)
            are_files = isinstance(self.tickets, Files)
            found.read(islice(self._rows(backend, found), first), backend.notify, are_files)
            self._authorize(backend, found)
            yield found

    def estimate_of(
        self, backend: Backend, found: ReportInput, into: Preview, *, in_full: bool = False
    ) -> None:
        as_made = self.model_copy(update={"model": found.settings.model})
        as_made.estimate(backend, found.summaries, found.tickets_to_read(in_full=in_full), into)
        head = found.series.head
        model = (
            head.embedding_model if head.centres or head.pages else backend.settings.embedding_model
        )
        if model and into.estimate:
            into.estimate.add_embeddings(model, PHRASE_TOKENS, backend.settings)

    def _has_slow_model(self, backend: Backend, settings: SeriesSettings) -> bool:
        has_chosen = backend.settings.provider or backend.settings.model_name or settings.model
        needs_one = settings.fields or settings.prompt or "note" in self.write_back
        return backend.runs_local_model and not (has_chosen or needs_one or self.provider_batch)

    def _series(self, backend: Backend) -> stored.Series:
        return stored.Series(None if self.series is None else parts_of(backend, self.series))

    def _moment(self, timezone: str | None) -> tuple[date | None, int | None]:
        if self.period_of == "yesterday":
            return today(timezone) - timedelta(1), None
        try:
            return day_and_hour(self.period_of) if self.period_of else (None, None)
        except ValueError:
            raise InputError(
                "--period-of takes a day, such as 2026-03-16, or yesterday. An hour is written as "
                "2026-03-16T09."
            ) from None

    def _rows(self, backend: Backend, found: ReportInput) -> Iterator[TicketRow]:
        settings = found.settings
        if isinstance(self.tickets, Pull):
            self.tickets.starts_over = not found.series.head.pages
            self.tickets.needs_model = not (found.has_slow_model or settings.read == 0)
            how = {"counts": True, "keeps_place": self.series is not None}
            # An alert may run at the same time as its series' report, so it reads by itself.
            reader = f"{self.series}\n{found.options.unit}" if self.only_changes else self.series
            self.plan_the_pull(backend, found.summaries, reader, **how)
        if isinstance(self.tickets, Files):
            read = self.tickets.rows(backend, settings, keep_first=True)
            yield from with_metadata_columns(read, settings.metadata_columns)
            return
        if of_files := self.model_fields_set & ReadOptions.model_fields.keys():
            raise InputError(f"{min(of_files)} is for reading files. Give a file, or drop it.")
        for given in self.tickets:  # type: ignore[union-attr]
            # A mapping's other keys, and those of its metadata, are its columns.
            ticket = found.summaries.read(given, lambda notice: None)
            pairs = given.items() if isinstance(given, Mapping) else ()
            columns = {str(k): v for k, v in pairs if k not in ("text", "messages", "metadata")}
            if kept := {k: columns[k] for k in settings.metadata_columns if k in columns}:
                labelled(ticket, {"metadata": kept | (ticket.metadata or {})})
            yield ticket, (ticket.metadata or {}) | columns

    def _authorize(self, backend: Backend, found: ReportInput) -> None:
        series = found.series
        if series.making and (found.rewrites or series.new_topics(found.options.topics)):
            backend.caller.require_owner(series.making.owner, called(self.series))

    def _refusal(self, backend: Backend, found: ReportInput) -> str:
        way = "pass --change" if backend.adapter.face == "command" else "set `change`"
        return (
            f"This would rewrite the series {quoted([self.series or ''])}, so nothing was "
            f"submitted. {' '.join(found.rewrites)} {self._cost(backend, found)} To go ahead, "
            f"{way}. To leave the series as it is, use another name."
        )

    def _cost(self, backend: Backend, found: ReportInput) -> str:
        self.estimate_of(backend, found, preview := Preview())
        assert preview.estimate
        calls, cost = plural(preview.estimate.calls, "call"), preview.estimate.cost_usd
        return f"This input takes {calls}{f', about {dollars(cost)}' if cost else ''}."

    def _spec(self, backend: Backend, found: ReportInput) -> BatchSpec:
        """The report job follows the summaries, and the caller's `then` and `link` follow that."""
        most = found.options.read
        summaries = replace(
            found.summaries.spec, name=self.name, needs_model=most != 0, skips=most is not None
        )
        if isinstance(self.tickets, Files):
            summaries = self.tickets.described(summaries)
        summaries = self.spec_for(backend, summaries)
        job = BatchSpec(
            kind=REPORT.name,
            options=found.options.model_dump_json(),
            name=self.series or "",
            needs_model=most != 0,
            follow_ups=summaries.follow_ups,
        )
        backend.check_offered(job)
        return replace(summaries, model=found.settings.model, follow_ups=encode_follow_ups(job))

    def _key(self, backend: Backend, spec: BatchSpec) -> Key | None:
        """Which jobs have text depends on the series, so the report's options stand for them."""
        if not (key := self.batch_key(backend, spec, "", fresh=self.fresh)):
            return None
        key = replace(key, covers_inputs=True)
        identity = key.identity(backend.store, spec)
        earlier = None if self.key else batches.find_by_identity(backend.store, identity)
        if earlier and (job_id := batches.read_batch(backend.store, earlier).follow_up_id):
            # A series may have changed since its report was made.
            counts = batches.read_batch(backend.store, job_id).counts
            if counts.cancelled or (counts.succeeded and self.series):
                return replace(key, reuse="never")
        return key


class ReportPreview(Preview):
    period: PeriodFigures | None = Field(default=None, description="What the report would cover.")
    known: int = Field(default=0, description="Tickets that the series has, and that cost nothing.")
    changed: list[str] = Field(default=[], description="The series' settings that would change.")
    moved: int = Field(default=0, description="Its tickets that would move to another day.")
    reread: int = Field(default=0, description="Its tickets that would be read again.")
    rewrites: list[str] = Field(default=[], description="The same in words.")
    needs_change: bool = Field(default=False, description="Whether it is refused without `change`.")
    read: int | None = Field(default=None, description="The most that the model would read.")
    full_reading: Estimate | None = Field(default=None, description="If it read all instead.")
    more_calls: bool = Field(
        default=False, description="Whether a few calls for names and wording come on top."
    )


class PreviewReport(MakeReport):
    """How these tickets would be read, and what their report would take. It makes no call."""

    route = "POST /report-previews"
    location = None  # type: ignore[assignment]
    keys_requests = False

    first: First = None

    def run(self, backend: Backend) -> ReportPreview:  # type: ignore[override]
        with self.previewing(backend, preview := ReportPreview()) as quiet:
            series = self._series(backend) if backend.has_data() else stored.Series(None)
            with self.taking_in(quiet, series, self.first) as found:
                preview.period = found.period.dates if found.period else None
                preview.known, preview.moved = found.known, found.moved
                preview.reread = found.doubted or found.reread
                preview.changed = [change.name for change in found.changes]
                preview.rewrites, preview.needs_change = found.rewrites, found.needs_consent
                self.estimate_of(backend, found, preview)
                if found.options.read is not None:
                    self.estimate_of(backend, found, whole := Preview(), in_full=True)
                    preview.read, preview.full_reading = found.options.read, whole.estimate
                    _limit(preview)
                preview.more_calls = found.options.read != 0
                if preview.more_calls and not self.only_changes:
                    preview.notices += series.tracked().notices()
        return preview

    def reply(self, backend: Backend, result: ReportPreview) -> ReportPreview:  # type: ignore[override]
        return result


def _limit(preview: ReportPreview) -> None:
    """A source's estimate is scaled up from a few tickets, to more than may be read."""
    own, whole, most = preview.estimate, preview.full_reading, preview.read
    assert own and whole and most is not None
    for name in _SCALED if own.tickets > most else ():
        if figure := getattr(own, name):
            setattr(own, name, type(figure)(figure * most / own.tickets))
    own.tickets = whole.tickets


def _remember(backend: Backend, found: ReportInput) -> None:
    """Before any ticket is read, so that an input which comes meanwhile gets the same settings."""
    if (name := found.options.series) is None or found.making == found.series.making:
        return
    parts, making = parts_of(backend, name), found.making
    if found.series.exists:
        is_stored = parts.swap("making", found.series.stored_making, stored.packed(making))
    else:
        making.owner = backend.caller.name
        new = {"head": stored.packed(stored.Head(name=name)), "making": stored.packed(making)}
        is_stored = parts.replace(new, if_there=False)
    if not is_stored and Series(backend, name).settings().settings != making.settings:
        raise JobmillError(f"{called(name)} has got other settings meanwhile. Try again.")
