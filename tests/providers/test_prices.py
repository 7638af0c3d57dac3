import time
from types import SimpleNamespace

import genai_prices
import pytest
from google.genai.types import TrafficType

from otel_prune import PruneConfig, Pruner
from otel_prune.providers.prices import tariff_at
from otel_prune.providers.usage import read_usage
from otel_prune.testing import ScriptedProvider
from tests.histories import say
from tests.loops import chat_loop, reads_for_ever
from tests.providers.test_usage import rewriting


@pytest.mark.parametrize(
    ("base_url", "model", "seller"),
    [
        ("https://openrouter.ai/api/v1/", "openai/gpt-oss-120b", "openrouter"),
        ("https://api.groq.com/openai/v1/", "openai/gpt-oss-120b", "groq"),
        ("https://api.fireworks.ai/inference/v1/", "accounts/fireworks/models/gpt-oss-120b", "fireworks"),
    ],
)
def test_a_resellers_address_gives_its_price(base_url, model, seller):
    expected = genai_prices.calc_price(genai_prices.Usage(input_tokens=1000), model, provider_id=seller)
    assert tariff_at("openai", model, None, time.time(), base_url).usd(1000, 1000) == pytest.approx(
        float(expected.input_price)
    )


@pytest.mark.parametrize(("lifetime", "multiple"), [("ttl_30m_tokens", 1.25), ("ttl_12h_tokens", 2.5)])
def test_openais_writes_cost_by_their_lifetime(telemetry, lifetime, multiple):
    details = {"cache_write_tokens": 10_000, "cache_write_tokens_details": {lifetime: 10_000}}
    request = telemetry.pruner().session().prepare([say("user", "Hi")], model="gpt-5.6-sol")
    request.record({"input_tokens": 10_000, "input_tokens_details": details})
    plain = genai_prices.calc_price(genai_prices.Usage(input_tokens=10_000), "gpt-5.6-sol").input_price
    assert telemetry.total("prune.cost", scenario="pruned") == pytest.approx(float(plain) * multiple)


@pytest.mark.parametrize(
    "host", ["10.0.0.7:8000", "[::1]", "vllm", "llm.team.svc.cluster.local", "100.64.0.9", "gpu1.corp"]
)
def test_an_open_model_on_a_private_address_has_no_price_and_a_gateway_there_does(host):
    assert tariff_at("openai", "gpt-oss-20b", None, time.time(), f"http://{host}/v1").usd(1, 1) is None
    assert tariff_at("openai", "gpt-5.5", None, time.time(), f"http://{host}/v1").usd(1, 1) > 0


def test_a_self_hosted_model_reports_the_tokens_that_its_server_had_to_process(telemetry):
    prefill = {}
    for mode in ("off", "active"):
        provider = ScriptedProvider(reads_for_ever)
        client = provider.openai(base_url="http://127.0.0.1:8000/v1")
        chat_loop(telemetry.pruner(mode=mode).attach(client), model="gpt-oss-20b", tokens=1500).run(24)
        prefill[mode] = sum(r.prompt_tokens - r.cache_read_tokens for r in provider.requests)
    assert not telemetry.points("prune.cost")
    assert telemetry.total("prune.units", scenario="pruned") == prefill["active"] > prefill["off"]
    assert telemetry.total("prune.units", scenario="unpruned") == pytest.approx(prefill["off"], rel=0.02)
    assert {span["server.address"] for span in telemetry.evaluations} == {"127.0.0.1"}


@pytest.mark.parametrize("reporting", ["active", "shadow"])
def test_a_self_hosted_server_that_hides_its_cache_is_not_reported_as_a_saving(telemetry, caplog, reporting):
    def prefill(mode):
        provider = ScriptedProvider(reads_for_ever)
        http_client = rewriting(provider, lambda body: body["usage"].update(prompt_tokens_details=None))
        client = provider.openai().with_options(base_url="http://127.0.0.1:8000/v1", http_client=http_client)
        pruner = telemetry.pruner(mode=mode) if mode == reporting else Pruner(PruneConfig(mode=mode))
        chat_loop(pruner.attach(client), model="gpt-oss-20b", tokens=1500).run(24)
        return sum(r.prompt_tokens - r.cache_read_tokens for r in provider.requests)

    truth = {"pruned": prefill("active"), "unpruned": prefill("shadow")}
    for scenario, true in truth.items():
        assert telemetry.total("prune.units", scenario=scenario) == pytest.approx(true, rel=0.03)
    assert truth["pruned"] > truth["unpruned"]
    assert telemetry.total("prune.tokens", kind="cache_read") == 0
    assert "--enable-prompt-tokens-details" in caplog.text


def costs(usage, model):
    """The input cost and the whole cost of one call with this usage or response."""
    outcomes = []
    observer = SimpleNamespace(on_evaluation=lambda *_: None, on_outcome=outcomes.append)
    Pruner(observers=[observer]).session().prepare([say("user", "Hi")], model=model).record(usage)
    assert outcomes[0].pruned_cost == outcomes[0].unpruned_cost
    return outcomes[0].pruned_cost, outcomes[0].total_cost


def listed(model, context=None, **tokens):
    return genai_prices.calc_price(genai_prices.Usage(**tokens), model, price_context=context)


INPUT = {"input_tokens": 9000}


