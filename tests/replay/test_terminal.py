"""What the command prints, and how it ends."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from otel_prune import ConfigError
from otel_prune.base.advice import LOSSES
from tests.replay.conftest import Replay, words
from tests.replay.runs import saved_run
from tests.replay.samples import BINDING_MODEL, as_lines, chat_run, claude_run, save


def run_as_process(*arguments: str, **options: Any) -> subprocess.CompletedProcess[bytes]:
    command = [sys.executable, "-c", "from otel_prune.tools.cli import main; main()", "replay", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, timeout=60, **options)


def test_the_table_has_each_conversation_the_total_and_the_caveats(replay: Replay, threshold) -> None:
    output = replay(saved_run("a", 12), saved_run("b", 2)).stdout
    rows = [
        "Calls Fires Peak context Input tokens Input cost Change",
        "a.jsonl",
        "main 12 4 34.2k → 13.?k 211k → 11?k $0.16 → $0.?? *%",
        "claude-sonnet-4-5; skips: 4 no_candidates, 4 below_min_savings",
        "b.jsonl",
        "main 2 0 4.0k → 4.0k 5.0k → 5.0k $0.012 → $0.012 0%",
        "claude-sonnet-4-5; skips: 2 no_candidates",
        "Total 14 4 34.2k → 13.?k 216k → 12?k $0.17 → $0.?? *%",
        "2 conversations; skips: 6 no_candidates, 4 below_min_savings",
    ]
    pytest.LineMatcher(list(map(words, output.splitlines()))).fnmatch_lines(rows, consecutive=True)
    assert "Cost is modelled" in words(output)
    assert "cannot show the effect on task success" in words(output)


@pytest.mark.parametrize("run", [claude_run(40, model=BINDING_MODEL), claude_run(2), [chat_run(40)]])
def test_the_output_fits_80_columns(replay: Replay, run: list[object]) -> None:
    output = replay("--sweep", stdin=as_lines(run)).stdout
    assert max(map(len, output.splitlines())) <= 80


def test_a_loss_is_called_a_loss_with_the_tables_advice(replay: Replay, threshold) -> None:
    output = words(replay(stdin=as_lines(claude_run(6))).stdout)
    assert "but raised input cost by" in output
    assert LOSSES["shadow"].do in output


def test_estimates_are_labelled(replay: Replay) -> None:
    output = words(replay(stdin=json.dumps(chat_run(12))).stdout)
    assert "main ~12" in output
    assert "12 calls estimated from size" in output


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such file name")
def test_names_are_never_markup_or_escape_sequences(replay: Replay) -> None:
    name = "[bold]:smile:\x1b[2J\n\u202e"
    result = replay(save(Path(name), claude_run(2, model=name + "\ud800")), f"missing{name}")
    shown = r"[bold]:smile:\x1b[2J\n\u202e"
    assert (result.stdout.count(shown), result.stderr.count(shown)) == (2, 1)
    assert "\x1b" not in result.stdout + result.stderr


def test_a_progress_bar_is_drawn_on_a_terminal_only(replay: Replay, monkeypatch: pytest.MonkeyPatch) -> None:
    run = save(Path("run.jsonl"), claude_run(2))
    assert replay(run).stderr == ""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Replaying" in replay(run).stderr


def test_a_reader_that_left_early_causes_no_complaint() -> None:
    reader, writer = os.pipe()
    os.close(reader)
    finished = run_as_process(str(save(Path("run.jsonl"), claude_run(2))), stdout=writer)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (0, b"")


def test_a_console_that_is_not_unicode_gets_what_it_can_show() -> None:
    run = as_lines(claude_run(2, model="模型")).encode()
    finished = run_as_process(
        input=run, stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert (finished.returncode, finished.stderr) == (0, b"")
    assert rb"\u6a21\u578b" in finished.stdout


def test_a_bad_manifest_stops_the_command_before_any_replay(replay: Replay) -> None:
    Path("agent.toml").write_text("[compaction]\nprune_protected_turns = 3\n")
    with pytest.raises(ConfigError, match=r"agent\.toml"):
        replay("--manifest", "agent.toml", "missing.jsonl")
