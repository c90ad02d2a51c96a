"""The job as a worker's thread does it. All threads share one client and one pool."""

import openai
import redis

from benchmarks.peers import job

_client = openai.OpenAI()
_results = redis.Redis.from_pool(redis.BlockingConnectionPool.from_url(job.redis_url()))


def summarize(ticket_id: str, text: str) -> None:
    completion = _client.chat.completions.create(**job.request(text))
    _results.xadd(job.STREAM, job.entry(ticket_id, completion.choices[0].message.content))
