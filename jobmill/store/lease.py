"""The one lease, under which a single process at a time does a background duty."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from jobmill.background import BackgroundLoop
from jobmill.errors import JobmillError
from jobmill.store.connection import NOTICEABLE_SECONDS, Store
from jobmill.waiting import polls

RENEWALS = 4
"""In the time that a lease lasts."""


@dataclass(frozen=True)
class Lease:
    """It runs out unless renewed, so a holder that dies or stalls is replaced.

    A stalled holder may wake later. So a script that writes for it first asks `holds`, of
    `lua/lib/lease.lua`.
    """

    store: Store
    key: str
    """The duty's, from `keys.py`."""
    holder: str
    seconds: float

    def take(self) -> bool:
        """Take it if it is free, or renew it. Returns whether this holder has it."""
        return self._run("take")

    def wait(self) -> None:
        """Until this holder has it."""
        for _ in polls():
            if self.take():
                return

    def renew(self) -> bool:
        """False if it has run out, as another holder may have come and gone."""
        return self._run("renew")

    def release(self) -> None:
        self._run("release")

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew it from a thread, and release it at the end. It must have been taken."""
        renewer = _Renewer(self)
        renewer.start()
        try:
            yield
        finally:
            renewer.stop()
            # If Redis can't be told at once, the lease runs out.
            farewell = threading.Thread(target=self._try_to_release, daemon=True)
            farewell.start()
            farewell.join(NOTICEABLE_SECONDS)

    def _try_to_release(self) -> None:
        with suppress(JobmillError):
            self.release()

    def _run(self, action: str) -> bool:
        args = {"key": self.key, "holder": self.holder, "ms": round(self.seconds * 1000)}
        return bool(self.store.run("lease", args | {"action": action}))


class _Renewer(BackgroundLoop):
    def __init__(self, lease: Lease) -> None:
        super().__init__()
        self._lease = lease

    def step(self) -> float:
        self._lease.renew()
        return self._lease.seconds / RENEWALS
