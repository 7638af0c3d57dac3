"""The kinds of panel, styled once."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generator.promql import RULES_LOADED

PROMETHEUS = options.DataSourceRef("prometheus", "${prometheus_datasource}")
ACTIVE_COLOR, SHADOW_COLOR, HOLDOUT_COLOR = "blue", "purple", "yellow"
GREY = "#6e7079"
# The rules record once a minute, and `$__rate_interval` is at least four of these steps.
_MIN_STEP = "1m"
_POINTS = 90  # agents make few calls a minute, so finer steps draw only noise

Panel = TypeVar("Panel", stat.Panel, timeseries.Panel, bargauge.Panel, table.Panel)
Steps = Sequence[tuple[float | None, str]]  # the colour from each value upwards


NO_CALLS = "No calls in this range"
NO_RULES = "Recording rules are not loaded"
ABOVE_ZERO = 1e-9
# A missing value takes the first step's colour, and a missing saving is no loss.
SAVING_COLORS = ((None, "text"), (-1e12, "red"), (0, "text"), (ABOVE_ZERO, "green"))


class Column(NamedTuple):
    title: str
    query: str
    unit: str
    decimals: int | None = None
    colors: Steps = ((None, "text"),)
    if_absent: str = "-"
    width: int | None = None


class Line(NamedTuple):
    name: str
    query: str
    color: str = ""
    is_dashed: bool = False


class Answer(NamedTuple):
    query: str
    shown: Mapping[int, tuple[str, str]]  # the words and colour for each of its values, from 0 to 9

    @classmethod
    def when(cls, condition: str, words: str, color: str) -> "Answer":
        """The answer that holds if the condition has any result."""
        return cls(f"group({condition})", {1: (words, color)})


def numbers(title: str, description: str, unit: str, *named: Line) -> stat.Panel:
    """Named numbers, side by side."""
    return (
        _described(stat.Panel(), title, description, unit)
        .targets([_query(i, each.query).instant().legend_format(each.name) for i, each in enumerate(named)])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(thresholds(((None, "text"),)))
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .text(common.VizTextDisplayOptions().title_size(13).value_size(26))
        .graph_mode(options.BigValueGraphMode.NONE)
        .orientation(options.VizOrientation.VERTICAL)
        .wide_layout(False)
        .justify_mode(options.BigValueJustifyMode.CENTER)
        .height(4)
    )


def first_answer(title: str, description: str, *answers: Answer, otherwise: str = NO_CALLS) -> stat.Panel:
    """Words on a colour, from the first query that has a result. Missing rules come before any."""
    no_rules = Answer(f"absent({RULES_LOADED})", {1: (NO_RULES, "red")})
    # Each query has ten values of its own, and the panel shows the lowest.
    ranked = [(10 * n, each) for n, each in enumerate((no_rules, *answers, Answer("vector(0)", {})), 1)]
    words = {str(rank + value): shown for rank, each in ranked for value, shown in each.shown.items()}
    words[str(ranked[-1][0])] = (otherwise, GREY)
    description += f' If it says "{NO_RULES}", list rules.yaml under rule_files in Prometheus.'
    return (
        numbers(title, description, "none", *(Line(str(n), f"{n} + {each.query}") for n, each in ranked))
        .with_transformation(_step("reduce", reducers=["min"]))
        .reduce_options(common.ReduceDataOptions().calcs(["min"]))
        .mappings([_value_map(words)])
        .text_mode(options.BigValueTextMode.VALUE)
        .text(common.VizTextDisplayOptions().value_size(18))
        .color_mode(options.BigValueColorMode.BACKGROUND_SOLID)
    )


def chart(title: str, description: str, unit: str, *lines: Line) -> timeseries.Panel:
    panel = (
        _described(timeseries.Panel(), title, description, unit)
        .legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .max_data_points(_POINTS)
        .line_width(2)
        .show_points(options.VisibilityMode.ALWAYS)  # a quiet agent's calls make no line
        .point_size(4)
        .axis_soft_min(0)
        .no_value(NO_CALLS)
        .override_by_regexp("/^active.*/", [fixed_color(ACTIVE_COLOR)])
        .override_by_regexp("/^shadow.*/", [fixed_color(SHADOW_COLOR)])
        .override_by_regexp("/^holdout.*/", [fixed_color(HOLDOUT_COLOR)])
    )
    if unit in ("percentunit", "currencyUSD"):
        panel.axis_soft_max(0.1)  # or a line of zeros gets an axis up to 10,000%
    for index, line in enumerate(lines):
        panel.with_target(_query(index, line.query).range().legend_format(line.name))
        style = [fixed_color(line.color)] if line.color else []
        if line.is_dashed:
            style += [setting("custom.lineStyle", {"fill": "dash", "dash": [6, 6]})]
            style += [setting("custom.lineWidth", 1), setting("custom.showPoints", "never")]
        if style:
            panel.override_by_query(ascii_uppercase[index], style)
    return panel


def bars(title: str, description: str, unit: str, query: str, name: str) -> bargauge.Panel:
    """A bar for each series, the longest first."""
    return (
        _bar_gauge(title, description, unit)
        .with_target(_query(0, f"sort_desc({query})").instant().legend_format(name))
        .display_name(name.replace("{{", "${__field.labels.").replace("}}", "}"))  # or a lone bar has no name
    )


def distribution(title: str, description: str, buckets: str, bounds: Sequence[float]) -> bargauge.Panel:
    """The number of calls in each bucket of a histogram of whole numbers. Empty buckets are left out."""
    query = _query(0, buckets).instant().format(PromQueryFormat.HEATMAP).legend_format("{{le}}")
    panel = _bar_gauge(title, description, "locale").with_target(query).decimals(0)
    # With its neighbours gone, each bar must name both of its ends.
    for low, high in pairwise((-1, *bounds)):
        name = f"exactly {high:,}" if low + 1 == high else f"{low + 1:,} to {high:,}"
        # Prometheus 3 writes a bound of 256 as "256.0".
        panel.with_transformation(_step("renameByRegex", regex=rf"^{high}(?:\.0)?$", renamePattern=name))
    has_calls = {"fieldName": "Total", "config": {"id": "greater", "options": {"value": 0.5}}}
    return (
        panel.with_transformation(
            _step("renameByRegex", regex=r"^\+Inf$", renamePattern=f"over {bounds[-1]:,}")
        )
        .with_transformation(_step("reduce", reducers=["sum"]))
        .with_transformation(_step("filterByValue", type="include", match="all", filters=[has_calls]))
        .reduce_options(common.ReduceDataOptions().calcs([]).values(True))
        .display_name("${__cell_0}")  # or a lone bar has no name
    )


def rows(title: str, description: str, fields: Mapping[str, str], *queries: str) -> table.Panel:
    """The results of all the queries, joined where their labels agree. `fields` has each column's heading."""
    order = {name: index for index, name in enumerate(fields)}
    return (
        _described(table.Panel(), title, description, "none")
        .targets(
            [_query(i, query).instant().format(PromQueryFormat.TABLE) for i, query in enumerate(queries)]
        )
        .with_transformation(_step("merge"))
        .with_transformation(_step("filterFieldsByName", include={"names": list(fields)}))
        .with_transformation(_step("organize", indexByName=order, renameByName=dict(fields)))
        .no_value(NO_CALLS)
        .min_width(80)
    )


