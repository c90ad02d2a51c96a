"""The handle that Python gets for a series, through which the operations read and edit it too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from functools import partial
from typing import Literal

from pydantic import BaseModel

from jobmill.errors import (
    InputError,
    NotFoundError,
)
from jobmill.files.notices import quoted
from jobmill.kinds.report import series as stored
from jobmill.kinds.report.edits import Edit, Edits
from jobmill.kinds.report.given_topics import checked_name
from jobmill.kinds.report.ledger import NO_TOPIC
from jobmill.kinds.report.operations.lookup import (
    NO_TOPIC_WORD,
    TopicInfo,
    authorize,
    called,
    edit_in_the_way,
    minutes_of,
    parts_of,
    period_id,
    period_of,
    read_series,
    report_of,
    require_free,
    topic_number,
    topics_of,
)
from jobmill.kinds.report.operations.topic_jobs import (
    AsyncTopicsJob,
    CheckTopics,
    GiveTopics,
    SplitTopic,
    TopicsJob,
    TranslateTopics,
)
from jobmill.kinds.report.operations.tracking import (
    ListTracked,
    TrackedQuestion,
    TrackQuestion,
    UntrackQuestion,
)
from jobmill.kinds.report.report import (
    PeriodFigures,
    TrendReport,
    Unit,
)
from jobmill.kinds.report.rows import CountedTicket, counted_tickets
from jobmill.kinds.report.settings import Making
from jobmill.llm.languages import language_name
from jobmill.producers.backend import Backend
from jobmill.producers.calls import Async, later
from jobmill.schemas.values import plural
from jobmill.store.jobs.records import read_records

MOST_MOVED = 10_000


class PeriodInfo(PeriodFigures):
    id: str
    """Its first day or, in a series without dates, its number."""
    tickets: int
    batch_id: str | None
    """Of the latest report that was made for it."""
    leads: bool
    """It is the latest, or the one before a period that has barely begun."""


class EditInfo(BaseModel):
    number: int
    action: Literal["rename", "merge", "move", "split", "give"]
    says: str
    at: datetime | None
    by: str | None
    """The name of an API token."""
    undone: bool

    @classmethod
    def of(cls, edits: Edits, number: int) -> "EditInfo":
        edit = edits.log[number - 1]
        made = ", ".join(f"t{topic}" for topic in edit.made)
        merged = [f"merge t{old} into t{into}" for old, into in edit.merged_into.items()]
        target = stored.topic_id(edit.topic) or NO_TOPIC_WORD
        says = {
            "rename": [f"rename {target} to “{edit.name}”"],
            "move": [f"move {plural(len(edit.rows), 'ticket')} to {target}"],
            "split": [f"split {made} from {target}"],
            "give": [f"add the given {made}"],
        }.get(edit.action, [])
        return cls(number=number, says=", ".join(says + merged), **dict(edit))


class Series:
    """What reports of one name remember. A topic is given by its id or its name.

    An edit that gives a `revision` is refused if the topics have been edited since.
    """

    def __init__(self, backend: Backend, name: str) -> None:
        self.name = name
        self._backend = backend
        self._parts = parts_of(backend, name)
        self._records = partial(read_records, backend.store)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def settings(self) -> Making:
        """How it is made, and whose it is."""
        return self._read().making or Making()

    def configure(self, *, period: Unit | None = None, ticket_url: str | None = None) -> Making:
        """Change the settings that need no ticket to be read again. A blank URL removes it."""
        given = {"period": period, "ticket_url": ticket_url}
        while True:
            authorize(self._backend, series := self._read())
            making, _ = (series.making or Making()).given(
                {name: value for name, value in given.items() if value is not None}
            )
            if period == "hour" and not any(series.ledger.columns["minute"]):
                raise InputError("The series' tickets have no times of day, which hours need.")
            if self._parts.swap("making", series.stored_making, stored.packed(making)):
                return making

    def topics(self, language: str | None = None) -> list[TopicInfo]:
        """The largest first. They have their names in `language`, if it has been given them."""
        with (series := self._read()).speaking(language and language_name(language)):
            return topics_of(series)

    def periods(self) -> list[PeriodInfo]:
        """Those that have tickets, the latest first."""
        calendar = (series := self._read()).calendar()
        periods = calendar.periods(series.head.options.unit)
        leading = list(map(calendar.leading, periods[:1]))
        return [
            PeriodInfo(
                **dict(period.dates),
                id=period_id(period),
                tickets=calendar.count(period),
                batch_id=series.head.inputs.get(period.key, stored.InputFacts()).batch_id,
                leads=period in leading,
            )
            for period in periods
        ]

    def report(self, period: date | str | None = None, language: str | None = None) -> TrendReport:
        """A period's report as the series stands now, by default the latest's. It makes no call.

        `period` is any of its days, or its id. `language` is its reader's: English or Korean.
        """
        return report_of(self._backend, series := self._read(), period_of(series, period), language)

    def tickets(
        self, topic: str | None = None, period: date | str | None = None
    ) -> Iterator[CountedTicket]:
        """Those that it has counted: all, one topic's, or for "none" those that fit no topic."""
        return counted_tickets(*self._ledger_rows(topic, period), self._records)

    def revision(self) -> int:
        """It rises with each edit, and each undo."""
        return self._read().edits.revision

    def edits(self) -> list[EditInfo]:
        """The earliest first."""
        edits = self._read().edits
        return [EditInfo.of(edits, number) for number in range(1, len(edits.log) + 1)]

    def rename(self, topic: str, name: str, *, revision: int | None = None) -> str:
        """Returns the topic's id."""
        name = checked_name(name)

        def edit(series: stored.Series) -> Edit:
            require_free(series, name, number := topic_number(series, topic))
            return Edit(action="rename", topic=number, name=name)

        return f"t{self._add(edit, revision).log[-1].topic}"

    def merge(self, into: str, *others: str, revision: int | None = None) -> str:
        """The first takes the others' tickets, past and future. Returns its id."""

        def edit(series: stored.Series) -> Edit:
            kept = topic_number(series, into)
            if not (merged := {topic_number(series, other) for other in others} - {kept}):
                raise InputError(f"Those are one topic already, t{kept}. Name two or more.")
            return Edit(action="merge", merged_into=dict.fromkeys(sorted(merged), kept))

        return f"t{max(self._add(edit, revision).log[-1].merged_into.values())}"

    def move(
        self,
        tickets: Iterable[str | int] | str,
        to: str,
        *,
        period: date | str | None = None,
        revision: int | None = None,
    ) -> EditInfo:
        """Put tickets, by id, in a topic or in "none". `period` tells apart those of one id."""
        wanted = dict.fromkeys([tickets] if isinstance(tickets, str) else map(str, tickets))
        if not 0 < len(wanted) <= MOST_MOVED:
            raise InputError(f"Give from 1 to {MOST_MOVED:,} tickets. For more, split the topic.")

        def edit(series: stored.Series) -> Edit:
            number = NO_TOPIC if to == NO_TOPIC_WORD else topic_number(series, to)
            ids, found = series.ledger.columns["id"], defaultdict(list)
            for row in series.rows_between(minutes_of(series, period)):
                if ids[row] in wanted:
                    found[ids[row]].append(row)
            if missing := [ticket for ticket in wanted if ticket not in found]:
                raise NotFoundError(
                    f"{called(self.name)} has no ticket {quoted(missing[:5])}"
                    f"{' in that period' * bool(period)}, so none was moved. "
                    "`jobmill topics tickets SERIES` shows their ids."
                )
            if shared := [ticket for ticket, rows in found.items() if rows[1:]]:
                raise InputError(
                    f"Several tickets have the id {quoted(shared[:5])}. Say which with --period-of."
                )
            rows = [row for [row] in found.values()]
            return Edit(action="move", topic=number, rows=rows, known=len(ids))

        return EditInfo.of(edits := self._add(edit, revision), len(edits.log))

    def split(
        self,
        topic: str,
        into: Iterable[str] | Mapping[str, str] = (),
        *,
        parts: int = 2,
        budget: float | None = None,
        revision: int | None = None,
    ) -> TopicsJob:
        """Divide a topic's tickets, past and future, into `parts`, or take out those `into`."""
        given = {"into": _as_lines(into), "parts": parts}
        given |= {"series": self.name, "topic": topic, "budget": budget, "revision": revision}
        return SplitTopic.of(given).perform(self._backend)

    def give(
        self, topics: Iterable[str] | Mapping[str, str], *, budget: float | None = None
    ) -> TopicsJob:
        """Add topics of your own: names, or names with what customers write."""
        given = {"series": self.name, "topics": _as_lines(topics), "budget": budget}
        return GiveTopics.of(given).perform(self._backend)

    def translate(self, language: str, *, budget: float | None = None) -> TopicsJob:
        """Have the model name the topics, and those of later reports, in this language too."""
        given = {"series": self.name, "language": language, "budget": budget}
        return TranslateTopics.of(given).perform(self._backend)

    def undo(self, edit: int | None = None, *, revision: int | None = None) -> EditInfo:
        """Take back an edit, by default the latest that stands."""
        self._authorize()
        numbers = []

        def change(edits: Edits) -> Edits:
            edits.require(revision)
            numbers.append(number := max(edits.active, default=0) if edit is None else edit)
            if number not in edits.active:
                raise InputError(
                    f"There is no edit {f'{number} ' * (edit is not None)}to undo. "
                    "`jobmill topics edits SERIES` lists them."
                )
            if other := edit_in_the_way(edits, number):
                raise InputError(f"Edit {other} uses a topic that this one made. Undo it first.")
            return edits.without(number)

        (series := self._read()).edit(change)
        return EditInfo.of(series.edits, numbers[-1])

    def check(
        self,
        *,
        largest: int | None = None,
        sample: int | None = None,
        period: date | str | None = None,
        budget: float | None = None,
    ) -> TopicsJob:
        """Have the model judge `sample` random tickets of each of the `largest` topics."""
        given = {"largest": largest, "sample": sample, "period": period and str(period)}
        return CheckTopics.of(given | {"series": self.name, "budget": budget}).perform(
            self._backend
        )

    def track(self, job: str, name: str) -> list[TrackedQuestion]:
        """Keep the question of an `ask` job, by its id. Returns all that it now tracks."""
        asked = TrackQuestion.of({"series": self.name, "job": job, "name": name})
        return asked.perform(self._backend)

    def untrack(self, question: str) -> list[TrackedQuestion]:
        asked = UntrackQuestion.of({"series": self.name, "question": question})
        return asked.perform(self._backend)

    def tracked(self) -> list[TrackedQuestion]:
        """The questions that its reports count, and what each has cost."""
        return ListTracked(series=self.name).perform(self._backend)

    def export(self) -> bytes:
        """As JSON that `import_series` reads."""
        return stored.export_series(self._read())

    def delete(self) -> None:
        self._authorize()
        self._parts.write({})

    def _read(self) -> stored.Series:
        return read_series(self._backend, self.name)

    def _authorize(self) -> None:
        authorize(self._backend, self._read())

    def _add(self, edit: Callable[[stored.Series], Edit], revision: int | None) -> Edits:
        self._authorize()
        series, signature = self._read(), {"at": datetime.now(UTC), "by": self._backend.caller.name}

        def change(edits: Edits) -> Edits:
            edits.require(revision)
            return edits.plus(edit(series).model_copy(update=signature))

        series.edit(change)
        return series.edits

    def _ledger_rows(
        self, topic: str | None, period: date | str | None
    ) -> tuple[stored.Series, list[int]]:
        series = self._read()
        wanted = topic and (NO_TOPIC if topic == NO_TOPIC_WORD else topic_number(series, topic))
        rows, topics = series.rows_between(minutes_of(series, period)), series.ticket_topics()
        return series, [row for row in rows if wanted in (None, topics[row])]


def _as_lines(topics: Iterable[str] | Mapping[str, str]) -> list[str]:
    if isinstance(topics, Mapping):
        return [f"{name}: {words}" for name, words in topics.items()]
    return [topics] if isinstance(topics, str) else list(topics)


class AsyncSeries(Async):
    """`Series` for asyncio."""

    def __init__(self, sync: Series) -> None:
        super().__init__(sync)
        self.name = sync.name

    settings = later(Series.settings)
    configure = later(Series.configure)
    topics = later(Series.topics)
    periods = later(Series.periods)
    report = later(Series.report)
    tickets = later(Series.tickets, list)
    rename = later(Series.rename)
    merge = later(Series.merge)
    move = later(Series.move)
    split = later(Series.split, AsyncTopicsJob)
    give = later(Series.give, AsyncTopicsJob)
    translate = later(Series.translate, AsyncTopicsJob)
    undo = later(Series.undo)
    edits = later(Series.edits)
    revision = later(Series.revision)
    check = later(Series.check, AsyncTopicsJob)
    track = later(Series.track)
    untrack = later(Series.untrack)
    tracked = later(Series.tracked)
    export = later(Series.export)
    delete = later(Series.delete)
