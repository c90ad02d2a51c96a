"""`jobmill report`: waiting for a report, showing, writing and sending it."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from jobmill.channels import check_urls, is_url
from jobmill.cli import results
from jobmill.cli.adapter import takes
from jobmill.cli.terminal import dollars, plural, say, show, show_json, show_table
from jobmill.errors import InputError
from jobmill.files.output import SUFFIXES, atomic_write, check_output, write_results
from jobmill.kinds.report import topics_command
from jobmill.kinds.report.html import html_report
from jobmill.kinds.report.lines import Words, asides, percent, themes
from jobmill.kinds.report.operations.making import MakeReport, PreviewReport
from jobmill.kinds.report.operations.reports import ReportRun
from jobmill.kinds.report.operations.topic_jobs import is_topics_job
from jobmill.kinds.report.report import TrendReport
from jobmill.kinds.summarize.command import dry_run_option, hosted_instead, show_preview
from jobmill.producers.backend import Backend
from jobmill.producers.handles import Batch, raise_if_paused, view_of
from jobmill.producers.inputs import ColumnSpool, Files
from jobmill.producers.notifying import await_messages

MOST_CHANGES = 20
LARGEST = 8

_FILE = click.Path(path_type=Path)


@takes(MakeReport)
@click.option("--out", type=_FILE, metavar="F.json", help="Write the report as JSON.")
@click.option("--html", type=_FILE, metavar="FILE", help="Write the report as one page.")
@click.option("--rows", type=_FILE, metavar="FILE", help="Write each ticket's record and topic.")
@results.keep_columns_option
@dry_run_option
def report(
    backend: Backend, request: MakeReport, keep_columns: bool, dry_run: bool, **outputs: Any
) -> None:
    delivery = Delivery(**outputs, notify=request.notify, only_changes=request.only_changes)
    delivery.check(backend.adapter.sources)
    if backend.adapter.detaches and delivery.paths:
        raise InputError("--detach writes nothing. Run it again later without --detach.")
    if dry_run:
        _show_estimate(backend, request, delivery.as_json)
        return
    if keep_columns and delivery.rows and isinstance(files := request.tickets, Files):
        delivery.columns = files.columns = backend.cleanup.enter_context(closing(ColumnSpool()))
    run = request.perform(backend)
    if backend.adapter.detaches:
        results.show_detached(backend, run.id, delivery.as_json)
    else:
        delivery.see_through(backend, run)


def see_through(backend: Backend, batch: Batch, out: Path | None, as_json: bool) -> None:
    """End a detached report as a waiting one ends. The extension says what `out` is to hold."""
    if is_topics_job(backend, batch.id):
        if out:
            raise InputError("A split or a check writes no file. Pass --json, and redirect it.")
        topics_command.see_through(backend, batch.id, as_json)
        return
    suffix = out.suffix.lower() if out else ""
    paths = [out if is_it else None for is_it in (suffix == ".json", suffix == ".html")]
    delivery = Delivery(paths[0], paths[1], None if any(paths) else out, (), as_json)
    delivery.check([])
    delivery.see_through(backend, ReportRun(backend, batch.id))


@dataclass
class Delivery:
    out: Path | None
    html: Path | None
    rows: Path | None
    notify: Sequence[str]
    as_json: bool
    columns: ColumnSpool | None = None
    only_changes: bool = False

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.out, self.html, self.rows) if path]

    def check(self, inputs: Sequence[str]) -> None:
        """Refuse now what would fail after the calls are paid for."""
        if self.out and self.out.suffix.lower() != ".json":
            raise InputError(
                "A report's --out is a .json file. For the tickets' table, use --rows."
            )
        if len(set(map(os.path.realpath, self.paths))) < len(self.paths):
            raise InputError("--out, --html and --rows each need a file of their own.")
        for path in self.paths:
            check_output(path, inputs, SUFFIXES if path is self.rows else ())
        check_urls(list(filter(is_url, self.notify)))

    def see_through(self, backend: Backend, run: ReportRun) -> None:
        status = results.follow(run)
        if run._options.read != 0 or status.counts.failed:
            say(results.totals(status))
        results.name_failures(backend, status)
        raise_if_paused(status, can_resume=backend.is_durable)
        say("Finding the topics and what has changed.")
        report = run.report()
        self._write(backend, run, report)
        if self.as_json:
            show_json(report.model_dump(mode="json"), indent=2)
        elif not self.only_changes:
            _show_report(report)
        elif alert := run._alert():
            show(alert, multiline=True)
        else:
            say("No change has begun, doubled or ended.")
        job = run._job().status()
        if job.usage.cost_usd:
            work = "Finding the topics" + ", judging the tracked questions" * bool(report.tracked)
            say(f"{work} and wording the lines cost {dollars(job.usage.cost_usd)}.")
        if report.partial and report.previous_period and report.previous_period.end:
            say(f"For the {report.unit} before, pass --period-of {report.previous_period.end}.")
        await_messages(backend, job.id, self.notify)
        has_followed_up = results.await_the_rest(backend, job)
        if status.counts.failed and backend.is_durable:
            say(f"To read the failed tickets again, and count them: jobmill retry {status.id}")
        if status.counts.failed or report.is_empty or not has_followed_up:
            sys.exit(1)

    def _write(self, backend: Backend, run: ReportRun, report: TrendReport) -> None:
        for path in filter(None, [self.out, self.html]):
            with atomic_write(path) as file:
                as_json = report.model_dump_json(indent=2).encode() + b"\n"
                file.write(as_json if path is self.out else html_report(report))
            say(f"Wrote {path}.")
        if self.rows:
            write_results(self.rows, *view_of(backend, run.id).table(self.columns))
            say(f"Wrote {self.rows}.")


def _show_report(report: TrendReport) -> None:
    t = (words := Words(report)).t
    show(words.heading)
    show()
    for line in report.summary:
        show(f"  {line}")
    changes = [[t("What changed"), "", words.now, t("Usual"), words.before, t("Topics"), ""]]
    for change in report.changes[:MOST_CHANGES]:
        counts = f"{change.count:,}", words.usual(change.expected), f"{change.previous_count:,}"
        facts = " ".join(change.topics), " · ".join(words.facts(change))
        changes.append([change.name, words.trends[change.trend], *counts, *facts])
    desk = [["", t("Theme") if report.themes else t("Topic"), words.now, t("Usual"), t("Share")]]
    for one in [theme for theme, _ in themes(report)] or report.topics[:LARGEST]:
        count = f"{one.count:,}" + (f" ±{one.margin:,}" if one.margin else "")
        counts = count, words.usual(one.expected), percent(one.count, report.tickets)
        desk += [[one.id, one.name, *counts]] * bool(one.count)
    others = [[line] for line in asides(report, words)]
    tracked = [words.tracked_titles, *map(words.tracked, report.tracked)]
    for table in changes, tracked, [[t("Also worth knowing")], *others], desk:
        if table[1:]:
            show()
            show_table(table)
    for line in [""] * bool(report.notes) + report.notes:
        show(line)


def _show_estimate(backend: Backend, request: MakeReport, as_json: bool) -> None:
    asked = PreviewReport.model_construct(request.model_fields_set, **dict(request))
    preview = asked.perform(backend)
    if period := preview.period:
        preview.notices.append(f"The report would cover {period.start} to {period.end}.")
    preview.notices += preview.rewrites
    if preview.needs_change and not request.change:
        preview.notices.append("That rewrites the series, so a real run needs --change.")
    whole = preview.full_reading
    more = {"read": preview.read, "full_reading": asdict(whole)} if whole else {}
    show_preview(preview, request, backend.settings, as_json, **more)
    if whole and not as_json:
        cost = f", for about {dollars(whole.cost_usd)}" if whole.cost_usd else ""
        show(f"Reading all the tickets would take {plural(whole.calls, 'call')}{cost}.")
        if whole.is_local:
            show(hosted_instead(whole))
    if preview.read != 0:
        say("Beside those, a report makes a short call for each new topic, and one for its lines.")
