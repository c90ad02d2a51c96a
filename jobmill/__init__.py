"""Run LLM jobs from Redis on Celery workers, with exactly one result for each.

The names here are the public API. They load on first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jobmill.errors import (
    BatchPausedError,
    InputError,
    JobmillError,
    NewerFormatError,
    NotFoundError,
    RedisFullError,
    UnavailableError,
)

if TYPE_CHECKING:
    from jobmill.producers.async_handles import AsyncBatch, AsyncJob
    from jobmill.producers.client import AsyncClient, Client
    from jobmill.producers.handles import Batch, Job
    from jobmill.schemas.plugins import Agent, Scorer
    from jobmill.schemas.records import BatchStatus, Result

__all__ = [
    "Agent",
    "AsyncBatch",
    "AsyncClient",
    "AsyncJob",
    "Batch",
    "BatchPausedError",
    "BatchStatus",
    "Client",
    "InputError",
    "Job",
    "JobmillError",
    "NewerFormatError",
    "NotFoundError",
    "RedisFullError",
    "Result",
    "Scorer",
    "UnavailableError",
]

_HOMES = {
    "producers.async_handles": ("AsyncBatch", "AsyncJob"),
    "producers.client": ("AsyncClient", "Client"),
    "producers.handles": ("Batch", "Job"),
    "schemas.plugins": ("Agent", "Scorer"),
    "schemas.records": ("BatchStatus", "Result"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jobmill.{module}"), name)
    raise AttributeError(f"module 'jobmill' has no attribute {name!r}")
