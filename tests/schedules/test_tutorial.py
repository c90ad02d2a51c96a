"""The tutorial's last step, as it is written, against stand-ins for the desk and the channel."""

import shlex
from contextlib import closing

from tests.docs.pages import blocks
from tests.http.serving import Server, refusal
from tests.reports.standin import PROBLEMS, echo, ticket_of
from tests.support.chat_room import ChatRoom
from tests.support.desks import Zendesk
from tests.support.waiting import eventually


def test_from_credentials_to_a_monday_report_and_an_outage_alert(embedded):
    lines = blocks("docs/tutorial.md", "sh")[-1].replace("\\\n", "").splitlines()
    *commands, last = [shlex.split(line)[1:] for line in lines if line.startswith("jobmill ")]
    assert len(lines) < 10 and last == ["serve"]
    with closing(Zendesk()) as desk, ChatRoom() as slack:
        for n in range(80):
            problem = PROBLEMS[["late", "login", "refund", "broken"][n % 4]]
            desk.open(f"{problem[n % 3]}. Order {n}.", days_ago=0.1 + n / 8)
        embedded.provider.reply = echo
        embedded.env |= desk.env | {
            "JOBMILL_CHANNELS": f"slack={slack.url}",
            "JOBMILL_CACHE_DAYS": 0,
        }

        for command in commands:
            embedded.invoke(*command)
        assert len(slack.about("Support trends · desk")) == 1

        for n in range(25):
            desk.open(f"{PROBLEMS['card'][n % 3]}. Order 9{n}.", days_ago=0)
        with Server(embedded) as server:
            server.post("/v1/schedules/outage/run")
            [alert] = eventually(lambda: slack.about(":59"))
            unlisted = {"name": "x", "cron": "0 * * * *", "command": "summarize"}
            unlisted["arguments"] = {"tickets": desk.address}
            assert refusal(server.post("/v1/schedules", json=unlisted)) == (403, "forbidden")
            assert (
                server.get("/v1/series/settings?series=desk").json()["settings"]["period"] == "week"
            )

    assert "25 tickets" in alert["message"] and "/agent/tickets/" in alert["message"]
    assert len(list(filter(ticket_of, embedded.provider.calls))) == len(desk.tickets)
