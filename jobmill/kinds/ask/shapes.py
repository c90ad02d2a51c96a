"""What an ask job is given, and its answer.

The job's record holds no word of any ticket, only their jobs' ids. Quotes are looked up when the
answer is read, so an erasure has nothing to remove here.
"""

import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from jobmill.schemas import descriptions


class _Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=descriptions.are_read)


class Asked(BaseModel):
    at: datetime.datetime
    """Later results are left out, so that a job that resumes draws the same sample."""


class Question(BaseModel):
    text: str
    series: str | None = None
    topic: str | None = None
    since: datetime.date | None = None
    until: datetime.date | None = None
    where: list[str] = []
    batch: str | None = None


class Reading(_Documented):
    """How the question is to be answered."""

    can_answer: bool
    """Whether short summaries of tickets could show which tickets the question is about."""
    criterion: str
    """A question about one ticket, whose answer is yes for just those tickets."""
    keywords: list[str] = []
    """Words that their summaries may use, if there were too many tickets to read all."""
    reasons: list[str] = []
    """Those that such tickets may give, if the question asks why."""
    since: datetime.date | None
    """The first day of the period that was given, or else that the question names."""
    until: datetime.date | None
    """Its last day."""


class Trend(_Documented):
    direction: Literal["rising", "falling", "steady"]
    halfway: datetime.date
    """The first day of the later half of the tickets' dates."""
    earlier_share: float
    later_share: float


class Reason(_Documented):
    name: str | None
    """None stands for any other reason, or none."""
    count: int


class Match(_Documented):
    job_id: str
    reason: str | None


class Quote(Match):
    id: str
    text: str
    """All that the model was shown of the ticket."""
    summary: list[str]
    """Its lines, or else the start of the ticket."""
    fields: dict[str, Any]
    url: str | None
    """The `url` of its metadata, which a help desk's ticket has."""


class Answer(_Documented):
    question: str
    series: str | None = None
    topic: str | None = None
    narrowed_by: list[str] = []
    """The keys of its `where`, and `batch`. A value may name a customer, so none is kept."""
    summary: list[str] = []
    reading: Reading
    count: int | None = None
    """Of the tickets that fit. None if the summaries can't answer the question."""
    low: int | None = None
    high: int | None = None
    """With `low`, a 95% interval for the count that reading every ticket would give."""
    tickets: int = 0
    """Those within the filters and the period."""
    undated: int = 0
    """Those of them without a date of their own."""
    read: int = 0
    trend: Trend | None = None
    reasons: list[Reason] = []
    matches: list[Match] = []
    """Every ticket that was read and fits, the likeliest first."""
    quotes: list[Quote] = []
    """The first of those, with their words."""
