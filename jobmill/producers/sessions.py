"""Operations on sessions: list, read, import and delete them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from jobmill.errors import InputError, NotFoundError
from jobmill.files.decoding import read_text
from jobmill.producers.backend import Backend, Notify
from jobmill.producers.batches import JobView, read_job
from jobmill.producers.operation import (
    Cursor,
    Flag,
    Http,
    Limit,
    Listing,
    Only,
    Operation,
    Page,
)
from jobmill.schemas.callers import Role
from jobmill.schemas.records import check_format
from jobmill.schemas.sessions import (
    MAX_STATE_CHARACTERS,
    Memory,
    Session,
    SessionInfo,
    Turn,
    session_key,
)
from jobmill.schemas.values import MAX_DEPTH, plain
from jobmill.sizes import PAGE_BYTES
from jobmill.store import sessions
from jobmill.store.jobs.batches import input_text
from jobmill.store.jobs.records import PAGE

MAX_MEMORY_LINES = 3
MAX_IMPORT_CHARACTERS = 50_000_000
MAX_IMPORT_TURNS = 100_000

_SHAPE = 'Give a file from `jobmill session export`, or one like {"history": [...]}.'


class NumberedTurn(Turn):
    number: int


class UnansweredTurn(JobView):
    input: str | None


class HistoryPage(Page, SessionInfo):
    state: dict[str, Any]
    memory: Memory
    turns: list[NumberedTurn]


class ListSessions(Listing):
    """The sessions, most recently written first."""

    route = "GET /sessions"
    name_of_items = "sessions"

    def items(self, backend: Backend, start: int) -> Iterator[SessionInfo | None]:
        for first in count(start, PAGE):
            if not (found := sessions.newest_sessions(backend.store, first, PAGE)):
                return
            yield from found

    def run(self, backend: Backend) -> list[SessionInfo]:
        return super().run(backend)


class _OnSession(Operation):
    # An id is any text, so it travels in no path.
    session: Annotated[str, Flag("ID"), Http(name="id")] = Field(kw_only=False)


class GetSession(_OnSession):
    """A session's state, memory and every turn, oldest first, as an import takes it."""

    role = Role.READ
    route = "GET /sessions/export"

    def run(self, backend: Backend) -> Session:
        return sessions.read_session(backend.store, self.session)


class GetHistory(_OnSession):
    """A session's state and memory, and a page of its turns, the latest first."""

    role = Role.READ
    route = "GET /sessions/history"

    cursor: Cursor = 0
    limit: Limit = 100

    def run(self, backend: Backend) -> HistoryPage:
        session, cursor, limit = self.session, self.cursor, self.limit
        head = sessions.session_head(backend.store, session)
        number, size = min(cursor or head.turns, head.turns), 0
        turns: list[NumberedTurn] = []
        while number and len(turns) < limit and size <= PAGE_BYTES:
            if turn := sessions.session_turn(backend.store, session, number):
                turns.append(NumberedTurn.model_validate(dict(turn) | {"number": number}))
                size += len(turn.model_dump_json())
            number -= 1
        return HistoryPage(
            id=session,
            history_count=head.turns,
            updated_at=head.updated_at,
            state=head.state,
            memory=head.memory(),
            turns=turns,
            next_cursor=number or None,
        )


class ListUnansweredTurns(Listing, _OnSession):
    """The turns that a session's history lacks, as they failed or are unfinished, latest first."""

    route = "GET /sessions/unanswered"
    name_of_items = "turns"

    def items(self, backend: Backend, start: int) -> Iterator[UnansweredTurn | None]:
        for job_id in sessions.unanswered_turns(backend.store, self.session)[start:]:
            turn = None
            with suppress(NotFoundError):
                text = input_text(backend.store, job_id, 0)
                turn = UnansweredTurn(**dict(read_job(backend, job_id)), input=text)
            yield None if turn and turn.result and turn.result.status != "failed" else turn


class DeleteSession(_OnSession):
    """Delete a session, and cancel its unfinished turns. An erasure takes past ones too."""

    route = "POST /sessions/delete"

    def run(self, backend: Backend) -> None:
        sessions.delete_session(backend.store, self.session)


