"""`jobmill events` and `jobmill webhooks`. An endpoint is a group that the workers run."""

import base64
import secrets
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click
import orjson

from jobmill.cli.adapter import connected, json_option, takes, timeout_option
from jobmill.cli.terminal import plural, say, show, show_json, show_table
from jobmill.errors import InputError
from jobmill.producers.backend import Backend
from jobmill.producers.events import (
    ClearDeadLetters,
    DeleteGroup,
    GroupStatus,
    ListEndpoints,
    ListFailedEvents,
    ListGroups,
    MissingEventsError,
    Subscribe,
)

PAGE = 200


@takes(Subscribe)
@timeout_option
def _print_events(backend: Backend, request: Subscribe, as_json: bool) -> None:
    """Print the result stream, one JSON event a line.

    In a group, an event is acknowledged once it is written to standard output.
    """
    if (context := click.get_current_context()).invoked_subcommand:
        if any(context.params.values()):
            raise InputError(f"Those options don't go with `events {context.invoked_subcommand}`.")
        return
    with closing(request.reader(backend)) as reader:
        while not reader.is_over:
            try:
                page = reader.take(PAGE, block_seconds=1)
            except MissingEventsError as gap:
                raise MissingEventsError(f"{gap} Or add --skip-missing to go on.") from None
            for taken in page:
                show_json(orjson.loads(taken.event))
            if page:
                sys.stdout.flush()
                reader.settle([taken.position for taken in page])


@takes(ListGroups, "groups")
def _list_groups(backend: Backend, request: ListGroups, as_json: bool) -> None:
    _show_groups(request.perform(backend), as_json, "There are no groups.")


@takes(ListEndpoints)
def _list_endpoints(backend: Backend, request: ListEndpoints, as_json: bool) -> None:
    """Show how far each webhook endpoint's deliveries have come.

    A command's ENDPOINT is a name from this list, or a part that only one name has.
    """
    if click.get_current_context().invoked_subcommand is None:
        none = "No worker has had an endpoint. Set JOBMILL_WEBHOOK_URLS on the workers."
        _show_groups(request.perform(backend), as_json, none)


@click.command("secret")
def _print_secret() -> None:
    """Print a new value for JOBMILL_WEBHOOK_SECRET."""
    show("whsec_" + base64.b64encode(secrets.token_bytes(32)).decode())


def _show_groups(statuses: list[GroupStatus], as_json: bool, if_none: str) -> None:
    if as_json:
        show_json(statuses, indent=2)
    elif not statuses:
        show(if_none)
    else:
        header = [
            "NAME",
            "UNREAD",
            "PENDING",
            "DEAD LETTERS",
            "MISSED",
            "LAST SEEN (UTC)",
            "FILTER",
        ]
        show_table([header, *map(_row, statuses)])


def _row(status: GroupStatus) -> list[str]:
    counts = status.unread, status.pending, status.set_aside, status.missed
    seen = f"{status.last_seen:%Y-%m-%d %H:%M}"
    return [status.name, *(f"{count:,}" for count in counts), seen, status.filter]


def _with_group_commands(
    alone: click.Command,
    other: click.Command,
    argument: Callable[[Any], Any],
    find: Callable[[Backend, str], list[str]],
) -> click.Group:
    """It does what `alone` does if no subcommand is named. `find` gives an argument's groups."""
    parent = click.Group(
        commands=[other],
        invoke_without_command=True,
        subcommand_metavar="[COMMAND]",
        callback=alone.callback,
        params=alone.params,
        help=alone.help,
    )
    vars(parent)["operation"] = vars(alone)["operation"]

    def clear_dead_letters(name: str, as_json: bool, *, discard: bool) -> None:
        with connected() as backend:
            count = sum(
                ClearDeadLetters(group=group, discard=discard).perform(backend)
                for group in find(backend, name)
            )
        if as_json:
            show_json({"discarded" if discard else "replayed": count})
        else:
            show(f"{plural(count, 'event')} {'discarded' if discard else 'to be delivered again'}.")

    @parent.command()
    @argument
    @click.option("--json", is_flag=True, hidden=True, expose_value=False)
    def failed(name: str) -> None:
        """Print the failing events and dead letters, with errors, as JSON lines."""
        with connected() as backend:
            for group in find(backend, name):
                for failure in ListFailedEvents(group=group).perform(backend):
                    show_json(failure)

    @parent.command()
    @argument
    @json_option
    def replay(name: str, as_json: bool) -> None:
        """Deliver the dead letters again."""
        clear_dead_letters(name, as_json, discard=False)

    @parent.command()
    @argument
    @json_option
    def discard(name: str, as_json: bool) -> None:
        """Drop the dead letters. The archive still has them."""
        clear_dead_letters(name, as_json, discard=True)

    @parent.command()
    @click.argument("name")
    def delete(name: str) -> None:
        """Forget one's place and its failed events."""
        if not name:
            raise click.UsageError("Name the one to delete.")
        with connected() as backend:
            for group in find(backend, name):
                DeleteGroup(group=group).perform(backend)
                say(f"Deleted {group}.")

    return parent


events = _with_group_commands(
    _print_events, _list_groups, click.argument("name", metavar="GROUP"), lambda _, name: [name]
)
webhooks = _with_group_commands(
    _list_endpoints,
    _print_secret,
    click.argument("name", metavar="[ENDPOINT]", default=""),
    ListEndpoints().named,
)
