import re
from contextlib import closing

import pytest

from tests.support.mill import tickets
from tests.support.provider import SUMMARY, Provider, error, rejecting
from tests.support.waiting import eventually

OUTAGES = {
    "down": lambda call: error(503),
    "no quota": lambda call: error(429, type="insufficient_quota"),
    "held for hours": lambda call: error(429, headers={"retry-after": "14400"}),
}


@pytest.fixture(scope="module")
def _other():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture
def other(_other):
    _other.reset()
    _other.reply = lambda call: f"From {call.body['model']}."
    return _other


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_fallback_answers_until_the_first_is_back(bench_with, other, outage):
    # A worker for each, since one that has seen "second" fail avoids it for a while.
    bench = bench_with(JOBMILL_FALLBACKS=f"second, third url={other.url}", OUTAGE=outage)
    bench.provider.reply = OUTAGES[outage]

    result = bench.result()

    assert (result.output, result.model) == ("From third.", "third")
    assert result.fallback.startswith("127.0.0.1:")
    asked = [call.body["model"] for call in bench.provider.calls]
    assert list(dict.fromkeys(asked)) == [bench.model, "second"]
    assert len(asked) <= 6

    bench.provider.reset()
    eventually(lambda: (result := bench.result()).output == SUMMARY and result.model == bench.model)


def test_a_model_that_is_down_is_not_tried_by_every_job(bench_with, other):
    bench = bench_with(JOBMILL_FALLBACKS=f"second url={other.url}", JOBMILL_BACKOFF_SECONDS=5)
    bench.provider.reply = OUTAGES["no quota"]

    assert [bench.ask() for _ in range(6)] == ["From second."] * 6
    assert len(bench.provider.calls) == 1


def test_the_first_providers_key_and_headers_stay_with_it(bench_with, other):
    bench = bench_with(
        OPENAI_ORG_ID="org_1",
        OPENAI_CUSTOM_HEADERS="api-key: sk-first",
        JOBMILL_FALLBACKS=f"second, third url={other.url}, last url={other.url} key=sk-own",
    )
    bench.provider.reply = OUTAGES["no quota"]
    other.reply = lambda call: "OK" if call.body["model"] == "last" else error(401)

    assert bench.ask() == "OK"

    assert [call.headers["api-key"] for call in bench.provider.calls] == ["sk-first"] * 2
    keys = [call.headers["Authorization"] for call in other.calls]
    assert keys == ["Bearer not-needed", "Bearer sk-own"]
    assert not any(
        secret in str(c.headers) for c in other.calls for secret in ("sk-first", "org_1")
    )


def test_a_wrong_key_does_not_fall_back(bench_with, other):
    bench = bench_with(JOBMILL_FALLBACKS=f"second url={other.url}")
    bench.provider.reply = lambda call: error(401)

    assert "refused the key" in bench.pause_reason()
    assert not other.calls


@pytest.mark.parametrize(
    "reply", [rejecting(), lambda call: error(500) if "Hello" in call.text else "OK"]
)
def test_a_bad_ticket_does_not_fall_back(bench_with, other, reply):
    bench = bench_with(JOBMILL_FALLBACKS=f"second url={other.url}")
    bench.provider.reply = reply

    assert bench.result().status == "failed"
    assert not other.calls


def test_when_all_are_out_the_pause_names_each(bench_with, other):
    bench = bench_with(JOBMILL_FALLBACKS=f"second url={other.url}")
    bench.provider.reply, other.reply = OUTAGES["no quota"], OUTAGES["down"]

    assert re.search(r"quota is used up.*second at 127.*provider_down", bench.pause_reason())


@pytest.mark.parametrize(
    "entry",
    [
        "url=http://a.test",
        "m sk-secret",
        "m url=ftp://me:sk-secret@a.test",
        "m url=http://a.test key=$sk-secret",
        "m url=http://a.test key=",
        "m price=1",
        "m price=nan/1",
        "m api=sk-secret",
    ],
)
def test_a_bad_entry_is_named_and_not_quoted(embedded, entry):
    file, env = embedded.write("in.jsonl", tickets(1)), {"JOBMILL_FALLBACKS": f"fine, {entry}"}

    refused = embedded.invoke("summarize", file, env=env, expect=2).stderr

    assert "JOBMILL_FALLBACKS: fallback 2 " in refused
    assert "sk-secret" not in refused


def test_records_name_the_fallback_which_fills_no_cache_and_serves_no_eval(mill, other):
    label = other.url.split("/")[2]
    mill.start_worker(JOBMILL_FALLBACKS=f"second url={other.url} price=1000/0")
    mill.provider.reply = OUTAGES["no quota"]

    done = mill.invoke("summarize", mill.write("in.jsonl", tickets(3)), "--out", "out.jsonl")

    records = mill.read_lines("out.jsonl")
    assert {(r["model"], r["fallback"], *r["summary"]) for r in records} == {
        ("second", label, "From second.")
    }
    assert all(r["usage"]["cost_usd"] == r["usage"]["input_tokens"] / 1000 for r in records)
    assert f"If that is down: second at {label}." in done.stderr.splitlines()[0]
    assert f"The fallback second at {label} answered (3 jobs)." in done.stderr
    assert mill.client().summarize_many(tickets(3)).wait(60).counts.cached == 0

    other.calls.clear()
    suite = mill.write("suite.jsonl", [{"question": "Capital?", "gold": "Lima"}])
    assert "quota" in mill.invoke("eval", suite, "--target", "model", expect=3).stderr
    assert not other.calls
