"""The operations on schedules. `scheduling.py` makes their runs."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, Field
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from jobmill import channels
from jobmill.errors import InputError, UnavailableError
from jobmill.files.dates import zone_named
from jobmill.files.sources import STDIN
from jobmill.files.tickets import ReadOptions
from jobmill.producers import scheduling
from jobmill.producers.backend import Backend, check_budget
from jobmill.producers.calls import timed_out
from jobmill.producers.inputs import Files
from jobmill.producers.notifying import Channels, channel_names, offered, unsendable
from jobmill.producers.operation import Flag, Http, Listing, Only, Operation, marker
from jobmill.producers.pulls import Pull, check_source
from jobmill.schemas.callers import Role
from jobmill.schemas.kinds import Kind
from jobmill.schemas.schedules import Schedule, ScheduleRun, ScheduleSettings
from jobmill.schemas.sources import is_source
from jobmill.schemas.text import normal_form
from jobmill.sizes import json_size
from jobmill.store import fleet, outbox, schedules
from jobmill.waiting import polls

MOST_SCHEDULES = 1000
MOST_OPTIONS_BYTES = 250_000
NO_WORKER_SECONDS = 2
TIMES_SHOWN = 5


def _as_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name := normal_form("NFC", name)):
        raise InputError(
            f"{name!r:.80} can't be a schedule's name. Use up to 64 letters, digits, dots, "
            "hyphens and underscores, starting with a letter or a digit."
        )
    return name


class _OnSchedule(Operation):
    role = Role.SUBMIT

    name: Annotated[str, AfterValidator(_as_name)] = Field(kw_only=False)

    def owned(self, backend: Backend, found: Schedule | None) -> Schedule:
        schedule = schedules.existing(found, self.name)
        backend.caller.require_owner(schedule.owner, f"The schedule {self.name}")
        return schedule


Cron = Annotated[str, Field(max_length=200), Flag("EXPR")]
MonthlyBudget = Annotated[float | None, AfterValidator(check_budget), Flag("USD")]


class AddSchedule(_OnSchedule):
    """Have the workers run a command at set times, with your role and in your team.

    COMMAND is report, summarize, eval or submit. Its files are read anew for each run.
    """

    route = "POST /schedules"

    name: Annotated[str, AfterValidator(_as_name)] = Field(kw_only=False, examples=["nightly"])
    command: str = Field(kw_only=False, examples=["eval"])
    arguments: Annotated[Mapping[str, Any], Only("python", "http"), Http(dict[str, Any])] = Field(
        default={}, examples=[{"cases": [{"q": "2+2?", "a": "4"}]}]
    )
    """The command's: the arguments of its Python call or, over HTTP, the body of its route."""
    cron: Cron = Field(examples=["0 9 * * MON"])
    """Minute, hour, day, month and weekday as in cron, such as '0 9 * * MON'. A sixth field, in
    front, is the second."""
    timezone: Annotated[str, Flag("ZONE")] = "UTC"
    """The cron expression's, such as Asia/Seoul. Default: UTC."""
    notify: Channels = ()
    """Whom to tell if a run fails or the input goes quiet. Default: whom the command notifies."""
    monthly_budget: MonthlyBudget = None
    """For all its runs in a calendar month. Default: 100, if the model has a price."""
    quiet_hours: float | None = Field(default=None, gt=0, le=1e6)
    """Tell when nothing new has come for so long. Default: 72 in the first week, and then twice the
    longest lull so far, from 6 to 72."""
    replace: bool = False
    """Change the schedule that has this name. It keeps its runs and what it has spent."""

    def run(self, backend: Backend) -> Schedule:
        first = _first_time(backend, self.cron, self.timezone)
        arguments, caller = self._storable(backend), backend.caller
        _check_price(backend, arguments, self.monthly_budget)
        notify = channel_names(backend, self.notify)
        if "notify" not in self.model_fields_set:
            usual = sorted({channels.DEFAULT} & (offered(backend) or set()))
            notify = arguments.get("notify") or usual
        settings = ScheduleSettings(
            name=self.name,
            cron=self.cron,
            timezone=self.timezone,
            command=self.command,
            arguments=arguments,
            listed_in=self._listing(backend, arguments),
            notify=notify,
            monthly_budget_usd=self.monthly_budget,
            quiet_hours=self.quiet_hours,
            owner=caller.name,
            role=caller.role.name.lower(),
            made_over_http=backend.adapter.face == "http",
        )
        fields = dict(settings) | {"next_run": first}

        def make(earlier: Schedule | None) -> Schedule:
            if earlier is None:
                if len(schedules.names(backend.store)) >= MOST_SCHEDULES:
                    raise InputError(f"A team has at most {MOST_SCHEDULES:,} schedules.")
                created_at = scheduling.now(backend.store)
                return Schedule(**fields, id=secrets.token_hex(8), created_at=created_at)
            if ScheduleSettings(**dict(self.owned(backend, earlier))) == settings:
                return earlier
            if not self.replace:
                way = "pass --replace" if backend.adapter.face == "command" else "set `replace`"
                raise InputError(f"Another schedule is named {self.name}. To change it, {way}.")
            return earlier.model_copy(update=fields | {"next_run": earlier.next_run and first})

        schedule = schedules.existing(schedules.replace(backend.store, self.name, make), self.name)
        if not schedule.notify:
            backend.notify("It has no channel to tell if it fails. Give it one with --notify.")
        if not fleet.live_workers(backend.store):
            backend.notify("It runs only while `jobmill serve` or `jobmill worker` does.")
        return schedule

    def _listing(self, backend: Backend, arguments: Mapping[str, Any]) -> str | None:
        options = scheduling.operation_named(backend, self.command).options("http")
        ways = ((name, marker(field, Http, Http())) for name, field in options.items())
        names = (it for name, http in ways if http.takes_files for it in (name, http.name))
        return next((it for it in names if it and isinstance(arguments.get(it), list)), None)

    def _storable(self, backend: Backend) -> dict[str, Any]:
        """The options as JSON, with no secret, no ticket and no path that depends on a folder."""
        operation = scheduling.operation_named(backend, self.command)
        given = {name: value for name, value in self.arguments.items() if value is not None}
        is_http, fields = backend.adapter.face == "http", operation.options("http")
        # What a request can't give is a secret or an object. Each run has a key of its own.
        if barred := given.keys() & {"key", *operation.options("python").keys() - fields.keys()}:
            raise InputError(f"A schedule can't keep the option {min(barred)}. Leave it out.")
        request = operation.from_json(given, "arguments") if is_http else operation.of(given)
        backend.caller.require(operation.role)
        request.check_repeatable(backend)
        for name in given.keys() & fields.keys():
            value = getattr(request, name, None)
            is_input = marker(fields[name], Http, Http()).takes_files
            if is_input and isinstance(request, ReadOptions) and isinstance(value, list | tuple):
                raise InputError("A schedule keeps no tickets. Give it a file or a source.")
            # An embedded command's own settings say nothing of the worker that will run it.
            if isinstance(value, Pull) and (is_http or not backend.is_embedded):
                with suppress(UnavailableError):  # Each run checks it again.
                    check_source(backend, value.plan.address)
            if not is_http:
                given[name] = _lasting(value if is_input else given[name], fields[name])
        if notify := getattr(request, "notify", None):
            given["notify"] = channel_names(backend, notify)
        try:
            stored: dict[str, Any] = to_jsonable_python(given)
        except PydanticSerializationError:
            raise InputError("A schedule's options are kept as JSON. Give plain values.") from None
        if json_size(stored) > MOST_OPTIONS_BYTES:
            raise InputError(
                f"A schedule's options have at most {MOST_OPTIONS_BYTES:,} bytes. Give a file."
            )
        return stored


