"""The Prometheus alerts. They read the same recorded series as the dashboards, so they are generated too."""

from collections.abc import Callable
from textwrap import fill, indent

from dashboards.generator import symptoms
from dashboards.generator.promql import AGENT, MODEL, RULES_LOADED, TOOL, Figures
from dashboards.generator.week import Week
from otel_prune.base import advice
from otel_prune.telemetry import catalogue
from otel_prune.tools.impact import CALLS, SCORE, Z_95, Figure

CLEAR = 3  # standard errors, not the dashboard's 1.96, because an alert looks all day
MIN_SCORE_FALL, MIN_CALLS_RISE = 0.02, 0.1
LOSS_RATIO, LOSS_DOLLARS = 1.05, 0.25
LOSS_UNITS = 50_000  # the same money at $5 a million

_HEADER = """\
# Alerts for otel_prune, made by its dashboards/generator/alerts.py. They need rules.yaml.
#
# Shadow workers change no request: they raise only the alerts that say that the set-up is wrong.
groups:
"""
_HALF_HOUR = Figures("30m", by=("mode", "job", MODEL, AGENT))
_WHO = "{{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }})"
_OFF = "OTEL_PRUNE_MODE=off stops pruning at the next start."
_LOSS_CURE = (
    f"If OtelPruneRefetchesHigh is raised too: {' '.join(advice.LOSSES['refetches'])} "
    f"If not: {' '.join(advice.LOSSES['active'])} {_OFF}"
)


def alerts() -> str:
    each_call = (_no_rules(), _not_firing(), *_losses(), _no_usage(), _refetches(), _errors())
    return (
        _HEADER
        + "  - name: otel-prune\n    rules:\n"
        + "\n".join(each_call)
        + "\n  - name: otel-prune-holdout\n    interval: 15m\n    rules:\n"
        + "\n".join(_harms())
    )


def _no_rules() -> str:
    return _rule(
        "OtelPruneRulesMissing",
        f"absent({RULES_LOADED})",
        "10m",
        summary="The recording rules are not loaded.",
        description="Without them the dashboards are empty, and no other alert of otel_prune can be raised.",
        runbook="List rules.yaml under rule_files. The command otel-prune dashboards writes it.",
    )


def _not_firing() -> str:
    active = _HALF_HOUR.in_mode("active")
    high, low = (f"histogram_quantile({share}, {active.buckets(catalogue.CONTEXT)})" for share in (0.9, 0.1))
    lately, earlier = (active.over(window).mean(catalogue.CONTEXT) for window in ("15m", "1h"))
    # One long conversation shows as a rising mean. Many short ones keep the mean level, and show as a wide
    # spread of sizes. A large but constant prompt is neither.
    growing = f"{lately}\n> 1.07\n* {earlier}\nor\n{high}\n> 2\n* {low}"
    fires, waits = active.fires(), active.calls('reason="below_payback"')
    return _rule(
        "OtelPruneContextGrowingWithoutFires",
        f"{high}\n> {symptoms.LARGE_PROMPT}\nand\n({growing})"
        f"\nand\n{active.calls_with_usage()} >= {symptoms.ENOUGH_CALLS}"
        f"\nunless\n{fires} > 0\nunless\n{waits} > 0",
        "15m",
        summary="The context is growing and nothing is being pruned.",
        description=f"{_WHO} has not fired for 30 minutes, and a tenth of its prompts exceed "
        "{{ $value | humanize }} tokens.",
        runbook="Follow the advice for this agent on the Overview dashboard. If the Tuning dashboard "
        "shows that the prompt is mostly not tool results, pruning cannot help and the host must compact it.",
    )


def _losses() -> tuple[str, str]:
    # A conversation's first fire loses money that its later calls earn back, hence the long window.
    hour = _HALF_HOUR.over("1h").in_mode("active")
    compared = "in the last hour than the modelled cost of the same calls unpruned."
    dollars = _rule(
        "OtelPruneLosingMoney",
        _loss(hour.cost, LOSS_DOLLARS),
        "30m",
        summary="Pruning costs more than it saves.",
        description=f'{_WHO} paid ${{{{ $value | printf "%.2f" }}}} more for input {compared}',
        runbook=_LOSS_CURE,
    )
    units = _rule(
        "OtelPruneLosingUnits",
        f"{_loss(hour.units, LOSS_UNITS)}\nunless {hour.spent()}",
        "30m",
        summary="Pruning makes more work for an unpriced model than it saves.",
        description=f"{_WHO} used {{{{ $value | humanize }}}} more token units of input {compared}",
        runbook=_LOSS_CURE,
    )
    return dollars, units


def _loss(cost: Callable[[str], str], least: float) -> str:
    pruned, unpruned = cost("pruned"), cost("unpruned")
    return f"{pruned}\n- {unpruned} > {least}\nand {pruned}\n> {LOSS_RATIO} * {unpruned}"


