"""The command from start to end."""

import sys
import threading
import time
from collections.abc import Callable

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from otel_prune.telemetry.export import WATCH_METRIC_MILLIS, WATCH_PORT
from otel_prune.tools.signals import stop_signals
from otel_prune.tools.watch import screen
from otel_prune.tools.watch.receiver import Receiver

_FRAME_SECONDS = 0.25
_PIPED_SECONDS = 10
_PIPED_WIDTH = 400  # names are worth more whole than cut


def run(receiver: Receiver) -> None:
    console = Console()
    with stop_signals() as is_stopped:
        threading.Thread(target=receiver.serve_forever, args=(_FRAME_SECONDS,), daemon=True).start()
        try:
            if sys.stdout.isatty() and not console.is_dumb_terminal:
                _show_live(receiver, console, is_stopped)
            else:
                _print_summaries(receiver, is_stopped)
        finally:
            receiver.shutdown()


def _show_live(receiver: Receiver, console: Console, is_stopped: Callable[[], bool]) -> None:
    top = Text(f"otel-prune watch on {receiver.url}. Ctrl-C ends it.", "dim")
    drawn = None
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while not is_stopped():
            seen, size = receiver.tally.seen(), console.size
            if (seen, size) != drawn:
                lines = screen.live(seen, top, _advice(receiver), size.width, size.height)
                live.update(Text("\n", no_wrap=True, overflow="crop").join(lines), refresh=True)
                drawn = (seen, size)
            time.sleep(_FRAME_SECONDS)
    typer.echo(screen.summary(receiver.tally.seen(), console.width))


def _print_summaries(receiver: Receiver, is_stopped: Callable[[], bool]) -> None:
    """Print a summary now and then, since Ctrl-C also ends the program that reads the pipe."""
    typer.echo("\n".join([f"Listening on {receiver.url}", *_advice(receiver)]), err=True)
    printed, due = "", time.monotonic() + _PIPED_SECONDS
    while True:
        is_last = is_stopped()
        if is_last or time.monotonic() >= due:
            if (summary := screen.summary(receiver.tally.seen(), _PIPED_WIDTH)) != printed:
                typer.echo(f"\n---\n{summary}" if printed else summary)
            printed, due = summary, time.monotonic() + _PIPED_SECONDS
        if is_last:
            return
        time.sleep(_FRAME_SECONDS)


def _advice(receiver: Receiver) -> list[str]:
    lines = ["In a worker that has a Pruner, add:", "  import otel_prune; otel_prune.export_telemetry()"]
    if receiver.port != WATCH_PORT:
        lines += (
            "and set:",
            f"  OTEL_EXPORTER_OTLP_ENDPOINT={receiver.url}",
            f"  OTEL_METRIC_EXPORT_INTERVAL={WATCH_METRIC_MILLIS}",
        )
    return [*lines, "Or try scripted traffic:", f"  otel-prune demo --otlp {receiver.url} --keep-going"]
