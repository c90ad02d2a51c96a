"""A real worker against a provider that misbehaves."""

import asyncio
import itertools

import pytest
from aiohttp import web

import jobmill
from jobmill.workers.capacity import MOST_AHEAD, URGENT_EXTRA
from tests.support.mill import Mill, tickets
from tests.support.provider import SUMMARY, completion, error, is_probe
from tests.support.waiting import eventually

SLOTS = 8
# How far a worker claims ahead depends on its speed, so only this ceiling holds on any machine.
MOST_HELD = 2 * SLOTS + MOST_AHEAD + URGENT_EXTRA

BAD_KEY = {"error": {"code": 400, "message": "API key not valid."}}

_numbers = itertools.count()


@pytest.fixture(scope="module")
def _mill(tmp_path_factory):
    settings = {"JOBMILL_CONCURRENCY": SLOTS, "JOBMILL_CALL_TIMEOUT_SECONDS": 3}
    with Mill(tmp_path_factory.mktemp("policy"), **settings) as mill:
        mill.start_worker()
        yield mill


@pytest.fixture
def mill(_mill):
    _mill.provider.reset()
    return _mill


def one_job(mill, *replies, model=None):
    """Summarize a ticket to which the provider gives these replies in turn, then good ones."""
    turns = iter(replies)
    mill.provider.reply = lambda call: next(turns, lambda call: SUMMARY)(call)
    client = mill.client(model_name=model or f"model-{next(_numbers)}")
    return client.summarize("Where is my parcel?").wait(60)


def hang_up(call):
    call.request.transport.abort()
    return web.Response()


async def trickle(call):
    response = web.StreamResponse()
    await response.prepare(call.request)
    for _ in range(100):
        await response.write(b" ")
        await asyncio.sleep(0.1)


def test_passing_failures_are_retried(mill):
    result = one_job(
        mill,
        lambda call: error(503),
        hang_up,
        trickle,
        lambda call: web.Response(text="<html>Gateway</html>"),
        lambda call: web.json_response({"choices": []}),
    )

    assert (result.status, result.attempts, len(mill.provider.calls)) == ("succeeded", 6, 6)


def test_one_ticket_that_always_fails_gets_eight_attempts(mill):
    mill.provider.reply = lambda call: error(500) if "parcel" in call.text else "OK"

    result = mill.client().summarize("Where is my parcel?").wait(60)

    assert (result.status, result.error.code, result.attempts) == ("failed", "provider_error", 8)
    assert sum("parcel" in call.text for call in mill.provider.calls) == 8


def test_a_rejection_is_not_retried_and_does_not_repeat_the_key(mill):
    result = one_job(mill, lambda call: error(400, "Bad request with sk-test-secret"))

    assert result.error.message == (
        "The provider rejected the request (HTTP 400: Bad request with [key])."
    )
    assert [is_probe(call) for call in mill.provider.calls] == [False, True]


def test_a_rejection_that_quotes_a_ticket_about_a_model_fails_it_alone(mill):
    result = one_job(mill, lambda call: error(400, "Flagged: 'model X200 not found in my order'"))

    assert result.error.code == "rejected"


def test_a_rejection_that_quotes_a_ticket_about_credit_fails_it_alone(mill):
    result = one_job(mill, lambda call: error(400, "Flagged: 'my credit card and API key'"))

    assert result.error.code == "rejected"


def chat(finish_reason, read, written, total, **message):
    choice = {"finish_reason": finish_reason, **({"message": message} if message else {})}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": total}
    return lambda call: web.json_response({"choices": [choice], "usage": usage})


def test_thinking_that_shows_only_in_the_total_is_counted_and_given_room(mill):
    thinks = chat("length", 10, 0, 510, role="assistant")

    result = one_job(mill, thinks, chat("stop", 10, 30, 740, content=SUMMARY))

    first, second = (call.body["max_tokens"] for call in mill.provider.calls)
    assert (result.usage.output_tokens, second - first) == (500 + 730, 8000)


