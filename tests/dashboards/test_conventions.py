"""The generated JSON, and the conventions of Grafana's dashboard-linter.

We depart from it twice. There is no `instance` filter, since a pushing worker's instance is a new
random id at each start. And All is ".*", not ".+", so that it also matches series without a `job`.
"""

import re
from itertools import accumulate, combinations

import pytest

from dashboards.generator import generate
from tests.dashboards.shipped import (
    ALERTS,
    DASHBOARDS,
    PANELS,
    ROOT,
    TARGETS,
    panels,
    selectors,
    variables,
)

FILTERS = {
    "job": "job",
    "provider": "gen_ai_provider_name",
    "model": "gen_ai_request_model",
    "agent": "gen_ai_agent_name",
    "mode": "mode",
}
OF_TASKS = {name: FILTERS[name] for name in ("job", "agent")}
NARROWER = {
    "prune:errors:1m": {"job": "job", "mode": "mode"},
    "prune:rules:loaded": {},
    "prune:mismatch:7d": {},
}
SPENDING = ("prune:spent_cost:1m", "prune:cache_miss_cost:1m")
GRAFANA_UNITS = {"none", "short", "locale", "percentunit", "currencyUSD", "s"}
EXPRESSIONS = {name: target["expr"] for name, target in TARGETS.items()}

each_dashboard = pytest.mark.parametrize("board", DASHBOARDS.values(), ids=DASHBOARDS)


def test_the_committed_json_is_what_the_generator_makes():
    paths = [
        *ROOT.glob("grafana/dashboards/*"),
        ROOT / "prometheus/rules.yaml",
        ROOT / "prometheus/alerts.yaml",
    ]
    committed = {path: path.read_text(encoding="utf-8") for path in paths}
    assert committed == generate(), "run: python -m dashboards.generator"


def test_uids_are_stable_and_the_dashboards_link_to_each_other():
    uids = {f"otel-prune-{name}" for name in ("overview", "tuning", "impact")}
    links = {b["uid"]: {link["url"].partition("?")[0] for link in b["links"]} for b in DASHBOARDS.values()}
    assert links == {uid: {f"/d/{other}" for other in uids - {uid}} for uid in uids}


def test_panels_have_a_title_of_their_own_a_description_and_a_unit():
    assert len(PANELS) == sum(len(panels(board)) for board in DASHBOARDS.values())
    for title, panel in PANELS.items():
        assert title and panel["description"].endswith("."), title
        assert panel["fieldConfig"]["defaults"]["unit"] in GRAFANA_UNITS, title
        assert panel["type"] in ("stat", "timeseries", "table", "bargauge", "text"), title


@each_dashboard
def test_panels_have_distinct_ids_and_do_not_overlap(board):
    ids = [panel["id"] for top in board["panels"] for panel in (top, *top.get("panels", ()))]
    assert len(ids) == len(set(ids))

    def cells(x, y, w, h):
        assert x + w <= 24
        return {(column, row) for column in range(x, x + w) for row in range(y, y + h)}

    for one, other in combinations(board["panels"], 2):
        assert not cells(**one["gridPos"]) & cells(**other["gridPos"]), (one["title"], other["title"])


@each_dashboard
def test_every_query_goes_to_a_data_source_variable(board):
    declared = variables(board)
    queried = [variable for variable in declared.values() if variable["type"] == "query"]
    for user in (*queried, *panels(board), *(t for panel in panels(board) for t in panel["targets"])):
        kind = user["datasource"]["type"]
        assert user["datasource"]["uid"] == f"${{{kind}_datasource}}"
        source = declared[f"{kind}_datasource"]
        assert (source["type"], source["query"]) == ("datasource", kind)
        assert source["label"] == f"{kind.title()} data source"


@each_dashboard
def test_filters_offer_all_and_reload_with_the_time_range(board):
    for name, label in (OF_TASKS if board is DASHBOARDS["impact"] else FILTERS).items():
        variable = variables(board)[name]
        assert variable["query"].endswith(f", {label})")
        assert (variable["label"], variable["refresh"]) == (name.title(), 2)
        if name != "mode":
            assert (variable["multi"], variable["includeAll"], variable["allValue"]) == (True, True, ".*")


@each_dashboard
def test_queries_and_links_use_only_declared_variables(board):
    texts = [t.get("expr") or t["query"] for panel in panels(board) for t in panel["targets"]]
    used = set(re.findall(r"\$\{?([a-z_]+)", " ".join([*texts, *(link["url"] for link in board["links"])])))
    assert used - {"__range", "__rate_interval", "__interval", "__interval_ms"} == set(variables(board)) - {
        "tempo_datasource"
    }


