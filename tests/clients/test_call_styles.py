"""Every way of calling either SDK prunes, records its usage and gives what the plain client gives."""

import asyncio
import functools
from contextlib import AsyncExitStack

import anthropic
import openai
import pytest

from otel_prune.testing import ScriptedProvider
from tests.clients.reading import assert_records_exactly
from tests.integrations.hosts import prompts_sent
from tests.loops import Loop, reads_for_ever, settled

URL = "http://127.0.0.1:9"
FINAL = {"chat": "get_final_completion", "responses": "get_final_response", "anthropic": "get_final_message"}


def make_client(kind, provider, is_async):
    sdk, name, options = {
        "openai": (openai, "OpenAI", {"base_url": f"{URL}/v1", "api_key": "x"}),
        "azure": (openai, "AzureOpenAI", {"azure_endpoint": URL, "api_key": "x", "api_version": "v"}),
        "anthropic": (anthropic, "Anthropic", {"base_url": URL, "api_key": "x"}),
        "bedrock": (
            anthropic,
            "AnthropicBedrock",
            {"base_url": URL, "aws_access_key": "x", "aws_secret_key": "x", "aws_region": "us-east-1"},
        ),
        "vertex": (
            anthropic,
            "AnthropicVertex",
            {"base_url": f"{URL}/v1", "access_token": "x", "project_id": "p", "region": "us-east5"},
        ),
    }[kind]
    http_client = provider.async_http_client() if is_async else provider.http_client()
    return getattr(sdk, "Async" * is_async + name)(http_client=http_client, **options)


async def call_in_style(resource, api, style, **arguments):
    if style in ("create", "parse"):
        return await settled(getattr(resource, style)(**arguments))
    if style == "raw":
        return await settled((await settled(resource.with_raw_response.create(**arguments))).parse())
    manager = (resource.stream if style == "stream" else resource.with_streaming_response.create)(**arguments)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context if hasattr(manager, "__aenter__") else stack.enter_context
        opened = await settled(enter(manager))
        return await settled(getattr(opened, FINAL[api] if style == "stream" else "parse")())


def run(client, path, style):
    api = {"chat.completions": "chat", "responses": "responses"}.get(path, "anthropic")
    resource = functools.reduce(getattr, path.split("."), client)
    return asyncio.run(Loop(api, functools.partial(call_in_style, resource, api, style)).arun(5))


STYLES = ["create", "parse", "stream", "raw", "streamed raw"]
CASES = [
    *[("openai", path, style, "openai") for path in ("chat.completions", "responses") for style in STYLES],
    *[("anthropic", path, style, "anthropic") for path in ("messages", "beta.messages") for style in STYLES],
    *[("azure", "chat.completions", style, "azure.ai.openai") for style in ("create", "stream")],
    ("azure", "responses", "create", "azure.ai.openai"),
    *[("bedrock", "messages", style, "aws.bedrock") for style in ("create", "stream")],
    *[("vertex", "messages", style, "gcp.vertex_ai") for style in ("create", "stream")],
]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(("kind", "path", "style", "provider_name"), CASES)
def test_a_call_style(telemetry, caplog, kind, path, style, provider_name, is_async):
    provider = ScriptedProvider(reads_for_ever)
    attached = telemetry.pruner(policy="threshold").attach(
        make_client(kind, provider, is_async), agent="reader"
    )
    pruned = run(attached.with_options(timeout=30).copy(max_retries=1), path, style)

    assert telemetry.outcomes == ["no_candidates"] * 3 + ["fire"] * 2
    assert {(span["gen_ai.provider.name"], span["gen_ai.agent.name"]) for span in telemetry.evaluations} == {
        (provider_name, "reader")
    }
    sent = [request.prompt_tokens for request in provider.requests]
    assert_records_exactly(telemetry, provider)

    plain_provider = ScriptedProvider(reads_for_ever)
    plain = run(make_client(kind, plain_provider, is_async), path, style)
    left_out = sum(request.prompt_tokens for request in plain_provider.requests) - sum(sent)
    assert telemetry.total("prune.tokens", kind="omitted") == pytest.approx(left_out, rel=0.01)
    assert len(pruned.history) == len(plain.history)
    assert [str(m) for m in pruned.history[2::2]] == [str(m) for m in plain.history[2::2]]
    is_cached = any(request.cache_read_tokens for request in provider.requests)
    assert ["billed in full" in line for line in caplog.messages] == ([] if is_cached else [True])


@pytest.mark.parametrize("settings", [{"mode": "shadow"}, {"holdout": 1.0}, {"mode": "off"}], ids=str)
@pytest.mark.parametrize(
    ("kind", "path"), [("openai", "chat.completions"), ("openai", "responses"), ("anthropic", "messages")]
)
@pytest.mark.parametrize("style", ["create", "stream"])
def test_shadow_holdout_and_off_send_the_plain_clients_prompt(telemetry, settings, kind, path, style):
    ours, theirs = ScriptedProvider(reads_for_ever), ScriptedProvider(reads_for_ever)
    run(telemetry.pruner(**settings).attach(make_client(kind, ours, False)), path, style)
    run(make_client(kind, theirs, False), path, style)
    assert prompts_sent(ours) == prompts_sent(theirs)
    assert len(telemetry.evaluations) == (0 if settings == {"mode": "off"} else 5)
