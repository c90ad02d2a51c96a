"""Runs one job at a time in the test's process, through the worker's own `Execution`.

Only what lies outside an attempt is stood in for: the model, and the commit. A job's steps stay
with its handle, encoded as Redis would keep them. There is no queue, lease, cache or budget.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import orjson

from jobmill.client import Client
from jobmill.errors import InputError, JobSignal
from jobmill.handlers.inputs import encoder_for, read_strictly
from jobmill.handlers.offers import load_kinds
from jobmill.handlers.plugins import UNDER_TEST, Plugin, load_plugins
from jobmill.handlers.smolagents_patches import patch_smolagents
from jobmill.schemas.approvals import Approval
from jobmill.schemas.events import Event, as_event
from jobmill.schemas.kinds import Kind
from jobmill.schemas.metadata import checked_metadata
from jobmill.schemas.plugins import Agent
from jobmill.schemas.records import FORMAT_VERSION, Result
from jobmill.schemas.sessions import SessionHead, Turn, session_key
from jobmill.schemas.steps import Recorded, ToolStep, decode_step, encode_step
from jobmill.settings import Settings
from jobmill.store.jobs import steps
from jobmill.store.jobs.batches import decode_input, with_metadata
from jobmill.store.jobs.leases import Claim, ClaimedJob, Ending, Outcome, Submitted
from jobmill.store.jobs.spec import BatchSpec, StoredBatch
from jobmill.testing.model import (
    Asked,
    Exchange,
    Live,
    Playback,
    Recording,
    Script,
    Source,
    StandInModel,
)
from jobmill.workers.execution import Execution, StepStore
from jobmill.workers.handler import Handler

T = TypeVar("T")

_NOT_THE_SAME = "The handler isn't safe to run again:"


class _OnlyAsGiven(Settings):
    """A test must mean the same on every machine, so it reads no variable and no `.env`."""

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return (sources["init_settings"],)


@dataclass(frozen=True)
class _Session:
    """As a commit left it."""

    fields: dict[str, str] = field(default_factory=dict)
    turns: tuple[str, ...] = ()


@dataclass(frozen=True)
class ToolCallMade:
    """One try at a call of one of an agent's own tools."""

    tool: str
    arguments: Any
    status: str
    """`succeeded`, `failed`, `denied`, `in_doubt`, or `not_run` while it awaits approval."""
    result: Any
    error: dict[str, str] | None
    idempotency_key: str


