"""A batch is known by what its user asked for, so new default words for a prompt hide none."""

import json

import pytest

import jobmill
from jobmill.kinds.summarize import prompt as prompts
from jobmill.kinds.summarize.options import without_wording
from jobmill.kinds.summarize.prompt import summary_options
from tests.support.mill import tickets


@pytest.fixture
def reword(monkeypatch):
    """Acts as a new release."""
    return lambda: monkeypatch.setattr(prompts, "_RULES", prompts._RULES + " Be kind.")


def test_each_request_finds_its_own_batch_after_any_number_of_releases(mill, reword):
    def submit(key):
        return [client.summarize_many(["Hello"], key=key, **asked).id for asked in requests]

    client, made = mill.client(), []
    requests = [{}, {"language": "ko"}, {"prompt": "Be brief."}, {"prompt": "Be rude."}]
    for release in "abc":
        made += submit(release)
        reword()

    assert len(set(made)) == 12
    assert [batch for release in "abc" for batch in submit(release)] == made


def test_other_input_or_options_under_a_key_are_still_refused(mill, reword):
    client = mill.client()
    client.summarize_many(["Hello"], key="week")
    job = client.summarize("Hello", key="week")
    reword()

    assert client.summarize("Hello", key="week").id == job.id
    for repeat in (
        lambda: client.summarize_many(["Goodbye"], key="week"),
        lambda: client.summarize("Goodbye", key="week"),
        lambda: client.summarize("Hello", key="week", language="ko"),
    ):
        with pytest.raises(jobmill.InputError, match="belongs to another submission"):
            repeat()


def test_a_command_resumes_its_batch_until_a_fresh_one_takes_over(mill, reword):
    def submit(*flags):
        return mill.invoke(
            "summarize", mill.write("t.jsonl", tickets(2)), "--detach", *flags
        ).stdout

    old = submit()
    reword()

    assert submit() == old != submit("--fresh") == submit()


def test_a_report_is_found_by_its_tickets_and_by_what_was_asked(mill, reword):
    def submit(*flags, count=2):
        file = mill.write("t.jsonl", tickets(count))
        return mill.invoke("report", file, "--detach", *flags).stdout

    first = submit()
    reword()

    assert submit() == first
    assert len({first, submit("--lang", "ko"), submit(count=3)}) == 3


def test_the_cache_holds_a_result_under_the_words_that_asked_for_it(running, reword):
    def broken_stream():
        yield "The first ticket."
        raise ConnectionError

    client, both = running.client(), ["The first ticket.", "The second ticket."]
    with pytest.raises(ConnectionError):
        client.summarize_many(broken_stream(), key="stream")
    reword()
    client.summarize_many(both, key="stream").wait(60)
    client.summarize_many(both).wait(60)

    assert ["Be kind." in call.prompt for call in running.provider.calls] == [False] * 2 + [
        True
    ] * 2


def test_every_word_that_a_release_chooses_is_known_as_wording():
    today = summary_options().model_dump_json()
    asked = {"format_version", "language"}
    earlier = {
        name: f"old {name}" if value and name not in asked else value
        for name, value in json.loads(today).items()
    }
    assert without_wording(json.dumps(earlier)) == without_wording(today)


def test_an_eval_of_the_summarizer_is_found_too(mill, reword):
    def run():
        return mill.client().eval([{"q": "Hi", "a": "Hi"}], target="summarize", key="gate").id

    first = run()
    reword()
    assert run() == first
