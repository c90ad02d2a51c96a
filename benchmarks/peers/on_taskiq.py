"""taskiq: the async SDK on aiohttp and uvloop, and the list broker, which is its cheapest."""

import asyncio

import openai
from redis.asyncio import BlockingConnectionPool, Redis
from taskiq_redis import ListQueueBroker

from benchmarks.peers import job

broker = ListQueueBroker(job.redis_url())
_client = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())
_results = Redis.from_pool(BlockingConnectionPool.from_url(job.redis_url()))


@broker.task(task_name="summarize")
async def summarize(ticket_id: str, text: str) -> None:
    completion = await _client.chat.completions.create(**job.request(text))
    await _results.xadd(job.STREAM, job.entry(ticket_id, completion.choices[0].message.content))


async def submit() -> None:
    await broker.startup()
    for ticket in job.tickets_to_submit():
        await summarize.kiq(*ticket)
    await broker.shutdown()


if __name__ == "__main__":
    asyncio.run(submit())
