import json

import pytest

from otel_prune.providers.claude import binds_thinking
from otel_prune.providers.server_clearing import BETA
from otel_prune.testing import Reply, ScriptedProvider
from tests.clients.test_call_styles import make_client
from tests.clients.test_clients import behind, refusal
from tests.histories import Worker
from tests.loops import Loop, chat_loop, reads_for_ever, thinks_and_reads

BINDING = "claude-opus-5-5"


@pytest.mark.parametrize(
    "model",
    [
        *("claude-fable-5-1", "claude-opus-5-5-20261101", "anthropic/claude-sonnet-5.5", "Claude Haiku 5.5"),
        *(
            "us.anthropic.claude-opus-5-5-v1:0",
            "claude-opus-5-5@20261101",
            "claude-6-opus",
            "claude-mythos-preview",
        ),
        *(
            "databricks-claude-opus-5-5",
            "opus",
            "claude-sonnet-latest",
            "claude_opus_5_5",
            "claude-opus-5-10",
        ),
        "claude-3-fallback/claude-opus-5-5",
    ],
)
def test_claude_binds_unless_known_not_to(model):
    assert binds_thinking(model, False)


@pytest.mark.parametrize(
    "model",
    [
        *(
            "claude-opus-5",
            "claude-opus-5-20260701",
            "claude-fable-5",
            "claude-3-5-sonnet-20241022",
            "claude-2.1",
        ),
        *("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-opus-4-1@20250805", "claude-instant-1.2"),
        *("gpt-5.5", "deepseek-chat"),
    ],
)
def test_older_claude_and_other_families_do_not_bind(model):
    assert not binds_thinking(model, True)


def thinking_loop(
    telemetry, calls, kind="anthropic", script=thinks_and_reads, stream=False, arguments=None, **settings
):
    provider = ScriptedProvider(script)
    messages = telemetry.pruner(**settings).attach(make_client(kind, provider, False)).beta.messages

    def streamed(**request):
        with messages.stream(**request) as events:
            return events.get_final_message()

    Loop(
        "anthropic", streamed if stream else messages.create, model=BINDING, tokens=2000, **arguments or {}
    ).run(calls)
    return provider.requests


def assert_nothing_refused_or_lost(requests):
    assert {request.status for request in requests} == {200}
    assert requests[-1].content.count(b'"signature"') == len(requests) - 1
    assert b"cleared to save" not in requests[-1].content


def test_told_to_skip_it_says_once_how_to_prune(telemetry, caplog):
    assert_nothing_refused_or_lost(thinking_loop(telemetry, 40, signed_reasoning="skip"))
    assert set(telemetry.outcomes[8:]) == {"signed_reasoning"}
    assert telemetry.total("prune.tokens", kind="omitted") == 0
    assert ['default, "server"' in record.getMessage() for record in caplog.records].count(True) == 1


@pytest.mark.parametrize(
    ("kind", "stream"), [("anthropic", False), ("anthropic", True), ("bedrock", True), ("vertex", False)]
)
def test_on_the_server_the_context_stays_bounded(telemetry, kind, stream):
    requests = thinking_loop(telemetry, 40, kind, stream=stream)
    assert_nothing_refused_or_lost(requests)
    assert max(request.prompt_tokens for request in requests) < 15_000
    assert telemetry.total("prune.tokens", kind="omitted") == sum(
        request.cleared_tokens for request in requests
    )
    fired = 0
    for span, request in zip(telemetry.evaluations, requests, strict=True):
        fired += span["candidate_count"] * ("reason" not in span)
        assert request.cleared_tool_uses == fired
    assert fired >= 30


def test_on_the_server_kept_tools_are_excluded_by_name(telemetry):
    def script(turn):
        return Reply(calls=[("memory_view" if turn % 4 == 0 else "read", {})], thinking="Next.")

    requests = thinking_loop(telemetry, 20, script=script, signed_reasoning="server", keep_tools=["memory_*"])
    assert requests[-1].body["context_management"]["edits"][0]["exclude_tools"] == ["memory_view"]
    fired = sum(span["candidate_count"] for span in telemetry.evaluations if "reason" not in span)
    assert requests[-1].cleared_tool_uses == fired > 0


def test_the_callers_betas_and_edits_are_kept(telemetry):
    theirs = {"type": "clear_thinking_20251015", "keep": "all"}
    arguments = {"betas": ["other-beta", BETA], "context_management": {"edits": [theirs]}}
    last = thinking_loop(telemetry, 10, arguments=arguments, signed_reasoning="server")[-1]
    assert last.headers["anthropic-beta"] == f"other-beta,{BETA}"
    assert [edit["type"] for edit in last.body["context_management"]["edits"]] == [
        "clear_thinking_20251015",
        "clear_tool_uses_20250919",
    ]
    assert arguments["context_management"] == {"edits": [theirs]}


def test_the_clients_default_betas_are_kept(telemetry):
    provider = ScriptedProvider(thinks_and_reads)
    client = provider.anthropic(default_headers={"Anthropic-Beta": "other-beta"})
    Loop(
        "anthropic", telemetry.pruner(signed_reasoning="server").attach(client).messages.create, model=BINDING
    ).run(4)
    assert provider.requests[-1].headers["anthropic-beta"] == f"other-beta,{BETA}"


