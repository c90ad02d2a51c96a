"""The Python client, sync and async. Each of its calls is an operation of `producers/`."""

import logging
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from jobmill.embedded.backend import connect
from jobmill.errors import RedisLostError
from jobmill.kinds.catalog import BUILT_IN
from jobmill.producers.approvals import Approve, Deny, ListApprovals
from jobmill.producers.backend import Adapter, Backend
from jobmill.producers.batches import GetBatch, GetJob
from jobmill.producers.calls import Async, call, later
from jobmill.producers.erasure import Erase
from jobmill.producers.events import Subscribe
from jobmill.producers.handles import AsyncBatch, AsyncJob
from jobmill.producers.messages import ListChannels, ListMessages
from jobmill.producers.questions import ExportTables, Search, Sql
from jobmill.producers.restoring import Restore
from jobmill.producers.schedules import (
    AddSchedule,
    ChangeSchedule,
    DeleteSchedule,
    GetSchedule,
    ListSchedules,
    PauseSchedule,
    PreviewSchedule,
    ResumeSchedule,
    RunSchedule,
)
from jobmill.producers.sessions import DeleteSession, GetSession, ImportSession, ListSessions
from jobmill.producers.sources import ListSources
from jobmill.producers.submitting import SubmitJob, SubmitMany
from jobmill.producers.teams import ListTeams, SetTeam
from jobmill.settings import Settings
from jobmill.subscribers.subscriptions import AsyncSubscription

if TYPE_CHECKING:
    from jobmill.kinds.typed import AsyncKindCalls, KindCalls
else:
    _modules = [import_module(kind.operations) for kind in BUILT_IN.values() if kind.operations]
    KindCalls = type("KindCalls", tuple(module.Calls for module in _modules), {})
    AsyncKindCalls = type("AsyncKindCalls", tuple(module.AsyncCalls for module in _modules), {})


class Client(KindCalls):
    """Submits jobs and reads results. Safe to share between threads.

    Settings come from the environment and `.env`, and keyword arguments override them. Without
    a Redis URL the client runs its own Redis and worker until it is closed.
    """

    def __init__(self, redis_url: str | None = None, **settings: Any) -> None:
        if redis_url:
            settings["redis_url"] = redis_url
        self._backend = connect(Settings.load(**settings), logging.getLogger("jobmill").warning)
        with suppress(RedisLostError):  # Every call but `restore` raises it again.
            self._backend.open()

    @classmethod
    def through(cls, backend: Backend) -> Self:
        """For an operation's `run`: a client with its caller's rights. It needs no closing."""
        client = cls.__new__(cls)
        client._backend = backend.open().acting_for(backend.caller, Adapter())
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._backend.close()

    submit = call(SubmitJob)
    submit_many = call(SubmitMany)
    batch = call(GetBatch)
    job = call(GetJob)
    sessions = call(ListSessions)
    session = call(GetSession)
    import_session = call(ImportSession)
    delete_session = call(DeleteSession)
    approve = call(Approve)
    deny = call(Deny)
    approvals = call(ListApprovals)
    add_schedule = call(AddSchedule)
    schedules = call(ListSchedules)
    schedule = call(GetSchedule)
    run_schedule = call(RunSchedule)
    pause_schedule = call(PauseSchedule)
    resume_schedule = call(ResumeSchedule)
    delete_schedule = call(DeleteSchedule)
    change_schedule = call(ChangeSchedule)
    preview_schedule = call(PreviewSchedule)
    sources = call(ListSources)
    channels = call(ListChannels)
    messages = call(ListMessages)
    teams = call(ListTeams)
    set_team = call(SetTeam)
    restore = call(Restore)
    erase = call(Erase)
    search = call(Search)
    sql = call(Sql)
    export_tables = call(ExportTables)
    subscribe = call(Subscribe)


class AsyncClient(AsyncKindCalls, Async):
    """`Client` for asyncio, with the same arguments. It also takes async iterables."""

    def __init__(self, redis_url: str | None = None, **settings: Any) -> None:
        super().__init__(Client(redis_url, **settings))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = later(Client.close)
    submit = later(Client.submit, AsyncJob)
    submit_many = later(Client.submit_many, AsyncBatch)
    batch = later(Client.batch, AsyncBatch)
    job = later(Client.job, AsyncJob)
    sessions = later(Client.sessions)
    session = later(Client.session)
    import_session = later(Client.import_session)
    delete_session = later(Client.delete_session)
    approve = later(Client.approve)
    deny = later(Client.deny)
    approvals = later(Client.approvals)
    add_schedule = later(Client.add_schedule)
    schedules = later(Client.schedules)
    schedule = later(Client.schedule)
    run_schedule = later(Client.run_schedule)
    pause_schedule = later(Client.pause_schedule)
    resume_schedule = later(Client.resume_schedule)
    delete_schedule = later(Client.delete_schedule)
    change_schedule = later(Client.change_schedule)
    preview_schedule = later(Client.preview_schedule)
    sources = later(Client.sources)
    channels = later(Client.channels)
    messages = later(Client.messages)
    teams = later(Client.teams)
    set_team = later(Client.set_team)
    restore = later(Client.restore)
    erase = later(Client.erase)
    search = later(Client.search)
    sql = later(Client.sql)
    export_tables = later(Client.export_tables)
    subscribe = later(Client.subscribe, AsyncSubscription)
