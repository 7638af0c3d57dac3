"""For whoever is on call: four questions, what to do, where the money went, and how the figures moved."""

from grafana_foundation_sdk.builders import bargauge, common, dashboard, table, timeseries
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import GraphThresholdsStyleMode, StackingMode

from dashboards.generator import frame, questions, skips
from dashboards.generator.findings import findings
from dashboards.generator.panels import (
    ABOVE_ZERO,
    ACTIVE_COLOR,
    GREY,
    SAVING_COLORS,
    Column,
    Line,
    Steps,
    bars,
    chart,
    fixed_color,
    listing,
    setting,
    thresholds,
)
from dashboards.generator.promql import (
    AGENT,
    EACH_AGENT,
    MODEL,
    TOTAL,
    TREND,
    Figures,
    copied,
    labelled,
    recorded,
)
from dashboards.generator.questions import MEASURED, MODELLED
from otel_prune.base import advice
from otel_prune.telemetry import catalogue

_FAULT_COLORS = ((None, "text"), (ABOVE_ZERO, "red"))
_REFETCH_COLORS = ((None, "text"), (advice.MANY_REFETCHES / 2, "orange"), (advice.MANY_REFETCHES, "red"))
_AGENT_HEADINGS = {AGENT: "Agent", MODEL: "Model", "mode": "Mode"}
_NOT_HELD_OUT = 'mode!="holdout"'  # those tasks are untouched on purpose, so they saved nothing
_NO_PRICES = "No priced calls"

_NEEDED, _OUR_FIRES = "needed tokens", "our fires"
_USE_COLORS = {
    _NEEDED: GREY,
    _OUR_FIRES: ACTIVE_COLOR,
    "expired": "yellow",
    "instructions_changed": "purple",
    "tools_changed": "super-light-purple",
    "history_changed": "orange",
    "model_changed": "light-green",
    "not_cached": "red",
    "unknown": "super-light-blue",
}
_USES = (
    "What input really cost, in every mode but off, for priced models. Needed tokens are new ones, and old "
    "ones at the price of a cache hit. The rest is what cache misses cost above that. "
    + " ".join(f"{cause}: {each.means}" for cause, each in advice.CACHE_MISSES.items())
)


def overview() -> model.Dashboard:
    question = "Is pruning firing, what does it save, where does the money go, and is anything broken?"
    board = frame.with_filters(frame.start("overview", question))
    board.with_variable(frame.any_of(frame.filter_variable("mode"))).with_variable(frame.margin_variable())

    answers = (
        questions.is_it_firing(),
        questions.what_does_it_save(),
        questions.is_the_agent_harmed(),
        questions.is_anything_broken(),
    )
    for answer, width in zip(answers, (4, 10, 5, 5), strict=True):
        board.with_panel(answer.span(width).height(3))
    board.with_panel(findings().span(24).height(7))
    for panel in (_spending(), _spending_over_time(), _tenants()):
        board.with_panel(panel.span(8).height(6))
    board.with_panel(_agents().span(24).height(10))

    board.with_row(dashboard.Row("What does each agent decide? Means over its calls"))
    for trend in _dimensions():
        board.with_panel(trend.max_data_points(36).span(12).height(7))

    board.with_row(dashboard.Row("When does it fire, and with what effects?"))
    board.with_panel(_skips().span(8).height(8))
    for trend in _effects():
        board.with_panel(trend.span(8).height(8))

    board.with_row(dashboard.Row("Details"))
    board.with_panel(_details().span(24).height(10))
    board.with_panel(_failures().span(24).height(5))
    return frame.finish(board)


def _by_use(of: Figures) -> str:
    """What was spent by `cause`, with the needed tokens as one more."""
    of = of.in_all_modes()
    misses = f'label_replace({of.split_by("cause").missed()}, "cause", "{_OUR_FIRES}", "cause", "fire")'
    return f"({labelled(of.needed(), 'cause', _NEEDED)}\nor {misses})"


def _per_hour(amount: str) -> str:
    # Grafana gives the length of a step as a number, but not that of a rate's interval.
    return f"({amount})\n* 3600000 / $__interval_ms"


def _spending() -> bargauge.Panel:
    panel = bars("Spent on input, and on what", _USES, "currencyUSD", f"{_by_use(TOTAL)} > 0", "{{cause}}")
    for use, color in _USE_COLORS.items():
        panel.override_by_name(use, [fixed_color(color)])
    return panel.decimals(2).no_value(_NO_PRICES)


