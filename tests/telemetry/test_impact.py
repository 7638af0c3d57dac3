from collections import Counter
from random import Random
from statistics import fmean

import pytest

from otel_prune.tools.impact import (
    CALLS,
    COST,
    FIGURES,
    SCORE,
    UNITS,
    compare,
    do_scores_match,
    headlines,
)
from tests.telemetry.tasks import Run, Task, generated_runs, published_runs, split, sums

UNDECIDED = "not enough data yet"
SPLITS = 200


def verdicts(tasks):
    return [comparison.verdict for comparison in headlines(sums(tasks)).values()]


def alike(mode, run, count=64):
    return [Task(mode, n % 32, run) for n in range(count)]


def times_called_different(runs, **sizes):
    called = Counter()
    for seed in range(SPLITS):
        totals = sums(split(Random(seed), runs, runs, **sizes))
        called.update(figure.title for figure in FIGURES if compare(totals, figure, 0).verdict != UNDECIDED)
    return called


def test_a_difference_and_its_interval_by_hand():
    # In every group the active arm has two tasks of 10 calls, or two of 20. Its residuals are all 10 or -10.
    active = [Task("active", n % 32, Run(1, 10 + n % 2 * 10, 1)) for n in range(64)]
    comparison = compare(sums(active + alike("holdout", Run(1, 10, 1), 32)), CALLS)
    margin = 1.96 * (32 / 31 * (32 * 100 + 1) / 64 * (1 / 64 + 1 / 32)) ** 0.5
    assert (comparison.active[:2], comparison.holdout[:2]) == ((64, 15), (32, 10))
    assert comparison.difference == pytest.approx((5, 5 - margin, 5 + margin))
    assert comparison.verdict == "worse"


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (Run(0.05, 5, 0.9), ["better"] * 3),
        (Run(0.2, 20, 0.1), ["worse"] * 3),
        (Run(0.1, 10, 0.5), ["no worse than"] * 3),
    ],
)
def test_less_is_better_but_for_the_score(run, expected):
    assert verdicts(alike("active", run, 96) + alike("holdout", Run(0.1, 10, 0.5))) == expected


@pytest.mark.parametrize(("active", "holdout"), [(0, 0), (10, 10), (1000, 29), (1000, 0), (0, 1000)])
def test_too_few_tasks_in_either_arm_decide_nothing_however_far_apart(active, holdout):
    tasks = alike("active", Run(1, 500, 0), active) + alike("holdout", Run(9, 5, 1), holdout)
    assert verdicts(tasks) == [UNDECIDED] * 3
    assert all(compare(sums(tasks), figure).difference is None for figure in FIGURES)


def test_tasks_that_all_succeed_still_leave_room_for_harm():
    tasks = alike("active", Run(1, 5, 1), 30) + alike("holdout", Run(1, 5, 1), 30)
    assert compare(sums(tasks), SCORE).difference.low < -0.09


def test_tasks_without_a_score_are_not_failures():
    tasks = alike("active", Run(1, 5, 1)) + alike("active", Run(1, 5, None)) + alike("holdout", Run(1, 5, 1))
    assert compare(sums(tasks), SCORE).active[:2] == (64, 1)


def test_an_unpriced_model_is_compared_in_token_units():
    tasks = alike("active", Run(1, 5, 1, is_priced=False)) + alike("holdout", Run(2, 5, 1, is_priced=False))
    cost = headlines(sums(tasks))["cost"]
    assert (cost.figure, cost.verdict, compare(sums(tasks), COST).active.mean) == (UNITS, "better", None)


def test_an_arm_that_lacks_usage_is_not_called_cheaper():
    holdout = alike("holdout", Run(1, 5, 1)) + alike("holdout", Run(1, 5, 1, has_usage=False))
    assert verdicts(alike("active", Run(1, 5, 1)) + holdout)[0] == UNDECIDED


def test_the_same_published_run_in_both_arms_is_seldom_called_different(recordings):
    assert max(times_called_different(published_runs(recordings)["unmasked"]).values()) <= 0.08 * SPLITS


@pytest.mark.parametrize(("success", "share"), [(0.5, 0.5), (0.97, 0.1)], ids=["even", "lopsided"])
def test_the_same_generated_run_in_both_arms_is_seldom_called_different(success, share):
    called = times_called_different(generated_runs(Random(0), success=success), count=400, share=share)
    assert max(called.values()) <= 0.08 * SPLITS


@pytest.mark.parametrize(
    ("figure", "margin", "expected"),
    [(COST, 9, "worse"), (COST, 11, "no worse than"), (SCORE, 14, "worse"), (SCORE, 15, "no worse than")],
)
def test_the_margin_is_points_of_the_score_and_a_share_of_the_others(figure, margin, expected):
    # Cost rises by 10%. The score falls by 10 points, and the interval's bad end is at 14.4.
    totals = sums(alike("active", Run(22, 5, 0.2)) + alike("holdout", Run(20, 5, 0.3)))
    comparison = compare(totals, figure, margin)
    assert (comparison.verdict, comparison.is_harm_shown) == (expected, True)


def times_no_worse(active, holdout, margin):
    splits = (sums(split(Random(seed), active, holdout)) for seed in range(SPLITS))
    return sum(compare(each, SCORE, margin).verdict in ("no worse than", "better") for each in splits)


def test_the_published_large_window_is_no_worse_and_the_small_one_is_not(recordings):
    runs = published_runs(recordings)
    assert times_no_worse(runs["large_window"], runs["unmasked"], 10) > SPLITS / 2
    assert times_no_worse(runs["small_window"], runs["unmasked"], 5) <= 0.05 * SPLITS


def test_a_harm_as_large_as_the_margin_is_seldom_called_no_worse():
    active, holdout = ([Run(1, 5, n < successes) for n in range(100)] for successes in (45, 50))
    assert times_no_worse(active, holdout, 5) <= 0.05 * SPLITS


def test_one_score_too_many_in_a_group_stops_the_scores_verdict_and_no_other():
    totals = sums(alike("active", Run(1, 5, 1)) + alike("holdout", Run(2, 5, 1)))
    totals["prune.impact.scored", "holdout", 3] += 1
    found = headlines(totals)
    assert (found["score"].verdict, found["score"].difference) == ("scores do not match tasks", None)
    assert found["cost"].verdict == "better"


@pytest.mark.parametrize(("count", "scored"), [(20, 1), (1000, 1), (1000, 0.5), (5000, 0.6)])
def test_scores_under_wrong_names_are_noticed_and_those_under_right_ones_are_not(count, scored):
    runs, matches = [Run(1, 5, 1 if n < 100 * scored else None) for n in range(100)], Counter()
    for seed in range(20):
        right, other = (sums(split(Random(f"{seed} {each}"), runs, runs, count)) for each in "ab")
        wrong = {key: n for key, n in right.items() if "score" not in key[0]}
        wrong |= {key: n for key, n in other.items() if "score" in key[0]}
        matches.update(right=do_scores_match(right), wrong=do_scores_match(wrong))
    assert (matches["right"], matches["wrong"] <= 1) == (20, True)


def test_the_interval_holds_a_true_difference():
    active, holdout = generated_runs(Random(0), price=0.5), generated_runs(Random(1))
    truth = fmean(run.cost for run in active) - fmean(run.cost for run in holdout)
    found = [compare(sums(split(Random(seed), active, holdout, 400)), COST) for seed in range(SPLITS)]
    assert sum(each.difference.low <= truth <= each.difference.high for each in found) >= 0.95 * SPLITS
    assert sum(each.verdict == "better" for each in found) >= 0.8 * SPLITS
