"""The `otel-prune` command."""

import io
import sys
from typing import Annotated

import typer

from otel_prune.base.config import ConfigError
from otel_prune.base.extras import MissingExtraError
from otel_prune.telemetry.sink import version
from otel_prune.tools.cli.check import check
from otel_prune.tools.cli.dashboards import dashboards
from otel_prune.tools.cli.demo import demo
from otel_prune.tools.cli.probe import probe
from otel_prune.tools.cli.replay import replay
from otel_prune.tools.cli.watch import watch
from otel_prune.tools.terminal import plain

app = typer.Typer(
    help="Leave old tool output out of LLM requests, and see every decision in OpenTelemetry.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# Without a short help, the list of commands would cut each first sentence off.
app.command(short_help="See one scripted task pruned, with no key and no network.")(demo)
app.command(short_help="Show what pruning would have done to recorded runs.")(replay)
app.command(short_help="Check your endpoint's usage, caching and clearing.")(probe)
app.command(short_help="Print the settings in force and the installed hosts.")(check)
app.command(short_help="Write out the Grafana dashboards and Prometheus alerts.")(dashboards)
app.command(short_help="Show your workers' decisions and savings live.")(watch)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(version())
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None: ...


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some of the user's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ConfigError, MissingExtraError) as error:
        typer.echo(f"error: {plain(error)}", err=True)
        sys.exit(2)
