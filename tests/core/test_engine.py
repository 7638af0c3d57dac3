import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_prune.core.engine import Estimators, decide


def decided(tokens, results=(), budget=100, min_savings=0, seen=None, objection=None, before=None):
    return decide(
        history_len=len(tokens),
        seen=len(tokens) if seen is None else seen,
        results=results,
        protected_tokens=budget,
        min_savings=min_savings,
        estimators=Estimators(
            before or (lambda index: sum(tokens[:index])),
            lambda count: sum(tokens[index] for index in results[:count]),
        ),
        objection=lambda count, savings: objection,
    )


@pytest.mark.parametrize(("tail", "start", "held"), [(99, 1, 599), (100, 1, 600), (101, 2, 101)])
def test_the_entry_that_exceeds_the_budget_is_protected_whole(tail, start, held):
    decision = decided([500, 500, tail - 40, 40], results=[0, 1])
    assert decision.boundary == (start, held)
    assert decision.candidates == start


@given(st.lists(st.integers(0, 60), max_size=30), st.integers(1, 300))
def test_the_boundary_is_where_walking_back_would_stop(tokens, budget):
    crossing = [index for index in range(len(tokens)) if sum(tokens[index:]) > budget]
    assert decided(tokens, budget=budget).boundary.start == max(crossing, default=0)


def test_a_budget_of_zero_protects_nothing():
    decision = decided([10, 10], results=[0, 1], budget=0)
    assert (decision.boundary.start, decision.candidates) == (2, 2)


def test_an_unseen_result_is_no_candidate():
    assert decided([10, 10, 500], results=[0, 1], seen=1).candidates == 1


@pytest.mark.parametrize(("min_savings", "reason"), [(499, None), (500, None), (501, "below_min_savings")])
def test_savings_equal_to_the_threshold_fire(min_savings, reason):
    decision = decided([500, 200], results=[0], min_savings=min_savings)
    assert (decision.reason, decision.savings) == (reason, 500)


def test_an_objection_counts_only_once_the_threshold_is_met():
    assert decided([500, 200], [0], objection="below_payback").reason == "below_payback"
    assert decided([500, 200], [0], min_savings=501, objection="below_payback").reason == "below_min_savings"


@pytest.mark.parametrize(
    "before",
    [lambda i: None, lambda i: -1, lambda i: math.nan, lambda i: math.inf, lambda i: "7", lambda i: 900 - i],
)
def test_a_malformed_estimate_means_no_boundary(before):
    decision = decided([500, 500, 500], results=[0], before=before)
    assert (decision.boundary, decision.reason) == (None, "no_candidates")
