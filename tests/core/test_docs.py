import re
import sys
from pathlib import Path

import pytest

from jobmill.settings import Settings
from scripts import reference
from tests.support.mill import finish

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "source", blocks("README.md", "python") + blocks("docs/python.md", "python"), ids=len
)
def test_python_examples_run(running, source):
    done = finish(running.start("-c", source, command=[sys.executable]))

    assert "The customer has a problem." in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in reference.files().items() if path.read_text() != text]

    assert stale == [], "Run `make docs`."


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()

    assert [f for f in Settings.model_fields if f"`{Settings.variable(f)}`" not in page] == []
