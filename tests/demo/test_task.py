"""The one long task: what it prints and what it exports."""

import re
import sys

import pytest

from otel_prune import ConfigError
from otel_prune.base.advice import LOSSES
from otel_prune.base.extras import MissingExtraError, install_command
from otel_prune.testing import ScriptedProvider
from tests.demo.conftest import labels

DIMENSIONS = ("protected_start_index", "protected_tokens", "candidate_count", "estimated_savings")


def rows(output):
    """Each call's decision, then its six numbers."""
    found = re.findall(r"(?m)^ *\d+  (fire|skip \w+) +(.*)$", output)
    return [(decision, *(None if n == "-" else number(n) for n in rest.split())) for decision, rest in found]


def number(text):
    return int(text.replace(",", ""))


@pytest.fixture
def prompts(monkeypatch):
    """The size of each request that the provider really received."""
    sizes, record = [], ScriptedProvider._record

    def note(provider, request):
        sizes.append(request.prompt_tokens)
        record(provider, request)

    monkeypatch.setattr(ScriptedProvider, "_record", note)
    return sizes


def test_the_default_output_fits_a_first_screen_and_shows_a_saving(demo):
    result = demo()
    lines = result.stdout.splitlines()
    assert (result.exit_code, result.stderr) == (0, "")
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "The model is scripted" in result.stdout
    assert {row[0] for row in rows(result.stdout)[:-3]} >= {"fire", "skip no_candidates"}
    hidden, calls = (
        sum(map(int, re.findall(p, result.stdout))) for p in (r"(\d+) more calls", r"(\d+) calls,")
    )
    assert hidden + len(rows(result.stdout)) == calls > 50
    unpruned, pruned, least, most = map(float, re.findall(r"\$([\d.]+)", result.stdout))
    assert re.search(r"The saving is from \$\S+ \(\d+%\) to \$", result.stdout)
    assert 0 < least < most == pytest.approx(unpruned - pruned, abs=0.011)
    assert 5 < int(re.search(r"ended at call (\d+) would have lost money", result.stdout)[1]) < calls


def test_what_is_printed_is_what_was_sent_and_exported(demo, short_task, receiver, prompts):
    result = demo("--all", "--otlp", f"{receiver.url}/")
    assert (result.exit_code, result.stderr) == (0, f"Sent spans and metrics to {receiver.url}.\n")
    table = rows(result.stdout)
    spans = [span for span in receiver.spans if span.name in ("prune.fire", "prune.skip")]
    assert [row[1:5] for row in table] == [tuple(map(labels(span).get, DIMENSIONS)) for span in spans]
    assert [row[6] for row in table] == prompts
    omitted = round(receiver.total("prune.tokens", kind="omitted"))
    assert omitted > 0
    assert f"{sum(prompts) + omitted:,} input tokens -> {sum(prompts):,}" in result.stdout
    unpruned, pruned = (receiver.total("prune.cost", scenario=each) for each in ("unpruned", "pruned"))
    assert f"${unpruned:.2f} -> ${pruned:.2f}" in result.stdout
    assert "The saving is from" not in result.stdout  # no host would compact so short a history
    (task,) = (span for span in receiver.spans if span.name == "invoke_agent reader")
    assert {span.parent_span_id for span in spans} == {task.span_id}
    assert receiver.services == {"otel-prune-demo"}


def test_calls_that_could_not_have_been_sent_whole_are_counted(demo, short_task):
    past = sum(row[5] > 20_000 for row in rows(demo("--all").stdout))
    assert f"Calls past the context limit: {past}." in demo(OTEL_PRUNE_CONTEXT_LIMIT="20000").stdout


def test_a_task_that_loses_money_says_so(demo, short_task):
    output = demo(OTEL_PRUNE_POLICY="threshold").stdout
    assert re.search(r"modelled cost .*\(\+\d+%\)", output)
    assert "Pruning lost money here" in output
    assert LOSSES["active"].do in " ".join(output.split())