@pytest.mark.parametrize(
    "options",
    [
        {"keep": lambda tool, arguments: False},
        {
            "arguments": {
                "betas": [BETA],
                "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
            }
        },
    ],
    ids=["keep predicate", "own clearing"],
)
def test_it_skips_where_the_server_cannot_do_just_what_we_would(telemetry, options):
    requests = thinking_loop(telemetry, 10, signed_reasoning="server", **options)
    assert telemetry.outcomes[-1] == "signed_reasoning"
    assert b'"keep"' not in requests[-1].content


def without_edit(provider):
    def gate(request):
        body = {
            key: value for key, value in json.loads(request.content).items() if key != "context_management"
        }
        return provider.http_client().post(request.url, json=body)

    return gate


@pytest.mark.parametrize("gateway", ["drops", "refuses"])
def test_no_saving_is_reported_when_a_gateway_does_not_apply_the_edit(telemetry, gateway):
    provider = ScriptedProvider(thinks_and_reads)

    def refuses(request):
        return (
            refusal("context_management: Extra inputs") if b"context_management" in request.content else None
        )

    http_client = behind(provider, refuses if gateway == "refuses" else without_edit(provider))
    client = telemetry.pruner(signed_reasoning="server").attach(
        provider.anthropic().copy(http_client=http_client)
    )
    Loop("anthropic", client.messages.create, model=BINDING).run(8)
    assert telemetry.total("prune.tokens", kind="omitted") == 0
    assert {span["omitted_tokens"] for span in telemetry.evaluations} == {0}
    assert telemetry.total("prune.cost", scenario="pruned") == telemetry.total(
        "prune.cost", scenario="unpruned"
    )


@pytest.mark.parametrize("setting", ["skip", "server"])
def test_sessions_and_gateways_never_edit_a_binding_models_history(telemetry, setting):
    pruner, provider = telemetry.pruner(signed_reasoning=setting), ScriptedProvider(reads_for_ever)
    chat_loop(pruner.attach(provider.openai()), model="anthropic/claude-opus-5.5").run(5)
    task = Worker(pruner.session(), "anthropic", model=BINDING)
    task.run(5000, 5000, 5000, 5000)
    assert telemetry.outcomes.count("signed_reasoning") == 4
    assert task.cleared == []
    assert provider.requests[-1].prompt_tokens > 20_000


def test_ignore_prunes_on_the_client(telemetry):
    task = Worker(telemetry.pruner(signed_reasoning="ignore").session(), "anthropic", model=BINDING)
    task.run(5000, 5000, 5000)
    assert task.cleared == [2]


def test_a_switch_to_a_binding_model_sends_the_whole_history(telemetry):
    task = Worker(telemetry.pruner().session(), model="gpt-5.5")
    task.run(5000, 5000, 5000)
    task.model = BINDING
    assert (task.run(10).evaluation.omitted_tokens, task.cleared) == (0, [])


@pytest.mark.parametrize("model", [None, "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc"])
def test_signed_thinking_under_an_unknown_name_is_taken_as_binding(telemetry, model):
    task = Worker(telemetry.pruner().session(), "anthropic", model=model)
    task.call()
    task.add(5000)
    task.history[1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "abc"})
    assert task.run(5000, 5000, 5000).evaluation.reason == "signed_reasoning"


def test_a_model_that_turns_out_to_bind_costs_one_refusal(telemetry):
    provider = ScriptedProvider(thinks_and_reads)

    def reroute(request):
        return provider.http_client().post(
            request.url, json={**json.loads(request.content), "model": BINDING}
        )

    client = telemetry.pruner().attach(provider.anthropic().copy(http_client=behind(provider, reroute)))
    Loop("anthropic", client.messages.create, model="claude-opus-5").run(8)
    assert [request.status for request in provider.requests] == [200] * 3 + [400] + [200] * 5
    assert telemetry.total("prune.tokens", kind="omitted") == 0


def test_clears_that_an_alias_first_signed_over_stay_and_no_more_are_made(telemetry):
    task = Worker(telemetry.pruner().session(), "anthropic", model="house-model")
    task.run(5000, 5000, 5000)
    task.add(5000)
    task.history[-2]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "abc"})
    task.call()
    assert (task.run(5000).evaluation.reason, task.cleared) == ("signed_reasoning", [2])


@pytest.mark.parametrize(
    "extra_body", [{"models": [f"anthropic/{BINDING}"]}, {"fallbacks": [{"model": BINDING}]}]
)
def test_a_request_that_may_fall_back_to_a_binding_model_is_not_edited(telemetry, extra_body):
    chat_loop(
        telemetry.pruner().attach(ScriptedProvider(reads_for_ever).openai()), extra_body=extra_body
    ).run(4)
    assert telemetry.outcomes[-1] == "signed_reasoning"


def test_on_the_server_a_tool_that_returns_references_is_excluded(telemetry):
    provider, task = ScriptedProvider(reads_for_ever), Worker(None, "anthropic")
    client = telemetry.pruner(signed_reasoning="server").attach(provider.anthropic())
    task.add([{"type": "tool_reference", "tool_name": "read"}], tool="find_tool")
    for _ in range(3):
        task.add(5000)
        client.messages.create(model=BINDING, max_tokens=9, messages=task.history)
    assert provider.requests[-1].body["context_management"]["edits"][0]["exclude_tools"] == ["find_tool"]
    assert provider.requests[-1].cleared_tool_uses == 1
