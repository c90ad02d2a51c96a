import json
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import jobmill
from jobmill.schemas.events import ApprovalEvent
from jobmill.store.archive.layout import Archive
from tests.agents.scripts import approval_of, ledger, outline, script
from tests.sessions.fakes import code
from tests.support.mill import finish, keys
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "refund_agent.py"
REFUND = script("total = 30 + 9.5", "final_answer([refund('A-1', total), total])")


def test_a_turn_waits_without_a_slot_and_goes_on_once_approved(clerk, name):
    client = clerk.client()
    run = client.run(name, REFUND, agent="clerk", metadata={"ticket": 7})
    later = client.run(name, "final_answer('later')", agent="clerk")
    approval = approval_of(client, run)

    assert (approval.tool, approval.arguments) == ("refund", {"order": "A-1", "amount": 39.5})
    assert (approval.session, approval.metadata) == (name, {"ticket": 7})
    assert (ledger(clerk, run), later.result()) == ([], None)
    assert not clerk.redis.client.exists(keys.LEASES)
    status = client.batch(run.id).status()
    assert (status.running, status.awaiting_approval) == (0, 1)

    assert client.approve(approval.id, by="kim").status == "approved"

    result = run.wait(60)
    assert result.answer == ["refunded A-1", 39.5]
    assert (result.history_count, later.wait(60).history_count) == (1, 2)
    [paid] = ledger(clerk, run)
    assert (paid["job_id"], paid["session"], paid["metadata"]) == (run.id, name, {"ticket": 7})
    assert len(clerk.provider.calls) == 3
    assert outline(result.timeline) == [
        ("attempt", "awaiting_approval"),
        *[("model_call", "succeeded")] * 2,
        ("refund", "succeeded"),
        ("attempt", "succeeded"),
    ]
    call = result.timeline[3]
    assert (call["approval"]["decided_by"], call["result"]) == ("kim", "refunded A-1")
    assert call["idempotency_key"] == paid["idempotency_key"]
    assert result.usage == client.batch(run.id).status().usage
    assert not clerk.redis.client.exists(keys.STEPS + run.id)


def test_a_denial_and_its_reason_go_to_the_model(clerk, name):
    client = clerk.client()
    run = client.run(name, script("refund('A-1', 5)", "final_answer('no')"), agent="clerk")

    client.deny(approval_of(client, run).id, reason="중복 요청입니다 {0} %s")

    assert run.wait(60).answer == "no"
    assert "denied" in clerk.provider.calls[-1].text
    assert "중복 요청입니다 {0} %s" in clerk.provider.calls[-1].text
    assert ledger(clerk, run) == []


def test_each_call_needs_its_own_approval(clerk, name):
    client = clerk.client()
    run = client.run(name, "refund('A', 5)\nrefund('A', 5)\nfinal_answer(1)", agent="clerk")
    client.approve(approval_of(client, run).id)

    second = approval_of(client, run)
    assert len(ledger(clerk, run)) == 1
    client.approve(second.id)

    run.wait(60)
    assert len({entry["idempotency_key"] for entry in ledger(clerk, run)}) == 2


def test_the_first_decision_wins_and_is_archived_and_only_told_to_those_who_ask(clerk, name):
    client = clerk.client()
    run = client.run(name, script("refund('A-1', 5)", "final_answer(1)"), agent="clerk")
    approval = approval_of(client, run)

    def decide(verb):
        return clerk.server.post(f"/v1/approvals/{approval.id}/{verb}")

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(decide, ["approve", "deny"] * 4))
    run.wait(60)

    [status] = {reply.json()["status"] for reply in replies if reply.status_code == 200}
    assert sorted(reply.status_code for reply in replies) == [200] * 4 + [409] * 4
    assert len(ledger(clerk, run)) == (status == "approved")
    for start, types in [("oldest", ()), ("oldest", "jobmill.*")]:
        usual = client.subscribe(batch=run.id, start=start, type=types, follow=False)
        assert [event.type for event in usual] == ["jobmill.job.succeeded"]
    group = client.subscribe(f"g{run.id}", batch=run.id, type="approval", follow=False)
    assert [event.data.status for event in group] == ["pending", status]

    published = [e for e in clerk.events() if e["data"].get("id") == approval.id]
    for event in published:
        Draft202012Validator(ApprovalEvent.model_json_schema()).validate(event)
        assert "batch_id" not in event["data"]
    clerk.assert_exactly_once(run.id, 1)
    archive = Archive(str(clerk.archive))
    assert [e for _, e in archive.events() if e["data"]["id"] == approval.id] == published
    clerk.invoke("audit", run.id)


