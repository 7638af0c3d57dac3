"""A provider looks back only so far from a marker, and the cache model must know it."""

import pytest

from otel_prune.testing import ScriptedProvider, filler
from tests.loops import Loop, reads_for_ever

OPENING = 20_000
SET_UPS = {
    "anthropic": {"model": "claude-sonnet-5", "cache_control": {"type": "ephemeral"}},
    "chat": {"model": "gpt-5.6-sol"},
}


def first_fire(telemetry, api, mode, tokens):
    """Run up to the first fire, with no markers of ours. Returns its request, and the cost with pruning."""
    provider = ScriptedProvider(reads_for_ever)
    settings = {"policy": "threshold", "cache_markers": False, "protected_tokens": 2000, "min_savings": 4000}
    client = telemetry.pruner(mode=mode, **settings).attach(
        provider.openai() if api == "chat" else provider.anthropic()
    )
    create = (client.chat.completions if api == "chat" else client.messages).create
    loop = Loop(api, create, opening=filler(OPENING), tokens=tokens, **SET_UPS[api])
    telemetry.forget_spans()
    while "fire" not in telemetry.outcomes:
        loop.run(1)
    return provider.requests[-1], telemetry.total("prune.cost", scenario="pruned", mode=mode)


@pytest.mark.parametrize(
    ("tokens", "is_in_reach"), [(2500, True), (250, False)], ids=["few turns", "many turns"]
)
@pytest.mark.parametrize("api", SET_UPS)
def test_shadow_mode_knows_whether_a_fire_still_finds_the_opening(telemetry, api, tokens, is_in_reach):
    request, billed = first_fire(telemetry, api, "active", tokens)
    _, predicted = first_fire(telemetry, api, "shadow", tokens)
    assert (request.cache_read_tokens >= OPENING) == is_in_reach
    assert predicted == pytest.approx(billed, rel=0.03)
