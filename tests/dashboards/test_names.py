"""Every name in the dashboards, rules and alerts is one that the catalogue defines."""

import json
import re
from pathlib import Path

import pytest

from otel_prune.base import advice
from otel_prune.telemetry import catalogue
from tests.dashboards.shipped import (
    ALERTS,
    DASHBOARDS,
    PANELS,
    ROOT,
    RULES,
    TARGETS,
    mapped,
    selectors,
    variables,
)
from tests.dashboards.workers import HEALTHY, Exporter
from tests.examples import blocks


def prometheus_metrics():
    """Each instrument's series names, with their labels."""
    for instrument in catalogue.INSTRUMENTS:
        base = instrument.name.replace(".", "_") + ("_seconds" if instrument.unit == "s" else "")
        names = ("job", "instance", *instrument.identity, *instrument.dimensions)
        labels = {name.replace(".", "_") for name in names}
        if instrument.kind == "counter":
            yield f"{base}_total", labels
        else:
            yield from (
                (f"{base}_bucket", labels | {"le"}),
                (f"{base}_sum", labels),
                (f"{base}_count", labels),
            )


def recorded_metrics():
    """Each recording rule's name, with the labels that its first sum keeps and those that it adds."""
    for rule in RULES:
        kept = re.search(r" by \(([^)]*)\)", rule["expr"])
        yield rule["record"], {*(kept[1].split(", ") if kept else ()), *rule.get("labels", ())}


METRICS = dict(prometheus_metrics()) | dict(recorded_metrics())
VALUES = {
    "mode": ("active", "shadow", "holdout"),
    "decision": ("fire", "skip"),
    "le": ("+Inf",),
    "reason": catalogue.REASONS,
    "estimate_source": catalogue.ESTIMATE_SOURCES,
    "kind": catalogue.TOKEN_KINDS + catalogue.TOOL_TOKEN_KINDS + ("saved", "added"),
    "cause": advice.CACHE_MISSES,
    "figure": {rule["labels"]["figure"] for rule in RULES if "labels" in rule},
    "scenario": catalogue.SCENARIOS,
    "stage": [
        text
        for source in map(Path.read_text, ROOT.parent.glob("otel_prune/**/*.py"))
        if ".failure(" in source
        for text in re.findall(r'"([\w ]+)"', source)
    ],
}


def strangers(promql, shown=()):
    """The metrics, labels and label values in a query, and among those shown from it, that do not exist."""
    metrics = {metric for metric, _ in selectors(promql)}
    found = metrics - set(METRICS)
    for metric, matchers in selectors(promql):
        for label, _, value in matchers:
            found |= {label} - METRICS.get(metric, set())
            if not value.startswith("$"):
                found |= set(value.split("|")) - set(VALUES.get(label, ()))
    grouped = ", ".join(re.findall(r"\b(?:by|on|ignoring) \(([^)]+)\)", promql))
    # The labels that label_join and label_replace write come first, and then those that they read.
    relabelled = re.findall(r', "(\w+)", "(?:[^"\\]|\\.)*", "(\w*)"', promql)
    used = {*re.findall(r"\w+", grouped), *(source for _, source in relabelled if source), *shown}
    available = {label for metric in metrics for label in METRICS.get(metric, ())}
    return found | (used - available - {written for written, _ in relabelled})


@pytest.mark.parametrize(
    ("promql", "unknown"),
    [
        ("rate(prune_fires_total[5m])", {"prune_fires_total"}),
        ('prune_cost_total{kind="omitted"}', {"kind"}),
        ('prune_tokens_total{kind=~"omitted|cached"}', {"cached"}),
        ("sum by (mode, reason) (prune_fire_total)", {"reason"}),
    ],
)
def test_the_check_notices_a_name_that_is_not_in_the_catalogue(promql, unknown):
    assert strangers(promql) == unknown


