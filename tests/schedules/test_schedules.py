"""Schedules, through the command, Python and HTTP. A cron expression's sixth field is seconds."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import jobmill
from jobmill.producers.scheduling import next_time
from jobmill.store import schedules
from tests.http.serving import Server, echo, refusal
from tests.support.attending import attending
from tests.support.chat_room import SECRET, ChatRoom, assert_secret_is_kept
from tests.support.live import bytes_in, dump_of
from tests.support.mill import Mill, tickets
from tests.support.provider import SUMMARY, completion, error
from tests.support.waiting import eventually

EACH_SECOND, YEARLY = "* * * * * *", "0 0 1 7 *"
PRICES = {"JOBMILL_PRICE_INPUT": 1, "JOBMILL_PRICE_OUTPUT": 1}
TOKENS = {name: f"{name}-token-0123456789" for name in ("ann", "bob", "eve")}
PLUGIN = "import jobmill\nKIND = jobmill.Kind('count', lambda job, row: len(row['text']))\n"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Mill(tmp_path_factory.mktemp("schedules"), **PRICES) as mill, ChatRoom() as mill.room:
        mill.env["JOBMILL_PLUGINS"] = mill.folder / mill.write("counting.py", PLUGIN)
        mill.start_workers(2, JOBMILL_CHANNELS=f"desk={mill.room.url} north/far={mill.room.url}")
        roles = {"ann": "submit", "bob": "submit", "eve": "read"}
        listed = ",".join(f"{name}:{role}:{TOKENS[name]}" for name, role in roles.items())
        with Server(mill, JOBMILL_API_TOKENS=listed) as mill.server:
            mill.jobs = mill.client()
            yield mill


@pytest.fixture
def fleet(shared):
    shared.forget_replies()
    yield shared
    shared.room.is_down = False
    for schedule in shared.jobs.schedules():
        shared.jobs.delete_schedule(schedule.name)


def add(mill, name, *words, cron=YEARLY, flags=(), expect=0):
    return mill.invoke("schedule", "add", name, "--cron", cron, *flags, "--", *words, expect=expect)


def run(mill, name, expect=0):
    return json.loads(mill.invoke("schedule", "run", name, "--json", expect=expect).stdout)


def ended(client, name):
    return [run for run in client.schedule(name).runs if run.has_ended]


def move_back(mill, name, **hours):
    """As if these moments of a schedule had been so many hours ago."""
    moments = {field: datetime.now(UTC) - timedelta(hours=ago) for field, ago in hours.items()}
    schedules.change(mill.store, name, lambda schedule: vars(schedule).update(moments))


def batches_named(mill, name):
    return [it for it in mill.events(type_prefix="jobmill.batch") if it["data"]["name"] == name]


def ask(mill, who, method, path, **body):
    headers = {"Authorization": f"Bearer {TOKENS[who]}"}
    return mill.server.request(method, f"/v1/schedules{path}", json=body or None, headers=headers)


def test_each_time_makes_one_run_whatever_the_number_of_workers(fleet):
    add(fleet, "often", "summarize", fleet.write("often.jsonl", tickets(3)), cron=EACH_SECOND)

    eventually(lambda: len(ended(fleet.jobs, "often")) >= 2)
    fleet.invoke("schedule", "pause", "often")
    eventually(lambda: not fleet.jobs.schedule("often").open_run)

    runs = fleet.jobs.schedule("often").runs[::-1]
    assert [it["subject"] for it in batches_named(fleet, "often")] == [r.batch_ids[0] for r in runs]
    assert len({int(it.started_at.timestamp()) for it in runs}) == len(runs)
    assert [it.new_inputs for it in runs[:2]] == [3, 0] and len(fleet.provider.calls) == 3
    assert "paused" in fleet.invoke("schedule", "list").stdout
    assert "next runs on" in fleet.invoke("schedule", "resume", "often").stdout


def test_a_run_outlives_its_worker_and_the_times_that_it_overran_make_one_more(mill):
    mill.env["JOBMILL_LEASE_SECONDS"] = 0.5
    os.mkfifo(slow := mill.folder / "slow.jsonl.pipe")
    export = mill.folder / mill.write("slow.jsonl", tickets(2))
    add(mill, "slow", "summarize", export, cron=EACH_SECOND)
    slow.replace(export)  # The first worker waits for the file's content until it is killed.
    client, first = mill.client(), mill.start_worker()
    eventually(lambda: [it for it in client.schedule("slow").runs if it.attempts])
    first.send_signal(signal.SIGKILL)
    export.unlink()
    mill.write(export.name, tickets(2))
    mill.provider.hold()
    mill.start_worker()

    eventually(lambda: mill.provider.calls)
    overdue = client.schedule("slow").next_run.timestamp() + 2
    eventually(lambda: mill.store.now() > overdue)
    assert [(it.number, it.attempts) for it in client.schedule("slow").runs] == [(1, 2)]
    mill.provider.release()

    second, first_run = eventually(lambda: (runs := ended(client, "slow"))[1:] and runs[-2:])
    assert first_run.state == "succeeded" and second.started_at >= first_run.finished_at
    assert len(mill.provider.calls) == 2


def test_serve_alone_makes_up_once_for_missed_times_and_no_other_command_does(embedded):
    embedded.write("export.jsonl", tickets(2))
    with jobmill.Client(data_dir=embedded.folder / ".jobmill") as client:
        soon = datetime.fromtimestamp(datetime.now(UTC).timestamp() + 2, UTC)
        seconds = sorted({soon.second, min(soon.second + 1, 59)})
        cron = f"{','.join(map(str, seconds))} {soon:%M %H %d %m} *"
        due = client.add_schedule(
            "missed",
            "summarize",
            cron=cron,
            arguments={"tickets": embedded.folder / "export.jsonl"},
        ).next_run
        add(embedded, "by-hand", "summarize", embedded.write("other.jsonl", tickets(1, "Other")))
        eventually(lambda: datetime.now(UTC).timestamp() > due.timestamp() + 1)

        assert run(embedded, "by-hand")["state"] == "succeeded"
        assert client.schedule("missed").runs == []
        with Server(embedded):
            [made] = eventually(lambda: ended(client, "missed"))

        assert made.new_inputs == 2 and (client.schedule("missed").next_run - due).days > 300


@pytest.mark.parametrize(
    ("cron", "after", "times"),
    [
        ("0 9 * * MON", "2026-03-01T00:00Z", ["03-02 14:00", "03-09 13:00"]),
        ("30 2 * * *", "2026-03-07T12:00Z", ["03-08 07:00", "03-09 06:30"]),
        ("30 1 * * *", "2026-10-31T12:00Z", ["11-01 05:30", "11-02 06:30"]),
        ("0 * * * *", "2026-11-01T04:30Z", ["11-01 05:00", "11-01 06:00", "11-01 07:00"]),
    ],
)
def test_a_change_of_the_clocks_neither_skips_nor_repeats_a_run(cron, after, times):
    moment = datetime.fromisoformat(after)
    for expected in times:
        moment = next_time(cron, "America/New_York", moment)
        assert f"{moment:%m-%d %H:%M}" == expected


def test_the_owner_is_told_once_of_a_failure_and_of_its_end(fleet):
    export = fleet.folder / fleet.write("gone.jsonl", tickets(1))
    add(fleet, "gone", "summarize", export.name, flags=["--notify", fleet.room.url])
    export.unlink()
    fleet.room.is_down = True

    assert all("gone.jsonl" in run(fleet, "gone", expect=3)["problem"] for _ in range(2))
    eventually(lambda: "couldn't be sent" in fleet.invoke("schedule", "list").stdout)
    [failing] = (it for it in fleet.jobs.messages(unsent=True, text=True) if it.schedule == "gone")
    assert (failing.state, failing.news) == ("failing", "has failed") and failing.failures
    assert "gone.jsonl" in failing.body
    fleet.room.is_down = False
    eventually(lambda: fleet.room.about("gone"))
    fleet.write(export.name, tickets(1))
    run(fleet, "gone")

    eventually(lambda: fleet.room.about("gone works"))
    assert fleet.room.titles("gone") == [
        "The schedule gone has failed",
        "The schedule gone works again",
    ]
    eventually(lambda: not fleet.jobs.messages(unsent=True))
    listed = json.loads(fleet.invoke("messages", "--text").stdout)[:2]
    assert [(it["state"], it["title"], it["body"]) for it in listed[::-1]] == [
        ("sent", title, None) for title in fleet.room.titles("gone")
    ]
    assert [it["name"] for it in json.loads(fleet.invoke("channels").stdout)] == ["desk"]
    assert "north/" not in fleet.invoke("status", "--json").stdout
    assert SECRET not in fleet.invoke("schedule", "list", "--json").stdout
    assert_secret_is_kept(fleet)


def test_the_owner_is_told_when_nothing_new_comes(fleet):
    flags = "--notify", "desk", "--quiet-hours", 1e-6
    add(fleet, "stale", "summarize", fleet.write("stale.jsonl", tickets(1)), flags=flags)

    assert [run(fleet, "stale")["new_inputs"] for _ in range(2)] == [1, 0]

    eventually(lambda: fleet.room.about("stale"))
    assert fleet.room.titles("stale") == ["The schedule stale has gone quiet"]


def test_after_a_week_an_input_is_quiet_at_twice_its_longest_lull(fleet):
    add(fleet, "lull", "summarize", fleet.write("lull.jsonl", tickets(1, "Lull")))

    def is_quiet(**hours):
        move_back(fleet, "lull", **hours)
        fleet.jobs.run_schedule("lull", timeout=60)
        return "quiet" in fleet.jobs.schedule("lull").told

    assert not is_quiet(created_at=100, last_input_at=10)  # Its first input ends a lull of ten.
    assert not is_quiet(last_input_at=50)
    assert not is_quiet(created_at=200, last_input_at=19)
    assert is_quiet(last_input_at=21)

    fleet.invoke("summarize", fleet.write("lull.jsonl", tickets(2, "Lull")))
    assert not is_quiet() and fleet.jobs.schedule("lull").runs[0].new_inputs == 0


def test_the_owner_is_told_of_a_run_that_holds_up_the_next(fleet):
    words = "summarize", fleet.write("late.jsonl", tickets(1, "Late"))
    add(fleet, "late", *words, flags=["--notify", "desk"])
    fleet.provider.hold()
    fleet.invoke("schedule", "run", "late", "--detach")
    eventually(lambda: fleet.provider.in_flight)

    move_back(fleet, "late", next_run=2)

    [told] = eventually(lambda: fleet.room.about("late is late"))
    fleet.provider.release()
    assert "Run 1 holds up the next." in told["message"]
    eventually(lambda: len(ended(fleet.jobs, "late")) == 2)


def test_an_erasure_takes_a_schedules_own_inputs_and_what_its_errors_quote(fleet):
    for name, who in ("ran", "z"), ("unrun", "z"), ("other", "y"):
        inputs = [{"text": f"Secret of {who}.", "metadata": {"who": who}}]
        arguments = {"kind": "count", "inputs": inputs}
        fleet.jobs.add_schedule(name, "submit", cron=YEARLY, arguments=arguments)
    cases = {"suite": [{"q": "Secret of z?", "a": "4"}], "target": "model"}
    fleet.jobs.add_schedule("gate", "eval", cron=YEARLY, arguments=cases)
    fleet.jobs.summarize("Hello.", metadata={"who": "z"}).wait()
    dated = fleet.write("dated.jsonl", [{"text": "Hello.", "date": "1404/12/11"}])
    add(fleet, "dated", "report", dated, "--date-column", "date", flags=["--notify", "desk"])
    fleet.room.is_down = True
    _, gate, failed = (fleet.jobs.run_schedule(it, timeout=60) for it in ("ran", "gate", "dated"))
    assert "1404/12/11" in failed.problem

    done = fleet.invoke("erase", "--where", "who=z", "--yes")
    fleet.invoke("erase", "--batch", gate.batch_ids[0], "--yes")

    stored = dump_of(fleet.store.redis) + bytes_in(fleet.archive)
    assert b"Secret of z" not in stored and b"Secret of y" in stored
    assert b"1404/12/11" not in stored
    assert "The schedule unrun listed" in done.stderr
    assert "An erasure has taken" in fleet.jobs.run_schedule("ran", timeout=60).problem


def test_a_removed_token_runs_nothing_more(mill):
    mill.start_worker()
    mill.env["JOBMILL_LEASE_SECONDS"], client = 0.5, mill.client()
    body = {"cron": YEARLY, "command": "eval", "arguments": {"cases": [{"q": "2+2?", "a": "4"}]}}
    body["arguments"] |= {"target": "model", "threshold": 0}
    both = ",".join(f"{name}:submit:{TOKENS[name]}" for name in ("ann", "bob"))
    with Server(mill, JOBMILL_API_TOKENS=both) as mill.server:
        for who in "ann", "bob":
            ask(mill, who, "POST", "", **body, name=who)
    assert client.run_schedule("ann", timeout=60).state == "succeeded"  # No server need run.

    with Server(mill, JOBMILL_API_TOKENS="bob:submit:another-secret-0123456789"):
        refused = eventually(lambda: client.run_schedule("ann", timeout=60).problem)

    assert "Its token, ann, has been removed" in refused
    assert client.run_schedule("bob", timeout=60).state == "succeeded"


def test_a_budget_holds_a_run_up_and_the_next_turn_finishes_it(fleet):
    fleet.provider.reply = lambda call: completion(call, SUMMARY, usage=(500, 500))
    words = "summarize", fleet.write("dear.jsonl", tickets(12))
    add(fleet, "dear", *words, flags=["--monthly-budget", 0.008, "--notify", "desk"])

    assert [run(fleet, "dear", expect=3)["state"] for _ in range(2)] == ["paused"] * 2
    assert 0 < fleet.jobs.schedule("dear").spent_usd <= 0.008
    assert "budget" in eventually(lambda: fleet.room.about("dear"))[0]["message"]

    assert "--replace" in add(fleet, "dear", *words, expect=2).stderr
    add(fleet, "dear", *words, flags=["--replace"])
    assert run(fleet, "dear")["number"] == 2
    schedule = fleet.jobs.schedule("dear")
    assert [it.new_inputs for it in schedule.runs] == [0, 12] and len(fleet.provider.calls) == 12
    assert schedule.spent_usd == pytest.approx(0.012)


def test_a_runs_cost_is_unknown_only_if_it_called_a_model_that_has_no_price(mill):
    mill.start_worker()
    add(mill, "unpriced", "summarize", mill.write("unpriced.jsonl", tickets(2)))

    assert "2 new inputs. Cost: unknown." in mill.invoke("schedule", "run", "unpriced").stdout
    assert run(mill, "unpriced")["cost_usd"] == 0


def test_whoever_waits_never_takes_a_run_that_is_being_resumed_for_stuck(fleet, monkeypatch):
    fleet.provider.reply = lambda call: completion(call, SUMMARY, usage=(500, 500))
    words = "summarize", fleet.write("held.jsonl", tickets(12))
    add(fleet, "held", *words, flags=["--monthly-budget", 0.008])
    assert run(fleet, "held", expect=3)["state"] == "paused"
    fleet.invoke("schedule", "set", "held", "--monthly-budget", 5)
    looks, find, replace = [], schedules.find, schedules.replace

    def replace_and_be_seen(*args):
        stored, before = replace(*args), len(looks)
        eventually(lambda: waiter.done() or len(looks) > before + 1)
        return stored

    with ThreadPoolExecutor() as threads:
        with attending(fleet, "held") as step:
            waiter = threads.submit(fleet.jobs.run_schedule, "held", timeout=60)
            eventually(lambda: find(fleet.store, "held").is_asked)
            monkeypatch.setattr(schedules, "find", lambda *it: looks.append(it) or find(*it))
            monkeypatch.setattr(schedules, "replace", replace_and_be_seen)
            step()
        assert (waiter.result().number, waiter.result().state) == (2, "succeeded")


def test_its_owner_changes_its_times_and_channels_and_nothing_else(fleet):
    suite = {"cases": [{"q": "2+2?", "a": "4"}], "target": "model"}
    made = ask(fleet, "ann", "POST", "", name="own", cron=YEARLY, command="eval", arguments=suite)
    when = {"cron": "30 8 29 2 *", "timezone": "Asia/Seoul"}

    assert refusal(ask(fleet, "bob", "POST", "/own", **when))[0] == 403
    for bad in {"cron": "soon"}, {"timezone": "Mars"}, {"notify": ["far"]}, {"send_to": ["desk"]}:
        assert refusal(ask(fleet, "ann", "POST", "/own", monthly_budget=1, **bad))[0] == 422
    changed = ask(fleet, "ann", "POST", "/own", **when, notify=["desk"]).json()

    times = fleet.jobs.preview_schedule(**when).times
    assert [f"{it:%m-%d %H:%M%z}" for it in times] == ["02-29 08:30+0900"] * 5
    assert datetime.fromisoformat(changed["next_run"]) == times[0] < times[1]
    assert changed == made.json() | when | {"notify": ["desk"], "next_run": changed["next_run"]}
    assert ask(fleet, "ann", "POST", "/own", notify=[]).json()["notify"] == []


def test_a_report_can_be_sent_to_a_channel_that_hears_of_no_trouble(fleet):
    arguments = {"tickets": fleet.folder / fleet.write("sent.jsonl", []), "notify": ["desk"]}
    made = fleet.jobs.add_schedule("sent", "report", cron=YEARLY, arguments=arguments, notify=[])

    assert (made.notify, made.arguments["notify"]) == ([], ["desk"])
    assert fleet.jobs.change_schedule("sent", send_to=[]).arguments["notify"] == []


def test_failed_jobs_fail_the_run(fleet):
    fleet.provider.reply = lambda call: error(400) if "BROKEN" in call.text else echo(call)
    add(fleet, "some", "summarize", fleet.write("some.jsonl", [*tickets(2), {"text": "BROKEN"}]))

    assert "1 of 3 summarize jobs failed" in run(fleet, "some", expect=1)["problem"]


def test_a_users_kind_needs_no_code_to_be_scheduled(fleet):
    rows = fleet.folder / fleet.write("rows.jsonl", [{"text": "four"}])
    fleet.jobs.add_schedule(
        "행", "submit", cron=YEARLY, arguments={"kind": "count", "inputs": rows}
    )

    [batch_id] = fleet.jobs.run_schedule("행", timeout=60).batch_ids

    assert [result.output for result in fleet.jobs.batch(batch_id).results()] == [4]


def test_a_token_schedules_an_eval_that_runs_as_that_token(fleet):
    fleet.provider.reply = lambda call: "5"
    suite = {"cases": [{"q": "2+2?", "a": "4"}], "target": "model"}
    body = {"name": "gate", "cron": YEARLY, "command": "eval", "arguments": suite}

    assert refusal(ask(fleet, "eve", "POST", "", **body))[0] == 403
    assert ask(fleet, "ann", "POST", "", **body, notify=["desk"]).json()["owner"] == "ann"
    for method, path in ("POST", "/gate/run"), ("POST", "/gate/pause"), ("DELETE", "/gate"):
        assert refusal(ask(fleet, "bob", method, path))[0] == 403
    assert refusal(ask(fleet, "bob", "POST", "", **body, replace=True))[0] == 403
    assert ask(fleet, "ann", "POST", "/gate/run").json()["state"] == "waiting"

    assert "under the threshold" in eventually(lambda: fleet.room.about("gate"))[0]["message"]
    [made] = ask(fleet, "eve", "GET", "").json()["schedules"][0]["runs"]
    assert fleet.jobs.batch(made["batch_ids"][0]).status().submitted_by == "ann"
    assert ask(fleet, "ann", "DELETE", "/gate").status_code == 204
    assert refusal(ask(fleet, "ann", "GET", "/gate"))[0] == 404


def test_a_request_can_name_no_file_no_url_and_no_other_teams_channel(fleet):
    path = str(fleet.folder / fleet.write("private.jsonl", [{"text": "Private."}]))
    cases = {"cases": [{"q": "2+2?", "a": "4"}]}
    for command, arguments, notify in [
        ("summarize", {"tickets": path}, []),
        ("summarize", {"tickets": {"files": [path]}}, []),
        ("summarize", {"tickets": ["A ticket's text."]}, []),
        ("submit", {"kind": "count", "inputs": path}, []),
        ("eval", {"suite": path}, []),
        ("eval", cases | {"fields": path}, []),
        ("eval", cases | {"headers": {"Authorization": "x"}}, []),
        ("eval", cases, [fleet.room.url]),
        ("eval", cases, ["far"]),
        ("topics", {}, []),
    ]:
        body = {"name": "no", "cron": YEARLY, "command": command, "arguments": arguments}
        assert refusal(ask(fleet, "ann", "POST", "", **body, notify=notify))[0] in (403, 422)

    # Its runs are requests too, so there a baseline is an id and never a file.
    body = {"name": "base", "cron": YEARLY, "command": "eval"}
    ask(fleet, "ann", "POST", "", **body, arguments=cases | {"baseline": path})
    assert "Name the batch" in fleet.jobs.run_schedule("base", timeout=60).problem


@pytest.mark.parametrize(
    ("cron", "words", "said"),
    [
        ("9 * *", "summarize a.jsonl", "no cron expression"),
        (YEARLY, "status", "can't be scheduled"),
        (YEARLY, "summarize missing.csv", "missing.csv, which is no file"),
        (YEARLY, "summarize -", "standard input"),
        (YEARLY, "summarize a.jsonl --out b.csv", "--out is for a command that you wait for"),
        (YEARLY, "summarize a.jsonl --key k", "can't keep the option key"),
        (YEARLY, "summarize a.jsonl --budget -1", "above 0"),
        (YEARLY, "summarize a.jsonl --nonsense", "No such option"),
        (YEARLY, "eval a.jsonl --header X:y", "can't keep the option headers"),
    ],
)
def test_what_could_never_run_is_refused_at_once(fleet, cron, words, said):
    fleet.write("a.jsonl", tickets(1))

    assert said in add(fleet, "bad", *words.split(), cron=cron, expect=2).stderr
    assert fleet.jobs.schedules() == []
