"""Lua calls, as Redis's slow log times them."""

import threading
from statistics import median
from typing import Any, Self

import redis

from benchmarks.harness.rig import Rig

SHORTEST_MICROSECONDS = 1000


class LuaCalls:
    """Collects the calls of over 1 ms while it is open.

    Their times are wall-clock, so the longest includes any moment that Redis was kept off a core.
    """

    def __init__(self, rig: Rig) -> None:
        self._redis: Any = redis.Redis.from_url(rig.redis_url, protocol=2)
        self._milliseconds: list[float] = []
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._collect, daemon=True)

    def __enter__(self) -> Self:
        self._redis.config_set("slowlog-log-slower-than", SHORTEST_MICROSECONDS)
        self._redis.config_set("slowlog-max-len", 10_000)
        self._redis.slowlog_reset()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()
        self._drain()
        self._redis.close()

    @property
    def longest_ms(self) -> float:
        return max(self._milliseconds, default=SHORTEST_MICROSECONDS / 1000)

    def __str__(self) -> str:
        if not (calls := self._milliseconds):
            return "no call over 1 ms"
        return f"longest {max(calls):.1f} ms; {len(calls):,} over 1 ms, median {median(calls):.1f}"

    def _collect(self) -> None:
        while not self._is_over.wait(2):
            self._drain()

    def _drain(self) -> None:
        entries, _ = self._redis.pipeline().slowlog_get(-1).slowlog_reset().execute()
        for entry in entries:
            if entry["command"].upper().startswith((b"EVAL", b"FCALL")):
                self._milliseconds.append(entry["duration"] / 1000)
