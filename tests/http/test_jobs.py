"""Submitting each kind of job, and reading what came of it."""

import unicodedata
import uuid
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import orjson

from jobmill.producers.results import MOST_SEARCHED
from tests.http.serving import refusal, turn_reply
from tests.support.mill import keys, tickets
from tests.support.provider import SUMMARY, error
from tests.support.waiting import eventually


def ids(pages, name="results"):
    return [item["id"] for page in pages for item in page[name]]


def test_a_ticket_and_a_conversation_are_summarized(server, running):
    job = server.finish("summaries", id=42, text="«환불이 늦어요» a@example.com", redact=True)
    assert (job["result"]["id"], job["result"]["summary"]) == ("42", ["환불이 늦어요"])
    assert "a@example.com" not in running.provider.calls[0].prompt
    chat = [{"role": "user", "content": "«My code fails.»", "name": "ignored"}]
    assert server.finish("summaries", messages=chat)["result"]["summary"] == ["My code fails."]
    assert "user: «My code" in running.provider.calls[-1].text


def test_results_come_in_pages_in_input_order(server, running):
    batch = server.finish("summary-batches", tickets=[*tickets(24), "", "«Plain.»"], name="문의")
    assert (batch["name"], batch["counts"]["succeeded"], batch["counts"]["skipped"]) == (
        "문의",
        25,
        1,
    )
    pages = server.pages(f"/v1/batches/{batch['id']}/results", limit=10)
    assert [len(page["results"]) for page in pages] == [10, 10, 6]
    assert ids(pages) == [f"t{n}" for n in range(24)] + ["25", "26"]
    assert server.read(f"/v1/jobs/{batch['id']}.25")["result"]["summary"] == ["Plain."]
    for suffix in ("", ".26", ".01", ".-1", ".x", ".٣"):
        assert refusal(server.get(f"/v1/jobs/{batch['id']}{suffix}")) == (404, "not_found")
    assert batch["id"] in ids(server.pages("/v1/batches", limit=2, kind="summarize"), "batches")
    assert batch["id"] not in ids(server.pages("/v1/batches", kind="eval"), "batches")
    running.assert_exactly_once(batch["id"], 26)


def test_a_page_never_passes_an_unfinished_job_unless_told_to(server, running):
    running.provider.hold()
    batch = server.submit("summary-batches", tickets=["", "Slow.", ""])
    path = f"/v1/batches/{batch}/results"
    eventually(lambda: server.read(f"/v1/batches/{batch}")["counts"]["skipped"] == 2)
    page = server.read(path)
    assert (ids([page]), page["next_cursor"]) == (["1"], 1)
    assert ids(server.pages(path, partial=True)) == ["1", "3"]
    assert server.read(f"/v1/jobs/{batch}.1", wait=0.05)["state"] == "pending"
    running.provider.release()
    server.wait(batch)
    assert ids([server.read(path, cursor=1)]) == ["2", "3"]


def test_search_finds_all_words_in_any_case_or_form(server):
    texts = ["«Refund for the Blue Chair»", "«환불 요청입니다»", "«A blue table .*»", "BROKEN"]
    path = f"/v1/batches/{server.finish('summary-batches', tickets=texts)['id']}/results"
    assert ids(server.pages(path, q="chair BLUE")) == ["1"]
    assert ids(server.pages(path, q=unicodedata.normalize("NFD", "환불"))) == ["2"]
    assert ids(server.pages(path, q=".*")) == ["3"]
    assert ids(server.pages(path, q="succeeded")) == []
    assert ids(server.pages(path, q="refused")) == ids(server.pages(path, status="failed")) == ["4"]


def test_one_request_searches_a_bounded_part_of_a_large_batch(server, running):
    batch = server.finish("summary-batches", tickets=["«Hay.»"])["id"]
    redis, results, total = running.redis.client, keys.RESULTS + batch, MOST_SEARCHED + 10
    hay = redis.hget(results, 0)
    needle = orjson.dumps(orjson.loads(hay) | {"id": "last", "summary": ["Needle."]})
    try:
        redis.hset(results, mapping=dict.fromkeys(range(total), hay) | {total - 1: needle})
        redis.hset(keys.BATCH + batch, "total", total)
        pages = server.pages(f"/v1/batches/{batch}/results", q="needle")
    finally:
        redis.hdel(results, *range(1, total))
        redis.hset(keys.BATCH + batch, "total", 1)
    assert [page["next_cursor"] for page in pages] == [MOST_SEARCHED, None]
    assert ids(pages) == ["last"]


