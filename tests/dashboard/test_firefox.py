"""The downloaded reports in Firefox, over WebDriver BiDi, as Playwright needs its own build."""

import asyncio
import os
import re
import shutil
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest

from jobmill.kinds.eval.formats import html_report
from jobmill.kinds.report import html as trends
from tests.evals.reports import MARKUP, compared
from tests.reports.standin import CHANGED, week
from tests.support.reporting import Reporting


@asynccontextmanager
async def firefox(program, profile, width):
    """Gives a function that opens a URL, and returns what a script there gives."""
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    try:
        async for line in process.stderr:
            if address := re.search(r"ws://\S+", line.decode()):
                break
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{address[0]}/session") as ws:

            async def call(method, **params):
                await ws.send_json({"id": 1, "method": method, "params": params})
                reply = await ws.receive_json()
                assert reply["type"] == "success", reply
                return reply["result"]

            async def visit(url, script):
                tab = {"context": (await call("browsingContext.create", type="tab"))["context"]}
                size = {"width": width, "height": 800}
                await call("browsingContext.setViewport", **tab, viewport=size)
                await call("browsingContext.navigate", **tab, url=url, wait="complete")
                ran = await call(
                    "script.evaluate", expression=script, target=tab, awaitPromise=True
                )
                assert ran["type"] == "success", ran
                return ran["result"]["value"]

            await call("session.new", capabilities={})
            yield visit
    finally:
        process.terminate()
        await process.wait()


def test_both_reports_work_in_firefox(tmp_path):
    if not (program := shutil.which("firefox")):
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report("This test needs firefox on PATH.")
    scores = compared({"배송": 100, "b": 100}, {"배송": 0, "b": 100}, pred=MARKUP)
    (tmp_path / "eval.html").write_bytes(html_report(scores))
    changes = Reporting().report(week(0) + week(1, CHANGED))
    (tmp_path / "trends.html").write_bytes(trends.html_report(changes))
    (tmp_path / "profile").mkdir()
    seen = "document.body.scrollWidth > innerWidth ? 'Too wide' : document.body.innerText"

    async def read():
        async with firefox(program, tmp_path / "profile", width=390) as visit:
            opening = f"document.querySelector('.list summary').click(), {seen}"
            return (
                await visit(f"{(tmp_path / 'eval.html').as_uri()}#show=broke", opening),
                await visit((tmp_path / "trends.html").as_uri(), seen),
            )

    of_eval, of_trends = asyncio.run(read())
    assert "1 of 2 cases" in of_eval and "Baseline\nsaid" in of_eval and "<img src=x>" in of_eval
    assert changes.changes[0].name in of_trends
