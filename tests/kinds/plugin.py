"""Kinds that try the contract's corners."""

import asyncio
import sys
import time
from datetime import date
from typing import Literal

from pydantic import BaseModel

import jobmill


class Order(BaseModel):
    item: str
    quantity: int = 1
    due: date | None = None
    tags: list[str] = []


class Clashing(BaseModel):
    status: str
    total: int
    id: str
    error: str


def clash(job, order):
    """Sync, and every field is named as one of the record's or the batch's."""
    return Clashing(status=job.ask(order.item), total=order.quantity, id="mine", error="none")


async def misbehave(job, given):
    match given["do"]:
        case "raise":
            raise KeyError("no such order")
        case "exit":
            sys.exit(1)
        case "fail":
            raise jobmill.JobFailed("no_stock", "It is sold out.")
        case "skip":
            raise jobmill.JobSkipped
        case "misfit":
            return "no number"
        case "swallow":
            try:
                await job.ask("Anything?")
            except Exception:
                return -1
    return 1


LEAKS = {
    error.__name__: error
    for error in (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit, StopIteration)
}


def leak(job, given):
    raise LEAKS[given["error"]]


async def leak_async(job, given):
    async def stray():
        if given["error"] == "cancelled task":
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        raise LEAKS.get(given["error"], SystemExit)

    await (asyncio.create_task(stray()) if "task" in given["error"] else stray())


async def put_off(job, given):
    await job.ask(f"Is it {time.time()} yet?")
    raise jobmill.JobDeferred(given["seconds"])


async def spend(job, given):
    for number in range(3):
        await job.ask(f"Spend {job.id} {number}", max_output_tokens=100)


async def spend_at_once(job, given):
    asks = (job.ask(f"Spend {job.id} {number}", max_output_tokens=100) for number in range(40))
    await asyncio.gather(*asks)


def fan_out(job, given):
    submitted = [job.submit(*each, session=given.get("session")) for each in given["jobs"]]
    match "ask" in given and job.ask(f"What now, at {time.time()}?"):
        case "defer":
            raise jobmill.JobDeferred
        case "fail":
            raise jobmill.JobFailed("No.")
    return submitted


async def recurse(job, given):
    await job.submit("recurse", {"level": given["level"] + 1})
    return given["level"]


DEFERRED = set()


async def tally(job, given):
    job.session.state.setdefault("added", []).append(given["add"])
    if given.get("fail"):
        raise jobmill.JobFailed("No.")
    if given.get("defer") and job.id not in DEFERRED:
        DEFERRED.add(job.id)
        raise jobmill.JobDeferred(0.05)
    return job.session.state["added"]


async def choose(job, question):
    return await job.ask(question, schema=list[Literal["a", "b"]])


class Total(BaseModel):
    total: int


async def double(job, counted):
    return Total(total=counted.total * 2)


async def echo(job, given):
    return {"given": given, "seen": dict(job.metadata)}


KINDS = [
    jobmill.Kind("clash", clash, input=Order, output=Clashing),
    jobmill.Kind("misbehave", misbehave, output=int),
    jobmill.Kind("choose", choose, input=str, cache=True),
    jobmill.Kind("double", double, input=Total, output=Total),
    *(jobmill.Kind(handler.__name__, handler) for handler in (leak, leak_async, put_off, spend)),
    *(jobmill.Kind(handler.__name__, handler, cache=True) for handler in (fan_out, tally)),
    jobmill.Kind("spend_at_once", spend_at_once),
    jobmill.Kind("recurse", recurse),
    jobmill.Kind("echo", echo),
    jobmill.Kind("주문", echo, input=Order),
]
