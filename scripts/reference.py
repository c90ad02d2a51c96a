"""Writes the manual's generated parts from the code. `make docs` runs it.

A page asks for one with a line `<!-- generated: NAME -->`, and the part runs to `<!-- end -->`.
NAME is `operations`, `handles`, `settings`, or the `module:Class` of a class to describe.
"""

import ast
import inspect
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import click
from fastapi import APIRouter
from pydantic import BaseModel

import jobmill
from jobmill.cli import COMMANDS, main
from jobmill.producers.operation import Flag, Http, Listing, Operation, marker
from jobmill.schemas.events import Event
from jobmill.server import app, events
from jobmill.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"
PAGES = "reference.md", "settings.md", "formats.md"
PART = re.compile(r"^(<!-- generated: (\S+) -->\n).*?^(?=<!-- end -->)", re.M | re.S)
FACES = {"command": "the command", "python": "Python", "http": "HTTP"}
HANDLES = {"batches": "Batch", "jobs": "Job", "series": "Series"}
"""By the start of a route, the class whose method has the name of that route's end."""
SHARED_BY = 4
"""An option that so many take, with one meaning, is described once."""


@dataclass
class Entry:
    """An operation or a command, and the ways to ask for it."""

    operation: type[Operation] | None
    command: click.Command | None = None
    words: str = ""
    base: "Entry | None" = None
    """The one whose options it takes too."""
    options: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By name, each one's spelling and its meaning."""

    @property
    def title(self):
        return self.ways[0 if self.command else -1]

    @property
    def ways(self):
        ways = [f"jobmill {self.words}"] if self.command else []
        if not self.operation:
            return ways
        route = vars(self.operation).get("route") or ""
        parts = route.split("/")
        handle = HANDLES.get(parts[1]) if parts[2:] else None
        if name := python_calls().get(self.operation):
            options = self.operation.options("python").items()
            ways.append(
                f"client.{name}({', '.join(n for n, it in options if it.kw_only is False)})"
            )
        elif handle and hasattr(getattr(jobmill, handle), parts[-1]):
            ways.append(f"{handle}.{parts[-1]}()")
        return ways + [route.replace(" /", " /v1/")] * bool(route)


def files():
    """What each generated file should hold."""
    shown = set()

    def fill(found):
        part = {"operations": operations, "handles": handles, "settings": settings}.get(found[2])
        if part:
            blocks = part()
        elif issubclass(cls := resolve_name(found[2]), BaseModel):
            blocks = fields(cls, shown)
        else:
            blocks = members(cls)
        return found[1] + "\n" + "\n\n".join(filter(None, blocks)) + "\n\n"

    pages = {DOCS / name: PART.sub(fill, (DOCS / name).read_text()) for name in PAGES}
    return pages | dict(map(json_schema, Event.__subclasses__()))


def json_schema(event):
    name = re.sub("(?<=.)(?=[A-Z])", "-", event.__name__).lower()
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | event.model_json_schema()
    return DOCS / "schemas" / f"{name}.json", json.dumps(schema, indent=2) + "\n"


def operations():
    sections = {
        title: [it for name in names for it in commands(main.get_command(None, name), name)]
        for title, names in COMMANDS.items()
    }
    commanded = {entry.operation for section in sections.values() for entry in section}
    routed = app.routed_operations(SimpleNamespace(settings=Settings.model_construct()))
    rest = [Entry(it) for it in {*routed, *python_calls()} - commanded]
    sections["Only in Python or over HTTP"] = sorted(rest, key=lambda it: it.title.split()[::-1])
    entries = [entry for section in sections.values() for entry in section]
    by_operation = {it.operation: it for it in reversed(entries) if it.operation}
    for entry in entries:
        bases = entry.operation.__mro__[1:] if entry.operation else ()
        entry.base = next((by_operation[it] for it in bases if it in by_operation), None)
        entry.options = options_of(entry)
    uses = Counter((name, it[1]) for entry in entries for name, it in entry.options.items())
    # Where a name has several meanings, the commonest is left.
    shared = dict(key for key in sorted(uses, key=uses.get) if uses[key] >= SHARED_BY and key[1])
    rows = {
        name: row
        for entry in reversed(entries)
        for name, row in entry.options.items()
        if shared.get(name) == row[1]
    }
    yield "## Shared options"
    yield table("Option", sorted(rows.values(), key=lambda row: row[0].strip("`-")))
    for title, section in sections.items():
        yield f"## {title}"
        for entry in section:
            yield from described(entry, shared)
    routers = [it for it in vars(app).values() if isinstance(it, APIRouter)] + [events.router]
    rows = [
        (f"`{min(it.methods)} {'/v1' * (router is not app._root)}{it.path}`", it.description)
        for router in routers
        for it in router.routes
        if it.include_in_schema
    ]
    yield from ("## The server's own routes", table("Route", rows))


