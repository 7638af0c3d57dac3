"""The demo from start to end."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import typer
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource

from otel_prune import Pruner
from otel_prune.base.extras import require
from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools.demo import holdout, tickets
from otel_prune.tools.demo.figures import measure
from otel_prune.tools.demo.otlp import Collector
from otel_prune.tools.demo.problem import DemoError
from otel_prune.tools.demo.prometheus import ScrapeEndpoint
from otel_prune.tools.demo.report import report
from otel_prune.tools.demo.task import long_task, work
from otel_prune.tools.demo.traffic import AGENTS, traffic
from otel_prune.tools.demo.workspace import Workspace
from otel_prune.tools.signals import stop_signals
from otel_prune.tools.terminal import plain

_SERVICE = "otel-prune-demo"
_PAUSE_SECONDS = 0.5  # between two calls of one agent


def run(
    *, otlp: str | None, prometheus_port: int | None, keep_going: bool, every_call: bool, is_holdout: bool
) -> None:
    require("openai", "openai")
    with ExitStack() as stack:
        collector = None if otlp is None else stack.enter_context(closing(Collector(otlp)))
        endpoint = (
            None if prometheus_port is None else stack.enter_context(closing(ScrapeEndpoint(prometheus_port)))
        )
        is_stopped = stack.enter_context(stop_signals()) if keep_going or endpoint else None
        # The second detector lets OTEL_SERVICE_NAME win over our name.
        resource = Resource.create({SERVICE_NAME: _SERVICE}).merge(OTELResourceDetector().detect())
        recorder, workspace = Recorder(resource, [endpoint.reader] if endpoint else []), Workspace()

        if is_holdout:
            holdout.show_holdout(workspace, recorder)
        elif not _show_long_task(workspace, recorder, every_call):
            if collector or endpoint:
                _say("There is nothing to export or serve.")
            return

        if is_stopped:
            _announce(collector, endpoint)
            _keep_going(workspace, recorder, collector, is_stopped)
        if collector:
            if problem := collector.send(recorder.take_spans(), recorder.metrics()):
                raise DemoError(problem)
            _say(f"Sent spans and metrics to {collector.address}.")


def _show_long_task(workspace: Workspace, recorder: Recorder, every_call: bool) -> bool:
    """Do the long task and print its figures. Returns False if pruning is off."""
    pruner = Pruner(tracer_provider=recorder.tracer_provider, meter_provider=recorder.meter_provider)
    calls = work(long_task(workspace), workspace, pruner, recorder.tracer_provider.get_tracer(__package__))
    figures = measure(calls, recorder)
    typer.echo(report(figures, workspace.subject, every_call))
    return bool(figures.calls)


def _announce(collector: Collector | None, endpoint: ScrapeEndpoint | None) -> None:
    _say("")
    _say("These scripted agents keep working until Ctrl-C:")
    for name, model, story, *_ in (*AGENTS, (tickets.AGENT, tickets.MODEL, tickets.STORY)):
        _say(f"  {name:<12}{model:<14}{story}")
    if collector:
        _say(f"Exporting to {collector.address} every {collector.interval:g} s.")
    if endpoint:
        _say(f"Serving metrics at {endpoint.url}")


def _keep_going(
    workspace: Workspace, recorder: Recorder, collector: Collector | None, is_stopped: Callable[[], bool]
) -> None:
    due, last_problem = 0.0, None
    with closing(traffic(workspace, recorder, first_ticket=holdout.TASKS + 1)) as rounds:
        while not is_stopped():
            next(rounds)
            if not collector:
                recorder.take_spans()  # nobody will read them
            elif time.monotonic() >= due:
                # A collector may start after us, or restart. Metrics are cumulative, so they catch up.
                problem = collector.send(recorder.take_spans(), recorder.metrics())
                if problem != last_problem:
                    _say(
                        f"warning: {problem}. Still trying." if problem else "The collector is receiving now."
                    )
                due, last_problem = time.monotonic() + collector.interval, problem
            time.sleep(_PAUSE_SECONDS)


def _say(message: str) -> None:
    typer.echo(plain(message), err=True)
