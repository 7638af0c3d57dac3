"""The Prometheus alerts. They count as the dashboards do, so they are generated too."""

from textwrap import fill, indent

from dashboards.generator import symptoms
from dashboards.generator.comparison import Arms
from dashboards.generator.promql import AGENT, MODEL, Figures, counted
from otel_prune.telemetry.catalogue import IMPACT_TASKS
from otel_prune.tools.impact import CALLS, SCORE

CLEAR = 3  # standard errors, not the dashboard's 1.96, because an alert looks all day
MIN_SCORE_FALL, MIN_CALLS_RISE = 0.02, 0.1

_HEADER = """\
# Alerts for otel_prune, made by its dashboards/generator/rules.py. They need no recording rules.
#
# increase() misses a series' first sample, which is all that a short process sends. So each block that
# starts with increase() is "all that this counter counted in the window". Thresholds follow the blocks.
# Shadow workers change no request: they raise only the alerts that say that the set-up is wrong.
groups:
"""
_HALF_HOUR = Figures("30m", by=("job", MODEL, AGENT))
_WHO = "{{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }})"
_OFF = "OTEL_PRUNE_MODE=off stops pruning at the next start."
_LOSS_CURE = (
    'If you set policy="threshold", go back to the default. If conversations end soon after their first '
    f"fire, raise min_savings. {_OFF}"
)


def alerts() -> str:
    each_call = (_not_firing(), *_losses(), _no_usage(), _refetches(), _errors())
    return (
        _HEADER
        + "  - name: otel-prune\n    rules:\n"
        + "\n".join(each_call)
        + "\n  - name: otel-prune-holdout\n    interval: 15m\n    rules:\n"
        + "\n".join(_harms())
    )


def _not_firing() -> str:
    active = _HALF_HOUR.in_mode("active")
    high, low = (f"histogram_quantile({share}, {active.buckets('prune_context')})" for share in (0.9, 0.1))
    lately, earlier = (active.over(window).mean("prune_context") for window in ("15m", "1h"))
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
        runbook="Follow the advice in this agent's row on the Overview dashboard. If the Tuning dashboard "
        "shows that the prompt is mostly not tool results, pruning cannot help and the host must compact it.",
    )


def _losses() -> tuple[str, str]:
    # A conversation's first fire loses money that its later calls earn back, hence the long window.
    hour = _HALF_HOUR.over("1h")
    compared = "in the last hour than the modelled cost of the same calls unpruned."
    dollars = _rule(
        "OtelPruneLosingMoney",
        symptoms.dollars_lost(hour),
        "30m",
        summary="Pruning costs more than it saves.",
        description=f'{_WHO} paid ${{{{ $value | printf "%.2f" }}}} more for input {compared}',
        runbook=f"Fires rewrite the prompt cache more often than the conversations earn back. {_LOSS_CURE}",
    )
    units = _rule(
        "OtelPruneLosingUnits",
        symptoms.unpriced_units_lost(hour),
        "30m",
        summary="Pruning makes more work for an unpriced model than it saves.",
        description=f"{_WHO} used {{{{ $value | humanize }}}} more token units of input {compared}",
        runbook=f"Fires make the server prefill more than the conversations earn back. {_LOSS_CURE}",
    )
    return dollars, units


def _no_usage() -> str:
    return _rule(
        "OtelPruneNoUsage",
        symptoms.lacking_usage(_HALF_HOUR),
        "15m",
        summary="Calls report no token usage, so there is no boundary to prune at.",
        description=f'Fewer than half of the {{{{ $value | printf "%.0f" }}}} calls by {_WHO} in 30 minutes '
        "reported usage.",
        runbook="Check first that the calls succeed. Then check that a worker with a session calls "
        "request.record(usage), that streams are read to their end, and that no gateway drops the usage.",
    )


def _refetches() -> str:
    series = (
        f'prune_tool_tokens_total{{kind="refetched", mode="active", job=%[1]q, {MODEL}=%[2]q, {AGENT}=%[3]q}}'
    )
    most_refetched = f"topk(1, sum by (mode, gen_ai_tool_name) {counted(series, '30m')} > 0)"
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
        "dashboard. List it in keep_tools, or raise protected_tokens. An agent that polls or reruns its "
        "tests repeats calls anyway: raise this threshold. Beware a tool that answers a repeat with "
        '"unchanged since you read it": once its result is cleared, the model cannot get it back and may ask '
        "for ever. Its answers are short, so it need not be the tool named here. List it in keep_tools, or "
        "make it answer in full.",
    )


def _errors() -> str:
    skipped = _HALF_HOUR.over("15m").calls('reason="error"')
    # Two stages also make the call skip with an error. Those are told once, by the half that names the agent.
    others = Figures("15m", by=("job",)).failures(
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
    arms = Arms("7d", by=("job", AGENT))
    who = "Over 7 days, pruned tasks of {{ $labels.gen_ai_agent_name }} ({{ $labels.job }})"
    cure = (
        "Raise protected_tokens, or list the most refetched tool on the Tuning dashboard in keep_tools. "
        f"{_OFF} The alert looks back 7 days, so after a change, judge by the Impact dashboard from that "
        "time on."
    )
    # Another job may score the tasks. Scores under a name that has no tasks cannot be checked.
    all_jobs = Arms("7d", by=(AGENT,))
    mismatch = f"{all_jobs.mismatch()}\nand {all_jobs.any(IMPACT_TASKS)}"
    score = _rule(
        "OtelPruneScoreFell",
        f"-{arms.difference(SCORE)} > {MIN_SCORE_FALL}\nand\n{arms.gain(SCORE, CLEAR)} < -1"
        f"\nunless on ({AGENT})\n({mismatch})",
        "30m",
        summary="Pruned tasks score clearly lower than held-out ones.",
        description=f'{who} scored {{{{ $value | printf "%.2f" }}}} less.',
        runbook=f"Check on the Impact dashboard that both arms are scored equally often. {cure}",
    )
    calls = _rule(
        "OtelPruneCallsRose",
        f"{arms.change(CALLS)} > {MIN_CALLS_RISE}\nand\n{arms.gain(CALLS, CLEAR)} < -1",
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
