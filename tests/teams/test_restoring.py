"""Redis is flushed, or its files are deleted, and the archive brings it back."""

import json
import shutil
import signal

import pytest

import jobmill
from jobmill.store import lasting
from jobmill.store.archive.layout import Archive
from jobmill.store.events import topic
from jobmill.store.lease import Lease
from tests.erasure import traces
from tests.release import scenario
from tests.release.recordings import V2
from tests.release.scenario import labels, text, tickets
from tests.support.live import bytes_in
from tests.support.mill import keys
from tests.support.provider import error
from tests.support.waiting import eventually, freeze


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Its tests lose Redis one after another, under one worker that is never restarted."""
    with scenario.ScenarioMill(tmp_path_factory.mktemp("restoring")) as mill:
        shutil.copy(V2.folder / "files" / "plugin.py", mill.folder)
        mill.start_worker(JOBMILL_LEASE_SECONDS=2)
        yield mill


def client_of(mill, team="default"):
    return mill.client(team=team, data_dir=mill.archive.parent, **scenario.SETTINGS)


def lose_redis(mill):
    def is_saved(store):
        return not (topic.archive_lag(store)[0] or lasting.has_unsaved(store))

    eventually(lambda: all(map(is_saved, mill.store.all_teams())), what="the archive")
    mill.redis.client.flushall()


def restore(mill):
    done = json.loads(mill.invoke("restore", "--yes", "--json").stdout)
    return {team["name"]: team for team in done["teams"]}


def test_all_that_lasts_comes_back_for_every_team(fleet):
    north = client_of(fleet, "north")
    north.set_team("north", monthly_budget=5, share=2)
    north.add_schedule(
        "yearly", "eval", arguments={"suite": [{"q": "?", "a": "!"}]}, cron="0 0 1 1 *"
    )
    turn = north.run("주간", text("turn 0"), key="first").wait(60)
    batch = north.summarize_many(tickets("kept", 3), key="january")
    single = north.summarize(text("single 0"), key="single")
    batch.wait(60), single.wait(60)
    read = [event.id for event in north.subscribe("crm", start="start", follow=False)]
    north.report(scenario.week("counted", 0), series="support").report(60)
    series = north.series("support")
    series.rename(series.topics()[0].id, "Renamed")

    def everything():
        return (
            scenario.read_series(north.series("support")),
            north.sessions(),
            north.session("주간"),
            north.teams(),
            north.schedules(),
            list(batch.results()),
            [event.id for event in north.subscribe(start="start", follow=False)],
        )

    before = everything()
    lose_redis(fleet)

    for command in ["status"], ["events"], ["audit"], ["worker"]:
        assert "jobmill restore" in fleet.invoke(*command, expect=3).stderr
    assert "jobmill restore" in fleet.invoke("doctor", expect=3).stdout
    calls = len(fleet.provider.calls)
    with pytest.raises(jobmill.RedisLostError):
        north.summarize(text("refused 0"))
    assert "add --yes" in fleet.invoke("restore").stderr
    assert client_of(fleet).restore(confirm=True).is_done
    assert "nothing to restore" in fleet.invoke("restore", "--yes").stderr

    assert everything() == before
    assert north.run("주간", text("turn 0"), key="first").wait(60) == turn
    assert north.summarize_many(tickets("kept", 3), key="january").id == batch.id
    assert north.summarize(text("single 0"), key="single").wait(60).job_id == single.id
    assert len(fleet.provider.calls) == calls
    assert north.run("주간", text("turn 1")).wait(60).history_count == 2
    assert north.session("주간").state == {"seen": ["turn 0", "turn 1"]}
    read += [event.id for event in north.subscribe("crm", follow=False)]
    assert read == everything()[-1]
    fleet.invoke("audit", env={"JOBMILL_TEAM": "north"})


def test_an_unfinished_batch_is_listed_and_pays_only_for_what_is_missing(fleet):
    def two_are_out_of_credit(call):
        if "«half 1»" in call.prompt or "«half 4»" in call.prompt:
            return error(429, type="insufficient_quota", code="insufficient_quota")
        return scenario.reply(call)

    command = "summarize", fleet.write("half.jsonl", tickets("half", 6)), "--out", "half.json"
    fleet.provider.reply = two_are_out_of_credit
    fleet.invoke(*command, expect=3)
    fleet.provider.reply = scenario.reply
    [status] = json.loads(fleet.invoke("status", "--json").stdout)["batches"]
    ended = {result.id for result in fleet.python.batch(status["id"]).results(wait=False)}
    lose_redis(fleet)

    [listed] = restore(fleet)["default"]["interrupted"]
    fleet.provider.calls.clear()
    fleet.invoke(*command)

    assert (listed["id"], listed["total"], listed["kept"]) == (status["id"], 6, len(ended))
    assert ended and fleet.paid_for("half") == sorted(set(labels("half", 6)) - ended)
    written = json.loads((fleet.folder / "half.json").read_text())
    assert [record["summary"] for record in written] == [[it] for it in labels("half", 6)]
    fleet.invoke("audit")


def test_nothing_erased_or_deleted_comes_back(fleet):
    client = client_of(fleet, "erasing")
    for name in "erased", "deleted", "spared":
        client.run(name, text(f"{name}name 0")).wait(60)
    client.summarize_many(tickets("erasedname", 1), metadata={"customer": "erasedname"}).wait(60)
    eventually(lambda: traces.in_files(fleet.archive / "teams/erasing/state", "erasedname"))

    client.erase(session="erased", confirm=True)
    client.erase(where={"customer": "erasedname"}, confirm=True)
    client.delete_session("deleted")
    lose_redis(fleet)
    restore(fleet)

    assert [session.id for session in client.sessions()] == ["spared"]
    assert traces.anywhere(fleet.store, fleet.archive, "erasedname") == set()
    again = client.summarize_many(tickets("erasedname", 1), metadata={"customer": "erasedname"})
    assert again.wait(60).counts.skipped == 1


def test_a_turn_that_lost_only_its_record_is_not_to_be_submitted_again(fleet):
    client, store = client_of(fleet, "window"), fleet.store.for_team("window")
    archiver = Lease(store, store.keys.ARCHIVER, "this test", 600)
    eventually(archiver.take)
    turn = client.run("weekly", text("window 0"), key="7").wait(60)
    lasting.save(store, Archive(str(fleet.archive), "window"))
    fleet.redis.client.flushall()

    said = fleet.invoke("restore", "--yes").stdout

    assert f"{turn.job_id} has lost its record, but is in its session" in said
    with pytest.raises(jobmill.InputError, match="already turn 1"):
        client.run("weekly", text("window 0"), key="7")


def test_a_restore_that_breaks_off_leaves_redis_refusing_and_can_be_repeated(fleet):
    client = client_of(fleet, "zulu")
    client.run("weekly", text("broken 0")).wait(60)
    lose_redis(fleet)
    damaged = max((fleet.archive / "teams/zulu/state").glob("*.keys"))
    content = damaged.read_bytes()
    damaged.write_bytes(content[:-3])

    assert f"{damaged.name} is damaged" in fleet.invoke("restore", "--yes", expect=3).stderr
    with pytest.raises(jobmill.RedisLostError):
        client.run("weekly", text("broken 1"))
    damaged.write_bytes(content)

    assert restore(fleet)["zulu"]["sessions"] == 1
    assert client.run("weekly", text("broken 1")).wait(60).history_count == 2


def test_the_log_stays_short(fleet):
    client = client_of(fleet, "long")
    state, store = fleet.archive / "teams/long/state", fleet.store.for_team("long")
    session = {"state": {"notes": "x" * 90_000}, "history": [{"input": "y" * 900_000}]}
    for _ in range(6):
        client.import_session(session, session="large", replace=True)
        lasting.save(store, Archive(str(fleet.archive), "long"))

    eventually(lambda: len(bytes_in(state, "*.keys")) < 4_000_000)


def test_embedded_mode_restores_by_itself(embedded):
    embedded.provider.reply = scenario.reply
    embedded.invoke("run", text("turn 0"), "--session", "weekly")
    embedded.invoke("teams", "set", "default", "--share", 7)
    shutil.rmtree(embedded.folder / ".jobmill" / "redis")

    done = embedded.invoke("run", text("turn 1"), "--session", "weekly", "--json")

    assert "Restoring" in done.stderr and json.loads(done.stdout)["history_count"] == 2
    assert json.loads(embedded.invoke("teams", "list", "--json").stdout)[0]["share"] == 7


def test_a_scheduled_run_that_was_under_way_is_submitted_again(fleet):
    client = client_of(fleet, "nightly")
    arguments = {"tickets": fleet.folder / fleet.write("nightly.jsonl", tickets("nightly", 2))}
    client.add_schedule("nightly", "summarize", arguments=arguments, cron="0 0 1 1 *")
    fleet.provider.hold()
    with pytest.raises(TimeoutError):
        client.run_schedule("nightly", timeout=0)
    eventually(lambda: fleet.provider.in_flight)
    eventually(lambda: client.schedule("nightly").runs[0].state == "running")
    lasting.save(fleet.store.for_team("nightly"), Archive(str(fleet.archive), "nightly"))
    fleet.redis.client.flushall()
    fleet.provider.release()
    restore(fleet)

    run = eventually(lambda: (run := client.schedule("nightly").runs[0]).has_ended and run)

    assert client.batch(run.batch_ids[0]).status().counts.succeeded == 2 and not run.problem


def test_a_new_worker_with_an_empty_folder_does_not_become_the_archive(fleet, tmp_path):
    empty = {"JOBMILL_DATA_DIR": tmp_path}
    fleet.python.set_team("default", share=5)
    lose_redis(fleet)
    eventually(lambda: fleet.redis.client.exists(keys.LOST))

    for command in "worker", "status":
        refusal = fleet.invoke(command, env=empty, expect=3).stderr
        assert f"its archive is at {fleet.archive}. Run `jobmill restore`" in refusal
    assert "has earlier work" in fleet.invoke("doctor", "--adopt-archive", expect=3).stdout
    restore(fleet)

    assert fleet.python.teams()[0].share == 5


def test_nor_does_one_that_comes_before_the_others_have_seen_the_loss(fleet, tmp_path):
    [old] = fleet.workers
    fleet.python.set_team("default", share=6)
    eventually(lambda: not lasting.has_unsaved(fleet.store))
    freeze(old)
    fleet.redis.client.flushall()
    new = fleet.start_worker(JOBMILL_DATA_DIR=tmp_path)
    eventually(lambda: topic.archive_progress(fleet.store).archive_id)
    old.send_signal(signal.SIGCONT)

    eventually(lambda: "waiting for `jobmill restore`" in new.log.read_text())
    restore(fleet)

    assert fleet.workers.pop().wait(60) == 3
    assert fleet.python.teams()[0].share == 6
    assert fleet.python.summarize(text("after 0")).wait(60).status == "succeeded"


def test_workers_go_on_afresh_once_their_archive_is_moved_away(mill):
    mill.start_worker()
    mill.client().summarize("Late.").wait(60)
    lose_redis(mill)
    eventually(lambda: mill.redis.client.exists(keys.LOST))

    mill.archive.rename(mill.folder / "away")

    eventually(lambda: topic.archive_progress(mill.store).archive_id)
    mill.client().summarize("Later.").wait(60)
    assert len(mill.archived()) == 1


def test_a_redis_of_many_keys_is_scanned_for_a_base_less_often(mill):
    redis = mill.redis.client
    redis.hset(keys.SAVED, "bytes", lasting.LEAST_LOG_BYTES + 1)
    assert lasting.is_long(mill.store)

    redis.mset({f"{keys.CACHE}{number}": "" for number in range(50_000)})
    assert not lasting.is_long(mill.store)
    redis.hset(keys.SAVED, "bytes", 2 * lasting.LEAST_LOG_BYTES)
    assert lasting.is_long(mill.store)
