"""Taking in a report's tickets: their days, which of them the series has, and the jobs to run."""

import hashlib
import marshal
import math
import os
import re
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Self

import orjson

from jobmill.errors import InputError
from jobmill.files.date_column import SAMPLE_ROWS, DateColumn, Days, cell, column_named
from jobmill.files.dates import DateOrder, today
from jobmill.files.notices import quoted
from jobmill.files.tickets import TicketRow
from jobmill.handlers.inputs import cache_digest, options_digest
from jobmill.kinds.report.customers import NO_COLUMN, CustomerColumn
from jobmill.kinds.report.excerpts import excerpt
from jobmill.kinds.report.ledger import CLASSIFIED, EXCERPT, PLACED, Entry, Mark
from jobmill.kinds.report.matching import Export, Matching, Rows, digest
from jobmill.kinds.report.periods import FIRST_DATE, MINUTES, UNDATED, Calendar, Period
from jobmill.kinds.report.report import ReportOptions
from jobmill.kinds.report.series import Series
from jobmill.kinds.report.settings import READ_AGAIN, Change, Making
from jobmill.kinds.summarize.encoder import TicketEncoder
from jobmill.kinds.summarize.estimate import LOCAL_CALL_SECONDS
from jobmill.schemas.text import normal_form, whole_characters
from jobmill.schemas.tickets import Ticket
from jobmill.schemas.values import clipped
from jobmill.store.jobs.batches import decode_input, encode_input

VALUE_CHARACTERS = 100
MOST_MISTYPED = 0.02
"""If more of the tickets than this are from the future, their dates are taken as meant."""
CHOSEN_LATER, MOST_LATER = 0.25, 5000
"""Of `--read`, what is kept for the tickets that turn out to be new or doubtful."""
LONGEST_WAIT_SECONDS = 300

_NO_TEXT = b'{"text":""}'
_UPDATED = re.compile(r"updated|modified|last.?(update|activity)|수정 ?(일|시|날)|업데이트", re.I)

Notify = Callable[[str], None]