def test_rules_read_only_catalogued_names_and_rules_that_ran_before_them():
    earlier = set()
    for rule in RULES:
        assert not strangers(rule["expr"]), rule["record"]
        assert {metric for metric, _ in selectors(rule["expr"]) if ":" in metric} <= earlier, rule["record"]
        earlier.add(rule["record"])


def test_panels_query_and_show_only_catalogued_names():
    for name, target in TARGETS.items():
        in_legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
        assert not strangers(target["expr"], in_legend), name


def test_table_columns_are_labels_of_their_queries():
    tables = [panel for panel in PANELS.values() if panel["type"] == "table" and "transformations" in panel]
    assert len(tables) == 9
    for panel in tables:
        columns = panel["transformations"][-1]["options"]["renameByName"]
        values = {f"Value #{target['refId']}" for target in panel["targets"]}
        values = values if len(values) > 1 else {"Value"}
        assert not strangers(" ".join(t["expr"] for t in panel["targets"]), set(columns) - values), panel[
            "title"
        ]


def test_variables_list_catalogued_labels():
    for board in DASHBOARDS.values():
        for name, variable in variables(board).items():
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
                series = re.sub(r'^\{__name__=~"([\w:]+)\|([\w:]+)"(?:, )?(.*)', r"\1{\3 or \2{\3", series)
                assert not strangers(series, [label]), name


def test_alerts_query_and_quote_only_catalogued_names():
    for name, rule in ALERTS.items():
        quoted = re.findall(r"\$labels\.(\w+)", json.dumps(rule["annotations"]))
        assert (quoted or name == "OtelPruneRulesMissing") and not strangers(rule["expr"], quoted), name
    (lookup,) = re.findall("`(.*)`", ALERTS["OtelPruneRefetchesHigh"]["annotations"]["description"])
    assert not strangers(re.sub(r"%\[\d\]q", '"$given"', lookup))


def test_the_trace_query_names_the_fire_span_and_its_attributes():
    traceql = PANELS["prune.fire spans"]["targets"][0]["query"]
    assert re.findall(r'\{ name = "([^"]+)"', traceql) == [catalogue.FIRE_SPAN.name]
    fire = catalogue.FIRE_SPAN
    selected = set(re.findall(r"span\.([\w.]+)", traceql))
    assert set(catalogue.BUCKETED) <= selected <= {field.name for field in fire.attributes + fire.derived}


def test_every_skip_reason_has_advice():
    assert set(catalogue.REASONS) <= set(mapped("Skips by reason, and what to do", "What to do"))


def test_advice_is_in_the_words_of_the_one_table():
    rows = (
        *advice.CACHE_MISSES.values(),
        *advice.LOSSES.values(),
        *advice.STALLS.values(),
        advice.LONG_CACHE,
    )
    shown = {each["text"] for each in mapped("What needs attention", "What to do").values()}
    assert shown == {*(row.do for row in rows), *advice.SKIPS.values()}
    for alert, row in (("LosingMoney", "active"), ("LosingUnits", "active"), ("RefetchesHigh", "refetches")):
        assert advice.LOSSES[row].do in ALERTS[f"OtelPrune{alert}"]["annotations"]["runbook"]


def test_the_manual_lists_the_alerts():
    manual = (ROOT.parent / "docs" / "observing.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"OtelPrune\w+", manual)) == sorted(ALERTS)


def test_the_manuals_views_drop_only_buckets_and_keep_those_of_the_context():
    example = {}
    exec(blocks(ROOT.parent / "docs" / "observing.md", "python")[0], example)
    exporters = Exporter(), Exporter(views=example["views"])
    for exporter in exporters:
        exporter.worker(HEALTHY).run(6)
    whole, viewed = (set(exporter.scrape("agents")) for exporter in exporters)
    assert viewed < whole and 60 <= len(whole - viewed) <= 80
    assert all("_bucket{" in series and "prune_context" not in series for series in whole - viewed)


def test_every_panel_explains_itself():
    panels = {title: panel for title, panel in PANELS.items() if panel["type"] != "row"}
    assert [title for title, panel in panels.items() if not panel.get("description")] == []
