"""`keep` must make Anthropic's server clear just what we planned, however it counts."""

import json

import httpx2
import pytest

from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.histories import ROUNDS, say
from tests.loops import Loop

SIZES = [2000, 3, 2000, 2000, 8, 2000, 3]  # in tokens; those of a few bytes are never cleared


def script(turn):
    return Reply(calls=[("ask_user" if turn % 5 == 2 else "read", {"page": turn})], thinking="Next.")


def run(telemetry, miscount=0):
    """With `miscount`, a gateway stands for a server that keeps so many more than it was told to."""
    provider = ScriptedProvider(script, cache="documented")
    inner = provider.http_client()

    def gateway(request):
        body = json.loads(request.content)
        for edit in body.get("context_management", {}).get("edits", []):
            edit["keep"]["value"] += miscount
        return inner.post(
            request.url, json=body, headers={k: v for k, v in request.headers.items() if "anthropic" in k}
        )

    client = provider.anthropic().with_options(
        http_client=httpx2.Client(transport=httpx2.MockTransport(gateway))
    )
    create = telemetry.pruner(policy="threshold").attach(client).messages.create
    loop = Loop("anthropic", create, model="claude-opus-5-5", cache_control={"type": "ephemeral"})
    for call in range(40):
        loop.tokens = SIZES[call % len(SIZES)]
        loop.run(1)
    planned, fired = [], 0
    for span in telemetry.evaluations:
        planned.append(fired := fired + span["candidate_count"] * ("reason" not in span))
    return provider.requests, planned


def test_short_results_and_kept_tools_do_not_move_the_servers_boundary(telemetry):
    requests, planned = run(telemetry)
    assert [request.cleared_tool_uses for request in requests] == planned
    assert planned[-1] > 10
    assert requests[-1].body["context_management"]["edits"][0]["exclude_tools"] == ["ask_user"]
    for before, request, outcome in zip(requests[1:], requests[2:], telemetry.outcomes[2:], strict=False):
        assert outcome == "fire" or request.cache_read_tokens >= before.prompt_tokens - 20


def test_a_server_that_clears_more_than_planned_is_told_to_keep_more(telemetry):
    requests, planned = run(telemetry, miscount=-2)
    excess = [request.cleared_tool_uses - count for request, count in zip(requests, planned, strict=True)]
    assert max(excess) == 2
    assert max(excess[-20:]) <= 0


@pytest.mark.parametrize("miscount", [-2, 2])
def test_only_what_the_server_says_it_cleared_is_reported(telemetry, miscount):
    requests, _ = run(telemetry, miscount)
    assert telemetry.total("prune.tokens", kind="omitted") == sum(r.cleared_tokens for r in requests) > 0


@pytest.mark.parametrize("store", ["memory", "none"])
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("read", {}), "The user rejected this call, and says: leave the billing tables alone."),
        (("read", {"path": "skills/pdf/SKILL.md"}), filler(1500)),
    ],
    ids=["a refusal", "a skill's file"],
)
@pytest.mark.parametrize(("tool", "cleared"), [("read", 2), ("bash", 8)], ids=["by stopping", "by tool"])
def test_a_persons_words_are_spared(telemetry, store, call, words, tool, cleared):
    """They are the third result, and the others come from `tool`."""
    provider = ScriptedProvider(lambda turn: Reply(calls=[call if turn == 2 else (tool, {"n": turn})]))
    create = telemetry.pruner(store=store, policy="threshold").attach(provider.anthropic()).messages.create
    loop = Loop("anthropic", create, model="claude-opus-5-5").run(3)
    loop.history[-1]["content"][0]["content"] = words
    last = loop.run(9) and provider.requests[-1]
    assert last.cleared_tool_uses == cleared
    assert last.body["context_management"]["edits"][0].get("exclude_tools") == (
        ["read"] if tool == "bash" else None
    )
    assert sum(span["candidate_count"] for span in telemetry.evaluations if "reason" not in span) == cleared


def test_a_refusal_that_stops_the_servers_edge_is_given_as_the_reason(telemetry):
    history, provider = [say("user", "Go.")], ScriptedProvider(script)
    create = telemetry.pruner().attach(provider.anthropic()).messages.create
    for call in range(10):
        create(model="claude-opus-5-5", max_tokens=9, messages=history)
        output = (
            "The user rejected this call, and wants the tests run first." if call == 3 else filler(5000, call)
        )
        history += ROUNDS["anthropic"](f"c{call}", output)
    assert telemetry.outcomes[3] == "fire"
    assert telemetry.outcomes[-3:] == ["behind_kept_result"] * 3
