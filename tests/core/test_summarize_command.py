import csv
import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.support.mill import SHARED_DATA, bare_environment, finish, tickets
from tests.support.provider import SUMMARY, completion, error
from tests.support.waiting import eventually


def test_a_file_goes_to_rows_events_and_archive(running):
    name = running.write("many.jsonl", [*tickets(120), {"id": "blank", "text": " "}])

    done = running.run("summarize", name, "--out", "many-out.jsonl")

    rows = running.read_lines("many-out.jsonl")
    assert [row["id"] for row in rows] == [f"t{n}" for n in range(120)] + ["blank"]
    assert [row["status"] for row in rows] == ["succeeded"] * 120 + ["skipped"]
    assert len(running.provider.calls) == 120
    assert done.stdout == ""
    first_line = done.stderr.splitlines()[0]
    assert "test-model" in first_line and "127.0.0.1" in first_line
    batch_id = rows[0]["batch_id"]
    (manifest_path,) = running.archive.glob(f"*/{batch_id}/manifest.json")
    assert f"Archive: {manifest_path.parent}" in done.stderr
    manifest = json.loads(manifest_path.read_text())
    assert manifest["counts"]["succeeded"] == 120
    assert manifest["model"] == "test-model" and manifest["prompt_version"]
    assert manifest["usage"]["input_tokens"] == sum(row["usage"]["input_tokens"] for row in rows)
    running.assert_exactly_once(batch_id, 121)


def test_the_same_command_resumes_and_anything_that_shapes_answers_starts_anew(running):
    name = running.write("again.jsonl", tickets(3, "Again"))
    running.write("prompt.txt", "Say what {the customer} wants, in %s words.")

    def batch_of(*flags, **env):
        return running.invoke("summarize", name, "--detach", *flags, env=env).stdout.strip()

    first = batch_of()
    for command in ("wait", "export"):
        assert "is an input" in running.invoke(command, first, "--out", name, expect=2).stderr
    running.invoke("wait", first)
    assert "Resuming" in running.invoke("summarize", name, "--out", "again.csv").stderr
    assert len(running.provider.calls) == 3

    others = [batch_of("--prompt", "prompt.txt"), batch_of(MODEL_NAME="other-model")]
    assert batch_of(MODEL_NAME=None) == first
    others.append(batch_of("--fresh"))
    assert len({first, *others}) == 4
    for batch_id in others:
        running.client().batch(batch_id).wait(60)
    calls = running.provider.calls
    assert len(calls) == 12
    assert sum(call.body["model"] == "other-model" for call in calls) == 3
    assert sum("Say what {the customer} wants, in %s words." in call.prompt for call in calls) == 3


def test_bad_tickets_and_bad_replies_fail_alone_and_can_be_retried(running):
    replies = {
        "rejected": lambda call: error(400, "No."),
        "empty_reply": lambda call: "",
        "refused": lambda call: completion(call, "", refusal="I won't."),
        "cut_off": lambda call: completion(call, "The customer", cut_off=True),
        "provider_error": lambda call: error(500),
    }
    running.provider.reply = lambda call: next(
        (reply(call) for code, reply in replies.items() if f"({code})" in call.prompt), SUMMARY
    )
    name = running.write(
        "bad.jsonl", [{"id": code, "text": f"({code})"} for code in [*replies, "ok"]]
    )

    done = running.invoke("summarize", name, "--json", expect=1)

    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["error"]["code"] for row in rows[:-1]] == list(replies)
    assert [row["status"] for row in rows] == ["failed"] * 5 + ["succeeded"]
    batch_id = rows[0]["batch_id"]
    running.provider.reset()
    running.invoke("retry", batch_id)
    running.invoke("wait", batch_id, "--out", "mended.jsonl")
    assert {row["status"] for row in running.read_lines("mended.jsonl")} == {"succeeded"}
    assert len(running.provider.calls) == 5
    events = running.events(batch_id)
    assert len({event["id"] for event in events}) == len(events) == 6 + 1 + 5 + 1
    running.invoke("audit", batch_id)


