"""No saving is claimed against a prompt that the worker could not have sent."""

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.billing.baseline import limit_of
from tests.billing.test_baseline import Outcomes
from tests.histories import Worker


@pytest.mark.parametrize("mode", ["active", "shadow"])
@pytest.mark.parametrize(
    ("model", "setting", "limit"),
    [("claude-haiku-4-5", None, 200_000), ("gpt-5.5", None, 272_000), ("claude-haiku-4-5", 290_000, 290_000)],
)
def test_past_the_limit_calls_are_counted_and_no_saving_is_claimed(mode, model, setting, limit):
    outcomes = Outcomes()
    pruner = Pruner(PruneConfig(mode=mode, context_limit=setting), observers=[outcomes])
    Worker(pruner.session(), model=model).run(*[20_000] * 16)
    fitting = (limit - 1000) // 20_000 + 1
    assert [outcome.past_limit for outcome in outcomes] == [False] * fitting + [True] * (17 - fitting)
    assert outcomes[fitting - 1].omitted_tokens > limit * 0.7
    for outcome in outcomes[fitting:]:
        assert (outcome.omitted_tokens, outcome.unpruned_cost <= outcome.pruned_cost) == (0, True)


@pytest.mark.parametrize(
    ("asked", "size"),
    [
        ({"edits": [{"type": "compact_20260112"}]}, 150_000),
        (
            {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 60_000}}]},
            60_000,
        ),
        ([{"type": "compaction", "compact_threshold": 90_000}], 90_000),
        ({"edits": "junk"}, 272_000),
    ],
)
def test_a_request_that_asks_the_provider_to_compact_names_its_limit(asked, size):
    assert limit_of(None, 1_000_000, asked).tokens == size


@pytest.mark.parametrize("settings", [{}, {"context_limit": 200_000}, {"mode": "shadow"}], ids=str)
def test_past_100000_tokens_the_saving_is_a_range_unless_the_limit_is_known(settings):
    outcomes = Outcomes()
    Worker(Pruner(PruneConfig(**settings), observers=[outcomes]).session(), model="gpt-5.5").run(*[9000] * 20)
    is_lower = [each.compacted_units < each.unpruned_units for each in outcomes]
    assert is_lower == [each.compacted_cost < each.unpruned_cost for each in outcomes]
    assert is_lower == [False] * 12 + [not settings] * 9


@pytest.mark.parametrize("error", [None, ValueError("Out of memory: the prompt is too long")])
def test_an_overflow_changes_no_other_conversations_figures(error):
    def saving(has_overflowed):
        outcomes = Outcomes()
        pruner = Pruner(observers=[outcomes])
        (failing := Worker(pruner.session("a"), model="gpt-5.5")).run(5000, 5000)
        if has_overflowed:
            failing.session.prepare(failing.history, model="gpt-5.5").record_overflow(error)
        outcomes.clear()
        Worker(pruner.session("b"), model="gpt-5.5").run(*[5000] * 12)
        return outcomes.saving

    assert saving(True) == saving(False) > 0
