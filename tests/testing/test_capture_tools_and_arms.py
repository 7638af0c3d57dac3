"""The fixture with tool names, and with a holdout."""

from dataclasses import replace

import pytest

from otel_prune import OpenTelemetryObserver
from otel_prune.base.reports import ClearedCall
from otel_prune.telemetry import catalogue
from tests.telemetry.reports import FIRE, OUTCOME, report_everything
from tests.testing.test_capture import emit, failure, run_agent


def test_the_cleared_tools_must_be_exactly_those_named(prune_capture):
    report_everything()
    emit(5000, agent="coder", cleared_calls=(ClearedCall("call_3", "read"),))
    assert prune_capture.cleared_tools == ["read", "grep", "read"]
    assert len(prune_capture.assert_cleared("grep", "read")) == 3
    assert prune_capture.assert_cleared("read", agent="coder") == [("call_3", "read")]
    assert failure(prune_capture.assert_cleared, "read", "ls").splitlines() == [
        "Results cleared: 2 of 'read', 1 of 'grep'.",
        "Wanted, but not cleared: 'ls'.",
        "Cleared, but not wanted: 'grep'.",
    ]
    assert "No fire with agent='nobody'" in failure(prune_capture.assert_cleared, "read", agent="nobody")
    with pytest.raises(TypeError, match="an argument of its own"):
        prune_capture.assert_cleared(["read", "grep"])


def test_without_tool_names_every_question_about_tools_fails_and_says_so(prune_capture):
    run_agent()
    for question in (
        lambda: prune_capture.assert_cleared("read"),
        lambda: "memory" not in prune_capture.cleared_tools,
        lambda: prune_capture.assert_fired(cleared_calls=lambda calls: len(calls) == 1),
        lambda: prune_capture.assert_not_fired(cleared_calls=lambda calls: len(calls) == 1),
    ):
        assert "tool_names=True" in failure(question)


def test_every_instrument_can_be_asserted_and_explains_a_failure(prune_capture):
    report_everything()
    for instrument in catalogue.INSTRUMENTS:
        assert prune_capture.assert_metric(instrument.name, mode="active") >= 0
        assert "[active]" in failure(prune_capture.assert_metric, instrument.name, mode="holdout")
    prune_capture.assert_metric("prune.tool.tokens", tool="read", kind="refetched", value=4000)
    prune_capture.assert_metric("prune.tool.tokens", kind="omitted", value=3000, **{catalogue.TOOL: "grep"})
    prune_capture.assert_metric("prune.score", agent="triage", value=1)


def test_a_holdouts_savings_are_not_added_to_real_ones(prune_capture):
    observer = OpenTelemetryObserver()
    for evaluation in (FIRE, replace(FIRE, mode="holdout")):
        observer.on_evaluation(evaluation)
        observer.on_outcome(replace(OUTCOME, evaluation=evaluation))
    assert prune_capture.assert_fired(mode="holdout").task_group == 7
    prune_capture.assert_metric("prune.tokens", kind="omitted", mode="active", value=9000)
    prune_capture.assert_metric("prune.impact.tasks", value=2)
    with pytest.raises(ValueError, match="Choose one with mode="):
        prune_capture.assert_metric("prune.tokens", kind="omitted")
    failure(prune_capture.assert_metric, "prune.impact.tasks", task_group=8)  # it stands at 0