def _first_time(backend: Backend, cron: str, timezone: str) -> datetime:
    zone_named(timezone)
    return scheduling.next_time(cron, timezone, scheduling.now(backend.store))


def _check_price(backend: Backend, arguments: Mapping[str, Any], budget: float | None) -> None:
    if budget and not scheduling.is_priced(backend, arguments):
        backend.price_for(scheduling.model_of(backend, arguments), budget)


def _lasting(value: Any, field: FieldInfo) -> Any:
    """The same value to a worker, which runs later and in another folder."""
    if isinstance(value, Files):
        return {scheduling.FILES: [_place(str(source)) for source in value.sources]}
    if isinstance(value, list | tuple):
        return [_lasting(item, field) for item in value]
    may_be_path = re.search("FILE|REPORT", (flag := marker(field, Flag, Flag())).metavar or "")
    is_path = isinstance(value, str) and may_be_path and not flag.read and os.path.lexists(value)
    if is_path or isinstance(value, os.PathLike):
        return _place(os.fspath(value))
    return value.name if isinstance(value, Kind) else value


def _place(source: str) -> str:
    if is_source(source):
        return source
    if source == STDIN or not ((path := Path(source)).is_file() or path.is_dir()):
        what = "standard input" if source == STDIN else f"{source}, which is no file or folder"
        raise InputError(f"A schedule can't read {what}. Name a file, a folder or a source.")
    return str(path.absolute())  # A link isn't resolved, as it may lead to the latest export.


