"""One real use of each extra, to show that it brings all that it needs."""

import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

from aiohttp import web

from tests.agents.test_traces import Collector
from tests.http.serving import Server
from tests.reports import standin
from tests.support.mill import Mill, tickets
from tests.support.provider import Provider
from tests.support.s3 import private_s3

MCP_SERVER = Path(__file__).parents[1] / "tests" / "agents" / "mcp_server.py"
MCP_AGENT = f"""
import sys, jobmill, mcp, smolagents
parameters = mcp.StdioServerParameters(command=sys.executable, args=[{str(MCP_SERVER)!r}])
server = smolagents.MCPClient(parameters, structured_output=True)
clerk = jobmill.Agent("clerk", "Add up orders.", tools=server.get_tools())
"""


class Installed(Mill):
    """Runs the `jobmill` of an environment in its folder."""

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    def start(self, *args: object, **options: Any) -> subprocess.Popen[str]:
        return super().start(*args, **options, command=[self.venv / "bin" / "jobmill"])

    def summarize(self, count: int, **env: object) -> None:
        file = self.write("tickets.jsonl", tickets(count))
        self.run("summarize", file, "--out", "out.jsonl", env=env)
        assert [row["status"] for row in self.read_lines("out.jsonl")] == ["succeeded"] * count


def use_local(mill: Installed) -> None:
    no_provider = dict.fromkeys(["OPENAI_API_KEY", "OPENAI_BASE_URL", "MODEL_NAME"])
    mill.summarize(1, **no_provider, JOBMILL_LOCAL_MODEL="HuggingFaceTB/SmolLM2-135M-Instruct")
    assert not mill.provider.calls


def use_report(mill: Installed) -> None:
    mill.provider.reply = standin.echo
    weeks = mill.write("weeks.jsonl", standin.week(0) + standin.week(1, standin.CHANGED))
    mill.run("report", weeks, "--html", "report.html")
    assert "late" in (mill.folder / "report.html").read_text()


def use_server(mill: Installed) -> None:
    with Server(mill) as server:
        assert server.finish("summary-batches", tickets=tickets(2))["counts"]["succeeded"] == 2
        assert "<script" in server.get("/").text
        server.process.terminate()
        server.process.wait()  # For its Redis and worker, which write to the folder.


def use_mcp(mill: Installed) -> None:
    mill.provider.reply = lambda call: "<code>final_answer(total(2.5, 3)['total'])</code>"
    plugin = {"JOBMILL_PLUGINS": mill.write("clerk.py", MCP_AGENT)}
    done = mill.run("run", "--session", "s", "--agent", "clerk", "Three at 2.50?", env=plugin)
    assert "7.5" in done.stdout


def use_otel(mill: Installed) -> None:
    collector = Collector()
    with closing(Provider([web.post("/v1/traces", collector.receive)])) as receiver:
        mill.summarize(1, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url.removesuffix("/v1"))
    assert {"submit summarize", "commit"} <= {span.name for span in collector.spans}


def use_parquet(mill: Installed) -> None:
    mill.run("summarize", mill.write("tickets.jsonl", tickets(3)), "--out", "out.parquet")
    mill.run("summarize", "out.parquet", "--text-column", "summary", "--dry-run")


def use_sql(mill: Installed) -> None:
    mill.summarize(3)
    assert mill.run("sql", "SELECT 11 * count(*) AS n FROM results").stdout.split()[-1] == "33"


def use_s3(mill: Installed) -> None:
    with private_s3() as s3:
        s3.create_bucket(Bucket="archive")
        mill.summarize(3, JOBMILL_ARCHIVE_URL="s3://archive")
        names = [found["Key"] for found in s3.list_objects_v2(Bucket="archive")["Contents"]]
    assert any(name.endswith(".jsonl") for name in names)


USES = {
    "local": use_local,
    "report": use_report,
    "server": use_server,
    "mcp": use_mcp,
    "otel": use_otel,
    "parquet": use_parquet,
    "sql": use_sql,
    "s3": use_s3,
}
