"""What surrounds the panels: identity, variables, links and panel ids."""

from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from dashboards.generator.panels import PROMETHEUS
from dashboards.generator.promql import EVALUATIONS, FILTERS, matchers
from otel_prune.tools.impact import DEFAULT_MARGIN

_SHARED = [name for name in FILTERS if name != "mode"]
_NAMES = ("overview", "tuning", "impact")


def start(name: str, description: str) -> dashboard.Dashboard:
    board = (
        dashboard.Dashboard(f"otel-prune / {name.capitalize()}")
        .uid(f"otel-prune-{name}")
        .description(description)
        .tags(["otel-prune"])
        .time("now-3h", "now")
        .refresh("5m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(data_source("prometheus"))
    )
    return board.links([_link(name, other) for other in _NAMES if other != name])


def with_filters(board: dashboard.Dashboard) -> dashboard.Dashboard:
    """Add every filter but `mode`, which each dashboard treats in its own way."""
    for variable in _SHARED:
        board.with_variable(any_of(filter_variable(variable)))
    return board


def _link(source: str, target: str) -> dashboard.DashboardLink:
    # Impact has a time range of days, and its jobs include those that only score.
    is_alike = "impact" not in (source, target)
    variables = ["prometheus_datasource", *(_SHARED if is_alike else ["agent"])]
    if "tuning" not in (source, target):
        variables.append("margin")
    carried = "&".join(f"${{{variable}:queryparam}}" for variable in variables)
    link = dashboard.DashboardLink(target.capitalize()).type(model.DashboardLinkType.LINK).icon("dashboard")
    return link.url(f"/d/otel-prune-{target}?{carried}").keep_time(is_alike)


def data_source(kind: str) -> dashboard.DatasourceVariable:
    return dashboard.DatasourceVariable(f"{kind}_datasource").label(f"{kind.title()} data source").type(kind)


def filter_variable(name: str) -> dashboard.QueryVariable:
    earlier = list(FILTERS)[: list(FILTERS).index(name)]
    series = f"{EVALUATIONS}{{{', '.join(matchers(*earlier))}}}" if earlier else EVALUATIONS
    return label_values(name, series, FILTERS[name]).label(name.capitalize())


def margin_variable() -> dashboard.TextBoxVariable:
    default = f"{DEFAULT_MARGIN:g}"
    return (
        dashboard.TextBoxVariable("margin")
        .label("Margin")
        .description("The harm that you accept, as a number: points of score, or percent of cost and calls.")
        .default_value(default)
        .current(model.VariableOption(selected=True, text=default, value=default))
    )


def label_values(name: str, series: str, label: str) -> dashboard.QueryVariable:
    query = f"label_values({series}, {label})"
    return (
        dashboard.QueryVariable(name)
        .datasource(PROMETHEUS)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def any_of(variable: dashboard.QueryVariable) -> dashboard.QueryVariable:
    # Not ".+": some pipelines set no `job` at all.
    everything = model.VariableOption(selected=True, text=["All"], value=["$__all"])
    return variable.multi(True).include_all(True).all_value(".*").current(everything)


def finish(board: dashboard.Dashboard) -> model.Dashboard:
    """Set what the SDK's builders leave out or get wrong for us."""
    built, ids = board.build(), count(1)
    for link in built.links or []:
        link.placement = None  # type: ignore[assignment]  # the default hides the link in a menu
    for variable in built.templating.list_val or []:
        if variable.type_val == model.VariableType.DATASOURCE:
            variable.refresh = model.VariableRefresh.ON_DASHBOARD_LOAD
    for panel in built.panels or []:
        panel.id_val = next(ids)
        for inner in panel.panels if isinstance(panel, model.RowPanel) else []:
            inner.id_val = next(ids)
    return built
