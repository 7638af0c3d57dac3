"""`otel-prune probe` against the scripted provider on loopback, and behind faulty gateways."""

import json
import re
import shlex
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from otel_prune.testing import ScriptedProvider
from otel_prune.testing._provider.server import serving
from otel_prune.testing._provider.wire import HttpResponse, json_response
from otel_prune.tools.cli import app
from otel_prune.tools.probe.task import recommended_api
from tests.tools import free_port

KEY = "sk-dummy-Zq7Lw2Xv9Rt4Yp1Nb6"
GPT, GPT_RESPONSES, OLD_GPT = ("gpt-5.6", "chat"), ("gpt-5.6", "responses"), ("gpt-5.5", "chat")
SONNET, OPUS = ("claude-sonnet-4-6", "messages"), ("claude-opus-5-5", "messages")
BREAKPOINT = b"prompt_cache_breakpoint"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)


def command(target, url, *flags, **options):
    model, api = target
    url += "" if api == "messages" else "/v1"
    arguments = ["probe", "--model", model, *(["--api", api] if api else []), "--base-url", url, *flags]
    return CliRunner().invoke(app, arguments, catch_exceptions=False, **options)


def run(target, gateway=None, *, provider=None, flags=("--yes", "--json"), **options):
    """`gateway(request, forward)` stands between the probe and the provider."""
    forward = (provider or ScriptedProvider([]))._router.handle
    with serving(lambda request: gateway(request, forward) if gateway else forward(request)) as url:
        return command(target, url, *flags, **options)


def probe(target, gateway=None, **options):
    result = run(target, gateway, **options)
    report = json.loads(result.stdout)
    assert report["exit_code"] == result.exit_code
    return report


def checks(report, result):
    return [name for name, finding in report["findings"].items() if finding["result"] == result]


def said(report, check):
    return report["findings"][check]["text"]


def environment(report):
    return dict(shlex.split(line)[0].split("=", 1) for line in report["lines"])


def changing_requests(change):
    def gateway(request, forward):
        body = json.loads(request.content)
        change(body)
        return forward(replace(request, content=json.dumps(body).encode()))

    return gateway


def without(names, value):
    if isinstance(value, dict):
        return {key: without(names, item) for key, item in value.items() if key not in names}
    return [without(names, item) for item in value] if isinstance(value, list) else value


def stripping(*names):
    """A gateway that drops these fields from every response and stream event."""

    def gateway(request, forward):
        response = forward(request)
        chunks = [
            re.sub(rb"\{.*\}", lambda found: json.dumps(without(names, json.loads(found[0]))).encode(), chunk)
            for chunk in response.chunks
        ]
        return replace(response, chunks=chunks)

    return gateway


def refusing(status, when, message="Unknown parameter."):
    error = json_response({"error": {"message": message}}, status)
    return lambda request, forward: error if when(request.content) else forward(request)


@pytest.mark.parametrize(
    ("target", "not_needed"),
    [
        (GPT, ["server_clearing"]),
        (GPT_RESPONSES, ["server_clearing"]),
        (OLD_GPT, ["markers", "server_clearing"]),
        (SONNET, ["server_clearing"]),
        (OPUS, []),
    ],
)
def test_a_provider_as_documented_needs_nothing_set_and_is_sent_no_more_than_was_stated(target, not_needed):
    provider = ScriptedProvider([])
    report = probe(target, provider=provider)

    assert (report["exit_code"], report["lines"], checks(report, "not_needed")) == (0, [], not_needed)
    budget, spent, cost = report["budget"], report["spent"], report["cost"]
    assert len(provider.requests) == spent["requests"] == budget["requests"]
    assert sum(r.prompt_tokens for r in provider.requests) == spent["input_tokens"] < budget["input_tokens"]
    assert spent["usd"] < budget["usd"] < 2
    assert cost["reported"] == pytest.approx(cost["measured"], abs=0.01)
    assert cost["predicted"] == pytest.approx(cost["measured"], abs=0.02)


def test_the_measured_cost_is_the_providers_own_bill():
    provider = ScriptedProvider([])
    cost = probe(SONNET, provider=provider)["cost"]

    bills = [0.1 * r.cache_read_tokens + 1.25 * r.cache_write_tokens for r in provider.requests]
    assert cost["measured"] == pytest.approx(sum(bills[8:]) / sum(bills[:7]))
    assert cost["whole_usd"] == pytest.approx(sum(bills[:7]) * 3e-6)


