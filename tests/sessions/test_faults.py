import signal

from tests.sessions.fakes import answer, code, echoing_agent, new_input
from tests.support.waiting import eventually, freeze

BAD_CODE = {
    "loops": "while True: pass",
    "sleeps": "import time\ntime.sleep(3600)",
    "allocates": "x = 'a' * 10**10",
    "reads": "print(open('worker-0.log').read())",
    "snoops": "import os\nprint(os.environ['OPENAI_API_KEY'])",
}


def test_bad_code_stops_no_job_and_a_frozen_worker_is_fenced_off(mill):
    def reply(call):
        if (text := new_input(call)) not in BAD_CODE:
            return echoing_agent(call)
        return code(BAD_CODE[text]) if len(call.messages) == 2 else answer(["Recovered."])

    mill.provider.reply = reply
    limits = {"JOBMILL_LEASE_SECONDS": 1.5, "JOBMILL_SANDBOX_SECONDS": 0.3}
    first, client = mill.start_worker(**limits), mill.client()
    bad = [client.run(text, text) for text in BAD_CODE]
    assert client.run("weekly", "Week 1").wait(60).history_count == 1
    for result in (run.wait(60) for run in bad):
        assert result.summary == ["Recovered."]
        assert [bool(step["error"]) for step in result.steps] == [True, False]
    assert not any("sk-test-secret" in call.prompt for call in mill.provider.calls)
    assert "Week 1" not in first.log.read_text()

    mill.provider.hold()
    runs = [client.run("weekly", text) for text in ("Week 2", "Week 3")]
    eventually(lambda: mill.provider.in_flight)
    freeze(first)
    mill.provider.release()
    mill.start_worker(**limits)
    assert [run.wait(60).history_count for run in runs] == [2, 3]
    first.send_signal(signal.SIGCONT)
    first.terminate()  # It drains first, so its stale turn has had its chance to commit.
    first.wait(60)

    session = client.session("weekly")
    weeks = ["Week 1", "Week 2", "Week 3"]
    assert [turn.input for turn in session.history] == session.state["seen"] == weeks
    assert [new_input(call) for call in mill.provider.calls].count("Week 2") >= 2
    mill.assert_exactly_once(runs[0].id, 1)
