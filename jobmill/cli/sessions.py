"""`jobmill session`."""

import json
from pathlib import Path

import click

from jobmill.cli.adapter import takes
from jobmill.cli.terminal import plural, say, show, show_json, show_table
from jobmill.files.output import atomic_write, check_output
from jobmill.producers.backend import Backend
from jobmill.producers.sessions import (
    DeleteSession,
    GetSession,
    ImportSession,
    ListSessions,
    ListUnansweredTurns,
)


@takes(ListSessions, "list")
def _list(backend: Backend, request: ListSessions, as_json: bool) -> None:
    found = request.perform(backend)
    if as_json:
        show_json(found)
    elif found:
        rows = [[info.updated_at or "", f"{info.history_count:,}", info.id] for info in found]
        show_table([["UPDATED", "TURNS", "SESSION"], *rows])
    else:
        say("There are no sessions. `jobmill run --session ID TEXT` starts one.")


@takes(GetSession, "show")
def _show(backend: Backend, request: GetSession, as_json: bool) -> None:
    """Show a session's state, memory and every turn, oldest first."""
    session = request.perform(backend)
    if as_json:
        show_json(session)
        return
    show(f"Session {session.id}: {plural(session.history_count, 'turn')}")
    if session.state:
        _show_part("State", json.dumps(session.state, ensure_ascii=False))
    if session.memory.summary:
        title = f"Memory of the first {plural(session.memory.turns, 'turn')}"
        quotes = (f'"{quote}"' for sort in session.memory.quotes.values() for quote in sort)
        _show_part(title, "\n".join([*session.memory.summary, *quotes]))
    for number, turn in enumerate(session.history, 1):
        show()
        _show_part(f"Turn {number}" + (f", {turn.at}" if turn.at else ""), turn.input)
        _show_part("Summary" if turn.answer is None else "Answer", turn.remembered().answer)
    for job in reversed(ListUnansweredTurns(session=session.id).perform(backend)):
        show()
        fate = f"failed, {job.result.error.code}" if job.result and job.result.error else job.state
        _show_part(f"Not in the history ({job.id}, {fate})", job.input or "")


@takes(GetSession, "export")
@click.option("--out", type=click.Path(path_type=Path), metavar="FILE", help="Write to this file.")
def _export(backend: Backend, request: GetSession, out: Path | None, as_json: bool) -> None:
    """Print a session as JSON that `import` reads."""
    if out is None:
        show_json(request.perform(backend), indent=2)
        return
    check_output(out, suffixes=())
    session = request.perform(backend)
    with atomic_write(out) as file:
        file.write(session.model_dump_json(indent=2).encode() + b"\n")
    say(f"Wrote {plural(session.history_count, 'turn')} to {out}.")


@takes(ImportSession, "import")
def _import(backend: Backend, request: ImportSession, as_json: bool) -> None:
    """Import an export, or a plain {"history": [...]} file. FILE may be - for standard input."""
    session = request.perform(backend)
    if as_json:
        show_json({"id": session.id, "history_count": session.history_count})
    else:
        show(f"Imported {plural(session.history_count, 'turn')} as session {session.id}")


@takes(DeleteSession, "delete")
def _delete(backend: Backend, request: DeleteSession, as_json: bool) -> None:
    request.perform(backend)
    if as_json:
        show_json({"id": request.session, "deleted": True})
    else:
        show(f"Deleted session {request.session}")


def _show_part(title: str, text: str) -> None:
    # Indented, so that no text can pass for a heading.
    show(f"{title}:")
    for line in text.split("\n"):
        show(f"  {line}")


session = click.Group(
    commands=[_list, _show, _export, _import, _delete],
    help="List, show, export, import or delete sessions.",
)
