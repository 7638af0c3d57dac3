"""Usage that arrives after that of a later request, as a slow stream's does."""

import pytest

from tests.histories import Worker, count_tokens

MODEL = "gpt-5.5"


def usage(request, cached):
    return {
        "prompt_tokens": count_tokens(request.messages),
        "prompt_tokens_details": {"cached_tokens": cached},
    }


@pytest.mark.parametrize("is_late", [False, True], ids=["in order", "overtaken"])
def test_a_miss_is_charged_to_pruning_if_a_later_request_may_have_caused_it(telemetry, is_late):
    task, cached = Worker(telemetry.pruner(policy="threshold").session()), 0
    for _ in range(2):
        request = task.session.prepare(task.history, model=MODEL)
        request.record(usage(request, cached))
        cached = count_tokens(request.messages)
        task.add(5000)
    slow = task.session.prepare(task.history, model=MODEL)
    if is_late:
        task.add(5000)
        fire = task.session.prepare(task.history, model=MODEL)
        fire.record(usage(fire, 0))
        assert fire.evaluation.decision == "fire"

    def extra_cost():
        return telemetry.total("prune.cost", scenario="pruned") - telemetry.total(
            "prune.cost", scenario="unpruned"
        )

    before = extra_cost()
    slow.record(usage(slow, 0))
    assert slow.evaluation.omitted_tokens == 0
    assert (extra_cost() - before > 0.001) == is_late


def test_an_overtaken_report_is_not_taken_for_a_gateways_overlap(telemetry):
    """Its cache read fits the later request's size less its own read, which in order would be proof."""
    task = Worker(telemetry.pruner(mode="shadow").session(), "anthropic")
    task.add(9000)
    slow = task.session.prepare(task.history, model="claude-sonnet-5")
    task.add(1000)
    later = task.session.prepare(task.history, model="claude-sonnet-5")
    later.record({"input_tokens": 9000, "cache_read_input_tokens": 8000})
    slow.record({"input_tokens": 9000, "cache_read_input_tokens": 8500})
    assert telemetry.total("prune.context") == 17_000 + 17_500
