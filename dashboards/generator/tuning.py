"""For whoever sets `protected_tokens` and `min_savings`. It shows one mode at a time."""

from grafana_foundation_sdk.builders import bargauge, common, dashboard, stat, table, tempo
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef, ScaleDistribution
from grafana_foundation_sdk.models.tempo import SearchTableType

from dashboards.generator import frame, skips, symptoms
from dashboards.generator.panels import (
    GREY,
    Answer,
    Column,
    Line,
    bars,
    chart,
    distribution,
    first_answer,
    listing,
    mapped_text,
    setting,
)
from dashboards.generator.promql import (
    AGENT,
    BUDGETS,
    EACH_AGENT,
    MODEL,
    TOOL,
    TOTAL,
    TREND,
    constant,
    copied,
    recorded,
    selector,
)
from otel_prune.telemetry import catalogue

_TEMPO = DataSourceRef("tempo", "${tempo_datasource}")
_SPAN_COLUMNS = (
    *("gen_ai.agent.name", "gen_ai.request.model", "gen_ai.conversation.id", "protected_start_index"),
    *("protected_tokens", "tail_tokens", "candidate_count", "estimated_savings", "cleared_tools"),
)
_TAIL = catalogue.TAIL_TOKENS
_TALL, _SHORT = 12, 9  # room for the bars of a histogram of tokens, and of counts


def tuning() -> model.Dashboard:
    board = frame.with_filters(frame.start("tuning", "Why calls are skipped, and how the settings fit."))
    _add_variables(board)
    board.with_panel(_skips().span(19).height(9)).with_panel(_has_calls().span(5).height(9))
    board.with_row(dashboard.Row("Where do the tokens go?"))
    board.with_panel(_parts().span(8).height(8)).with_panel(_unused_tools().span(16).height(8))
    board.with_panel(_tools().span(24).height(8))
    _add_savings(board.with_row(dashboard.Row("Does min_savings fit?")))
    _add_budget(board.with_row(dashboard.Row("Does protected_tokens fit?")))
    _add_boundary(board.with_row(dashboard.Row("Where does the boundary fall?")))
    board.with_row(
        dashboard.Row("Recent fires (needs Tempo)").with_panel(_recent_fires().span(24).height(10))
    )
    return frame.finish(board)


def _add_variables(board: dashboard.Dashboard) -> None:
    board.with_variable(frame.filter_variable("mode").description("One at a time, so they never mix."))
    for name, label, metric in (
        ("protected_tokens", "Budget line", BUDGETS),
        ("min_savings", "Threshold line", recorded(catalogue.SAVINGS, "count")),
    ):
        board.with_variable(
            frame.label_values(name, selector(metric, *TOTAL.only), name)
            .label(label)
            .description(f"Which of the {name} in use to draw.")
            .sort(model.VariableSort.NUMERICAL_ASC)
        )
    board.with_variable(frame.data_source("tempo"))


def _skips() -> table.Panel:
    panel = listing(
        "Skips by reason, and what to do",
        "Calls that cleared nothing new. Results that were cleared before still stay out of them.",
        {"reason": "Reason", "advice": "What to do"},
        Column("Skips", copied(skips.totals(TOTAL), "reason", "advice"), "locale", 0, width=100),
        Column("Of all calls", copied(skips.shares(TOTAL), "reason", "advice"), "percentunit", 1, width=110),
    )
    panel.override_by_name("Reason", [setting("custom.width", 180)])
    return panel.no_value("No skips").override_by_name("What to do", mapped_text(skips.ADVICE))


def _has_calls() -> stat.Panel:
    return first_answer(
        "Is there enough to tune by?",
        f"Whether the chosen agents made {symptoms.ENOUGH_CALLS} calls in this mode and time range.",
        Answer.when(f"{TOTAL.calls()} >= {symptoms.ENOUGH_CALLS}", "Yes", GREY),
        Answer.when(f"{TOTAL.calls()} > 0", "Only a few calls", GREY),
    )


def _parts() -> bargauge.Panel:
    parts, whole = (of.total(recorded(catalogue.PROMPT_TOKENS)) for of in (TOTAL.split_by("part"), TOTAL))
    panel = bars(
        "Prompt by part, as sent",
        "Each part's share of the input tokens. Pruning can shorten only results_kept: results before the "
        "boundary, and the placeholders of cleared ones. protected_tokens sets results_protected. Arguments "
        "are those of tool calls.",
        "percentunit",
        f"({parts} > 0)\n/ ignoring (part) group_left ()\n{whole}",
        "{{part}}",
    )
    return panel.decimals(1).no_value("No calls with usage")


def _unused_tools() -> table.Panel:
    each = TOTAL.split_by(AGENT, TOOL)
    # A tool counts as unused until its conversation calls it, so those that any call used are taken out.
    unused = f"({each.tool_tokens('unused')}\nunless {each.tool_tokens('added')})"
    prompts = TOTAL.split_by(AGENT).total(recorded(catalogue.CONTEXT, "sum"))
    share = f"{unused}\n/ ignoring ({TOOL}) group_left ()\n{prompts}"
    panel = listing(
        "Tools declared and never called",
        "Tools that an agent declared and did not call in the time range, with the tokens that their "
        "definitions took in all requests. Remove them, or load them on demand.",
        {TOOL: "Tool", AGENT: "Agent"},
        Column("Tokens", unused, "locale", 0, width=110),
        Column("Of its prompts", share, "percentunit", 1, width=120),
    )
    # Tools have the longest names, with no place to break a line, so theirs is the column that stretches.
    return panel.override_by_name("Agent", [setting("custom.width", 240)]).no_value(
        "None, or tool_names is off"
    )


