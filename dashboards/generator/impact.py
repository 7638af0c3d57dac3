"""For whoever signs off a rollout: do pruned tasks cost less, and do they still go as well?"""

from grafana_foundation_sdk.builders import common, dashboard, stat
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import BigValueTextMode

from dashboards.generator import frame
from dashboards.generator.comparison import Arms, Verdict
from dashboards.generator.panels import GREY, Answer, Line, first_answer, numbers, setting, value_mappings
from dashboards.generator.promql import AGENT, matchers, recorded
from otel_prune.telemetry import catalogue
from otel_prune.tools.impact import CALLS, COST, MAX_USAGE_GAP, MIN_TASKS, REPEATS, SCORE, UNITS, Figure

_ARMS = Arms("$__range", matchers("job", "agent"))
_SHOWN = ("holdout", "active")  # before, then after
_ENDS = ("low end", "estimate", "high end")
_VERDICTS: dict[int, tuple[str, str]] = {
    Verdict.BETTER: ("Better", "green"),
    Verdict.NO_WORSE: ("No worse than the margin", "green"),
    Verdict.WORSE_WITHIN_MARGIN: ("Worse, but no worse than the margin", "yellow"),
    Verdict.WORSE: ("Worse", "red"),
    Verdict.UNDECIDED: ("Not enough data yet", GREY),
    Verdict.WORSE_THAN_MARGIN: ("Worse", "red"),
}
_MISMATCHED = ("Scores do not match tasks", "orange")
_HOW = (
    "Better or worse means that the 95% interval of the difference leaves out zero. No worse than the "
    "margin means that its bad end is within the Margin that you set above. Not enough data yet does not "
    "mean no harm: the interval below shows how much is still possible."
)
_MISMATCH = (
    "If scores do not match tasks: score each task once, under its conversation's name, with the workers' "
    "holdout share. Choose both the workers' and the grader's job, and start the range before the tasks."
)
# The unit, the decimals, the word for the difference, what shows without data, and the meaning.
_STYLES = {
    COST: (
        "currencyUSD",
        None,  # a task may cost dollars, or a fraction of a cent
        "cost",
        "No tasks with a price",
        "What was billed, for input and output.",
    ),
    CALLS: ("none", 1, "calls", "No tasks", "LLM calls, divided by the tasks that began."),
    SCORE: ("none", 3, "score", "No scores", "The mean of what pruner.score was given, from 0 to 1."),
    REPEATS: ("none", 2, "repeats", "No tasks", "Tool calls that repeat an earlier one, cleared or not."),
    UNITS: (
        *("short", 1, "token units", "No usage"),
        f"Cost in uncached input tokens, priced or not. An output token counts as {catalogue.OUTPUT_UNITS}.",
    ),
}


def impact() -> model.Dashboard:
    board = frame.start("impact", "Do pruned tasks cost less than held-out ones, and do they go as well?")
    # A verdict needs days of tasks, and its queries read all of them.
    board.time("now-7d", "now").refresh("")
    _add_variables(board)

    board.with_row(dashboard.Row("Pruned tasks (active) against untouched ones (holdout), as measured"))
    in_units = "In dollars, or in token units where there are no prices."
    board.with_panel(_verdict("Cost", f"Better is cheaper. {in_units}", "%", COST, UNITS))
    board.with_panel(_verdict("Calls", "Better is fewer calls per task.", "%", CALLS))
    board.with_panel(_verdict("Task score", f"Better is higher. {_MISMATCH}", " points", SCORE))
    for figure in (COST, CALLS, SCORE):
        board.with_panel(_each_arm(figure).span(8))

    board.with_row(
        dashboard.Row("How large could the difference be? Active less holdout, with 95% confidence")
    )
    for figure in (COST, CALLS, SCORE):
        board.with_panel(_difference(figure).span(8))

    board.with_row(dashboard.Row("How much data is there?"))
    for panel in _amounts():
        board.with_panel(panel.span(8))

    more = dashboard.Row(
        "Repeats, and cost in token units"
    )  # collapsed, so that it asks nothing until opened
    for figure in (REPEATS, UNITS):
        more.with_panel(_each_arm(figure).span(6)).with_panel(_difference(figure).span(6))
    return frame.finish(board.with_row(more))


