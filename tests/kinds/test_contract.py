import asyncio
import csv
import json
import logging
import re
from pathlib import Path

import pytest

import jobmill
from jobmill.handlers.offers import offer_of
from jobmill.handlers.structured import strict_schema
from jobmill.kinds.catalog import BUILT_IN
from jobmill.workers.handler import Handler
from tests.http.serving import refusal
from tests.kinds.conftest import PLUGIN
from tests.kinds.plugin import KINDS, Order
from tests.sessions.fakes import settings
from tests.support.mill import keys
from tests.support.provider import error
from tests.support.waiting import eventually

CLASH = KINDS[0]


def test_a_field_may_have_any_name_in_the_record_and_in_a_spreadsheet(kinds):
    kinds.provider.reply = lambda call: f"={call.text}"
    batch = kinds.client().submit_many(CLASH, [Order(item="tea", quantity=3), {"item": "배"}])

    assert batch.wait(60).counts.total == 2
    first, _ = batch.results()
    assert (first.id, first.status, first.error) == ("1", "succeeded", None)
    assert first.output == {"status": "=tea", "total": 3, "id": "mine", "error": "none"}
    assert first.usage.input_tokens > 0
    kinds.assert_exactly_once(batch.id, 2)
    kinds.invoke("wait", batch.id, "--out", "clash.csv")
    assert list(csv.reader((kinds.folder / "clash.csv").open(encoding="utf-8-sig"))) == [
        ["id", "status", "status (output)", "total", "id (output)", "error (output)", "error"],
        ["1", "succeeded", "'=tea", "3", "mine", "none", ""],
        ["2", "succeeded", "'=배", "1", "mine", "none", ""],
    ]


def test_each_way_in_which_a_handler_can_end(kinds):
    ways = ["raise", "exit", "fail", "skip", "misfit", "work"]
    results = list(kinds.client().submit_many("misbehave", [{"do": w} for w in ways]).results())

    assert [r.error.code if r.error else r.status for r in results] == [
        *("handler_error", "handler_error", "no_stock", "skipped", "invalid_output", "succeeded")
    ]
    assert re.match(
        r"KeyError: 'no such order' \(.*plugin.py, line \d+\)", results[0].error.message
    )
    assert "no such order" not in kinds.workers[0].log.read_text()


def test_whatever_a_handler_leaks_fails_its_job_once_and_spares_the_worker(kinds):
    errors = ["CancelledError", "KeyboardInterrupt", "GeneratorExit", "StopIteration"]
    in_tasks = ["cancelled task", "task that exits"]
    client = kinds.client()
    batches = [
        client.submit_many("leak", [{"error": error} for error in errors]),
        client.submit_many("leak_async", [{"error": error} for error in errors + in_tasks]),
    ]

    results = [result for batch in batches if batch.wait(20) for result in batch.results()]

    assert [(r.error.code, r.attempts) for r in results] == [("handler_error", 1)] * 10
    assert results[0].error.message.startswith("CancelledError")
    assert all(f'"{r.job_id}"' in kinds.workers[0].log.read_text() for r in results)


def test_a_job_that_is_always_put_off_slows_down_and_ends(mill):
    mill.start_worker(JOBMILL_PLUGINS=PLUGIN, JOBMILL_JOB_TIMEOUT_SECONDS=0.55)
    client = mill.client()

    hasty = client.submit("put_off", {"seconds": 0}).wait(20)

    assert hasty.error.code == "job_timeout" and len(mill.provider.calls) == 5
    assert not mill.redis.client.keys("*deferrals*")

    mill.provider.hold()
    job = client.submit("put_off", {"seconds": 1})
    eventually(lambda: mill.provider.in_flight)
    mill.redis.client.hset(keys.DEFERRALS + job.id, "0", "10000 0 0")
    mill.provider.release()
    assert job.wait(20).error.code == "too_many_deferrals"


