"""What a report has to tell that hasn't been told: to each channel, and to the result stream.

The series remembers what each has had, in two kinds of part that hold no words of a ticket.

announced      for each audience, the changes that it has heard of and that haven't ended
published:<n>  for a page of the ledger's rows, the topic that each ticket's latest event gave
"""

import zlib
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import zip_longest
from typing import Any, Self

from pydantic import BaseModel, TypeAdapter

from jobmill.kinds.report.ledger import NO_TOPIC, erased_key
from jobmill.kinds.report.notifying import message
from jobmill.kinds.report.periods import FIRST_DATE
from jobmill.kinds.report.report import Change, ReportOptions, Trend, TrendReport
from jobmill.kinds.report.series import Series, packed, topic_id
from jobmill.schemas.events import ChangeReason, TicketTopic, TrendChange
from jobmill.store.outbox import Letter
from jobmill.store.series import NewEvent, SeriesTurn, StoredSeries

STREAM, CALLER = "(stream)", "(caller)"
"""The audiences that are no channels."""
ROWS = 2000
TICKETS_KEPT = 30
PASSED_FOR, FADED_FOR = timedelta(hours=3), timedelta(hours=24)
"""An hourly surge may pass, or just drop out of the report, and soon be back. That is no news."""


class Announced(BaseModel):
    trend: Trend
    topics: list[str]
    tickets: list[int]
    """Digests of some ids, by which it is known again if its topics are redrawn."""
    total: int
    """As it was last told."""
    seen: datetime
    """The latest period in which it showed."""

    @classmethod
    def of(cls, change: Change, period: datetime) -> Self:
        known = change.model_dump(include={"trend", "topics", "total"})
        return cls(**known, tickets=_digests(change)[:TICKETS_KEPT], seen=period)

    def is_of(self, change: Change) -> bool:
        if (self.trend == "falling") != (change.trend == "falling"):
            return False
        shared = len(set(self.tickets).intersection(_digests(change)))
        return 2 * shared > len(self.tickets) or not set(self.topics).isdisjoint(change.topics)


class News(BaseModel):
    reason: ChangeReason
    about: Announced

    def change_in(self, report: TrendReport) -> Change:
        """One that has faded is in neither of the report's lists, so it is as it was last told."""
        among = report.passed if self.reason == "ended" else report.changes
        if change := next(filter(self.about.is_of, among), None):
            return change
        topics = [topic for topic in report.topics if topic.id in self.about.topics]
        topics.sort(key=lambda topic: self.about.topics.index(topic.id))
        return Change(
            **self.about.model_dump(include={"trend", "topics", "total"}),
            name=topics[0].name if topics else self.about.topics[0],
            count=sum(topic.count for topic in topics),
            previous_count=sum(topic.previous_count for topic in topics),
        )


class Heard(BaseModel):
    period: datetime = datetime.min
    changes: list[Announced] = []

    def hear(self, report: TrendReport) -> list[News]:
        """A change is news when it begins. A rise is news again when it doubles or ends."""
        period, news, lasting = _start_of(report), [], []
        if period < self.period or report.is_empty:  # A look back, or a missing export.
            return []
        unmatched = list(self.changes)
        for change in report.changes:
            now = Announced.of(change, period)
            earlier = [told for told in self.changes if told.is_of(change)]
            unmatched = [told for told in unmatched if told not in earlier]
            total = sum(told.total for told in earlier)
            if not earlier:
                news.append(News(reason="began", about=now))
            elif change.trend != "falling" and change.total >= 2 * total:
                news.append(News(reason="doubled", about=now))
            else:
                now.total = total
            lasting.append(now)
        for told in unmatched:
            lapse = PASSED_FOR if any(map(told.is_of, report.passed)) else FADED_FOR
            if period <= told.seen + lapse * (report.unit == "hour"):
                lasting.append(told)
            elif told.trend != "falling":
                news.append(News(reason="ended", about=told))
        self.period, self.changes = period, lasting
        return news


NEWS = TypeAdapter(list[News])
_HEARD = TypeAdapter(dict[str, Heard])


def announce(
    turn: SeriesTurn, series: Series, report: TrendReport, options: ReportOptions
) -> list[News]:
    """Post its messages and publish its changes. Returns the news for whoever asked for it."""
    heard = _HEARD.validate_python(series.read("announced") or {})

    def news_for(audience: str) -> list[News]:
        return heard.setdefault(f"{report.unit} {audience}", Heard()).hear(report)

    for channel in options.notify:
        # The outbox knows an occasion again, should the job be run again before this is stored.
        if not options.only_changes:
            post_whole(turn, report, turn.job_id, channel)
        elif news := news_for(channel):
            letter = Letter(job_id=turn.job_id, detail=NEWS.dump_json(news).decode())
            turn.post(turn.job_id, channel, letter)
    events = [
        NewEvent(f"change-{place}", f"change.{it.reason}", _as_data(turn, report, it))
        for place, it in enumerate(news_for(STREAM))
    ]
    own = news_for(CALLER) if options.only_changes else []
    turn.write({"announced": packed(_HEARD.dump_python(heard, mode="json"))}, events)
    return own


def post_whole(series: StoredSeries, report: TrendReport, job_id: str, channel: str) -> bool:
    """False if the channel has had these very words, from whichever job."""
    return series.post(repr(message(report)), channel, Letter(job_id=job_id))


def publish_topics(turn: SeriesTurn, series: Series, report: TrendReport) -> None:
    """An event for each ticket whose topic isn't the one that its latest event gave."""
    topics = series.ticket_topics()
    for start in range(0, len(topics), ROWS):
        part, now = f"published:{start // ROWS}", topics[start : start + ROWS]
        if now != (before := series.read(part) or []):
            events = _assignments(turn, series, report, start, now, before)
            turn.write({part: packed(now)}, list(events))


def _assignments(
    turn: SeriesTurn,
    series: Series,
    report: TrendReport,
    start: int,
    now: Sequence[int],
    before: Sequence[int],
) -> Iterator[NewEvent]:
    names, columns, origin = series.names(), series.ledger.columns, _origin(turn, report)
    for row, (topic, earlier) in enumerate(zip_longest(now, before, fillvalue=NO_TOPIC), start):
        if topic != earlier and erased_key(key := columns["key"][row]) != key:
            day = columns["day"][row]
            data = TicketTopic(
                **origin,
                id=columns["id"][row],
                date=date.fromordinal(day) if day >= FIRST_DATE else None,
                topic=topic_id(topic),
                name=names.get(topic),
                previous_topic=topic_id(earlier),
            )
            yield NewEvent(f"{row}-t{topic}", "topic.assigned", data)


def _as_data(turn: SeriesTurn, report: TrendReport, news: News) -> TrendChange:
    figures = news.change_in(report).model_dump(include=set(TrendChange.model_fields))
    return TrendChange(**_origin(turn, report), **figures)


def _origin(turn: SeriesTurn, report: TrendReport) -> dict[str, Any]:
    own = {"job_id": turn.job_id, "kind": "report", "format_version": report.format_version}
    return own | {"series": report.series, "report_id": report.batch_id}


def _start_of(report: TrendReport) -> datetime:
    if isinstance(start := report.period.start, datetime):
        return start.replace(tzinfo=None)
    return datetime.combine(start, time()) if start else datetime.now()


def _digests(change: Change) -> list[int]:
    return [zlib.crc32(ticket_id.encode()) for ticket_id in change.ticket_ids]
