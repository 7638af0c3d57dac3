"""A call that works without us works with us: behind a gateway that refuses us, and after an upgrade."""

import pytest
from litellm.llms.anthropic.chat.handler import ModelResponseIterator
from litellm.rust_bridge.dispatch import PublicDispatch

from tests.gateway import Gateway
from tests.hosts.litellm.workers import FUNCTIONS, Worker, served
from tests.integrations.hosts import BINDING_CLAUDE, CLEARED, EAGER, pages, reading
from tests.upgrades import assert_it_works_or_says_so, every_upgrade, upgrade_function


@pytest.mark.parametrize("way", ["whole", "streamed", "refused in the stream"])
@pytest.mark.parametrize(
    ("api", "route", "is_async"),
    [
        *(("chat", route, False) for route in ("openai", "anthropic", "bedrock", "gemini")),
        *(
            (api, route, True)
            for api in ("chat", "responses", "messages")
            for route in ("openai", "anthropic")
        ),
    ],
)
def test_behind_a_gateway_that_refuses_our_changes(telemetry, prune, warnings, api, route, is_async, way):
    is_translated = api != "chat" and (api, route) not in [("responses", "openai"), ("messages", "anthropic")]
    prune(**EAGER)
    provider, name = reading(4), BINDING_CLAUDE if route == "anthropic" and not is_translated else None
    in_stream = way == "refused in the stream"
    # LiteLLM reports an internal error in Bedrock's stream as a 503, after which we send nothing.
    statuses = (400,) if in_stream and route == "bedrock" else (400, 403, 404, 424)
    gateway = Gateway(provider, status=statuses, in_stream=in_stream)
    with served(provider, route, name) as model:
        assert Worker(api, is_async, stream=way != "whole", **model).run().results == pages(4)
    assert (gateway.refusals > 0, len(provider.requests)) == (True, 4)
    assert telemetry.total("prune.tokens", kind="omitted") == 0
    assert [message for message in warnings() if " raised " in message] == []


@pytest.mark.parametrize("in_stream", [False, True], ids=["whole", "in the stream"])
def test_an_overload_that_litellm_calls_an_internal_error_is_not_sent_again(prune, in_stream):
    prune(**EAGER)
    failure = {"status": 529, "code": "overloaded_error", "words": "Overloaded"}
    gateway = Gateway(provider := reading(4), ["placeholders"], in_stream=in_stream, **failure)
    with served(provider, "anthropic") as model, pytest.raises(Exception, match="Overloaded"):
        Worker(stream=in_stream, **model).run()
    assert gateway.passages[-1].is_refused


@every_upgrade
@pytest.mark.parametrize("name", ["run", "arun"])
def test_an_upgrade_of_the_dispatcher(telemetry, prune, caplog, monkeypatch, name, upgrade):
    upgrade_function(monkeypatch, upgrade, PublicDispatch, name, FUNCTIONS["chat", name == "arun"])
    prune(**EAGER)
    with served(provider := reading(3), "openai") as model:
        assert Worker("chat", name == "arun", **model).run().results == pages(3)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=CLEARED in provider.requests[-1].content)


@every_upgrade
def test_an_upgrade_of_anthropics_stream_parser(telemetry, prune, caplog, monkeypatch, upgrade):
    upgrade_function(monkeypatch, upgrade, ModelResponseIterator, "chunk_parser")
    prune(**EAGER)
    with served(reading(4), "anthropic", BINDING_CLAUDE) as model:
        assert Worker(stream=True, **model).run().results == pages(4)
    is_recorded = telemetry.total("prune.tokens", kind="omitted") > 0
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=is_recorded)
