import gc
from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider

from otel_prune import Evaluation, OpenTelemetryObserver, Outcome
from otel_prune.base.reports import CacheMiss, ClearedCall, LongCache, ToolTokens
from otel_prune.telemetry import catalogue, labels
from otel_prune.testing import ScriptedProvider
from tests.histories import Worker, count_tokens, say
from tests.loops import reads_for_ever
from tests.telemetry.reports import FIRE, OUTCOME, SKIP, report_everything

IDENTITY = {
    "gen_ai.provider.name": "unknown",
    "gen_ai.request.model": "gpt-5.5",
    "gen_ai.agent.name": "triage",
    "mode": "active",
}
MISSED = replace(
    OUTCOME,
    evaluation=replace(FIRE, tenant="acme"),
    compacted_cost=0.08,
    compacted_units=16_000,
    cache_miss=CacheMiss("expired", 4000, 0.018, 3600),
    long_cache=LongCache(saved=3600, added=900),
)


def fired_once(telemetry, **settings):
    task = Worker(telemetry.pruner(**settings).session("ticket", agent="triage"), model="gpt-5.5")
    task.run(5000, 5000, 5000)
    return task


def test_a_fire_span_says_what_the_evaluation_says(telemetry):
    evaluation = fired_once(telemetry).requests[-1].evaluation
    assert telemetry.evaluations[-1] == {
        "protected_start_index": 4,
        "protected_tokens": 8000,
        "tail_tokens": evaluation.tail_tokens,
        "candidate_count": 1,
        "estimated_savings": evaluation.estimated_savings,
        "omitted_tokens": evaluation.estimated_savings,
        "refetch_count": 0,
        "history_len": 7,
        "min_savings": 4096,
        "estimate_source": "interpolated",
        "policy": "auto",
        "mode": "active",
        "correlation_id": evaluation.correlation_id,
        "gen_ai.request.model": "gpt-5.5",
        "gen_ai.agent.name": "triage",
        "gen_ai.conversation.id": "ticket",
        "gen_ai.conversation.compacted": True,
    }
    assert "protected_start_index" not in telemetry.evaluations[0]


def test_a_span_is_a_child_of_the_current_one_and_has_ended_before_the_call(telemetry):
    with telemetry.tracer_provider.get_tracer("app").start_as_current_span("turn") as turn:
        telemetry.pruner().session().prepare([say("user", "Hi")])
        (skip,) = telemetry.spans()
    assert (skip.name, skip.parent.span_id) == ("prune.skip", turn.get_span_context().span_id)


def test_a_stream_that_is_read_under_another_span_reports_in_the_trace_of_its_call(telemetry):
    client = telemetry.pruner().attach(ScriptedProvider(reads_for_ever).anthropic())
    tracer, messages = TracerProvider().get_tracer("host"), [{"role": "user", "content": "Read."}]
    with tracer.start_as_current_span("call") as call:
        stream = client.messages.create(model="claude-sonnet-5", max_tokens=9, messages=messages, stream=True)
    with tracer.start_as_current_span("another request"):
        list(stream)
    parents = {span.name: span.parent for span in telemetry.spans()}
    assert parents == dict.fromkeys(("prune.skip", "prune.post_request"), call.get_span_context())


def test_every_call_with_usage_has_a_post_request_and_a_fires_is_linked_to_it(telemetry):
    task = fired_once(telemetry)
    [fire], posts = telemetry.spans("prune.fire"), telemetry.spans("prune.post_request")
    *of_skips, post = posts
    assert [(span.links, span.attributes.get("correlation_id")) for span in of_skips] == [((), None)] * 3
    assert [link.context.span_id for link in post.links] == [fire.context.span_id]
    assert post.attributes["correlation_id"] == fire.attributes["correlation_id"]
    assert [span.attributes["prompt_tokens"] for span in posts] == [
        count_tokens(request.messages) for request in task.requests
    ]
    for scenario in catalogue.SCENARIOS:
        on_spans = sum(span.attributes[f"{scenario}_cost"] for span in posts)
        assert 0 < on_spans == pytest.approx(telemetry.total("prune.cost", scenario=scenario))


def test_a_calls_costs_and_its_miss_are_on_its_span_and_in_the_metrics(telemetry):
    OpenTelemetryObserver(**telemetry.providers).on_outcome(MISSED)
    [span] = telemetry.spans()
    assert (
        span.attributes.items()
        >= {
            **{"tenant": "acme", "output_tokens": 100, "total_cost": 0.063},
            **{"pruned_cost": 0.06, "unpruned_cost": 0.105, "compacted_cost": 0.08},
            **{"cache_miss": "expired", "cache_miss_tokens": 4000, "cache_miss_cost": 0.018},
        }.items()
    )

    def by(label, metric):
        return {point.attributes[label]: point.value for point in telemetry.points(metric)}

    assert by("scenario", "prune.cost") == {"pruned": 0.06, "unpruned": 0.105, "compacted": 0.08}
    assert by("scenario", "prune.units") == {"pruned": 12_000, "unpruned": 21_000, "compacted": 16_000}
    assert [by("cause", f"prune.cache_miss.{name}") for name in ("tokens", "cost", "units")] == [
        {"expired": amount} for amount in (4000, 0.018, 3600)
    ]
    assert by("kind", "prune.long_cache") == {"saved": 3600, "added": 900}


