"""Makes a command of an operation: flags from its fields, and a request from the words given."""

import inspect
import signal
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from jobmill.cli.terminal import TimedOut, say, show_json
from jobmill.embedded.backend import connect
from jobmill.errors import JobmillError
from jobmill.producers.backend import Adapter, Backend
from jobmill.producers.handles import Batch, is_single
from jobmill.producers.inputs import Files
from jobmill.producers.operation import Flag, Operation, marker
from jobmill.settings import Settings

LONGEST_SECONDS = 100_000_000

_METAVARS = {int: "N", float: "X"}


def takes(
    operation: type[Operation], name: str | None = None
) -> Callable[[Callable[..., None]], Any]:
    """Makes a command of a function of the backend, the request, and the command's own options.

    Every command has `as_json`, and one that submits jobs also `--detach` and `--timeout`.
    """
    fields, submits = operation.options("command"), operation.location is not None

    def decorate(function: Callable[..., None]) -> Any:
        @wraps(function)
        def callback(detach: bool = False, **given: Any) -> None:
            words = {field: given.pop(field) for field in fields}
            with connected(holds_notices=submits, detaches=detach) as backend:
                request = _request(operation, words, backend)
                backend.must_last = request.needs_real_redis or detach
                function(backend, request, **given)

        own = vars(function).pop("__click_params__", [])[::-1]
        vars(callback).pop("__click_params__", None)
        derived = [_parameter(field_name, field) for field_name, field in fields.items()]
        arguments = [it for it in derived if isinstance(it, click.Argument)]
        command = click.Command(
            name or function.__name__.replace("_", "-"),
            callback=callback,
            params=[*arguments, *own, *(it for it in derived if it not in arguments)],
            help=inspect.cleandoc(function.__doc__ or operation.__doc__ or ""),
        )
        for option in [detach_option, timeout_option] * submits + [json_option]:
            option(command)
        vars(command)["operation"] = operation
        return command

    return decorate


def printing(operation: type[Operation], name: str) -> click.Command:
    """The command of an operation that has none of its own. It prints the answer as JSON."""

    def print_answer(backend: Backend, request: Operation, as_json: bool) -> None:
        show_json(to_jsonable_python(request.reply(backend, request.perform(backend))), indent=2)

    command: click.Command = takes(operation, name)(print_answer)
    return command


@contextmanager
def connected(
    settings: Settings | None = None, *, holds_notices: bool = False, detaches: bool = False
) -> Iterator[Backend]:
    """With `holds_notices`, they wait for the first line, which says who will see the text."""
    held: list[str] = []

    def narrate(line: str) -> None:
        backend.notify = say
        while held or line:
            say(line or held.pop(0))
            line = ""

    notify = held.append if holds_notices else say
    with (
        connect(settings or Settings.load(), notify, durable=True) as backend,
        ExitStack() as stack,
    ):
        stack.callback(narrate, "")
        backend.adapter = Adapter(
            "command",
            narrate,
            detaches,
            on_open=lambda batch_id: stack.enter_context(resumable(backend, batch_id)),
        )
        yield backend


