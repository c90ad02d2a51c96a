"""`jobmill topics`: listing, correcting and checking a series' topics."""

import sys
from pathlib import Path

import click

from jobmill.cli import results
from jobmill.cli.adapter import connected, json_option, out_option, takes
from jobmill.cli.terminal import dollars, plural, say, show, show_json, show_table
from jobmill.errors import InputError
from jobmill.files.output import atomic_write, check_output, write_results
from jobmill.kinds.report.operations import editing, topic_jobs, tracking
from jobmill.kinds.report.operations import series as operations
from jobmill.kinds.report.operations.handle import EditInfo, Series
from jobmill.kinds.report.settings import Making
from jobmill.producers.backend import Backend

MOST_WRONG = 3

_FILE = click.Path(path_type=Path)


@click.command("list")
@click.argument("series", required=False)
@json_option
def _list(series: str | None, as_json: bool) -> None:
    """List a series' topics, the largest first. Without SERIES, list the series."""
    with connected() as backend:
        names = operations.ListSeries().perform(backend)
        found = [] if series is None else operations.ListTopics(series=series).run(backend).topics
    if as_json:
        show_json(names if series is None else [topic.model_dump() for topic in found])
    elif series is not None:
        rows = [[one.id, f"{one.count:,}", one.name, " ".join(one.merged)] for one in found]
        show_table([["TOPIC", "TICKETS", "NAME", "MERGED"], *rows])
    elif names:
        show_table([[name] for name in names])
    else:
        say("There is no series. `jobmill report FILE --series NAME` starts one.")


@takes(operations.GetSeriesSettings, "settings")
def _settings(backend: Backend, request: operations.GetSeriesSettings, as_json: bool) -> None:
    _show_settings(request.perform(backend), as_json)


@takes(operations.ConfigureSeries, "configure")
def _configure(backend: Backend, request: operations.ConfigureSeries, as_json: bool) -> None:
    _show_settings(request.perform(backend), as_json)


def _show_settings(making: Making, as_json: bool) -> None:
    if as_json:
        show_json(making.model_dump(mode="json"))
        return
    show(f"Made with {making.settings.as_flags() or 'the defaults'}.")
    show(f"It belongs to {f'the token {making.owner}' if making.owner else 'no token'}.")
    if making.unknown:
        show(f"It has no sure record of: {', '.join(sorted(making.unknown))}.")


@takes(editing.RenameTopic, "rename")
def _rename(backend: Backend, request: editing.RenameTopic, as_json: bool) -> None:
    _show_topic(request.perform(backend), request.opened(backend), as_json)


@takes(editing.MergeTopics, "merge")
def _merge(backend: Backend, request: editing.MergeTopics, as_json: bool) -> None:
    _show_topic(request.perform(backend), request.opened(backend), as_json)


@takes(editing.MoveTickets, "move")
def _move(backend: Backend, request: editing.MoveTickets, as_json: bool) -> None:
    _show_edit(request.perform(backend), "Made", as_json)


@takes(editing.UndoEdit, "undo")
def _undo(backend: Backend, request: editing.UndoEdit, as_json: bool) -> None:
    _show_edit(request.perform(backend), "Undid", as_json)


@takes(editing.ListEdits, "edits")
def _edits(backend: Backend, request: editing.ListEdits, as_json: bool) -> None:
    found = request.perform(backend)
    if as_json:
        show_json(found.model_dump(mode="json"))
        return
    rows = [
        [
            str(it.number),
            f"{it.at:%Y-%m-%d %H:%M}" if it.at else "",
            it.by or "",
            it.says + " (undone)" * it.undone,
        ]
        for it in found.edits
    ]
    show_table([["EDIT", "AT (UTC)", "BY", "DOES"], *rows])
    say(f"The series is at revision {found.revision}.")


@takes(topic_jobs.SplitTopic, "split")
def _split(backend: Backend, request: topic_jobs.SplitTopic, as_json: bool) -> None:
    see_through(backend, request.perform(backend).id, as_json)


@takes(topic_jobs.GiveTopics, "give")
def _give(backend: Backend, request: topic_jobs.GiveTopics, as_json: bool) -> None:
    see_through(backend, request.perform(backend).id, as_json)


@takes(topic_jobs.TranslateTopics, "translate")
def _translate(backend: Backend, request: topic_jobs.TranslateTopics, as_json: bool) -> None:
    see_through(backend, request.perform(backend).id, as_json)


@takes(topic_jobs.CheckTopics, "check")
def _check(backend: Backend, request: topic_jobs.CheckTopics, as_json: bool) -> None:
    see_through(backend, request.perform(backend).id, as_json)


def see_through(backend: Backend, job_id: str, as_json: bool) -> None:
    """Wait for a worker's work on the topics, and show it."""
    backend.adapter.on_open(job_id)
    if backend.adapter.detaches:
        results.show_detached(backend, job_id, as_json)
        return
    backend.adapter.narrate(f"Waiting for the job {job_id}.")
    outcome = topic_jobs.TopicsJob(backend, job_id).outcome()
    if as_json:
        show_json(outcome.model_dump(mode="json"))
    elif outcome.note:
        _show_check(outcome)
    else:
        rows = [[t.id, f"{t.count:,}", t.name, "; ".join(t.phrases[:2])] for t in outcome.topics]
        show_table([["TOPIC", "TICKETS", "NAME", "SUCH AS"], *rows])


