import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import typer
from typer.testing import CliRunner, Result

from otel_prune.tools.cli.replay import replay as replay_command

Replay = Callable[..., Result]
ReplayJson = Callable[..., Any]


def words(text: str) -> str:
    return " ".join(text.split())


@pytest.fixture(autouse=True)
def default_settings(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    for name in list(os.environ):
        if name.startswith("OTEL_PRUNE_") or name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def threshold(default_settings: None, monkeypatch: pytest.MonkeyPatch) -> None:
    """For a test that needs fires at known calls."""
    monkeypatch.setenv("OTEL_PRUNE_POLICY", "threshold")


@pytest.fixture
def replay() -> Replay:
    """Runs the command in this process. An exception that escapes it fails the test."""
    app = typer.Typer()
    app.command()(replay_command)

    def run(*arguments: object, stdin: bytes | str | None = None) -> Result:
        return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)

    return run


@pytest.fixture
def replay_json(replay: Replay) -> ReplayJson:
    def run(*arguments: object, stdin: bytes | str | None = None, exit_code: int = 0) -> Any:
        result = replay("--json", *arguments, stdin=stdin)
        assert result.exit_code == exit_code, result.stderr
        return json.loads(result.stdout)

    return run