class ChangeSchedule(_OnSchedule):
    """Change when a schedule runs, whom it tells, or its budget. What isn't given stays."""

    route = "POST /schedules/{name}"

    cron: Annotated[str | None, Field(max_length=200), Flag("EXPR")] = None
    """Minute, hour, day, month and weekday."""
    timezone: Annotated[str | None, Flag("ZONE")] = None
    """The cron expression's."""
    notify: Channels = ()
    """Whom to tell if a run fails or the input goes quiet."""
    send_to: Channels = ()
    """Whom its command notifies, as of each report."""
    monthly_budget: MonthlyBudget = None
    """For all its runs in a calendar month."""

    def run(self, backend: Backend) -> Schedule:
        def change(schedule: Schedule) -> None:
            self.owned(backend, schedule)
            when = self.cron or schedule.cron, self.timezone or schedule.timezone
            if when != (schedule.cron, schedule.timezone):
                first = _first_time(backend, *when)
                schedule.cron, schedule.timezone = when
                schedule.next_run = schedule.next_run and first
            _check_price(backend, schedule.arguments, self.monthly_budget)
            schedule.monthly_budget_usd = self.monthly_budget or schedule.monthly_budget_usd
            if "notify" in self.model_fields_set:
                schedule.notify = channel_names(backend, self.notify)
            if "send_to" in self.model_fields_set:
                operation = scheduling.operation_named(backend, schedule.command)
                if "notify" not in operation.model_fields:
                    raise InputError(f"{schedule.command} has nothing to send to a channel.")
                schedule.arguments["notify"] = channel_names(backend, self.send_to)

        return schedules.change(backend.store, self.name, change)


class ScheduleTimes(BaseModel):
    times: list[datetime]


class PreviewSchedule(Operation):
    """The next five times at which a schedule with this expression would run."""

    role = Role.READ
    route = "GET /schedule-times"

    cron: Cron = Field(examples=["0 9 * * MON"])
    """Minute, hour, day, month and weekday, such as '0 9 * * MON'."""
    timezone: Annotated[str, Flag("ZONE")] = "UTC"
    """The cron expression's, such as Asia/Seoul. Default: UTC."""

    def run(self, backend: Backend) -> ScheduleTimes:
        times = [_first_time(backend, self.cron, self.timezone)]
        while len(times) < TIMES_SHOWN:
            times.append(scheduling.next_time(self.cron, self.timezone, times[-1]))
        return ScheduleTimes(times=[it.astimezone(ZoneInfo(self.timezone)) for it in times])


