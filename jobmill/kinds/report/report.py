"""A report as its JSON has it, and what its job is given. docs/formats.md is made from it."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from jobmill.schemas.events import DayOrHour
from jobmill.schemas.records import FORMAT_VERSION
from jobmill.store.migrations import todays_report

Unit = Literal["hour", "day", "week", "month"]

MAX_TOPICS = 1000
MAX_NAME_CHARACTERS = 100
QUIET = 10
"""An hour that usually has fewer tickets than this may have none by chance."""


class GivenTopic(BaseModel):
    """One of the user's own list."""

    name: str
    description: str = ""


class ReportOptions(BaseModel):
    format_version: int = 1
    series: str | None = None
    unit: Unit = "week"
    day: date | None = None
    """A day of the period to report on. None if the input has no dates."""
    hour: int | None = Field(None, exclude_if=lambda hour: hour is None)
    timezone: str | None = None
    language: str = "English"
    by: tuple[str, ...] = ()
    fields: dict[str, Literal["choice", "number"]] = {}
    """Those that can be counted. Texts and dates can't."""
    topic_count: int | None = None
    topics: tuple[GivenTopic, ...] = ()
    ticket_url: str | None = None
    input_digest: str = ""
    read: int | None = Field(None, exclude_if=lambda read: read is None)
    """The most tickets that the model reads. None is all."""
    notify: tuple[str, ...] = Field((), exclude_if=lambda channels: not channels)
    only_changes: bool = Field(False, exclude_if=lambda is_asked: not is_asked)


class FinishedBatch(BaseModel):
    batch_id: str


class Split(BaseModel):
    topic: int
    parts: int
    into: list[GivenTopic]
    revision: int | None
    by: str | None


class Check(BaseModel):
    largest: int
    sample: int
    minutes: tuple[int, int] | None
    """The first of the period, and the first after it."""


class Give(BaseModel):
    given: list[GivenTopic]


class Translate(BaseModel):
    language: str


Work = FinishedBatch | Split | Check | Give | Translate


class Judged(BaseModel):
    """What a check stores of a topic. It has no word of any ticket, so no erasure need reach it."""

    topic: int
    tickets: int
    sampled: int
    right: int
    wrong_rows: list[int]
    same_as: list[int] = []


Trend = Literal["rising", "falling", "new", "steady"]


class PeriodFigures(BaseModel):
    start: DayOrHour | None
    """Null for an input without dates."""
    end: DayOrHour | None
    """Its last day, or an hour's last minute."""


class PastPeriod(PeriodFigures):
    tickets: int
    partial: bool
    unread: int = 0


class Tickets(BaseModel):
    count: int = 0
    ticket_ids: list[str] = []
    """The ids of the first tickets."""


class Compared(Tickets):
    previous_count: int = 0
    previous_ticket_ids: list[str] = []


class ValueTrend(Compared):
    value: str
    trend: Trend = "steady"


class Breakdown(BaseModel):
    """The tickets by their value in a `--by` column, or in a field."""

    name: str
    source: Literal["by", "field"]
    tickets: int
    previous_tickets: int
    """Those that were asked for this value."""
    values: list[ValueTrend]
    other_values: int = 0
    """How many rarer ones are left out."""
    mean: float | None = None
    previous_mean: float | None = None


class Concentration(ValueTrend):
    """The part of a topic that has this value in a `--by` column, and most of its change."""

    column: str


class Measure(BaseModel):
    """What a change's tickets have in a field, or in a `--by` column of numbers."""

    name: str
    value: str | None = None
    share: float | None = None
    """Of the tickets that have `value`."""
    mean: float | None = None
    sum: float | None = None
    elsewhere: float | None = None
    """The same share or mean among the desk's other tickets."""


class Change(Tickets):
    """One event, however many topics its tickets fell into."""

    name: str
    trend: Trend
    previous_count: int
    expected: float | None = None
    """How many tickets earlier periods lead one to expect."""
    margin: int | None = None
    """With 95%, a full reading would give a count this near. None if there is nothing to doubt."""
    customers: int | None = None
    """How many different customers wrote."""
    since: DayOrHour | None = None
    """When it began."""
    topics: list[str]
    """The one that changed most is first."""
    total: int
    """Its tickets in all its periods, where `count` is of the report's period."""
    total_expected: float | None = None
    """How many were expected in all its periods."""
    ongoing: bool = False
    """It showed in an earlier period already."""
    concentrated_in: list[Concentration] = []
    measures: list[Measure] = []
    examples: list[str] = []
    """The ids of tickets that `quotes` has a line of."""

    def is_same(self, other: Self) -> bool:
        """Whether another report's change is this one. Its name and topics may have grown."""
        is_same_way = (self.trend == "falling") == (other.trend == "falling")
        return is_same_way and not set(self.topics).isdisjoint(other.topics)


