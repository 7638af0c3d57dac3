"""Adding up what several workers send."""

from dataclasses import replace

import pytest
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

from otel_prune import OpenTelemetryObserver
from otel_prune.tools.watch import growth, tally
from tests.telemetry.reports import FIRE, OUTCOME, PARTS, SKIP, UNUSED
from tests.watch.watching import Worker, json_counter, json_spans, watching


def calls(watch, agent="coder"):
    return watch.figures()["active", agent].calls


def outcome(evaluation=FIRE, *, is_priced=True, **fields):
    costs = {} if is_priced else {"pruned_cost": None, "unpruned_cost": None, "pruned_units": 42_000}
    return replace(OUTCOME, evaluation=replace(evaluation, **fields), **costs)


def test_the_figures_by_hand(watch):
    cached = replace(outcome(SKIP, refetch_count=0), uncached_tokens=3000, cache_read_tokens=9000)
    worker = Worker().report(outcome(), 0.0004)
    for _ in range(3):
        worker.report(cached, 0.0004)
    worker.send(watch.port)
    figures = watch.figures()["active", "triage"]._asdict()
    assert [*figures.pop("dollars")] == [pytest.approx((4 * 0.045, 0.045 / 0.105))] * 2
    assert not figures.pop("misses")
    assert not any(figures.pop("prompt_parts"))
    assert figures == pytest.approx(
        {
            **{"mode": "active", "agent": "triage", "calls": 4, "fire_rate": 0.25, "left_out": 9 / 21},
            **{
                "units": None,
                "cache_hits": 27 / 48,
                "refetches": 0.25,
                "past_limit": 0,
                "sent_tokens": 48_000,
            },
            # Within the buckets from 8,000 to 12,000 tokens, and from 0.25 to 0.5 ms.
            **{"context_p50": 10_000, "context_p95": 11_800, "overhead_p95": 0.0004875},
        }
    )


def test_modes_are_never_added_together_and_a_holdout_saves_nothing(watch):
    worker = Worker()
    for mode in ("holdout", "holdout", "holdout", "shadow", "shadow", "active"):
        worker.report(outcome(mode=mode))
    worker.send(watch.port)
    assert [
        (f.mode, f.calls, f.dollars and f.dollars.high.amount, f.left_out, f.refetches)
        for f in watch.figures().values()
    ] == [
        ("active", 1, pytest.approx(0.045), 9 / 21, 1),
        ("shadow", 2, pytest.approx(0.09), 9 / 12, None),
        ("holdout", 3, None, 9 / 12, None),
    ]


def test_a_priced_models_saving_does_not_hide_an_unpriced_ones_loss(watch):
    Worker().report(outcome()).report(outcome(model="local", is_priced=False)).send(watch.port)
    figures = watch.figures()["active", "triage"]
    assert (figures.dollars.high.amount, figures.units.high) == (pytest.approx(0.045), (-21_000, -1))
    assert ["unpriced", "-21k", "units", "-100%"] in map(str.split, watch.summary().splitlines())


@pytest.mark.parametrize("names", [("a", "b"), (None, None)], ids=["named", "alike"])
def test_workers_that_interleave_resend_and_restart_are_each_counted_once(watch, names):
    first, second = (Worker(name).report(OUTCOME).send(watch.port) for name in names)
    overtaken = first.report(OUTCOME).metrics()
    first.report(OUTCOME).send(watch.port).send(watch.port)
    second.report(OUTCOME).send(watch.port)
    watch.post("/v1/metrics", overtaken)
    first.send(watch.port)
    Worker(names[0]).report(OUTCOME).send(watch.port)
    assert calls(watch, "triage") == len(watch.tally.seen().decisions) == 6
    assert watch.figures()["active", "triage"].dollars.high.amount == pytest.approx(6 * 0.045)


def test_a_restart_is_seen_without_start_times(watch):
    for end, value in enumerate((5, 8, 2, 3)):
        watch.post_json("/v1/metrics", json_counter(value, start=0, end=end))
    assert calls(watch) == 11