def test_every_selector_obeys_every_filter():
    for name, expression in EXPRESSIONS.items():
        for metric, matchers in selectors(expression):
            filters = OF_TASKS if metric.endswith((":5m", ":7d")) else FILTERS
            filters = NARROWER.get(metric, filters)
            assert {(label, "=~", f"${each}") for each, label in filters.items()} <= set(matchers), name


def test_panels_and_alerts_read_only_recorded_series_in_queries_of_at_most_2000_characters():
    for name, expression in (EXPRESSIONS | {name: rule["expr"] for name, rule in ALERTS.items()}).items():
        assert all(metric.startswith("prune:") for metric, _ in selectors(expression)), name
        assert len(expression) <= 2000, name


def test_rates_span_several_pushes_of_an_otlp_exporter():
    assert {target["interval"] for target in TARGETS.values()} == {"1m"}


def aggregations(promql):
    """For each aggregation: whether it keeps `mode`, and what it aggregates."""
    for start in re.finditer(r"\b(?:sum|avg|min|max|count|topk)\b(?: (by|without) \(([^)]*)\))? ?\(", promql):
        depths = accumulate({"(": 1, ")": -1}.get(character, 0) for character in promql[start.end() :])
        length = next(index for index, depth in enumerate(depths) if depth < 0)
        labels = (start[2] or "").split(", ")
        yield ("mode" in labels) != (start[1] == "without"), promql[start.end() :][:length]


def test_no_query_adds_one_modes_figures_to_anothers():
    for name, expression in (EXPRESSIONS | {name: rule["expr"] for name, rule in ALERTS.items()}).items():
        across_modes = "".join(inner for keeps_mode, inner in aggregations(expression) if not keeps_mode)
        for metric, matchers in selectors(across_modes):
            # The arms of a holdout are there to be compared, and what was spent is real in every mode.
            is_shared = metric.endswith((":5m", ":7d")) or metric in SPENDING
            assert is_shared or ("mode", "=", "active") in matchers, name


def test_the_overview_names_the_mode_of_every_series_and_tuning_shows_one_mode():
    for panel in panels(DASHBOARDS["overview"]):
        if panel["type"] != "table" and not re.search(r"^Spent|\?$", panel["title"]):
            assert all("{{mode}}" in t["legendFormat"] for t in panel["targets"]), panel["title"]
    mode = variables(DASHBOARDS["tuning"])["mode"]
    assert not mode["multi"] and not mode["includeAll"]


def test_a_loss_is_red_and_a_saving_green():
    steps = PANELS["What share of cost does it save?"]["fieldConfig"]["defaults"]["thresholds"]["steps"]

    def color(value):
        return [step["color"] for step in steps if step["value"] is None or value >= step["value"]][-1]

    assert [color(-0.01), color(0), color(0.01)] == ["red", "text", "green"]


def test_every_saving_says_that_it_is_modelled_and_against_what_and_a_measured_one_comes_first():
    for name, panel in PANELS.items():
        if any('scenario!="pruned"' in target.get("expr", "") for target in panel["targets"]):
            shown = panel["title"].lower() + "".join(t.get("legendFormat", "") for t in panel["targets"])
            assert "modelled" in shown and "unpruned" in shown, name
    assert TARGETS["What share of cost does it save? A"]["legendFormat"] == "measured vs holdout"


def test_a_histogram_names_both_ends_of_each_bucket_and_drops_the_empty_ones():
    steps = PANELS["Calls by candidate_count"]["transformations"]
    renames = [step["options"] for step in steps if step["id"] == "renameByRegex"]
    names = {
        bound: [each["renamePattern"] for each in renames if re.search(each["regex"], bound)]
        for bound in ("0", "5", "50.0", "+Inf")
    }
    assert names == {"0": ["exactly 0"], "5": ["4 to 5"], "50.0": ["21 to 50"], "+Inf": ["over 500"]}
    assert [step["id"] for step in steps[len(renames) :]] == ["reduce", "filterByValue"]


def test_tempo_is_not_asked_until_its_row_is_opened():
    for board in DASHBOARDS.values():
        assert all(panel.get("datasource", {}).get("type") != "tempo" for panel in board["panels"])
    row = DASHBOARDS["tuning"]["panels"][-1]
    assert row["collapsed"] and [panel["datasource"]["type"] for panel in row["panels"]] == ["tempo"]
