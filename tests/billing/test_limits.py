"""No saving is claimed against a prompt that the worker could not have sent."""

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.billing.baseline import baseline_of
from otel_prune.providers.prices import tariff_at
from tests.billing.test_baseline import Outcomes
from tests.histories import Worker, say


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
    assert baseline_of(None, tariff_at(None, "claude-sonnet-5", None, 0), asked, None).limit.tokens == size


class Fleet:
    """A Pruner with a holdout, and tasks in either arm."""

    def __init__(self):
        self.outcomes, self.names = Outcomes(), map(str, range(100))
        self.pruner = Pruner(PruneConfig(holdout=0.5), observers=[self.outcomes])

    def task(self, arm, results, agent="coder"):
        name = next(name for name in self.names if self.pruner.arm(name) == arm)
        worker = Worker(self.pruner.session(name, agent=agent), opening=f"Task {name}.")
        worker.run(*[5000 if arm == "active" else 5100] * results)
        return worker

    def results_at_the_limit(self, agent="coder"):
        """How many an active task has when it first passes the limit."""
        self.outcomes.clear()
        self.task("active", 14, agent)
        return next((calls for calls, outcome in enumerate(self.outcomes) if outcome.past_limit), None)


@pytest.mark.parametrize(
    "compacted",
    [
        lambda history: [say("user", "A summary.")],
        lambda history: [history[0], say("user", "A summary.")],
        lambda history: [say("user", "A summary."), *history[-4:]],
    ],
)
def test_an_agents_limit_is_learnt_from_its_unpruned_conversations(compacted):
    fleet = Fleet()
    worker = fleet.task("holdout", 8)
    worker.call(compacted(worker.history))
    assert (fleet.results_at_the_limit(), fleet.results_at_the_limit("another agent")) == (9, None)


def test_a_conversation_that_goes_on_shows_that_an_early_compaction_was_no_limit():
    fleet = Fleet()
    fleet.task("holdout", 5).call([say("user", "A summary.")])
    assert fleet.results_at_the_limit() == 6
    fleet.task("holdout", 9)
    assert fleet.results_at_the_limit() is None


def test_a_sub_agent_under_a_pruned_tasks_name_sets_no_limit():
    fleet = Fleet()
    fleet.task("active", 8).call([say("user", "Look this up.")])
    assert fleet.results_at_the_limit() is None


def test_an_agents_limit_is_learnt_from_an_overflow():
    fleet = Fleet()
    worker = fleet.task("holdout", 7)
    worker.add(5100)
    worker.session.prepare(worker.history).record_overflow()
    assert fleet.results_at_the_limit() == 9
