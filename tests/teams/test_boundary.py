"""Every route and operation, tried by another team's admin with what the team north has.

The requests are made from the OpenAPI document and the operations' own fields, so a new one is
tried too. It counts as covered only if it gets past its checks. If yours doesn't, give its fields
`examples`, or add a value to `known`.

The server runs as a Redis user that may touch only south's keys and the fleet's, so Redis itself
records any attempt on another's.
"""

import json
import shutil
from contextlib import suppress
from itertools import product

import click
import pytest
from pydantic import TypeAdapter
from starlette.testclient import TestClient

import jobmill
from jobmill.cli import main
from jobmill.producers.backend import Adapter, Backend
from jobmill.schemas.callers import Caller, Role
from jobmill.server.app import build_app
from jobmill.server.monitor import Monitor
from jobmill.server.tokens import Token
from jobmill.settings import Settings
from tests.core.test_operations import commands
from tests.release import scenario
from tests.release.recordings import V2
from tests.release.scenario import cases, text, tickets
from tests.support.waiting import eventually

SECRET = "northsecret"
NAME = "weekly"
"""Of north's session, series and group, and any text that a request needs."""
IDS = {"batch_id", "job_id", "approval_id", "upload_id"}
TOKENS = [Token("ann", Role.ADMIN, team, team) for team in ("north", "south")]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with scenario.ScenarioMill(tmp_path_factory.mktemp("boundary")) as mill:
        shutil.copy(V2.folder / "files" / "plugin.py", mill.folder)
        mill.start_worker()
        allowed = "~jobmill:team:south:*", "~jobmill:fleet:*", "%R~jobmill:archive"
        mill.redis.client.execute_command("ACL SETUSER south on >south +@all", *allowed)
        yield mill


@pytest.fixture(scope="module")
def backends(fleet):
    def backend(url):
        own = {"model_name": "test-model", "openai_base_url": fleet.provider.url}
        settings = Settings(redis_url=url, data_dir=fleet.archive.parent, **own)
        return Backend(settings, lambda notice: None)

    confined = fleet.redis.url.replace("://", "://south:south@")
    with backend(fleet.redis.url) as whole, backend(confined) as south:
        yield whole.open(), south.open()


@pytest.fixture(scope="module")
def servers(backends):
    """North's, south's, and south's way into north's server, which keeps north's uploads."""
    whole, confined = (build_app(Monitor(it, ["north", "south"]), TOKENS) for it in backends)
    return [
        TestClient(app, headers={"Authorization": f"Bearer {team}"})
        for app, team in ((whole, "north"), (confined, "south"), (whole, "south"))
    ]


@pytest.fixture(scope="module")
def known(fleet, servers):
    """By the name of a field, the values to try."""
    north = fleet.client(team="north", data_dir=fleet.archive.parent, **scenario.SETTINGS)
    summaries = north.summarize_many(tickets(SECRET, 2), name=SECRET)
    exam = north.eval(cases(SECRET, 2), target="model", scorer="exact")
    report = north.report(scenario.week(SECRET, 0), series=NAME)
    turn = north.run(NAME, text(f"{SECRET} 0"))
    waiting = north.run("refunds", text(f"refund {SECRET}"), agent="cashier")
    [approval] = eventually(north.approvals)
    for made in summaries, exam, turn:
        made.wait(60)
    report.report(60)
    list(north.subscribe(NAME, start="start", follow=False))
    upload = servers[0].post("/v1/uploads", files={"file": (f"{SECRET}.csv", f"text\n{SECRET}")})
    exports = (
        servers[0].get(f"/v1/{it}/export", params={"id": NAME, "series": NAME})
        for it in ("sessions", "series")
    )
    session, series = (json.loads(it.text.replace(SECRET, "copied")) for it in exports)
    return {
        "data": [session],
        "export": [series],
        "batch_id": [summaries.id, exam.id, report.id],
        "job_id": [turn.id, waiting.id, f"{summaries.id}.0"],
        "approval_id": [approval.id],
        "upload_id": [upload.json()["id"]],
        "batch": [summaries.id],
        "kind": ["route"],
        "cron": ["0 0 1 7 *"],
        "format": ["csv"],
        "input": [{"text": "Late."}],
        "inputs": [[{"text": "Late."}]],
        "follow": [False],
    }


