"""Serving a GGUF file from this process, with an OpenAI-compatible API on loopback."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

from jobmill.errors import InputError
from jobmill.llm.local.extra import require_extra

_CONTEXT_TOKENS = 4096
"""For each slot. The default model needs 0.8 GB of memory for this many."""


@dataclass
class LocalServer:
    base_url: str
    api_key: str = field(repr=False)
    context_tokens: int
    _engine: object = field(repr=False)

    def close(self) -> None:
        self._engine = None  # The engine has no method for this: it stops when it is freed.


def serve(path: Path, slots: int) -> LocalServer:
    """Load the model and answer `slots` calls at a time, until `close`."""
    require_extra()
    import xllamacpp

    key = secrets.token_urlsafe(24)
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = -1
    params.cache_ram_mib = 0
    params.n_parallel = slots
    params.n_ctx = _CONTEXT_TOKENS * slots
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 2
    try:
        engine = xllamacpp.Server(params)
    except RuntimeError:
        raise InputError(
            f"Can't load the model {path}. The file is damaged, of a kind that llama.cpp doesn't"
            " know, or too large for this machine's memory. Delete it to download it again, or set"
            " JOBMILL_LOCAL_MODEL to another model."
        ) from None
    return LocalServer(f"{engine.listening_address}/v1", key, _CONTEXT_TOKENS, engine)
