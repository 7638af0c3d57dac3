"""`otel-prune demo`."""

from typing import Annotated

import typer

from otel_prune.tools.terminal import plain


def demo(
    otlp: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Export spans and metrics over OTLP/HTTP, such as to http://localhost:4318."
        ),
    ] = None,
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="With --otlp: keep varied traffic going until stopped."),
    ] = False,
    prometheus_port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help="Serve metrics on 127.0.0.1:N and keep varied traffic going until stopped. 0 picks a port.",
        ),
    ] = None,
    every_call: Annotated[bool, typer.Option("--all", help="Print every call of the task.")] = False,
    holdout: Annotated[
        bool,
        typer.Option("--holdout", help="Instead, do many short tasks, leave half unpruned, and compare."),
    ] = False,
) -> None:
    """Watch a real openai client being pruned through one long task, with no key and no network.

    The model is scripted. The client, the files that its tools read and the telemetry are real.
    OTEL_PRUNE_* variables apply.
    """
    if keep_going and otlp is None and prometheus_port is None:
        raise typer.BadParameter(
            "the traffic needs somewhere to go: add --otlp URL", param_hint="--keep-going"
        )
    if holdout and every_call:
        raise typer.BadParameter("--holdout prints no single calls, so leave one out", param_hint="--all")

    from otel_prune.tools.demo.problem import DemoError
    from otel_prune.tools.demo.run import run

    try:
        run(
            otlp=otlp,
            prometheus_port=prometheus_port,
            keep_going=keep_going,
            every_call=every_call,
            is_holdout=holdout,
        )
    except DemoError as error:
        typer.echo(f"error: {plain(error)}", err=True)
        raise typer.Exit(1) from None
