import pytest

from benchmarks import budget
from tests.cost.checks import reaches
from tests.cost.conftest import PRICES
from tests.support.mill import tickets
from tests.support.provider import SUMMARY, completion, error

PRICE_ENV = {f"JOBMILL_{name.upper()}": price for name, price in PRICES.items()}


def test_two_workers_stay_under_the_budget_and_use_most_of_it(mill):
    mill.start_workers(2, JOBMILL_CONCURRENCY=30)

    outcome = budget.run(mill, in_flight=60, budget=0.3, tickets=400)

    assert outcome.pause_code == "budget_reached"
    assert 0.27 <= outcome.billed <= 0.3
    assert outcome.recorded == pytest.approx(outcome.billed)


def test_the_command_exits_3_with_its_results_and_a_higher_budget_goes_on(running):
    running.provider.reply = lambda call: completion(call, SUMMARY, usage=(200, 450))
    command = ["summarize", running.write("capped.jsonl", tickets(30)), "--out", "capped-out.jsonl"]

    capped = running.run(*command, "--budget", 0.03, env=PRICE_ENV, expect=3)

    so_far = [row for row in running.read_lines("capped-out.jsonl") if row["status"] == "succeeded"]
    assert len(so_far) == len(running.provider.calls) == 14
    assert "higher --budget" in capped.stderr

    done = running.run(*command, "--budget", 1, env=PRICE_ENV)

    assert len(running.provider.calls) == 30 and "Cost: $0.0600" in done.stderr


def test_repairs_count_against_it_and_refused_calls_do_not(running):
    def reply(call):
        if len(running.provider.calls) % 3 == 0:
            return error(500)
        billed.append(0.002)
        text = SUMMARY if "not usable" in call.text else ""
        return completion(call, text, usage=(200, 450))

    billed, running.provider.reply = [], reply
    batch = running.client(**PRICES).summarize_many(tickets(100, "Repair"), budget=0.1)

    status = reaches(batch, "paused")
    batch.cancel()

    assert status.usage.cost_usd == pytest.approx(sum(billed))
    assert 0.09 <= sum(billed) <= 0.1


def test_a_budget_with_an_unknown_price_is_refused(running):
    name = running.write("unpriced.jsonl", tickets(1))

    refused = running.run("summarize", name, "--budget", 1, expect=2)

    assert "JOBMILL_PRICE_INPUT" in refused.stderr and not running.provider.calls
