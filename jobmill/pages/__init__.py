"""What every page shares: one frame, one way to draw in a browser, and one catalog of words.

English is written where it is used, in a call of `t`, and is the key of its Korean in ko.json.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

LANGUAGES = {"English": "en", "Korean": "ko"}


def translated(language: str, english: str, /, **values: object) -> str:
    """`language` is a code. A whole number gets its thousands marked."""
    shown = {name: f"{v:,}" if isinstance(v, int) else v for name, v in values.items()}
    return catalog(language).get(english, english).format(**shown)


def document(
    package: str, language: str = "en", scripts: Sequence[str] = (), **values: Any
) -> bytes:
    """A kind's page/report.html, with its styles and `scripts`, as one file that loads nothing."""
    # The scripts are modules, which a server hands out as they are. Here they become one.
    modules = [files(__package__) / name for name in ("dom.js", "words.js") if scripts]
    modules += [files(package) / "page" / name for name in scripts]
    lines = (line for module in modules for line in module.read_text("utf-8").split("\n"))
    script = "\n".join(line for line in lines if not line.startswith("import "))
    page = (
        _templates(package)
        .get_template("report.html")
        .render(
            language=language,
            t=partial(translated, language),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **values,
        )
    )
    return page.encode(errors="replace")


def macros(package: str, name: str, language: str, **values: Any) -> Any:
    """Those of a template in a kind's page/, as the attributes of one object."""
    template = _templates(package).get_template(name)
    return template.make_module(values | {"t": partial(translated, language)})


@cache
def _templates(package: str) -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader([str(files(package) / "page"), str(files(__package__))]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    return environment


@cache
def catalog(language: str) -> dict[str, str]:
    return {} if language == "en" else json.loads((files(__package__) / "ko.json").read_bytes())
