"""The operation that erases jobs."""

from contextlib import nullcontext
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from jobmill.errors import InputError, UnavailableError
from jobmill.handlers.plugins import load_plugins
from jobmill.index.keeping import Index, follow_erasure, notices_of_other_indexes
from jobmill.kinds.catalog import BUILT_IN
from jobmill.producers.backend import Backend, Notify
from jobmill.producers.operation import Flag, Http, Only, Operation
from jobmill.schemas.erasures import Erasure, Selection
from jobmill.schemas.kinds import Kind
from jobmill.store.erasure import erasing
from jobmill.store.erasure.eraser import Eraser

HTTP_WAIT_SECONDS = 60


def _the_one(given: tuple[str, ...], _: Notify) -> str:
    """Taking only the last would leave text that the caller holds to be erased."""
    if len(given) > 1:
        raise InputError("Give one --session or one --batch at a time.")
    return given[0]


_ONE_ID = Flag("ID", read=_the_one, repeats=True)


class Erase(Operation):
    """Remove the text of some jobs from Redis and the archive, for good.

    Their statuses, tokens and costs stay, and later exports leave their tickets out. It must run
    where the archive can be written. If it is interrupted, a worker or a repeat finishes it.
    It first waits for any other erasure, and for a report that is being made.
    """

    # What is asked for may be personal, so it travels in the body and not in the URL.
    route = "POST /erasures"

    where: Annotated[Any, Flag("KEY=VALUE", repeats=True), Http(dict[str, Any] | None)] = None
    """The jobs with all of this metadata. What differs between exports is ignored: the case of a
    key or an e-mail address, spaces at the ends, and 17 against 17.0. A list matches by any
    value."""
    session: Annotated[str | None, _ONE_ID] = None
    """A session and all its turns, even if it has been deleted."""
    batch: Annotated[str | None, _ONE_ID] = None
    """A batch, or one job."""
    lift: Annotated[str | None, _ONE_ID] = None
    """Erase nothing, but let the tickets of this earlier erasure be submitted again."""
    confirm: Annotated[StrictBool, Flag(also="--yes")] = False
    """Do it. Without this nothing changes, and the answer says what would be erased."""
    timeout: Annotated[float | None, Field(ge=0), Only("http", "python")] = None
    """Seconds after which to stop waiting for others. Over HTTP that is a 503, by default at 60."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lift is None:
            Selection.of(self.where, self.session, self.batch)
        elif self.where or self.session or self.batch or not self.confirm:
            raise InputError("To lift an erasure, give only its id, and --yes.")
        return self

    def run(self, backend: Backend) -> Erasure:
        is_http = backend.adapter.face == "http"
        timeout = HTTP_WAIT_SECONDS if is_http and self.timeout is None else self.timeout
        eraser = Eraser(backend.store, backend.settings.lease_seconds, backend.notify, timeout)
        try:
            if self.lift is not None:
                erasing.lift(eraser, self.lift.strip())
                return Erasure(id=self.lift.strip())
            selection = Selection.of(self.where, self.session, self.batch)
            kinds = _kinds(backend)
            index = Index(backend.store, backend.settings, kinds, backend.notify_once)
            # An index has no clues to what a user's kind takes for the same ticket.
            can_guide = not any(kinds[name].quotes() for name in kinds.keys() - BUILT_IN.keys())
            try:
                with index.guiding() if can_guide else nullcontext() as guide:
                    if not self.confirm:
                        return erasing.preview(backend.store, kinds, selection, guide)
                    erasure = erasing.erase(eraser, kinds, selection, backend.caller.name, guide)
            finally:
                if self.confirm:
                    follow_erasure(index)
            if erasure.id:
                erasure.notices += notices_of_other_indexes(index)
            return erasure
        except TimeoutError as error:
            raise UnavailableError(str(error)) if is_http else error from None


def _kinds(backend: Backend) -> dict[str, Kind]:
    try:
        return load_plugins(backend.settings).kinds | BUILT_IN
    except InputError as error:  # They may need what only the workers have installed.
        backend.notify(f"{error} Jobs of its kinds keep none of their fields.")
        return BUILT_IN
