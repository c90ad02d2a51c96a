"""schemathesis tries to break the API, and holds its replies to the OpenAPI document."""

import json
import os
import sys

from tests.http.serving import TOKEN, Server, echo, turn_reply
from tests.support.mill import Mill

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)
# A longer hunt: FUZZ_EXAMPLES=200 FUZZ_PHASES=examples,coverage,fuzzing,stateful
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", 5)
PHASES = os.environ.get("FUZZ_PHASES", "examples,fuzzing")


def test_no_request_gets_a_5xx_or_an_undocumented_reply(tmp_path):
    with Mill(tmp_path) as mill:
        mill.provider.reply = lambda call: (turn_reply if "final_answer" in call.prompt else echo)(
            call
        )
        mill.start_worker(wait=False)
        with Server(mill, token=TOKEN) as server:
            cases = [{"q": "Fine?", "a": "Yes"}, {"q": "BROKEN?", "a": "No"}]
            known = {
                "batch_id": [
                    server.finish("evals", cases=cases, target="model")["id"],
                    server.finish("summary-batches", tickets=["Fine.", "", "BROKEN"])["id"],
                ],
                "job_id": [server.finish("runs", session="weekly", text="Notes.")["id"]],
                "id": ["weekly"],
            }
            mill.write("schemathesis.toml", _configuration(known))
            fuzzer = mill.start(
                *("run", f"{server.url}/openapi.json", "-H", f"Authorization: Bearer {TOKEN}"),
                *("--checks", CHECKS, "--phases", PHASES, "--max-examples", EXAMPLES),
                *("--seed", 1, "--no-color", "--suppress-health-check", "all"),
                command=[
                    sys.executable,
                    "-c",
                    "from schemathesis.cli import schemathesis as s; s()",
                ],
                env={"NO_PROXY": "127.0.0.1"},
            )
            report = fuzzer.communicate()[0]
            print(report)
            assert fuzzer.returncode == 0
            operations = sum(map(len, server.read("/openapi.json")["paths"].values()))
            assert f"Tested: {operations}" in report
            assert "failed" not in server.log.read_text()


def _configuration(known):
    """Most requests name something that exists, and none waits or follows."""
    lines = [f"dictionaries.{name}.values = {json.dumps(ids)}" for name, ids in known.items()]
    lines += ["[parameters]", '"query.follow" = "false"', '"query.wait" = 0']
    lines += [f'{name} = {{ dictionary = "{name}", probability = 0.8 }}' for name in known]
    return "\n".join(lines)