@pytest.mark.parametrize("status", [400, 500])
def test_refused_markers_are_turned_off_and_then_nothing_is_left_to_set(status):
    gateway = refusing(status, lambda body: BREAKPOINT in body)
    report = probe(GPT, gateway)

    assert (checks(report, "problem"), report["lines"]) == (["markers"], ["OTEL_PRUNE_CACHE_MARKERS=false"])
    assert f"({status}: Unknown parameter.)" in said(report, "markers")
    assert probe(GPT, gateway, env=environment(report))["exit_code"] == 0


def test_markers_are_not_blamed_when_the_pruned_history_is_what_is_refused():
    report = probe(GPT, refusing(400, lambda body: b"cleared" in body.lower(), "Tampered."))

    assert (checks(report, "problem"), report["lines"]) == (["pruning"], [])
    assert "refused a pruned request (400: Tampered.)" in said(report, "pruning")


def keep_only_the_last_marker(body):
    body["messages"][:-1] = without(("cache_control", "prompt_cache_breakpoint"), body["messages"][:-1])


@pytest.mark.parametrize("target", [GPT, SONNET, OPUS])
def test_markers_that_are_accepted_and_never_written(target):
    report = probe(target, changing_requests(keep_only_the_last_marker))

    assert "markers" in checks(report, "ok")
    assert (checks(report, "problem"), report["settings"]) == (["cache_after_fire"], {"cache_markers": False})


def test_a_cache_that_keeps_less_than_its_models_name_promises():
    def gateway(request, forward):
        response = forward(replace(request, content=request.content.replace(b"gpt-5.5", b"gpt-5.6")))
        renamed = replace(response, chunks=[c.replace(b"gpt-5.6", b"gpt-5.5") for c in response.chunks])
        return stripping("cache_write_tokens")(request, lambda _: renamed)

    report = probe(OLD_GPT, gateway)

    assert report["settings"] == {"cache": {"read": 0.1, "write": 1, "match": "breakpoint"}}
    again = probe(OLD_GPT, gateway, env=environment(report))
    assert (again["exit_code"], again["lines"]) == (0, []), again["cost"]


@pytest.mark.parametrize(
    ("target", "fields"),
    [
        (GPT, ["prompt_tokens_details"]),
        (GPT_RESPONSES, ["input_tokens_details"]),
    ],
)
def test_stripped_cache_figures_leave_the_cost_unknown(target, fields):
    report = probe(target, stripping(*fields))

    assert (checks(report, "problem"), report["lines"], report["cost"]) == (["cache"], [], None)
    assert "no cache figures" in said(report, "cache")
    assert checks(report, "could_not_tell") == ["cache_after_fire", "cost"]


def test_a_gateway_that_adds_claudes_cache_figures_into_one():
    def add_up(found):
        usage = json.loads(found[1])
        total = sum(count for name, count in usage.items() if name.endswith("input_tokens"))
        return b'"usage": {"input_tokens": %d, "output_tokens": 1}' % total

    def gateway(request, forward):
        response = stripping("cache_creation")(request, forward)
        return replace(response, chunks=[re.sub(rb'"usage": (\{.*?\})', add_up, c) for c in response.chunks])

    report = probe(SONNET, gateway)

    assert (checks(report, "problem"), report["lines"], report["cost"]) == (["cache"], [], None)


def test_cache_figures_stripped_from_claude_take_most_of_the_prompt_with_them():
    report = probe(
        SONNET, stripping("cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation")
    )

    assert (checks(report, "problem"), checks(report, "ok")) == (["usage"], [])


def test_a_server_that_cuts_prompts_short():
    report = probe(OLD_GPT, changing_requests(lambda body: body["messages"].pop(0)))

    assert (checks(report, "problem"), checks(report, "ok")) == (["usage"], [])
    assert "cuts prompts short" in said(report, "usage")


def test_no_cache_at_all():
    report = probe(GPT, provider=ScriptedProvider([], cache=None))

    assert (checks(report, "problem"), checks(report, "could_not_tell")) == (["cache"], ["cache_after_fire"])
    assert report["cost"]["measured"] < 0.9


@pytest.mark.parametrize(
    "gateway",
    [
        changing_requests(lambda body: body.pop("stream_options", None)),
        refusing(400, lambda body: b"stream_options" in body),
    ],
)
def test_a_stream_without_usage(gateway):
    report = probe(OLD_GPT, gateway)

    assert (checks(report, "problem"), report["exit_code"], report["lines"]) == (["stream"], 1, [])
    assert "carries no usage" in said(report, "stream")