def test_a_failed_call_that_reports_its_usage_is_counted(mill):
    failed = chat("error", 10, 200, 210, content="{")

    result = one_job(mill, failed, chat("stop", 10, 30, 40, content=SUMMARY))

    assert (result.attempts, result.usage.input_tokens, result.usage.output_tokens) == (2, 20, 230)


def test_a_filtered_reply_without_a_message_is_a_refusal(mill):
    result = one_job(mill, chat("content_filter: PROHIBITED_CONTENT", 10, 0, 10))

    assert (result.error.code, len(mill.provider.calls)) == ("refused", 1)


def test_a_ticket_that_the_server_cuts_silently_is_read_in_parts(mill):
    def read_what_fits(call):
        read.append(call.text[-8000:])
        return completion(call, SUMMARY, usage=(min(len(call.prompt) // 4, 2048), 20))

    read, mill.provider.reply = [], read_what_fits
    text = "".join(f"Message {number} is about the invoice. " for number in range(750))

    assert mill.client().summarize(text).wait(60).status == "succeeded"
    assert all(f"Message {number} " in "".join(read) for number in range(750))


def test_an_option_that_the_model_rejects_is_dropped_and_stays_dropped(mill):
    no_schema = lambda call: error(400, "response_format is not supported")  # noqa: E731

    assert one_job(mill, no_schema, model="plain").attempts == 1
    mill.client(model_name="plain").summarize("Another ticket.").wait(60)

    assert ["response_format" in call.body for call in mill.provider.calls] == [True, False, False]


def test_a_model_that_thinks_past_its_limit_is_given_room(mill):
    result = one_job(mill, lambda call: completion(call, "<think>Let me see", cut_off=True))

    first, second = (call.body["max_tokens"] for call in mill.provider.calls)
    assert result.status == "succeeded" and second > first


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("key_refused", lambda call: error(401)),
        ("key_refused", lambda call: error(403)),
        ("key_refused", lambda call: web.json_response([BAD_KEY], status=400)),
        ("quota_exhausted", lambda call: error(400, "Your credit balance is too low.")),
        ("quota_exhausted", lambda call: error(200, "Insufficient credits.", code=402)),
        ("unknown_model", lambda call: error(404, code="model_not_found")),
        ("unknown_model", lambda call: web.Response(status=404, text="Not Found")),
        ("unknown_model", lambda call: error(400, "Invalid model name passed in")),
        ("quota_exhausted", lambda call: error(429, type="insufficient_quota")),
        ("provider_down", lambda call: error(502)),
        ("provider_down", hang_up),
    ],
)
def test_what_would_fail_every_job_pauses_the_batch(mill, code, refusal):
    mill.provider.reply = refusal
    batch = mill.client().summarize_many(tickets(500, f"Pause {next(_numbers)}"))

    with pytest.raises(jobmill.BatchPausedError):
        batch.wait(60)

    status = batch.status()
    assert (status.pause_reason.code, status.counts.ended) == (code, 0)
    # It may fill up once more while the pause is on its way to Redis.
    assert len({call.text for call in mill.provider.calls}) <= 2 * MOST_HELD
    mill.provider.reset()
    batch.resume()
    assert batch.wait(60).counts.succeeded == 500


def test_a_provider_that_rejects_everything_does_not_burn_the_batch(mill):
    mill.provider.reply = lambda call: error(400, "This deployment is switched off")
    batch = mill.client().summarize_many(tickets(500, "Off"))

    with pytest.raises(jobmill.BatchPausedError, match="switched off"):
        batch.wait(60)

    assert batch.status().counts.failed < 20
    batch.cancel()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(lambda call: error(400, "Not a ticket, please."), "please"), (lambda call: "", "empty")],
)
def test_a_failure_that_hits_every_job_but_no_trivial_call_pauses_the_batch(mill, reply, cause):
    mill.provider.reply = lambda call: reply(call) if "parcel" in call.text else "OK"
    batch = mill.client().summarize_many(tickets(50, f"All {next(_numbers)}"))

    with pytest.raises(jobmill.BatchPausedError, match=f"20 jobs in a row.*{cause}"):
        batch.wait(60)

    assert batch.status().counts.failed == 19
    mill.provider.reset()
    batch.resume()
    assert batch.wait(60).counts.succeeded == 31