def listing(title: str, description: str, labels: Mapping[str, str], *columns: Column) -> table.Panel:
    """A row for each combination of `labels`, which maps them to headings. The first column sorts it."""
    # Grafana names the values of a lone query without its letter.
    values = [f"Value #{letter}" for letter in ascii_uppercase] if len(columns) > 1 else ["Value"]
    fields = {**labels, **{value: column.title for value, column in zip(values, columns, strict=False)}}
    panel = rows(title, description, fields, *(column.query for column in columns))
    panel.sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    for name, heading in fields.items():
        if name not in values:  # a long name takes a second line
            panel.override_by_name(heading, [setting("custom.wrapText", True)])
    for column in columns:
        style = [
            setting("unit", column.unit),
            setting("noValue", column.if_absent),
            setting("thresholds", thresholds(column.colors).build()),
            setting("custom.cellOptions", {"type": "color-text"}),
        ]
        if column.decimals is not None:
            style.append(setting("decimals", column.decimals))
        if column.width is not None:
            style.append(setting("custom.width", column.width))
        panel.override_by_name(column.title, style)
    return panel


def mapped_text(shown: Mapping[str, tuple[str, str]]) -> list[model.DynamicConfigValue]:
    """The settings of a column that shows a text in a colour for each of these values."""
    return [value_mappings(shown), setting("custom.cellOptions", {"type": "color-text"})]


def value_mappings(shown: Mapping[str, tuple[str, str]]) -> model.DynamicConfigValue:
    return setting("mappings", [_value_map(shown)])


def thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    return (
        dashboard.ThresholdsConfig()
        .mode(model.ThresholdsMode.ABSOLUTE)
        .steps([model.Threshold(value, color) for value, color in steps])
    )


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(name, value)


def _value_map(shown: Mapping[str, tuple[str, str]]) -> model.ValueMap:
    return model.ValueMap({value: model.ValueMappingResult(*result) for value, result in shown.items()})


def _bar_gauge(title: str, description: str, unit: str) -> bargauge.Panel:
    return (
        _described(bargauge.Panel(), title, description, unit)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(ACTIVE_COLOR))
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .show_unfilled(False)
        .name_placement(options.BarGaugeNamePlacement.LEFT)
        .value_mode(options.BarGaugeValueMode.TEXT)
        .text(common.VizTextDisplayOptions().title_size(12).value_size(13))
        .sizing(options.BarGaugeSizing.MANUAL)
        .min_viz_height(16)
        .max_viz_height(32)
        .no_value("None")
        .min(0)
    )


def _described(panel: Panel, title: str, description: str, unit: str) -> Panel:
    return panel.title(title).description(description).unit(unit).datasource(PROMETHEUS)


def _query(index: int, expression: str) -> prometheus.Dataquery:
    query = prometheus.Dataquery().ref_id(ascii_uppercase[index]).datasource(PROMETHEUS)
    return query.expr(expression).interval(_MIN_STEP)


def fixed_color(color: str) -> model.DynamicConfigValue:
    return setting("color", {"mode": "fixed", "fixedColor": color})


def _step(transformation: str, **settings: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(transformation, options=settings)
