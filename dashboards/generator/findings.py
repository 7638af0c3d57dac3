"""The Overview's table of what needs attention. Its words are those of the one table of advice."""

from grafana_foundation_sdk.builders import table

from dashboards.generator import symptoms
from dashboards.generator.panels import mapped_text, rows, setting
from dashboards.generator.promql import AGENT, EACH_AGENT, MODEL, copied, labelled
from otel_prune.base import advice

_LOSS, _SHADOW_LOSS, _LONG_CACHE, _REFETCHES = "loss", "shadow_loss", "long_cache", "refetches"
_LOSS_BY_REFETCHES = "loss_by_refetches"
# Each finding's name, what to do about it, and its colour.
_SHOWN = {
    _LOSS: ("Loss: pruning costs more", advice.LOSSES["active"].do, "red"),
    _LOSS_BY_REFETCHES: ("Loss: many refetches", advice.LOSSES["refetches"].do, "red"),
    _SHADOW_LOSS: ("Loss, if switched on", advice.LOSSES["shadow"].do, "orange"),
    _REFETCHES: ("Many refetches", advice.LOSSES["refetches"].do, "orange"),
    _LONG_CACHE: ("Cache misses: expired", advice.LONG_CACHE.do, "orange"),
    **{str(why): (f"Cache misses: {why}", each.do, "orange") for why, each in advice.CACHE_MISSES.items()},
    **{name: (each.means.rstrip("."), each.do, "orange") for name, each in advice.STALLS.items()},
    **{
        str(why): (f"Skips: {why}", do, "red" if why == "error" else "orange")
        for why, do in advice.SKIPS.items()
    },
}


def findings() -> table.Panel:
    of = EACH_AGENT
    losing, refetching = symptoms.losing(of.in_mode("active")), symptoms.refetching(of)
    queries = (
        labelled(f"{losing}\nunless {refetching}", "finding", _LOSS),
        labelled(f"{losing}\nand {refetching}", "finding", _LOSS_BY_REFETCHES),
        copied(symptoms.missing_the_cache(of), "cause", "finding"),
        labelled(symptoms.wanting_a_long_cache(of), "finding", _LONG_CACHE),
        labelled(symptoms.losing(of.in_mode("shadow")), "finding", _SHADOW_LOSS),
        copied(symptoms.skipping(of), "reason", "finding"),
        labelled(f"{refetching}\nunless ({losing})", "finding", _REFETCHES),
        *(labelled(symptom(of), "finding", name) for name, symptom in symptoms.STALLS.items()),
    )
    panel = rows(
        "What needs attention",
        f"Over the time range. A loss is named once an agent has made {symptoms.ENOUGH_CALLS} calls, and a "
        f"cause of cache misses once it is {symptoms.COSTLY_MISSES:.0%} of the agent's input cost. A "
        "longer-lived cache is advised only where it would have saved more than it added.",
        {AGENT: "Agent", MODEL: "Model", "mode": "Mode", "finding": "Finding", "advice": "What to do"},
        *(copied(query, "finding", "advice") for query in queries),
    )
    for heading, width in (("Agent", 150), ("Model", 160), ("Mode", 80), ("Finding", 310)):
        panel.override_by_name(heading, [setting("custom.width", width)])
    names = {finding: (name, color) for finding, (name, _, color) in _SHOWN.items()}
    cures = {finding: (do, "text") for finding, (_, do, _) in _SHOWN.items()}
    panel.override_by_name("Finding", mapped_text(names)).override_by_name("What to do", mapped_text(cures))
    return panel.no_value("Nothing")
