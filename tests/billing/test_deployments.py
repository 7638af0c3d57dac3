"""Whatever the deployment, the saving that we report is the one on the provider's own bill."""

import random

import pytest

from tests.benchmarks.billing import MODELS
from tests.benchmarks.deployments import Deployment, Work, compare

# In the last two, a new process and the one before it disagree on what to clear, after a trim or a pause.
SEEDS = [*range(30), 72, 164]
# As shares of the unpruned bill. A worker that missed calls goes by bytes, and so undercounts dense text.
MAY_OVERSTATE, MAY_UNDERSTATE, FLEET_MAY_UNDERSTATE = 0.03, 0.03, 0.15


def draw(seed):
    dice = random.Random(seed)

    def sometimes(chance, *values, otherwise=None):
        return dice.choice(values) if dice.random() < chance else otherwise

    chat = {"turns": (11, 14), "rounds": (1, 3), "pauses": sometimes(0.5, 0.2, 0.5, otherwise=0)}
    shape = dice.choice(
        [
            {"rounds": (25, 45)},
            {"conversations": 3, "rounds": (5, 18)},
            {"rounds": (35, 45), "result": 2500, "compacts_at": 100_000},
            chat,
            chat | {"keeps_turns": dice.randint(5, 9)},
            chat | {"summarises_after": dice.randint(5, 9)},
        ]
    )
    habits = {
        "opening": dice.choice((600, 3000, 12_000)),
        "result": dice.choice((900, 1600, 2500)),
        "logs": sometimes(0.5, 0.4, 1, otherwise=0),
        "refetches": sometimes(0.35, 0.1, 0.2, otherwise=0),
    }
    return Deployment(
        model=list(MODELS.values())[seed % len(MODELS)],
        work=Work(**habits | shape),
        workers=sometimes(0.5, 2, 4, 16, otherwise=1),
        stickiness=dice.choice((0, 0.8)),
        restarts_after=sometimes(0.4, 1, 7, 12, 20),
        seed=seed,
    )


def assert_reported_as_billed(deployment):
    result = compare(deployment)
    sees_every_call = deployment.workers == 1 and not deployment.restarts_after

    assert result.pruned == pytest.approx(result.attached)
    assert result.overstated <= MAY_OVERSTATE, deployment
    assert result.understated <= (MAY_UNDERSTATE if sees_every_call else FLEET_MAY_UNDERSTATE), deployment
    return result


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reported_saving_is_the_one_on_the_bill(seed):
    assert_reported_as_billed(draw(seed))


@pytest.mark.parametrize("model", ["gpt-5.6-sol", "claude-opus-5-5"], ids=["client", "server"])
def test_refetches_are_charged_to_pruning(model):
    work = Work(rounds=(25, 25), result=2000, logs=0.5, refetches=0.3)
    assert assert_reported_as_billed(Deployment(MODELS[model], work)).refetches > 2


def test_a_host_that_compacts_makes_a_saving_inside_the_range():
    work = Work(rounds=(45, 45), result=2500, compacts_at=100_000)
    result = assert_reported_as_billed(Deployment(MODELS["gpt-5.6-sol"], work))
    assert result.compacted < result.plain < result.unpruned


def test_a_fire_is_not_free_after_a_pause_that_the_cache_outlasts():
    work = Work(turns=(6, 6), rounds=(2, 2), result=2000, pauses=1)
    assert assert_reported_as_billed(Deployment(MODELS["gpt-5.5"], work, seed=1)).fires


def test_refetched_results_are_still_our_cost_after_a_trim():
    work = Work(turns=(10, 10), rounds=(2, 2), result=2500, refetches=0.3, keeps_turns=6)
    assert assert_reported_as_billed(Deployment(MODELS["gpt-5.6-sol"], work, seed=2)).refetches


def test_a_refetched_result_is_priced_as_missed_when_a_trim_loses_the_cache():
    work = Work(turns=(11, 14), rounds=(1, 3), result=2500, refetches=0.1, keeps_turns=6)
    result = compare(Deployment(MODELS["claude-sonnet-5"], work, seed=193))
    assert result.refetches and abs(result.overstated) < 0.01


def test_a_trim_that_drops_the_thinking_is_not_taken_for_another_workers_fire():
    work = Work(turns=(9, 9), rounds=(2, 2), keeps_turns=6)
    assert_reported_as_billed(Deployment(MODELS["claude-sonnet-5"], work, seed=1))


@pytest.mark.parametrize("habit", [{"pauses": 0.4}, {"keeps_turns": 5}], ids=["pauses", "trims"])
def test_a_miss_that_a_person_may_have_caused_is_no_loss_to_a_new_process(habit):
    work = Work(turns=(12, 12), rounds=(1, 3), opening=600, result=2500, **habit)
    result = compare(Deployment(MODELS["gpt-5.6-sol"], work, restarts_after=1, seed=4))
    assert result.overstated <= 0 and result.pruned / result.unpruned < max(1, result.cost) + 0.01
