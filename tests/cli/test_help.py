from typer.testing import CliRunner

from otel_prune.tools.cli import app


def test_the_list_of_commands_cuts_no_summary_off():
    commands = CliRunner().invoke(app, ["--help"], terminal_width=80).output.partition("Commands:")[2]
    assert "replay" in commands
    assert "..." not in commands
