"""Places where a ticket's text could outlive its erasure, and ways in which it could come back."""

import csv
import json
import secrets
import shutil
from pathlib import Path

import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication

import jobmill
from tests.erasure import traces
from tests.erasure.conftest import repeat
from tests.reports.standin import week
from tests.support.mill import Mill
from tests.support.redis_server import RedisServer
from tests.support.s3 import private_s3
from tests.support.waiting import eventually

LABELLED = "--metadata-column", "customer"


def export(name, *, ids=True):
    """Three customers' tickets, of which the second is `name`'s."""
    other, salt = f"이{name[:0:-1]}", secrets.token_hex(3)
    texts = [f"{who} lost a parcel." for who in (other, name, f"{other}'s friend")]
    return [
        {"text": text, "customer": text.partition(" lost")[0]}
        | ({"id": f"{salt}-{n}"} if ids else {})
        for n, text in enumerate(texts)
    ]


def summarize(shop, rows, *flags):
    file = shop.write(f"{secrets.token_hex(4)}.jsonl", rows)
    done = shop.invoke("summarize", file, "--text-column", "text", "--json", *flags)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def erase(shop, name, **options):
    return shop.invoke("erase", "--where", f"customer={name}", "--yes", **options)


def asked_about(shop, name):
    return any(name in call.text for call in shop.provider.calls)


def weeks_with(name):
    """The one ticket with the name is the first, and is in both exports."""
    first = [ticket | {"customer": "someone"} for ticket in week(0)]
    first[0] |= {"text": f"{name} is late. Order 1.", "customer": name}
    return first, first + [ticket | {"customer": "someone"} for ticket in week(1)]


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
def test_a_ticket_that_was_summarized_before_it_had_metadata(shop, name, ids):
    rows = export(name, ids=ids)
    before, _ = summarize(shop, rows, "--lang", "en")
    summarize(shop, rows[::-1], *LABELLED)

    erase(shop, name)

    assert shop.traces(name) == set()
    after = shop.app.batch(before[0]["batch_id"]).results()
    assert [result.summary for result in after] == [before[0]["summary"], [], before[2]["summary"]]


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
def test_a_series_that_got_its_metadata_later_forgets_the_ticket_for_good(shop, name, ids):
    exports = [
        shop.write(
            f"{n}.jsonl", [{k: v for k, v in t.items() if ids or k != "id"} for t in tickets]
        )
        for n, tickets in enumerate(weeks_with(name))
    ]
    report = "report", "--series", name[::-1], "--text-column", "text", "--json"
    shop.invoke(*report, exports[0])
    shop.invoke(*report, exports[1], *LABELLED)

    erase(shop, name)

    assert shop.traces(name) == set()
    shop.provider.calls.clear()

    again = shop.invoke(*report, exports[1], *LABELLED, "--fresh" if ids else "--json")

    assert "erased earlier" in again.stderr and name not in again.stdout
    assert json.loads(again.stdout)["previous_tickets"] == len(week(0))
    shop.archived()
    assert (shop.traces(name), asked_about(shop, name)) == (set(), False)