def candidates(schema, known, definitions, name=""):
    """Values for a JSON schema: north's where the name is known, else an example or the least."""
    if name in known:
        return known[name]
    if "$ref" in schema:
        return candidates(definitions[schema["$ref"].rpartition("/")[2]], known, definitions)
    examples = [it for it in schema.get("examples", schema.get("enum", ())) if it][:1]
    if examples and "properties" not in schema:
        return examples
    if options := schema.get("anyOf"):
        return candidates(options[0], known, definitions)
    if "properties" in schema:
        example = examples[0] if examples else {}
        names = [n for n in schema["properties"] if n in schema.get("required", ()) or n in known]
        names = [name for name in names if name in known or name not in example]
        values = (candidates(schema["properties"][n], known, definitions, n) for n in names)
        return [example | dict(zip(names, chosen, strict=True)) for chosen in product(*values)]
    if schema.get("type") == "array":
        return [candidates(schema.get("items", {}), known, definitions)[:1]]
    least = {"integer": 1, "number": 1, "boolean": True, "object": {}}
    return [least.get(schema.get("type"), NAME)]


def requests_for(path, route, known, definitions):
    wanted = [it for it in route.get("parameters", ()) if it["required"] or it["name"] in known]
    content = route.get("requestBody", {}).get("content", {})
    bodies = [] if content else [{}]
    if "multipart/form-data" in content:
        bodies.append({"files": {"file": ("a.csv", "text\nLate.")}})
    if "application/json" in content:
        schema = content["application/json"]["schema"]
        bodies += [{"json": body} for body in candidates(schema, known, definitions)]
    values = (candidates(it["schema"], known, definitions, it["name"]) for it in wanted)
    for body, *chosen in product(bodies, *values):
        given = {it["name"]: value for it, value in zip(wanted, chosen, strict=True)}
        query = {name: value for name, value in given.items() if f"{{{name}}}" not in path}
        yield {"url": path.format_map(given), "params": query, **body}


def trespasses(fleet):
    return [entry["object"] for entry in fleet.redis.client.acl_log()]


def test_no_route_shows_or_touches_anothers_data(fleet, servers, known):
    north, south, _ = servers
    document = north.get("/openapi.json").json()
    uncovered, shown_to_north = {}, 0
    for path, routes in document["paths"].items():
        for method, route in routes.items():
            names_an_id = any(f"{{{name}}}" in path for name in IDS)
            answers = []
            for request in requests_for(path, route, known, document["components"]["schemas"]):
                answers.append(answer := south.request(method, **request))
                assert answer.status_code != 500 and SECRET not in answer.text, (path, answer.text)
                assert not trespasses(fleet), path
                if method == "get":
                    shown_to_north += SECRET in north.request(method, **request).text
            statuses = {answer.status_code for answer in answers}
            assert not names_an_id or statuses <= {404, 422}, (path, answers[0].text)
            if statuses <= {400, 415, 422}:
                uncovered[f"{method} {path}"] = answers[0].text

    assert not uncovered, uncovered
    assert shown_to_north > 15  # So these requests do find the secret, for those who may.
    assert len(north.get("/v1/approvals").json()["approvals"]) == 1


def test_no_operation_without_a_route_does(fleet, backends, known, monkeypatch):
    monkeypatch.chdir(fleet.folder)  # One may write a file.
    found = [getattr(it, "operation", None) for it in commands(main, click.Context(main))]
    found += [getattr(getattr(jobmill.Client, it), "operation", None) for it in dir(jobmill.Client)]
    south = backends[1].acting_for(Caller("ann", Role.ADMIN, "south"), Adapter())
    uncovered = {}
    for operation in {it for it in found if it and not it.route}:
        given = {
            name: (known.get(name) or field.examples or [least_value(field, known)])[0]
            for name, field in operation.options("command").items()
            if field.is_required() or name in IDS
        }
        try:
            request = operation.of(given)
        except jobmill.InputError as error:
            uncovered[operation.__name__] = str(error)
            continue
        with suppress(jobmill.JobmillError):
            assert SECRET not in repr(request.perform(south)), operation
        assert not trespasses(fleet), operation

    assert not uncovered, uncovered


def least_value(field, known):
    with suppress(Exception):  # Not every type has a schema.
        schema = TypeAdapter(field.annotation).json_schema()
        return candidates(schema, known, schema.get("$defs"))[0]
    return NAME


def test_the_server_keeps_uploads_and_figures_by_team(servers, known):
    north, _, south = servers
    [upload] = known["upload_id"]
    form = {"upload": (None, upload)}

    assert south.post("/v1/summary-previews", files=form).status_code == 404
    assert south.delete(f"/v1/uploads/{upload}").status_code == 404
    assert SECRET in north.post("/v1/summary-previews", files=form).text
    assert [it.get("/v1/me").json()["team"] for it in (north, south)] == ["north", "south"]
    assert [SECRET in it.get("/v1/overview").text for it in (north, south)] == [True, False]
    assert ['team="north"' in it.get("/metrics").text for it in (north, south)] == [True, False]