class ReportInput:
    """All of a report's tickets, held on disk: dates and ids can be read only as a whole."""

    def __init__(
        self, series: Series, given: Mapping[str, Any], options: ReportOptions, **asked: Any
    ) -> None:
        """`given` has the settings that the caller named, and `asked` more for the summaries."""
        self.series = series
        self.making, changes = (series.making or Making()).given(given)
        self.changes: list[Change] = changes if series.making else []
        self.settings = settings = self.making.settings
        self.options = settings.applied_to(options)
        if settings.read == 0 and (given.get("fields") or given.get("prompt")):
            raise InputError("--fields and --prompt need a model. Drop them, or --read 0.")
        shared = {"language": settings.language, "prompt": settings.prompt, **asked}
        self.summaries = TicketEncoder(
            **shared, redact=settings.redact, fields=settings.fields, problem_phrase=True
        )
        # If it isn't known whether the series masks, it does, but pays for no ticket again.
        self._unmasked = TicketEncoder() if "redact" in self.making.unknown else None
        self._inherited = set(dict(settings)) - given.keys()
        self._asked = digest(
            orjson.dumps([settings.language, settings.prompt, *map(dict, settings.fields)])
        )
        self._spool = tempfile.TemporaryFile(buffering=1 << 20)  # noqa: SIM115
        self._ends = array("q", [0])
        self._rows = Rows(self._text, self._fingerprints)
        self._minutes, self._voices = array("h"), array("q")
        self._has_customers = False
        self._is_known = bytearray()
        self._moving: set[int] = set()
        self._passed_over: set[int] = set()
        self._priced: list[int] | None = None
        self.known = self.reread = self.doubted = self._owed = 0
        self.has_slow_model = False
        """There is no key, and nothing has been asked for that only a model can give."""
        self.period: Period | None = None
        """What the report will cover. None for an input without dates."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def __len__(self) -> int:
        return len(self._rows.ids)

    def read(self, rows: Iterable[TicketRow], notify: Notify, are_files: bool = True) -> None:
        inherited = self.series.making and self.settings.as_flags(self._inherited)
        if inherited:
            notify(f"The series is made with {inherited}.")
        try:
            self._read(iter(rows), notify, are_files)
        except InputError as error:
            if not inherited:
                raise
            raise InputError(f"{error} The series is made with {inherited}.") from None
        self.identify(self.summaries.spec.asked(self.summaries.spec.options))
        self.options.read = self._most_to_read()
        self._compare()
        self._choose_the_sample()
        self._choose_the_period()
        for notice in self._notices():
            notify(notice)

    def identify(self, prompt: str) -> None:
        """Make the digest by which this input is known again, as the jobs of this prompt."""
        content, start = hashlib.sha256(), options_digest(prompt)
        for row, original in enumerate(self._rows.originals):
            encoded, _, stamp, _, has_id, values = self._load(row)
            known, cached, body = encoded.split(b"\n", 2)
            job = b"\n".join([known, cached and cache_digest(start + body), body])
            facts = job, None if has_id else original.to_bytes(8), stamp, values
            content.update(marshal.dumps(facts, 2))
        content.update(self._rows.days.tobytes())
        # A series takes its customers anew with each input.
        if self._has_customers and not self.options.series:
            content.update(self._voices.tobytes())
        self.options.input_digest = content.hexdigest()[:32]

    @property
    def moved(self) -> int:
        return len(self._moving)

    @property
    def rewrites(self) -> list[str]:
        """What it would do to the series, beyond adding tickets and following their edits."""
        said = [str(change) for change in self.changes]
        if self.moved:
            said.append(f"Tickets that move to another day: {self.moved:,}.")
        if self.doubted:
            said.append(
                f"Rows that replace a ticket with their id and another text: {self.doubted:,}. If "
                "they are other tickets, remove the column of ids. If they are the same, the "
                "series may have been made with another --prompt, --fields or --text-column."
            )
        elif self.reread:
            said.append(f"Tickets that are read again: {self.reread:,}.")
        if self._owed:
            said.append(f"Known tickets that the model may now read: {self._owed:,}.")
        if self._begins_again:
            lost = " Corrections and given topics are lost." * self.series.is_corrected
            said.append(f"The topics are found again, from the model's reading.{lost}")
        return said

    @property
    def needs_consent(self) -> bool:
        """Naming a setting is enough where no figure changes and no ticket is paid for again."""
        unknown = self.series.making.unknown if self.series.making else ()
        has_effect = any(change.effect for change in self.changes if change.name not in unknown)
        rewrites = has_effect or self.moved or self.reread or self.doubted
        reads_more = self._owed and any(type(change.old) is int for change in self.changes)
        loses_edits = self._begins_again and self.series.is_corrected
        return bool((rewrites or reads_more or loses_edits) and self.series.head.pages)

    @property
    def _begins_again(self) -> bool:
        return bool(self.series.head.words) and self.options.read != 0

    def jobs(self) -> Iterator[bytes]:
        rows, matching, ledger = self._rows, self._matching, self.series.ledger
        in_series = self.options.series is not None
        for export, row in ((one, number) for one in rows.exports for number in one.rows):
            key, (encoded, *_, by) = matching.keys[row], self._load(row)
            known, body, cached = decode_input(encoded)
            mark = Mark(
                key,
                self._fingerprint(key, body),
                rows.days[row],
                by,
                rows.texts[row],
                self._minutes[row],
                export.made * in_series,
                is_known=bool(self._is_known[row]),
                is_repeat=matching.latest[key] != row or row in matching.outdated,
                is_new=in_series and key not in ledger,
                numbers_rows=in_series and export.numbers_rows,
                moves=row in self._moving,
                voice=self._voices[row],
                is_passed_over=row in self._passed_over,
            )
            known |= mark.record_fields(known["id"])
            if mark.is_known or mark.is_repeat:
                body, cached = _NO_TEXT, ""
            elif self.options.read is not None and rows.texts[row]:
                known[EXCERPT] = excerpt(orjson.loads(body)["text"])
            if mark.is_passed_over or (body is _NO_TEXT and self.options.read is not None):
                # Its text is sent only for its hash, by which an erasure knows it again.
                known = {"skip": True} | known
            yield encode_input(known, body, cached.encode())

    def tickets_to_read(self, *, in_full: bool = False) -> Iterator[Ticket]:
        """Which the classifier will doubt isn't known yet, so others stand for those."""
        for row in self._unknown() if in_full or self._priced is None else self._priced:
            yield Ticket(**orjson.loads(decode_input(self._load(row)[0])[1]))

    def _unknown(self) -> list[int]:
        rows = sorted(set(self._matching.latest.values()) - self._matching.outdated)
        return [row for row in rows if not self._is_known[row]]

    def _most_to_read(self) -> int | None:
        """Without a key, a series that no model has read does without one rather than take long."""
        asked, head = self.settings.read, self.series.head
        is_long = not head.pages and len(self) * LOCAL_CALL_SECONDS > LONGEST_WAIT_SECONDS
        if asked is None and self.has_slow_model and (head.words or is_long):
            return 0
        return None if asked == "all" else asked

    def _is_owed_a_reading(self, entry: Entry) -> bool:
        """Whether a ticket that was counted without a summary may get one now."""
        most, placed = self.options.read, entry.values.get(PLACED)
        if most == 0 or self.series.head.words:
            return most != 0
        is_changed = any(change.name == "read" for change in self.changes)
        return placed is not None if most is None else placed == CLASSIFIED and is_changed

    def _choose_the_sample(self) -> None:
        """Every day gets its share. Within a day a hash decides, so that a repeat has the same."""
        days, texts, most = self._rows.days, self._rows.texts, self.options.read
        unknown = [] if most is None else list(filter(texts.__getitem__, self._unknown()))
        if most is None or len(unknown) <= most:
            return
        keys = self._matching.keys
        unknown.sort(key=lambda row: (days[row], digest(f"{keys[row]} {texts[row]}".encode())))

        def spread(count: int) -> list[int]:
            return [unknown[(2 * n + 1) * len(unknown) // (2 * count)] for n in range(count)]

        # The Batch API would take another day for the tickets that are chosen later.
        later = 0 if self.summaries.provider_batch else min(int(most * CHOSEN_LATER), MOST_LATER)
        self._passed_over, self._priced = set(unknown) - set(spread(most - later)), spread(most)

    def _read(self, tickets: Iterator[TicketRow], notify: Notify, are_files: bool) -> None:
        if not (first := list(islice(tickets, SAMPLE_ROWS))):
            raise InputError("There are no tickets to report on.")
        sample, named = [columns for _, columns in first], self.settings.date_column
        if named and not are_files and "date_column" in self._inherited:
            named = column_named(named, [name for columns in sample for name in columns])
        told = notify if are_files else lambda notice: None
        column = DateColumn(sample, named, told)
        named = self.settings.customer_column
        if named and named != NO_COLUMN and not are_files and "customer_column" in self._inherited:
            named = (
                column_named(named, [name for columns in sample for name in columns]) or NO_COLUMN
            )
        customers = CustomerColumn(sample, named, self.options.series, told)
        self._has_customers = bool(customers.name)
        by, rows = _ByColumns(self.settings.by), self._rows
        for row, (ticket, columns) in enumerate(chain(first, tickets)):
            encoded = self.summaries.encode(ticket, row + 1)
            plain = decode_input(self._unmasked.encode(ticket, 1))[1] if self._unmasked else None
            updated = cell(columns.get(_updated_column(tuple(columns))))
            stamp, values = column.stamp(columns), by.values(columns)
            has_id = ticket.id is not None
            stored = marshal.dumps((encoded, plain, stamp, updated, has_id, values), 2)
            self._ends.append(self._ends[-1] + self._spool.write(stored))
            self._voices.append(customers.voice(columns, ticket.text))
            self._note(ticket, decode_input(encoded)[1])
        self._spool.flush()
        if by.missing and "by" not in self._inherited:
            raise InputError(
                f"There is no column {quoted(sorted(by.missing))} for --by. "
                f"The columns are: {quoted(by.names) or 'none'}."
            )
        if by.missing:
            notify(f"These tickets have no {quoted(sorted(by.missing))} to be counted by.")
        try:
            self._date(self.settings.date_order)
        except InputError:
            if self.settings.date_order or not self.making.seen_date_order:
                raise
            self._date(self.making.seen_date_order)
        if max(rows.days) == UNDATED and (column.name or self.options.day):
            where = f"The column {quoted([column.name])}" if column.name else "The input"
            raise InputError(f"{where} has no dates. Name one that has with --date-column.")
        if self.options.unit == "hour" and not any(self._minutes) and len(self) > 1:
            raise InputError(
                "These tickets have no times of day, which --period hour needs. Name a column that "
                "has them with --date-column, or use --period day."
            )

    def _note(self, ticket: Ticket, body: bytes) -> None:
        rows, row, id_ = self._rows, len(self), ticket.id
        if id_ and id_.endswith(".0") and id_[:-2].isdecimal():  # As pandas saves one with a gap.
            id_ = id_[:-2]
        last, is_first = rows.exports[-1] if row else None, id_ in ("0", "1")
        if last and last.numbers_rows and id_ == str(int(rows.ids[-1] or 0) + 1):
            is_first = False
        elif last and last.name == ticket.source:
            is_first = is_first and last.numbers_rows and len(last.rows) > 1
            last.numbers_rows = is_first
        if not last or last.name != ticket.source or is_first:
            rows.exports.append(Export(ticket.source, range(row, row + 1), id_ in ("0", "1")))
        else:
            last.rows = range(last.rows.start, row + 1)
        has_text = ticket.text and not (ticket.problem or ticket.text.isspace())
        rows.ids.append(id_)
        rows.texts.append(int.from_bytes(digest(body)[:5]) if has_text else 0)
        rows.originals.append(int.from_bytes(digest(ticket.text.encode(errors="replace"))))

    def _date(self, order: DateOrder | None) -> None:
        settings, rows = self.settings, self._rows
        opened = Days(settings.timezone, order, settings.date_language)
        try:
            for row in filter(rows.texts.__getitem__, range(len(self))):
                opened.study(self._load(row)[2])
        except InputError as error:
            raise InputError(f"{self._place_of(row)}: {error}") from None
        updates = Days(settings.timezone, order or opened.order, settings.date_language)
        future = (today(settings.timezone).toordinal() + 2) * MINUTES
        times = array("q")
        for export in rows.exports:
            for row in export.rows:
                _, _, stamp, updated, *_ = self._load(row)
                try:
                    time = _minute(opened.moment(stamp))
                except InputError as error:
                    if rows.texts[row]:
                        raise InputError(f"{self._place_of(row)}: {error}") from None
                    time = 0  # A row whose cells have shifted fails alone.
                times.append(time)
                if updated:
                    with suppress(InputError):  # It only helps to tell the later of two exports.
                        updates.study(updated)
                        time = max(time, changed := _minute(updates.moment(updated)))
                        export.has_updates |= changed > 0
                export.made = max(export.made, time * (time < future))
        # One mistyped year mustn't become the period to report on.
        are_mistyped = sum(time >= future for time in times) <= MOST_MISTYPED * len(self)
        for time in times:
            day, minute = divmod(0 if are_mistyped and time >= future else time, MINUTES)
            rows.days.append(day)
            self._minutes.append(minute)
        self.making.seen_date_order = self.making.seen_date_order or opened.order

    def _place_of(self, row: int) -> str:
        export = next(export for export in self._rows.exports if row in export.rows)
        id_, number = self._rows.ids[row], row - export.rows.start + 1
        return f"{export.name or 'The input'}, ticket {quoted([id_]) if id_ else number}"

    def _compare(self) -> None:
        """Find the tickets that needn't be read, and what would become of those that it has."""
        rows, ledger, changed = self._rows, self.series.ledger, {c.name for c in self.changes}
        if max(rows.days) == UNDATED and max(ledger.columns["day"], default=0) >= FIRST_DATE:
            raise InputError(
                "The series has dates, and these tickets have none. Name their column with "
                "--date-column, or use another series."
            )
        self._matching = matching = Matching(rows, ledger, self.series.head.made, changed)
        if self.summaries.fresh:
            matching.outdated.clear()
        self._is_known, shared = bytearray(len(self)), 0
        for key, row in matching.latest.items() if len(ledger) else ():
            if row not in matching.outdated and (entry := ledger.get(key)):
                is_known = entry.fingerprint in self._fingerprints(row, key)
                self._owed += (is_owed := is_known and self._is_owed_a_reading(entry))
                self._is_known[row] = is_known and not (self.summaries.fresh or is_owed)
                self.known, shared = self.known + is_known, shared + bool(rows.texts[row])
                if entry.day >= FIRST_DATE and rows.days[row] not in (UNDATED, entry.day):
                    self._moving.add(row)
        self.reread = (shared - self.known) * (not READ_AGAIN.isdisjoint(changed))
        is_misguessed = self.making.unknown & {"prompt", "text_columns"} and not self.known
        self.doubted = shared if is_misguessed and shared > 2 else matching.doubted
        self.known = sum(self._is_known)

    def _choose_the_period(self) -> None:
        options, rows, columns = self.options, self._rows, self.series.ledger.columns
        if (latest := max(rows.days)) == UNDATED:
            return
        new = [row for key, row in self._matching.latest.items() if key not in self.series.ledger]
        calendar = Calendar(
            chain(columns["day"], (rows.days[row] for row in new)),
            chain(columns["minute"], (self._minutes[row] for row in new)),
            today(options.timezone).toordinal(),
        )
        day = options.day.toordinal() if options.day else latest
        if options.unit == "hour" and options.hour is None:
            times = (time for on, time in zip(rows.days, self._minutes, strict=True) if on == day)
            options.hour = max(times, default=MINUTES - 1) // 60
        self.period = Period.holding(day, options.unit, options.hour)
        if not options.day:
            self.period = calendar.leading(self.period)
            options.day = date.fromordinal(min(latest, self.period.last))
        if not (options.series or calendar.count(self.period)):
            raise InputError(
                f"No ticket is from the {options.unit} of {options.day}. The latest is from "
                f"{date.fromordinal(latest)}."
            )

    def _notices(self) -> Iterator[str]:
        matching = self._matching
        if self.known:
            yield f"The series has {self.known:,} of the tickets already. Those aren't read again."
        if repeated := len(self) - len(matching.latest):
            yield f"Rows that repeat a ticket: {repeated:,}. Each counts once, as its latest row."
        if count := matching.namesakes:
            yield f"Rows with the id of another ticket: {count:,}. Each counts as its own ticket."
        if count := matching.renumbered:
            yield f"Tickets that the series has under other ids: {count:,}. Each counts once."
        if count := len(matching.outdated):
            yield (
                f"Tickets of which the series has a later text: {count:,}. They keep that one, "
                "unless you pass --fresh."
            )
        if self.options.read == 0 and self.settings.read is None:
            minutes = math.ceil(len(self) * LOCAL_CALL_SECONDS / 60)
            yield (
                f"There is no key, and the local model would take about {minutes:,} min, so this "
                "report does without a model, as with --read 0. For summaries and better topics, "
                "set OPENAI_API_KEY, or give the local model its time with --read all."
            )
        if self._unmasked:
            yield (
                "This series has no record of whether it masks personal data, so it does. Pass "
                "--redact or --no-redact once to settle that."
            )

    def _load(self, row: int) -> Any:
        start = self._ends[row]
        return marshal.loads(os.pread(self._spool.fileno(), self._ends[row + 1] - start, start))

    def _text(self, row: int) -> str:
        return str(orjson.loads(decode_input(self._load(row)[0])[1])["text"])

    def _fingerprints(self, row: int, key: str) -> list[int]:
        encoded, unmasked, *_ = self._load(row)
        bodies = filter(None, [decode_input(encoded)[1], unmasked])
        return [self._fingerprint(key, body) for body in bodies]

    def _fingerprint(self, key: str, body: bytes) -> int:
        return int.from_bytes(digest(self._asked + key.encode() + body)) >> 12


class _ByColumns:
    """Reads each ticket's values in the `--by` columns."""

    def __init__(self, asked: Sequence[str]) -> None:
        self._asked = asked
        self._found: dict[str, str | None] = {}
        self.names: tuple[str, ...] = ()
        self.missing = set(asked)

    def values(self, row: Mapping[str, Any]) -> dict[str, str]:
        if self._asked and (names := tuple(row)) != self.names:
            self.names = names
            self._found = {asked: column_named(asked, names) for asked in self._asked}
            self.missing -= {asked for asked, name in self._found.items() if name}
        cells = {asked: cell(row[name]) if name else "" for asked, name in self._found.items()}
        return {
            asked: clipped(normal_form("NFC", whole_characters(value)), VALUE_CHARACTERS)
            for asked, value in cells.items()
        }


@lru_cache(64)
def _updated_column(names: tuple[str, ...]) -> str:
    return next((name for name in names if _UPDATED.search(name) and "by" not in name.lower()), "")


def _minute(moment: datetime | None) -> int:
    return moment.toordinal() * MINUTES + moment.hour * 60 + moment.minute if moment else 0
