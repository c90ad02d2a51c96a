"""The recipe of docs/kinds.md and the worked example, run as a user would."""

import json
import shlex
import shutil
import sys
from datetime import datetime

import openpyxl

from tests.docs.pages import ROOT, blocks
from tests.http.serving import Server
from tests.support.mill import finish
from tests.support.waiting import eventually

RECIPE, PROGRAM, *_ = blocks("docs/kinds.md", "python")
TEAMS = ["billing", "shipping", "accounts"]


def by_number(call):
    digits = "".join(filter(str.isdigit, call.text))
    return json.dumps({"team": TEAMS[int(digits or 0) % 3]})


def test_a_kind_in_twenty_lines_runs_every_way_and_survives_kills(mill):
    assert (ROOT / "examples" / "label.py").read_text() == RECIPE
    assert len(RECIPE.splitlines()) <= 20
    mill.env |= {"JOBMILL_PLUGINS": mill.write("label.py", RECIPE), "JOBMILL_LEASE_SECONDS": 1}
    rows = "".join(f"t{n},Parcel {n} is late.\n" for n in range(1000))
    mill.write("tickets.csv", f"ID,Description\n{rows}")
    command = shlex.split(
        blocks("docs/kinds.md", "sh")[0].splitlines()[1].replace("examples/", "")
    )[1:]
    mill.provider.reply = by_number
    mill.provider.hold()

    worker, first = mill.start_worker(), mill.start(*command)
    eventually(lambda: mill.provider.in_flight > 8)
    worker.kill()
    first.kill()
    mill.provider.release()
    mill.start_worker()
    again = mill.run(*command)

    assert "Resuming batch" in again.stderr
    header, *table = openpyxl.load_workbook(mill.folder / "labels.xlsx").active.values
    assert header == ("id", "status", "team", "error")
    assert table == [(f"t{n}", "succeeded", TEAMS[n % 3], None) for n in range(1000)]
    mill.assert_exactly_once(mill.events()[0]["data"]["batch_id"], 1000)
    schema = mill.provider.calls[0].body["response_format"]["json_schema"]["schema"]
    assert (schema["required"], schema["additionalProperties"]) == (["team"], False)

    printed = finish(mill.start("-c", PROGRAM, command=[sys.executable])).stdout.splitlines()
    assert printed[1:] == [f"{n} {{'team': '{TEAMS[n % 3]}'}}" for n in range(10)]

    with Server(mill) as server:
        inputs = [{"description": f"Order {n}"} for n in range(1000)]
        batch = server.finish("kinds/label/batches", inputs=inputs)
        page = server.read(f"/v1/batches/{batch['id']}/results", limit=1000)
        assert [r["output"]["team"] for r in page["results"]] == [TEAMS[n % 3] for n in range(1000)]
        refused = server.post("/v1/kinds/label/jobs", json={"input": {"description": 7}})
        assert (refused.status_code, "$.description" in refused.text) == (422, True)


def test_the_example_runs_an_agent_on_every_row_with_no_session(embedded):
    shutil.copytree(ROOT / "examples", embedded.folder / "examples")
    embedded.provider.reply = lambda call: (
        f"<code>\norder = {call.text}\n"
        "day = add_days(order['delivered_on'], order['refundable_days'])\n"
        "final_answer({'refund_until': day, 'note_to_customer': order['item']})\n</code>"
    )
    export, command = (ROOT / "examples" / "order_check.py").read_text().splitlines()[2:4]

    embedded.run(*shlex.split(command)[1:], env=dict([export.split()[1].split("=")]))

    _, *table = openpyxl.load_workbook(embedded.folder / "checked.xlsx").active.values
    assert table[2] == ("A-1003", "succeeded", datetime(2026, 4, 9), "무선 청소기", None)
    assert [row[1] for row in table] == ["succeeded"] * 4