class Harness:
    """Runs your kinds and agents on a scripted model. Close it, or use it in a `with`.

    With a `recording`, a file's replies take the script's place. With `record` as well, the real
    model is asked, and the file is written. Other keywords are settings, and no variable is read
    but the provider's, while it records.
    """

    def __init__(
        self,
        recording: str | os.PathLike[str] | None = None,
        *,
        record: bool = False,
        **settings: Any,
    ) -> None:
        if record and not recording:
            raise InputError("Name the file to record in: Harness(PATH, record=True).")
        patch_smolagents()
        self.settings: Settings = _OnlyAsGiven.load(_env_file=None, **settings)
        self._plugins = copy(loaded := load_plugins(self.settings))
        for name in "kinds", "agents", "scorers", "versions":
            setattr(self._plugins, name, dict(getattr(loaded, name)))
        self._script = Script()
        self._path = Path(recording) if recording else None
        self._live = Live() if record else None
        self._source: Source = self._live or self._script
        self._model = self._live.recording if self._live else Recording()
        if self._path and not record:
            self._model = Recording.read(self._path)
            self._source = Playback.of_file(self._path, self._model)
        self._sessions: dict[str, _Session] = {}
        self._submissions = 0
        # A thread of its own, so that a test may be sync or async.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._loop.is_closed():
            return
        if self._live and self._path:
            self._await(self._live.provider.close())
            if self._model.exchanges or not self._path.exists():  # A refused key spoils no file.
                self._model.write(self._path, self._live.provider.endpoint.api_key)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(1)  # A handler may be blocking it still.
        if not self._loop.is_running():
            self._loop.close()

    def reply(self, *replies: Any, otherwise: Any = None) -> None:
        """Add the model's next replies, and the one to give once those are used up.

        Each is a text, JSON data, a pydantic model, a `JobFailed`, or a function of the prompt
        that gives one of those. For `job.embed`, give the list of vectors.
        """
        if self._path:
            raise InputError("This harness answers from its recording, so it takes no script.")
        self._script.replies.extend(replies)
        if otherwise is not None:
            self._script.otherwise = otherwise

    def add(self, *plugins: Plugin) -> None:
        """Make kinds and agents known by name, as JOBMILL_PLUGINS does for a worker."""
        for plugin in plugins:
            if isinstance(plugin, Kind):
                self._plugins.kinds[plugin.name] = plugin
                self._plugins.versions[plugin.name] = ""
            elif isinstance(plugin, Agent):
                self._plugins.agents[plugin.name] = plugin
            else:
                self._plugins.scorers[plugin.name] = plugin

    def submit(
        self,
        kind: Kind | str,
        input: Any,
        *,
        session: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "HarnessJob":
        """Run a job until it ends, awaits approval or is deferred."""
        __tracebackhide__ = True
        if isinstance(kind, Kind):
            self.add(kind)

        async def encode() -> tuple[BatchSpec, bytes]:
            encoder = encoder_for(kind, self.settings, session=session)
            return encoder.spec, encoder.encode(read_strictly(encoder, input), 1)

        return self._start(*self._await(encode()), metadata)

    def run(
        self,
        agent: Agent | str,
        text: str,
        *,
        session: str = "test",
        metadata: Mapping[str, Any] | None = None,
    ) -> "HarnessJob":
        """Run an agent's turn, which remembers this harness's earlier turns of the session."""
        __tracebackhide__ = True
        if isinstance(agent, Agent):
            self.add(agent)
        asked = {"session": session, "text": text, "agent": getattr(agent, "name", agent)}
        spec, encoded = vars(Client.run)["operation"].of(asked).encoded()
        return self._start(spec, encoded, metadata)

    def session(self, session_id: str = "test") -> SessionHead:
        """As the jobs that succeeded have left it: its `state`, and the number of its `turns`."""
        stored = self._sessions.get(session_key(session_id), _Session())
        return SessionHead.from_hash(stored.fields, session_id)

    def _start(
        self, spec: BatchSpec, encoded: bytes, metadata: Mapping[str, Any] | None
    ) -> "HarnessJob":
        __tracebackhide__ = True
        self._submissions += 1
        # Idempotency keys are made from the id, and a recorded prompt may quote them.
        job_id = f"j-{self._submissions:020x}"
        encoded = with_metadata(encoded, checked_metadata(metadata) or {})
        return HarnessJob(self, Submitted(job_id, spec.fields(), encoded)).resume()

    def _await(self, work: Coroutine[Any, Any, T]) -> T:
        token = UNDER_TEST.set(self._plugins)
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        finally:
            UNDER_TEST.reset(token)


class _Steps(StepStore):
    """One job's."""

    def __init__(self, stored: Mapping[int, bytes], has_agent: bool = False) -> None:
        self.worker = "harness"
        self.stored, self.has_agent = dict(stored), has_agent
        self.history: list[dict[int, bytes]] = []
        """What a worker that died after each write would have left."""
        self.session = _Session()

    @property
    def header(self) -> bytes:
        header = {"count": len(self.stored), "writes": 0, "has_agent": self.has_agent, "token": ""}
        return orjson.dumps(header) if self.stored else b""

    def write(self, write: steps.StepWrite) -> asyncio.Future[Outcome]:
        self.stored |= write.steps
        self.has_agent |= write.has_agent
        self.history.append(dict(self.stored))
        done: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        done.set_result(Outcome.RECORDED)
        return done

    async def note(self, *_: object) -> None:
        pass

    def take_lost_calls(self, *_: object) -> list[Any]:
        return []

    def read(self, *_: object) -> Recorded:
        return Recorded(
            [decode_step(it) for _, it in sorted(self.stored.items())], 0, self.has_agent
        )

    def read_turns(self, claim: Claim, start: int, stop: int) -> Iterable[Turn]:
        return map(Turn.model_validate_json, self.session.turns[start:stop])

    def count_deferral(self, *_: object, **__: object) -> tuple[int, int]:
        return 0, 0

    def has_room(self, *_: object) -> bool:
        return True


class _Handler(Handler):
    """Keeps the exception of which a worker would keep one line."""

    raised: BaseException | None = None

    def _as_signal(self, error: BaseException) -> BaseException:
        signal = super()._as_signal(error)
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, JobSignal):
            self.raised = self.raised or error
        return signal


