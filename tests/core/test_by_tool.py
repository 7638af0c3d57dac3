"""Where the tokens go, from a real Pruner to its spans and metrics."""

import pytest

from otel_prune.telemetry.labels import MAX_TOOLS
from tests.histories import ROUNDS, Worker

TOOL = "gen_ai.tool.name"


def search_then_read(telemetry, form="chat", **settings):
    """The first two results are cleared at once, and the search is then made again."""
    worker = Worker(telemetry.pruner(**settings).session(), form)
    worker.run(2000, tool="lookup", arguments={"for": "x"}, call_id="first")
    worker.run(3000, tool="open_file", call_id="second")
    worker.run(9000, tool="open_file")
    worker.run(2000, tool="lookup", arguments={"for": "x"})
    return worker


def by_tool(telemetry, kind):
    return {point.attributes[TOOL]: point.value for point in telemetry.points("prune.tool.tokens", kind=kind)}


@pytest.mark.parametrize("form", ROUNDS)
def test_tokens_added_left_out_and_refetched(telemetry, form):
    assert search_then_read(telemetry, form, tool_names=True).decisions == ["skip"] * 3 + ["fire", "skip"]
    assert by_tool(telemetry, "added") == pytest.approx({"lookup": 4000, "open_file": 12_000}, rel=0.1)
    assert by_tool(telemetry, "refetched") == pytest.approx({"lookup": 2000}, rel=0.05)
    omitted = by_tool(telemetry, "omitted")
    assert omitted == pytest.approx({"lookup": 2 * 2000, "open_file": 2 * 3000}, rel=0.05)
    assert 0 <= telemetry.total("prune.tokens", kind="omitted") - sum(omitted.values()) <= 4
    (fire,) = telemetry.spans("prune.fire")
    assert fire.attributes["cleared_call_ids"] == ("first", "second")
    assert fire.attributes["cleared_tools"] == ("lookup", "open_file")


def test_no_tool_or_call_is_named_unless_the_user_asks(telemetry):
    worker = search_then_read(telemetry)
    assert "fire" in worker.decisions
    reported = str(
        [telemetry.evaluations, telemetry.metrics(), [each.evaluation for each in worker.requests]]
    )
    assert not [word for word in ("lookup", "open_file", "'first'") if word in reported]


def test_invented_tools_share_one_series(telemetry):
    worker = Worker(telemetry.pruner(tool_names=True).session())
    for number in range(MAX_TOOLS + 20):
        worker.run(50, tool=f"tool_{number}")
    added = by_tool(telemetry, "added")
    assert (len(added), added["other"]) == (MAX_TOOLS + 1, pytest.approx(20 * 50, rel=0.2))


@pytest.mark.parametrize(
    "name", [None, 7, ["a"], "x" * 9000 + "\ud800"], ids=lambda name: type(name).__name__
)
def test_an_odd_tool_name_changes_no_decision(telemetry, caplog, name):
    named, plain = (Worker(telemetry.pruner(tool_names=asked).session()) for asked in (True, False))
    for worker in (named, plain):
        worker.run(5000, 5000, 5000, tool=name)
    assert (named.decisions, caplog.text) == (plain.decisions, "")
    assert all(len(tool) <= 128 for tool in by_tool(telemetry, "added"))


@pytest.mark.parametrize(
    ("settings", "real"), [({}, True), ({"holdout": 1.0}, None), ({"mode": "shadow"}, None)]
)
def test_compacted_is_said_from_the_first_real_fire_on(telemetry, settings, real):
    search_then_read(telemetry, **settings)
    said = [attributes.get("gen_ai.conversation.compacted") for attributes in telemetry.evaluations]
    assert said == [None, None, None, real, real]


def test_the_savings_carry_their_threshold(telemetry):
    search_then_read(telemetry, min_savings=1234)
    assert {point.attributes["min_savings"] for point in telemetry.points("prune.savings")} == {1234}
