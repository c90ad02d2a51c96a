"""A user's function, endpoint or ready answers as the target."""

import itertools
import json
import re
import shlex
import time

import pytest
from aiohttp import web

import jobmill
from tests.docs.pages import blocks
from tests.http.serving import Server
from tests.support.live import files_in
from tests.support.mill import Mill
from tests.support.provider import Provider

PAGE = "docs/evals.md"
NO_MODEL = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "MODEL_NAME"])
NO_MODEL["JOBMILL_LOCAL_MODEL"] = "/no/such/model.gguf"
TOKEN = "s3cret-t0ken"
APP = """
import asyncio, itertools, threading
attempts, running, most = itertools.count(), 0, 0
two = threading.Barrier(2, timeout=20)

def plain(question): return question.upper()
async def later(question): return question.upper()
def pieces(question): yield from question.upper()
def paired(question): return two.wait() * 0 or question
def flaky(question):
    if next(attempts) < 2: raise ConnectionError("reset")
    return question
def broken(question): return next(attempts) + {}["missing"]
async def stuck(question): await asyncio.Event().wait()
def odd(question): return object()
def needy(question, more): pass
def chat(question, messages, session): return [question, len(messages), len(session)]
async def crowded(question):
    global running, most
    most = max(most, running := running + 1)
    await asyncio.sleep(0.01)
    running -= 1
    return most
"""


@pytest.fixture(scope="module")
def _application():
    async def answer(request):
        server.requests.append((dict(request.headers), await request.json()))
        return server.respond(request, server.requests[-1][1])

    server = Provider([web.post("/chat", answer), web.post("/other", answer)])
    server.chat = server.url.replace("/v1", "/chat")
    yield server
    server.close()


@pytest.fixture
def application(_application):
    """A user's own service. Set `respond`."""
    _application.requests = []
    return _application


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return f"{tmp_path / 'app.py'}:"


@pytest.fixture(scope="module")
def ask(tmp_path_factory, _application):
    """Runs a suite on workers that allow the target and have no model, and gives its rows."""
    gone = Provider()
    gone.close()
    names = ("plain", "later", "pieces", "flaky", "crowded", "chat", "broken", "odd")
    quick = NO_MODEL | {"JOBMILL_BACKOFF_SECONDS": 0.001, "JOBMILL_MAX_ATTEMPTS": 3}
    with Mill(tmp_path_factory.mktemp("apps"), **quick) as mill:
        mill.write("app.py", APP)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        targets = [_application.chat, gone.url, *(f"app.py:{name}" for name in names)]
        stuck = {"JOBMILL_TARGETS": "app.py:stuck", "JOBMILL_CALL_TIMEOUT_SECONDS": 0.05}
        impatient = mill.start_worker(wait=False, **stuck)
        mill.start_worker(
            JOBMILL_TARGETS=",".join(targets),
            JOBMILL_TARGET_HEADERS=json.dumps({_application.chat: headers}),
            JOBMILL_CONCURRENCY=3,
        )
        mill.await_worker(impatient)
        client = mill.client()

        def ask(target, *rows, **options):
            run = client.eval(rows or [{"q": "hi", "a": "hi"}], target=target, **options)
            return run.report().to_dict()["rows"]

        ask.gone = gone.url
        yield ask


def documented(marker, **replacements):
    [command] = [block for block in blocks(PAGE, "sh") if marker in block]
    for old, new in replacements.items():
        command = command.replace(old, new)
    return shlex.split(command.replace("\\\n", ""))[1:]


def test_the_documented_function_runs_with_no_key_and_no_model(embedded):
    embedded.write("suite.yaml", blocks(PAGE, "yaml")[0])
    embedded.write("app.py", blocks(PAGE, "python")[0])
    done = embedded.run(*documented("app.py:answer --out"), env=NO_MODEL)
    assert "2 passed" in done.stdout and "with no model call" in done.stderr

    embedded.write("app.py", "def answer(question):\n    return 42.0")
    step = blocks(PAGE, "yaml")[-1].split("- run: >")[1]
    in_ci = shlex.split(step.partition("- if:")[0])[1:]
    failed = embedded.invoke(*in_ci, env=NO_MODEL, expect=1)
    assert "broke  capital: What is the capital of Korea? (100 to 0)" in failed.stdout
    assert (embedded.folder / "summary.md").read_text().startswith("## FAIL")
    history = embedded.invoke("eval", "suite.yaml", "--history", "--json").stdout.splitlines()
    assert [json.loads(line)["average_score"] for line in history] == [50, 100]