class HarnessJob:
    """A job in a harness. Each of its lists is over all its attempts so far."""

    def __init__(self, harness: Harness, job: Submitted) -> None:
        fields = dict(zip(job.fields[::2], job.fields[1::2], strict=True))
        self._batch = StoredBatch.from_hash(job.id, fields | {"state": "running"})
        self.id, self.kind = job.id, self._batch.kind
        self.input = orjson.loads(decode_input(job.encoded)[1])
        self.prompts: list[Asked] = []
        """What it asked the model, each with its `text`, `messages` and `schema`."""
        self.events: list[Event] = []
        """Those that a worker would have published, with those of its approvals."""
        self.submitted: list[HarnessJob] = []
        """The jobs that its success created. `resume` runs one."""
        self.approval: Approval | None = None
        """The tool call that it waits on."""
        self.deferred_seconds: float | None = None
        """If its handler has put it off."""
        self._harness, self._job = harness, job
        self._source = harness._source
        self._steps = _Steps({})
        self._exchanges: list[Exchange] = []
        self._result: Result | None = None
        self._session_after = _Session()
        self._is_replay = False

    def __repr__(self) -> str:
        return f"<{self.kind} job that {self._state}>"

    @property
    def result(self) -> Result:
        """Its record. Raises `AssertionError` if it hasn't ended."""
        __tracebackhide__ = True
        self._require(self._result is not None, "has no result")
        return cast(Result, self._result)

    @property
    def output(self) -> Any:
        """The handler's value, an agent's answer or a summary. If none, an `AssertionError`."""
        __tracebackhide__ = True
        self._require(self.result.status == "succeeded", "has no output")
        value = getattr(self.result, "answer", self.result.output)
        return (self.result.summary or None) if value is None else value

    @property
    def tool_calls(self) -> list[ToolCallMade]:
        """Each has `tool`, `arguments`, `status`, `result`, `error` and `idempotency_key`."""
        entries = (it.entry() for it in self._steps.read().steps if isinstance(it, ToolStep))
        names = ToolCallMade.__annotations__
        return [ToolCallMade(**{name: entry[name] for name in names}) for entry in entries]

    def approve(self) -> Self:
        """Let the tool call run, and the job go on."""
        __tracebackhide__ = True
        return self._decide("approved", None)

    def deny(self, reason: str | None = None) -> Self:
        """Refuse the tool call, and let the job go on. The model is told the reason."""
        __tracebackhide__ = True
        return self._decide("denied", reason)

    def resume(self) -> Self:
        """Run the handler from its start, with its recorded steps, as a worker would."""
        __tracebackhide__ = True
        self._require(not (self._result or self.approval), "can't be resumed")
        harness = self._harness
        if not self._is_replay:
            self._steps.session = harness._sessions.get(self._batch.session or "", _Session())
        model = StandInModel(harness._model, self._source)
        ending, raised = harness._await(self._attempt(model))
        self.prompts += model.prompts
        self._exchanges += model.exchanges
        if harness._live and not self._is_replay:
            harness._model.exchanges += model.exchanges
        if model.mistake:
            raise AssertionError(str(model.mistake)) from model.mistake.__cause__
        if raised:
            raise raised
        if ending.pause:
            raise AssertionError(f"The job's batch would pause. {ending.pause[1]}")
        self._commit(ending)
        return self

    def replay(self, *, crash_in: str | None = None) -> "HarnessJob":
        """Run it again, as if its worker had died just before the commit. Gives that other job.

        Raises `AssertionError` unless it asks nothing new, runs no tool and ends the same. With
        `crash_in`, the worker dies inside the first call of that tool, and nothing is checked.
        """
        __tracebackhide__ = True
        self._require(self._result is not None, "can't be replayed yet")
        stored = self._steps.stored if crash_in is None else self._steps_inside(crash_in)
        again = HarnessJob(self._harness, self._job)
        again._is_replay, again._steps = True, _Steps(stored, self._steps.has_agent)
        again._steps.session = self._steps.session
        again._source = Playback(
            [*self._exchanges],
            f"{_NOT_THE_SAME} it asked the model something else, which would be paid for again.",
            self._harness._script if crash_in else None,
        )
        again.resume()
        if crash_in is None:
            before, after = self._effects(), again._effects()
            if changed := [name for name in before | after if before.get(name) != after.get(name)]:
                name = changed[0]
                raise AssertionError(
                    f"{_NOT_THE_SAME} its {name} changed from {before.get(name)!r:.1000} to "
                    f"{after.get(name)!r:.1000}."
                )
        return again

    async def _attempt(self, model: StandInModel) -> tuple[Ending, BaseException | None]:
        settings = self._harness.settings
        handler = _Handler(load_kinds(settings)[self.kind])
        handler.kind.check(settings)
        job = ClaimedJob("0", *decode_input(self._job.encoded), 0, b"", self._steps.header)
        no_store: Any = None
        claim = Claim(no_store, "0", self._batch, self._steps.session.fields, [job])
        ending = await Execution(claim, job, model, self._steps).run(handler, settings)
        return ending, handler.raised

    def _commit(self, ending: Ending) -> None:
        now, self.deferred_seconds = datetime.now(UTC), None
        if ending.approval:
            times = {"requested_at": now, "expires_at": now + timedelta(0, ending.approval[1])}
            self.approval = Approval(**orjson.loads(ending.request), **times, status="pending")
            self._publish("approval.requested", self.approval.model_dump(exclude_unset=True))
            return
        if ending.status == "returned":
            self.deferred_seconds = ending.delay_seconds
            return
        record = orjson.loads(ending.fields) | {
            "status": ending.status,
            "error": ending.error and dict(zip(("code", "message"), ending.error, strict=True)),
            "usage": ending.usage,
            "attempts": ending.attempts,
            "job_id": self.id,
            "batch_id": self.id,
            "kind": self.kind,
            "model": self._harness._model.model,
            "format_version": FORMAT_VERSION,
        }
        self._result = Result.model_validate(deepcopy(record))
        self._publish(f"job.{ending.status}", record)
        self.submitted = [HarnessJob(self._harness, job) for job in ending.submitted]
        if (write := ending.session) and self._batch.session:
            self._session_after = _Session(write.fields, (*self._steps.session.turns, *write.turns))
            if not self._is_replay:
                self._harness._sessions[self._batch.session] = self._session_after

    def _decide(self, status: str, reason: str | None) -> Self:
        __tracebackhide__ = True
        self._require(self.approval is not None, "awaits no approval")
        approval, self.approval = cast(Approval, self.approval), None
        decided_at = datetime.now(UTC).isoformat()
        decision = dict(zip(steps.DECISION, (status, decided_at, None, reason), strict=True))
        for step in self._steps.read().steps:
            if isinstance(step, ToolStep) and step.approval and step.approval["id"] == approval.id:
                decided = replace(step, approval=step.approval | decision)
                self._steps.stored[step.number] = encode_step(decided)
        self._publish("approval.decided", approval.model_dump() | decision)
        return self.resume()

    def _publish(self, what: str, data: dict[str, Any]) -> None:
        number = len(self.events) + 1
        envelope = {
            "specversion": "1.0",
            "id": f"{self.id}-{number}",
            "source": "/jobmill/approvals" if what.startswith("approval") else "/jobmill",
            "type": f"jobmill.{what}",
            "subject": self.id,
            "time": datetime.now(UTC),
            "datacontenttype": "application/json",
        }
        self.events.append(as_event(f"0-{number}", envelope | {"data": data}))

    def _steps_inside(self, tool: str) -> dict[int, bytes]:
        __tracebackhide__ = True
        for stored in self._steps.history:
            for step in map(decode_step, stored.values()):
                if isinstance(step, ToolStep) and (step.tool, step.status) == (tool, "started"):
                    return stored
        raise AssertionError(f"The job never ran the tool {tool!r}, so it can't crash there.")

    def _effects(self) -> dict[str, Any]:
        """All that a second run must leave as the first did."""
        record = self._result.model_dump(exclude={"timeline", "attempts"}) if self._result else {}
        return {
            "state": self._state,
            "tool calls": self.tool_calls,
            "submitted jobs": [(job.kind, job.input) for job in self.submitted],
            "session's state": self._session_after.fields.get("state"),
        } | record

    @property
    def _state(self) -> str:
        if result := self._result:
            cause = f" ({result.error.code}): {result.error.message}" if result.error else ""
            return f"ended as {result.status}{cause}".rstrip(".")
        if self.approval:
            return f"awaits approval of {self.approval.call}"
        return "hasn't run" if self.deferred_seconds is None else "was deferred"

    def _require(self, condition: bool, otherwise: str) -> None:
        __tracebackhide__ = True
        if not condition:
            raise AssertionError(f"The job {otherwise}: it {self._state}.")
