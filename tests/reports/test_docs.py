import shlex
import shutil

from click.testing import CliRunner

from jobmill.cli import main
from tests.core.test_docs import ROOT, blocks


def test_the_tutorial_and_the_examples_run(running, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", running.folder / "examples", dirs_exist_ok=True)
    monkeypatch.chdir(running.folder)
    monkeypatch.setenv("JOBMILL_REDIS_URL", running.redis.url)
    monkeypatch.setenv("MODEL_NAME", "gpt-5.4-mini")
    scripts = blocks("docs/tutorial.md", "sh")[:-1]  # The last needs a help desk.
    lines = (
        "".join(scripts)
        .replace("\\\n", "")
        .replace("$SLACK_URL", "json://127.0.0.1:1")
        .splitlines()
    )
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("jobmill ")]

    for command in commands:
        done = CliRunner().invoke(main, command)
        assert done.exit_code == 0, (command, done.output)
    for schedule in running.client().schedules():
        running.client().delete_schedule(schedule.name)
    exec(blocks("docs/reports.md", "python")[0], {})

    assert "Slow refunds" in (running.folder / "report.html").read_text()
    assert len(capsys.readouterr().out.splitlines()) > 3