def test_a_handler_that_catches_everything_cannot_turn_a_pause_into_a_result(kinds):
    kinds.provider.reply = lambda call: error(401)
    job = kinds.client().submit("misbehave", {"do": "swallow"})
    with pytest.raises(jobmill.BatchPausedError):
        job.wait(60)

    kinds.provider.reset()
    job.resume()
    assert job.wait(60).output == 1


def test_a_budget_holds(kinds):
    client = kinds.client(price_input=1000.0, price_output=1000.0)
    batch = client.submit_many(CLASH, [{"item": "tea"}] * 3, budget=0.01)

    with pytest.raises(jobmill.BatchPausedError, match="budget"):
        batch.wait(60)
    assert kinds.provider.calls == []
    batch.cancel()


def test_a_reply_that_does_not_fit_gets_one_more_try_and_only_a_success_is_cached(kinds):
    replies = iter(['{"value": ["c"]}', "No.", "No.", '```json\n{"value": ["b"]}\n```'])
    kinds.provider.reply = lambda call: next(replies)
    client = kinds.client()

    failed, fresh, cached = (client.submit("choose", "Which?").wait(60) for _ in range(3))

    assert failed.error.code == "bad_reply"
    assert "$.value.0" in kinds.provider.calls[1].text
    assert (fresh.output, fresh.cached, cached.output, cached.cached) == (["b"], False, ["b"], True)


def test_a_kind_has_no_cache_unless_it_asks(kinds):
    results = list(kinds.client().submit_many(CLASH, [{"item": "same"}] * 2).results())

    assert (len(kinds.provider.calls), [r.cached for r in results]) == (2, [False, False])


def test_a_bad_input_is_refused_alone_or_fails_alone(kinds, caplog):
    client, bad = kinds.client(), {"item": "tea", "quantity": "many"}
    with pytest.raises(jobmill.InputError, match=r"\$.quantity"):
        client.submit(CLASH, bad)
    with pytest.raises(jobmill.InputError, match='lacks "item"'):
        client.submit("clash", {})
    with pytest.raises(jobmill.NotFoundError, match=r"Choose from .*clash"):
        client.submit("clsh", {})

    with caplog.at_level(logging.WARNING, "jobmill"):
        inputs = [bad, {"item": object()}, *[{"item": "tea", "colour": "green"}] * 2]
        results = list(client.submit_many("clash", inputs).results())

    assert [r.error and r.error.code for r in results] == [*["invalid_input"] * 2, None, None]
    assert caplog.text.count('"colour" is left out') == 1


def test_columns_fill_fields_of_any_type(kinds):
    table = 'Item,QUANTITY,due,tags,shop\n007,2,2026-03-01,"[""a""]",서울\n8,,,,\n9,many,,,\n'
    lines = '{"item": 10, "quantity": 4, "id": 12345678901234567890}\n{"quantity": 1}\n'
    files = kinds.write("orders.csv", table), kinds.write("orders.jsonl", lines)

    done = kinds.invoke("submit", "주문", *files, "--json", "--metadata-column", "shop", expect=1)

    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [r.get("output", {}).get("given") for r in records] == [
        {"item": "007", "quantity": 2, "due": "2026-03-01", "tags": ["a"]},
        {"item": "8", "quantity": 1, "due": None, "tags": []},
        None,
        {"item": "10", "quantity": 4, "due": None, "tags": []},
        None,
    ]
    assert records[0]["metadata"] == {"shop": "서울"}
    assert records[3]["id"] == "12345678901234567890"
    missing = kinds.invoke("submit", "주문", kinds.write("other.csv", "name,n\ntea,1\n"), expect=2)
    assert 'has no column "item", only "name", "n"' in missing.stderr


