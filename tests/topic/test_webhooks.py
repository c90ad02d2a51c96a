import json
import threading
from collections import deque
from itertools import count, islice

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from jobmill.errors import InputError
from jobmill.settings import Settings
from jobmill.subscribers.webhooks import Refusal, Throttle, read_endpoints, webhook_dispatchers
from tests.support.live import dump_of
from tests.support.mill import keys, tickets
from tests.support.waiting import eventually
from tests.topic.receiver import SECRET, Receiver


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.stop()


@pytest.fixture
def other():
    other = Receiver()
    yield other
    other.stop()


def start_worker(topic, receiver, **settings):
    usual = {"urls": receiver.url, "secret": SECRET, "retry_seconds": "0.01"}
    variables = {f"JOBMILL_WEBHOOK_{name.upper()}": v for name, v in (usual | settings).items()}
    return topic.mill.start_worker(**variables)


@pytest.fixture
def deliver(topic):
    """Runs the workers' webhook loop in this process, for tests that take it a step at a time."""
    loops = []

    def deliver(*receivers, start=True, **settings):
        usual = {"webhook_secret": SECRET, "webhook_retry_seconds": "0.01", "backoff_seconds": 0.01}
        chosen = topic.settings(webhook_urls=[r.url for r in receivers], **usual | settings)
        new = webhook_dispatchers(chosen, topic.mill.store)
        loops.extend(new)
        for loop in new if start else []:
            loop.start()
        return new

    yield deliver
    for loop in loops:
        loop._stopped.set()
    for loop in loops:
        loop._member.close()
        loop._sender.close()


def next_rest(dispatcher):
    """Cut its rest short, and step until it has no request open. Returns the rest that follows."""
    dispatcher._throttle._rests_until = 0
    while not (rest := dispatcher.step()) and dispatcher._open:
        pass
    return rest


def test_deliveries_outlast_an_outage_a_dead_endpoint_and_a_killed_worker(mill, receiver, other):
    hang = threading.Event()
    other.reply = lambda event: (hang.wait(170) and 500, {})
    mill.env |= {
        "JOBMILL_WEBHOOK_URLS": f"{other.url}, {receiver.url}",
        "JOBMILL_WEBHOOK_SECRET": SECRET,
        "JOBMILL_WEBHOOK_RETRY_SECONDS": ",".join(["0.1"] * 100),
        "JOBMILL_WEBHOOK_TIMEOUT_SECONDS": 600,
        "JOBMILL_LEASE_SECONDS": 1,
    }
    first, client = mill.start_worker(), mill.client()
    client.summarize_many(tickets(20, "배송")).wait(60)
    eventually(lambda: len(receiver.accepted) >= 21)

    receiver.stop()
    client.summarize_many(tickets(100)).wait(60)
    eventually(lambda: "Connection refused" in first.log.read_text())
    first.kill()
    receiver.start()
    second = mill.start_worker()

    published = {event["id"]: event["data"] for event in mill.events()}
    assert len(published) == 122
    eventually(lambda: {e.get_id(): e.get_data() for e in receiver.accepted} == published)
    assert receiver.accepted[20].get_type() == "jobmill.batch.finished"
    assert len(receiver.accepted) == len(receiver.requests)
    assert other.requests and not other.accepted

    second.terminate()
    assert second.wait() == 0
    hang.set()
    listing = mill.invoke("webhooks", "--json").stdout
    assert sorted(e["unread"] + e["pending"] for e in json.loads(listing)) == [0, 122]
    stored = dump_of(mill.store.redis)
    everything = first.log.read_text() + second.log.read_text() + listing + str(stored)
    assert "private-" not in everything and SECRET[6:] not in everything


def test_stopping_gives_a_healthy_endpoint_the_last_events(topic, deliver, receiver, monkeypatch):
    monkeypatch.setattr("jobmill.subscribers.webhooks.LAST_DELIVERIES_SECONDS", 60)
    (dispatcher,) = deliver(receiver)
    topic.publish(20)
    dispatcher.stop()
    assert receiver.numbers() == list(range(20))


def test_a_delivery_that_fails_for_good_is_kept_and_replayed(topic, deliver, receiver):
    receiver.reply = lambda event: (500 if event.get_data()["id"] == "1" else 200, {})
    deliver(receiver, webhook_retry_seconds="0.01,0.02")
    topic.publish(30)
    eventually(lambda: topic.group("webhook").set_aside == 1 and len(receiver.accepted) == 29)

    (failure,) = topic.failed("webhook")
    assert (failure["attempts"], failure["error"]) == (3, "HTTP 500.")
    ids = [headers["webhook-id"] for headers, body in receiver.requests if b'"id": "1"' in body]
    assert len(ids) == 3 and len(set(ids)) == 1 and "." not in ids[0]

    receiver.reply = lambda event: (200, {})
    topic.archive(keep=1)
    assert "1 event to be" in topic.mill.invoke("webhooks", "replay", "127.0.0.1").stdout
    eventually(lambda: receiver.numbers() == list(range(30)))


def test_a_redirect_is_a_failure(topic, receiver, other):
    receiver.reply = lambda event: (307, {"Location": other.url})
    start_worker(topic, receiver)
    topic.publish(1)
    eventually(lambda: topic.group("webhook").set_aside)
    (failure,) = topic.failed("webhook")
    assert "Redirects aren't followed" in failure["error"]
    assert other.requests == []


