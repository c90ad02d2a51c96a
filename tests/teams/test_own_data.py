"""Two teams and the default one share a Redis, a worker and an archive, and nothing else."""

import shutil

import pytest

import jobmill
from jobmill.store import memory
from jobmill.store.events import groups, topic
from tests.release import scenario
from tests.release.recordings import V2
from tests.release.scenario import labels, text, tickets
from tests.support.waiting import eventually

OTHERS = ["south", "default"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with scenario.ScenarioMill(tmp_path_factory.mktemp("teams")) as mill:
        shutil.copy(V2.folder / "files" / "plugin.py", mill.folder)
        mill.start_worker(JOBMILL_LEASE_SECONDS=1)
        yield mill


def client_of(mill, team):
    return mill.client(team=team, data_dir=mill.archive.parent, **scenario.SETTINGS)


@pytest.fixture
def north(fleet):
    return client_of(fleet, "north")


@pytest.fixture(params=OTHERS)
def other(fleet, request):
    return client_of(fleet, request.param)


def await_archive(mill, team):
    eventually(lambda: topic.archive_lag(mill.store.for_team(team))[0] == 0, what="the archive")


def archived(mill, team):
    folder = mill.archive if team == "default" else mill.archive / "teams" / team
    return "".join(path.read_text() for path in folder.glob("[0-9]*/*/*.jsonl"))


def test_a_key_the_cache_the_events_and_the_archive_are_each_teams_own(fleet):
    clients = {team: client_of(fleet, team) for team in ("north", *OTHERS)}
    batches, jobs = {}, {}
    for team, client in clients.items():
        batches[team] = client.summarize_many(tickets("shared", 2), key="january")
        jobs[team] = client.summarize(text(f"single {team}"), key="january")
        assert batches[team].wait(60).counts.succeeded == 2
        assert jobs[team].wait(60).summary == [f"single {team}"]

    assert fleet.paid_for("shared") == sorted(labels("shared", 2) * 3)
    for team, client in clients.items():
        assert client.summarize(text("shared 0")).wait(60).cached
        events = client.subscribe(start="start", follow=False)
        seen = {event.data.batch_id for event in events}
        await_archive(fleet, team)
        for owner in clients:
            for made in batches[owner].id, jobs[owner].id:
                assert (made in seen, made in archived(fleet, team)) == (owner == team,) * 2


def test_anothers_batch_is_not_found_in_redis_or_in_the_archive(fleet, north, other):
    batch = north.summarize_many(tickets("private", 2))
    batch.wait(60)
    with pytest.raises(jobmill.NotFoundError):
        other.batch(batch.id).status()

    eventually(lambda: memory.forget(fleet.store.for_team("north"), [batch.id]))

    assert [result.id for result in north.batch(batch.id).results()] == labels("private", 2)
    with pytest.raises(jobmill.NotFoundError):
        other.batch(batch.id).status()


def test_sessions_of_one_name_keep_their_own_turns(fleet, north):
    south = client_of(fleet, "south")
    turns = [north.run("weekly", text("north 0")), south.run("weekly", text("south 0"))]

    assert [turn.wait(60).history_count for turn in turns] == [1, 1]
    assert north.session("weekly").state == {"seen": ["north 0"]}
    assert south.session("weekly").state == {"seen": ["south 0"]}
    assert fleet.python.sessions() == []


def test_an_approval_is_seen_and_decided_by_its_team_alone(north, other):
    turn = north.run("refunds", text("refund 0"), agent="cashier")
    [approval] = eventually(north.approvals)

    assert other.approvals() == []
    with pytest.raises(jobmill.NotFoundError):
        other.approve(approval.id)
    north.approve(approval.id)
    assert turn.wait(60).status == "succeeded"


def test_a_series_is_its_teams_alone(fleet, north):
    report = north.report(scenario.week("counted", 0), series="support").report(60)

    assert (report.tickets, north.series_names()) == (20, ["support"])
    assert [client_of(fleet, team).series_names() for team in OTHERS] == [[], []]


def test_groups_of_one_name_keep_their_own_places(fleet):
    east, west = client_of(fleet, "east"), client_of(fleet, "west")
    made = [client.summarize(text("grouped 0")).wait(60).job_id for client in (east, west)]

    read = [list(client.subscribe("crm", start="start", follow=False)) for client in (east, west)]

    assert [[event.subject for event in events] for events in read] == [[made[0]], [made[1]]]
    assert not groups.statuses(fleet.store)


def test_an_erasure_reaches_its_team_alone(fleet, north, other):
    customer = {"customer": f"c-{other._backend.caller.team}"}
    label = f"erased {customer['customer']}"
    jobs = [client.summarize(text(label), metadata=customer) for client in (north, other)]
    for job in jobs:
        job.wait(60)
    eventually(lambda: label in archived(fleet, "north"))

    assert north.erase(where=customer, confirm=True).jobs == 1

    assert [job.result().erased for job in jobs] == [True, False]
    assert label not in archived(fleet, "north")


def test_the_batch_api_and_a_budget_serve_any_team(fleet, north):
    batch = north.summarize_many(tickets("remote", 3), provider_batch=True, budget=1)

    assert batch.wait(60).counts.succeeded == 3
    assert fleet.provider.billed.total() == 3


def test_a_dead_workers_jobs_and_retention_are_seen_to_for_any_team(mill):
    north, quickly = client_of(mill, "north"), {"JOBMILL_LEASE_SECONDS": 0.5}
    mill.provider.hold()
    batch = north.summarize_many(tickets("orphaned", 2))
    doomed = mill.start_worker(**quickly)
    eventually(lambda: len({call.text for call in mill.provider.calls}) == 2)
    doomed.kill()
    mill.provider.release()

    mill.start_worker(JOBMILL_RETENTION_DAYS=1e-8, **quickly)

    eventually(lambda: not mill.redis.client.keys(f"*{batch.id}*"), what="retention")
    # On a busy machine so short a lease may run out once more.
    ended = [(result.status, result.attempts >= 2) for result in batch.results()]
    assert ended == [("succeeded", True)] * 2


@pytest.mark.parametrize("name", ["", "North", "a:b", "../up", "a*", "it's", "a" * 41, "a\n"])
def test_a_name_that_a_key_a_script_or_a_path_would_misread_is_refused(fleet, name):
    with pytest.raises(jobmill.InputError, match="can't be a team's name"):
        fleet.store.for_team(name)