@contextmanager
def resumable(backend: Backend, batch_id: str) -> Iterator[None]:
    """Makes Ctrl-C and `--timeout` say how to go on."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "__notes__"):
            raise
        if not backend.is_durable:
            interrupt.add_note("Without Redis there is nothing to resume.")
        else:
            fate = "Finished jobs are kept" if backend.is_embedded else "The workers go on"
            again = "the same command again" + (" without --fresh" * ("--fresh" in sys.argv))
            ways = [] if is_single(batch_id) else [again]
            backend.store.patience = 0
            with suppress(JobmillError):
                if Batch(backend, batch_id).status().sealed:
                    ways.append(f"`jobmill wait {batch_id}`")
            interrupt.add_note(
                f"{fate}. To resume, run {' or '.join(ways) or '`jobmill wait`'}. "
                f"To give up, `jobmill cancel {batch_id}`."
            )
        raise


def _parameter(name: str, field: FieldInfo) -> click.Parameter:
    """Click hands on the words as they are, so that the request model alone judges them."""
    flag, types = marker(field, Flag, Flag()), _alternatives(field.annotation)
    repeats = any(get_origin(it) in (list, tuple, Sequence) for it in types)
    repeats = repeats if flag.repeats is None else flag.repeats
    is_required = field.is_required() and flag.default is None
    if field.kw_only is False and not flag.is_option:
        metavar = (flag.metavar or name.upper()) + "..." * repeats
        return click.Argument(
            [name],
            nargs=-1 if repeats else 1,
            required=is_required and not (repeats and flag.read),
            metavar=metavar if is_required else f"[{metavar}]",
        )
    spelling, about = _spelling(name), " ".join((field.description or "").split())
    also = [flag.also] if flag.also else []
    if types == [bool]:
        if field.default is not False and flag.default is None:
            spelling += f"/--no-{spelling[2:]}"
        return click.Option([name, spelling, *also], is_flag=True, default=None, help=about)
    choices = [str(value) for it in types if get_origin(it) is Literal for value in get_args(it)]
    is_column = name.endswith("column") or name == "group_by"
    return click.Option(
        [name, *also, spelling],
        metavar=flag.metavar
        or "|".join(choices)
        or _METAVARS.get(types[0], "C" * is_column)
        or None,
        multiple=repeats,
        required=is_required,
        envvar=flag.envvar,
        help=about,
    )


def _request(operation: type[Operation], words: Mapping[str, Any], backend: Backend) -> Operation:
    places = {}
    for name, field in operation.options("command").items():
        flag = marker(field, Flag, Flag())
        is_argument = field.kw_only is False and not flag.is_option
        places[name] = (flag.metavar or name.upper()) if is_argument else _spelling(name)
    given = options_given(operation, words, backend)
    return operation.of(given, lambda name: places.get(name, name))


def options_given(
    operation: type[Operation], words: Mapping[str, Any], backend: Backend
) -> dict[str, Any]:
    """The values that a command's words stand for, not yet checked."""
    given = {}
    for name, field in operation.options("command").items():
        flag, value = marker(field, Flag, Flag()), words[name]
        is_argument = field.kw_only is False and not flag.is_option
        if value is None or (value == () and not is_argument):
            given[name] = flag.default
            continue
        given[name] = flag.read(value, backend.notify) if flag.read else value
        if isinstance(given[name], Files):
            backend.adapter.sources += map(str, given[name].sources)
        elif "FILE" in (flag.metavar or ""):
            named: Collection[str] = value if isinstance(value, tuple) else [value]
            backend.adapter.sources += filter(lambda word: Path(word).exists(), named)
    return given


def _alternatives(annotation: Any) -> list[Any]:
    """The types of a union, but None."""
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else ()
    return [it for one in members if one is not NoneType for it in _alternatives(one)] or [
        annotation
    ]


def _spelling(name: str) -> str:
    return "--" + name.replace("_", "-")


def _set_alarm(context: click.Context, _: click.Parameter, seconds: float | None) -> None:
    """It stops a command as Ctrl-C does, so it covers every wait and loses nothing."""
    if seconds is None:
        return
    if not 0 < seconds <= LONGEST_SECONDS:
        raise click.BadParameter(f"Give a number of seconds above 0, up to {LONGEST_SECONDS:,}.")

    def give_up(*_: object) -> None:
        raise TimedOut(f"Timed out after {seconds:g} s.")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    context.find_root().call_on_close(lambda: signal.setitimer(signal.ITIMER_REAL, 0))


timeout_option = click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    expose_value=False,
    callback=_set_alarm,
    help="Stop waiting this long after the start, and exit 3. Shared workers go on.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
detach_option = click.option("--detach", is_flag=True, help="Submit, print the id, and return.")
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the results to a .jsonl, .json, .csv, .xlsx or .parquet file.",
)
