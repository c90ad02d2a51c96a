"""The `jobmill` command. Its subcommands are named here, and by the kinds."""

import os
import sys
from collections import Counter
from contextlib import suppress
from pkgutil import resolve_name

import click

from jobmill import tracing
from jobmill.cli.terminal import TimedOut, say
from jobmill.errors import JobmillError
from jobmill.kinds.catalog import BUILT_IN

COMMANDS = {
    "Run jobs": {
        **{name: it for kind in BUILT_IN.values() for name, it in kind.commands.items()},
        "submit": (
            "jobmill.cli.batches:submit",
            "Run a kind of job of your own on every row of a file.",
        ),
        "schedule": (
            "jobmill.cli.schedules:schedule",
            "Have the workers run one of these at set times.",
        ),
        "session": (
            "jobmill.cli.sessions:session",
            "List, show, export, import or delete sessions.",
        ),
    },
    "Follow and steer them": {
        "status": (
            "jobmill.cli.batches:status",
            "Show workers, queues and batches, or one batch or job.",
        ),
        "wait": (
            "jobmill.cli.batches:wait",
            "Wait for a detached batch or job, and show its results.",
        ),
        "export": ("jobmill.cli.batches:export", "Write the results that a batch has so far."),
        "events": ("jobmill.cli.events:events", "Print the result stream, one JSON event a line."),
        "approvals": (
            "jobmill.cli.approvals:approvals",
            "List, approve or deny the tool calls that wait for a person.",
        ),
        "sources": ("jobmill.producers.sources:ListSources", "Show how help desks are being read."),
        "channels": ("jobmill.producers.messages:ListChannels", "List whom the workers can tell."),
        "messages": ("jobmill.producers.messages:ListMessages", "Show what was sent to channels."),
        "pause": ("jobmill.cli.batches:pause", "Start no more of a batch's jobs."),
        "resume": ("jobmill.cli.batches:resume", "Let a paused batch go on."),
        "cancel": ("jobmill.cli.batches:cancel", "Cancel a batch's jobs that haven't started."),
        "retry": ("jobmill.cli.batches:retry", "Run a batch's failed jobs again."),
    },
    "Look into the results": {
        "search": ("jobmill.cli.questions:search", "Find results by their words or their meaning."),
        "sql": ("jobmill.cli.questions:sql", "Run a SELECT over results, tickets and usage."),
        "tables": ("jobmill.cli.questions:tables", "Keep a folder of those tables, as Parquet."),
    },
    "Operate": {
        "worker": ("jobmill.cli.operating:worker", "Run a worker."),
        "serve": ("jobmill.cli.operating:serve", "Serve the HTTP API, metrics and the dashboard."),
        "webhooks": (
            "jobmill.cli.events:webhooks",
            "Show webhook deliveries, and replay those that failed.",
        ),
        "teams": ("jobmill.cli.teams:teams", "Show what teams have used, or set their limits."),
        "doctor": ("jobmill.cli.operating:doctor", "Check Redis, the provider and the archive."),
        "audit": ("jobmill.cli.operating:audit", "Reconcile records, stream and archive."),
        "restore": ("jobmill.cli.operating:restore", "Rebuild an empty Redis from the archive."),
        "erase": (
            "jobmill.cli.erase:erase",
            "Remove the text of some jobs everywhere, for good.",
        ),
    },
}
"""Each is imported only when it is run."""
INTERRUPTED = 130
PIPE_CLOSED = 141


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = {name: it for section in COMMANDS.values() for name, it in section.items()}
        if not (found := known.get(cmd_name) or _plugins_commands().get(cmd_name)):
            return None
        if isinstance(command := resolve_name(found[0]), click.Command):
            return command
        from jobmill.cli.adapter import printing

        return printing(command, cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            with suppress(click.UsageError):  # The real parse reports it.
                _warn_of_repeats(ctx, command, rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), text) for name, (_, text) in section.items()])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except JobmillError as error:
            say(f"Error: {error}", multiline=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt as interrupt:
            say(" ".join([str(interrupt) or "Interrupted.", *getattr(interrupt, "__notes__", [])]))
            ctx.exit(JobmillError.exit_code if isinstance(interrupt, TimedOut) else INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(PIPE_CLOSED)
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            say(f"Error: {error.strerror or error}{place}. Mend that, and run the command again.")
            ctx.exit(JobmillError.exit_code)


def _plugins_commands() -> dict[str, tuple[str, str]]:
    from jobmill.handlers.plugins import load_plugins
    from jobmill.settings import Settings

    kinds = load_plugins(Settings.load()).kinds.values()
    return {name: command for kind in kinds for name, command in kind.commands.items()}


def _warn_of_repeats(parent: click.Context, command: click.Command, args: list[str]) -> None:
    """Click keeps the last value of a repeated option, and says nothing."""
    context = click.Context(command, parent)
    _, rest, given = command.make_parser(context).parse_args(list(args))
    for option, count in Counter(given).items():
        if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
            flag = max(option.opts, key=len)
            say(f"Warning: {flag} takes one value, and was given {count} times. The last is used.")
    if (
        rest
        and isinstance(command, click.Group)
        and (inner := command.get_command(context, rest[0]))
    ):
        _warn_of_repeats(context, inner, rest[1:])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jobmill", prog_name="jobmill")
def main() -> None:
    """Run LLM jobs from Redis on Celery workers, with exactly one result for each.

    Exit status: 0 done; 1 done, but jobs failed or the eval is under its threshold; 2 bad input
    or usage; 3 could not finish.
    """
    if traceparent := os.getenv("TRACEPARENT"):
        tracing.join(traceparent, os.getenv("TRACESTATE"))