@pytest.mark.parametrize(
    ("variable", "why"),
    [({"OTEL_PRUNE_MODE": "shadow"}, "Shadow mode"), ({"OTEL_PRUNE_HOLDOUT": "1"}, "held out")],
)
def test_a_task_that_is_sent_whole_shows_what_would_have_happened(demo, short_task, prompts, variable, why):
    output = demo("--all", OTEL_PRUNE_POLICY="threshold", **variable).stdout
    assert why in " ".join(output.split())
    assert "would lose money" in output
    assert LOSSES["shadow"].do in " ".join(output.split())
    assert [row[5] for row in rows(output)] == prompts == sorted(prompts)
    assert rows(output)[-1][6] < prompts[-1] - 4096


def test_the_unpruned_column_is_within_a_percent_of_a_run_with_pruning_off(demo, short_task, prompts):
    modelled = [row[5] for row in rows(demo("--all").stdout)]
    prompts.clear()
    demo(OTEL_PRUNE_MODE="off")
    assert modelled == pytest.approx(prompts, rel=0.01)


def test_mode_off_claims_no_figures_and_no_export(demo, short_task, receiver):
    result = demo("--otlp", receiver.url, OTEL_PRUNE_MODE="off")
    assert (result.exit_code, result.stderr) == (0, "There is nothing to export or serve.\n")
    assert result.stdout.startswith("Pruning is off")
    assert receiver.spans == []


def test_our_variables_apply_and_the_sdks_do_not_empty_the_table(demo, short_task, receiver):
    variables = {
        "OTEL_SDK_DISABLED": "true",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_SERVICE_NAME": "mine",
    }
    output = demo("--otlp", receiver.url, OTEL_PRUNE_PROTECTED_TOKENS="900000", **variables).stdout
    assert {(row[0], row[2]) for row in rows(output)} == {("skip no_candidates", 900_000)}
    assert "0 fires" in output
    assert "money" not in output
    assert receiver.services == {"mine"}


def test_a_bad_variable_is_a_configuration_error(demo):
    with pytest.raises(ConfigError, match="OTEL_PRUNE_MIN_SAVINGS"):
        demo(OTEL_PRUNE_MIN_SAVINGS="lots")


def test_without_the_standard_librarys_source_it_reads_our_own(monkeypatch, tmp_path):
    from otel_prune.tools.demo.workspace import Workspace

    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    workspace = Workspace()
    assert workspace.subject == "otel_prune"
    assert workspace.run(*workspace.reads(1)[0]).startswith('"""Leave old tool output')


@pytest.mark.parametrize(
    ("module", "args", "extra"),
    [
        ("openai", (), "openai"),
        ("opentelemetry.exporter.otlp.proto.http.trace_exporter", ("--otlp", "http://127.0.0.1:9"), "otlp"),
        ("opentelemetry.exporter.prometheus", ("--prometheus-port", "0"), "prometheus"),
    ],
)
def test_a_missing_extra_names_its_install_command(demo, monkeypatch, module, args, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=re.escape(install_command(extra))):
        demo(*args)


@pytest.mark.parametrize(
    ("is_listening", "cause"), [(False, "the connection was refused"), (True, "it did not answer in time")]
)
def test_a_collector_that_is_down_is_an_error(
    demo, short_task, held_socket, monkeypatch, is_listening, cause
):
    if is_listening:
        monkeypatch.setattr("otel_prune.tools.demo.otlp._TIMEOUT_SECONDS", 0.2)
        held_socket.listen()
    address = f"127.0.0.1:{held_socket.getsockname()[1]}"
    result = demo("--otlp", f"http://user:secret@{address}")
    assert result.exit_code == 1
    assert result.stderr == f"error: spans and metrics did not reach http://{address}: {cause}\n"
    assert rows(result.stdout)


def test_a_collector_that_takes_one_signal_is_no_success(demo, short_task, receiver):
    receiver.statuses["/v1/traces"] = 404
    result = demo("--otlp", f"{receiver.url}/v1/metrics")
    assert result.exit_code == 1
    assert result.stderr == f"error: spans did not reach {receiver.url}: it answered HTTP 404\n"
    assert receiver.total("prune.fire") > 0


@pytest.mark.parametrize("url", ["", "localhost:4318", "http://", "http://127.0.0.1:port", "http://[::1"])
def test_a_url_that_is_not_one_is_refused_before_the_task(demo, url):
    result = demo("--otlp", url)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "base URL, such as" in result.stderr
