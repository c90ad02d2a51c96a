"""The manual's pages, and the fenced blocks in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"(?P<excuse><!-- (?:not run:|run by) .+ -->\n+)?^(?P<indent> *)```(?P<language>.*)\n"
    r"(?P<text>(?s:.*?))^(?P=indent)```",
    re.MULTILINE,
)


@dataclass
class Block:
    place: str
    language: str
    text: str
    is_excused: bool

    @property
    def file(self):
        """The name under which the reader is to save it, which its first line gives."""
        found = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return found and found[1]


def blocks_in(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search("```|~~~", _BLOCK.sub("", text)), f"{page.name} has a stray fence."
    return [
        Block(
            f"{page.name}:{text.count(chr(10), 0, found.start('language')) + 1}",
            found["language"],
            re.sub(f"(?m)^{found['indent']}", "", found["text"]),
            bool(found["excuse"]),
        )
        for found in _BLOCK.finditer(text)
    ]


def blocks(page, language):
    return [block.text for block in blocks_in(ROOT / page) if block.language == language]