def _tools() -> table.Panel:
    each = TOTAL.split_by(AGENT, TOOL)
    added, refetched = each.tool_tokens("added"), each.tool_tokens("refetched")
    colors = ((None, "text"), (0.05, "orange"), (0.1, "red"))
    return listing(
        "Tokens by tool",
        "A result is added once, and left out at every later call that goes without it. It is refetched when "
        "it repeats a call that was cleared. List a tool that is often refetched in keep_tools.",
        {TOOL: "Tool", AGENT: "Agent"},
        Column("Added", added, "locale", 0, if_absent="0", width=150),
        Column("Left out", each.tool_tokens("omitted"), "locale", 0, if_absent="0", width=150),
        Column("Refetched", refetched, "locale", 0, if_absent="0", width=150),
        Column("Refetched, of added", f"{refetched}\n/\n{added}", "percentunit", 1, colors, "0%", 170),
    ).no_value("None, or tool_names is off")


def _add_savings(board: dashboard.Dashboard) -> None:
    fired, skipped = 'decision="fire"', 'decision="skip"'
    trend = chart(
        "Savings against the threshold",
        "The mean estimated saving of calls with candidates, in tokens. Skips that stay far below the line "
        "seldom become fires. Skips above it are waiting for their payback.",
        "short",
        Line("fired", TREND.mean(catalogue.SAVINGS, fired), "green"),
        Line("skipped", TREND.mean(catalogue.SAVINGS, skipped), "orange"),
        Line("min_savings", constant("min_savings"), "text", is_dashed=True),
    )
    # Savings that are held back run to many times the threshold, and would flatten the rest.
    scale = common.ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10)
    trend.no_value("No calls with candidates")
    board.with_panel(trend.scale_distribution(scale).axis_soft_min(1000).span(8).height(_TALL))
    for title, decision in (("Fires by tokens saved", fired), ("Skips by tokens passed up", skipped)):
        description = "Calls with candidates, by estimated_savings."
        panel = distribution(
            title, description, TOTAL.buckets(catalogue.SAVINGS, decision), catalogue.SAVINGS.buckets
        )
        board.with_panel(panel.span(8).height(_TALL))


def _add_budget(board: dashboard.Dashboard) -> None:
    meaning = (
        "What the protected region really holds, in tokens. The message that crosses the budget is protected "
        "whole, so large results overshoot it. Below the budget, the whole history fits."
    )
    trend = chart(
        "Protected region against the budget",
        f"{meaning} Choose one agent if their budgets differ.",
        "short",
        Line("p50", TREND.quantile(0.5, _TAIL), "blue"),
        Line("p95", TREND.quantile(0.95, _TAIL), "light-blue", is_dashed=True),
        Line("protected_tokens", constant("protected_tokens"), "text", is_dashed=True),
    )
    each = EACH_AGENT
    budgets = listing(
        "Budget and protected region by agent",
        f"{meaning} If a budget changed in the time range, both of its rows show the same figures.",
        {AGENT: "Agent", MODEL: "Model", "protected_tokens": "Budget"},
        Column("Mean", each.beside_budget(each.mean(_TAIL)), "locale", 0, width=150),
        Column("p95", each.beside_budget(each.quantile(0.95, _TAIL)), "locale", 0, width=150),
    )
    sizes = distribution(
        "Calls by protected tokens held", meaning, TOTAL.buckets(_TAIL), catalogue.TAIL_TOKENS.buckets
    )
    board.with_panel(trend.span(14).height(_TALL)).with_panel(sizes.span(10).height(_TALL))
    board.with_panel(budgets.override_by_name("Budget", [setting("custom.width", 150)]).span(24).height(8))


def _add_boundary(board: dashboard.Dashboard) -> None:
    indexes = distribution(
        "Calls by protected_start_index",
        "The first protected message. At 0 the whole history fits the budget. Calls without a boundary are "
        "not counted.",
        TOTAL.buckets(catalogue.PROTECTED_START_INDEX),
        catalogue.PROTECTED_START_INDEX.buckets,
    )
    candidates = distribution(
        "Calls by candidate_count",
        "The results that could be cleared, new at each call. Many at once means light results, or a fire "
        "that is being held.",
        TOTAL.buckets(catalogue.CANDIDATE_COUNT),
        catalogue.CANDIDATE_COUNT.buckets,
    )
    sources = bars(
        "Calls by estimate_source",
        "Where the token estimate at the boundary came from. `measured` and `interpolated` rest on usage, "
        "`size` on bytes alone, as when a worker missed calls, and `no_data` means no boundary.",
        "locale",
        f"{TOTAL.split_by('estimate_source').calls()} > 0",
        "{{estimate_source}}",
    )
    for panel in (indexes, candidates, sources.decimals(0)):
        board.with_panel(panel.span(8).height(_SHORT))


def _recent_fires() -> table.Panel:
    columns = ", ".join(f"span.{name}" for name in _SPAN_COLUMNS)
    # A span lacks the model or agent that a metric calls "unknown", so even All would hide it.
    traceql = f'{{ name = "prune.fire" && span.mode = "$mode" }} | select({columns}) with (most_recent=true)'
    query = tempo.Dataquery().ref_id("A").datasource(_TEMPO).query_type("traceql").query(traceql)
    return (
        table.Panel()
        .title("prune.fire spans")
        .description("The latest fires, each linked to its trace. Of the filters, only Mode applies here.")
        .unit("none")
        .datasource(_TEMPO)
        .with_target(query.table_type(SearchTableType.SPANS).limit(20).spss(10))
    )
