"""`jobmill ask`: the model judges, and code counts."""

import asyncio
import json
import random
from datetime import date, timedelta

import pytest

import jobmill
from jobmill.handlers import judging
from jobmill.kinds.ask import reading
from tests.erasure import traces
from tests.http.serving import refusal
from tests.index.conftest import summarize
from tests.index.judge import judge
from tests.reports.standin import CHANGED, USUAL, week
from tests.support.archives import write_archive
from tests.support.provider import error

QUESTION = "How many customers threatened to cancel, and why?"


def cancels(text):
    threatens = "leave" in text or "cancel" in text
    return threatens and ("Price" if "price" in text else True)


def test_a_small_set_is_read_whole_and_each_ticket_counts_once(desk):
    texts = {f"a{n}": f"The price rose by {n}. / Vexlor will cancel." for n in range(3)}
    texts |= {"b": "It broke. / Threatens to leave."} | {f"c{n}": f"Fine {n}." for n in range(21)}
    for _ in range(2):
        summarize(desk, texts, metadata={"asked": "small"})
    desk.provider.reply = judge(cancels, criterion="Will they cancel?", reasons=["Cancel", "Price"])

    done = desk.invoke("ask", QUESTION, "--where", "asked=small")

    assert done.stdout.splitlines()[:3] == [
        "It is true of 4 of 25 tickets, all of which were read.",
        "Too few tickets have different dates to show a trend.",
        "Reasons: Price (75%), other or none given (25%).",
    ]
    assert "[b] It broke. Threatens to leave." in done.stdout
    assert "Read as: Will they cancel?" in done.stderr

    job_id = desk.server.finish("questions", question=QUESTION, where=["asked=small"])["id"]
    answer = desk.app.job(job_id).answer()
    assert desk.server.read(f"/v1/questions/{job_id}") == answer.model_dump(mode="json")
    assert answer.reading.reasons == ["Price"]
    assert (answer.low, answer.count, answer.high, len(answer.quotes)) == (4, 4, 4, 4)
    latest = json.loads(desk.invoke("questions", "--words", "threatened").stdout)[0]
    assert [latest[it] for it in ("id", "question", "count")] == [job_id, QUESTION, 4]
    assert answer.narrowed_by == ["asked"] and desk.app.questions(words="quokka") == []

    desk.app.erase(where={"asked": "small"}, confirm=True)
    assert desk.app.job(job_id).answer().quotes == []
    assert not traces.anywhere(desk.store, desk.archive, "Vexlor")


def test_a_series_gives_the_trend_and_the_questions_period_yields_to_the_callers(desk):
    desk.app.report(week(0) + week(1, CHANGED), series="asked").report(120)
    is_late = lambda text: "late" in text or "delayed" in text  # noqa: E731
    desk.provider.reply = judge(
        is_late, period="From 9 March", since="2026-03-09", until="2026-03-15"
    )

    named = desk.app.ask("How many were late from 9 March?", series="asked").answer(60)
    given = desk.app.ask("지연된 배송은 몇 건인가요?", series="asked", since="2026-03-01").answer(
        60
    )

    assert (named.count, named.trend.direction) == (CHANGED["late"], "steady")
    assert (given.count, given.reading.until) == (CHANGED["late"] + USUAL["late"], None)
    assert (given.trend.direction, given.trend.halfway) == ("rising", date(2026, 3, 9))
    assert "59건" in given.summary[0] and "9.3%" in given.summary[1]


@pytest.mark.parametrize(
    ("question", "period", "is_a_week"),
    [
        ("Who left last week?", "Last week", True),
        ("지난주에 떠난 고객은?", "지난주에", True),
        ("Who left?", "this month", False),
    ],
)
def test_code_dates_the_usual_periods_and_ignores_one_that_the_model_made_up(
    desk, question, period, is_a_week
):
    desk.provider.reply = judge(cancels, period=period, since="2020-01-01", until="2020-01-02")

    found = desk.app.ask(question, where={"asked": "never"}).answer(60).reading

    days = found.since and (found.since.weekday(), (found.until - found.since).days)
    assert days == ((0, 6) if is_a_week else None) and len(desk.provider.calls) == 1


@pytest.mark.parametrize(
    ("words", "since", "until"),
    [
        ("in November", "2025-11-01", "2025-11-30"),
        ("during February, 2024", "2024-02-01", "2024-02-29"),
        ("2025년 12월에", "2025-12-01", "2025-12-31"),
        ("3월", "2026-03-01", "2026-03-31"),
        ("in the last 30 days", "2026-02-09", "2026-03-10"),
        ("최근 2주간", "2026-02-25", "2026-03-10"),
        ("in 2025", "2025-01-01", "2025-12-31"),
        ("last month", "2026-02-01", "2026-02-28"),
    ],
)
def test_the_days_of_a_usual_period(words, since, until):
    days = asyncio.run(reading._days_of(None, words.lower(), date(2026, 3, 10)))
    assert list(map(str, days)) == [since, until]


