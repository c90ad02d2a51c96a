import asyncio

import pytest

import jobmill
from tests.support.mill import tickets
from tests.support.provider import SUMMARY
from tests.support.waiting import eventually


def test_one_job_and_its_key(running):
    client = running.client()
    chat = [
        {"role": "user", "content": "I move on {date}."},
        {"role": "assistant", "content": "Ok"},
    ]

    job = client.summarize({"id": 7, "messages": chat}, key="move")
    result = job.wait(60)

    assert (result.id, result.status, result.job_id) == ("7", "succeeded", job.id)
    assert "user: I move on {date}." in running.provider.calls[0].text
    assert client.summarize({"id": 7, "messages": chat}, key="move").id == job.id
    with pytest.raises(jobmill.InputError, match="new key"):
        client.summarize("Something else.", key="move")
    assert client.job(job.id).result() == result
    running.assert_exactly_once(job.id, 1)


def test_a_stream_is_worked_on_before_it_ends_and_a_bad_item_fails_alone(running):
    def stream():
        yield from tickets(1001, "Streamed")
        eventually(lambda: running.provider.calls)
        yield from [42, None, "Half an emoji: \ud83d"]

    results = list(running.client().summarize_many(stream()).results())

    assert [result.id for result in results[:1001]] == [f"t{n}" for n in range(1001)]
    assert [(r.id, r.status) for r in results[1001:]] == [
        ("1002", "failed"),
        ("1003", "skipped"),
        ("1004", "succeeded"),
    ]


def test_a_slow_ticket_holds_up_no_other(running):
    release = []

    async def first_is_slow(call):
        while "Slow 0 " in call.text and not release:
            await asyncio.sleep(0.01)
        return SUMMARY

    running.provider.reply = first_is_slow
    batch = running.client().summarize_many(tickets(200, "Slow"))

    eventually(lambda: batch.status().counts.succeeded == 199)
    assert len(list(batch.results(wait=False))) == 199
    with pytest.raises(TimeoutError):
        batch.wait(0.05)
    release.append(True)
    assert batch.wait(60).counts.succeeded == 200


def test_a_broken_stream_is_resumed_by_its_key(running):
    def broken():
        yield from tickets(1000, "Broken")
        raise ConnectionError

    client = running.client()
    with pytest.raises(ConnectionError) as raised:
        client.summarize_many(broken(), key="monday")
    batch = client.summarize_many(tickets(1005, "Broken"), key="monday")

    assert batch.id in raised.value.__notes__[0]
    assert batch.wait(60).counts.succeeded == len(running.provider.calls) == 1005


@pytest.mark.parametrize("other", [["One.", "Else."], ["One."], ["One.", "Two.", "Three."]])
def test_a_key_is_refused_for_other_tickets(running, other):
    client = running.client()
    client.summarize_many(["One.", "Two."], key="taken").wait(60)

    with pytest.raises(jobmill.InputError, match="new key"):
        client.summarize_many(other, key="taken")


def test_the_async_client(running):
    async def stream():
        for ticket in tickets(40, "Async"):
            yield ticket

    async def main():
        async with running.client(jobmill.AsyncClient) as client:
            jobs = await asyncio.gather(*(client.summarize(f"Job {n}.") for n in range(20)))
            singles = await asyncio.gather(*(job.wait(60) for job in jobs))
            batch = await client.summarize_many(stream())
            return singles, [result.id async for result in batch.results()], await batch.wait()

    singles, ids, status = asyncio.run(main())

    assert {result.status for result in singles} == {"succeeded"}
    assert ids == [f"t{n}" for n in range(40)]
    assert status.state == "finished"


def test_mistakes_are_named(running):
    client = running.client()
    with pytest.raises(jobmill.InputError, match="use summarize"):
        client.summarize_many("One ticket.")
    with pytest.raises(jobmill.InputError, match="role"):
        client.summarize([{"speaker": "user"}])
    with pytest.raises(jobmill.InputError, match="budget"):
        client.summarize_many(["One ticket."], budget="5")
    with pytest.raises(jobmill.NotFoundError):
        client.batch("../b-1")
    with pytest.raises(jobmill.InputError, match="no setting named 'modle'"):
        running.client(modle="x")


def test_every_public_name_loads():
    assert all(getattr(jobmill, name).__name__ == name for name in jobmill.__all__)
