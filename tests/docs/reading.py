"""What can be checked of a block without running it."""

import ast
import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import tomllib
from importlib import import_module
from importlib.util import find_spec

import click
import yaml
from pydantic import BaseModel

import jobmill
from jobmill.cli import main
from jobmill.settings import Settings
from tests.docs.pages import ROOT

PROGRAMS = {
    *("cat", "celery", "cp", "curl", "docker", "kubectl", "make", "openssl", "pip", "pytest"),
    *("head", "jobmill", "python", "python3", "redis-cli", "redis-server"),
}
# With no PATH, bash finds no program. It then only says what it would have started.
_TRACING = r"""
set -ae
.() { :; }
command_not_found_handle() { printf '%s\0' "$@" $'\1' >> "$_trace"; }
"""


def commands_in(script, folder):
    """The words of each command, as bash expands them. A variable that isn't set stays a name."""
    script = re.sub(r"(?m)(^|[&|;(] *)[\w.~/-]*/", r"\1", script)  # Or bash would find them.
    trace = folder / ".trace"
    trace.write_text("")
    unset = {name: f"${name}" for name in re.findall(r"\$\{?([A-Z]\w*)", script)}
    env = unset | {"PATH": os.devnull, "_trace": trace}
    bash = [shutil.which("bash"), "--norc", "-c", _TRACING + script]
    subprocess.run(bash, env=env, cwd=folder, stdin=subprocess.DEVNULL, check=True)
    return [words.split("\0") for words in trace.read_text().split("\0\1\0")[:-1]]


def check_variables(text):
    known = set(map(Settings.variable, Settings.model_fields))
    assert set(re.findall(r"\b(JOBMILL_\w+)=", text)) <= known


def check_command(program, *words):
    assert program in PROGRAMS, f"Nothing checks the program {program}."
    line = " ".join(words)
    if program == "jobmill":
        _parse(main, words)
    elif program == "make":
        for target in (word for word in words if "=" not in word):
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        for extras in re.findall(r"\[(.*?)\]", line):
            assert set(extras.split(",")) <= set(project["optional-dependencies"])
    elif program == "docker" and (inside := {"cli", "jobmill"}.intersection(words[2:])):
        _parse(main, words[words.index(inside.pop()) + 1 :])
    elif program.startswith("python") and words[0] == "-m":
        assert find_spec(words[1]), words[1]
    for path in re.findall(r"(?<![\w/])(?:examples|deploy)/[\w./-]+", line):
        assert (ROOT / path).exists(), path


def _parse(command, words, parent=None):
    """Options and their number, but not their values, which may name files that aren't there."""
    context = click.Context(command, parent, **command.context_settings)
    options, rest, _ = command.make_parser(context).parse_args(list(words))
    if isinstance(command, click.Group) and rest:
        inner = command.get_command(context, rest[0])
        assert inner, f"There is no command {rest[0]}."
        _parse(inner, rest[1:], context)
    elif command.name == "add":  # A schedule holds a command.
        _parse(main, [options["command"], *options["words"]])
    else:
        assert not rest, rest


def flags_of(command=main):
    context = click.Context(command, **main.context_settings)  # A command keeps its first -h.
    names = command.list_commands(context) if isinstance(command, click.Group) else []
    own = {flag for it in command.get_params(context) for flag in it.opts + it.secondary_opts}
    return own.union(*(flags_of(command.get_command(context, name)) for name in names))


def check_python(source):
    """Its imports, its names from jobmill and its calls of a `client` must all be real."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module, names) if module.startswith("jobmill"):
                for name in names:
                    getattr(import_module(module), name.name)
            case ast.Attribute(ast.Name("jobmill"), name):
                getattr(jobmill, name)
            case ast.Call(ast.Attribute(ast.Name("client"), name), arguments, keywords):
                signature = inspect.signature(getattr(jobmill.Client, name))
                signature.bind_partial(None, *arguments, **{k.arg: k for k in keywords if k.arg})


def check_json(text):
    """It shows a request or a result, so one of jobmill's models must have all of its keys."""
    for package in ("jobmill.schemas", "jobmill.producers", "jobmill.kinds"):
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    keys, models = set(json.loads(text)), [BaseModel]
    for model in models:
        models += model.__subclasses__()
    fields = (
        {field.serialization_alias or name for name, field in model.model_fields.items()}
        for model in models
        if model.__module__.startswith("jobmill.")
    )
    assert any(keys <= names for names in fields), keys


def scripts_in(document):
    """Those of a workflow's steps that call jobmill. Any other YAML must be a file that is used."""
    steps = [step for job in yaml.safe_load(document)["jobs"].values() for step in job["steps"]]
    return [step["run"] for step in steps if step.get("run", "").startswith("jobmill ")]
