"""Gives a job that is suspected of killing its worker the whole process to itself."""

import asyncio


class Isolation:
    def __init__(self) -> None:
        self._running = 0
        self._turn = asyncio.Lock()
        self._is_empty = asyncio.Event()
        self._is_empty.set()

    async def enter(self, *, alone: bool) -> None:
        await self._turn.acquire()
        if alone:
            try:
                await self._is_empty.wait()
            except asyncio.CancelledError:
                self._turn.release()
                raise
        else:
            self._turn.release()
        self._running += 1
        self._is_empty.clear()

    def leave(self, *, alone: bool) -> None:
        self._running -= 1
        if not self._running:
            self._is_empty.set()
        if alone:
            self._turn.release()