def test_model_output_cannot_steer_the_terminal_and_logs_hold_no_text_or_key(running):
    running.provider.reply = lambda call: json.dumps({"summary": ["[red]배송\x1b]0;x\x07 지연"]})
    name = running.write("odd.jsonl", [{"id": "\x1b[2J", "text": "택배가 안 와요 (private words)"}])

    done = running.run("summarize", name, env={"LC_ALL": "C"})

    assert "[red]배송" in done.stdout and "\x1b" not in done.stdout + done.stderr
    log = running.workers[0].log.read_text()
    assert all(json.loads(line)["event"] for line in log.splitlines())
    assert "private words" not in log and "sk-test-secret" not in log


def test_a_terminal_gets_a_progress_bar(running):
    running.provider.hold()
    screen, terminal = pty.openpty()
    name = running.write("bar.jsonl", tickets(2, "Bar"))
    command = running.start(
        "summarize", name, stderr=terminal, env={"TERM": "xterm", "COLUMNS": 99}
    )
    seen = b""
    while b"0/2 done" not in seen:
        seen += os.read(screen, 4096)
    running.provider.release()

    assert command.communicate(timeout=60)[0].count("The customer has a problem.") == 2
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("args", "env", "words"),
    [
        (["missing.csv"], {}, "missing.csv"),
        (["ok.jsonl"], {"JOBMILL_CONCURRENCY": "many"}, "JOBMILL_CONCURRENCY"),
        (["ok.jsonl"], {"JOBMILL_REDIS_URL": "localhost:6379"}, "redis://"),
        (["ok.jsonl"], {"JOBMILL_REDIS_URL": "redis://127.0.0.1:1/db3"}, "database"),
        (["ok.jsonl", "--out", "ok.jsonl"], {}, "ok.jsonl"),
    ],
)
def test_bad_input_exits_2_before_any_call(running, args, env, words):
    running.write("ok.jsonl", tickets(1))

    assert words in running.invoke("summarize", *args, env=env, expect=2).stderr
    assert running.provider.calls == []


def test_an_unreachable_redis_exits_3_without_its_password(running):
    url = f"unix://:hunter2@{running.folder}/nothing.sock"

    done = running.run("status", env={"JOBMILL_REDIS_URL": url}, expect=3)

    assert "JOBMILL_REDIS_URL" in done.stderr and "hunter2" not in done.stderr


def test_waiting_says_when_no_worker_takes_the_kind_and_ctrl_c_says_how_to_resume(mill):
    mill.start_worker("--kind", "eval")
    command = mill.start("summarize", mill.write("in.jsonl", tickets(2)))
    assert any("No worker is alive for summarize" in line for line in command.stderr)

    command.send_signal(signal.SIGINT)

    assert "jobmill wait b-" in finish(command, 130).stderr
    assert mill.provider.calls == []


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="needs the public data sets")
def test_two_workers_share_a_real_export(mill):
    workers = mill.start_workers(2)
    export = SHARED_DATA / "tickets" / "customer_support_tickets.csv"

    mill.run("summarize", export, "--out", "out.jsonl")

    rows = mill.read_lines("out.jsonl")
    with export.open(encoding="utf-8", newline="") as file:
        assert [row["id"] for row in rows] == [row["Ticket ID"] for row in csv.DictReader(file)]
    mill.assert_exactly_once(rows[0]["batch_id"], 3221)
    eventually(lambda: all(mill.advert(worker).counters.get("jobs") for worker in workers))


def test_a_command_loads_only_what_it_needs_and_its_help_describes_its_options(running):
    loaded = running.run("status", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr

    assert "jobmill.store.connection" in loaded
    assert not re.findall(r"jobmill\.(?:files\.layout|llm\.replies|sources\.jira)|aiohttp", loaded)
    assert "Default: normal." in running.run("summarize", "--help").stdout


def test_producers_and_help_stay_light(running):
    program = """
import sys, jobmill, jobmill.cli
assert not {"pydantic", "redis", "rich"} & sys.modules.keys()
with jobmill.Client(sys.argv[1]) as client:
    client.summarize("Where is my parcel?").wait(60)
print({"openai", "smolagents", "celery"} & sys.modules.keys())
"""
    command = [sys.executable, "-c", program, running.redis.url]

    assert (
        subprocess.check_output(command, env=bare_environment(), cwd=running.folder) == b"set()\n"
    )
