import re

import pytest

from tests.docs.pages import PAGES, ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, anchor):
    return page.exists() and (not anchor or anchor in anchors(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose)

    assert [
        f"{path}#{anchor}"
        for path, anchor in links
        if not leads_somewhere(page.parent / path if path else page, anchor)
    ] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES

    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text()] == []


def test_messages_and_comments_name_pages_that_exist():
    patterns = ["jobmill/**/*.py", "jobmill/**/*.js", "examples/*.py", "deploy/**/*.y*ml"]
    patterns += ["benchmarks/*.py", "scripts/*.py", "*.py", "*.yml", ".env.example"]

    assert [
        f"{file.relative_to(ROOT)}: {path}"
        for pattern in patterns
        for file in ROOT.glob(pattern)
        for path, anchor in re.findall(r"(?<!/)(docs/[\w-]+\.md)#?([\w-]*)", file.read_text())
        if not leads_somewhere(ROOT / path, anchor)
    ] == []
