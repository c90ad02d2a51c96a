"""Firefox over WebDriver BiDi, as Playwright drives only its own build of it."""

import asyncio
import re
import subprocess
from contextlib import asynccontextmanager

import aiohttp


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
