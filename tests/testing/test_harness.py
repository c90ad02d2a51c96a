import asyncio
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Literal

import pytest

import jobmill
from jobmill.testing import Harness, code, final_answer
from tests.docs.pages import ROOT, blocks
from tests.support.provider import Provider, error
from tests.support.waiting import eventually

ASKS = jobmill.Kind("asks", lambda job, given: job.ask(given["text"]))
HELLO = {"text": "안녕"}


def kind(handler):
    return jobmill.Kind("own", handler)


@pytest.fixture
def harness(jobmill_harness):
    return jobmill_harness


@pytest.mark.parametrize(
    "source", [it for it in blocks("docs/kinds.md", "python") if "def test_" in it], ids=len
)
def test_the_manuals_tests_pass(harness, source, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    exec(source, names := {})
    [test] = [it for name, it in names.items() if name.startswith("test_")]
    test(harness)


def test_a_job_ends_as_it_does_on_a_worker(mill):
    plugin = ROOT / "examples" / "refund_agent.py"
    answer = {"decision": "decline", "amount": 0, "reason": "No."}
    replies = [code("find_order('A-1001')\nrefund('A-1001', 5)"), final_answer(answer)]
    mill.provider.reply = lambda call: replies[len(call.messages) > 2]
    mill.start_worker(JOBMILL_PLUGINS=plugin)
    client = mill.client()
    turn = client.run("s", "Refund it.", agent="refunds", metadata={"a": 1})
    client.deny(eventually(lambda: list(client.approvals()))[0].id, reason="Used.")
    turn.wait()

    with Harness(plugins=[str(plugin)]) as harness:
        harness.reply(*replies)
        job = harness.run("refunds", "Refund it.", session="s", metadata={"a": 1}).deny("Used.")

    def lasting(value):
        if isinstance(value, list):
            return list(map(lasting, value))
        if not isinstance(value, dict):
            return value
        own = ("id", "_at", "time", "subject", "worker", "model", "usage", "tokens", "key", "_by")
        return {k: None if k.endswith(own) else lasting(v) for k, v in value.items()}

    events = [event.model_dump(mode="json", exclude_unset=True) for event in job.events]
    assert lasting(events) == lasting(mill.events())
    assert [it.messages for it in job.prompts] == [call.messages for call in mill.provider.calls]


def test_a_handlers_bug_is_raised_with_its_own_traceback(harness):
    with pytest.raises(ZeroDivisionError) as raised:
        harness.submit(kind(lambda job, given: 1 / 0), {})
    assert raised.traceback[-1].name == "<lambda>"


def test_a_missing_reply_fails_the_test_even_if_the_handler_catches_it(harness):
    def swallows(job, given):
        try:
            return job.ask("Is it late?")
        except Exception:
            return "no"

    with pytest.raises(AssertionError, match=r"(?s)no reply left.*Is it late\?"):
        harness.submit(kind(swallows), {})


def test_a_scripted_failure_ends_the_job_and_its_output_says_why(harness):
    harness.reply(jobmill.JobFailed("refused", "It won't."))
    job = harness.submit(ASKS, HELLO)
    assert [event.type for event in job.events] == ["jobmill.job.failed"]
    with pytest.raises(AssertionError, match=r"failed \(refused\): It won't"):
        _ = job.output
    job.replay()


def test_lists_vectors_and_concurrent_calls_can_be_scripted_in_an_async_test(harness):
    async def handler(job, given):
        first = await job.ask("List.", schema=list[int]), await job.embed(["a"], model="e")
        await job.back_off(3600, "crm", "down")
        return [*first, *await asyncio.gather(job.ask("a"), job.ask("b"))]

    async def test():
        harness.reply([1, 2], [[0.5, 1.0]], otherwise=lambda prompt: prompt.text.upper())
        return harness.submit(kind(handler), {}).replay().output

    assert asyncio.run(test()) == [[1, 2], [[0.5, 1.0]], "A", "B"]


def test_a_choice_is_scripted_as_itself_and_a_summary_is_an_output(harness):
    async def handler(job, given):
        return await job.ask("Which?", schema=Literal["billing", "shipping"])

    harness.reply("billing", {"summary": ["It is late."]})
    assert harness.submit(kind(handler), {}).output == "billing"
    assert harness.submit("summarize", "My parcel is late.").output == ["It is late."]


def test_a_deferred_job_pays_once_and_the_jobs_that_it_submits_can_be_run(harness):
    tries = []

    def handler(job, given):
        tries.append(job.ask("First."))
        if len(tries) == 1:
            raise jobmill.JobDeferred(60)
        job.submit("asks", HELLO)

    harness.add(ASKS)
    harness.reply("one", "two")
    job = harness.submit(kind(handler), {})
    assert (job.deferred_seconds, job.submitted) == (60, [])

    [child] = job.resume().submitted
    assert (tries, len(job.prompts), child.input) == (["one", "one"], 1, HELLO)
    assert child.resume().output == "two"


def test_turns_share_their_session_and_a_replay_adds_none(harness):
    agent = jobmill.Agent("helper", "Help.")
    harness.reply(final_answer("Noted."), final_answer("A-17"))
    harness.run(agent, "My order is A-17.").replay()
    assert "My order is A-17." in harness.run(agent, "Which?").prompts[0].text
    assert (harness.session().turns, harness.session("other").turns) == (2, 0)


@pytest.mark.parametrize(
    ("handler", "complaint"),
    [
        (
            lambda job, _: job.ask(f"Call {uuid.uuid4()}"),
            r'(?s)something else.*\+ +"content": "Call',
        ),
        (lambda job, _: uuid.uuid4().hex, "its output changed"),
        (lambda job, _: job.submit(ASKS, {"text": uuid.uuid4().hex}), "submitted jobs changed"),
        (lambda job, _: job.session.state.update(n=uuid.uuid4().hex), "session's state changed"),
    ],
)
def test_a_replay_finds_a_handler_that_is_not_safe_to_run_again(harness, handler, complaint):
    harness.reply(otherwise="Yes.")
    job = harness.submit(kind(handler), {}, session="s")
    with pytest.raises(AssertionError, match=complaint):
        job.replay()


def test_after_a_crash_in_a_tool_that_is_not_idempotent_a_person_decides(harness):
    sent = []

    def send(to):
        """Send a mail."""
        sent.append(to)

    harness.reply(code("send('ann')\nfinal_answer('sent')"))
    job = harness.run(jobmill.Agent("mailer", "Mail.", tools=[send]), "Go.")
    job.replay()
    crashed = job.replay(crash_in="send")

    assert (crashed.approval.cause, sent) == ("in_doubt", ["ann"])
    assert (crashed.approve().output, sent) == ("sent", ["ann", "ann"])


def test_a_harness_reads_none_of_the_developers_settings(monkeypatch):
    monkeypatch.setenv("JOBMILL_PLUGINS", "missing.py")
    monkeypatch.setenv("JOBMILL_EXECUTOR", "docker")
    with Harness() as harness:
        assert (harness.settings.plugins, harness.settings.executor) == ([], "monty")


def test_a_recording_replays_with_no_provider_and_holds_no_secret(tmp_path, monkeypatch):
    provider, path = Provider(), tmp_path / "replies.json"
    provider.reply = lambda call: (
        error(429) if len(provider.calls) == 1 else f"{call.headers['Authorization']} hunter2-crm"
    )
    variables = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "sk-test-secret"}
    variables |= {"CRM_TOKEN": "hunter2-crm", "JOBMILL_BACKOFF_SECONDS": "0.01"}
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with Harness(path, record=True) as harness:
            assert "sk-test-secret" in harness.submit(ASKS, HELLO).replay().output
    provider.close()

    assert json.loads(path.read_bytes())["exchanges"] == [
        {"messages": [{"role": "user", "content": "안녕"}], "reply": "Bearer [secret] [secret]"}
    ]
    assert "127.0.0.1" not in path.read_text()
    with Harness(path) as harness:
        with pytest.raises(AssertionError, match=r'(?s)--jobmill-record.*- +"content": "안녕"'):
            harness.submit(ASKS, {"text": "Hello"})
        assert harness.submit(ASKS, HELLO).output == "Bearer [secret] [secret]"


def test_the_plugin_imports_nothing_until_it_is_used_and_records_on_request(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import sys, pytest\n"
        "def test_unused(): assert 'jobmill' not in sys.modules\n"
        "@pytest.mark.parametrize('text', ['a/b', 'a?b'])\n"
        "def test_recorded(jobmill_recorded, text):\n"
        "    assert jobmill_recorded.submit('summarize', text).result.summary\n"
    )
    provider = Provider()
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "pytest", "-p", "pytest_jobmill"]
    live = {"OPENAI_BASE_URL": provider.url}
    subprocess.run([*command, "--jobmill-record"], cwd=tmp_path, env=env | live, check=True)
    provider.close()

    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    assert len(list(Path(tmp_path, "recordings", "test_own").iterdir())) == 2
