"""A model that has an answer of the right shape for whatever the manual's examples ask of it."""

import json
import zlib

from jobmill.testing import code, final_answer
from tests.reports.standin import PROBLEMS, echo, ticket_of

_PHRASES = [phrase for phrases in PROBLEMS.values() for phrase in phrases]
_PLAIN = {"string": "Seoul", "integer": 1, "number": 1, "boolean": True, "null": None}
_ANSWERS = {
    "answer_within_hours": {"team": "exports", "answer_within_hours": 24},
    "ask_a_person": {"decision": "refund", "amount": 39.5, "reason": "It is in time."},
    "summary": {"summary": ["Logins work, and refunds are slow."]},
}
"""An agent's answer, by a word of its output schema."""


def reply(call):
    if "final_answer" in call.prompt:
        if "refund order A-1001" in call.text:
            return code("refund('A-1001', 39.5)")
        system = call.messages[0]["content"]
        return final_answer(next((it for w, it in _ANSWERS.items() if f'"{w}"' in system), "Seoul"))
    if '"in_topic"' in call.text:
        return echo(call)
    schema = call.body.get("response_format", {}).get("json_schema", {}).get("schema")
    if not schema:
        return "Seoul" if "capital" in call.text else "42"
    answer = _instance(schema, schema)
    if ticket := ticket_of(call):
        phrase = _PHRASES[zlib.crc32(ticket.encode()) % len(_PHRASES)]  # Few are quick to embed.
        own = {"summary": [" ".join(ticket.split())[:70]], "problem_phrase": phrase}
        answer |= {name: value for name, value in own.items() if name in answer}
    return json.dumps(answer)


def _instance(schema, root):
    if reference := schema.get("$ref"):
        return _instance(root["$defs"][reference.rpartition("/")[2]], root)
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _instance(schema["anyOf"][-1], root)
    match schema["type"]:
        case "object":
            return {name: _instance(it, root) for name, it in schema["properties"].items()}
        case "array":
            return [_instance(schema["items"], root)]
        case [*_, kind] | kind:
            return _PLAIN[kind]
