"""What a worker with given settings can run, and the errors for what none can."""

from collections.abc import Sequence

from pydantic import PydanticUserError, TypeAdapter

from jobmill.errors import InputError, NotFoundError
from jobmill.files.notices import quoted
from jobmill.handlers import targets
from jobmill.handlers.plugins import load_plugins
from jobmill.kinds.catalog import BUILT_IN, LINK
from jobmill.schemas.kinds import Kind, resolved
from jobmill.schemas.records import KindInfo, Offer
from jobmill.schemas.sources import ANY_ADDRESS, has_password
from jobmill.settings import Settings
from jobmill.sources.source import Source
from jobmill.store.jobs.spec import route_for


def load_kinds(settings: Settings, wanted: Sequence[str] = ()) -> dict[str, Kind]:
    """All kinds, or those `wanted`. Every worker sends links, whatever else it runs."""
    own = load_plugins(settings).kinds
    if taken := own.keys() & BUILT_IN.keys():
        raise InputError(f"A plug-in kind is named {min(taken)!r}, as a built-in is. Rename it.")
    if lacking := [k for k in BUILT_IN.values() if k.name in wanted and not k.is_installed()]:
        raise InputError(lacking[0].how_to_install)
    kinds = {name: kind for name, kind in BUILT_IN.items() if kind.is_installed()} | own
    if unknown := [name for name in wanted if name not in kinds]:
        raise unknown_kind(unknown[0], list(kinds))
    return {name: kinds[name] for name in [*wanted, LINK]} if wanted else kinds


def load_sources(settings: Settings) -> dict[str, type[Source]]:
    """Those that these settings have credentials for, by their schemes."""
    from jobmill.sources.catalog import BUILT_IN_SOURCES

    known = BUILT_IN_SOURCES | load_plugins(settings).sources
    return {scheme: source for scheme, source in known.items() if source.is_set_up(settings)}


def listed_sources(settings: Settings) -> list[str]:
    """With no list, only addresses that can't send the credentials to a host of their choosing."""
    fixed = (name for name, it in load_sources(settings).items() if it.has_fixed_host(settings))
    entries = settings.sources or (f"{name}://{ANY_ADDRESS}" for name in fixed)
    return [entry for entry in entries if not has_password(entry)]  # These go to Redis.


def offer_of(settings: Settings, wanted: Sequence[str] = ()) -> Offer:
    kinds, plugins = load_kinds(settings, wanted), load_plugins(settings)
    offer = Offer(
        kinds=[name for name in kinds if name != LINK],
        agents=list(plugins.agents),
        scorers=list(plugins.scorers),
        targets=targets.versions(settings),
        sources=list(load_sources(settings)),
        listed_sources=listed_sources(settings),
        user_kinds=[
            describe(kinds[name], plugins.versions[name]) for name in plugins.kinds if name in kinds
        ],
        plugins_version=plugins.version,
    )
    functions = {name: it for name, it in offer.targets.items() if not targets.is_url(name)}
    offer.versions = plugins.versions | {f"target:{name}": it for name, it in functions.items()}
    offer.routes = [*kinds] + [
        route_for(kind.name, plugin)
        for kind in kinds.values()
        for plugin in sorted(offer.plugins)
        if plugin.partition(":")[0] in kind.plugin_types
    ]
    return offer


def describe(kind: Kind, version: str = "") -> KindInfo:
    try:
        TypeAdapter(kind.output)
        schema = TypeAdapter(resolved(kind.input)).json_schema()
    except PydanticUserError as error:
        raise InputError(
            f"The input and output of kind {kind.name!r} must be types that pydantic can check, "
            f"such as its models. {error.message.splitlines()[0]}"
        ) from None
    return KindInfo(name=kind.name, input_schema=schema, cache=kind.cache, version=version)


def unknown_kind(name: str, known: Sequence[str]) -> NotFoundError:
    choices = ", ".join(dict.fromkeys(kind for kind in known if kind != LINK))
    return NotFoundError(
        f"There is no job kind {name!r:.120}. Choose from {choices}. A kind of your own must be "
        "in the workers' JOBMILL_PLUGINS."
    )


def unknown_plugin(needs: Sequence[str], offers: Sequence[Offer]) -> InputError:
    """For jobs whose kind these workers have."""
    offered = {plugin for offer in offers for plugin in offer.plugins}
    missing = [need for need in needs if need not in offered]
    if not missing:
        return InputError(f"No one worker has all of {', '.join(needs)}. Give one those plug-ins.")
    group, _, name = missing[0].partition(":")
    if group == "target":
        others = sorted({target for offer in offers for target in offer.targets})
        return InputError(
            f"No worker allows the target {name}{f', only {quoted(others, 5)}' * bool(others)}. "
            "Add it to JOBMILL_TARGETS where the workers start. In embedded mode, "
            "that is for this command."
        )
    known = [name for kind in BUILT_IN.values() for name in kind.own_plugins(group)]
    known += sorted(p.partition(":")[2] for p in offered if p.startswith(f"{group}:"))
    return InputError(
        f"Unknown {group} {quoted([name])}. The workers have only: {', '.join(known)}. "
        "One of your own must be in their JOBMILL_PLUGINS."
    )
