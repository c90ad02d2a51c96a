"""Whether a report that reads a tenth of its tickets finds what a full reading finds."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.harness import report
from benchmarks.harness.intents import read_intents
from jobmill import TrendReport
from tests.reports.standin import echo, ticket_of
from tests.support.mill import Mill

MONDAY, WEEKS, QUIET_WEEKS = date(2026, 1, 5), 10, 4
WOBBLE, DROPPED, MISREAD = 0.1, 0.15, 0.03
FACTORS = (2, 2, 3, 3, 4, 0.3)
"""Of the topics that change in each week that isn't quiet. Two more are new in it."""
NEW_SHARES = (0.002, 0.005)

_GREETINGS = "", "Hi,\n", "Hello Acme team,\n\n", "Dear Sir or Madam,\n"
_ENDINGS = "", "\nThanks!", "\n\nKind regards,\nA. Customer\nSent from my phone"
PHRASES = 4

Event = tuple[int, str, bool]
"""A week, an intent, and whether it rose."""


class Ticket(NamedTuple):
    week: int
    day: date
    intent: str
    text: str
    phrase: str


class Desk:
    """People's requests, with words dropped and strangers' words added, so no two are alike."""

    def __init__(self, requests: Sequence[tuple[str, str]], tickets: int, seed: int) -> None:
        self._random = random = np.random.default_rng(seed)
        self._words, self._every = defaultdict(list), [text.split() for text, _ in requests]
        for text, intent in requests:
            self._words[intent].append(text.split())
        self._phrases = {intent: _plainest(each) for intent, each in self._words.items()}
        intents = random.permutation(sorted(self._words)).tolist()
        late = [intents.pop() for _ in range(len(NEW_SHARES) * (WEEKS - QUIET_WEEKS))]
        usual = dict(zip(intents, 1 / np.arange(8, len(intents) + 8), strict=True))
        changing, total = random.permutation(intents).tolist(), sum(usual.values())
        self.events: set[Event] = set()
        shares: dict[tuple[int, str], float] = {}
        for week in range(WEEKS):
            own = {name: share * random.lognormal(0, WOBBLE) for name, share in usual.items()}
            for factor in FACTORS if week >= QUIET_WEEKS else ():
                own[name := changing.pop()] *= factor
                self.events.add((week, name, factor > 1))
            for share in NEW_SHARES if week >= QUIET_WEEKS else ():
                own[name := late.pop()] = share * total
                self.events.add((week, name, True))
            shares |= {(week, name): share for name, share in own.items()}
        counts = random.multinomial(tickets, np.array([*shares.values()]) / sum(shares.values()))
        drawn = [each for each, count in zip(shares, counts, strict=True) for _ in range(count)]
        self.tickets = [
            self._ticket(number, *drawn[n], intents)
            for number, n in enumerate(random.permutation(tickets))
        ]

    def _ticket(self, number: int, week: int, intent: str, others: list[str]) -> Ticket:
        def one_of(choices: Sequence[Any]) -> Any:
            return choices[self._random.integers(len(choices))]

        words = [word for word in one_of(self._words[intent]) if self._random.random() > DROPPED]
        own = f"{' '.join(words)}. Order {number}, {' '.join(one_of(self._every)[:3])}."
        read_as = one_of(others) if self._random.random() < MISREAD else intent
        return Ticket(
            week,
            MONDAY + timedelta(7 * week + int(self._random.integers(7))),
            intent,
            one_of(_GREETINGS) + own + one_of(_ENDINGS),
            one_of(self._phrases[read_as]),
        )


def _plainest(requests: list[list[str]]) -> list[str]:
    """Those of an intent's requests whose words are the most usual for it."""
    counts = Counter(word for words in requests for word in set(words))
    ordered = sorted(requests, key=lambda words: -np.log([counts[word] for word in words]).mean())
    return [*dict.fromkeys(map(" ".join, ordered))][:PHRASES]


@dataclass
class Outcome:
    found: set[Event]
    false: int
    counts: dict[tuple[int, str], tuple[int, int | None]]
    """By week and the intent that most of a topic's tickets have, their count and its margin."""


