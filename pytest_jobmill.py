"""jobmill's pytest fixtures. docs/kinds.md describes them.

pytest loads this wherever jobmill is installed. So it stands outside the package, and imports
nothing of it until a test asks for a fixture.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import pytest


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("jobmill").addoption(
        "--jobmill-record",
        action="store_true",
        help="Tests that use jobmill_recorded ask the real model, and record its replies anew.",
    )


@pytest.fixture
def jobmill_harness() -> Iterator[Any]:
    """A `jobmill.testing.Harness` whose model gives the replies that the test scripts."""
    from jobmill.testing import Harness

    with Harness() as harness:
        yield harness


@pytest.fixture
def jobmill_recorded(request: Any) -> Iterator[Any]:
    """A `jobmill.testing.Harness` whose model gives the replies recorded for this test."""
    from jobmill.testing import Harness

    name = request.node.nodeid.partition("::")[2]
    if not re.fullmatch(r"[a-z0-9_]{1,100}", name):  # No two may share a file, on any disk.
        mark = hashlib.sha256(name.encode()).hexdigest()[:8]
        name = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:100].strip("-") + f"-{mark}"
    path = request.path.parent / "recordings" / request.path.stem / f"{name}.json"
    with Harness(path, record=request.config.getoption("jobmill_record")) as harness:
        yield harness
