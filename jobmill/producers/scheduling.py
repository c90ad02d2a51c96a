"""A schedule's runs: beginning one when it is due, submitting it, and seeing how it ends.

All that a run has done is in the stored schedule, and it submits under a key of its own. So any
process can take it over at any step, and none can make it happen twice.
"""

import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pkgutil import resolve_name
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from jobmill.errors import InputError, JobmillError, NotFoundError, UnavailableError
from jobmill.handlers.plugins import load_plugins
from jobmill.kinds.catalog import BUILT_IN
from jobmill.logs import log
from jobmill.producers.backend import PARKED, Adapter, Backend
from jobmill.producers.handles import PAUSED_BY_HAND, Batch, view_of
from jobmill.producers.idempotency import KeyReused
from jobmill.producers.inputs import Files
from jobmill.producers.operation import Http, marker
from jobmill.producers.submitting import Submit, SubmitMany
from jobmill.schemas.callers import Caller, Role
from jobmill.schemas.schedules import Schedule, ScheduleRun, Trouble
from jobmill.schemas.values import clipped, dollars, plural
from jobmill.store import fleet, outbox, schedules
from jobmill.store.connection import Store
from jobmill.store.jobs import batches
from jobmill.store.jobs.records import LostError
from jobmill.store.jobs.spec import BatchSpec, StoredBatch
from jobmill.store.lease import Lease
from jobmill.store.restoring import RESTORED
from jobmill.waiting import backoff

FILES = "files"
"""The key under which an option lists its files or sources."""
USUAL_MONTHLY_USD = 100
KEPT_RUNS = 20
MOST_ATTEMPTS = 6
RETRY_BACKOFFS = 60
"""The first wait for a source that is down, in multiples of that for a model's call."""
LONGEST_RETRY_SECONDS = 600
LONGEST_PROBLEM = 600
HOUR = timedelta(hours=1)
REMIND_AFTER = 24 * HOUR
LATE_AFTER = HOUR
# A desk may be closed from Friday to Monday, and it takes a week to see whether it is.
LEAST_QUIET_HOURS, MOST_QUIET_HOURS = 6, 72
LEARNING = 7 * 24 * HOUR


def now(store: Store) -> datetime:
    return datetime.fromtimestamp(store.now(), UTC)


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    try:
        return next(CronSim(cron, after.astimezone(ZoneInfo(timezone)))).astimezone(UTC)
    except (CronSimError, StopIteration) as error:
        raise InputError(
            f"{cron!r} is no cron expression that comes due ({error or 'No such day'}). Give "
            "minute, hour, day, month and weekday, in quotes, such as '0 9 * * MON'."
        ) from None


def operation_named(backend: Backend, command: str) -> type[Submit]:
    """That of a kind's command, which must submit jobs under a budget."""
    named = {name: it for kind in BUILT_IN.values() for name, it in kind.commands.items()}
    if command not in (*named, "submit"):
        kinds = load_plugins(backend.settings).kinds.values()
        named = {name: it for kind in kinds for name, it in kind.commands.items()}
    found = resolve_name(named[command][0]) if command in named else None
    operation = SubmitMany if command == "submit" else getattr(found, "operation", found)
    submits = isinstance(operation, type) and issubclass(operation, Submit)
    if not (operation and submits and "budget" in operation.model_fields):
        raise InputError(
            f"{command!r:.60} can't be scheduled. Give report, summarize, eval or submit."
        )
    return operation


def model_of(backend: Backend, arguments: Mapping[str, Any]) -> str | None:
    named = arguments.get("model")
    first = next(iter(named), None) if isinstance(named, list) else named
    return backend.model_for(BatchSpec(kind="", model=first))


def is_priced(backend: Backend, arguments: Mapping[str, Any]) -> bool:
    try:
        backend.price_for(model_of(backend, arguments), USUAL_MONTHLY_USD)
    except InputError:
        return False
    return True


def announce_tokens(backend: Backend, tokens: Sequence[Caller]) -> None:
    """For a server to call again and again. A schedule runs only while its token is accepted."""
    server_id = f"{socket.gethostname()} {os.getpid()}"
    fleet.note_server(backend.store, server_id, tokens, backend.settings.lease_seconds)


def attend(backend: Backend, name: str) -> None:
    """Take the next step with a schedule, unless another process is at it."""
    store, seconds = backend.store, backend.settings.lease_seconds
    lease = Lease(store, store.keys.SCHEDULER + name, secrets.token_hex(8), seconds)
    if lease.take():
        with lease.kept(), suppress(_Overtaken):
            _Attendant(backend, name).step()


