"""Providers that reject part of a request."""

import json

import pytest
from aiohttp import web

import jobmill
from jobmill.llm.terms import without_limits
from tests.support.mill import tickets
from tests.support.provider import SUMMARY, error

SCHEMA = {
    "type": "object",
    "properties": {
        "format": {"type": "array", "items": {"enum": [{"minimum": 1}]}, "maxItems": 3},
        "urgency": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 5}, {"type": "null"}]},
    },
}
API = {"chat": {}, "responses": {"JOBMILL_API": "responses"}}


def step(call):
    reply_format = call.body.get("response_format") or call.body.get("text", {}).get("format")
    if not reply_format or reply_format["type"] == "json_object":
        return "json" if reply_format else "text"
    return "strict" if "maxItems" in json.dumps(reply_format) else "loose"


def relayed(cause):
    body = {"message": "Provider returned error", "code": 400, "metadata": {"raw": cause}}
    return web.json_response({"error": body}, status=400)


def test_only_the_limits_leave_a_schema():
    assert without_limits(SCHEMA)["properties"] == {
        "format": {"type": "array", "items": {"enum": [{"minimum": 1}]}},
        "urgency": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    }


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("cause", "steps"),
    [
        ("format.schema: For 'array' type, property 'maxItems' is not supported", "strict loose"),
        (
            "For 'integer' type, properties maximum, minimum are not supported in a schema",
            "strict loose",
        ),
        (
            "'response_format' of type 'json_schema' is not supported with this model.",
            "strict json",
        ),
        ("response_format is not supported", "strict text"),
        ("Invalid schema", "strict loose json text"),
    ],
)
def test_a_schema_gives_way_by_the_fewest_steps(bench_with, api, cause, steps):
    steps = steps.split()
    bench = bench_with(**API[api])
    bench.provider.reply = lambda call: SUMMARY if step(call) == steps[-1] else relayed(cause)

    bench.summarize()
    result = bench.summarize()

    assert [step(call) for call in bench.provider.calls] == [*steps, steps[-1]]
    assert len(bench.client.batch(result.batch_id).status().notices) == 1


def test_one_rejected_schema_leaves_the_others_strict(bench):
    bench.provider.reply = lambda call: (
        relayed("Invalid schema") if step(call) != "text" and "Tags" in call.prompt else SUMMARY
    )

    bench.result(schema=True)
    assert step(bench.provider.calls[-1]) == "text"
    bench.summarize()

    assert step(bench.provider.calls[-1]) == "strict"


@pytest.mark.parametrize(
    ("is_rejected", "kept"),
    [
        (lambda call: step(call) == "strict", ("loose", True, "system")),
        (lambda call: step(call) in ("strict", "loose"), ("json", True, "system")),
        (lambda call: "temperature" in call.body, ("strict", False, "system")),
        (lambda call: len(call.messages) > 1, ("strict", True, "user")),
    ],
)
@pytest.mark.parametrize("count", [1, 30])
def test_the_option_behind_a_wordless_rejection_is_found_and_no_job_fails(
    bench, is_rejected, kept, count
):
    bench.provider.reply = lambda call: error(400, "Bad request") if is_rejected(call) else SUMMARY

    assert bench.client.summarize_many(tickets(count)).wait(60).counts.succeeded == count

    last = bench.provider.calls[-1]
    first = next(call for call in bench.provider.calls if len(call.messages) > 1)
    assert (step(last), "temperature" in last.body, last.messages[0]["role"]) == kept
    assert last.prompt.startswith(first.messages[0]["content"]) and "late parcel" in last.prompt


def test_tickets_that_are_rejected_for_their_text_loosen_nothing(bench):
    bench.provider.reply = lambda call: (
        error(400, f"Flagged: {call.text}") if "!" in call.text else SUMMARY
    )
    texts = ["The temperature is wrong!", "Your schema is wrong!", "Bad!"]

    results = list(bench.client.summarize_many(texts).results())
    bench.summarize()

    assert [result.error.code for result in results] == ["rejected"] * 3
    assert (step(last := bench.provider.calls[-1]), last.body["temperature"]) == ("strict", 0)


@pytest.mark.parametrize("count", [1, 3])
def test_a_provider_that_rejects_even_a_bare_request_blocks_the_batch(bench, count):
    bench.provider.reply = lambda call: error(400, "Switched off")
    batch = bench.client.summarize_many(tickets(count))

    with pytest.raises(jobmill.BatchPausedError, match="Switched off"):
        batch.wait(60)

    assert batch.status().counts.ended == 0


def test_a_schema_that_the_server_fails_on_is_not_retried_as_an_outage(bench):
    failure = "JSON schema conversion failed: unrecognized schema"
    bench.provider.reply = lambda call: error(500, failure) if step(call) == "strict" else SUMMARY

    bench.summarize()

    assert len(bench.provider.calls) == 2
