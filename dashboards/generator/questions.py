"""The Overview's first row: four questions, each answered in a few words or a number."""

from dataclasses import replace

from grafana_foundation_sdk.builders import stat

from dashboards.generator import skips, symptoms
from dashboards.generator.comparison import Arms, Verdict
from dashboards.generator.panels import (
    GREY,
    NO_CALLS,
    SAVING_COLORS,
    SHADOW_COLOR,
    Line,
    fixed_color,
    numbers,
    thresholds,
    verdict,
)
from dashboards.generator.promql import AGENT, EACH_AGENT, TOTAL, labelled, matchers
from otel_prune.telemetry import catalogue
from otel_prune.tools.impact import CALLS, SCORE

ARMS = Arms("$__range", matchers("job", "agent"))
MODELLED = (
    "Modelled: the input cost of the same calls without pruning, less the cost with it, after cache "
    "rewrites. Nothing is claimed for a prompt past the size that could have been sent."
)
MEASURED = (
    "Measured: the whole cost of a pruned task against a held-out one, for agents with a holdout. It shows "
    "once its 95% interval leaves out zero. Of the filters, only Job and Agent apply to it."
)
_MORE_CALLS, _NO_SCORES, _NO_CALLS = -2, 1, 3  # among the values of `Verdict`


def is_it_firing() -> stat.Panel:
    active, others = TOTAL.in_mode("active"), replace(TOTAL, only=(*TOTAL.only, 'mode!="active"'))
    return _first_answer(
        "Is it firing?",
        "A fire is a call at which old tool results are cleared. They stay out of later requests, so most "
        "calls skip. The table below says which agents do not fire, and why.",
        ("Yes", "green", f"{active.fires()} > 0"),
        ("No: see the table", "orange", skips.to_act_on(EACH_AGENT.in_mode("active"))),
        ("It would: shadow mode", SHADOW_COLOR, f"{others.fires()} > 0"),
        ("No: see the table", "orange", skips.to_act_on(EACH_AGENT)),
        ("Not yet: skips are normal", GREY, f"{TOTAL.calls()} > 0"),
    )


def what_does_it_save() -> stat.Panel:
    panel = numbers(
        "What share of cost does it save?",
        f"{MEASURED} {MODELLED} It is in dollars, or in token units if no model has a price. Red is a loss.",
        "percentunit",
        Line("measured vs holdout", ARMS.measured_saving()),
        Line("modelled vs unpruned", TOTAL.in_mode("active").net_saving_share()),
        Line("shadow, modelled", TOTAL.in_mode("shadow").net_saving_share()),
    )
    panel.override_by_query("C", [fixed_color(SHADOW_COLOR)])
    return panel.thresholds(thresholds(SAVING_COLORS)).decimals(0).no_value("No calls with usage")


def is_the_agent_harmed() -> stat.Panel:
    each = replace(ARMS, by=(AGENT,))
    # Harm to one agent must not hide in the sum of all.
    scores, calls = (
        f"group({each.verdict(figure, '$margin')} == {Verdict.WORSE})" for figure in (SCORE, CALLS)
    )
    findings = (
        labelled(f"{Verdict.WORSE} * {scores}", "term", "scores"),
        labelled(f"{_MORE_CALLS} * {calls}", "term", "calls"),
        ARMS.verdict(SCORE, "$margin"),
    )
    otherwise = (
        f"{Verdict.UNDECIDED} * group({ARMS.any(catalogue.IMPACT_SCORED)})",
        f"{_NO_SCORES} * group({ARMS.any(catalogue.IMPACT_CALLS)})",
        f"{Verdict.NO_HOLDOUT} * group({TOTAL.calls()} > 0)",
        f"vector({_NO_CALLS})",
    )
    return verdict(
        "Is the agent harmed?",
        "The holdout's verdict on task scores and on calls per task, over this time range. A verdict may "
        "need days of tasks, so the Impact dashboard opens on a week. To start a holdout, set "
        "OTEL_PRUNE_HOLDOUT=0.1, name each conversation, and call pruner.score when a task ends. Of the "
        "filters, only Job and Agent apply.",
        "\nor ".join(("min(" + "\nor ".join(findings) + ")", *otherwise)),
        {
            Verdict.WORSE: ("Yes: tasks score lower", "red"),
            _MORE_CALLS: ("Tasks take more calls", "orange"),
            Verdict.MISMATCH: ("Scores mismatch: see Impact", "orange"),
            Verdict.UNDECIDED: ("Not enough data: see Impact", GREY),
            _NO_SCORES: ("Unknown: call pruner.score", GREY),
            Verdict.NO_HOLDOUT: ("Unknown: set holdout=0.1", GREY),
            _NO_CALLS: (NO_CALLS, GREY),
            Verdict.WORSE_WITHIN_MARGIN: ("A little, within the margin", "yellow"),
            Verdict.NO_WORSE: ("No worse than the margin", "green"),
            Verdict.BETTER: ("No: tasks score higher", "green"),
        },
    )


def is_anything_broken() -> stat.Panel:
    errors = TOTAL.calls('reason="error"')
    return _first_answer(
        "Is anything broken?",
        "The worst that happened in the time range, by the alerts' thresholds. The table below names the "
        "agent, and Failures by stage names what raised.",
        ("Yes: errors", "red", f"{errors} > 0\nor {TOTAL.failures()}"),
        ("Yes: an agent loses money", "red", symptoms.dollars_lost(EACH_AGENT)),
        ("Fires add prefill work", "orange", symptoms.unpriced_units_lost(EACH_AGENT)),
        ("Yes: usage is missing", "orange", symptoms.lacking_usage(EACH_AGENT)),
        ("Yes: many refetches", "orange", symptoms.refetching(EACH_AGENT)),
        ("Some calls go unpruned", "orange", skips.to_act_on(EACH_AGENT)),
        ("No", "green", f"{TOTAL.calls()} > 0"),
    )


def _first_answer(title: str, description: str, *answers: tuple[str, str, str]) -> stat.Panel:
    """A panel with the words and colour of the first answer whose query has a result."""
    queries = (f"{number} * group({query})" for number, (_, _, query) in enumerate(answers, 1))
    words = {number: (text, color) for number, (text, color, _) in enumerate(answers, 1)}
    return verdict(title, description, "\nor ".join((*queries, "vector(0)")), {0: (NO_CALLS, GREY), **words})
