"""Holds jobmill's requests and the stand-ins' replies against the vendors' OpenAPI documents.

Those aren't ours to copy, so these tests run only if HELP_DESK_SPECS names a folder with them:

    intercom.yaml  github.com/intercom/Intercom-OpenAPI: descriptions/2.16/api.intercom.io.yaml
    zendesk.json   github.com/jentic/jentic-public-apis: apis/openapi/zendesk.com/main/2.0.0/
    jira.json      the same repository: apis/openapi/atlassian.com/jira/*/

That Zendesk document lacks the bodies of the requests for a token and for tags, so those are
unchecked.
"""

import json
import os
import re
from datetime import date
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator

from tests.support.desks import AGENT

FOLDER = Path(os.environ.get("HELP_DESK_SPECS", "nowhere"))
# What Zendesk's reference describes, and its document of 2025 leaves out.
UNDESCRIBED = {"zendesk": {"page[size]", "page[after]", "sort", "page"}}


def load(vendor):
    if not (paths := list(FOLDER.glob(f"{vendor}.*"))):
        pytest.skip(f"HELP_DESK_SPECS has no {vendor}.json or {vendor}.yaml.")
    read = json.loads if paths[0].suffix == ".json" else lambda it: yaml.load(it, yaml.CSafeLoader)
    return _with_nulls(read(paths[0].read_text()))


def _with_nulls(part):
    """OpenAPI's `nullable`, as JSON Schema says it. Its alternatives overlap, so any will do."""
    if isinstance(part, list):
        return list(map(_with_nulls, part))
    if not isinstance(part, dict):
        return part
    part = {"anyOf" if k == "oneOf" else str(k): _with_nulls(v) for k, v in part.items()}
    return {"anyOf": [part, {"type": "null"}]} if part.get("nullable") is True else part


def faults(spec, vendor, exchange):
    def resolved(part):
        return resolved(_at(spec, part["$ref"])) if "$ref" in part else part

    def against(described, value):
        if (
            schema := resolved(described)
            .get("content", {})
            .get("application/json", {})
            .get("schema")
        ):
            validator = Draft4Validator(schema | {"components": spec["components"]})
            yield from (f"{it.json_path}: {it.message:.200}" for it in validator.iter_errors(value))

    paths = {re.sub(r"{\w+}", "{}", path): item for path, item in spec["paths"].items()}
    item = paths[re.sub(r"{\w+}", "{}", exchange.route)]
    operation = item[exchange.method.lower()]
    parameters = map(resolved, [*item.get("parameters", ()), *operation.get("parameters", ())])
    known = {it["name"] for it in parameters} | UNDESCRIBED.get(vendor, set())
    yield from (f"no parameter {name}" for name in exchange.query.keys() - known)
    yield from against(operation.get("requestBody", {}), exchange.body)
    yield from against(operation["responses"][str(exchange.status)], exchange.reply)


def _at(spec, reference):
    for step in reference.split("/")[1:]:
        spec = spec[step]
    return spec


def test_both_sides_keep_to_the_spec(running, desk):
    spec = load(vendor := type(desk).__name__.lower())
    desk.page_size, tickets = 1, [desk.open(f"Parcel {number}.") for number in range(4)]
    for is_public in True, False:
        desk.say(tickets[0], "We are on it.", AGENT, is_public)
    tickets[1].is_closed = True
    running.provider.reply = lambda call: '{"summary": ["Late."], "fields": {"is_late": true}}'
    words = ["summarize", desk.address, "--since", date(2020, 1, 1), "--write-back", "note"]
    words += [
        "--write-back",
        "tags",
        "--fields",
        running.write("f.yaml", "is_late: {type: boolean}"),
    ]
    running.invoke(*words)
    for ticket in tickets[2:]:
        desk.delete(ticket)
    running.invoke(*words)

    assert {f"{it.method} {it.route}" for it in desk.log} == desk.routes().keys()
    assert {(it.route, fault) for it in desk.log for fault in faults(spec, vendor, it)} == set()
    # The check can fail.
    note = next(it for it in desk.writes if "tags" not in it.route and it.status != 204)
    note.body = {"ticket": 1, "properties": 1}
    assert list(faults(spec, vendor, note))
