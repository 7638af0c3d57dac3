"""The traffic that keeps going for dashboards."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import islice
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from otel_prune.testing._capture.recorder import Recorder
from otel_prune.tools.demo import run
from otel_prune.tools.demo.traffic import AGENTS, traffic
from otel_prune.tools.demo.workspace import Workspace
from tests.demo.conftest import labels

NAMES = {agent.name for agent in AGENTS} | {"fixer"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends signals")


@contextmanager
def running(*args, cwd):
    command = [sys.executable, "-c", "from otel_prune.tools.cli import main; main()", "demo", *args]
    env = os.environ | {"OTEL_METRIC_EXPORT_INTERVAL": "100"}
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def line_with(text, process):
    return next(line for line in process.stderr if text in line)


def eventually(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def scraped_calls(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    calls = dict.fromkeys(NAMES | {"reader"}, 0)
    for sample in (s for family in families for s in family.samples if s.name == "prune_evaluations_total"):
        calls[sample.labels["gen_ai_agent_name"]] += sample.value
    return calls


def test_each_agent_shows_what_it_is_said_to(prune_capture):
    with closing(traffic(Workspace(), Recorder(), 1)) as rounds:
        list(islice(rounds, 50))

    def cost_ratio(agent):
        pruned = prune_capture.assert_metric("prune.cost", agent=agent, scenario="pruned")
        return pruned / prune_capture.assert_metric("prune.cost", agent=agent, scenario="unpruned")

    assert cost_ratio("coder") < 0.9
    assert cost_ratio("reviewer") > 1.03
    assert {fire.agent for fire in prune_capture.fires} == NAMES - {"triage"}
    assert {fire.agent for fire in prune_capture.fires if fire.mode == "shadow"} == {"migrator"}
    assert {fire.agent for fire in prune_capture.fires + prune_capture.skips if fire.refetch_count} == {
        "researcher",
        "fixer",
    }
    assert {each.agent for each in prune_capture.evaluations if each.task_group is not None} == {"fixer"}
    prune_capture.assert_metric("prune.impact.scored", value=lambda tasks: tasks >= 2)
    assert {each.tenant for each in prune_capture.evaluations} == {"acme", "globex", None}
    prune_capture.assert_skipped("below_min_savings", agent="triage")
    prune_capture.assert_metric("prune.evaluations", value=50 * len(NAMES))
    assert {skip.reason for skip in prune_capture.skips} == {
        "no_candidates",
        "below_min_savings",
        "below_payback",
    }


def test_spans_do_not_pile_up_when_nothing_exports_them(monkeypatch):
    monkeypatch.setattr(run, "_PAUSE_SECONDS", 0)
    recorder, stops = Recorder(), iter([False, False, False, True])
    run._keep_going(Workspace(), recorder, None, lambda: next(stops))
    assert recorder.evaluations() == []
    assert sum(point.value for point in recorder.points() if point.metric == "prune.skip") == 3 * len(NAMES)


@posix_only
def test_prometheus_scrapes_growing_counts_until_sigterm(tmp_path):
    with running("--prometheus-port", "0", cwd=tmp_path) as process:
        url = line_with("Serving metrics at", process).split()[-1]
        assert url.startswith("http://127.0.0.1:")
        first = scraped_calls(url)
        assert first["reader"] > 50
        eventually(lambda: all(scraped_calls(url)[name] > first[name] for name in NAMES))
        process.send_signal(signal.SIGTERM)
        assert (process.wait(60), process.stderr.read()) == (0, "")


@posix_only
def test_otlp_outlasts_a_collector_that_starts_late_and_flushes_on_ctrl_c(tmp_path, receiver):
    receiver.statuses["/v1/metrics"] = 404
    with running("--otlp", receiver.url, "--keep-going", cwd=tmp_path) as process:
        assert "HTTP 404. Still trying." in line_with("warning: metrics did not reach", process)
        receiver.statuses["/v1/metrics"] = 200
        line_with("The collector is receiving now.", process)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (
            0,
            f"Sent spans and metrics to {receiver.url}.\n",
        )
    decisions = [span for span in receiver.spans if span.name in ("prune.fire", "prune.skip")]
    assert receiver.total("prune.evaluations") == len(decisions)
    assert {labels(span)["gen_ai.agent.name"] for span in decisions} == NAMES | {"reader"}
    assert {span.parent_span_id for span in decisions} <= {span.span_id for span in receiver.spans}


def test_a_port_in_use_is_an_error_before_the_task(demo, held_socket):
    held_socket.listen()
    port = held_socket.getsockname()[1]
    result = demo("--prometheus-port", str(port))
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"127.0.0.1:{port}: the port is in use" in result.stderr


def test_keep_going_needs_a_destination(demo):
    result = demo("--keep-going")
    assert result.exit_code == 2
    assert "add --otlp URL" in result.stderr