def test_failures_show_their_input_and_can_be_retried(server, running):
    batch = server.finish("summary-batches", tickets=["Fine.", "BROKEN one", "BROKEN two"])["id"]
    single = server.finish("summaries", text="BROKEN three")["id"]
    pages = server.pages(f"/v1/batches/{batch}/failures", limit=1)
    assert sorted(page["failures"][0]["input"] for page in pages) == ["BROKEN one", "BROKEN two"]
    assert server.read("/v1/jobs", failed=True, limit=1)["jobs"][0]["id"] == single
    assert refusal(server.post(f"/v1/jobs/{batch}.1/retry")) == (422, "invalid_request")
    running.provider.reply = lambda call: SUMMARY
    assert server.post(f"/v1/batches/{batch}/retry").json() == {"retried": 2}
    assert server.post(f"/v1/jobs/{single}/retry").json() == {"retried": 1}
    assert server.wait(batch)["counts"]["succeeded"] == 3
    assert server.wait(single)["result"]["status"] == "succeeded"
    assert single not in ids(server.pages("/v1/jobs", failed=True), "jobs")


def test_rests_and_cancelled_jobs_are_not_counted_as_work(server, running):
    def an_hour_earlier(*moments):
        for moment in "created_at", *moments:
            running.redis.client.hincrby(keys.BATCH + batch, moment, -3_600_000)

    batch = server.finish("summary-batches", tickets=["", "BROKEN rests"])["id"]
    an_hour_earlier("finished_at")
    running.provider.reply = lambda call: error(429, "No credit.", type="insufficient_quota")
    assert "Retrying 1 failed job." in running.invoke("retry", batch).stderr
    assert server.read(f"/v1/batches/{batch}", wait=60)["paused_at"]
    assert "once the batch is resumed" in running.invoke("retry", batch).stderr
    an_hour_earlier("paused_at")

    assert "State: finished (cancelled), 1 done and" in running.invoke("cancel", batch).stdout
    found = server.read(f"/v1/batches/{batch}")
    assert found["paused_at"] is None and 7200 <= found["idle_seconds"] < 7500
    assert [server.read(f"/v1/jobs/{batch}.{n}")["retries"] for n in (0, 1)] == [0, 1]


def test_a_pause_ends_a_wait_and_can_be_resumed_or_cancelled(server, running):
    running.provider.reply = lambda call: error(429, "No credit.", type="insufficient_quota")
    body, key = {"tickets": tickets(5, "Unpaid")}, str(uuid.uuid4())
    batch = server.submit("summary-batches", key, **body)
    job, dropped = (server.submit("summaries", text=text) for text in ("Kept.", "Dropped."))
    for path in (f"batches/{batch}", f"jobs/{job}", f"jobs/{dropped}"):
        assert server.read(f"/v1/{path}", wait=60)["pause_reason"]["message"]
    running.provider.reply = lambda call: SUMMARY

    assert server.submit("summary-batches", key, **body) == batch
    assert server.read(f"/v1/batches/{batch}")["state"] == "paused"
    assert server.post(f"/v1/batches/{batch}/cancel").json()["counts"]["cancelled"] == 5
    assert server.submit("summary-batches", key, **body) == batch
    assert server.post(f"/v1/jobs/{dropped}/cancel").json()["result"]["status"] == "cancelled"
    assert server.post(f"/v1/jobs/{job}/resume").status_code == 200
    assert server.wait(job)["result"]["status"] == "succeeded"


def test_racing_requests_with_one_key_make_one_batch(server, running):
    key, body = str(uuid.uuid4()), {"tickets": tickets(20, "Raced"), "fresh": True}
    with ThreadPoolExecutor(8) as pool:
        (batch,) = set(pool.map(lambda _: server.submit("summary-batches", key, **body), range(8)))
    server.wait(batch)
    running.assert_exactly_once(batch, 20)
    assert len(running.provider.calls) == 20
    assert server.submit("summary-batches", **body) != batch


def test_a_key_is_bound_to_its_first_accepted_body(server, running):
    running.provider.reply = turn_reply
    for route, body, change in [
        ("summaries", {"text": "One.", "id": "a"}, {"language": "Korean"}),
        ("summary-batches", {"tickets": ["One."]}, {"tickets": ["Two."]}),
        ("evals", {"cases": [{"q": "1?", "a": "1"}], "target": "model"}, {"threshold": 1}),
        ("runs", {"session": str(uuid.uuid4()), "text": "One."}, {"text": "Two."}),
    ]:
        key = str(uuid.uuid4())
        headers = {"Idempotency-Key": key}
        refused = body | ({"text": " "} if route == "runs" else {"budget": 1, "prompt": " "})
        assert server.post(f"/v1/{route}", json=refused, headers=headers).status_code == 422
        made = server.finish(route, key, **body)["id"]
        assert server.submit(route, key, **dict(reversed(body.items()))) == made
        reused = server.post(f"/v1/{route}", json=body | change, headers=headers)
        assert reused.status_code == 422
        assert "another" in reused.json()["error"]["message"]


