"""Dramatiq: worker threads, and a message a ticket."""

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker

from benchmarks.peers import blocking, job

# The default pool raises once 100 threads want a connection.
_redis = redis.Redis.from_pool(redis.BlockingConnectionPool.from_url(job.redis_url()))
dramatiq.set_broker(RedisBroker(client=_redis))
summarize = dramatiq.actor(blocking.summarize)

if __name__ == "__main__":
    for ticket in job.tickets_to_submit():
        summarize.send(*ticket)