@pytest.mark.parametrize(
    ("model", "report", "context"),
    [
        ("gpt-5.5", {"usage": INPUT, "service_tier": "flex"}, {"service_tier": "flex"}),
        ("gpt-5.6-sol", {"usage": INPUT, "service_tier": "priority"}, {"service_tier": "priority"}),
        ("claude-opus-5", INPUT | {"speed": "fast", "service_tier": "standard"}, {"speed": "fast"}),
        ("gemini-4-carbon", {"promptTokenCount": 9000, "serviceTier": "FLEX"}, {"service_tier": "flex"}),
        (
            "gemini-4-carbon",
            {"prompt_token_count": 9000, "traffic_type": TrafficType.ON_DEMAND_PRIORITY},
            {"service_tier": "priority"},
        ),
    ],
)
def test_a_tier_has_the_price_that_genai_prices_lists_for_it(model, report, context):
    expected = float(listed(model, context, **INPUT).input_price)
    assert costs(report, model)[0] == pytest.approx(expected) != costs(INPUT, model)[0]


@pytest.mark.parametrize(
    ("model", "report", "multiple"),
    [
        ("claude-sonnet-5", INPUT | {"inference_geo": "us"}, 1.1),
        ("claude-sonnet-5", INPUT | {"inference_geo": "global", "service_tier": [7]}, 1),
        ("gpt-5.5", {"usage": INPUT, "service_tier": "a tier of the future"}, 1),
    ],
)
def test_other_terms_have_the_price_that_the_vendor_states(model, report, multiple):
    assert costs(report, model)[0] == pytest.approx(costs(INPUT, model)[0] * multiple)


@pytest.mark.parametrize(("tier", "multiple"), [("priority", 1.75), ("flex", 0.5), ("default", 1)])
def test_bedrocks_tiers(tier, multiple):
    usage = read_usage({"usage": {"inputTokens": 9000}, "serviceTier": {"type": tier}})
    tariff = tariff_at("aws.bedrock", "amazon.nova-pro-v1:0", None, time.time())
    assert tariff.on(usage.terms).usd(1, 1) == pytest.approx(tariff.usd(1, 1) * multiple)


@pytest.mark.parametrize(
    ("host", "model", "multiple"),
    [
        ("eu.api.openai.com", "gpt-5.5", 1.1),
        ("eu.api.openai.com", "gpt-5.2", 1),
        ("us-east5-aiplatform.googleapis.com", "claude-sonnet-5", 1.1),
        ("aiplatform.googleapis.com", "claude-sonnet-5", 1),
    ],
)
def test_a_regions_own_address_costs_more_on_recent_models(host, model, multiple):
    usual, there = (tariff_at(None, model, None, time.time(), url) for url in (None, f"https://{host}/v1"))
    assert there.usd(1, 1) == pytest.approx(usual.usd(1, 1) * multiple)


def test_a_compaction_and_an_advisor_are_billed_each_at_its_models_price():
    message = {"input_tokens": 1000, "output_tokens": 10}
    compaction = {"input_tokens": 100, "cache_read_input_tokens": 50_000, "output_tokens": 700}
    advisor = {"input_tokens": 2500, "output_tokens": 22}
    iterations = [
        compaction | {"type": "compaction"},
        message | {"type": "message"},
        advisor | {"type": "advisor_message", "model": "claude-opus-5"},
    ]
    prices = [
        listed("claude-sonnet-5", input_tokens=51_100, cache_read_tokens=50_000, output_tokens=710),
        listed("claude-opus-5", **advisor),
    ]
    assert costs(message | {"iterations": iterations}, "claude-sonnet-5") == pytest.approx(
        (float(sum(price.input_price for price in prices)), float(sum(price.total_price for price in prices)))
    )


@pytest.mark.parametrize(
    ("model", "usage", "read"),
    [
        ("gemini-3.5-flash", {"promptTokenCount": 1000, "toolUsePromptTokenCount": 8000}, 0),
        ("mistral-large-latest", {"prompt_tokens": 9000, "num_cached_tokens": 8000}, 8000),
    ],
)
def test_a_vendors_own_counts_are_in_the_bill(model, usage, read):
    assert costs(usage, model)[0] == pytest.approx(
        float(listed(model, input_tokens=9000, cache_read_tokens=read).input_price)
    )


@pytest.mark.parametrize(
    ("model", "window"),
    [("claude-haiku-4-5", 200_000), ("openai/gpt-4o", 128_000), ("prod-chat", None)],
)
def test_a_models_window(model, window):
    assert tariff_at("openai", model, None, time.time(), "https://gateway.example.com").window == window


@pytest.mark.parametrize(("model", "usd"), [("claude-opus-5-6", 4), ("claude-sonnet-5-6", 2)])
def test_the_newest_claude_models_have_a_price(model, usd):
    tariff = tariff_at("anthropic", model, None, time.time())
    assert (tariff.usd(1e6, 1), tariff.read) == pytest.approx((usd, 0.05))


@pytest.mark.parametrize(
    ("model", "read"),
    [
        ("team-opus-5-20261001", 0.1),
        ("team-opus-5.5", 0.05),
        ("team-sonnet-6", 0.05),
        ("team-haiku-5-5", 0.1),
        ("team-fable-5", 0.1),
        ("team-mythos-5-1", 0.025),
        ("team-gpt-35-turbo", 0.1),
        ("team-gpt-6", 0.1),
        ("team-gpt-6.1", 0.05),
        ("team-gemini-3.5", 0.1),
        ("team-gemini-4", 0.05),
        ("team-deepseek-7b", 0.1),
        ("team-deepseek-v4", 0.02),
    ],
)
def test_a_model_without_a_price_reads_at_the_rate_of_its_line(model, read):
    tariff = tariff_at(None, model, None, time.time())
    assert (tariff.usd(1, 1), tariff.read) == (None, read)