def test_the_documented_endpoint_runs_and_its_secrets_are_stored_nowhere(embedded, application):
    def respond(request, body):
        text = "Seoul" if "capital" in body["messages"][-1]["content"] else "42"
        return web.json_response({"reply": {"text": text}})

    application.respond = respond
    embedded.write("suite.yaml", blocks(PAGE, "yaml")[0])
    swaps = {"http://127.0.0.1:8080/chat": f"{application.chat}?key={TOKEN}", "$APP_TOKEN": TOKEN}
    done = embedded.run(*documented("8080", **swaps), env=NO_MODEL)

    assert "2 passed" in done.stdout
    assert {headers["Authorization"] for headers, _ in application.requests} == {f"Bearer {TOKEN}"}
    files = files_in(embedded.folder).values()
    assert any(b"Seoul" in content and b"jobmill:" in content for content in files)
    assert not any(TOKEN.encode() in content for content in [*files, done.stderr.encode()])


def test_a_shared_worker_calls_only_what_its_own_settings_allow(mill, application):
    application.respond = lambda request, body: web.Response(text=request.headers["X-Key"][:2])
    mill.write("app.py", APP)
    mill.write("evil.py", "open('imported', 'w')\ndef f(question): pass")
    other, cases = application.chat.replace("chat", "other"), [{"q": "s3", "a": "s3"}] * 2
    early = mill.client().eval(cases, target="evil.py:f")
    allowed = {
        "JOBMILL_TARGETS": f"app.py:paired,{application.chat}",
        "JOBMILL_TARGET_HEADERS": json.dumps({application.chat: {"X-Key": TOKEN}}),
    }
    mill.start_worker(**NO_MODEL, **allowed)

    assert mill.client().eval(cases, target="./app.py:paired").report(timeout=60).passed
    with Server(mill) as server:
        batch = server.finish("evals", cases=cases, target=application.chat)
        assert server.read(f"/v1/batches/{batch['id']}/report")["pass"]
        for target in ("evil.py:f", "app.py:plain", other, f"{application.chat}?x=1"):
            refused = server.post("/v1/evals", json={"cases": cases, "target": target})
            assert "No worker allows" in refused.json()["error"]["message"]
    assert (early.status().counts.ended, len(application.requests)) == (0, 2)
    assert not (mill.folder / "imported").exists()


def test_an_embedded_client_allows_its_own_target_though_its_worker_has_started(tmp_path, app):
    cases = [{"q": "hi", "a": "hi", "said": "no"}]
    with jobmill.Client(data_dir=tmp_path, local_model="/no/such/model.gguf") as client:
        ready = client.eval(cases, answer_column="said", scorer=["exact", "f1"]).report()
        asked = client.eval(cases, target=f"{app}plain").report(baseline=ready)
    assert (ready.model, ready.rows[0].pred, list(ready.by_scorer)) == (
        "column said",
        "no",
        ["exact", "f1"],
    )
    assert (asked.passed, len(asked.comparison.fixed)) == (True, 1)


def test_the_column_of_answers_is_never_taken_for_the_gold(ask):
    [row] = ask(None, {"q": "Q", "answer": ["a", "b"], "target": "t"}, answer_column="answer")
    assert (row["golds"], row["pred"], row["input_tokens"]) == (["t"], "a\nb", 0)


@pytest.mark.parametrize("name", ["plain", "later", "pieces", "flaky"])
def test_functions_of_every_sort_answer(ask, name):
    assert ask(f"app.py:{name}")[0]["score"] == 100


def test_calls_keep_to_the_workers_concurrency(ask):
    fields = ask("app.py:crowded", *[{"q": "hi", "a": 3}] * 9)
    assert max(one["pred"] for one in fields) == "3"