def test_a_model_without_a_price_has_its_miss_in_units_and_no_dollars(telemetry):
    miss = CacheMiss("fire", 4000, None, 3600)
    OpenTelemetryObserver(**telemetry.providers).on_outcome(
        Outcome(evaluation=SKIP, prompt_tokens=9000, pruned_units=9000, cache_miss=miss)
    )
    assert not [name for name in (*telemetry.spans()[0].attributes, *telemetry.metrics()) if "cost" in name]
    assert telemetry.total("prune.cache_miss.units", cause="fire") == 3600


def test_tenants_make_a_bounded_number_of_series_and_lose_no_cost(telemetry):
    observer, agents = OpenTelemetryObserver(**telemetry.providers), 7
    for n in range(1500):
        tenant = f"tenant-{n % 150}"
        observer.on_outcome(replace(MISSED, evaluation=replace(SKIP, agent=f"a{n % agents}", tenant=tenant)))
    points = telemetry.points("prune.cost", scenario="pruned")
    assert len({point.attributes["tenant"] for point in points} - {"other"}) == labels.MAX_TENANTS
    assert labels.MAX_TENANT_ROWS <= len(points) <= labels.MAX_TENANT_ROWS + agents
    assert sum(point.value for point in points) == pytest.approx(1500 * 0.06)
    metrics = telemetry.metrics().items()
    assert [name for name, each in metrics if "tenant" in each.data.data_points[0].attributes] == [
        "prune.cost"
    ]
    assert telemetry.spans()[-1].attributes["tenant"] == "tenant-149"


def test_what_is_emitted_is_what_the_catalogue_lists(telemetry):
    report_everything(**telemetry.providers)
    observer = OpenTelemetryObserver(**telemetry.providers)
    observer.on_evaluation(replace(SKIP, tenant="acme"))
    observer.on_evaluation(MISSED.evaluation)
    observer.on_outcome(MISSED)
    for kind in catalogue.SPANS:
        emitted = {
            (key, type(value))
            for span in telemetry.spans(kind.name)
            for key, value in span.attributes.items()
        }
        assert emitted == {(a.name, a.type) for a in kind.attributes + kind.derived}
    metrics = telemetry.metrics()
    assert set(metrics) == {instrument.name for instrument in catalogue.INSTRUMENTS}
    for instrument in catalogue.INSTRUMENTS:
        points = telemetry.points(instrument.name)
        assert metrics[instrument.name].unit == instrument.unit
        assert {key for point in points for key in point.attributes} == {
            *instrument.identity,
            *instrument.dimensions,
        }
        assert tuple(getattr(points[0], "explicit_bounds", ())) == instrument.buckets


def test_dimensions_are_decades_by_default(telemetry):
    fired_once(telemetry)
    (point,) = telemetry.points("prune.fire")
    assert point.attributes == IDENTITY | {
        "protected_start_index": "1-9",
        "protected_tokens": 8000,
        "candidate_count": "1-9",
        "estimated_savings": "1000-9999",
    }


def test_exact_dimensions_are_integers(telemetry):
    savings = fired_once(telemetry, metric_dimensions="exact").requests[-1].evaluation.estimated_savings
    assert (
        telemetry.total("prune.fire", protected_start_index=4, candidate_count=1, estimated_savings=savings)
        == 1
    )
    assert telemetry.total("prune.savings", decision="fire") == savings


@pytest.mark.parametrize(
    ("value", "label"),
    [(0, "0"), (9, "1-9"), (10, "10-99"), (999, "100-999"), (9999, "1000-9999"), (10**7, "10000+")],
)
def test_decades(value, label):
    assert catalogue.decade(value) == label


def test_a_refetch_is_a_repeat_of_a_call_whose_result_is_gone(telemetry):
    task = fired_once(telemetry)
    task.run(100, arguments={"path": "call_5"})
    assert telemetry.total("prune.refetch") == 0
    task.run(5000, 5000, arguments={"path": "call_1"})
    task.call()
    assert telemetry.total("prune.refetch") == 1