def test_an_endpoint_that_is_down_is_only_probed_and_ever_more_slowly(topic, deliver, receiver):
    receiver.reply = lambda event: (503, {})
    (dispatcher,) = deliver(receiver, start=False, backoff_seconds=4, webhook_retry_seconds="600")
    topic.publish(100)
    assert [next_rest(dispatcher) for _ in range(5)] == pytest.approx([4, 8, 16, 30, 30], abs=1)
    assert len(receiver.requests) == topic.group("webhook").pending == 10

    receiver.reply = lambda event: (200, {})
    assert next_rest(dispatcher) == 0
    dispatcher.start()
    eventually(lambda: len(receiver.accepted) == 90)


def test_events_that_an_endpoint_rejects_do_not_slow_the_rest(topic, deliver, receiver):
    receiver.reply = lambda event: (422, {})
    (dispatcher,) = deliver(receiver, start=False, backoff_seconds=30)
    topic.publish(10)
    assert next_rest(dispatcher) == 0


def test_requests_that_hang_hold_up_no_other(topic, receiver):
    hang = threading.Event()
    receiver.reply = lambda e: (int(e.get_data()["id"]) % 10 or hang.wait(170)) and (200, {})
    start_worker(topic, receiver, timeout_seconds=600)
    topic.publish(400)

    eventually(lambda: len(receiver.accepted) == 360 and topic.group("webhook").pending == 40)
    hang.set()
    eventually(lambda: topic.group("webhook").pending == 0)
    assert receiver.numbers() == list(range(400))


def test_an_endpoint_that_is_slow_for_all_is_sent_no_more_and_hanging_requests_are_bounded():
    throttle, requests, numbers = Throttle(backoff_seconds=1), deque(), count()

    def most_open(hangs):
        for _ in range(3000):
            for request in islice(numbers, throttle.room):
                throttle.note_start(request)
                requests.append(request)
            if oldest := next(([n] for n in requests if not hangs(n)), None):
                requests.remove(*oldest)
                throttle.note_ends(dict.fromkeys(oldest))
            yield len(requests) + bool(oldest)

    assert max(most_open(lambda n: False)) == 32
    assert max(most_open(lambda n: n % 10 == 0)) == 128
    throttle.note_ends({requests[0]: Refusal("No answer.")})
    assert (throttle.room, throttle.problem) == (1, None)


@pytest.mark.parametrize(
    ("header", "rest"),
    [("90", 90), ("9" * 400, 3600), ("Fri, 01 Jan 2999 00:00:00 GMT", 3600), ("soon", 0.01)],
)
def test_retry_after_is_honoured(topic, deliver, receiver, header, rest):
    receiver.reply = lambda event: (429, {"Retry-After": header})
    (dispatcher,) = deliver(receiver, start=False)
    (position,), before = topic.publish(1), topic.mill.store.now()
    assert next_rest(dispatcher) == pytest.approx(rest, abs=1)
    due = topic.mill.redis.client.zscore(keys.GROUP_DUE + topic.group("webhook").name, position)
    assert due >= (before + rest) * 1000 - 1


def test_an_endpoint_that_does_not_answer_times_out(topic, receiver):
    hang = threading.Event()
    receiver.reply = lambda event: (hang.wait(60) and 200, {})
    start_worker(topic, receiver, timeout_seconds=0.05, retry_seconds=600)
    topic.publish(1)
    (failure,) = eventually(lambda: topic.failed("webhook"))
    hang.set()
    assert (failure["state"], failure["error"]) == ("retrying", "No answer within 0.05 s.")


def test_a_new_endpoint_starts_now_then_catches_up_from_the_archive(topic, deliver, receiver):
    topic.publish(3, status="failed")
    dispatchers = [*deliver(receiver, start=False), *deliver(receiver, start=False)]
    topic.publish(200)
    topic.archive(keep=5)
    for dispatcher in dispatchers:
        dispatcher.start()
    eventually(lambda: topic.group("webhook").unread == topic.group("webhook").pending == 0)
    assert receiver.numbers() == list(range(3, 203))


def test_types_are_chosen_and_either_secret_verifies(topic, deliver, receiver):
    newer = topic.mill.invoke("webhooks", "secret").stdout.strip()
    deliver(receiver, start=False)
    start_worker(topic, receiver, types="job.failed", secret=f"{newer},{SECRET}")
    topic.publish(600)
    topic.publish(1, status="failed")
    eventually(lambda: receiver.accepted)

    ((headers, body),) = receiver.requests
    assert Webhook(newer).verify(body, headers)["data"]["id"] == "600"
    with pytest.raises(WebhookVerificationError):
        Webhook(newer).verify(body.replace(b"600", b"601"), headers)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"webhook_secret": None}, "SECRET"),
        ({"webhook_secret": "c2hvcnQ="}, "SECRET"),
        ({"webhook_secret": "private words, 비밀 that are not base64 at all"}, "SECRET"),
        ({"webhook_urls": "file:///private"}, "URLS: entry 1"),
        ({"webhook_urls": "http://a.test,b.test/private"}, "URLS: entry 2"),
        ({"webhook_urls": "http://a.test/private http://b.test"}, "URLS"),
        ({"webhook_urls": "http://a.test:private/"}, "URLS"),
        ({"webhook_types": "done"}, "TYPES"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(settings, named):
    sound = {"webhook_urls": "https://a.test/hook", "webhook_secret": SECRET}
    with pytest.raises(InputError, match=f"JOBMILL_WEBHOOK_{named}") as raised:
        read_endpoints(Settings(**sound | settings))
    assert "private" not in str(raised.value)