def test_with_no_usage_at_all_it_stops_after_one_request():
    report = probe(GPT, stripping("usage"))

    assert (checks(report, "problem"), checks(report, "ok"), report["spent"]["requests"]) == (
        ["usage"],
        [],
        1,
    )


def counting_keep(differently):
    def change(body):
        for edit in body.get("context_management", {}).get("edits", ()):
            edit["keep"]["value"] = differently(edit["keep"]["value"])

    return changing_requests(change)


@pytest.mark.parametrize(
    ("gateway", "wording", "settings"),
    [
        (
            counting_keep(lambda keep: keep // 2),
            "protected results can be lost",
            {"signed_reasoning": "skip"},
        ),
        (counting_keep(lambda keep: keep + 1), "cleared 2 where we planned 3", {}),
        (
            changing_requests(lambda b: b.pop("context_management", 0)),
            "clears nothing",
            {"signed_reasoning": "skip"},
        ),
        (refusing(400, lambda body: b"context_management" in body), "refuses", {"signed_reasoning": "skip"}),
        (stripping("context_management"), "lack applied_edits", {}),
    ],
)
def test_a_server_that_does_not_clear_what_we_planned(gateway, wording, settings):
    report = probe(OPUS, gateway)

    assert "server_clearing" in checks(report, "problem")
    assert wording in said(report, "server_clearing")
    assert report["settings"] == settings


def test_a_model_that_a_manifest_leaves_alone_passes(tmp_path):
    (manifest := tmp_path / "agent.toml").write_text('[compaction]\nprune_signed_reasoning = "skip"')
    report = probe(OPUS, flags=("--yes", "--json", "--manifest", str(manifest)))

    assert (report["exit_code"], checks(report, "ok")) == (0, ["usage", "stream", "cache"])


def test_a_rate_limit_is_could_not_tell():
    provider = ScriptedProvider([])
    provider.fail(429, after=9, times=None)
    result = run(OLD_GPT, provider=provider, flags=["--yes"])

    assert result.exit_code == 3
    assert re.search("could not tell +pruning +Call 2 of the pruned run failed", result.stdout)
    assert result.stdout.endswith("Nothing to set, as far as we could tell.\n")


@pytest.mark.parametrize(("target", "at"), [(OLD_GPT, 11), (OPUS, 11), (OLD_GPT, 14)])
def test_a_passing_outage_is_not_blamed_on_a_change_of_ours(target, at, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the SDK waits between its retries
    provider = ScriptedProvider([])
    provider.fail(500, after=at, times=3)
    report = probe(target, provider=provider)

    assert any(request.status == 500 for request in provider.requests)
    assert not {"pruning", "markers", "server_clearing"} & set(checks(report, "problem")), report["findings"]
    assert report["settings"] == {}


TOOLS_NEED_RESPONSES = "Function tools with reasoning_effort are not supported here."


def test_the_documented_command_runs_where_only_responses_takes_tools_with_reasoning():
    gateway = refusing(400, lambda body: b'"messages"' in body, TOOLS_NEED_RESPONSES)
    report = probe(("gpt-5.6", None), gateway)
    assert (report["api"], report["exit_code"]) == ("responses", 0)

    error = probe(("prod-chat", None), gateway)["error"]
    assert error.count(TOOLS_NEED_RESPONSES) == 1
    assert error.endswith("try --api responses or --api messages")


@pytest.mark.parametrize("status", [400, 404, 405, 501])
def test_a_gateway_without_responses_is_told_of_the_other_apis(status, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    error = probe(("gpt-5.6", None), refusing(status, lambda body: b'"input"' in body))["error"]

    assert error.endswith("try --api chat or --api messages")


@pytest.mark.parametrize(
    ("api", "models"),
    [
        ("responses", ["gpt-6.1", "openai/gpt-5.6-terra", "o3", "ft:gpt-4.1:acme", "grok-4"]),
        ("messages", ["claude-opus-5-5"]),
        ("chat", ["gpt-oss-120b", "deepseek-v4", "olmo2", "prod-chat"]),
    ],
)
def test_the_default_api_is_the_vendors(api, models):
    assert set(map(recommended_api, models)) == {api}


def test_the_first_refusal_is_not_lost_behind_that_of_the_new_name_for_the_replys_limit():
    def gateway(request, forward):
        message = "No tools here" if b'"max_tokens"' in request.content else "Unknown field"
        return json_response({"error": {"message": message}}, 400)

    assert re.search("No tools here.*Unknown field", probe(GPT, gateway)["error"])


def test_a_model_that_takes_only_the_new_name_for_the_replys_limit():
    provider = ScriptedProvider([])
    assert (
        probe(GPT, refusing(400, lambda body: b'"max_tokens"' in body), provider=provider)["exit_code"] == 0
    )
    assert {request.body["max_completion_tokens"] for request in provider.requests} == {256}


def test_it_stops_before_it_spends_more_than_it_stated():
    provider = ScriptedProvider([])
    preamble = {"role": "system", "content": "Rules. " * 50_000}
    result = run(GPT, changing_requests(lambda body: body["messages"].insert(0, preamble)), provider=provider)

    assert (result.exit_code, len(provider.requests)) == (2, 3)
    assert "could pass the" in result.stderr


@pytest.mark.parametrize(("answer", "requests"), [("y\n", 15), ("n\n", 0), ("", 0)])
def test_it_states_what_it_will_spend_and_asks(answer, requests):
    provider = ScriptedProvider([])
    result = run(SONNET, provider=provider, flags=(), input=answer)

    assert re.search(
        r"sends 15 .* at most 2\d\d,\d+ input .* \$0\.9\d at most", " ".join(result.stderr.split())
    )
    assert (len(provider.requests), result.exit_code) == (requests, 0 if requests else 2)
    assert result.stdout.endswith("\nNothing to set.\n") == bool(requests)


@pytest.mark.parametrize("target", [GPT, SONNET])
@pytest.mark.parametrize(
    ("status", "wording"), [(401, "refused the key"), (403, "may use this model"), (404, "the model's name")]
)
def test_a_wrong_key_or_model_is_named_and_no_part_of_the_key_is_printed(target, status, wording):
    result = run(target, refusing(status, bool, f"Bad key {KEY} or {KEY[:12]}*** \x1b[2J"))

    assert result.exit_code == 2
    assert wording in result.stderr
    assert wording in json.loads(result.stdout)["error"]
    assert KEY[:12] not in result.output
    assert "\x1b" not in result.output


def test_a_web_page_is_not_taken_for_the_api():
    result = run(GPT, lambda *_: HttpResponse(200, {"content-type": "text/html"}, [b"<html>Sign in</html>"]))

    assert (result.exit_code, "did not answer with JSON" in result.stderr) == (2, True)


def test_a_dead_address_is_named_without_its_password(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the SDK waits between its retries
    port = free_port()
    result = command(GPT, f"http://me:hunter2@127.0.0.1:{port}", "--yes")

    assert result.exit_code == 2
    assert f"no usable answer came from http://127.0.0.1:{port}/v1" in result.stderr
    assert "hunter2" not in result.output


@pytest.mark.parametrize("target", [GPT, SONNET])
@pytest.mark.parametrize(
    ("url", "key", "wording"),
    [
        ("127.0.0.1:9", KEY, "must start with http"),
        ("http://127.0.0.1:port", KEY, "not a valid URL"),
        ("http://127.0.0.1:9", None, "there is no key"),
        ("http://127.0.0.1:9", f"{KEY}\r", "line break"),
    ],
)
def test_a_bad_address_or_key_is_refused_before_anything_is_sent(target, url, key, wording, tmp_path):
    variables = {"OPENAI_API_KEY": key, "ANTHROPIC_API_KEY": key, "HOME": str(tmp_path)}
    result = command(target, url, "--yes", env=variables)

    assert (result.exit_code, wording in result.stderr, "This sends" in result.stderr) == (2, True, False)


def test_an_error_that_comes_with_a_200_is_quoted_and_is_no_finding():
    result = run(GPT, lambda request, forward: json_response({"error": {"message": f"No credit for {KEY}"}}))
    assert result.exit_code == 2
    assert "answered with an error: No credit for [hidden]" in result.stderr


def test_a_password_that_the_server_quotes_from_a_header_is_hidden():
    def echo(request):
        return json_response({"error": {"message": f"Got {request.headers['authorization']}"}}, 403)

    with serving(echo) as url:
        result = command(GPT, url.replace("//", "//me:hunter22@"), "--yes")
    assert "Got Basic [hidden]" in result.stderr
