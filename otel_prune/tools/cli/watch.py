"""`otel-prune watch`."""

import errno
from typing import Annotated

import typer

from otel_prune.base.extras import require
from otel_prune.telemetry.export import WATCH_HOST, WATCH_PORT
from otel_prune.tools.impact import DEFAULT_MARGIN


def watch(
    port: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=65535, help=f"Listen on {WATCH_HOST}:N. 0 picks a port."),
    ] = WATCH_PORT,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Show only this agent. May be given more than once."),
    ] = None,
    margin: Annotated[
        float,
        typer.Option(
            metavar="N",
            help='The harm that a holdout may call "no worse than": N points of score, N% of cost or calls.',
        ),
    ] = DEFAULT_MARGIN,
) -> None:
    """Show your workers' decisions, savings and holdout live, with no Docker and no Grafana.

    In a worker, call otel_prune.export_telemetry(), or point its own OTLP/HTTP exporter here.
    Ctrl-C or SIGTERM ends it with a plain summary. When piped, it prints one every 10 seconds too.

    It takes protobuf or JSON, cumulative or delta metrics, and up to 8 MiB a request. Cumulative totals
    start when the worker did. Sampling thins the decisions shown, but not the figures. Context and overhead
    need the default histogram buckets. It holds 200 decisions, 500 combinations of mode, agent, provider
    and model, 5,000 tools, and 100,000 each of series and task names.

    For another port, give the worker OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_METRIC_EXPORT_INTERVAL=1000.
    """
    if not 0 <= margin <= 100:
        raise typer.BadParameter("must be from 0 to 100, such as 5 for five points", param_hint="--margin")
    require("opentelemetry.exporter.otlp.proto.http", "otlp")
    from otel_prune.tools.watch.receiver import Receiver
    from otel_prune.tools.watch.run import run
    from otel_prune.tools.watch.tally import Tally

    try:
        receiver = Receiver(port, Tally(agent or (), margin))
    except OSError as error:
        in_use = "the port is in use, perhaps by a collector or another watch"
        cause = in_use if error.errno == errno.EADDRINUSE else error.strerror
        typer.echo(f"error: cannot listen on {WATCH_HOST}:{port}: {cause}. Choose another --port.", err=True)
        raise typer.Exit(1) from None
    with receiver:
        run(receiver)
