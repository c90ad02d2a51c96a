"""One request model stands behind an operation's flags, its route and its Python call."""

import inspect
import json
import re

import click
import pytest

import jobmill
from jobmill.cli import main
from jobmill.kinds.report.operations import editing, series, topic_jobs, tracking
from jobmill.producers import batches
from jobmill.producers.calls import Async
from jobmill.producers.operation import Only, Operation, marker
from jobmill.schemas.callers import Role
from tests.docs.pages import blocks
from tests.http.serving import Server, refusal
from tests.support.mill import Mill

FACES = {"command", "http", "python"}
# A handle's methods take no id, and call no operation: the operations call them.
ON_HANDLES = {
    batches.PauseBatch: jobmill.Batch.pause,
    batches.ResumeBatch: jobmill.Batch.resume,
    batches.CancelBatch: jobmill.Batch.cancel,
    batches.RetryBatch: jobmill.Batch.retry,
    batches.CancelJob: jobmill.Job.cancel,
    batches.ResumeJob: jobmill.Job.resume,
    batches.RetryJob: jobmill.Job.retry,
    editing.RenameTopic: jobmill.Series.rename,
    editing.MergeTopics: jobmill.Series.merge,
    editing.MoveTickets: jobmill.Series.move,
    topic_jobs.SplitTopic: jobmill.Series.split,
    editing.UndoEdit: jobmill.Series.undo,
    topic_jobs.CheckTopics: jobmill.Series.check,
    topic_jobs.GiveTopics: jobmill.Series.give,
    topic_jobs.TranslateTopics: jobmill.Series.translate,
    series.ConfigureSeries: jobmill.Series.configure,
    series.DeleteSeries: jobmill.Series.delete,
    tracking.TrackQuestion: jobmill.Series.track,
    tracking.UntrackQuestion: jobmill.Series.untrack,
    tracking.ListTracked: jobmill.Series.tracked,
}
OPTIONS_OF_SOME = {
    "link": "is an object of the caller's own Celery app",
    "headers": "never pass through Redis, so only a caller's own worker gets them",
    "by": "is the user's or the token's name elsewhere",
    "timeout": "is every command's own option, which also covers its other waits",
    "encoding": "is that of the command's file",
    "group": "needs acknowledgements, which a stream of server-sent events lacks",
    **dict.fromkeys(["cursor", "limit"], "page what the others stream"),
    "arguments": "are the words after -- in a schedule's command",
    "out": "is a path, which no request may name",
    "max_attempts": "counts a Python handler's failures",
}
OPERATIONS_OF_SOME = {
    **dict.fromkeys(["Summarize", "SubmitJob"], "a command reads files, so it submits batches"),
    **dict.fromkeys(["CancelJob", "ResumeJob", "RetryJob"], "a batch's command takes a job's id"),
    "Rescore": "is the option `rescore` of an eval",
    **dict.fromkeys(["PreviewSummaries", "PreviewReport"], "is the command's --dry-run"),
    **dict.fromkeys(["Examine", "RunAudit"], "looks at the machine that it runs on"),
    **dict.fromkeys(["ListGroups", "ListEndpoints"], "is the operator's"),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Mill(tmp_path_factory.mktemp("served")) as mill:
        [plugin] = [it for it in blocks("docs/kinds.md", "python") if "jobmill.Operation" in it]
        mill.env["JOBMILL_PLUGINS"] = mill.folder / mill.write("notes.py", plugin)
        mill.start_worker(wait=False)
        with Server(mill) as mill.server:
            yield mill


@pytest.fixture(scope="module")
def offered(served):
    """For each operation, the names that each of its faces really takes."""
    found = {}
    for command in commands(main, click.Context(main)):
        if operation := getattr(command, "operation", None):
            names = {name.strip("-").replace("-", "_") for p in command.params for name in p.opts}
            found.setdefault(operation, {})["command"] = names
    classes = [cls for name in jobmill.__all__ if inspect.isclass(cls := getattr(jobmill, name))]
    methods = [getattr(cls, name, None) for cls in classes for name in dir(cls)]
    calls = {method.operation: method for method in methods if hasattr(method, "operation")}
    for operation, method in (calls | ON_HANDLES).items():
        names = set(inspect.signature(method).parameters)
        names |= {"topics"} if "others" in names else set()
        found.setdefault(operation, {})["python"] = names | {"batch_id", "job_id", "series"}
    openapi = served.server.read("/openapi.json")
    for operation in descendants(Operation):
        if vars(operation).get("route") and operation.__module__.startswith("jobmill."):
            found.setdefault(operation, {})["http"] = names_in_route(openapi, operation)
    return found


def commands(command, context):
    yield command
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), context)


def descendants(cls):
    return {it for child in cls.__subclasses__() for it in (child, *descendants(child))}


