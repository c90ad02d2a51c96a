"""An operation: one request model, and the one function that checks, authorizes and does it.

The command, HTTP and Python make their flags, fields and arguments from the model's fields, and
take its docstrings for their help. A field with `kw_only=False` is positional.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO, Annotated, Any, ClassVar, Protocol, Self, TypeVar, get_args, get_origin

import annotated_types
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from jobmill.errors import InputError
from jobmill.producers.backend import Backend, Face, Notify
from jobmill.schemas import descriptions
from jobmill.schemas.callers import Role
from jobmill.sizes import PAGE_BYTES

T_co = TypeVar("T_co", covariant=True)
Marker = TypeVar("Marker")

MOST_PROBLEMS = 5
MOST_EXAMINED = 1000
BODY = ConfigDict(extra="forbid", strict=True)

Cursor = Annotated[int, Field(ge=0, lt=2**40, description="The page before's `next_cursor`.")]
Limit = Annotated[int, Field(ge=1, le=1000, description="The most that the page may hold.")]


@dataclass(frozen=True)
class Flag:
    """Annotates a field with how a command takes it, where that isn't just `--its-name VALUE`."""

    metavar: str | None = None
    also: str | None = None
    """Another spelling."""
    read: Callable[[Any, Notify], Any] | None = None
    """Makes the value from the words, as by reading the file that they name."""
    repeats: bool | None = None
    """By default, whether the field takes a list."""
    is_option: bool = False
    """Although Python takes it by position."""
    default: Any = None
    """In place of the field's."""
    envvar: str | None = None


@dataclass(frozen=True)
class Http:
    """Annotates a field with how a request gives it. One that can be a path needs a `type`."""

    type: Any = None
    """What the JSON may hold, in place of the field's own type."""
    name: str | None = None
    in_query: bool = False
    """Although the route has a body."""
    spread: bool = False
    """The keys of `type`, a TypedDict, stand among the body's own."""
    takes_files: bool = False
    """A form's files can be its value. Without a `type`, only they can."""
    keeps_spelling: bool = False
    """Its numbers stay the text that was sent, so that 4.50 isn't 4.5."""


class Only:
    """Annotates a field that can't be said, or mustn't be, through the other adapters."""

    def __init__(self, *faces: Face) -> None:
        self.faces = faces


@dataclass
class Download:
    """An answer that is a file."""

    content: bytes | IO[bytes]
    media_type: str
    filename: str | None = None
    runs_scripts: bool = False


class Runs(Protocol[T_co]):
    role: ClassVar[Role]

    def run(self, backend: Backend) -> T_co: ...


class Operation(BaseModel):
    """A subclass has its options as fields, and a `run`. Callers go through `perform`."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=descriptions.are_read,
        arbitrary_types_allowed=True,
        validate_by_name=True,
        defer_build=True,
    )

    role: ClassVar[Role] = Role.ADMIN
    route: ClassVar[str | None] = None
    """Such as "POST /batches/{batch_id}/pause". Other fields are a GET's query, or the body."""
    location: ClassVar[str | None] = None
    """For one that makes something: where that is, such as "/batches/{id}". It answers 202."""
    media_types: ClassVar[Sequence[str]] = ()
    """Those of the `Download` that it answers with."""
    json_type: ClassVar[Any] = None
    """What such a download holds, if it is JSON."""
    is_settled: ClassVar[Any] = None
    """With it, the route takes `?wait=SECONDS`, and holds its reply until this test passes."""

    def run(self, backend: Backend) -> Any:
        raise NotImplementedError

    def reply(self, backend: Backend, result: Any) -> Any:
        """The answer as HTTP gives it. Its annotation, or else that of `run`, is documented."""
        return result

    def perform(self: Runs[T_co], backend: Backend) -> T_co:
        backend.caller.require(self.role)
        return self.run(backend)

    @property
    def needs_real_redis(self) -> bool:
        """Whether it is of no use on the stand-in that embedded mode has without a server."""
        return True

    @classmethod
    def of(cls, given: Mapping[str, Any], spell: Callable[[str], str] = str) -> Self:
        """None means an option's default. `spell` gives a field's name as the caller knows it."""
        optional = {f.alias or name for name, f in cls.model_fields.items() if not f.is_required()}
        try:
            return cls.model_validate(
                {k: v for k, v in given.items() if v is not None or k not in optional}
            )
        except ValidationError as error:
            problems = (p | {"loc": _spelled(p["loc"], spell)} for p in error.errors())
            raise InputError(in_words(list(problems))) from None

    @classmethod
    def from_json(cls, given: Mapping[str, Any], place: str) -> Self:
        """As its route would take them, so no text can stand for a path. `place` holds them."""
        try:
            body = _body_of(cls).model_validate(given)
        except ValidationError as error:
            problems = [p | {"loc": (place, *p["loc"])} for p in error.errors()]
            raise InputError(in_words(problems)) from None
        named = {name: getattr(body, name) for name in body.model_fields_set}
        return cls.of(named, lambda name: f"{place}.{name}")

    @classmethod
    def options(cls, face: Face) -> dict[str, FieldInfo]:
        """By the names that callers use, with its own before those that it inherits."""
        names = (name for base in cls.__mro__ for name in vars(base).get("__annotations__", ()))
        fields = cls.model_fields
        return {
            fields[name].alias or name: fields[name]
            for name in dict.fromkeys([*names, *fields])
            if name in fields and face in marker(fields[name], Only, Only(face)).faces
        }


