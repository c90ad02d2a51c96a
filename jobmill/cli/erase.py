"""`jobmill erase`."""

from itertools import islice

from jobmill.cli.adapter import takes, timeout_option
from jobmill.cli.terminal import plural, say, show, show_json
from jobmill.producers.backend import Backend
from jobmill.producers.erasure import Erase
from jobmill.schemas.erasures import Erasure

MOST_LISTED = 20


@takes(Erase)
@timeout_option
def erase(backend: Backend, request: Erase, as_json: bool) -> None:
    try:
        erasure = request.perform(backend)
    except KeyboardInterrupt as interrupt:
        if request.confirm:
            interrupt.add_note("The erasure isn't complete. Run the same command again.")
        raise
    if as_json:
        show_json(erasure)
    elif not erasure.is_empty:
        _describe(erasure)
    for notice in erasure.notices:
        say(notice)
    if request.lift:
        say(f"The tickets of {erasure.id} can be submitted again. What it erased stays erased.")
    elif erasure.id:
        say(f"Erased {plural(erasure.jobs, 'job')} ({erasure.id}).")
        say("Out of its reach: backups, exports, subscribers' copies and the provider's.")
    elif erasure.is_empty:
        say(f"Nothing matches in Redis or in {erasure.archive}, or it has been erased already.")
    else:
        say("Nothing has been erased. To erase this for good, add --yes.")


def _describe(found: Erasure) -> None:
    unfinished = f", of which {found.unfinished:,} unfinished" if found.unfinished else ""
    show(f"To erase: {plural(found.jobs, 'job')}{unfinished}.")
    if found.resumes:
        show("This includes an earlier erasure, which was interrupted.")
    _list([f"{plural(count, 'job')} of batch {name}" for name, count in found.batches.items()])
    if singles := found.jobs - sum(found.batches.values()):
        _list([f"{plural(singles, 'single job')}, turns and follow-ups included"])
    _list([f"the session {name!r}, with all its turns" for name in found.sessions])


def _list(lines: list[str]) -> None:
    for line in islice(lines, MOST_LISTED):
        show(f"  {line}")
    if len(lines) > MOST_LISTED:
        show(f"  and {len(lines) - MOST_LISTED:,} more, which --json lists")
