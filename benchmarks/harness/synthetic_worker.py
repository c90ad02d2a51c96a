"""Makes a producer's, a worker's and the archiver's calls to Redis, and as little else as it can.

It submits the number of tickets that it is given, a page for each page that it has committed, and
stops when the queue has stayed empty for a moment. Its exchanges with Redis are jobmill's own.
"""

import gc
import hashlib
import os
import sys
from base64 import b64encode

import orjson

from benchmarks.harness.provider_server import LINES
from benchmarks.harness.tickets import ticket_texts
from benchmarks.peers.job import MODEL, redis_url
from jobmill.kinds.summarize.prompt import summary_options
from jobmill.store.connection import Store
from jobmill.store.events import topic
from jobmill.store.jobs import batches
from jobmill.store.jobs.leases import Claim, Ending, Leases
from jobmill.store.jobs.spec import BatchSpec
from jobmill.store.lease import Lease
from jobmill.workers.capacity import SLICES

ROUTE = "summarize"
PAGE = 450
"""As many of these tickets as a producer sends at a time."""
TOPIC_ENTRIES = 100_000
SUMMARY = {"summary": [line.replace("%(order)b", "10000000") for line in LINES], "flags": []}
CACHE_ENTRY = orjson.dumps(SUMMARY)
COUNTERS = {"input_tokens": 390, "output_tokens": 60, "cost_nanos": 560_000}
USAGE = {"input_tokens": 390, "output_tokens": 60, "cost_usd": 0.00056}


def encoded_tickets(count: int, first: int) -> list[bytes]:
    bodies = (orjson.dumps({"text": text}) for text in ticket_texts(count, first))
    return [
        batches.encode_input({"id": f"t{n}"}, body, b64encode(hashlib.sha256(body).digest()[:18]))
        for n, body in enumerate(bodies, first)
    ]


def work(tickets: int, first: int) -> None:
    store, name, inputs = Store(redis_url()), str(os.getpid()), encoded_tickets(tickets, first)
    leases = Leases(store, name, 60, 86_400, [ROUTE], cache_scopes={ROUTE: "scope"})
    options = summary_options().model_dump_json()
    spec = BatchSpec(kind=ROUTE, options=options, model=MODEL, cache="use")
    batch_id, sent, committed = batches.open_batch(store, spec)[0], 0, 0
    store.redis.sadd(store.keys.SERVING + ROUTE, name)
    archiver = Lease(store, store.keys.ARCHIVER, name, 60)
    gc.disable()  # A worker hardly collects either.
    print("ready", flush=True)
    sys.stdin.readline()
    while True:
        while sent < min(committed + 4 * PAGE, tickets):
            page = inputs[sent : sent + PAGE]
            batches.submit(store, batch_id, sent, page, seal=sent + PAGE >= tickets)
            sent += len(page)
            archive(archiver)
        if popped := store.redis.brpop([store.keys.QUEUE + ROUTE], timeout=0.05):
            token, of_batch, *_ = orjson.loads(orjson.loads(popped[1])["body"])[0]
            claim = leases.claim(token, of_batch, MODEL, max(SLICES))
            assert isinstance(claim, Claim), claim
            committed += len(leases.commit(endings(claim)))
        elif sent < tickets:
            committed = sent  # The others have taken its jobs.
        elif archive(archiver):
            return


def endings(claim: Claim) -> list[Ending]:
    return [
        Ending(
            claim.token,
            claim.batch.id,
            job.index,
            "succeeded",
            orjson.dumps(job.known | SUMMARY),
            COUNTERS,
            usage=USAGE,
            digest=job.digest,
            cache_entry=CACHE_ENTRY,
        )
        for job in claim.jobs
    ]


def archive(lease: Lease) -> bool:
    """Reads the events, and writes no file. False if another process is at it."""
    if not lease.take():
        return False
    store, cursor = lease.store, topic.archive_progress(lease.store).cursor
    if pages := list(topic.read_pages(store, cursor)):
        last = topic.fix_chunk(lease, cursor, [page[-1].position for page in pages])
        topic.acknowledge_chunk(store, last or "", sum(map(len, pages)), TOPIC_ENTRIES)
    lease.release()
    return True


if __name__ == "__main__":
    work(*map(int, sys.argv[1:]))