def judged(desk: Desk, reports: Sequence[TrendReport], topics: Sequence[str | None]) -> Outcome:
    """A change finds an event if its topics have over a fifth of that intent's tickets.

    One that has fewer finds nothing, but nor is it false if most of its tickets are that intent's.
    """
    spread: Mapping[str, Counter[str | None]] = defaultdict(Counter)
    for ticket, topic in zip(desk.tickets, topics, strict=True):
        spread[ticket.intent][topic] += 1
    sizes = Counter(topics)
    outcome = Outcome(set(), 0, {})
    for week, made in enumerate(reports):
        for change in made.changes:
            held = {
                (when, intent, rose): sum(spread[intent][id_] for id_ in change.topics)
                for when, intent, rose in desk.events
                if (when, rose) == (week, change.trend != "falling")
            }
            events = {
                event for event, count in held.items() if 5 * count > spread[event[1]].total()
            }
            is_a_part = 2 * sum(held.values()) > sum(sizes[id_] for id_ in change.topics)
            outcome.found |= events
            outcome.false += not (events or is_a_part)
        own = {topic.id: (topic.count, topic.margin) for topic in made.topics}
        homes = {intent: each.most_common(1)[0][0] for intent, each in spread.items()}
        shared = Counter(homes.values())
        outcome.counts |= {(week, i): own[t] for i, t in homes.items() if t and shared[t] == 1}
    return outcome


def compare(full: Outcome, part: Outcome) -> bool:
    pairs = [(full.counts[key][0], *part.counts[key]) for key in full.counts.keys() & part.counts]
    held = sum(abs(true - count) <= (margin or 0) for true, count, margin in pairs)
    off = sum(abs(true - count) for true, count, _ in pairs) / sum(true for true, *_ in pairs)
    report.show("counts", f"{off:.1%} off; {held / len(pairs):.1%} of {len(pairs):,} margins held")
    shared = len(full.found & part.found)
    report.show("events found", f"in full {len(full.found)}, in part {len(part.found)}")
    met = [
        report.at_least("of a full reading's events", 100 * shared / len(full.found), 95, "%"),
        report.at_most("false changes", part.false, full.false, ""),
    ]
    return all(met)


def measure(file: str, tickets: int = 100_000, seed: int = 0) -> bool:
    """Reading a part: `jobmill report --read` with a tenth, on a desk made of FILE's requests.

    The provider words a problem as one of its intent's plainest requests, and misreads 3%. Each of
    the last six of ten weeks has five topics that rise, one that falls and two that are new.
    """
    desk = Desk(read_intents(file), tickets, seed)
    report.show(Path(file).name, f"{tickets:,} tickets, {len(desk.events)} events")
    (part, few), (full, many) = (_run(desk, read) for read in (tickets // 10, "all"))
    return compare(full, part) & report.at_most("tickets read", few / many, 0.1)


def _run(desk: Desk, read: int | str) -> tuple[Outcome, int]:
    def reply(call: Any) -> str:
        if number := re.search(r"Order (\d+),", ticket_of(call) or ""):
            phrase = desk.tickets[int(number[1])].phrase
            return json.dumps({"summary": [phrase], "problem_phrase": phrase})
        return str(echo(call))

    rows = [
        {"id": f"T{n}", "text": it.text, "date": str(it.day), "requester_id": f"u{n}"}
        for n, it in enumerate(desk.tickets)
    ]
    with TemporaryDirectory() as folder, Mill(folder) as mill:
        mill.provider.reply, worker = reply, psutil.Process(mill.start_worker().pid)
        before = sum(psutil.Process().cpu_times()[2:4])
        file = mill.write("tickets.jsonl", rows)
        command = mill.start("report", file, "--series", "desk", "--read", read)
        if (said := command.communicate()[1]) and command.returncode:
            raise RuntimeError(said)
        cpu = sum(psutil.Process().cpu_times()[2:4]) - before, sum(worker.cpu_times()[:4])
        asked, calls = sum(bool(ticket_of(it)) for it in mill.provider.calls), mill.provider.calls
        report.show(
            f"--read {read}",
            f"{asked:,} tickets read, {len(calls):,} calls; s of CPU: command {cpu[0]:.0f}, "
            f"worker {cpu[1]:.0f}",
        )
        series = mill.client().series("desk")
        topics = {ticket.id: ticket.topic for ticket in series.tickets()}
        reports = [series.report(period.id) for period in series.periods()[::-1]]
        return judged(desk, reports, [topics[row["id"]] for row in rows]), asked


if __name__ == "__main__":
    report.run_alone(measure)
