"""Delivers the topic's events to the operator's endpoints."""

from jobmill.settings import Settings
from jobmill.store.connection import Store
from jobmill.workers.duty import Duty


def webhook_duties(settings: Settings, store: Store, worker: str) -> list[Duty]:
    return []