@pytest.mark.parametrize(
    ("setting", "value", "p50"),
    [
        ("TEMPORALITY_PREFERENCE", "delta", 10_000),
        ("TEMPORALITY_PREFERENCE", "cumulative", 10_000),
        ("DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram", None),
    ],
)
def test_the_sdks_ways_of_counting_agree(watch, monkeypatch, setting, value, p50):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_METRICS_{setting}", value)
    reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{watch.url}/v1/metrics"))
    provider = MeterProvider([reader], shutdown_on_exit=False)
    observer = OpenTelemetryObserver(meter_provider=provider)
    for _ in range(3):
        observer.on_evaluation(FIRE)
        observer.on_outcome(OUTCOME)
        provider.force_flush()
    provider.shutdown()
    figures = watch.figures()["active", "triage"]
    assert (figures.calls, figures.dollars.high.amount, figures.context_p50) == (3, pytest.approx(0.135), p50)


def test_a_delta_that_is_sent_again_counts_once(watch):
    for start in (1, 1, 2):
        watch.post_json("/v1/metrics", json_counter(4, start=start, end=start + 1, is_delta=True))
    assert calls(watch) == 8


def test_a_forgotten_series_is_not_counted_twice_and_the_doubt_is_shown(watch, monkeypatch):
    monkeypatch.setattr(growth, "MAX_SERIES", 3)
    for start in range(1, 11):
        watch.post_json("/v1/metrics", json_counter(10, start=start, end=20))
    assert (calls(watch), len(watch.tally._growth._last)) == (100, 3)
    assert "too low" not in watch.summary()
    for value in (10, 11):
        watch.post_json("/v1/metrics", json_counter(value, start=1, end=30))
    assert calls(watch) == 101
    assert "totals may be too low" in watch.summary()


def test_agents_decisions_and_names_are_capped(watch, monkeypatch):
    monkeypatch.setattr(tally, "MAX_SOURCES", 3)
    for number in range(10):
        watch.post_json("/v1/metrics", json_counter(1, agent=f"{number}" * 1000))
    watch.post_json("/v1/traces", json_spans(*({"candidate_count": n} for n in range(250))))
    assert {agent: each.calls for (_, agent), each in watch.figures().items()} == {
        "other": 7,
        **{f"{number}" * 128: 1 for number in range(3)},
    }
    assert [each.candidate_count for each in watch.tally.seen().decisions] == list(range(50, 250))


def test_chosen_agents_are_the_only_ones_shown():
    with watching(agents=["triage"]) as watch:
        Worker().report(outcome()).report(outcome(agent="coder")).send(watch.port)
    assert "coder" not in watch.summary()
    assert "Holdout: 1 pruned task " in watch.summary()


def test_errors_and_pooled_holdouts_are_pointed_out(watch):
    worker = Worker().report(outcome()).report(outcome(SKIP, reason="error", agent="coder", missed_calls=0))
    worker.observer._on_error("summarize", "active")
    worker.send(watch.port)
    for note in ("2 errors in active mode", "This pools coder, triage."):
        assert note in watch.summary()


def words(watch):
    return [" ".join(line.split()) for line in watch.summary().splitlines()]


def test_the_prompt_is_shown_by_part_with_the_tools_that_no_conversation_called(watch):
    before_any_call = replace(outcome(tool_tokens=()), prompt_parts=PARTS, unused_tools=UNUSED)
    Worker().report(before_any_call).send(watch.port)
    assert words(watch)[-2:] == ["triage deploy 600 5%", "triage read 300 2%"]
    Worker().report(replace(OUTCOME, prompt_parts=PARTS, unused_tools=UNUSED[:1])).send(watch.port)
    assert "triage active 24k 10% 20% 5% 5% 10% 40% 10%" in words(watch)
    assert words(watch)[-3:] == [
        "Tools declared and never called",
        "agent tool tokens of prompt",
        "triage deploy 1.2k 5%",
    ]


def test_a_saving_names_its_baseline_and_the_calls_past_the_limit(watch):
    Worker().report(replace(OUTCOME, past_limit=True)).report(OUTCOME).send(watch.port)
    assert "Savings are modelled: input cost against the same calls" in watch.summary()
    assert "1 active call of triage would not have fitted unpruned" in watch.summary()


def test_a_tiny_saving_is_not_shown_as_zero(watch):
    Worker().report(replace(OUTCOME, pruned_cost=3e-5, unpruned_cost=1.8e-5, compacted_cost=1.8e-5)).send(
        watch.port
    )
    assert " -$0.000012 " in watch.summary()
