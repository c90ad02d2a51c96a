"""The floor: bare aiohttp, bulk reads and writes, no SDK and no guarantee.

It works when run without a file.
"""

import asyncio
import os
import sys
from typing import Any

import aiohttp
import orjson
import redis.asyncio
import uvloop

from benchmarks.peers import job

QUEUE = "tickets"
BULK = 100


async def work() -> None:
    store = redis.asyncio.Redis.from_url(job.redis_url())
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    tickets: asyncio.Queue[Any] = asyncio.Queue(BULK)
    entries = []

    async def call(session: aiohttp.ClientSession) -> None:
        while True:
            ticket_id, text = orjson.loads(await tickets.get())
            async with session.post(url, data=orjson.dumps(job.request(text))) as response:
                message = orjson.loads(await response.read())["choices"][0]["message"]
            entries.append(job.entry(ticket_id, message["content"]))

    async def read() -> None:
        while popped := await store.lpop(QUEUE, BULK):
            for ticket in popped:
                await tickets.put(ticket)

    async def write() -> None:
        while True:
            await asyncio.sleep(0.02)
            pipeline = store.pipeline(transaction=False)
            while entries:
                pipeline.xadd(job.STREAM, entries.pop())
            await pipeline.execute()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(read(), write(), *(call(session) for _ in range(job.IN_FLIGHT)))


def submit() -> None:
    store = redis.Redis.from_url(job.redis_url())
    tickets = [orjson.dumps(ticket) for ticket in job.tickets_to_submit()]
    for first in range(0, len(tickets), BULK):
        store.rpush(QUEUE, *tickets[first : first + BULK])


if __name__ == "__main__":
    submit() if sys.argv[1:] else uvloop.run(work())