@pytest.mark.parametrize("then", ["begun again", "deleted"])
def test_a_topic_that_a_deleted_series_named_after_the_ticket(shop, name, then):
    series, first = name[::-1], week(0)
    for ticket in first[:10]:
        ticket |= {"text": f"{name} {ticket['text']}", "metadata": {"customer": name}}
    runs = [shop.app.report(first, series=series)]
    runs[0].report(120)
    runs.append(shop.app.report(week(2), series=series))  # It has the topic, and not the tickets.
    names = [topic.name for topic in runs[1].report(120).topics]
    assert name in str(runs[0].report())
    shop.invoke("topics", "delete", series)
    if then == "begun again":
        shop.app.report(week(3), series=series).report(120)

    erase(shop, name)

    assert shop.traces(name) == set()
    assert {n for n in names if name not in n} <= {t.name for t in runs[1].report().topics}


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
@pytest.mark.parametrize("flags", [LABELLED, ()], ids=["labelled", "unlabelled"])
def test_a_later_export_leaves_the_ticket_out(shop, name, ids, flags):
    rows = export(name, ids=ids)
    summarize(shop, rows, *LABELLED)
    erase(shop, name)
    shop.provider.calls.clear()
    later = shop.write("later.jsonl", [{"text": "Something new.", "customer": "new"}, *rows])

    options = "--text-column", "text", "--out", "out.csv", "--keep-columns", "--lang", "ko"
    done = shop.invoke("summarize", later, *options, *flags)

    assert "erased earlier (1 job)" in done.stderr
    with (shop.folder / "out.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert [row["status"] for row in written] == ["succeeded"] * 2 + ["skipped", "succeeded"]
    assert name not in str(written)
    shop.archived()
    assert (shop.traces(name), asked_about(shop, name), shop.mismatches()) == (set(), False, [])


def test_python_and_http_leave_it_out_and_only_it_until_the_erasure_is_lifted(shop, name):
    app, own = shop.app, {"customer": name}
    ticket = {"id": name[::-1], "text": f"{name} calls.", "metadata": own}
    app.summarize_many([ticket]).wait(60)
    erasure = app.erase(where=own, confirm=True)
    edited = ticket | {"text": f"{name} calls. And calls again."}
    others = [
        {"id": ticket["id"], "text": "Another desk has this id."},
        {"id": "same words", "text": ticket["text"], "metadata": {"customer": "another"}},
        {"id": "later", "text": "A new ticket.", "metadata": own},
    ]

    batch = app.summarize_many([ticket, edited, *others])
    over_http = shop.server.finish("summary-batches", tickets=[ticket])

    assert [result.erased for result in batch.results()] == [True, True, False, False, False]
    assert "erased earlier (2 jobs)" in batch.status().notices[0]
    assert "erased earlier (1 job)" in over_http["notices"][0]
    assert app.summarize(edited).wait(60).erasure == erasure.id
    assert not any("calls again" in call.text for call in shop.provider.calls)

    shop.invoke("erase", "--lift", erasure.id, "--yes")

    assert app.summarize(edited).wait(60).summary == [edited["text"]]
    assert "No erasure" in shop.invoke("erase", "--lift", erasure.id, "--yes", expect=2).stderr


def test_another_spelling_of_the_customer_matches_and_an_unknown_key_is_refused(shop, name):
    spellings = [{"Email": f" {name}@Example.com"}, {"email": ["a@b.c", f"{name}@example.com"]}]
    shop.app.summarize_many([{"text": "Hi.", "metadata": m} for m in spellings]).wait(60)

    refused = shop.invoke("erase", "--where", f"e_mail={name}@example.com", "--yes", expect=2)

    assert "'e_mail'" in refused.stderr and "'email'" in refused.stderr
    assert shop.app.erase(where={"email": f"{name}@example.com"}, confirm=True).jobs == 2
    again = shop.invoke("erase", "--where", f"email={name}@example.com", "--yes")
    assert "Nothing matches" in again.stderr


def test_a_users_kind_keeps_its_figures_and_takes_the_jobs_that_it_submitted(shop, name):
    job = shop.app.submit("scored", {"score": 7, "note": name})
    job.wait(60)
    eventually(lambda: sum(name in str(record) for record in shop.archived()) == 2)
    plugin = Path(__file__).with_name("plugin.py")

    shop.invoke("erase", "--batch", job.id, "--yes", env={"JOBMILL_PLUGINS": plugin})

    assert (shop.traces(name), job.wait(60).output) == (set(), {"score": 7})


def test_after_redis_was_emptied(tmp_path, name):
    with Mill(tmp_path) as mill:
        mill.provider.reply, rows = repeat, export(name)
        worker = mill.start_worker()
        summarize(mill, rows, *LABELLED)
        mill.archived()
        worker.kill()
        worker.wait()
        mill.redis.client.flushall()

        elsewhere = erase(mill, name, env={"JOBMILL_DATA_DIR": tmp_path / "other"}, expect=3)

        assert "JOBMILL_ARCHIVE_URL" in elsewhere.stderr
        assert "jobmill restore" in erase(mill, name, expect=3).stderr
        mill.invoke("restore", "--yes")
        erase(mill, name)
        assert traces.in_files(mill.archive, name) == set()
        mill.redis.client.flushall()
        mill.invoke("restore", "--yes")

        ticket = {"id": rows[1]["id"], "text": rows[1]["text"]}
        mill.client(data_dir=tmp_path / ".jobmill").summarize_many([ticket])

        assert traces.in_redis(mill.store, name) == set()
        assert traces.in_files(mill.archive, rows[1]["id"]) == set()


def test_a_job_whose_day_was_pruned_from_the_archive(tmp_path, name):
    with Mill(tmp_path, JOBMILL_RETENTION_DAYS=1e-6) as mill:
        worker = mill.start_worker()
        mill.client().summarize("Hi.", metadata={"customer": name})
        eventually(lambda: list(mill.archive.glob("index/*/*.json")))
        worker.kill()
        worker.wait()
        mill.redis.client.flushall()
        for day in mill.archive.glob("2*"):
            shutil.rmtree(day)
        assert traces.in_files(mill.archive, name)
        mill.invoke("restore", "--yes")

        erase(mill, name)

        assert traces.in_files(mill.archive, name) == set()


def test_the_files_and_the_slow_log_of_a_shared_redis(tmp_path, name):
    flags = "--rdbcompression", "no", "--slowlog-log-slower-than", "0"
    with Mill(tmp_path, redis=RedisServer(*flags)) as mill:
        redis, app = mill.redis.client, mill.client(data_dir=tmp_path)
        folder = Path(redis.config_get("dir")["dir"])
        jobs = [app.summarize(f"{name} calls {when}.") for when in ("today", "again")]
        redis.config_set("slowlog-log-slower-than", -1)
        redis.save()
        assert len(traces.in_files(folder, name)) == 2 and jobs[0].id in str(redis.slowlog_get(-1))
        redis.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")

        with pytest.raises(jobmill.UnavailableError, match=r"append-only file .* BGREWRITEAOF"):
            app.erase(batch=jobs[0].id, confirm=True)

        redis.execute_command("ACL", "SETUSER", "default", "+bgrewriteaof")

        app.erase(batch=jobs[1].id, confirm=True)

        eventually(lambda: not traces.in_files(folder, name))  # Redis unlinks in the background.
        assert redis.slowlog_get(-1) == []


@pytest.fixture(scope="module")
def _on_s3(tmp_path_factory):
    with private_s3() as s3, pytest.MonkeyPatch.context() as patch:
        serve = DomainDispatcherApplication.__call__

        def guarded(self, request, respond):
            if request["REQUEST_METHOD"] != "DELETE" or mill.may_delete:
                return serve(self, request, respond)
            respond("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]

        patch.setattr(DomainDispatcherApplication, "__call__", guarded)
        with Mill(tmp_path_factory.mktemp("s3"), JOBMILL_ARCHIVE_URL="s3://desk/archive") as mill:
            s3.create_bucket(Bucket="desk")
            mill.s3, mill.may_delete, mill.provider.reply = s3, False, repeat
            mill.start_worker()
            yield mill


def in_bucket(mill, text):
    """The files that have it, in any of their versions."""
    return {
        Path(version["Key"]).name
        for version in mill.s3.list_object_versions(Bucket="desk").get("Versions", ())
        for key in [{"Key": version["Key"], "VersionId": version["VersionId"]}]
        if text.encode() in mill.s3.get_object(Bucket="desk", **key)["Body"].read()
    }


def evaluate(mill, name):
    case, own = {"q": f"I am {name}", "a": f"I am {name}"}, {"customer": name}
    mill.client().eval([case], target="model", metadata=own).wait(60)
    eventually(lambda: "report.json" in in_bucket(mill, name))


def test_a_bucket_that_allows_no_deleting(_on_s3, name):
    evaluate(_on_s3, name)

    erase(_on_s3, name)

    assert in_bucket(_on_s3, name) == set()


def test_a_bucket_that_keeps_versions(_on_s3, name):
    mill, other = _on_s3, name[::-1]
    mill.s3.put_bucket_versioning(Bucket="desk", VersioningConfiguration={"Status": "Enabled"})
    evaluate(mill, name)
    unfinished = mill.client().submit("summarize", "Hi.", metadata={"customer": other})
    unfinished.wait(60)
    mill.archived()

    refused = erase(mill, name, expect=3)

    assert "s3:DeleteObjectVersion" in refused.stderr and "Erased" not in refused.stderr
    assert traces.in_redis(mill.store, name) == set() and in_bucket(mill, name)
    mill.may_delete = True
    for body in b"another team's, replaced", b"":
        mill.s3.put_object(Bucket="desk", Key="archive/teams/north/state/1.keys", Body=body)

    erase(mill, name)

    assert in_bucket(mill, name) == set() and in_bucket(mill, other)
    assert in_bucket(mill, "another team's, replaced")