def test_invented_names_do_not_make_series_without_bound(telemetry):
    observer = OpenTelemetryObserver(**telemetry.providers)
    reasons = list(catalogue.REASONS)
    for n in range(10_000):
        names = {"provider": f"p{n % 7}", "model": f"model-{n % 5000}", "agent": f"agent-{n % 31}"}
        counts = {
            "protected_start_index": n % 400,
            "candidate_count": n % 13,
            "min_savings": n,
            "tool_tokens": (ToolTokens(f"tool-{n % 997}", 1, 0, 1),),
            "estimated_savings": n * 7 % 20_000,
        }
        observer.on_evaluation(
            Evaluation(decision="skip", reason=reasons[n % 6], protected_tokens=8000, **names, **counts)
        )
    assert max(len(metric.data.data_points) for metric in telemetry.metrics().values()) < 1500
    assert len({point.attributes["gen_ai.request.model"] for point in telemetry.points("prune.skip")}) == 25
    assert telemetry.total("prune.skip") == telemetry.total("prune.evaluations") == 10_000
    assert telemetry.total("prune.tool.tokens", kind="added") == 10_000


def test_the_observer_works_alone_and_keeps_nothing_of_a_fire_without_usage(telemetry):
    observer = OpenTelemetryObserver(**telemetry.providers)
    fires = [
        Evaluation(decision="fire", protected_tokens=5, correlation_id=str(n), model="\ud800")
        for n in range(2)
    ]
    for fire in fires:
        observer.on_evaluation(fire)
    observer.on_outcome(Outcome(evaluation=fires[0], prompt_tokens=10))
    assert [span.name for span in telemetry.spans()] == ["prune.fire", "prune.fire", "prune.post_request"]
    assert telemetry.evaluations[0]["gen_ai.request.model"] == "?"
    del fires, fire
    gc.collect()
    assert not observer._sink.fire_spans


@pytest.mark.parametrize(
    ("evaluation", "is_compacted"),
    [
        (replace(FIRE, omitted_tokens=0), True),  # the server has not confirmed it yet
        (SKIP, True),
        (replace(SKIP, omitted_tokens=0), False),
        (replace(FIRE, mode="shadow"), False),
        (replace(FIRE, mode="holdout"), False),
        (replace(SKIP, mode="holdout"), False),
    ],
)
def test_compacted_is_true_only_when_the_request_really_lacks_something(telemetry, evaluation, is_compacted):
    observer = OpenTelemetryObserver(**telemetry.providers)
    observer.on_evaluation(evaluation)
    observer.on_outcome(Outcome(evaluation=evaluation, prompt_tokens=10))
    found = {span.attributes.get("gen_ai.conversation.compacted", "absent") for span in telemetry.spans()}
    assert found == {is_compacted or "absent"}


def test_a_fire_span_names_the_latest_calls_that_it_cleared(telemetry):
    cleared = tuple(ClearedCall(f"call_{n}", f"tool_{n}") for n in range(300))
    odd = ClearedCall("x" * 5000, "\ud800")
    OpenTelemetryObserver(**telemetry.providers).on_evaluation(replace(FIRE, cleared_calls=(*cleared, odd)))
    (span,) = telemetry.evaluations
    assert span["cleared_call_ids"] == (*(f"call_{n}" for n in range(45, 300)), "x" * 128)
    assert span["cleared_tools"] == (*(f"tool_{n}" for n in range(45, 300)), "?")


@pytest.mark.parametrize(("recorded", "read", "grep"), [(None, 0, 0), (9000, 6000, 3000), (3000, 2000, 1000)])
def test_tools_share_only_the_omitted_tokens_that_were_recorded(telemetry, recorded, read, grep):
    observer = OpenTelemetryObserver(**telemetry.providers)
    observer.on_evaluation(FIRE)
    if recorded:
        observer.on_outcome(Outcome(evaluation=FIRE, prompt_tokens=10, omitted_tokens=recorded))

    def tokens(tool):
        of_tool = {"gen_ai.tool.name": tool}
        return [telemetry.total("prune.tool.tokens", kind=k, **of_tool) for k in catalogue.TOOL_TOKEN_KINDS]

    assert (tokens("read"), tokens("grep")) == ([5000, read, 2000, 0], [0, grep, 0, 0])


def test_a_prompt_of_unknown_size_is_not_reported_as_empty(telemetry):
    observer = OpenTelemetryObserver(**telemetry.providers)
    observer.on_outcome(Outcome(evaluation=FIRE, prompt_tokens=0, uncached_tokens=9))
    assert "prompt_tokens" not in telemetry.spans()[0].attributes
    assert (telemetry.points("prune.context"), telemetry.total("prune.tokens")) == ([], 9)


def test_errors_are_counted_by_a_bounded_stage(telemetry):
    observer = OpenTelemetryObserver(**telemetry.providers)
    for stage in ("summarize", "summarize", *map(str, range(100))):
        observer._on_error(stage, "shadow")
    assert telemetry.total("prune.errors", stage="summarize", mode="shadow") == 2
    assert (len(telemetry.points("prune.errors")), telemetry.total("prune.errors")) == (25, 102)