def names_in_route(openapi, operation):
    method, path = operation.route.split()
    route = openapi["paths"][f"/v1{path}"][method.lower()]
    names = {parameter["name"] for parameter in route.get("parameters", ())}
    for content in route.get("requestBody", {}).get("content", {}).values():
        named = re.findall(r'schemas/(\w+Body)"', json.dumps(content["schema"]))
        schema = openapi["components"]["schemas"][named[0]] if named else content["schema"]
        names |= schema["properties"].keys()
    renamed = {"id": "session", "cases": "suite", "text": "ticket", "file": "files"}
    renamed |= {"export": "exported", "series": "name"}
    return names | {renamed[name] for name in names & renamed.keys()}


def test_every_option_is_in_the_command_in_http_and_in_python(offered):
    missing, limited = [], set()
    for operation, faces in offered.items():
        for name, field in operation.model_fields.items():
            wanted = set(marker(field, Only, Only(*FACES)).faces)
            limited |= {field.alias or name} if wanted != FACES else set()
            missing += [
                (operation.__name__, name, face)
                for face in wanted & faces.keys()
                if (field.alias or name) not in faces[face]
            ]

    assert len(offered) > 30 and missing == []
    assert limited == OPTIONS_OF_SOME.keys()


def test_whatever_changes_something_can_be_done_in_all_three_ways(offered):
    lacking = {it.__name__ for it in offered if it.role > Role.READ and offered[it].keys() != FACES}
    assert lacking == OPERATIONS_OF_SOME.keys()


def test_no_request_can_name_a_path(served):
    assert "path" not in re.findall(
        r'"format": ?"[\w-]*?(path)"', served.server.get("/openapi.json").text
    )
    secret = str(served.folder / served.write("secret.jsonl", [{"text": "Private."}]))
    for body in {"tickets": secret}, {"tickets": ["Late."], "fields": secret}:
        assert refusal(served.server.post("/v1/summary-batches", json=body))[0] == 422


@pytest.mark.parametrize(
    ("option", "value", "words", "cause"),
    [
        ("budget", -1, ["-1"], "The budget must be a number of dollars above 0, not -1.0."),
        ("priority", "top", ["top"], "priority: Input should be 'high', 'normal' or 'low'."),
        ("model", "m" * 301, ["m" * 301], "A model's name may have 300 characters"),
        ("then", "nothing", ["nothing"], "There is no job kind 'nothing'."),
        ("metadata", {"k": "v" * 9000}, ["k=" + "v" * 9000], "Metadata has at most 8,192 bytes"),
        ("name", "n" * 201, ["n" * 201], "name: String should have at most 200 characters."),
    ],
    ids=lambda value: str(value)[:10],
)
def test_all_three_refuse_a_bad_option_in_the_same_words(served, option, value, words, cause):
    file = served.write("late.jsonl", [{"text": "Late."}])
    body = {"tickets": ["Late."], option: value}

    with pytest.raises(jobmill.InputError, match=re.escape(cause)):
        served.client().summarize_many(**body)
    assert cause in served.invoke("summarize", file, f"--{option}", *words, expect=2).stderr
    assert cause in served.server.post("/v1/summary-batches", json=body).json()["error"]["message"]


def test_each_async_class_has_every_call_of_its_sync_one():
    names = [name for name in jobmill.__all__ if name.startswith("Async")]
    pairs = [(getattr(jobmill, name), getattr(jobmill, name[5:])) for name in names]
    lacking = {
        f"{awaited.__name__}.{name}"
        for awaited, plain in pairs
        for name in dir(plain)
        if not name.startswith("_") and not hasattr(awaited, name)
    }

    assert sum(issubclass(awaited, Async) for awaited, _ in pairs) > 3
    assert lacking == {"AsyncClient.through"}


def test_a_users_kind_brings_a_command_and_a_route(served):
    notes = [{"text": text} for text in ("One two", "Three four", "Five")]
    served.await_worker(served.workers[0])
    batch = served.client().submit_many("note", notes)
    batch.wait(60)

    printed = served.invoke("lengths", batch.id, "--at-least", 2).stdout
    answered = served.server.read(f"/v1/notes/{batch.id}/lengths", at_least=2)

    assert json.loads(printed) == answered == {"2": 2}
    assert (
        "--at-least: Input" in served.invoke("lengths", batch.id, "--at-least=0", expect=2).stderr
    )


def test_a_type_checker_sees_each_default():
    """It takes `Field(None)` for an argument that must be given, and `Field(default=None)` not."""
    ours = [it for it in descendants(Operation) if it.__module__.startswith("jobmill.")]
    by_position = re.compile(r"= Field\(\s*(?!\s|\w+=)")

    assert ours and [it for it in ours if by_position.search(inspect.getsource(it))] == []
