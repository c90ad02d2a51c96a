"""The commands for whoever runs jobmill: `worker`, `serve`, `doctor`, `audit` and `restore`."""

import signal
import sys
from importlib.util import find_spec

import click

from jobmill.cli.adapter import connected, takes
from jobmill.cli.terminal import plural, say, show, show_json
from jobmill.embedded.backend import connect
from jobmill.errors import InputError
from jobmill.handlers.offers import load_kinds
from jobmill.llm import local
from jobmill.llm.endpoint import prepare_model, resolve_endpoint
from jobmill.producers.backend import Backend
from jobmill.producers.doctor import Examine
from jobmill.producers.restoring import Restore
from jobmill.producers.scheduling import announce_tokens
from jobmill.producers.system import RunAudit
from jobmill.schemas.kinds import how_to_install
from jobmill.server.address import listen
from jobmill.server.tokens import read_tokens
from jobmill.settings import Settings
from jobmill.workers import machine
from jobmill.workers.processes import Supervisor

_SERVER_EXTRA = ("fastapi", "uvicorn", "prometheus_client", "python_multipart")
MOST_PROCESSES = 256
NO_MODEL = (
    "There is no model, so reports take their topics from the tickets' own words, and jobs that "
    "need a model pause. For one, set OPENAI_API_KEY or install the extra `local`."
)


def _check_processes(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given not in (None, "auto", *map(str, range(1, MOST_PROCESSES + 1))):
        raise click.BadParameter(f"Give a number from 1 to {MOST_PROCESSES}, or auto.")
    return given


@click.command()
@click.option(
    "--kind",
    "--kinds",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="Take only jobs of this kind, such as summarize or one of your own. Default: all.",
)
@click.option("--concurrency", type=int, metavar="N", help="Overrides JOBMILL_CONCURRENCY.")
@click.option(
    "--processes",
    metavar="N|auto",
    callback=_check_processes,
    help="Run so many workers, and restart any that dies. auto is one for each core, or just one "
    "with the local model.",
)
def worker(kinds: tuple[str, ...], concurrency: int | None, processes: str | None) -> None:
    """Run a worker. Any number can share one Redis, from any machine.

    On SIGTERM or Ctrl-C it stops claiming, finishes or hands back its jobs, and exits 0.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Until the worker sets its own.
    from jobmill.workers.worker import REDIS_START_SECONDS, Worker

    chosen = list(dict.fromkeys(kind.strip() for given in kinds for kind in given.split(",")))
    settings = Settings.load() if concurrency is None else Settings.load(concurrency=concurrency)
    load_kinds(settings, chosen)  # A mistyped name is refused before a model is fetched.
    if not settings.targets:  # Such a worker may never need it, and fetches it if it does.
        prepare_model(settings)
    backend = connect(settings, say, durable=True, patience=REDIS_START_SECONDS)
    backend.is_for_a_worker = True
    with backend.open():
        backend.take_on_everything()
        url = backend.store.url
        if processes is None:
            Worker(settings, url, chosen, owns_redis=backend.is_embedded).run()
        # The local model uses every core by itself.
        automatic = 1 if resolve_endpoint(settings).is_local else machine.cores()
        count = automatic if processes == "auto" else int(processes)
        settings = settings.model_copy(update={"redis_url": url})
        sys.exit(Supervisor(settings, chosen, count, backend.redis_lock).run())


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs JOBMILL_API_TOKEN.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="PORT",
    help="0 takes a free one.",
)
def serve(host: str, port: int) -> None:
    """Serve the HTTP API, metrics and the dashboard.

    Without JOBMILL_REDIS_URL it also runs a worker, and so the schedules. On SIGTERM or Ctrl-C it
    gives the requests under way 8 seconds, and exits 0.
    """
    if not all(map(find_spec, _SERVER_EXTRA)):
        raise InputError(how_to_install("server"))
    settings = Settings.load()
    tokens = read_tokens(settings)
    with (
        listen(host, port, has_tokens=bool(tokens)) as listener,
        connected(settings) as backend,
    ):
        backend.open()
        if tokens:  # Before its own worker makes up for a removed token's missed runs.
            announce_tokens(backend, [token.caller for token in tokens])
        if backend.is_embedded:
            endpoint = resolve_endpoint(settings)
            has_model = not endpoint.is_local or local.has_extra()
            say(
                f"Running jobs with {endpoint.model} ({endpoint.label})." if has_model else NO_MODEL
            )
            backend.take_on_everything()
            backend.start_worker(needs_model=has_model)
        from jobmill.server import server

        server.serve(backend, listener, tokens)


@takes(Examine)
def doctor(backend: Backend, request: Examine, as_json: bool) -> None:
    backend.notify = lambda _: None  # The findings say it.
    findings = request.perform(backend)
    if as_json:
        keys = "check", "level", "detail"
        show_json([dict(zip(keys, finding, strict=False)) for finding in findings], indent=2)
    else:
        for finding in findings:
            show(f"{finding.level:<8} {finding.check:<12} {finding.detail}")
    sys.exit(max((it.exit_code for it in findings if it.level == "problem"), default=0))


@takes(RunAudit)
def audit(backend: Backend, request: RunAudit, as_json: bool) -> None:
    report = request.perform(backend)
    if as_json:
        show_json(report, indent=2)
    else:
        for mismatch in report.mismatches:
            show(mismatch)
        show(
            f"{plural(report.mismatch_count, 'mismatch')} in {plural(report.batches, 'batch')}: "
            f"{plural(report.records, 'record')}, {plural(report.events, 'event')} in Redis, "
            f"{report.archived:,} archived and {report.awaiting_archive:,} waiting to be."
        )
    sys.exit(1 if report.mismatch_count else 0)


@takes(Restore)
def restore(backend: Backend, request: Restore, as_json: bool) -> None:
    done = request.perform(backend)
    if as_json:
        show_json(done, indent=2)
        return
    for team in done.teams:
        if team.saved_at:
            show(f"Team {team.name}, as it was at {team.saved_at:%Y-%m-%d %H:%M:%S} UTC.")
        else:
            show(f"Team {team.name}: the archive has no sessions, series or keys, only results.")
        if done.is_done:
            show(
                f"  Sessions: {team.sessions:,}. Groups: {team.groups:,}. Finished batches and "
                f"single jobs: {team.batches:,}. Unfinished: {team.interrupted_count:,}."
            )
        for interrupted in team.interrupted:
            show(f"  {interrupted.in_words()}")
    if done.is_done:
        say(f"Restored from {done.archive}.")
    elif done.is_needed:
        say(f"Nothing has been changed. To restore this from {done.archive}, add --yes.")
    else:
        say(f"Redis knows the archive at {done.archive}, so there is nothing to restore.")