class DriftLine(BaseModel):
    since: date | None
    unit: Unit
    first: float
    """The fitted number of tickets in one `unit`, at `since`."""
    last: float
    """The same, now."""


class TopicTrend(Compared):
    id: str
    name: str
    name_from: str | None = None
    """The ticket whose phrase serves as the name, where the model gave none."""
    trend: Trend = "steady"
    expected: float | None = None
    margin: int | None = None
    """As for a change."""
    customers: int | None = None
    automatic: int = 0
    """How many of its tickets are spam or automatic replies."""
    drift: Literal["rising", "falling"] | None = None
    drift_line: DriftLine | None = None
    p_value: float | None = None
    comparable: bool = True
    """False if its counts differ only because a topic was added between the periods."""
    comes_and_goes: bool = False
    concentrated_in: list[Concentration] = []
    examples: list[str] = []
    history: list[int] = []
    """Its count in each period of the report's `history`."""


class TrackedTrend(BaseModel):
    """A question that the series tracks. A count is None if its period couldn't be judged."""

    id: str
    name: str
    count: int | None = None
    low: int | None = None
    """With `high`, a 95% interval for the count that judging every ticket would give."""
    high: int | None = None
    """That interval's upper end."""
    previous_count: int | None
    expected: float | None = None
    trend: Trend = "steady"
    history: list[int | None]
    read: int
    ticket_ids: list[str]
    """The first of those that were read and fit."""
    cost_usd: float | None
    """What this period's reports have paid for it. None if the model's price is unknown."""


class Theme(BaseModel):
    id: str
    name: str
    topics: list[str]


class Reading(BaseModel):
    """Who placed the period's tickets, if the model hasn't read them all."""

    model: int
    words: int | None
    """Those placed by their own words. None if the topics are from the model's reading."""
    classifier: int
    agreement: float | None = None
    """How often the classifier gave the same topic to tickets that it hadn't been taught."""


class TrendReport(BaseModel):
    format_version: int = FORMAT_VERSION
    batch_id: str | None
    """That of the tickets. Null for a period of a series that no report was made for."""
    series: str | None
    language: str
    unit: Unit | None
    """Null for an input without dates."""
    period: PeriodFigures
    previous_period: PeriodFigures | None
    """Null if either period has no tickets, so that nothing was compared."""
    partial: bool
    """Whether the tickets cover only a part of the period."""
    previous_partial: bool
    first: bool
    tickets: int
    previous_tickets: int
    expected_tickets: float | None = None
    """Null if there is no earlier period to go by."""
    volume: Trend
    """The trend of the total. `steady` means only that no change was shown."""
    summary: list[str] = []
    """The three lines."""
    changes: list[Change]
    """The most important first."""
    passed: list[Change] = []
    """Those that have just ended."""
    repeated_tickets: int = 0
    """Repeats of one customer or text. They make no change."""
    automatic_tickets: int = 0
    """Spam and automatic replies. They make no change."""
    reading: Reading | None = None
    """What was read, with `--read`."""
    notes: list[str] = []
    """Sentences on what was left out."""
    topics: list[TopicTrend]
    """Every topic of the series. One has the trend of the change that it is part of."""
    themes: list[Theme] = []
    tracked: list[TrackedTrend] = []
    revision: int = 0
    """Of the series' edits. One that gives it is refused if there has been another since."""
    unassigned: Compared
    """The tickets that fit no topic."""
    undated: Tickets
    unread: Tickets
    """Those of the period, or of none, that failed or had no text."""
    previous_unread: Tickets = Tickets()
    later_tickets: int = 0
    """Those of the next period, while that has barely begun."""
    breakdowns: list[Breakdown]
    """The counts of each `--by` column and field."""
    history: list[PastPeriod]
    """The last twelve periods."""
    quotes: dict[str, str] = {}
    """By ticket id, the first line of each example's summary."""
    ticket_url: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _of_today(cls, given: Any) -> Any:
        return todays_report(given) if isinstance(given, dict) else given

    @property
    def is_empty(self) -> bool:
        """Whether its export seems to be missing. A quiet hour may well have no tickets."""
        is_quiet = self.unit == "hour" and self.is_compared and (self.expected_tickets or 0) < QUIET
        return not (self.tickets or is_quiet)

    @property
    def is_compared(self) -> bool:
        return self.expected_tickets is not None or self.previous_period is not None

    @property
    def movers(self) -> list[TopicTrend]:
        """The topics of the changes, in their order."""
        topics = {topic.id: topic for topic in self.topics}
        return [topics[id_] for change in self.changes for id_ in change.topics]

    @property
    def drifting(self) -> list[TopicTrend]:
        """Those that are in no change, the one that has gained most first."""
        found = [
            (it.drift_line, it) for it in self.topics if it.drift_line and it.trend == "steady"
        ]
        return [topic for _, topic in sorted(found, key=lambda it: it[0].first - it[0].last)]
