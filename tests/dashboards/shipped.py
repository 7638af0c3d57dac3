"""The committed dashboards, rules and alerts, as data."""

import json
import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2] / "dashboards"
RULES_FILE = ROOT / "prometheus" / "rules.yaml"

DASHBOARDS = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted((ROOT / "grafana" / "dashboards").glob("*.json"))
}
RULE_GROUPS = yaml.safe_load(RULES_FILE.read_text())["groups"]
RULES = [rule for group in RULE_GROUPS for rule in group["rules"]]
ALERT_GROUPS = yaml.safe_load((ROOT / "prometheus" / "alerts.yaml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for group in ALERT_GROUPS for rule in group["rules"]}


def minutes_of(interval):
    return int(interval.removesuffix("m"))


def panels(board):
    """Those inside collapsed rows too, but not the rows."""
    nested = [panel for top in board["panels"] for panel in (top, *top.get("panels", ()))]
    return [panel for panel in nested if panel["type"] != "row"]


def variables(board):
    return {variable["name"]: variable for variable in board["templating"]["list"]}


def name_of(panel):
    """Its title, without what follows a colon."""
    return panel["title"].partition(":")[0]


PANELS = {name_of(panel): panel for board in DASHBOARDS.values() for panel in panels(board)}
TARGETS = {
    f"{title} {target['refId']}": target
    for title, panel in PANELS.items()
    for target in panel["targets"]
    if target["datasource"]["type"] == "prometheus"
}


def column(table, heading):
    """The query of a table's column."""
    headings = PANELS[table]["transformations"][-1]["options"]["renameByName"]
    (field,) = (field for field in headings if headings[field] == heading)
    return TARGETS[f"{table} {field[-1]}"]["expr"]


def mapped(name, heading=None):
    """The text and colour that a panel, or a column of it, shows for each value."""
    config = PANELS[name]["fieldConfig"]
    settings = [
        p for each in config["overrides"] if each["matcher"]["options"] == heading for p in each["properties"]
    ]
    ((mapping,),) = [p["value"] for p in settings if p["id"] == "mappings"] or [
        config["defaults"]["mappings"]
    ]
    return mapping["options"]


def answer(name, values):
    """The words of a tile that shows the lowest of these values of its queries."""
    assert PANELS[name]["options"]["reduceOptions"]["calcs"] == ["min"]
    return mapped(name)[f"{min(values):g}"]["text"]


def findings(results):
    """The rows of the Overview's first table. `results` asks Prometheus one query."""
    table = "What needs attention"
    rows = [result["metric"] for target in PANELS[table]["targets"] for result in results(target["expr"])]
    names, cures = mapped(table, "Finding"), mapped(table, "What to do")
    return [
        (row["gen_ai_agent_name"], names[row["finding"]]["text"], cures[row["advice"]]["text"])
        for row in rows
    ]


def selectors(promql):
    """Each metric that is named, with its matchers as (label, operator, value)."""
    return [
        (metric, re.findall(r'(\w+)(=~|!~|!=|=)"([^"]*)"', matchers))
        for metric, matchers in re.findall(r"\b(prune[_:][\w:]+)(?:\{([^}]*)\})?", promql)
    ]


def filled(text, choices):
    return re.sub(r"\$([a-z_]+)", lambda variable: choices[variable[1]], text)


def offered(prometheus, board, name, choices):
    """The values that a variable lists."""
    query = filled(variables(DASHBOARDS[board])[name]["query"], choices)
    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
    return prometheus.api(f"label/{label}/values", **{"match[]": series})
