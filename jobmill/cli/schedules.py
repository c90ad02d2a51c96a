"""`jobmill schedule`."""

import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import click
from click.core import ParameterSource

from jobmill.cli.adapter import detach_option, options_given, takes, timeout_option
from jobmill.cli.terminal import dollars, plural, say, show, show_json, show_table
from jobmill.errors import InputError, JobmillError
from jobmill.producers import schedules
from jobmill.producers.backend import Backend
from jobmill.producers.scheduling import USUAL_MONTHLY_USD, is_priced, operation_named
from jobmill.schemas.schedules import Schedule, ScheduleRun


@takes(schedules.AddSchedule, "add")
@click.argument("words", nargs=-1, metavar="[ITS OPTIONS]...")
def _add(
    backend: Backend, request: schedules.AddSchedule, words: Sequence[str], as_json: bool
) -> None:
    """Have the workers run a command at set times.

    COMMAND is report, summarize, eval or submit. Put -- before it. Its files are read anew for each
    run.

    \b
        jobmill schedule add weekly --cron '0 9 * * MON' -- report zendesk://acme --series desk
    """
    request.arguments = _options(backend, request.command, words)
    schedule = request.perform(backend)
    _show(schedule, as_json)
    if schedule.monthly_budget_usd is None:
        if is_priced(backend, schedule.arguments):
            say(
                f"It may spend {dollars(USUAL_MONTHLY_USD)} a month. --monthly-budget changes that."
            )
        else:
            say("It has no budget while the price of its model is unknown.")


def _options(backend: Backend, name: str, words: Sequence[str]) -> dict[str, Any]:
    """As the command itself reads them."""
    operation = operation_named(backend, name)
    root = click.get_current_context().find_root()
    command = root.command.get_command(root, name)  # type: ignore[attr-defined]
    context = command.make_context(name, list(words), root)
    for option in command.params:
        is_given = context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE
        if is_given and option.name not in operation.options("command"):
            raise InputError(
                f"{option.opts[0]} is for a command that you wait for, so leave it out. A run's "
                "results are in the archive, and `jobmill wait BATCH --out FILE` writes them."
            )
    return options_given(operation, context.params, backend)


@takes(schedules.ListSchedules, "list")
def _list(backend: Backend, request: schedules.ListSchedules, as_json: bool) -> None:
    found = request.perform(backend)
    if as_json:
        show_json(found)
        return
    if not found:
        say("There is no schedule. `jobmill schedule add` makes one.")
        return
    header = ["NAME", "COMMAND", "CRON", "ZONE", "NEXT RUN", "LAST RUN", "BATCH", "THIS MONTH"]
    show_table([header, *map(_row, found)])
    for schedule in found:
        if schedule.runs and schedule.runs[0].problem:
            show(f"{schedule.name}: {schedule.runs[0].problem}")
        if "quiet" in schedule.told:
            since = _time(schedule, schedule.last_input_at or schedule.created_at)
            show(f"{schedule.name}: Nothing new has come since {since}.")
        for channel in schedule.failing_channels:
            show(f"{schedule.name}: A message to {channel} couldn't be sent. It is tried again.")


def _row(schedule: Schedule) -> list[str]:
    last = schedule.runs[0] if schedule.runs else None
    return [
        schedule.name,
        schedule.command,
        schedule.cron,
        schedule.timezone,
        _time(schedule, schedule.next_run) or "paused",
        f"{_time(schedule, last.started_at)} {last.state}" if last else "none",
        " ".join(last.batch_ids if last else ()),
        dollars(schedule.spent_usd),
    ]


@takes(schedules.RunSchedule, "run")
@detach_option
@timeout_option
def _run(backend: Backend, request: schedules.RunSchedule, as_json: bool) -> None:
    run = request.perform(backend)
    if as_json:
        show_json(run)
    else:
        show(f"Run {run.number} of {request.name}: {_outcome(run)}")
    if run.problem:
        say(run.problem)
        sys.exit(1 if run.has_ended and run.batch_ids else JobmillError.exit_code)


def _outcome(run: ScheduleRun) -> str:
    if not run.batch_ids:
        return f"{run.state}."
    new = plural(run.new_inputs, "new input")
    return f"{run.state}. {', '.join(run.batch_ids)}: {new}. Cost: {dollars(run.cost_usd)}."


@takes(schedules.PreviewSchedule, "times")
def _times(backend: Backend, request: schedules.PreviewSchedule, as_json: bool) -> None:
    found = request.perform(backend)
    if as_json:
        show_json(found)
    else:
        show("\n".join(f"{moment:%a %Y-%m-%d %H:%M %Z}" for moment in found.times))


def _steer(backend: Backend, request: Any, as_json: bool) -> None:
    _show(request.perform(backend), as_json)


@takes(schedules.DeleteSchedule, "delete")
def _delete(backend: Backend, request: schedules.DeleteSchedule, as_json: bool) -> None:
    request.perform(backend)
    if as_json:
        show_json({"name": request.name, "deleted": True})
    else:
        show(f"Deleted schedule {request.name}")


def _show(schedule: Schedule, as_json: bool) -> None:
    if as_json:
        show_json(schedule)
    elif schedule.next_run:
        moment = _time(schedule, schedule.next_run)
        show(f"{schedule.name} next runs on {moment} {schedule.timezone}.")
    else:
        show(f"{schedule.name} is paused.")


def _time(schedule: Schedule, moment: datetime | None) -> str:
    return f"{moment.astimezone(ZoneInfo(schedule.timezone)):%a %Y-%m-%d %H:%M}" if moment else ""


schedule = click.Group(
    commands=[
        _add,
        _list,
        _run,
        takes(schedules.ChangeSchedule, "set")(_steer),
        _times,
        takes(schedules.PauseSchedule, "pause")(_steer),
        takes(schedules.ResumeSchedule, "resume")(_steer),
        _delete,
    ],
    help="Have the workers run reports, summaries, evals and your own kinds at set times.",
)