def _no_usage() -> str:
    cure = advice.STALLS["no_usage"].do
    return _rule(
        "OtelPruneNoUsage",
        symptoms.lacking_usage(_HALF_HOUR),
        "15m",
        summary="Calls report no token usage, so there is no boundary to prune at.",
        description=f'Fewer than half of the {{{{ $value | printf "%.0f" }}}} calls by {_WHO} in 30 minutes '
        "reported usage.",
        runbook=f"Check that the calls succeed, and that no gateway drops the usage. {cure}",
    )


def _refetches() -> str:
    who = ("job=%[1]q", f"{MODEL}=%[2]q", f"{AGENT}=%[3]q")
    by_tool = Figures("30m", who).in_mode("active").split_by(TOOL)
    most_refetched = f"topk(1, {by_tool.tool_tokens('refetched')})"
    return _rule(
        "OtelPruneRefetchesHigh",
        symptoms.refetching(_HALF_HOUR),
        "15m",
        summary="The model keeps asking again for results that were cleared.",
        description=f"{_WHO} repeats a cleared tool call at {{{{ $value | humanizePercentage }}}} of its LLM "
        f"calls. {{{{- with printf `{most_refetched}` "
        f"$labels.job $labels.{MODEL} $labels.{AGENT} | query }}}} "
        'The most refetched tool is {{ . | first | label "gen_ai_tool_name" }}.{{ end }}',
        runbook="With tool_names on, this alert names the tool, and so does Tokens by tool on the Tuning "
        f"dashboard. {advice.LOSSES['refetches'].do} An agent that polls or reruns its "
        "tests repeats calls anyway: raise this threshold. Beware a tool that answers a repeat with "
        '"unchanged since you read it": once its result is cleared, the model cannot get it back and may ask '
        "for ever. Its answers are short, so it need not be the tool named here. List it in keep_tools, or "
        "make it answer in full.",
    )


def _errors() -> str:
    skipped = _HALF_HOUR.over("15m").calls('reason="error"')
    # Two stages also make the call skip with an error. Those are told once, by the half that names the agent.
    others = Figures("15m", by=("mode", "job")).failures(
        'stage!~"a keep predicate or an estimator|preparing a request"'
    )
    count = '{{ $value | printf "%.0f" }}'
    return _rule(
        "OtelPruneErrors",
        f"{skipped} > 0\nor\n{others}",
        "2m",
        summary="otel_prune, or a function that you gave it, is raising.",
        description=f"{{{{ if $labels.stage }}}}Workers of {{{{ $labels.job }}}} failed about {count} "
        f'times at the stage "{{{{ $labels.stage }}}}"{{{{ else }}}}{_WHO} skipped about {count} calls '
        "with an error{{ end }} in 15 minutes. The calls themselves went ahead.",
        runbook="The otel_prune logger names each kind of error once, so search the worker's log from its "
        "start. Fix the keep predicate, estimator, summarize function or observer that it names; report "
        "anything else as a bug.",
    )


def _harms() -> tuple[str, str]:
    week = Week()
    who = "Over 7 days, pruned tasks of {{ $labels.gen_ai_agent_name }} ({{ $labels.job }})"
    cure = (
        "Raise protected_tokens, or list the most refetched tool on the Tuning dashboard in keep_tools. "
        f"{_OFF} The alert looks back 7 days, so after a change, judge by the Impact dashboard from that "
        "time on."
    )

    def clearly(figure: Figure, least: float) -> str:
        harm = week.harm(figure)
        return f"{harm} > {least}\n> {CLEAR} / {Z_95} * {week.uncertainty(figure)}"

    score = _rule(
        "OtelPruneScoreFell",
        f"{clearly(SCORE, MIN_SCORE_FALL)}\nunless on ({AGENT}) {week.mismatch()}",
        "30m",
        summary="Pruned tasks score clearly lower than held-out ones.",
        description=f'{who} scored {{{{ $value | printf "%.2f" }}}} less.',
        runbook=f"Check on the Impact dashboard that both arms are scored equally often. {cure}",
    )
    calls = _rule(
        "OtelPruneCallsRose",
        clearly(CALLS, MIN_CALLS_RISE),
        "30m",
        summary="Pruned tasks take clearly more calls than held-out ones.",
        description=f"{who} took {{{{ $value | humanizePercentage }}}} more calls.",
        runbook=f"The model may be redoing work whose results were cleared. {cure}",
    )
    return score, calls


def _rule(name: str, expression: str, lasting: str, **annotations: str) -> str:
    lines = [f"- alert: {name}", "  expr: |", indent(expression, " " * 4), f"  for: {lasting}"]
    lines += ["  labels:", "    severity: warning", "  annotations:"]
    for key, text in annotations.items():
        wrapped = fill(" ".join(text.split()), 100, break_on_hyphens=False, break_long_words=False)
        lines += [f"    {key}: >-", indent(wrapped, " " * 6)]
    return indent("\n".join(lines), " " * 6) + "\n"
