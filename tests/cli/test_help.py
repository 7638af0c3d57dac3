from pathlib import Path

from typer.testing import CliRunner

from otel_prune.tools.cli import app


def test_the_list_of_commands_cuts_no_summary_off():
    commands = CliRunner().invoke(app, ["--help"], terminal_width=80).output.partition("Commands:")[2]
    assert "replay" in commands
    assert "..." not in commands


def test_the_version_is_that_of_the_changelogs_first_release():
    printed = CliRunner().invoke(app, ["--version"]).output.strip()
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert changelog.partition("\n## ")[2].startswith(f"{printed}, ")
