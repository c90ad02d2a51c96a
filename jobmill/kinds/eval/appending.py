"""Adding cases to the end of a suite's file, with its comments and its layout left as they are."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from jobmill.errors import InputError
from jobmill.files.output import atomic_write
from jobmill.kinds.eval.records import LIST_KEYS


def add_cases(path: Path, cases: Sequence[dict[str, Any]]) -> int:
    """Returns how many were new. A case is known by the job that it is a copy of."""
    if (suffix := path.suffix.lower()) not in (".jsonl", ".yaml", ".yml"):
        raise InputError(f"Cases can be added to a .jsonl or .yaml file, and {path} is neither.")
    try:
        text = path.read_bytes().decode() if path.exists() else ""
    except UnicodeError:
        raise InputError(f"{path} isn't UTF-8, as the new cases are. Save it as that.") from None
    words = set(text.replace('"', " ").replace("'", " ").split())
    if not (new := [case for case in cases if case["copy_of"] not in words]):
        return 0
    if suffix == ".jsonl":
        lines = "".join(json.dumps(case, ensure_ascii=False) + "\n" for case in new)
    else:
        lines = yaml.safe_dump(new, allow_unicode=True, sort_keys=False)
        lines = textwrap.indent(lines, " " * _indent_of_cases(path, text))
    lines = "\n" * (text[-1:] not in "\n") + lines
    with atomic_write(path) as file:
        file.write((text + lines.replace("\n", "\r\n" if "\r\n" in text else "\n")).encode())
    return len(new)


def _indent_of_cases(path: Path, text: str) -> int:
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} isn't one document of YAML. Correct it.") from None
    if node is None:
        return 0
    if isinstance(node, yaml.MappingNode) and node.value and node.value[-1][0].value in LIST_KEYS:
        node = node.value[-1][1]
    is_list = isinstance(node, yaml.SequenceNode) and not node.flow_style
    if not is_list or text[node.end_mark.index :].strip():
        raise InputError(f"{path} doesn't end with its cases, each after a `-`. Move them last.")
    return int(node.start_mark.column)
