"""Finds users' agents and scorers. Only a worker's own settings decide what is imported."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from jobmill.errors import InputError
from jobmill.schemas.plugins import Agent, Scorer
from jobmill.settings import Settings

ENTRY_POINT_GROUP = "jobmill.plugins"

_loading = threading.Lock()


@dataclass(frozen=True)
class Plugins:
    agents: dict[str, Agent] = field(default_factory=dict)
    scorers: dict[str, Scorer] = field(default_factory=dict)


def load_plugins(settings: Settings) -> Plugins:
    """The agents and scorers of JOBMILL_PLUGINS and of the entry points, imported once."""
    with _loading:
        return _load(tuple(settings.plugins))


@cache
def _load(names: tuple[str, ...]) -> Plugins:
    plugins = Plugins()
    for source, load in _sources(names):
        for plugin in _definitions(source, load):
            known: dict[str, Any] = plugins.agents if isinstance(plugin, Agent) else plugins.scorers
            if known.setdefault(plugin.name, plugin) is not plugin:
                kind = type(plugin).__name__.lower()
                raise InputError(
                    f"The plug-in {source} defines a second {kind} named {plugin.name!r}. "
                    "Rename one of them."
                )
    return plugins


def _sources(names: tuple[str, ...]) -> Iterator[tuple[str, Callable[[], object]]]:
    for name in names:
        load = _import_file if name.endswith(".py") else _import_module
        yield f"{name!r} of JOBMILL_PLUGINS", partial(load, name)
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        yield f"{entry.value!r} of the entry points {ENTRY_POINT_GROUP}", entry.load


def _definitions(source: str, load: Callable[[], object]) -> list[Agent | Scorer]:
    try:
        loaded = load()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Can't load the plug-in {source}: {_describe(error)}. Correct it or remove it."
        ) from None
    members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
    found = [
        item
        for member in members
        for item in (member if isinstance(member, list | tuple) else [member])
        if isinstance(item, Agent | Scorer)
    ]
    if not found:
        raise InputError(
            f"The plug-in {source} defines nothing. Give it a jobmill.Agent or a jobmill.Scorer "
            "at its top level."
        )
    return found


def _describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".rstrip(".")
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in frames if frame.name == "<module>"), None)
    return f"{text} ({place.filename}, line {place.lineno})" if place else text


def _import_module(name: str) -> ModuleType:
    _search_also(Path.cwd())
    return importlib.import_module(name)


def _import_file(name: str) -> ModuleType:
    path = Path(name).expanduser().resolve(strict=True)
    # Named for its path, so that a plug-in called email.py doesn't replace the library's.
    module_name = "jobmill_plugin_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    if module_name in sys.modules:
        return sys.modules[module_name]
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    _search_also(path.parent)
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module


def _search_also(folder: Path) -> None:
    # Last on the path: a stray file beside the plug-in must not hide an installed library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
