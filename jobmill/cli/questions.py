"""`jobmill search`, `sql` and `tables`."""

import json
from typing import Any

from jobmill.cli.adapter import takes
from jobmill.cli.results import show_record
from jobmill.cli.terminal import plural, say, show, show_json, show_table
from jobmill.producers.backend import Backend
from jobmill.producers.questions import ExportTables, Search, Sql

BAR_WIDTH = 30
MOST_PERIODS = 24


@takes(Search)
def search(backend: Backend, request: Search, as_json: bool) -> None:
    if as_json:
        for record in request.records(backend):
            show_json(record)
        return
    found = request.perform(backend)
    for result in found.results:
        record = result.model_dump()
        about = [record["id"], record.get("date"), record.get("topic_name"), record["job_id"]]
        texts = {name: record[name] for name in _OTHER_TEXTS if record.get(name)}
        shown = {"id": " · ".join(filter(None, about)), "fields": texts | record["fields"]}
        show_record(record | shown)
    counts = found.counts[-MOST_PERIODS:]
    most = max((period.count for period in counts), default=1)
    for period in counts if len(counts) > 1 else ():
        bar = "#" * max(round(period.count / most * BAR_WIDTH), 1)
        say(f"{found.period} of {period.start}  {period.count:>{len(f'{most:,}')},}  {bar}")
    more = f" These are the first {len(found.results):,}: add --limit N or --json."
    say(f"Found {plural(found.total, 'result')}.{more if found.next_cursor else ''}")


_OTHER_TEXTS = "input", "answer", "question", "pred"


@takes(Sql)
def sql(backend: Backend, request: Sql, as_json: bool) -> None:
    table = request.perform(backend)
    if request.out:
        say(f"Wrote {request.out}.")
    elif as_json:
        for row in table.rows:
            show_json(row)
    else:
        show_table([list(table.columns), *(list(map(_cell, row.values())) for row in table.rows)])


def _cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


@takes(ExportTables)
def tables(backend: Backend, request: ExportTables, as_json: bool) -> None:
    exported = request.perform(backend)
    if as_json:
        show_json(exported)
        return
    for name in exported.written:
        show(name)
    say(f"Wrote {plural(len(exported.written), 'file')}, and removed {len(exported.removed):,}.")
