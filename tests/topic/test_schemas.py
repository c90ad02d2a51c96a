import json
from pathlib import Path

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_structured_event
from jsonschema import Draft202012Validator

from jobmill.schemas.events import TYPES
from tests.support.provider import SUMMARY, error
from tests.support.waiting import eventually

PUBLISHED = Path(__file__).parents[2] / "docs" / "schemas"


@pytest.mark.parametrize("path", sorted(PUBLISHED.iterdir()), ids=lambda path: path.name)
def test_the_schema_is_valid(path):
    Draft202012Validator.check_schema(json.loads(path.read_text()))


def test_real_events_of_every_type_and_kind_fit_their_schema(running):
    client = running.client()
    running.provider.reply = lambda call: error(400) if "poison" in call.prompt else SUMMARY
    tickets = [{"text": "환불해 주세요."}, {"text": "poison"}, {"id": "empty", "text": " "}]
    client.summarize_many(tickets).wait(60)
    running.provider.hold()
    held = client.summarize_many([{"text": f"Parcel {n} is late."} for n in range(3000)])
    held.cancel()
    running.provider.release()
    held.wait(60)
    running.provider.reply = lambda call: "4"
    running.write("suite.jsonl", [{"question": "2+2?", "gold": "4"}])
    running.invoke("eval", "suite.jsonl", "--target", "model")
    answer = json.dumps({"thought": "", "code": f"final_answer({SUMMARY})"})
    running.provider.reply = lambda call: answer
    running.invoke("run", "--session", "schemas", "The parcel is late.", expect=None)

    job, batch = (
        Draft202012Validator(json.loads((PUBLISHED / name).read_text()))
        for name in ("job-event.json", "batch-finished-event.json")
    )
    events = {(e["type"], e["data"]["kind"]): e for e in eventually(running.events)}
    assert {name for name, _ in events} == set(TYPES)
    assert {kind for _, kind in events} == {"summarize", "eval", "run"}
    for event in events.values():
        right, wrong = (batch, job) if "batch" in event["type"] else (job, batch)
        right.validate(event)
        assert not wrong.is_valid(event)
        message = HTTPMessage({}, json.dumps(event).encode())
        assert from_structured_event(message).get_data() == event["data"]

    for event in client.subscribe(kind="eval", type="batch", follow=False):
        verdict = event.data
    assert (verdict.passed, verdict.model_dump()["pass"]) == (True, True)
