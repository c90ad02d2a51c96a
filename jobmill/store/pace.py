"""The fleet's shared rate limit."""

import hashlib
import secrets
from typing import Any

from jobmill.store.connection import Store


def book(
    store: Store, provider: str, worker: str, news: dict[str, Any]
) -> tuple[bool, list[float]]:
    """Whether any limit is known, and the seconds until each booked call. See `lua/pace.lua`."""
    scope = hashlib.sha256(provider.encode()).hexdigest()[:16]
    args = {"scope": scope, "worker": worker, "request": secrets.token_hex(8), **news}
    is_limited, *delays = store.run("pace", args)
    return bool(is_limited), [delay / 1000 for delay in delays]