def _spending_over_time() -> timeseries.Panel:
    hourly = _per_hour(_by_use(TOTAL.over("$__interval")))
    panel = chart("Spent per hour", _USES, "currencyUSD", Line("{{cause}}", hourly))
    for use, color in _USE_COLORS.items():
        panel.override_by_name(use, [fixed_color(color)])
    panel.stacking(common.StackingConfig().mode(StackingMode.NORMAL)).fill_opacity(60).line_width(0)
    # The bars beside it are its legend.
    panel.legend(common.VizLegendOptions().show_legend(False))
    return panel.point_size(2).max_data_points(36).no_value(_NO_PRICES)


def _tenants() -> table.Panel:
    each = TOTAL.split_by("tenant").in_all_modes()
    active = each.in_mode("active")

    def column(title: str, query: str, colors: Steps = SAVING_COLORS) -> Column:
        # By way of a second label, since a tenant may bear that very name.
        named = f'label_replace({copied(query, "tenant", "given")}, "tenant", "(none given)", "given", "")'
        return Column(title, f"sum by (tenant) ({named})", "currencyUSD", 2, colors, width=95)

    return listing(
        "Tenants: spent, and modelled saving vs unpruned",
        'Input cost for each name given as pruner.conversation(id, tenant="..."). What was spent counts '
        f"every mode but off, and the saving only active calls. {MODELLED}",
        {"tenant": "Tenant"},
        column("Spent", f"{each.spent()} > 0", ((None, "text"),)),
        column("Saved", active.least_saving()),
        column("up to", active.most_saving()),
    ).no_value(_NO_PRICES)


def _agents() -> table.Panel:
    of, pruned = EACH_AGENT, EACH_AGENT.where(_NOT_HELD_OUT)
    active = f"0 * {of.in_mode('active').calls()}"

    def saving(title: str, query: str, unit: str, width: int) -> Column:
        return Column(title, query, unit, 2 if unit == "currencyUSD" else 0, SAVING_COLORS, width=width)

    return listing(
        "Agents: savings are measured against the holdout, or modelled against the same calls unpruned",
        f"Totals over the time range. Misses are the share of the input's cost that cache misses added. "
        f"{MEASURED} {MODELLED} A shadow row says what pruning would have saved. The name `unknown` was not "
        "given; `other` is past the cap on labels.",
        _AGENT_HEADINGS,
        Column("Calls", of.call_count(), "locale", 0, width=90),
        Column("Fire rate", of.fire_rate(), "percentunit", 0, width=90),
        Column("Spent", of.spent(), "currencyUSD", 2, width=100),
        Column("Misses", of.missed_share(), "percentunit", 0, width=80),
        saving(
            "Measured",
            f"{active}\n+ on ({AGENT}) group_left () {questions.WEEK.each_agents_saving()}",
            *("percentunit", 100),
        ),
        saving("Modelled", pruned.least_share_saved(), "percentunit", 95),
        saving("up to", pruned.most_share_saved(), "percentunit", 80),
        saving("Modelled $", pruned.least_saving(), "currencyUSD", 110),
        saving("up to $", pruned.most_saving(), "currencyUSD", 100),
    ).override_by_name("Mode", [setting("custom.width", 80)])


def _dimensions() -> list[timeseries.Panel]:
    each, name = TREND.split_by(AGENT), f"{{{{{AGENT}}}}} ({{{{mode}}}})"
    return [
        chart(
            "protected_start_index",
            "The boundary: the first message that is protected. At 0 the whole history fits the budget.",
            "short",
            Line(name, each.mean(catalogue.PROTECTED_START_INDEX)),
        ),
        chart(
            "protected_tokens: what the protected region holds, and each budget",
            "The legend gives the setting. The message that crosses it is protected whole, so large results "
            "overshoot it.",
            "short",
            Line(f"{name}: {{{{protected_tokens}}}}", each.beside_budget(each.mean(catalogue.TAIL_TOKENS))),
        ),
        chart(
            "candidate_count",
            "The results that could be cleared, new at each call. Many means light results, or a held fire.",
            "short",
            Line(name, each.mean(catalogue.CANDIDATE_COUNT)),
        ),
        chart(
            "estimated_savings",
            "The tokens that clearing the candidates saves, at calls that have some, fired or not.",
            "short",
            Line(name, each.mean(catalogue.SAVINGS)),
        ).no_value("No calls with candidates"),
    ]


def _skips() -> bargauge.Panel:
    panel = bars(
        "Skips by reason",
        "The share of all calls skipped for each reason. Grey is normal. For the others, the first table "
        "says what to do.",
        "percentunit",
        skips.shares(TOTAL),
        "{{mode}}: {{reason}}",
    )
    for reasons, color in ((skips.NORMAL, GREY), (advice.SKIPS, "orange"), (["error"], "red")):
        panel.override_by_regexp(f"/.*: ({'|'.join(reasons)})$/", [fixed_color(color)])
    return panel.decimals(1).no_value("No skips")