class ImportSession(Operation):
    """Store an export, or a plain {"history": [...]}. Importing it again changes nothing."""

    route = "POST /sessions/import"

    data: Annotated[Any, Flag("FILE"), Http(dict[str, Any] | list[Any])] = Field(kw_only=False)
    session: Annotated[str | None, Flag("ID")] = None
    """Default: the id that it had, or else the file's name."""
    replace: bool = False
    """Overwrite a session of the same id. That cancels a turn that is running, and those that wait
    go on with the new history."""
    encoding: Annotated[str | None, Flag("NAME"), Only("command")] = None
    """Such as cp949, if the guess is wrong."""

    def run(self, backend: Backend) -> Session:
        if backend.adapter.face == "command":
            session = read_session_file(self.data, self.session, self.encoding, backend.notify)
        else:
            loose = self.data.model_dump() if isinstance(self.data, Session) else self.data
            session = parse_session(loose, self.session, "The session")
        backend.admission.admit(4 * sum(len(turn.input.encode()) for turn in session.history))
        if sessions.write_session(backend.store, session, replace=self.replace):
            return session
        try:
            stored = sessions.read_session(backend.store, session.id)
            if (stored.history, stored.state) == (session.history, session.state):
                return session
        except NotFoundError:
            pass  # Its first turn is under way.
        raise InputError(
            f"Session {session.id!r} exists already, so nothing was imported. Import under another "
            "id with --session, or overwrite it with --replace."
        )


def read_session_file(
    path: str | Path, session_id: str | None, encoding: str | None, notify: Notify
) -> Session:
    """Without an id given or in the file, the session is named after the file."""
    name, text = read_text(path, MAX_IMPORT_CHARACTERS, encoding, notify)
    try:
        data = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name} is not valid JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, "
            f"column {error.colno}. {_SHAPE}"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{name} is nested more than {MAX_DEPTH} deep, or has an endless number. {_SHAPE}"
        ) from None
    stem = None if str(path) == "-" else Path(Path(path).name.removesuffix(".gz")).stem
    return parse_session(data, session_id, name, fallback_id=stem)


def parse_session(
    data: object, session_id: str | None, source: str, fallback_id: str | None = None
) -> Session:
    """Check an export, or a plain history. A plain file's other fields become the state."""
    if isinstance(data, list):
        data = {"history": data}
    if not isinstance(data, Mapping):
        raise InputError(f"{source} is no JSON object. {_SHAPE}")
    if isinstance(version := data.get("format_version"), int):
        check_format(version, source)
    if not isinstance(history := data.get("history"), list):
        raise InputError(f'{source} has no list named "history". {_SHAPE}')
    if len(history) > MAX_IMPORT_TURNS:
        raise InputError(
            f"{source} has {len(history):,} turns, and the limit is {MAX_IMPORT_TURNS:,}. "
            "Leave out the oldest."
        )
    if session_id is None:
        named = data.get("id") or data.get("session_id") or fallback_id
        if not isinstance(named, str | int):
            raise InputError(f"{source} doesn't name its session. Give the id with --session.")
        session_id = str(named)
    session_key(session_id)

    own = Session.model_fields.keys() if version else {"id", "history"}
    state = {name: value for name, value in data.items() if name not in own}
    if isinstance(data.get("state"), dict):
        state.pop("state", None)
        state |= data["state"]
    elif version and data.get("state") is not None:
        raise InputError(f"{source}: its state must be a JSON object.")
    turns = [_turn(entry, f"{source}, turn {n}") for n, entry in enumerate(history, 1)]
    try:
        session = Session(
            id=session_id,
            history_count=len(turns),
            state=plain(state, MAX_STATE_CHARACTERS),
            history=turns,
            **plain({n: data[n] for n in ("memory", "updated_at") if version and n in data}),
        )
    except ValueError as error:
        raise _invalid(f"{source}, outside its history", error) from None
    memory = session.memory
    if not (0 <= memory.turns <= len(turns) and len(memory.summary) <= MAX_MEMORY_LINES) or (
        memory.turns and not memory.summary
    ):
        raise InputError(
            f'{source}: its "memory" doesn\'t fit its history. Remove it, and it is made again.'
        )
    return session


def _turn(entry: object, place: str) -> Turn:
    try:
        entry = plain(entry, MAX_IMPORT_CHARACTERS)
        if isinstance(entry, str):
            return Turn(input=entry)
        if isinstance(entry, list):
            return Turn.model_validate({"summary": entry})
        if not isinstance(entry, dict):
            raise ValueError('It must be text, or an object such as {"input", "summary"}.')
        fields: dict[str, Any] = {name: value for name, value in entry.items() if value is not None}
        if isinstance(fields.get("summary"), str):
            fields["summary"] = fields["summary"].splitlines()
        if "input" not in fields:
            # Whatever another program called it, the model should see it.
            rest = {name: fields[name] for name in fields if name not in Turn.model_fields}
            fields["input"] = rest or ""
        if not isinstance(fields["input"], str):
            fields["input"] = json.dumps(fields["input"], ensure_ascii=False)
        return Turn.model_validate(entry.fromkeys(entry.keys() - Turn.model_fields.keys()) | fields)
    except ValueError as error:
        raise _invalid(place, error) from None


def _invalid(place: str, error: ValueError) -> InputError:
    problem = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    return InputError(f"{place}: {problem} Nothing was imported.")
