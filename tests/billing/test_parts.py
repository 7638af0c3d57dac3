"""The prompt by part."""

import json

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.loops import Loop

SCHEMA = {"type": "object", "properties": {}}
DEFINITIONS = {"read": filler(500), "never_used": filler(1500)}
TOOLS = {
    "chat": lambda name, text: {
        "type": "function",
        "function": {"name": name, "description": text, "parameters": SCHEMA},
    },
    "responses": lambda name, text: {
        "type": "function",
        "name": name,
        "description": text,
        "parameters": SCHEMA,
    },
    "anthropic": lambda name, text: {"name": name, "description": text, "input_schema": SCHEMA},
}


class Outcomes(list):
    on_outcome = list.append

    def on_evaluation(self, evaluation, duration):
        pass


def outcomes_of(api, **settings):
    provider = ScriptedProvider(
        lambda turn: Reply(filler(100, turn), calls=[("read", {"text": filler(400, turn)})])
    )
    pruner = Pruner(PruneConfig(policy="threshold", **settings), observers=[outcomes := Outcomes()])
    client = pruner.attach(provider.anthropic() if api == "anthropic" else provider.openai())
    resource = {"chat": lambda: client.chat.completions, "responses": lambda: client.responses}
    system = {"chat": {}, "responses": {"instructions": filler(3000)}, "anthropic": {"system": filler(3000)}}
    tools = [TOOLS[api](*definition) for definition in DEFINITIONS.items()]
    create = resource.get(api, lambda: client.messages)().create
    loop = Loop(api, create, filler(1000), 3000, tools=tools, **system[api])
    if api == "chat":
        loop.history.insert(0, {"role": "system", "content": filler(3000)})
    loop.run(9)
    return outcomes


@pytest.mark.parametrize("settings", [{}, {"mode": "shadow"}, {"store": "none"}], ids=json.dumps)
@pytest.mark.parametrize("api", TOOLS)
def test_the_parts_are_true_and_add_up_to_the_usage(api, settings):
    outcomes = outcomes_of(api, **settings)
    assert [sum(outcome.prompt_parts) for outcome in outcomes] == [
        outcome.prompt_tokens for outcome in outcomes
    ]
    kept = 15_000 if settings.get("mode") == "shadow" else 3000
    assert outcomes[-1].prompt_parts == pytest.approx(
        (3000, 2000, 1000, 800, 3200, 9000, kept), rel=0.1, abs=200
    )
    assert outcomes[-1].unused_tools == ()


@pytest.mark.parametrize("api", TOOLS)
def test_with_tool_names_those_not_yet_called_are_named(api):
    first, *_, last = outcomes_of(api, tool_names=True)
    assert [tool for tool, _ in first.unused_tools] == ["read", "never_used"]
    assert dict(last.unused_tools) == {"never_used": pytest.approx(1500, rel=0.1)}
