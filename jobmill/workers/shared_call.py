"""Lets jobs that need Redis at about the same time share one round trip and one fsync."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Request = TypeVar("Request")
Answer = TypeVar("Answer")

MOST_REQUESTS = 200
GATHER_SECONDS = 0.01
MANY_REQUESTS = 5
"""While so many come in each such wait, another wait is worth it."""


class SharedCall(Generic[Request, Answer]):
    """A lone request goes at once. Under load, requests gather for a moment first."""

    def __init__(self, send: Callable[[list[Request]], list[Answer]], most_waits: int = 1) -> None:
        self._most_waits = most_waits
        self._send = send
        self._thread = ThreadPoolExecutor(1)
        self._waiting: list[tuple[Request, asyncio.Future[Answer]]] = []
        self._sender: asyncio.Task[None] | None = None

    def __call__(self, request: Request) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, answer))
        self._sender = self._sender or asyncio.create_task(self._send_all())
        return answer

    async def _send_all(self) -> None:
        while self._waiting:
            # All at once: a busy loop comes back here seldom, and commits mustn't fall behind.
            waiting, self._waiting = self._waiting, []
            starts = range(0, len(waiting), MOST_REQUESTS)
            await asyncio.gather(
                *(self._send_group(waiting[i : i + MOST_REQUESTS]) for i in starts)
            )
            await self._gather(len(waiting))
        self._sender = None

    async def _gather(self, last_sent: int) -> None:
        if len(self._waiting) <= 1 and last_sent < MANY_REQUESTS:
            return
        for _ in range(self._most_waits):
            if (before := len(self._waiting)) >= MOST_REQUESTS:
                return
            await asyncio.sleep(GATHER_SECONDS)
            if len(self._waiting) - before < MANY_REQUESTS:
                return

    async def _send_group(self, group: list[tuple[Request, asyncio.Future[Answer]]]) -> None:
        requests, loop = [request for request, _ in group], asyncio.get_running_loop()
        try:
            answers = await loop.run_in_executor(self._thread, self._send, requests)
            for (_, future), answer in zip(group, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
        except Exception as error:
            for _, future in group:
                if not future.done():
                    future.set_exception(error)