def test_a_call_that_nobody_decides_is_denied(clerk, name):
    client = clerk.client()
    run = client.run(name, script("refund('A-1', 5)", "final_answer(1)"), agent="clerk")
    approval = approval_of(client, run)
    assert (approval.expires_at - approval.requested_at).days == 7

    clerk.redis.client.zadd(keys.PENDING_APPROVALS, {approval.id: 1})

    assert run.wait(60).timeline[2]["approval"]["status"] == "expired"
    assert "Nobody approved" in clerk.provider.calls[-1].text
    with pytest.raises(jobmill.InputError, match="has expired"):
        client.approve(approval.id)
    assert ledger(clerk, run) == []


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_ending_a_waiting_turn_withdraws_its_approval(clerk, name, how):
    client = clerk.client()
    run = client.run(name, "email('Hi')\nrefund('A-1', 5)", agent="clerk")
    approval = approval_of(client, run)

    run.cancel() if how == "cancel" else client.delete_session(name)

    result = run.wait(60)
    assert result.status == "cancelled"
    assert outline(result.timeline)[2:] == [("email", "succeeded"), ("refund", "not_run")]
    with pytest.raises(jobmill.InputError, match="was cancelled"):
        client.approve(approval.id)
    assert not clerk.redis.client.exists(keys.STEPS + run.id, keys.AWAITING + run.id)


@pytest.mark.parametrize("kind", ["delegate", "delegate-at-once"])
def test_agents_of_a_users_kind_wait_too(clerk, kind):
    client = clerk.client()
    tasks = [f"email('{order}')\nfinal_answer(refund('{order}', 1))" for order in "AB"]
    batch = client.submit_many(kind, [{"tasks": tasks}, {"tasks": ["final_answer(0)"]}])

    for _ in tasks:
        client.approve(approval_of(client, batch).id)

    assert [r.output for r in batch.results()] == [["refunded A", "refunded B"], [0]]
    assert sorted(entry["tool"] for entry in ledger(clerk, batch)) == ["email"] * 2 + ["refund"] * 2
    assert len(clerk.provider.calls) == 3


def test_http_shows_an_approval_with_its_turn_so_far(clerk, name):
    server, client = clerk.server, clerk.client()
    runs = [client.run(f"{name}{n}", REFUND, agent="clerk") for n in range(2)]
    first, second = (approval_of(client, run) for run in runs)

    pages = server.pages("/v1/approvals", limit=1)
    assert {first.id, second.id} <= {a["id"] for page in pages for a in page["approvals"]}
    assert server.read(f"/v1/jobs/{first.job_id}")["approval"]["id"] == first.id
    so_far = server.read(f"/v1/jobs/{first.job_id}/timeline")
    assert (so_far["input"], so_far["timeline"][-1]["id"]) == (REFUND, first.id)
    assert server.post(f"/v1/approvals/{first.job_id}/approve").status_code == 404
    too_long = {"reason": "x" * 2001}
    assert server.post(f"/v1/approvals/{first.id}/deny", json=too_long).status_code == 422

    server.post(f"/v1/approvals/{first.id}/approve", json={"reason": "Checked."})
    runs[1].cancel()

    decided = server.read(f"/v1/approvals/{first.id}")
    assert (decided["reason"], decided["decided_by"]) == ("Checked.", "admin")
    runs[0].wait(60)


def test_the_example_in_embedded_mode_waits_across_commands(embedded):
    embedded.provider.reply = lambda call: code(
        "order = find_order('A-1003')\nreference = refund('A-1003', order['amount'])\n"
        "final_answer({'decision': 'refund', 'amount': order['amount'], 'reason': reference})"
    )
    arguments = ["run", "--session", "s", "--agent", "refunds", "Refund A-1003", "--json"]

    def start_and_wait():
        command = embedded.start(*arguments, env={"JOBMILL_PLUGINS": EXAMPLE})
        said = next(line for line in command.stderr if "Waiting for approval" in line)
        assert 'refund({"order_id":"A-1003","amount":259.0})' in said
        return command, said

    interrupted, _ = start_and_wait()
    interrupted.send_signal(signal.SIGINT)
    finish(interrupted, 130)
    repeated, said = start_and_wait()
    [approval] = map(json.loads, embedded.invoke("approvals", "list", "--json").stdout.splitlines())
    assert f"jobmill approvals approve {approval['id']}" in said

    embedded.invoke("approvals", "approve", approval["id"])

    assert json.loads(finish(repeated).stdout)["history_count"] == 1
    with closing(sqlite3.connect(embedded.folder / "refunds.db")) as paid:
        assert paid.execute("SELECT order_id, amount FROM refunds").fetchall() == [("A-1003", 259)]
    assert len(embedded.provider.calls) == 1
    assert len(eventually(lambda: list(embedded.archive.glob("*/approvals/*.json")))) == 2