class _Overtaken(Exception):
    """The schedule has been deleted, or its run has been moved on by another process."""


class _Attendant:
    def __init__(self, backend: Backend, name: str) -> None:
        if not (schedule := schedules.find(backend.store, name)):
            raise _Overtaken
        self.store, self.schedule = backend.store, schedule
        owner = Caller(schedule.owner, Role[schedule.role.upper()], backend.store.team)
        role = fleet.role_of(self.store, owner)
        owner = replace(owner, role=role or Role.READ)
        adapter = Adapter(
            "http" if schedule.made_over_http else "python",
            on_open=self._note_batch,
            request=lambda: ("schedule", b""),
            is_scheduled=True,
        )
        self.backend = backend.acting_for(owner, adapter)

    @property
    def run(self) -> ScheduleRun:
        return self.schedule.runs[0]

    def step(self) -> None:
        self._change(self._begin_if_due)
        if not self.schedule.open_run:
            return
        if self.run.state == "starting" and (self.run.retry_at or now(self.store)) <= now(
            self.store
        ):
            self._start()
        if self.run.state in ("running", "paused"):
            self._follow()

    def _change(self, edit: Callable[[Schedule], object]) -> None:
        """Whoever has stalled past its lease finds that the run is no longer as it left it."""

        def place(schedule: Schedule) -> object:
            return schedule.id, [(run.number, run.attempts, run.state) for run in schedule.runs[:1]]

        def make(found: Schedule | None) -> Schedule:
            if found is None or place(found) != place(self.schedule):
                raise _Overtaken
            month = f"{now(self.store).astimezone(ZoneInfo(found.timezone)):%Y-%m}"
            if found.month != month:
                found.month, found.spent_usd = month, 0
            edit(found)
            return found

        name = self.schedule.name
        self.schedule = schedules.existing(schedules.replace(self.store, name, make), name)

    def _update(self, **fields: Any) -> None:
        self._change(lambda schedule: vars(schedule.runs[0]).update(fields))

    def _is_due(self, schedule: Schedule) -> bool:
        return schedule.is_asked or bool(schedule.next_run and schedule.next_run <= now(self.store))

    def _take_turn(self, schedule: Schedule) -> None:
        """However many times have been missed, one run makes up for them."""
        schedule.is_asked = False
        if schedule.next_run:
            schedule.next_run = next_time(schedule.cron, schedule.timezone, now(self.store))

    def _begin_if_due(self, schedule: Schedule) -> None:
        if not schedule.open_run and (schedule.is_owed or self._is_due(schedule)):
            self._take_turn(schedule)
            run = ScheduleRun(
                number=schedule.next_number, state="starting", started_at=now(self.store)
            )
            schedule.runs, schedule.is_owed = [run, *schedule.runs][:KEPT_RUNS], False

    # Submitting.

    def _start(self) -> None:
        if self.run.attempts >= MOST_ATTEMPTS:
            self._give_up(self.run.problem or "Each worker that read its input stopped meanwhile.")
            return
        self._update(attempts=self.run.attempts + 1, retry_at=None, problem=None)
        try:
            handle = self._request().perform(self.backend)
        except KeyReused:  # The input has changed under a submission that broke off.
            self._drop_unsealed()
            self._update(first_attempt=self.run.attempts + 1, batch_ids=[])
        except UnavailableError as error:
            first = self.backend.settings.backoff_seconds * RETRY_BACKOFFS
            pause = timedelta(seconds=backoff(self.run.attempts, first, LONGEST_RETRY_SECONDS))
            wait = pause * (self.run.attempts < MOST_ATTEMPTS)
            self._update(retry_at=now(self.store) + wait, problem=_worded(error))
        except (JobmillError, OSError) as error:
            self._give_up(_worded(error))
        except _Overtaken:
            raise
        except Exception as error:
            log(logging.ERROR, "scheduled run crashed", error, schedule=self.schedule.name)
            self._give_up(f"It ended in a {type(error).__name__}. See the worker's log.")
        else:
            self._update(state="running", batch_ids=self.run.batch_ids or [handle.id])

    def _request(self) -> Submit:
        schedule = self.schedule
        if schedule.listed_in and schedule.listed_in not in schedule.arguments:
            raise JobmillError(
                "An erasure has taken its list of inputs. Add it again with --replace."
            )
        operation = operation_named(self.backend, schedule.command)
        given: dict[str, Any] = schedule.arguments | {
            "key": f"{schedule.id}:{self.run.number}:{self.run.first_attempt}",
            "budget": self._allowance(),
        }
        if (name := operation.model_fields.get("name")) and not name.default:
            given.setdefault("name", schedule.name)
        if schedule.made_over_http:
            return operation.from_json(given, "arguments")
        for option, field in operation.options("python").items():
            if marker(field, Http, Http()).takes_files and isinstance(given.get(option), dict):
                given[option] = Files(given[option][FILES])
        return operation.of(given)

    def _allowance(self) -> float | None:
        """What one run may spend. Raises `JobmillError` if that is nothing."""
        schedule, own = self.schedule, self.schedule.arguments.get("budget")
        if self.backend.caller.role < Role.SUBMIT:
            raise JobmillError(
                f"Its token, {schedule.owner}, has been removed or may no longer submit. Delete "
                "it, or have an admin add it again with --replace."
            )
        if not (schedule.monthly_budget_usd or is_priced(self.backend, schedule.arguments)):
            return own and float(own)
        monthly = schedule.monthly_budget_usd or USUAL_MONTHLY_USD
        if (left := monthly - schedule.spent_usd) <= 0:
            raise JobmillError(
                f"Its budget of {dollars(monthly)} for this month is spent. To raise that, run "
                f"`jobmill schedule set {schedule.name} --monthly-budget USD`."
            )
        return min(left, float(own or left))

    def _note_batch(self, batch_id: str) -> None:
        with suppress(_Overtaken):  # A batch that has been opened is submitted to its end.
            self._update(batch_ids=list(dict.fromkeys([*self.run.batch_ids, batch_id])))

    def _drop_unsealed(self) -> None:
        """Half a submission would wait for its producer for ever."""
        for batch_id in self.run.batch_ids:
            with suppress(NotFoundError):
                if not batches.read_batch(self.store, batch_id).is_sealed:
                    batches.cancel(self.store, batch_id)
        self._change(self._count_cost)

    def _give_up(self, problem: str) -> None:
        self._drop_unsealed()
        self._end(problem)

    # Following.

    def _follow(self) -> None:
        self._change(self._count_cost)
        try:
            chain = [it for batch_id in self.run.batch_ids for it in self._chain(batch_id)]
            if unfinished := [batch for batch in chain if batch.state != "finished"]:
                self._wait_for(unfinished)
                return
            faults = [fault for batch in chain for fault in view_of(self.backend, batch).faults()]
            digest = (view := view_of(self.backend, chain[0])).input_digest()
            # No cache has these, so only the digest tells that they have come before.
            passed_over = view.passed_over() if digest != self.schedule.input_digest else 0
        except LostError:
            self._update(state="starting", batch_ids=[])
            return
        except UnavailableError:
            raise
        except JobmillError as error:
            self._end(_worded(error))
            return
        counts = [batch.counts for batch in chain if batch.id in self.run.batch_ids]
        new = passed_over + sum(it.total - it.skipped - it.cached for it in counts)
        is_priced = all(batch.usage.cost_usd is not None for batch in chain)
        self._end(_worded(" ".join(faults)) or None, new, digest, is_priced=is_priced)

    def _chain(self, batch_id: str | None) -> Iterator[StoredBatch]:
        while batch_id:
            yield (batch := batches.read_batch(self.store, batch_id))
            batch_id = batch.follow_up_id

    def _count_cost(self, schedule: Schedule) -> None:
        run = schedule.runs[0]
        cost = sum(schedules.spent_usd(self.store, batch_id) for batch_id in run.batch_ids)
        if run.cost_usd is not None and cost > run.cost_usd:
            schedule.spent_usd += cost - run.cost_usd
            run.cost_usd = cost

    def _wait_for(self, unfinished: list[StoredBatch]) -> None:
        """A paused batch is never dropped, since its source may not give those tickets again."""
        reasons = {batch.id: batch.pause_reason for batch in unfinished if batch.pause_reason}
        codes = {reason.code for reason in reasons.values()}
        if RESTORED in codes:
            self._update(state="starting")
        elif PARKED in codes:
            for batch_id in reasons:
                batches.resume(self.store, batch_id)
        elif not reasons:
            self._change(self._go_on)
        elif self.run.state == "paused" and self._is_due(self.schedule):
            self._resume([] if PAUSED_BY_HAND in codes else list(reasons))
        else:
            batch_id, reason = next(iter(reasons.items()))
            problem = _worded(f"{batch_id} is paused. {reason.message}")
            self._change(lambda schedule: self._pause(schedule, problem))

    def _go_on(self, schedule: Schedule) -> None:
        run = schedule.runs[0]
        run.state, run.problem = "running", None
        if schedule.next_run and now(self.store) > schedule.next_run + LATE_AFTER:
            status = Batch(self.backend, run.batch_ids[0]).status()
            why = status.holdup.message if status.holdup else f"See `jobmill status {status.id}`."
            self._tell(schedule, "late", "is late", f"Run {run.number} holds up the next. {why}")

    def _pause(self, schedule: Schedule, problem: str) -> None:
        run = schedule.runs[0]
        run.state, run.problem = "paused", problem
        then = "It is tried again at the schedule's next time, and no other run begins meanwhile."
        self._tell(schedule, "failed", "is held up", f"Run {run.number}: {problem} {then}")

    def _resume(self, paused: list[str]) -> None:
        """The next run's turn goes to finishing this one, and that run follows it."""
        is_resumed = False
        with suppress(JobmillError):  # It stays paused, for the reason that has been told.
            more, roots = self._allowance(), self.run.batch_ids
            for batch_id in dict.fromkeys(paused and [*roots, *paused]):
                spent = schedules.spent_usd(self.store, batch_id)
                budget = spent + more / len(roots) if more and batch_id in roots else None
                Batch(self.backend, batch_id).resume(budget=budget)
                is_resumed = True

        # In one change, since whoever waits takes a paused run that has had its turn as stuck.
        def owe(schedule: Schedule) -> None:
            self._take_turn(schedule)
            schedule.is_owed = True
            if is_resumed:
                schedule.runs[0].state, schedule.runs[0].problem = "running", None

        self._change(owe)

    # Ending, and telling the owner.

    def _end(
        self,
        problem: str | None,
        new_inputs: int | None = None,
        digest: str = "",
        *,
        is_priced: bool = True,
    ) -> None:
        def end(schedule: Schedule) -> None:
            self._count_cost(schedule)
            run = schedule.runs[0]
            run.state, run.problem = "failed" if problem else "succeeded", problem
            run.finished_at, run.retry_at, run.new_inputs = now(self.store), None, new_inputs or 0
            run.cost_usd = run.cost_usd if is_priced else None
            schedule.told.pop("late", None)
            if problem:
                self._tell(schedule, "failed", "has failed", f"Run {run.number}: {problem}")
            elif schedule.told.pop("failed", None):
                self._post(schedule, "works again", f"Run {run.number} has succeeded.")
            if new_inputs is not None:
                # Another schedule of the same tickets may have been first to read the new ones.
                has_changed = bool(digest) and digest != schedule.input_digest
                schedule.input_digest = digest
                self._watch_input(schedule, has_new=new_inputs > 0 or has_changed)

        self._change(end)
        level = logging.WARNING if problem else logging.INFO
        log(
            level,
            f"scheduled run {self.run.state}",
            schedule=self.schedule.name,
            run=self.run.number,
        )

    def _watch_input(self, schedule: Schedule, *, has_new: bool) -> None:
        moment, since = now(self.store), schedule.last_input_at or schedule.created_at
        lull, usual = (moment - since) / HOUR, 2 * schedule.longest_lull_hours
        if moment < schedule.created_at + LEARNING:
            usual = MOST_QUIET_HOURS
        if has_new:
            schedule.last_input_at = moment
            if schedule.told.pop("quiet", None):
                self._post(schedule, "has new input again", "Its source is no longer quiet.")
            else:
                schedule.longest_lull_hours = max(schedule.longest_lull_hours, lull)
        elif lull > (schedule.quiet_hours or min(max(usual, LEAST_QUIET_HOURS), MOST_QUIET_HOURS)):
            at = f"{since.astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M %Z}"
            body = (
                f"Nothing new has come since {at}, in {plural(round(lull), 'hour')}. Check that "
                "its file is still exported, or that its source's credentials still work."
            )
            self._tell(schedule, "quiet", "has gone quiet", body)

    def _tell(self, schedule: Schedule, trouble: Trouble, news: str, body: str) -> None:
        """When it begins, and once a day while it lasts."""
        moment, told = now(self.store), schedule.told.get(trouble)
        if told is None or moment >= told + REMIND_AFTER:
            self._post(schedule, news, body, told)
            schedule.told[trouble] = moment

    def _post(self, schedule: Schedule, news: str, body: str, told: datetime | None = None) -> None:
        """Before the schedule is stored. If that has to be done again, the outbox knows it."""
        title = f"The schedule {schedule.name} {news}"
        letter = outbox.Letter(title=title, body=body, schedule=schedule.name, detail=news)
        occasion = f"{schedule.id} {schedule.runs[0].number} {news} {told}"
        for channel in schedule.notify:
            outbox.post(self.store, occasion, channel, letter)


def _worded(problem: object) -> str:
    return clipped(str(problem), LONGEST_PROBLEM)
