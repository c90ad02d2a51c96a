"""`jobmill approvals`."""

import getpass
from contextlib import suppress

import click

from jobmill.cli.adapter import takes
from jobmill.cli.terminal import say, show, show_json
from jobmill.producers.approvals import Approve, Decide, Deny, ListApprovals
from jobmill.producers.backend import Backend
from jobmill.producers.system import GetOverview
from jobmill.schemas.approvals import Approval


@takes(ListApprovals, "list")
def _list(backend: Backend, request: ListApprovals, as_json: bool) -> None:
    for approval in (pending := request.perform(backend)):
        if as_json:
            show_json(approval)
        else:
            _show(approval)
    if not pending:
        say("No tool call is waiting for approval.")


def _decide(backend: Backend, request: Decide, as_json: bool) -> None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        request.by = getpass.getuser()
    approval = request.perform(backend)
    if as_json:
        show_json(approval)
    else:
        show(f"{request.status.capitalize()} {approval.call}")
    if backend.is_embedded and not GetOverview().perform(backend).workers:
        batch_id = approval.job_id.partition(".")[0]
        say(f"No command is working on its job. `jobmill wait {batch_id}` goes on with it.")


def _show(approval: Approval) -> None:
    """The arguments are never cut short, since they are what is approved."""
    session = "" if approval.session is None else f", in the session {approval.session!r}"
    show(approval.id)
    show(f"  {approval.call}")
    show(f"  By the agent {approval.agent}{session}. {approval.message}")
    show(f"  It is denied at {approval.expires_at:%Y-%m-%d %H:%M} UTC if nobody has decided.")


approvals = click.Group(
    commands=[_list, takes(Approve, "approve")(_decide), takes(Deny, "deny")(_decide)],
    help="List, approve or deny the tool calls that wait for a person.",
)
