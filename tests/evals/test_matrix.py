"""Several models and prompts in one command."""

import asyncio
import json
import shlex
import signal

from tests.docs.pages import blocks
from tests.support.mill import Mill, finish
from tests.support.waiting import eventually


def test_the_documented_matrix_has_one_report_and_one_exit_status(running):
    def reply(call):
        is_weak = call.body["model"].endswith("mini") and "Be terse" in call.prompt
        return "Seoul" if "capital" in call.text else "41" if is_weak else "42"

    running.provider.reply = reply
    running.write("suite.yaml", blocks("docs/evals.md", "yaml")[0])
    running.write("terse.txt", "Be terse.")
    running.write("careful.txt", "Be careful.")
    [command] = [it for it in blocks("docs/evals.md", "sh") if "--model" in it]
    done = running.invoke(*shlex.split(command.replace("\\\n", "").splitlines()[-1])[1:], expect=1)

    report = json.loads((running.folder / "eval_result.json").read_bytes())
    assert [(run["variant"], run["average_score"]) for run in report["runs"]] == [
        ("gpt-5.4-mini + terse.txt", 50),
        ("gpt-5.4-mini + careful.txt", 100),
        ("gpt-5.4 + terse.txt", 100),
        ("gpt-5.4 + careful.txt", 100),
    ]
    assert [(it["id"], it["scores"]) for it in report["differences"]] == [
        ("product", [0, 100, 100, 100])
    ]
    assert report["runs"][3]["against_first"]["difference"] == 50
    assert report["runs"][3]["usage"]["cost_usd"] > report["runs"][1]["usage"]["cost_usd"]
    assert "3 of 4 runs met" in done.stdout and "Warning" not in done.stderr
    assert "gpt-5.4 + careful.txt" in (running.folder / "matrix.html").read_text()

    again = ["--rescore", "eval_result.json", "--baseline", "eval_result.json", "--scorer", "f1"]
    runs = json.loads(running.invoke("eval", *again, "--json", expect=1).stdout)["runs"]
    assert [run["comparison"]["before"] for run in runs] == [50, 100, 100, 100]
    assert len(running.provider.calls) == 8


def test_a_matrix_loses_no_case_to_a_killed_worker_and_keeps_its_finished_runs(tmp_path):
    async def stall_the_second_model(call):
        while call.body["model"] == "b" and int(call.text) % 2 and worker.returncode is None:
            await asyncio.sleep(0.02)
        return call.text

    with Mill(tmp_path, JOBMILL_LEASE_SECONDS=1) as mill:
        mill.provider.reply = stall_the_second_model
        worker = mill.start_worker()
        suite = mill.write("suite.jsonl", [{"q": str(n), "a": n} for n in range(10)])
        arguments = ["eval", suite, "--target", "model", "--model", "a", "--model", "b", "--json"]
        first = mill.start(*arguments)
        eventually(lambda: len(mill.events()) == 16 and mill.provider.in_flight == 5)
        first.send_signal(signal.SIGINT)
        finish(first, expect=130)
        worker.kill()
        worker.wait()

        mill.provider.calls.clear()
        second = mill.start(*arguments)
        for _ in "ab":
            assert any("Resuming batch" in line for line in second.stderr)
        mill.start_worker()
        runs = json.loads(finish(second).stdout)["runs"]
        assert [run["counts"]["passed"] for run in runs] == [10, 10]
        assert sorted(call.text for call in mill.provider.calls) == list("13579")
        for run in runs:
            mill.assert_exactly_once(run["batch_id"], 10)


def test_a_matrix_from_python_has_one_judge_and_a_key_finds_all_of_it(running):
    running.provider.reply = lambda call: '{"reason": "Fine.", "pass": true}'
    asked = {"target": "model", "model": ["a", "b"], "rubric": "Is kind.", "key": "nightly"}
    first, second = (running.client().eval([{"q": "Hi"}], **asked) for _ in "12")
    report = first.report()
    assert [(run.variant, run.average_score) for run in report.runs] == [("a", 100), ("b", 100)]
    assert [second.id, second.beside[0].id] == [run.batch_id for run in report.runs]
    assert sorted(call.body["model"] for call in running.provider.calls) == list("aaab")