def _add_variables(board: dashboard.Dashboard) -> None:
    # Scores may come from a job that makes no calls.
    names = f'__name__=~"{recorded(catalogue.IMPACT_CALLS)}|{recorded(catalogue.IMPACT_SCORED)}"'
    job = frame.label_values("job", f"{{{names}}}", "job").label("Job")
    agent = frame.label_values("agent", f"{{{names}, {matchers('job')[0]}}}", AGENT).label("Agent")
    which_agents = "Combine only agents with the same holdout share. Scores that name no agent are `unknown`."
    board.with_variable(frame.any_of(job.description("Include the job that scores the tasks.")))
    board.with_variable(frame.any_of(agent.description(which_agents)))
    board.with_variable(frame.margin_variable())


def _verdict(title: str, meaning: str, unit_of_margin: str, *figures: Figure) -> stat.Panel:
    """The verdict on the first of the figures that can be compared."""
    mismatches = _ARMS.mismatches() if SCORE in figures else ()
    answers = (
        *(Answer.when(query, *_MISMATCHED) for query in mismatches),
        *(Answer(_ARMS.verdict(figure, "$margin"), _VERDICTS) for figure in figures),
        Answer.when(_ARMS.any(catalogue.IMPACT_CALLS), *_VERDICTS[Verdict.UNDECIDED]),
    )
    return (
        first_answer(title, f"{meaning} {_HOW}", *answers, otherwise="No tasks: set holdout=0.1")
        .display_name(f"margin: ${{margin}}{unit_of_margin}")
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
        .text(common.VizTextDisplayOptions().title_size(14).value_size(24))
        .span(8)
    )


def _each_arm(figure: Figure) -> stat.Panel:
    unit, decimals, _, if_absent, meaning = _STYLES[figure]
    means = [Line(arm, _ARMS.mean(figure, arm)) for arm in _SHOWN]
    panel = numbers(figure.title, meaning, unit, *means, Line("change", _ARMS.change(figure)))
    as_share = [setting("unit", "percentunit"), setting("decimals", 0)]
    return _rounded(panel, decimals).no_value(if_absent).override_by_name("change", as_share)


def _difference(figure: Figure) -> stat.Panel:
    unit, decimals, word, _, _ = _STYLES[figure]
    needs = f"Needs {MIN_TASKS} tasks in each arm"
    if figure.is_cost:
        needs += ", with usage and prices" if figure is COST else ", with usage"
    if figure is SCORE:
        needs = f"Needs {MIN_TASKS} scores in each arm"
    description = f"{figure.title}, active less holdout, between the ends of its 95% interval. {needs}."
    lines = [Line("{{end}}", _ARMS.interval(figure, _ENDS))]
    if figure is SCORE:
        lines += [Line(_MISMATCHED[0], f"group({query})") for query in _ARMS.mismatches()]
    panel = numbers(f"Difference in {word}", description, unit, *lines)
    if figure is SCORE:
        panel.override_by_name(_MISMATCHED[0], [value_mappings({"1": ("void", "orange")})])
    return _rounded(panel, decimals).no_value(needs)


def _rounded(panel: stat.Panel, decimals: int | None) -> stat.Panel:
    return panel if decimals is None else panel.decimals(decimals)


def _amounts() -> list[stat.Panel]:
    def count(title: str, description: str, instrument: catalogue.Instrument) -> stat.Panel:
        totals = (Line("{{mode}}", _ARMS.total(instrument, arm)) for arm in _SHOWN)
        return numbers(title, description, "locale", *totals).decimals(0)

    metered = numbers(
        "Calls with usage",
        f"A call without usage has no cost. While the arms differ by over {MAX_USAGE_GAP:.0%} of their "
        "calls, cost is not compared.",
        "percentunit",
        *(Line("{{mode}}", _ARMS.metered_share(arm)) for arm in _SHOWN),
    )
    scored = "Tasks without a score are left out of it. If one arm lacks more of them, distrust the score."
    return [
        count("Tasks", "Tasks that began in the time range.", catalogue.IMPACT_TASKS).no_value("None"),
        metered.decimals(1).no_value("No calls"),
        count("Tasks scored", scored, catalogue.IMPACT_SCORED).no_value("None: call pruner.score"),
    ]
