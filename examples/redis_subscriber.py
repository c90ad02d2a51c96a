"""Prints each summary as it is committed, using nothing but a Redis client.

    python examples/redis_subscriber.py redis://localhost:6379/0

It is a plain Redis consumer group, so the same commands work from any language. It has no way
into the archive: if it falls behind the trim it stops and says so, rather than skip events.
"""

import json
import socket
import sys

import redis

TOPIC, GROUP = "jobmill:results", "summary-printer"
DEAD_AFTER_MS = 30_000
BEHIND = "Events were trimmed before they were handled. `jobmill events --from start` has them."


def handle(event):
    """An event can come twice after a crash, always with the same `id`."""
    if event["type"] == "jobmill.job.succeeded":
        print(event["data"]["id"], json.dumps(event["data"]["summary"]), flush=True)


def handle_all(client, entries):
    for position, fields in entries:
        if not fields:
            sys.exit(BEHIND)
        handle(json.loads(fields["event"]))
        client.xack(TOPIC, GROUP, position)


def join(client):
    """A new group begins with the oldest event in the topic."""
    try:
        client.xgroup_create(TOPIC, GROUP, id="0", mkstream=True)
    except redis.ResponseError as error:
        if "BUSYGROUP" not in str(error):
            raise


def is_behind_the_trim(client):
    """Redis doesn't tell a group this. The last event that it read would have to be gone."""
    group = next(group for group in client.xinfo_groups(TOPIC) if group["name"] == GROUP)
    last_read = group["last-delivered-id"]
    return last_read != "0-0" and not client.xrange(TOPIC, last_read, last_read)


def main(url):
    client = redis.Redis.from_url(url, decode_responses=True, protocol=2)
    me = socket.gethostname()
    join(client)
    # First what this consumer took before it was last stopped.
    handle_all(client, client.xreadgroup(GROUP, me, {TOPIC: "0"})[0][1])
    while True:
        _, abandoned, trimmed = client.xautoclaim(TOPIC, GROUP, me, DEAD_AFTER_MS)
        if trimmed or is_behind_the_trim(client):
            sys.exit(BEHIND)
        handle_all(client, abandoned)
        for _, entries in client.xreadgroup(GROUP, me, {TOPIC: ">"}, count=100, block=2000):
            handle_all(client, entries)


if __name__ == "__main__":
    main(sys.argv[1])
