"""What a handler is given beside its input. Handlers know nothing of Redis or Celery."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

from jobmill.errors import JobFailed, JobSignal
from jobmill.handlers.agents import AgentRun, Scope, StandIns, run_agent
from jobmill.handlers.inputs import Encoder, encoder_for, read_strictly
from jobmill.handlers.journal import Journal, digest
from jobmill.handlers.structured import ask_for
from jobmill.llm.chat import Model, Prompt
from jobmill.llm.waits import Retry, Waits
from jobmill.schemas.kinds import Kind
from jobmill.schemas.plugins import Agent
from jobmill.schemas.records import NANOS_PER_USD
from jobmill.schemas.sessions import JobSession
from jobmill.settings import Settings
from jobmill.store.jobs.batches import with_known, with_metadata
from jobmill.store.jobs.leases import Submitted
from jobmill.store.series import JobStorage

P = ParamSpec("P")
T = TypeVar("T")

OUTPUT_TOKENS = 1024
MAX_DEPTH = 5
MAX_SUBMITTED = 1000
MAX_SUBMITTED_BYTES = 16_000_000


@dataclass(slots=True)
class Progress:
    """What the worker keeps of a handler's attempt. The handler doesn't see it."""

    journal: Journal | None = None
    waits: Waits = field(default_factory=Waits)
    depth: int = 0
    """How many handlers' submissions lie between this job and a producer's."""
    encoders: dict[tuple[Kind | str, str | None], Encoder[Any]] = field(default_factory=dict)
    submitted: list[Submitted] = field(default_factory=list)
    submitted_bytes: int = 0
    failing_since: float | None = None
    interruption: JobSignal | None = None
    """Why the job must end or be handed back, even if its handler has caught that."""

    def interrupt(self, signal: JobSignal) -> None:
        self.interruption = self.interruption or signal


@dataclass(slots=True)
class _Job:
    id: str
    """The same on every attempt, so it can serve as an idempotency key."""
    metadata: Mapping[str, Any]
    """What it was submitted with."""
    model: Model
    """Has `name`, `is_local` and `context_tokens`. An async handler can await
    `complete(Prompt(messages, max_output_tokens))`, whose prompt may also have a `temperature`,
    `stop`, a JSON `schema` and another `model`."""
    settings: Settings
    """The worker's settings, in lower case and without `JOBMILL_`."""
    options: Any = None
    """What the whole batch shares, as the kind's type of options."""
    session: JobSession | None = None
    """If the job was submitted to one: its `state`, `turns`, `digest` and `recent` turns, with
    `history(start, stop)`, which blocks, and `add_turn(Turn(...))`. No other job has it
    meanwhile."""
    storage: JobStorage | None = None
    """Its calls block. `records(batch_id)` gives a batch's records in order. `take_turn(batch_id,
    None)` gives parts to `read(name)` and `write({name: bytes})` at once, which one job holds at a
    time and which last as long as that batch."""


