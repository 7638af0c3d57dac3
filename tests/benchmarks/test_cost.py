"""The cost benchmark measures what it says, and its targets can fail."""

import pytest
from langchain.agents.middleware import ContextEditingMiddleware, ModelRequest

from tests.benchmarks import cost, cost_by_work, cost_peers
from tests.benchmarks.agent_runs import generate
from tests.benchmarks.billing import counts
from tests.benchmarks.cost import MODELS, ONE, SIXTEEN, Score
from tests.benchmarks.cost_tuning import estimated_counts
from tests.benchmarks.deployments import Result

RUN = generate(2, calls=20)
BATCHES = {"max_tokens": 1, "keep_pairs": 3, "min_clear_tokens": 4000}


@pytest.mark.parametrize("name", ["gpt-5.5", "claude-opus-5-5"])
def test_our_fires_and_bill_are_read_from_the_providers_records(name):
    ours = cost.score_ours(MODELS[name], [generate(2, calls=45)], workers=1)

    assert min(ours.protected) > cost.FAIR_PROTECTION
    assert ours.cost != 1
    assert ours.reported == pytest.approx(ours.cost, abs=cost.REPORTED_WITHIN)


@pytest.mark.parametrize("name", ["gpt-5.5", "gpt-5.6-sol"])
def test_a_peers_edits_reach_the_provider_and_cost_what_tuning_estimates(name):
    model, schedule = MODELS[name], cost_peers.schedule_of("ClearToolResults", BATCHES, RUN)
    sent = counts(RUN, model, schedule)

    assert sum(sent[-1]) < sum(counts(RUN, model)[-1]) - 4000
    assert model.price(estimated_counts(RUN, model, schedule)) == pytest.approx(model.price(sent), rel=0.02)


def test_a_peer_is_refused_where_thinking_is_signed():
    assert cost.score_peer(MODELS["claude-opus-5-5"], [RUN], "ClearToolResults", BATCHES) is None


def test_the_short_cut_through_langchain_sends_what_its_middleware_does():
    settings = {"trigger": 4000, "keep": 2, "clear_at_least": 2000, "stages": 3}
    middleware = ContextEditingMiddleware(edits=cost_peers.langchain_edits(**settings))
    expected = [
        middleware.wrap_model_call(
            ModelRequest(model=None, messages=history),
            lambda request: [message.content for message in request.messages if message.type == "tool"],
        )
        for history in cost_peers.langchain_histories(RUN)
    ]

    assert "[cleared]" in expected[-1]
    assert list(cost_peers.context_editing(RUN, **settings)) == expected


@pytest.mark.parametrize(
    ("name", "change", "miss"),
    [
        (ONE, {"cost": 1.0, "reported": 1.0}, "saves nothing"),
        (ONE, {"dearest": 1.2}, "dearer than"),
        (ONE, {"reported": 0.75}, "reports a cost"),
        (ONE, {"protected": [9000, 3000]}, "protects under"),
        (SIXTEEN, {"cost": 0.86, "reported": 0.86}, "adds more than"),
        ("peer", {"cost": 0.79}, "peer is cheaper"),
        ("ClearToolResults, tuned", {"cost": 0.76}, "tuned is cheaper"),
    ],
)
def test_each_target_can_be_missed(name, change, miss):
    good = Score(cost=0.8, dearest=1.0, untouched=0, protected=[8000], reported=0.8)
    scores = {ONE: good, SIXTEEN: good, "peer": good._replace(cost=0.9), "refused peer": None}
    scores["ClearToolResults, tuned"] = good._replace(cost=0.78)
    model = MODELS["gpt-5.5"]

    assert not list(cost.missed_targets(model, scores))
    assert miss in "; ".join(cost.missed_targets(model, scores | {name: scores[name]._replace(**change)}))


@pytest.mark.parametrize(
    ("change", "miss"),
    [
        ({"attached": 90, "pruned": 90}, "costs 0.900"),
        ({"unpruned": 104}, "overstates its saving by 0.040"),
        ({"compacts": True, "compacted": 104}, "overstates its saving by 0.040"),
    ],
)
def test_each_target_of_a_kind_of_work_can_be_missed(change, miss):
    kind = cost_by_work.KINDS["long tasks"]
    good = Result(100, 60, pruned=60, unpruned=100, compacted=90, fires=3, refetches=0, compacts=False)

    assert not list(cost_by_work.missed_targets(kind, good))
    assert miss in "; ".join(cost_by_work.missed_targets(kind, good._replace(**change)))