def _effects() -> list[timeseries.Panel]:
    def trend(title: str, description: str, query: str) -> timeseries.Panel:
        return chart(title, description, "percentunit", Line("{{mode}}", query))

    def marked(panel: timeseries.Panel, steps: Steps, how: GraphThresholdsStyleMode) -> timeseries.Panel:
        style = common.GraphThresholdsStyleConfig().mode(how)
        return panel.thresholds(thresholds(steps)).thresholds_style(style)

    each_step = TOTAL.over("$__interval").where(_NOT_HELD_OUT)
    hourly = chart(
        "Modelled saving per hour vs unpruned",
        MODELLED,
        "currencyUSD",
        Line("{{mode}}", _per_hour(each_step.least_saving())),
        Line("{{mode}}, if never compacted", _per_hour(each_step.most_saving()), is_dashed=True),
    )
    context = chart(
        "Context size",
        "The prompt's size as sent, in tokens, estimated from buckets. Shadow mode sends it unpruned.",
        "short",
        Line("{{mode}} p50", TREND.quantile(0.5, catalogue.CONTEXT)),
        Line("{{mode}} p95", TREND.quantile(0.95, catalogue.CONTEXT), is_dashed=True),
    )
    fire_rate = (
        "The share of LLM calls at which old tool results were cleared. Cleared results stay out of later "
        "requests, so a low rate is normal; zero while the context grows is not."
    )
    cache = (
        "The share of sent input tokens that the provider read from its cache. Each fire lowers it. "
        "In shadow mode it is that of the unpruned requests."
    )
    refetches = trend(
        "Refetches per call",
        "Tool calls that repeat one whose result was cleared, per LLM call. Shadow mode cannot measure it. "
        f"When it is high: {advice.LOSSES['refetches'].do}",
        TREND.refetch_rate(),
    )
    loss, high = ((None, "red"), (0, "transparent")), ((None, "transparent"), (advice.MANY_REFETCHES, "red"))
    return [
        trend("Fire rate over time", fire_rate, TREND.fire_rate()),
        marked(hourly, loss, GraphThresholdsStyleMode.AREA).max_data_points(36).no_value(_NO_PRICES),
        context,
        trend("Cache hits over time", cache, TREND.cache_hit_ratio()).axis_soft_max(1),
        marked(refetches, high, GraphThresholdsStyleMode.DASHED)
        .axis_soft_max(advice.MANY_REFETCHES * 1.2)
        .no_value("No active calls"),
    ]


def _details() -> table.Panel:
    of = EACH_AGENT

    def count(title: str, query: str, colors: Steps = ((None, "text"),)) -> Column:
        return Column(title, of.or_zero(query), "locale", 0, colors)

    columns = (
        Column("Context p95", of.quantile(0.95, catalogue.CONTEXT), "short", 1),
        Column("Context p50", of.quantile(0.5, catalogue.CONTEXT), "short", 1),
        Column("Left out", of.where(_NOT_HELD_OUT).left_out(), "percentunit", 1),
        Column("Cache hits", of.cache_hit_ratio(), "percentunit", 1),
        Column("Refetches", of.refetch_rate(), "percentunit", 1, _REFETCH_COLORS),
        count("Would not fit", of.total(recorded(catalogue.PAST_LIMIT))),
        count("Missed calls", of.total(recorded(catalogue.MISSED_CALLS))),
        count("Errors", of.calls('reason="error"'), _FAULT_COLORS),
        Column("Overhead", of.quantile(0.95, catalogue.DURATION), "s", 1),
    )
    return listing(
        "Details by agent",
        "Totals over the time range. Left out is a share of the unpruned prompt. Would not fit counts calls "
        "whose whole history was past the context limit, which claim no saving for the excess. Missed calls "
        "went to another worker, which is normal. Overhead is the 95th percentile of our own time.",
        _AGENT_HEADINGS,
        *(column._replace(width=125 if column is columns[0] else 105) for column in columns),
    ).override_by_name("Mode", [setting("custom.width", 80)])


def _failures() -> table.Panel:
    return listing(
        "Failures by stage",
        "Failures of otel_prune or of your callbacks, by what failed. The log names each kind once. "
        "Of the filters, only Job and Mode apply here.",
        {"stage": "Stage", "mode": "Mode"},
        Column("Failures", TOTAL.failures(), "locale", 0, _FAULT_COLORS),
    ).no_value("None")
