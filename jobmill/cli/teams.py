"""`jobmill teams`."""

import click

from jobmill.cli.adapter import takes
from jobmill.cli.terminal import dollars, say, show, show_json, show_table
from jobmill.producers.backend import Backend
from jobmill.producers.teams import ListTeams, SetTeam
from jobmill.schemas.teams import Team


@takes(ListTeams, "list")
def _list(backend: Backend, request: ListTeams, as_json: bool) -> None:
    found = request.perform(backend)
    if as_json:
        show_json(found, indent=2)
        return
    _show_limits(found)
    if usage := [
        [
            team.name,
            str(used.day),
            used.model,
            f"{used.input_tokens:,}",
            f"{used.output_tokens:,}",
            dollars(used.cost_usd),
        ]
        for team in found
        for used in team.usage
    ]:
        show()
        show_table([["TEAM", "DAY", "MODEL", "TOKENS IN", "TOKENS OUT", "COST"], *usage])


@takes(SetTeam, "set")
def _set(backend: Backend, request: SetTeam, as_json: bool) -> None:
    team = request.perform(backend)
    if as_json:
        show_json(team, indent=2)
    else:
        _show_limits([team])


def _show_limits(found: list[Team]) -> None:
    rows = [["TEAM", "SHARE", "MONTHLY BUDGET", f"SPENT IN {found[0].month}"]]
    for team in found:
        budget = "none" if team.monthly_budget_usd is None else dollars(team.monthly_budget_usd)
        rows.append([team.name, str(team.share), budget, dollars(team.spent_usd)])
    show_table(rows)
    for warning in filter(None, (team.warning for team in found)):
        say(warning)


teams = click.Group(commands=[_list, _set], help="Show what teams have used, or set their limits.")
