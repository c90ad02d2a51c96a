"""The manual's schedules on one machine, against stand-ins for the desk and the channel.

tests/docs runs them as they are written. Here the tutorial's days are fixed and its schedules are
paused, so that what they find doesn't depend on when the test runs.
"""

import shlex
import sys
from contextlib import closing
from datetime import datetime

from tests.docs.pages import blocks
from tests.http.serving import Server, refusal
from tests.reports.standin import PROBLEMS, echo, ticket_of, week
from tests.support.chat_room import ChatRoom
from tests.support.desks import Zendesk
from tests.support.waiting import eventually

OUTAGE = int(datetime.fromisoformat("2026-03-17T00:20+09:00").timestamp())


def commands_of(script):
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jobmill ")]


def open_at(desk, text, seconds):
    ticket = desk.open(text)
    ticket.created = ticket.updated = ticket.comments[0].at = seconds


def test_from_credentials_to_a_monday_report_and_an_outage_alert(embedded):
    script = blocks("docs/tutorial.md", "sh")[-1]
    script = script.replace("acme", "acme --since 2026-03-01").replace("yesterday", "2026-03-15")
    *commands, last = commands_of(script)
    assert last == ["serve"]
    with closing(Zendesk()) as desk, ChatRoom() as slack:
        for n in range(80):
            problem = PROBLEMS[["late", "login", "refund", "broken"][n % 4]]
            open_at(desk, f"{problem[n % 3]}. Order {n}.", OUTAGE - (n + 1) * 3 * 3600)
        embedded.provider.reply = echo
        embedded.env |= desk.env | {
            "JOBMILL_CHANNELS": f"slack={slack.url}",
            "JOBMILL_CACHE_DAYS": 0,
        }

        for command in commands:
            embedded.invoke(*command)
            if command[:2] == ["schedule", "add"]:
                embedded.invoke("schedule", "pause", command[2])
        assert len(slack.about("Support trends · desk")) == 1

        for n in range(25):
            open_at(desk, f"{PROBLEMS['card'][n % 3]}. Order 9{n}.", OUTAGE)
        with Server(embedded) as server:
            server.post("/v1/schedules/outage/run")
            [alert] = eventually(lambda: slack.about("00:59"))
            unlisted = {"name": "x", "cron": "0 * * * *", "command": "summarize"}
            unlisted["arguments"] = {"tickets": desk.address}
            assert refusal(server.post("/v1/schedules", json=unlisted)) == (403, "forbidden")
            assert (
                server.get("/v1/series/settings?series=desk").json()["settings"]["period"] == "week"
            )

    assert "25 tickets" in alert["message"] and "/agent/tickets/" in alert["message"]
    assert len(list(filter(ticket_of, embedded.provider.calls))) == len(desk.tickets)


def test_the_readmes_schedule_needs_neither_a_key_nor_the_local_model(embedded, monkeypatch):
    embedded.write("sitecustomize.py", "import sys\nsys.modules['xllamacpp'] = None")
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    [script] = [it for it in blocks("README.md", "sh") if "schedule add" in it]
    script = script.replace("examples/three-weeks.csv", embedded.write("tickets.jsonl", week(0)))
    add, run, last = commands_of(script)
    assert last == ["serve"]
    with ChatRoom() as slack:
        embedded.env |= dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "MODEL_NAME"])
        embedded.env |= {"JOBMILL_CHANNELS": f"team={slack.url}", "PYTHONPATH": embedded.folder}
        refused = embedded.invoke(*add, env={"JOBMILL_CHANNELS": "team=http://desk/a"}, expect=2)
        assert "the channel team's URL 1" in refused.stderr
        embedded.invoke(*add)
        embedded.invoke("schedule", "pause", "monday")

        with Server(embedded) as server:
            server.post("/v1/schedules/monday/run")  # The worker makes this run, as on Mondays.
            [message] = eventually(lambda: slack.about("Support trends · shop"))
            embedded.invoke(*run)
            embedded.invoke("topics", "split", "shop", "t1")

    assert "from their own words" in message["message"]
    assert "There is no model" in server.log.read_text()