def commands(command, words):
    is_group = isinstance(command, click.Group)
    if not is_group or command.invoke_without_command:
        yield Entry(getattr(command, "operation", None), command, words)
    for name, inner in command.commands.items() if is_group else ():
        yield from commands(inner, f"{words} {name}")


@cache
def python_calls():
    methods = inspect.getmembers(jobmill.Client, lambda it: hasattr(it, "operation"))
    return {method.operation: name for name, method in methods}


def options_of(entry):
    """Without those that its base, or the way to call it, already tells all about."""
    parameters = {it.name: it for it in entry.command.params} if entry.command else {}
    found, operation = {}, entry.operation
    has = {"command": entry.command, "python": operation in python_calls()}
    has["http"] = operation and vars(operation).get("route")
    faces = {face: operation.options(face) for face in FACES if has[face] and operation}
    taken_over = {}
    for face in FACES if entry.base else ():
        taken_over |= entry.base.operation.options(face)
    for name, info in {k: v for options in faces.values() for k, v in options.items()}.items():
        parameter = parameters.pop(name) if name in faces.get("command", ()) else None
        http = marker(info, Http, Http())
        words = spelled(parameter) if parameter else []
        has_flag = "--" + name.replace("_", "-") in (parameter.opts if parameter else ())
        spelling = [f"`{it}`" for it in words + [name] * (not has_flag and [*faces] != ["command"])]
        spelling += [f"`{http.name}` over HTTP"] if http.name and has["http"] else []
        about = meaning(info, info.description, " ".join(words), marker(info, Flag, Flag()).default)
        is_argument = info.kw_only is False and has["python"]
        is_evident = not (about or http.name) and (
            f"{{{name}}}" in (has["http"] or "") or is_argument
        )
        if len(own := [FACES[it] for it in faces if name in faces[it]]) < len(faces):
            about += f" Only in {' and '.join(own)}."
        is_taken_over = name in taken_over and taken_over[name].description == info.description
        if not (is_evident or is_taken_over):
            found[name] = ", ".join(spelling), about
    for name, it in parameters.items():
        if isinstance(it, click.Option) and not it.hidden and name != "as_json":
            default = f" Default: `{it.default}`." if it.show_default else ""
            found[f"--{name}"] = ", ".join(map("`{}`".format, spelled(it))), it.help + default
    return found


def spelled(parameter):
    if isinstance(parameter, click.Argument):
        return [parameter.metavar or parameter.name.upper()]
    *flags, last = parameter.opts + parameter.secondary_opts
    value = "" if parameter.is_flag else f" {parameter.metavar or 'TEXT'}"
    return [*flags, last + value + "..." * parameter.multiple]


def meaning(info, about, spelling="", flags_default=None):
    """With what the field's type and default say, unless that has been said."""
    parts = [about := about or ""]
    if (values := choices(info.annotation))[1:] and not all(
        it in about + spelling for it in values
    ):
        parts.append(f"One of {listed(values)}.")
    bounds = {k: getattr(it, k) for it in info.metadata for k in ("ge", "le") if hasattr(it, k)}
    if "le" in bounds and f"{bounds['le']:,}" not in about + spelling:
        most = f"{bounds['le']:,.0f}"
        parts.append(f"From {bounds['ge']:,} to {most}." if "ge" in bounds else f"At most {most}.")
    if info.default and not info.is_required() and "default" not in about.lower():
        elsewhere = "" if flags_default is None else " outside the command"
        parts.append(f"Default{elsewhere}: {value(info.default)}.")
    return " ".join(parts).strip()


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [it for inner in get_args(annotation) for it in choices(inner)]


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def value(default):
    if isinstance(default, list | tuple):
        return f"`{','.join(map(str, default))}`"
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    return f"{default:,}" if isinstance(default, int | float) else f"`{default}`"


def described(entry, shared):
    yield f"### `{entry.title}`"
    about = entry.command.help if entry.command else entry.operation.__doc__
    yield inspect.cleandoc(about).replace("\b\n", "")
    ways = [way for way in entry.ways if way != entry.title]
    parameters = entry.command.params if entry.command else ()
    if arguments := [spelled(it)[0] for it in parameters if isinstance(it, click.Argument)]:
        ways.insert(0, " ".join([entry.title, *arguments]))
    facts = [f"`{way}`" for way in ways]
    if entry.operation and vars(entry.operation).get("route"):
        facts.append(f"role: {entry.operation.role.name.lower()}")
    yield " · ".join(facts)
    rows = [row for name, row in entry.options.items() if row[1] and shared.get(name) != row[1]]
    also = [
        re.match(r"`[^ `]+", row[0])[0] + "`"
        for row in entry.options.values()
        if row not in rows and not re.match(r"`\[?[A-Z]", row[0])
    ]
    if entry.operation and vars(entry.operation).get("route"):
        also += ["`?wait=SECONDS`"] * bool(entry.operation.is_settled)
        also += ["`limit` and `cursor` over HTTP"] * issubclass(entry.operation, Listing)
    if entry.base and entry.base.options:
        also.insert(0, f"the options of [`{entry.base.title}`](#{anchor(entry.base.title)})")
    yield table("Option", rows) if rows else ""
    yield f"It {'also ' * bool(rows)}takes {', '.join(also)}." if also else ""