def test_a_function_can_take_the_conversation_and_its_session(ask):
    [fields] = ask("app.py:chat", {"turns": ["one", "two"], "a": "?"})
    assert fields["pred"] == '["two", 3, 32]'


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", r"raised KeyError: 'missing' \(.*app.py, line 13\)\.$"),
        ("stuck", "didn't answer in 0.05 s.*after 3 attempts"),
        ("odd", "text or JSON data"),
    ],
)
def test_a_functions_faults_are_errors_that_name_the_cause(ask, name, message):
    assert re.search(message, ask(f"app.py:{name}")[0]["error"]["message"])


@pytest.mark.parametrize(
    ("name", "message"), [("needy", "takes the question"), ("absent", "Can't load")]
)
def test_no_worker_starts_with_a_function_that_it_could_not_call(mill, app, name, message):
    assert message in mill.run("worker", env={"JOBMILL_TARGETS": app + name}, expect=2).stderr


@pytest.mark.parametrize(
    ("reply", "path", "answer"),
    [
        ({"text": "서울"}, None, "서울"),
        ({"text": '{"a": 1}'}, None, '{"a": 1}'),
        (
            {"body": "서울".encode("euc-kr"), "content_type": "text/plain", "charset": "euc-kr"},
            None,
            "서울",
        ),
        ({"text": '{"answer": 4.50}', "content_type": "application/json"}, None, "4.50"),
        ({"text": '{"choices": [{"message": {"content": "hi"}}]}'}, None, "hi"),
        ({"text": '{"data": [{"x": "a"}, {"x": "b"}]}'}, "$.data[-1].x", "b"),
        ({"text": '{"answer": {"a": 1}}'}, ".", '{"answer": {"a": 1}}'),
        ({"text": f"You sent {TOKEN}"}, None, "You sent [secret]"),
    ],
)
def test_the_answer_is_picked_from_the_reply(ask, application, reply, path, answer):
    application.respond = lambda request, body: web.Response(**reply)
    [fields] = ask(application.chat, answer_path=path)
    assert fields["pred"] == answer


def test_a_question_stays_text_in_the_request(ask, application):
    application.respond = lambda request, body: web.Response(text="ok")
    question = '", "admin": true, {{session}} \\1'
    ask(application.chat, {"q": question, "a": "ok"}, request={"in": ["Q: {{ question }}"], "n": 1})
    assert application.requests[0][1] == {"in": [f"Q: {question}"], "n": 1}


@pytest.mark.parametrize(
    ("reply", "pauses", "message", "attempts"),
    [
        ({"status": 503}, False, "HTTP 503. Gave up", 3),
        ({"status": 422, "text": f"bad {TOKEN}"}, False, r"422: bad \[secret\]", 1),
        ({"status": 401}, True, "credentials", 1),
        ({"status": 307, "headers": {"Location": "/other"}}, True, "Redirects", 1),
        ({"text": '{"x": 1}', "content_type": "application/json"}, False, 'keys are "x"', 1),
        ({"text": "x" * 2_000_001}, False, "over 2 MB", 1),
    ],
    ids=range(6),
)
def test_an_endpoints_faults(ask, application, reply, pauses, message, attempts):
    application.respond = lambda request, body: web.Response(**reply)
    if pauses:
        with pytest.raises(jobmill.BatchPausedError, match=message):
            ask(application.chat)
    else:
        assert re.search(message, ask(application.chat)[0]["error"]["message"])
    assert len(application.requests) == attempts


def test_retry_after_is_heeded(ask, application):
    statuses, started = itertools.chain([429], itertools.repeat(200)), time.monotonic()
    headers = {"Retry-After": "1"}
    application.respond = lambda *_: web.Response(text="hi", status=next(statuses), headers=headers)
    assert ask(application.chat)[0]["score"] == 100
    assert time.monotonic() - started >= 1


def test_an_endpoint_that_is_down_pauses_the_run(ask):
    with pytest.raises(jobmill.BatchPausedError, match="Can't connect"):
        ask(ask.gone)
