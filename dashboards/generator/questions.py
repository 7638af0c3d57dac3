"""The Overview's first row: four questions, each answered in a few words or a number."""

from grafana_foundation_sdk.builders import stat

from dashboards.generator import symptoms
from dashboards.generator.panels import (
    GREY,
    SAVING_COLORS,
    SHADOW_COLOR,
    Answer,
    Line,
    first_answer,
    fixed_color,
    numbers,
    thresholds,
)
from dashboards.generator.promql import AGENT, EACH_AGENT, TOTAL, Figures, matchers
from dashboards.generator.week import Week
from otel_prune.tools.impact import CALLS, SCORE, Figure

WEEK = Week(matchers("job", "agent"))
MODELLED = (
    "Modelled: the input cost of the same calls unpruned, less the cost with pruning, after cache rewrites. "
    "Where prompts would have passed 100,000 tokens it is a range: from a host that compacts there, to one "
    "that never does."
)
MEASURED = (
    "Measured: the whole cost of a pruned task against a held-out one over the last 7 days, for agents with "
    "a holdout. It shows once its 95% interval leaves out zero. Of the filters, only Job and Agent apply."
)
_WITHIN_MARGIN = "<= $margin / 100"


def is_it_firing() -> stat.Panel:
    active, shadow = TOTAL.in_mode("active"), TOTAL.in_mode("shadow")
    return first_answer(
        "Is it firing?",
        "A fire is a call at which old tool results are cleared. They stay out of later requests, so most "
        "calls skip. The table below says which agents do not fire, and why.",
        Answer.when(f"{active.fires()} > 0", "Yes", "green"),
        *_obstacles(EACH_AGENT.in_mode("active"), "No: see the table"),
        Answer.when(f"{shadow.fires()} > 0", "It would: shadow mode", SHADOW_COLOR),
        *_obstacles(EACH_AGENT.where('mode!="active"'), "No: see the table"),
        Answer.when(f"{TOTAL.calls()} > 0", "Not yet: skips are normal", GREY),
    )


def what_does_it_save() -> stat.Panel:
    active, shadow = TOTAL.in_mode("active"), TOTAL.in_mode("shadow")
    panel = numbers(
        "What share of cost does it save?",
        f"{MEASURED} {MODELLED} It is in dollars, or in token units if no model has a price. Red is a loss.",
        "percentunit",
        *(Line("measured vs holdout", query) for query in WEEK.measured_saving()),
        Line("modelled vs unpruned", active.least_share_saved()),
        Line("up to", active.most_share_saved()),
        Line("shadow, modelled", shadow.least_share_saved()),
        Line("shadow, up to", shadow.most_share_saved()),
    )
    panel.override_by_regexp("/^shadow.*/", [fixed_color(SHADOW_COLOR)])
    return panel.thresholds(thresholds(SAVING_COLORS)).decimals(0).no_value("No calls with usage")


def is_the_agent_harmed() -> stat.Panel:
    scored = f"{WEEK.tasks(SCORE)} > 0"
    trusted = f"\nunless on ({AGENT}) {WEEK.mismatch()}"
    tolerable = f"{_bad_end(SCORE)} {_WITHIN_MARGIN}"
    return first_answer(
        "Is the agent harmed?",
        "The holdout's verdict on task scores and on calls per task over the last 7 days, for the agent that "
        "did worst. Impact gives it for any time range. To start a holdout, set OTEL_PRUNE_HOLDOUT=0.1, name "
        "each conversation, and call pruner.score when a task ends. Only the Job and Agent filters apply.",
        Answer.when(_worse(SCORE) + trusted, "Yes: tasks score lower", "red"),
        Answer.when(_worse(CALLS), "Tasks take more calls", "orange"),
        Answer.when(f"{scored}\nand on ({AGENT}) {WEEK.mismatch()}", "Scores mismatch: see Impact", "orange"),
        Answer.when(f"{scored}\nunless on (job, {AGENT}) {tolerable}", "Not enough data: see Impact", GREY),
        Answer.when(_harmed(SCORE), "A little, within the margin", "yellow"),
        Answer.when(f"{_bad_end(SCORE)} >= 0", "No worse than the margin", "green"),
        Answer.when(f"{_bad_end(SCORE)} < 0", "No: tasks score higher", "green"),
        Answer.when(f"{WEEK.tasks(CALLS)} > 0", "Unknown: call pruner.score", GREY),
        Answer.when(f"{TOTAL.calls()} > 0", "Unknown: set holdout=0.1", GREY),
    )


def is_anything_broken() -> stat.Panel:
    of, errors = EACH_AGENT, TOTAL.calls('reason="error"')
    return first_answer(
        "Is anything broken?",
        "The worst that happened in the time range. The table below names the agent, and Failures by stage "
        "names what raised.",
        Answer.when(f"{errors} > 0\nor {TOTAL.failures()}", "Yes: errors", "red"),
        Answer.when(symptoms.losing(of.in_mode("active")), "Yes: an agent runs at a loss", "red"),
        Answer.when(symptoms.missing_the_cache(of), "Yes: costly cache misses", "orange"),
        Answer.when(symptoms.lacking_usage(of), "Yes: usage is missing", "orange"),
        Answer.when(symptoms.refetching(of), "Yes: many refetches", "orange"),
        *_obstacles(of, "Some calls go unpruned"),
        Answer.when(symptoms.losing(of.in_mode("shadow")), "No, but do not switch on", "orange"),
        Answer.when(f"{TOTAL.calls()} > 0", "No", "green"),
    )


def _obstacles(of: Figures, words: str) -> list[Answer]:
    return [Answer.when(each(of), words, "orange") for each in (symptoms.skipping, *symptoms.STALLS.values())]


def _bad_end(figure: Figure) -> str:
    return f"{WEEK.harm(figure)}\n+ {WEEK.uncertainty(figure)}"


def _harmed(figure: Figure) -> str:
    return f"{WEEK.harm(figure)}\n> {WEEK.uncertainty(figure)}"


def _worse(figure: Figure) -> str:
    return f"{_harmed(figure)}\nunless {_bad_end(figure)} {_WITHIN_MARGIN}"
