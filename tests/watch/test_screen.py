"""The live screen, and the command around it."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from rich.text import Text
from typer.testing import CliRunner

from otel_prune.base.extras import MissingExtraError
from otel_prune.tools.cli import app
from otel_prune.tools.watch import screen
from otel_prune.tools.watch.columns import dollars, percent, short
from tests.telemetry.reports import FIRE, OUTCOME, PARTS, UNUSED
from tests.watch.watching import Worker, json_spans

HOSTILE = "\x1b]0;x\x07[red]\u202e\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends signals")


def report_as(port, *agents, **fields):
    worker = Worker()
    for agent in agents:
        worker.report(replace(OUTCOME, evaluation=replace(FIRE, agent=agent, **fields)))
    worker.send(port)


def live(watch, width, height):
    return screen.live(watch.tally.seen(), Text("top"), ["advice"], width, height)


@contextmanager
def running(stdout, before=""):
    command = [
        sys.executable,
        "-c",
        f"{before}from otel_prune.tools.cli import main; main()",
        "watch",
        "--port",
        "0",
    ]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "24", "FORCE_COLOR": "1"}
    with subprocess.Popen(command, env=env, text=True, stdout=stdout, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("width", "height"), [(80, 24), (120, 24), (120, 60)])
def test_a_crowded_screen_fits_and_keeps_every_part(watch, width, height):
    for mode in ("active", "holdout"):
        report_as(watch.port, *(f"{'支援-' * 20}{number}" for number in range(12)), mode=mode)
    lines = live(watch, width, height)
    text = "\n".join(line.plain for line in lines)
    assert (len(lines), max(line.cell_len for line in lines) <= width) == (height, True)
    for part in ("Active: what pruning did", "not enough data yet", "Latest decisions"):
        assert part in text
    assert ("more rows" in text) == (height == 24)
    assert "-11 " in text.partition("Latest decisions")[2].splitlines()[2]  # the newest, with its name's end
    assert "more rows" not in watch.summary(width)


def test_the_prompts_tables_give_way_to_the_decisions_at_every_height(watch):
    Worker().report(replace(OUTCOME, prompt_parts=PARTS, unused_tools=UNUSED)).send(watch.port)
    for height in range(18, 32):
        text = "\n".join(line.plain for line in live(watch, 80, height))
        assert text.splitlines()[-1].endswith("9,000")
        assert ("by part" in text, "never called" in text) == (" 40% " in text, "deploy" in text)
        assert ("deploy" in text) != ("taller window" in text)


def test_a_tiny_window_and_an_empty_one_are_no_error(watch):
    assert "advice" in [line.plain for line in live(watch, 80, 24)]
    report_as(watch.port, "coder")
    assert len(live(watch, 1, 1)) == 1


def test_every_name_from_a_worker_stays_text(watch):
    report_as(watch.port, HOSTILE, "other", model=HOSTILE)
    watch.post_json("/v1/traces", json_spans({"reason": HOSTILE, "mode": HOSTILE, "omitted_tokens": HOSTILE}))
    lines = [*watch.summary().split("\n"), *(line.plain for line in live(watch, 200, 50))]
    assert all(line.isprintable() for line in lines)
    assert r"\x1b]0;x\x07[red]\u202e\n" in watch.summary()


def test_numbers_are_short_and_keep_their_sign():
    numbers = (0, 999.4, 999.6, 9949, 9951, -124_000, 2.5e6)
    assert list(map(short, numbers)) == ["0", "999", "1.0k", "9.9k", "10k", "-124k", "2.5M"]
    assert list(map(percent, (None, 0, 0.004, -0.16))) == ["-", "0%", "0.4%", "-16%"]
    assert list(map(dollars, (-0.09, 12_345))) == ["-$0.09", "$12k"]


@posix_only
def test_piped_it_prints_plain_summaries_when_there_is_news_and_on_sigterm():
    with running(
        subprocess.PIPE, "import otel_prune.tools.watch.run as r; r._PIPED_SECONDS = 0; "
    ) as process:
        port = int(process.stderr.readline().rpartition(":")[2])
        assert process.stdout.readline() == "No telemetry has arrived.\n"
        report_as(port, "first")
        assert any("first" in line for line in process.stdout)
        report_as(port, "second")
        process.send_signal(signal.SIGTERM)
        output = process.stdout.read()
        assert process.wait(60) == 0
    assert "\x1b" not in output
    assert "second 1 100% 43% $0.04 43%" in " ".join(output.split("---")[-1].split())


@posix_only
def test_in_a_terminal_it_is_live_and_ctrl_c_leaves_a_plain_summary():
    ours, theirs = os.openpty()
    with running(theirs) as process, os.fdopen(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        shown = bytearray()

        def wait_for(text):
            while text not in shown:
                shown.extend(terminal.read(4096))

        wait_for(b"Ctrl-C")
        report_as(int(shown.split(b"127.0.0.1:")[1].split(b".")[0]), HOSTILE)
        wait_for(b"Active: what pruning did")
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # how Linux ends a terminal's output
            while more := terminal.read(4096):
                shown.extend(more)
        assert (process.wait(60), process.stderr.read()) == (0, "")
    during, _, after = shown.rpartition(b"\x1b[?1049l")  # leaves the alternate screen
    assert b"\x1b]0;" not in during
    assert b"[red]" in during
    assert b"Active: what pruning did" in after
    assert b"\x1b" not in after


@pytest.mark.parametrize("margin", ["-1", "101", "nan"])
def test_a_margin_that_cannot_be_meant_is_an_error(margin):
    result = CliRunner().invoke(app, ["watch", "--port", "0", "--margin", margin])
    assert (result.exit_code, "0 to 100" in result.stderr) == (2, True)


def test_a_port_in_use_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        result = CliRunner().invoke(app, ["watch", "--port", str(port)])
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"127.0.0.1:{port}: the port is in use" in result.stderr


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http", None)
    with pytest.raises(MissingExtraError, match="opentelemetry-exporter-otlp-proto-http"):
        CliRunner().invoke(app, ["watch", "--port", "0"], catch_exceptions=False)