def test_it_says_what_the_summaries_cant_answer_and_counts_nothing(desk):
    desk.provider.reply = judge(None, can_answer=False)

    answer = json.loads(desk.invoke("ask", "How old are they?", "--json").stdout)

    assert answer["summary"] == ["The summaries can't answer this question."]
    assert answer["count"] is None
    assert len(desk.provider.calls) == 1


def test_a_ticket_that_the_model_refuses_widens_the_interval_and_many_fail_it(desk):
    batch = summarize(desk, {str(n): f"Will cancel {n}." for n in range(30)} | {"x": "POISON"})
    usual = judge(cancels)
    desk.provider.reply = lambda call: error(400) if "POISON" in call.text else usual(call)

    answer = desk.app.ask(QUESTION, batch=batch.id).answer(60)

    assert (answer.read, answer.tickets, answer.low, answer.high) == (30, 31, 30, 31)
    desk.provider.reply = lambda call: "{}" if "Summary:" in call.prompt else usual(call)
    with pytest.raises(jobmill.JobmillError, match="didn't fit its schema"):
        desk.app.ask(QUESTION, batch=batch.id).answer(60)


def test_a_bad_question_is_refused_before_any_call_and_a_key_repeats_none(desk):
    assert "no series 'x'" in desk.invoke("ask", QUESTION, "--series", "x", expect=2).stderr
    for body in {"question": " "}, {"question": "?" * 1001}, {"question": "?", "since": "soon"}:
        assert refusal(desk.server.post("/v1/questions", json=body))[0] == 422
    assert desk.provider.calls == []

    desk.provider.reply = judge(None, can_answer=False)
    first = desk.app.ask(QUESTION, key="once")
    first.wait(60)
    assert desk.app.ask(QUESTION, key="once").id == first.id


def test_a_large_set_is_sampled_within_a_budget_and_a_resume_pays_for_nothing_twice(mill):
    def summary(n):
        line = "Will cancel." if n % 50 == 0 else "May leave." if n % 50 == 1 else "Is content."
        return {"summary": [f"Order {n}.", line], "date": date(2026, 3, 1) + timedelta(n % 28)}

    write_archive(mill.archive, map(summary, range(8000)))
    mill.provider.reply = judge(cancels, keywords=["cancel", '") OR ('])
    mill.env |= {"JOBMILL_PRICE_INPUT": 1, "JOBMILL_PRICE_OUTPUT": 1}
    mill.start_worker()
    app = mill.client(data_dir=mill.folder / ".jobmill")
    estimate = json.loads(mill.invoke("ask", QUESTION, "--dry-run", "--json").stdout)
    assert (estimate["tickets"], estimate["read"], mill.provider.calls) == (8000, 1900, [])

    inquiry = app.ask(QUESTION, budget=0.01)
    with pytest.raises(jobmill.BatchPausedError, match="budget"):
        inquiry.answer(60)
    assert 0 < app.batch(inquiry.id).status().usage.cost_usd <= 0.01
    [paused] = app.questions()
    assert (paused.id, paused.state, paused.question) == (inquiry.id, "paused", QUESTION)
    assert paused.calls == pytest.approx(len(mill.provider.calls), abs=3)
    inquiry.resume(budget=5)
    answer = inquiry.answer(240)

    assert len(mill.provider.calls) == estimate["calls"] == 1903
    assert 0.5 < inquiry.result().usage.cost_usd / estimate["cost_usd"] < 1.5
    # The keyword finds 160, and only the sample can tell of the 160 that "may leave".
    assert 220 < answer.count < 420 and 160 < answer.low < answer.count < answer.high < 550
    assert {int(match.job_id.partition(".")[2]) % 50 for match in answer.matches[:160]} == {0}


@pytest.mark.parametrize(("found", "missed"), [(0, 0), (40, 5), (40, 40), (0, 150), (2500, 4000)])
def test_the_count_is_unbiased_and_its_interval_holds(found, missed):
    ranked, rest = list(range(3000)), list(range(3000, 20_000))
    chance, counts, held = random.Random(1), [], 0
    fitting = {*chance.sample(ranked, found), *chance.sample(rest, missed)}
    for seed in range(250):
        count, low, high = judging.count_fitting(
            judging.Stratum(len(rows), len(drawn), len(fitting.intersection(drawn)))
            for rows, drawn in judging.draw(ranked, rest, str(seed))
        )
        counts.append(count)
        held += low <= len(fitting) <= high

    assert held >= 225 and sum(counts) / 250 == pytest.approx(len(fitting), rel=0.05, abs=6)
