"""`export_telemetry`. The default port is moved to one of the test's own, so nothing goes to a stranger."""

import inspect
import logging
import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.trace import TracerProvider

from otel_prune import ConfigError, OpenTelemetryObserver, export_telemetry
from otel_prune.base.log import Warnings
from otel_prune.telemetry import export, flushing
from otel_prune.telemetry.watch_session import WatchSession
from otel_prune.tools.cli.watch import watch as watch_command
from tests.telemetry.reports import FIRE
from tests.tools import free_port
from tests.watch.watching import watching

SCRIPT = """
import sys, otel_prune.telemetry.export
otel_prune.telemetry.export.WATCH_PORT = int(sys.argv[1])

from otel_prune import Pruner, export_telemetry
pruner = Pruner()  # before the call, as in a module that is imported first
export_telemetry()
export_telemetry()
pruner.session(agent="newcomer").prepare([{"role": "user", "content": "Hello."}], model="gpt-5.5")
"""


@pytest.fixture
def watch():
    with watching() as running:
        yield running


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def process(monkeypatch, watch):
    """The global providers, which can really be set only once, as they are in a new process."""
    providers = SimpleNamespace(tracer_provider=None, meter_provider=None)
    for api, name in ((trace, "tracer_provider"), (metrics, "meter_provider")):
        unset = getattr(api, f"get_{name}")()
        monkeypatch.setattr(api, f"get_{name}", lambda n=name, u=unset: getattr(providers, n) or u)
        monkeypatch.setattr(api, f"set_{name}", lambda provider, n=name: setattr(providers, n, provider))
    for name, value in (("_settled", set()), ("_warnings", Warnings()), ("WATCH_PORT", watch.port)):
        monkeypatch.setattr(export, name, value)
    monkeypatch.setattr(WatchSession, "server", None)
    monkeypatch.setenv(export._EXPORTING_PID, "")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield providers
    for provider in filter(None, vars(providers).values()):
        provider.shutdown()
    flushing.exports.clear()


def run_script(port, **variables):
    command = [sys.executable, "-c", SCRIPT, str(port)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stderr


def fire(process):
    OpenTelemetryObserver(**vars(process)).on_evaluation(FIRE)
    for provider in filter(None, vars(process).values()):
        provider.force_flush()


def test_both_ends_default_to_the_standard_port():
    assert export.WATCH_PORT == inspect.signature(watch_command).parameters["port"].default == 4318


def test_a_script_that_exits_at_once_is_seen_even_behind_a_proxy(watch, closed_port):
    assert run_script(watch.port, http_proxy=f"http://127.0.0.1:{closed_port}", no_proxy="") == ""
    assert [each.agent for each in watch.tally.seen().decisions] == ["newcomer"]
    assert watch.figures()["active", "newcomer"].calls == 1


def test_without_watch_a_script_says_so_in_one_line(closed_port):
    (line,) = run_script(closed_port).splitlines()
    assert f"nothing answers at http://127.0.0.1:{closed_port}" in line


def test_a_worker_that_keeps_running_is_seen_without_a_flush(process, watch):
    export_telemetry()
    OpenTelemetryObserver(**vars(process)).on_evaluation(FIRE)
    deadline = time.monotonic() + 30  # half of the SDK's own interval
    while not (watch.figures() and watch.tally.seen().decisions):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_standard_variables_choose_the_destination_and_the_rest(process, watch, monkeypatch):
    with watching() as other:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{other.url}/v1/metrics")
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=mine")
        monkeypatch.setenv("OTEL_SERVICE_NAME", "support-bot")
        export_telemetry()
        fire(process)
        process.meter_provider.shutdown()
    assert (len(other.figures()), len(other.tally.seen().decisions)) == (1, 0)
    assert (len(watch.figures()), len(watch.tally.seen().decisions)) == (0, 1)
    resource = process.tracer_provider.resource.attributes
    assert (resource["service.name"], resource["service.instance.id"]) == ("support-bot", "mine")


@pytest.mark.parametrize(
    ("variable", "value", "seconds"),
    [
        ("OTEL_SERVICE_NAME", "support-bot", 1),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", None, 60),
        ("OTEL_METRICS_EXPORTER", "otlp,console", 60),
        ("OTEL_METRIC_EXPORT_INTERVAL", "5000", 5),
    ],
)
def test_only_watch_gets_metrics_every_second(process, watch, monkeypatch, variable, value, seconds):
    monkeypatch.setenv(variable, value or watch.url)
    export_telemetry()
    assert flushing.exports["metrics"].seconds() == seconds


def test_exporters_are_chosen_by_name(process, watch, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", " OTLP, otlp")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    export_telemetry()
    fire(process)
    assert (process.meter_provider, len(watch.tally.seen().decisions)) == (None, 1)


def test_a_provider_that_is_set_is_left_alone_with_one_warning(process, watch, caplog):
    process.tracer_provider = theirs = TracerProvider(shutdown_on_exit=False)
    with caplog.at_level(logging.WARNING):
        export_telemetry()
        ours = process.meter_provider
        export_telemetry()
    (message,) = caplog.messages
    assert "already has a global TracerProvider" in message
    assert (process.tracer_provider, process.meter_provider) == (theirs, ours)
    fire(process)
    assert (len(watch.figures()), len(watch.tally.seen().decisions)) == (1, 0)


@pytest.mark.parametrize(
    ("variable", "value", "error", "advice"),
    [
        ("OTEL_METRICS_EXPORTER", "otpl", ConfigError, "OTEL_METRICS_EXPORTER names 'otpl'.*console"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http", ConfigError, "PROTOCOL must be http/protobuf or grpc"),
        (
            "OTEL_EXPORTER_OTLP_METRICS_PROTOCOL",
            "grpc",
            ImportError,
            "opentelemetry-exporter-otlp-proto-grpc",
        ),
        ("OTEL_BSP_SCHEDULE_DELAY", "-1", ConfigError, "OTEL_BSP_SCHEDULE_DELAY must be"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0", ConfigError, "INTERVAL must be"),
    ],
)
def test_a_bad_variable_is_named_and_nothing_is_set(process, monkeypatch, variable, value, error, advice):
    if value == "grpc":
        monkeypatch.setattr(export, "_GRPC", "absent")  # another package may have brought the real one
        monkeypatch.setitem(export._EXPORTER_OF_PROTOCOL, "grpc", "absent")
    monkeypatch.setenv(variable, value)
    with pytest.raises(error, match=advice):
        export_telemetry()
    assert not any(vars(process).values())
    monkeypatch.delenv(variable)
    export_telemetry()
    assert all(vars(process).values())


def test_a_missing_extra_names_its_install_command(process, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http", None)
    with pytest.raises(ImportError, match='pip install "opentelemetry-exporter-otlp-proto-http>='):
        export_telemetry()


def test_the_variables_can_have_it_scraped_instead():
    scrape = (
        "from http.client import HTTPConnection\n"
        "connection = HTTPConnection('127.0.0.1', int(sys.argv[1]))\n"
        "connection.request('GET', '/metrics')\n"
        "print(connection.getresponse().read().decode())\n"
    )
    variables = {
        "OTEL_METRICS_EXPORTER": "prometheus",
        "OTEL_TRACES_EXPORTER": "none",
        "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1",
        "OTEL_EXPORTER_PROMETHEUS_PORT": (port := str(free_port())),
    }
    command = [sys.executable, "-c", SCRIPT + scrape, port]
    assert "prune_evaluations_total{" in subprocess.check_output(
        command, env=os.environ | variables, text=True
    )