@dataclass(slots=True)
class Context(_Job):
    """One running job. Its calls are paced, retried, budgeted, counted and recorded."""

    _progress: Progress = field(default_factory=Progress)

    async def cost_usd(self) -> float | None:
        """Of the job's calls so far. None if the model's price is unknown."""
        spent = journal.total_spent() if (journal := self._progress.journal) else {"unpriced": 1}
        return None if spent.get("unpriced") else spent.get("cost_nanos", 0) / NANOS_PER_USD

    @overload
    async def ask(
        self, prompt: str, *, system: str | None = ..., max_output_tokens: int = ...
    ) -> str: ...

    @overload
    async def ask(
        self,
        prompt: str,
        *,
        schema: type[T],
        system: str | None = ...,
        max_output_tokens: int = ...,
    ) -> T: ...

    async def ask(
        self,
        prompt: str,
        *,
        schema: Any = None,
        system: str | None = None,
        max_output_tokens: int = OUTPUT_TOKENS,
    ) -> Any:
        """The model's reply: a text, or with a `schema` a value of that type.

        A reply that doesn't fit gets one more try. Raises `JobFailed` if the model gives none.
        """
        messages = [{"role": "system", "content": system}] if system else []
        asked = Prompt([*messages, {"role": "user", "content": prompt}], max_output_tokens)
        if schema is None:
            return await self._call(self.model.complete(asked))
        return await self._call(ask_for(schema, asked, self.model))

    async def embed(self, texts: Sequence[str], *, model: str) -> list[Sequence[float]]:
        """A vector for each text, from a model at the workers' provider. A replay asks anew."""
        return await self._call(self.model.embed(texts, model))

    async def run_agent(self, agent: Agent, task: str) -> Any:
        """The answer of a fresh agent, which remembers nothing."""
        return (await self.agent_run(agent, task)).answer

    async def agent_run(
        self,
        agent: Agent,
        task: str,
        *,
        tools: Sequence[Any] = (),
        stand_ins: StandIns | None = None,
    ) -> AgentRun:
        """A fresh agent's answer, with its steps and its tool calls.

        `tools` are for this run alone, and are called again in a replay. With `stand_ins` the run
        is a trial: they take the place of the tools that they name, no tool call is recorded, and
        one that needs approval is refused.
        """
        journal = self._progress.journal if stand_ins is None else None
        scope = Scope(self.id, self.session.id if self.session else None, self.metadata, journal)
        parts = agent, task, self.model, self.settings, tools
        return await self._call(run_agent(*parts, stand_ins=stand_ins, scope=scope))

    async def submit(self, kind: Kind | str, input: Any, *, session: str | None = None) -> str:
        """The id of a new job, which comes to exist when this one succeeds, in the same commit.

        Raises `InputError` for a kind or an input that won't do.
        """
        progress = self._progress
        if progress.depth >= MAX_DEPTH:
            message = f"Jobs may submit jobs {MAX_DEPTH} levels deep, and this one is at the last."
            raise JobFailed("too_many_jobs", message)
        job_id = f"j-{digest([self.id, len(progress.submitted)])[:24]}"
        if not (encoder := progress.encoders.get((kind, session))):
            encoder = encoder_for(kind, self.settings, session=session)
            progress.encoders[kind, session] = encoder
        spec, encoded = encoder.spec, encoder.encode(read_strictly(encoder, input), 1)
        encoded = with_metadata(with_known(encoded, parent=self.id), dict(self.metadata))
        size = progress.submitted_bytes + len(encoded)
        if len(progress.submitted) == MAX_SUBMITTED or size > MAX_SUBMITTED_BYTES:
            raise JobFailed(
                "too_many_jobs",
                f"A job may submit {MAX_SUBMITTED:,} jobs, with {MAX_SUBMITTED_BYTES // 10**6} MB "
                "of input. Have some of those submit the rest.",
            )
        fields = [*spec.fields(), "depth", str(progress.depth + 1)]
        progress.submitted.append(Submitted(job_id, fields, encoded))
        progress.submitted_bytes = size
        return job_id

    async def back_off(self, seconds: float, service: str, error: str) -> None:
        """Wait before trying a service again. The batch says why, and the deadline stands still.

        A pause or a shutdown cuts it short, by handing the job back.
        """
        progress, now = self._progress, time.monotonic()
        progress.failing_since = since = progress.failing_since or now
        await self._call(progress.waits.back_off(Retry(service, "", error, since, now + seconds)))

    async def _call(self, call: Coroutine[Any, Any, T]) -> T:
        progress = self._progress
        if progress.interruption:
            call.close()
            raise progress.interruption
        try:
            value = await call
            if progress.journal:
                await progress.journal.save()  # The handler may act on it.
            return value
        except JobFailed:
            raise
        except JobSignal as signal:
            progress.interrupt(signal)
            raise


def _blocking(
    method: Callable[Concatenate[Context, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncContext", P], T]:
    @wraps(method)
    def call(self: "SyncContext", /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = method(self._job, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    return call


class SyncContext(_Job):
    """`Context` for a handler that is a plain function, and so runs in a thread of its own."""

    def __init__(self, job: Context) -> None:
        """Made on the event loop, for use in any other thread."""
        super().__init__(*(getattr(job, each.name) for each in fields(_Job)))
        self._job = job
        self._loop = asyncio.get_running_loop()

    embed = _blocking(Context.embed)
    run_agent = _blocking(Context.run_agent)
    agent_run = _blocking(Context.agent_run)
    submit = _blocking(Context.submit)
    back_off = _blocking(Context.back_off)
    cost_usd = _blocking(Context.cost_usd)

    if TYPE_CHECKING:  # Type checkers can't carry overloads through `_blocking`.

        @overload
        def ask(self, prompt: str, *, schema: type[T], **options: Any) -> T: ...

        @overload
        def ask(self, prompt: str, **options: Any) -> str: ...

        def ask(self, prompt: str, **options: Any) -> Any: ...

    else:
        ask = _blocking(Context.ask)