def test_quick_failures_do_not_pause_a_batch_whose_answers_are_slow(mill):
    async def reply(call):
        if "parcel" in call.text:
            return error(400, "Flagged.")
        while "Slow" in call.text and batch.status().state == "running":
            await asyncio.sleep(0.02)
        return SUMMARY

    mill.provider.hold()
    mill.provider.reply = reply
    batch = mill.client().summarize_many(["Slow.", *tickets(30, "Quick")])
    mill.provider.release()

    counts = batch.wait(60).counts

    assert (counts.succeeded, counts.failed) == (1, 30)


def test_the_command_says_which_setting_was_left_out(mill):
    unsupported = "Unsupported parameter: 'temperature'."
    mill.provider.reply = lambda call: (
        error(400, unsupported) if "temperature" in call.body else SUMMARY
    )

    done = mill.invoke("summarize", mill.write("cold.jsonl", tickets(3, "Cold")), "--model", "cold")

    assert "cold rejects a temperature, so jobmill left that out (3 jobs)." in done.stderr


def test_the_waiting_command_exits_3_and_the_same_command_goes_on(mill):
    name = mill.write("in.jsonl", tickets(20, "Command"))
    mill.provider.reply = lambda call: error(401)
    assert "refused the key" in mill.invoke("summarize", name, expect=3).stderr

    mill.provider.reset()
    mill.invoke("summarize", name, "--out", "out.jsonl")

    mill.assert_exactly_once(mill.read_lines("out.jsonl")[0]["batch_id"], 20)


def test_throttling_uses_no_attempts_and_honours_retry_after(mill):
    too_fast = lambda call: error(429, headers={"retry-after-ms": "100"})  # noqa: E731

    result = one_job(mill, *[too_fast] * 12)

    times = [call.at for call in mill.provider.calls]
    assert (result.status, result.attempts, len(times)) == ("succeeded", 1, 13)
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 0.09


def test_the_responses_api(tmp_path):
    def answer(call):
        refusal = "No." if "Refuse" in call.prompt else None
        return completion(call, SUMMARY, refusal=refusal, cut_off="Cut" in call.prompt)

    with Mill(tmp_path, JOBMILL_API="responses") as mill:
        mill.provider.reply = answer
        mill.start_worker()

        results = list(mill.client().summarize_many(["Fine", "Refuse", "Cut"]).results())

        assert [r.error and r.error.code for r in results] == [None, "refused", "cut_off"]
        for call in mill.provider.calls:
            assert (call.path, call.body["store"]) == ("/v1/responses", False)
            assert call.body["text"]["format"]["strict"] is True
            assert call.headers["Authorization"] == "Bearer sk-test-secret"


@pytest.mark.parametrize("bottleneck", [{"JOBMILL_RPM": 600}, {"JOBMILL_CONCURRENCY": 2}])
def test_a_newcomer_overtakes_a_huge_batch(tmp_path, bottleneck):
    async def answer(call):
        await asyncio.sleep(0.2)
        return SUMMARY

    with Mill(tmp_path, **bottleneck) as mill:
        mill.provider.reply = answer
        mill.start_worker()
        client = mill.client()
        client.summarize_many(tickets(3000))
        eventually(lambda: len(mill.provider.calls) >= 12)

        job = client.summarize("Urgent!")
        behind = len(mill.provider.calls)
        job.wait(60)

        # Counted in calls, so that a slow machine slows both sides alike.
        place = next(n for n, call in enumerate(mill.provider.calls) if "Urgent!" in call.text)
        assert place - behind < 25
