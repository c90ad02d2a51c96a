"""Operations on teams: their limits, and what they have used."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from jobmill.errors import ForbiddenError
from jobmill.producers.backend import Backend
from jobmill.producers.operation import Flag, Listing, Operation
from jobmill.schemas.callers import Role
from jobmill.schemas.teams import Team
from jobmill.store import teams
from jobmill.store.jobs import batches

Dollars = Annotated[float, Field(ge=0, le=1_000_000, allow_inf_nan=False)]


class ListTeams(Listing):
    """Each team's budget, share and spend, with its usage by day and model.

    A token sees only its own team, unless it is an admin's in the default team.
    """

    route = "GET /teams"
    name_of_items = "teams"

    month: Annotated[
        Annotated[str, Field(pattern=r"^[0-9]{4}-(0[1-9]|1[0-2])$")] | None, Flag("YYYY-MM")
    ] = None
    """In UTC. By default, this one."""

    def items(self, backend: Backend, start: int) -> Iterator[Team]:
        stores = {store.team: store for store in backend.store.all_teams()}
        shown = stores if backend.caller.is_operator else {}
        for store in list((shown | {backend.store.team: backend.store}).values())[start:]:
            yield teams.read_team(store, self.month)

    def run(self, backend: Backend) -> list[Team]:
        return super().run(backend)


class GetOwnTeam(Operation):
    """The caller's, as it stands this month."""

    role = Role.READ

    def run(self, backend: Backend) -> Team:
        return teams.read_team(backend.store)


class CountOthersWaiting(Operation):
    """By kind, the jobs that other teams have waiting. None unless the caller is an operator."""

    role = Role.READ

    def run(self, backend: Backend) -> Counter[str] | None:
        if not backend.caller.is_operator:
            return None
        waiting = Counter[str]()
        for store in backend.store.all_teams():
            for part in batches.backlog(store) if store.team != backend.store.team else ():
                waiting[part.kind] += part.waiting
        return waiting


class SetTeam(Operation):
    """Set a team's monthly budget or its share. What isn't given stays as it is.

    Batches that its budget had paused go on.
    """

    route = "POST /teams/{name}"

    name: str = Field(kw_only=False)
    monthly_budget: Annotated[Dollars | Literal["none"] | None, Flag("USD|none")] = None
    """The most that all of its calls may cost in a calendar month, in UTC, with what the month has
    cost so far. 0 stops its paid calls, and `none` removes the budget."""
    share: Annotated[int, Field(ge=1, le=100)] | None = None
    """Its weight against other teams that have jobs waiting, from 1 to 100. At first it is 1."""

    def run(self, backend: Backend) -> Team:
        if not backend.caller.is_operator:
            raise ForbiddenError(
                f"The token {backend.caller.name} is of the team {backend.caller.team}, and only "
                "an admin's token of the default team can set a team's limits."
            )
        store = backend.store.for_team(self.name)
        budget = math.inf if isinstance(self.monthly_budget, str) else self.monthly_budget
        teams.set_limits(store, budget, self.share)
        return teams.read_team(store)