def handles():
    names = {it.removeprefix("Async") for it in jobmill.__all__ if it.startswith("Async")}
    for name in sorted(names - {"Client"}):
        yield from members(getattr(jobmill, name))


def members(cls):
    """The attributes and methods that have a docstring."""
    rows = [(f"`{name}`", about) for name, about in docstrings(cls).items() if name[0] != "_"]
    for name, member in vars(cls).items():
        if name[0] == "_":
            continue
        if isinstance(member, property) and member.__doc__:
            rows.append((f"`{name}`", member.__doc__))
        elif inspect.isroutine(member) and member.__doc__:
            parameters = inspect.signature(getattr(cls, name)).parameters.values()
            plain = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
            rows.append((f"`{name}{inspect.Signature(plain)}`", member.__doc__))
    yield from (f"### `{cls.__name__}`", inspect.getdoc(cls), table("Member", rows))


def settings():
    """A comment that stands alone among the fields is the heading of those after it."""
    source, about = inspect.getsource(Settings), docstrings(Settings)
    for title, section in re.findall(r"\n\n    # ([^\n]+)\n(.*?)(?=\n\n)", source, re.S):
        rows = [
            (f"`{Settings.variable(name)}`", meaning(Settings.model_fields[name], about[name]))
            for name in re.findall(r"^    (\w+):", section, re.M)
            if name in Settings.model_fields
        ]
        yield from (f"## {title}", table("Variable", rows))


def fields(model, shown):
    """Its table, and then those of the models inside it that have something to say."""
    is_told = any(issubclass(it, model) for it in shown)
    shown.add(model)
    rows, bare, later = [], [], []
    for name, info in model.model_fields.items():
        notes = [info.description or docstrings(model).get(name, "")]
        if (values := choices(info.annotation)) and not all(it in notes[0] for it in values):
            notes.append(f"One of {listed(values)}.")
        for inner in models_in(info.annotation):
            if len(inner.model_fields) > 4:
                notes.append(f"See [{inner.__name__}](#{anchor(title_of(inner))}).")
                later.append(inner)
            else:
                which = "Each" if get_origin(info.annotation) in (list, dict, tuple) else "It"
                notes.append(f"{which} has {listed(inner.model_fields)}.")
        if (about := " ".join(notes).strip()) and not is_told:
            rows.append(
                (
                    f"`{info.alias or name}`",
                    re.sub(r"(?<=\w )Null", "null", about.replace("None", "Null")),
                )
            )
        else:
            bare.append(info.alias or name)
    rows += [(f"`{k}`", it.description or "") for k, it in model.model_computed_fields.items()]
    yield from (f"### {title_of(model)}", model.__doc__ and inspect.cleandoc(model.__doc__))
    yield table("Field", rows) if rows else ""
    yield f"It {'also ' * bool(rows)}has {listed(bare)}." if bare else ""
    for inner in later:
        yield from fields(inner, shown) if inner not in shown else ()


def title_of(model):
    """Kinds may name their models alike."""
    kind = re.match(r"jobmill\.kinds\.(\w+)", model.__module__)
    return f"{model.__name__} ({kind[1]})" if kind else model.__name__


def models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in models_in(inner)]


@cache
def docstrings(cls):
    """Of its attributes. Most models don't have pydantic read them, which slows every start."""
    found = {}
    for base in (it for it in cls.__mro__[::-1] if it.__module__.startswith("jobmill.")):
        body = classes_in(inspect.getfile(base))[base.__name__]
        init = [line for it in body if getattr(it, "name", "") == "__init__" for line in it.body]
        for one, after in pairwise(body + init):
            if isinstance(one, ast.AnnAssign) and isinstance(after, ast.Expr):
                name = ast.unparse(one.target).removeprefix("self.")
                found[name] = getattr(after.value, "value", "")
    return found


@cache
def classes_in(file):
    body = ast.parse(Path(file).read_text()).body
    return {it.name: it.body for it in body if isinstance(it, ast.ClassDef)}


def table(what, rows):
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [(what, "Meaning"), ["---"] * 2, *cells])


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
