import re

import click
import pytest

from tests.docs import reading
from tests.docs.pages import PAGES

WITH_OTHER_PROGRAMS = {
    "performance",
    "report-method",
    "guarantees",
    "operations",
    "dashboard",
    "kinds",
}


def test_the_flags_in_the_prose_exist():
    known = reading.flags_of()

    assert [
        f"{page.name}: {flag}"
        for page in PAGES
        if page.stem not in WITH_OTHER_PROGRAMS
        for span in re.findall(r"`((?:jobmill |--)[^`\n]*)`", page.read_text())
        for flag in re.findall(r"--[a-z][a-z-]*", span)
        if flag not in known
    ] == []


@pytest.mark.parametrize(
    "script",
    [
        "jobmill summarise a.csv",
        "jobmill topics rename --to x",
        "A=1 jobmill schedule add x --cron '0 * * * *' \\\n -- report a.csv --serie s",
        "docker compose run --rm cli summarize a.csv --output b.csv",
        "make demo && /bin/rm a.csv",
        "make demonstration",
        "pip install '.[reports]'",
        "python -m benchmarks.absent",
        "jobmill summarize examples/absent.csv",
    ],
)
def test_a_wrong_command_is_caught_without_running(script, tmp_path):
    commands = reading.commands_in(script, tmp_path)

    with pytest.raises((AssertionError, click.UsageError)):
        for words in commands:
            reading.check_command(*words)


@pytest.mark.parametrize(
    "source",
    ["from jobmill import Clint", "def f():\n jobmill.Clint()", "client.summarize('a', lang='ko')"],
)
def test_a_wrong_name_is_caught_without_running(source):
    with pytest.raises((AttributeError, TypeError)):
        reading.check_python(source)
