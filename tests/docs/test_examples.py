"""Follows each page of the manual as a reader would, block by block, against one shared mill.

Every block is checked as reading.py says, and is then run unless `<!-- not run: why -->` or
`<!-- run by tests/FILE.py -->` stands above it.
A block whose first line is `# NAME.py` or `# NAME.yaml` is a file for later ones to use.
Of a shell block, the commands jobmill and curl are run, except for those that never end.

Each page is a team of its own, so none can lean on another. The pages' credentials and addresses
are never used: the mill has stand-ins under the same names.
"""

import io
import json
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from functools import cached_property

import pytest

from tests.docs import reading, standin
from tests.docs.pages import PAGES, ROOT, blocks_in
from tests.http.serving import TOKEN, Server
from tests.reports.standin import PROBLEMS
from tests.support.batch_api import BatchProvider
from tests.support.chat_room import ChatRoom
from tests.support.desks import Zendesk
from tests.support.mill import Mill
from tests.support.waiting import eventually

BLOCKS = {page: blocks_in(page) for page in PAGES}
SERVER = "http://127.0.0.1:8000"
NEVER_ENDING = {"serve", "worker", "--follow"}
NOT_CODE = {"text", "mermaid"}


def team_of(page):
    return "default" if page.stem == "operations" else page.stem.lower()


def exported(name, pages=PAGES):
    """The values that these pages give a variable."""
    text = "".join(block.text for page in pages for block in BLOCKS[page] if not block.is_excused)
    return list(dict.fromkeys(re.findall(rf"\b{name}='?([^\s']+)", text)))


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "examples", folder / "examples")
    for block in (block for blocks in BLOCKS.values() for block in blocks if block.file):
        with (folder / block.file).open("x", encoding="utf-8") as file:
            file.write(block.text)
    with (
        closing(Zendesk()) as desk,
        ChatRoom() as room,
        Mill(folder, provider=BatchProvider(), MODEL_NAME="gpt-5.4-mini") as mill,
    ):
        for n in range(24):
            problem = PROBLEMS[["late", "login"][n % 2]]
            desk.open(f"{problem[n % 3]}. Order {n}.", days_ago=n / 3)

        channels = [
            f"{team_of(page)}/{channel.partition('=')[0]}={room.url}"
            for page in PAGES
            for channel in exported("JOBMILL_CHANNELS", [page])
        ]
        mill.provider.reply = standin.reply
        mill.env |= desk.env | {
            "JOBMILL_PLUGINS": ",".join(exported("JOBMILL_PLUGINS")),
            "JOBMILL_SOURCES": ",".join(f"{team_of(page)}/{desk.address}" for page in PAGES),
            "JOBMILL_CHANNELS": " ".join(channels),
            "JOBMILL_TARGETS": "app.py:answer",
            "JOBMILL_PROVIDER_BATCH_POLL_SECONDS": 0.05,
        }
        tokens = ",".join(f"{team}/docs:admin:{TOKEN}{team}" for team in map(team_of, PAGES))
        worker = mill.start_worker(wait=False)
        with Server(mill, JOBMILL_API_TOKENS=tokens) as server:
            mill.await_worker(worker)
            mill.url = server.url
            yield mill
    # Other tests have plug-ins with the same names.
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


class Reader:
    def __init__(self, mill, page):
        self.mill, self.page, self.team = mill, page, team_of(page)
        self.client = mill.client(team=self.team)
        self.names = {"__name__": "example"}

    @cached_property
    def batch(self):
        done = self.mill.invoke("summarize", "examples/tickets.csv", "--json")
        return json.loads(done.stdout.splitlines()[0])["batch_id"]

    @cached_property
    def job(self):
        return self.client.run("earlier", "Refunds are slow.").wait().job_id

    @property
    def approval(self):
        return eventually(lambda: list(self.client.approvals()))[0].id

    def follow(self, block):
        reading.check_variables(block.text)
        if block.file:
            others = (other.text for other in BLOCKS[self.page] if other is not block)
            assert any(block.file.partition(".")[0] in text for text in others), "It is never used."
        match block.language:
            case "sh":
                self.run_script(block.text, block.is_excused)
            case "python":
                reading.check_python(block.text)
                if not block.is_excused:
                    exec(compile(self.filled_in(block.text), block.place, "exec"), self.names)
            case "json":
                reading.check_json(block.text)
            case "yaml":
                for script in [] if block.file else reading.scripts_in(block.text):
                    self.run_script(script, block.is_excused)
            case "toml":
                tomllib.loads(block.text)
            case language:
                assert language in NOT_CODE, f"Nothing checks the language {language!r}."
                assert not re.search(r"(?m)^(\$ |jobmill )", block.text), "Call this block sh."

    def run_script(self, script, is_excused):
        for words in reading.commands_in(script, self.mill.folder):
            reading.check_command(*words)
            if (
                is_excused
                or NEVER_ENDING.intersection(words)
                or words[0] not in ("jobmill", "curl")
            ):
                continue
            program, *words = map(self.filled_in, words)
            if program == "curl":
                self.curl(words)
            elif words[0] == "run" and "refunds" in words:
                self.mill.invoke(*words, "--detach")  # The reader approves in a second terminal.
            else:
                done = self.mill.invoke(*words, expect=None)
                # An eval may end in a verdict against the stand-in's answers.
                is_verdict = words[0] == "eval" and done.exit_code == 1
                assert done.exit_code == 0 or is_verdict, f"{words}\n{done.output}"

    def curl(self, words):
        assert any(word.startswith(self.mill.url) for word in words), words
        own = [
            "--noproxy",
            "*",
            "--fail-with-body",
            "--max-time",
            "90",
            "--oauth2-bearer",
            TOKEN + self.team,
        ]
        done = subprocess.run(["curl", *words, *own], cwd=self.mill.folder, capture_output=True)
        assert done.returncode == 0, (words, done.stdout, done.stderr)

    def filled_in(self, text):
        for address in re.findall(r"\w+://\S+", text):
            assert address.startswith((SERVER, Zendesk.address)), "It has no stand-in."
        text = text.replace(SERVER, self.mill.url)
        return re.sub(r"\$(BATCH|JOB|APPROVAL)\b", lambda it: getattr(self, it[1].lower()), text)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCKS[page]], ids=lambda it: it.name)
def test_a_reader_can_follow(page, manual, monkeypatch):
    for name, value in (manual.env | {"JOBMILL_TEAM": team_of(page)}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(manual.folder)
    monkeypatch.syspath_prepend(manual.folder)
    monkeypatch.setattr(sys, "stdin", io.StringIO("Where is my parcel?\n"))
    reader = Reader(manual, page)

    for block in BLOCKS[page]:
        try:
            reader.follow(block)
        except Exception as error:
            error.add_note(f"In the block at {block.place}")
            raise

    for schedule in reader.client.schedules():
        reader.client.delete_schedule(schedule.name)