def test_the_built_in_summarizer_is_a_kind_like_any_other(kinds):
    file = kinds.write("tickets.csv", "id,description\n7,The parcel is late.\n")

    record = json.loads(kinds.invoke("submit", "summarize", file, "--json").stdout)

    assert (record["id"], record["summary"][0]) == ("7", "The customer has a problem.")
    assert kinds.client().submit("summarize", {"text": "It broke."}).wait(60).summary


def test_http_lists_kinds_and_keeps_its_rules_for_them(kinds):
    server = kinds.server
    listed = {kind["name"]: kind for kind in server.read("/v1/kinds")["kinds"]}
    assert listed["clash"]["input_schema"]["required"] == ["item"]

    job = server.finish("kinds/double/jobs", key="once", input={"total": 2})
    assert job["result"]["output"] == {"total": 4}
    repeat = server.post("/v1/kinds/double/jobs", json={"input": {"total": 2}, "key": "once"})
    assert repeat.json()["id"] == job["id"]
    for path, body, expected in [
        ("double", {"input": {"total": 3}, "key": "once"}, (422, "key_reused")),
        ("double", {"input": {"total": 3, "totl": 1}}, (422, "invalid_request")),
        ("triple", {"input": {}}, (404, "not_found")),
        ("link", {"input": {}}, (422, "invalid_request")),
    ]:
        assert refusal(server.post(f"/v1/kinds/{path}/jobs", json=body)) == expected
    assert server.finish("kinds/summarize/jobs", input="It is late.")["result"]["summary"]


def test_the_async_client_submits_streams(kinds):
    async def totals():
        for total in range(3):
            yield {"total": total}

    async def main():
        async with kinds.client(jobmill.AsyncClient) as client:
            batch = await client.submit_many("double", totals())
            job = await client.submit("double", {"total": 5}, then="double")
            await job.wait(60)
            last = await (await job.follow_up()).wait(60)
            return [result.output["total"] async for result in batch.results()], last.output

    assert asyncio.run(main()) == ([0, 2, 4], {"total": 20})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("K = jobmill.Kind('eval', print)", "as a built-in is"),
        ("K = jobmill.Kind('a b', print)", "can't be named"),
        ("K = jobmill.Kind('k', print, input=type('T', (), {}))", "types that pydantic can check"),
    ],
)
def test_a_kind_that_cannot_work_is_refused_as_it_is_loaded(tmp_path, source, message):
    (path := tmp_path / "broken.py").write_text(f"import jobmill\n{source}")
    with pytest.raises(jobmill.InputError, match=message):
        offer_of(settings(plugins=[str(path)]))


@pytest.mark.parametrize("handler", [lambda only_one: 1, "no_such_module:handle"])
def test_a_handler_that_cannot_be_called_stops_the_worker(handler):
    with pytest.raises(jobmill.InputError, match="needs a function handler"):
        Handler(jobmill.Kind("k", handler))


def test_only_a_schema_with_closed_objects_is_sent_as_strict():
    strict = strict_schema(Order.model_json_schema())

    assert strict["required"] == ["item", "quantity", "due", "tags"]
    assert "default" not in json.dumps(strict)
    assert strict_schema({"type": "object", "additionalProperties": {"type": "integer"}}) is None


@pytest.mark.parametrize(
    "folder", ["schemas", "store", "llm", "files", "workers", "subscribers", "embedded"]
)
def test_neither_the_engine_nor_anything_below_kinds_names_one(folder):
    names = "|".join(BUILT_IN)
    # "run" and "link" are ordinary words too, so those count only as a whole string, and not where
    # that is a field's name, as in `{"run": step.run}`.
    naming = re.compile(rf"""["']({names})["'](?!: \w+\.\1\b)|\b(summarize|evals?)\b""")
    root = Path(jobmill.__file__).parent / folder
    sources = [path for path in root.rglob("*") if path.suffix in (".py", ".lua")]
    sources = [path for path in sources if path.name != "migrations.py"]  # Old formats name them.

    assert sources
    assert [(p.name, m[0]) for p in sources for m in naming.finditer(p.read_text())] == []