def _show_check(outcome: topic_jobs.TopicsOutcome) -> None:
    table = [["TOPIC", "TICKETS", "JUDGED", "PRECISION", "95% INTERVAL", "NAME", "JUDGED WRONG"]]
    for one in outcome.checked:
        shares = ["unknown", ""]
        if one.precision is not None and one.interval:
            shares = [f"{one.precision:.0%}", "{:.0%} to {:.0%}".format(*one.interval)]
        ids = one.wrong_ticket_ids
        wrong = " ".join(ids[:MOST_WRONG]) + " ..." * (len(ids) > MOST_WRONG)
        table.append([one.id, f"{one.count:,}", str(one.judged), *shares, one.name, wrong])
    show_table(table)
    show(outcome.note or "")
    if pairs := [f"{one.id} and {other}" for one in outcome.checked for other in one.same_as]:
        show(
            f"It takes these for one problem, which `topics merge` would join: {'; '.join(pairs)}."
        )
    if unjudged := sum(one.unjudged for one in outcome.checked):
        show(f"Left out, for want of a summary or a clear answer: {plural(unjudged, 'ticket')}.")


def _show_edit(edit: EditInfo, verb: str, as_json: bool) -> None:
    if as_json:
        show_json(edit.model_dump(mode="json"))
    else:
        show(f"{verb} edit {edit.number}: {edit.says}.")


@takes(operations.ListTickets, "tickets")
@out_option
def _tickets(
    backend: Backend, request: operations.ListTickets, out: Path | None, as_json: bool
) -> None:
    if out:
        check_output(out)
    tickets = request.opened(backend).tickets(request.topic, request.period)
    found = (ticket.model_dump(mode="json") for ticket in tickets)
    if out:
        columns = "id", "date", "topic", "by.*", "summary", "fields.*"
        write_results(out, ((ticket, {}) for ticket in found), columns)
        say(f"Wrote {out}.")
        return
    for ticket in found:
        if as_json:
            show_json(ticket)
        else:
            day, joined = ticket["date"] or "undated", ticket["topic"] or "none"
            show(f"{day:10}  {joined:5} {ticket['id']}  {next(iter(ticket['summary'] or ()), '')}")


@takes(operations.ExportSeries, "export")
@click.option("--out", type=_FILE, metavar="FILE", help="Write to this file.")
def _export(
    backend: Backend, request: operations.ExportSeries, out: Path | None, as_json: bool
) -> None:
    """Print a series as JSON that `import` reads."""
    if out:
        check_output(out, suffixes=())
    elif sys.stdout.isatty():
        raise InputError("An export is no text to read. Pass --out FILE, or redirect it.")
    exported = request.opened(backend).export()
    if out:
        with atomic_write(out) as file:
            file.write(exported)
        say(f"Wrote {out}.")
    else:
        sys.stdout.buffer.write(exported)


@takes(operations.ImportSeries, "import")
def _import(backend: Backend, request: operations.ImportSeries, as_json: bool) -> None:
    count = len((series := request.perform(backend)).topics())
    if as_json:
        show_json({"series": series.name, "topics": count})
    else:
        show(f"Imported {plural(count, 'topic')} as series {series.name}")


@takes(operations.DeleteSeries, "delete")
def _delete(backend: Backend, request: operations.DeleteSeries, as_json: bool) -> None:
    request.perform(backend)
    if as_json:
        show_json({"series": request.series, "deleted": True})
    else:
        show(f"Deleted series {request.series}")


@takes(tracking.TrackQuestion, "track")
def _track(backend: Backend, request: tracking.TrackQuestion, as_json: bool) -> None:
    _show_tracked(request.perform(backend), as_json)
    say("Each report will have up to 1,900 new tickets judged for it, and the first twice that.")


@takes(tracking.ListTracked, "tracked")
def _tracked(backend: Backend, request: tracking.ListTracked, as_json: bool) -> None:
    _show_tracked(request.perform(backend), as_json)


@takes(tracking.UntrackQuestion, "untrack")
def _untrack(backend: Backend, request: tracking.UntrackQuestion, as_json: bool) -> None:
    _show_tracked(request.perform(backend), as_json)


def _show_tracked(questions: list[tracking.TrackedQuestion], as_json: bool) -> None:
    if as_json:
        show_json([question.model_dump() for question in questions])
    elif questions:
        rows = [
            [
                it.id,
                it.name,
                f"{it.read:,}",
                dollars(it.cost_usd),
                dollars(it.cost_usd_a_thousand),
                it.criterion,
            ]
            for it in questions
        ]
        show_table([["ID", "NAME", "READ", "COST", "A THOUSAND", "CRITERION"], *rows])
    else:
        say("The series tracks no question.")


def _show_topic(topic_id: str, series: Series, as_json: bool) -> None:
    topic = next(topic for topic in series.topics() if topic.id == topic_id)
    if as_json:
        show_json(topic.model_dump())
    else:
        merged = f", with {' and '.join(topic.merged)}," if topic.merged else ""
        show(f"{topic.id}{merged} is now “{topic.name}”, and has {plural(topic.count, 'ticket')}.")


topics = click.Group(
    commands=[
        *(_list, _settings, _tickets, _check, _rename, _merge, _split, _move, _edits, _undo),
        *(_give, _translate, _configure, _track, _tracked, _untrack, _export, _import, _delete),
    ],
    help="List, correct and check a series' topics, and export or import it.\n\n"
    "A TOPIC is an id, such as t12, or a name.",
)