def test_turns_remember_and_any_text_names_a_session(server, running):
    running.provider.reply = turn_reply
    session = f"../팀 A/?#&%2F {uuid.uuid4()}"
    jobs = [server.submit("runs", session=session, text=f"Week {n}.") for n in (1, 2, 3)]
    assert server.wait(jobs[-1])["result"]["history_count"] == 3
    pages = server.pages("/v1/sessions/history", id=session, limit=2)
    turns = [(turn["number"], turn["input"]) for page in pages for turn in page["turns"]]
    assert turns == [(3, "Week 3."), (2, "Week 2."), (1, "Week 1.")]
    assert server.read("/v1/sessions", limit=1)["sessions"][0]["id"] == session
    assert server.get("/v1/sessions/history", params={"id": "nobody"}).status_code == 404
    unknown = server.post("/v1/runs", json={"session": session, "text": "x", "agent": "absent"})
    assert refusal(unknown) == (422, "invalid_request")


def test_a_turn_behind_a_paused_one_says_so(server, running):
    running.provider.hold()
    running.provider.reply = lambda call: error(429, "No credit.", type="insufficient_quota")
    first, second = (server.submit("runs", session="unpaid", text=text) for text in "ab")
    running.provider.release()
    assert first in server.read(f"/v1/jobs/{second}", wait=60)["pause_reason"]["message"]
    running.provider.reply = turn_reply
    server.post(f"/v1/jobs/{first}/resume")
    assert server.wait(second)["result"]["history_count"] == 2


def test_an_eval_has_a_report_once_it_has_finished(server, running):
    running.provider.reply = lambda call: "4"
    running.provider.hold()
    cases = [{"q": "2+2?", "a": 4}, {"question": "<b>3+3</b>?", "answer": "6"}]
    batch = server.submit("evals", cases=cases, target="model", threshold=50, name="sums")
    path = f"/v1/batches/{batch}"
    assert refusal(server.get(f"{path}/report")) == (409, "not_finished")
    running.provider.release()
    server.wait(batch)
    report = server.read(f"{path}/report")
    assert (report["suite"], report["average_score"], report["pass"]) == ("sums", 50, True)
    assert [row["score"] for row in report["rows"]] == [100, 0]
    assert server.read(f"{path}/report", rows=False) == report | {"rows": []}
    assert ids(server.pages(f"{path}/results", score_under=100)) == ["2"]
    page = server.get(f"{path}/report.html")
    assert "3+3" in page.text and "<b>" not in page.text
    assert page.headers["Content-Security-Policy"].startswith("sandbox")
    assert "&lt;b&gt;3+3" in (junit := server.get(f"{path}/report.xml").text)
    assert ElementTree.fromstring(junit).findall(".//testcase")
    unscorable = server.post("/v1/evals", json={"cases": cases, "scorer": "absent"})
    assert "Unknown scorer" in unscorable.json()["error"]["message"]


def test_a_numeric_gold_keeps_its_spelling(server, running):
    running.provider.reply = lambda call: "4.50"
    cases = '[{"q": "Price?", "a": 4.50}, {"q": "Serial?", "a": 123456789012345678901234567890}]'
    sent = {"content": f'{{"target": "model", "cases": {cases}}}'}
    batch = server.post("/v1/evals", headers={"Content-Type": "application/json"}, **sent).json()
    rows = server.read(f"/v1/batches/{server.wait(batch['id'])['id']}/report")["rows"]
    assert [(row["gold"], row["score"]) for row in rows] == [
        ("4.50", 100),
        ("123456789012345678901234567890", 0),
    ]


def test_fields_are_a_built_in_set_or_an_object_and_never_a_path(server, running):
    values = {"sentiment": "negative", "urgency": 3, "resolved": False}
    answer = orjson.dumps({"summary": ["Late."], "fields": values}).decode()
    running.provider.reply = lambda call: answer
    assert server.finish("summaries", text="Late!", fields="triage")["result"]["fields"] == values
    batch = server.finish("summary-batches", tickets=["Late!"], fields={"urgency": [1, 3]})
    (result,) = server.read(f"/v1/batches/{batch['id']}/results")["results"]
    assert result["fields"] == {"urgency": 3}
    path = str(running.folder / running.write("on-the-server.yaml", "urgency: [1, 3]"))
    for fields in (path, {"urgency": {"type": "object"}}):
        assert (
            server.post("/v1/summaries", json={"text": "Hi", "fields": fields}).status_code == 422
        )