class Listing(Operation):
    """Python and the command get all of its items, and HTTP a page at a time."""

    role = Role.READ
    name_of_items: ClassVar[str]

    def items(self, backend: Backend, start: int) -> Iterator[BaseModel | None]:
        """From this place on. None stands for a place that has nothing to show."""
        raise NotImplementedError

    def run(self, backend: Backend) -> list[Any]:
        return [item for item in self.items(backend, 0) if item]

    def page(self, backend: Backend, cursor: int, limit: int) -> dict[str, Any]:
        backend.caller.require(self.role)
        found: list[BaseModel] = []
        size = 0
        for passed, item in enumerate(self.items(backend, cursor)):
            if passed == MOST_EXAMINED or (item and (len(found) == limit or size > PAGE_BYTES)):
                return {self.name_of_items: found, "next_cursor": cursor + passed}
            if item:
                found.append(item)
                size += len(item.model_dump_json())
        return {self.name_of_items: found, "next_cursor": None}


class Page(BaseModel):
    next_cursor: int | None = Field(
        description="Null after the last page. An earlier page may be short, or empty."
    )


def marker(field: FieldInfo, wanted: type[Marker], default: Marker) -> Marker:
    return next((it for it in reversed(field.metadata) if isinstance(it, wanted)), default)


def http_field(field: FieldInfo) -> tuple[Any, Any]:
    """As a request may give it: JSON's types and the limits. The operation checks the rest."""
    http = marker(field, Http, Http())
    annotation: Any = field.annotation
    default = ... if field.is_required() else field.get_default(call_default_factory=True)
    if http.type:
        annotation = http.type | None if default is None else http.type
    if get_origin(annotation) in (tuple, Sequence):
        annotation = list[get_args(annotation)[0]]  # type: ignore[misc]
    limits = [it for it in field.metadata if isinstance(it, annotated_types.BaseMetadata)]
    about = Field(alias=http.name, description=field.description)
    return Annotated[(annotation, *limits, about)], [] if default == () else default


@cache
def _body_of(operation: type[Operation]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: http_field(field)
        for name, field in operation.options("http").items()
        if (http := marker(field, Http, Http())).type or not http.takes_files
    }
    return create_model(f"{operation.__name__}Json", __config__=BODY, **fields)


def in_words(problems: Sequence[Mapping[str, Any]]) -> str:
    """Names each place, and leaves out the value, which may be large or private."""

    def worded(problem: Mapping[str, Any]) -> str:
        steps = (f"[{s}]" if isinstance(s, int) else f".{s:.60}" for s in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{''.join(steps)[1:]}: {cause}.".removeprefix(": ")

    return " ".join(map(worded, problems[:MOST_PROBLEMS]))


def _spelled(place: Sequence[str | int], spell: Callable[[str], str]) -> list[str | int]:
    return [*(spell(str(name)) for name in place[:1]), *place[1:]]
