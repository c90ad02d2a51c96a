"""What the model makes of a series' topics: whether their tickets belong, and which are the same.

Its answers change no count. A person decides what to correct.
"""

import asyncio
import math
from collections import defaultdict
from itertools import compress
from random import Random

from jobmill.kinds.report.ledger import EXCERPT, NO_TOPIC
from jobmill.kinds.report.report import Check, Judged
from jobmill.kinds.report.rows import ReadRecords, earlier_answers
from jobmill.kinds.report.series import Series
from jobmill.kinds.report.wording import ask
from jobmill.llm.chat import Model

Z = 1.96
"""For an interval of 95%."""
NEAR, MOST_NEAR = 0.6, 2
"""The cosine from which another topic may be the same problem, and how many are asked about."""

_JUDGING = (
    'You check how support tickets were sorted. "ticket" is the summary of one. Answer "yes" if a '
    'support manager would count its main problem under "topic", and "no" if not.'
)
_JOINING = (
    '"one" and "other" list the problems in two topics of support tickets. Answer "yes" if both '
    'lists are about the same problem, which one fix or one answer would settle, and "no" if not.'
)


async def check(
    series: Series, asked: Check, read: ReadRecords, model: Model, seed: str
) -> list[Judged]:
    """A job that resumes has the same `seed`, and so the same sample."""
    from jobmill.kinds.report.growing import topic_centres

    names, pairs = series.names(), set[tuple[int, int]]()
    centres = await asyncio.to_thread(topic_centres, series)

    async def verdict(task: str, **data: object) -> bool | None:
        reply = await ask(model, task, data, "answer")
        return {"yes": True, "no": False}.get(str(reply).strip(" .").casefold())

    async def same_as(number: int) -> list[int]:
        """A pair is asked about once, under its larger topic."""
        own = centres.get(number, 0)
        cosines = {n: (centre * own).sum() for n, centre in centres.items() if n != number}
        near = sorted(cosines, key=lambda other: -cosines[other])[:MOST_NEAR]
        near = [other for other in near if cosines[other] >= NEAR and (other, number) not in pairs]
        pairs.update((number, other) for other in near)
        verdicts = await asyncio.gather(
            *(verdict(_JOINING, one=phrases(number), other=phrases(other)) for other in near)
        )
        return list(compress(near, verdicts))

    def phrases(number: int) -> list[str]:
        return [names[number], *series.topic(number).phrases.values()]

    async def judge(number: int, rows: list[int]) -> Judged:
        sample = Random(f"{seed} {number}").sample(rows, min(asked.sample, len(rows)))
        entries = [series.ledger.at(row) for row in sample]
        answers = await asyncio.to_thread(earlier_answers, entries, read)
        each = (answers.get((entry.batch, entry.place), {}) for entry in entries)
        found = (it.get("summary") or it.get(EXCERPT, "").splitlines() for it in each)
        summaries = {row: summary for row, summary in zip(sample, found, strict=True) if summary}
        verdicts = await asyncio.gather(
            *(verdict(_JUDGING, topic=names[number], ticket=text) for text in summaries.values())
        )
        wrong = [row for row, it in zip(summaries, verdicts, strict=True) if it is False]
        return Judged(
            topic=number,
            tickets=len(rows),
            sampled=len(sample),
            right=verdicts.count(True),
            wrong_rows=wrong,
            same_as=await same_as(number),
        )

    def largest() -> list[tuple[int, list[int]]]:
        rows, topics = defaultdict(list), series.ticket_topics()
        for row in series.rows_between(asked.minutes):
            rows[topics[row]].append(row)
        rows.pop(NO_TOPIC, None)
        return sorted(rows.items(), key=lambda it: (-len(it[1]), it[0]))[: asked.largest]

    return [await judge(number, rows) for number, rows in await asyncio.to_thread(largest)]


def interval(right: int, judged: int) -> tuple[float, float]:
    """Wilson's, which holds also for few tickets and for shares near 1."""
    middle = (right + Z**2 / 2) / (judged + Z**2)
    half = Z * math.sqrt(right * (judged - right) / judged + Z**2 / 4) / (judged + Z**2)
    return round(abs(middle - half), 3), round(middle + half, 3)