class ListSchedules(Listing):
    """The schedules by name, each with its next run and its latest ones."""

    route = "GET /schedules"
    name_of_items = "schedules"

    def items(self, backend: Backend, start: int) -> Iterator[Schedule | None]:
        failing = unsendable(backend, outbox.waiting(backend.store))
        for name in schedules.names(backend.store)[start:]:
            found = schedules.find(backend.store, name)
            yield found and _shown(found, failing)

    def run(self, backend: Backend) -> list[Schedule]:
        return super().run(backend)


class GetSchedule(_OnSchedule):
    """One schedule, with its latest runs."""

    role = Role.READ
    route = "GET /schedules/{name}"

    def run(self, backend: Backend) -> Schedule:
        found = schedules.existing(schedules.find(backend.store, self.name), self.name)
        return _shown(found, unsendable(backend, outbox.waiting(backend.store)))


def _shown(schedule: Schedule, failing: set[str]) -> Schedule:
    used = {*schedule.notify, *schedule.arguments.get("notify", ())}
    return schedule.model_copy(update={"failing_channels": sorted(used & failing)})


class RunSchedule(_OnSchedule):
    """Run a schedule now, even a paused one, or as soon as its present run has ended.

    The command and Python wait for that run. The command exits 1 if the run's jobs failed, and 3 if
    it submitted nothing or is paused.
    """

    route = "POST /schedules/{name}/run"

    timeout: Annotated[float | None, Only("python")] = None
    """Seconds after which to stop waiting for the run."""

    def run(self, backend: Backend) -> ScheduleRun:
        def ask(schedule: Schedule) -> None:
            self.owned(backend, schedule).is_asked = True

        number = schedules.change(backend.store, self.name, ask).next_number
        if backend.adapter.face == "http" or backend.adapter.detaches:
            return ScheduleRun(number=number, state="waiting")
        for waited in polls(self.timeout):
            if backend.is_embedded:  # A command's own worker runs no schedule.
                backend.start_worker(needs_model=False)
                scheduling.attend(backend, self.name)
            elif waited > NO_WORKER_SECONDS and not fleet.live_workers(backend.store):
                backend.notify_once("No worker is alive. Start one with `jobmill worker`.")
            schedule = schedules.existing(schedules.find(backend.store, self.name), self.name)
            for run in schedule.runs:
                is_stuck = run.state == "paused" and not schedule.is_asked
                if is_stuck or (run.number == number and run.has_ended):
                    return run
            if (present := schedule.open_run) and present.problem:
                backend.notify_once(f"Run {present.number} is waiting. {present.problem}")
            elif present and present.number < number:
                backend.notify_once(f"Waiting for run {present.number} to end.")
        raise timed_out(f"Run {number} of {self.name}", self.timeout)


class PauseSchedule(_OnSchedule):
    """Begin no more runs. One that has begun goes on."""

    route = "POST /schedules/{name}/pause"

    def run(self, backend: Backend) -> Schedule:
        def pause(schedule: Schedule) -> None:
            self.owned(backend, schedule).next_run = None
            schedule.is_owed = False

        return schedules.change(backend.store, self.name, pause)


class ResumeSchedule(_OnSchedule):
    """Let a paused schedule go on at its next time. The runs that it skipped aren't made up."""

    route = "POST /schedules/{name}/resume"

    def run(self, backend: Backend) -> Schedule:
        def resume(schedule: Schedule) -> None:
            if self.owned(backend, schedule).next_run is None:
                now = scheduling.now(backend.store)
                schedule.next_run = scheduling.next_time(schedule.cron, schedule.timezone, now)

        return schedules.change(backend.store, self.name, resume)


class DeleteSchedule(_OnSchedule):
    """Delete a schedule. Its batches stay, and one that has been submitted goes on."""

    route = "DELETE /schedules/{name}"

    def run(self, backend: Backend) -> None:
        def remove(found: Schedule | None) -> None:
            self.owned(backend, found)

        schedules.replace(backend.store, self.name, remove)
