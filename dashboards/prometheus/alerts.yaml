# Alerts for otel_prune. They need no recording rules.
#
# A series exists only once it has counted something, and increase() misses its first sample. So
# "none" is written with `unless`, and a series that began within the window counts as an event.
# Shadow workers change no request: they raise only the two alerts that say the telemetry is wrong.
groups:
  - name: otel-prune
    rules:
      # One long conversation shows as a rising mean. Many short ones keep the mean level, and show
      # as a wide spread of sizes. A large but constant prompt is neither.
      - alert: OtelPruneContextGrowingWithoutFires
        expr: |
          histogram_quantile(0.9, sum by (job, gen_ai_request_model, gen_ai_agent_name, mode, le) (rate(prune_context_bucket{mode="active"}[30m]))) > 32000
          and
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_context_count{mode="active"}[30m])) >= 20
          and
          (
              sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (rate(prune_context_sum{mode="active"}[15m]))
              / sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (rate(prune_context_count{mode="active"}[15m]))
              > 1.1
              * sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (rate(prune_context_sum{mode="active"}[15m] offset 30m))
              / sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (rate(prune_context_count{mode="active"}[15m] offset 30m))
            or
              histogram_quantile(0.9, sum by (job, gen_ai_request_model, gen_ai_agent_name, mode, le) (rate(prune_context_bucket{mode="active"}[30m])))
              > 2
              * histogram_quantile(0.1, sum by (job, gen_ai_request_model, gen_ai_agent_name, mode, le) (rate(prune_context_bucket{mode="active"}[30m])))
          )
          unless on (job, gen_ai_request_model, gen_ai_agent_name, mode)
          (
              increase(prune_evaluations_total{decision="fire"}[30m]) > 0
            or
              last_over_time(prune_evaluations_total{decision="fire"}[30m])
              unless last_over_time(prune_evaluations_total{decision="fire"}[1h] offset 30m)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The context is growing and nothing is being pruned.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) has not
            fired for 30 minutes, and a tenth of its prompts exceed {{ $value | humanize }} tokens.
          runbook: >-
            Open the Tuning dashboard for this agent and follow the advice beside its commonest skip reason.
            If the history is mostly not tool output, pruning cannot help and the host must compact it.

      # A conversation's first fires lose money that its later calls earn back, hence the long window.
      - alert: OtelPruneLosingMoney
        expr: |
          (
            sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_cost_total{mode="active", scenario="pruned"}[1h]))
            - sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_cost_total{mode="active", scenario="unpruned"}[1h]))
          ) > 0.25
          and
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_cost_total{mode="active", scenario="pruned"}[1h]))
          > 1.05
          * sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_cost_total{mode="active", scenario="unpruned"}[1h]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Pruning costs more than it saves.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) paid
            ${{ $value | printf "%.2f" }} more for input in the last hour than it would have without pruning.
          runbook: >-
            Fires rewrite the prompt cache more often than the conversations earn back. Set
            OTEL_PRUNE_POLICY=payback, or raise min_savings. OTEL_PRUNE_MODE=off stops pruning at the next start.

      - alert: OtelPruneNoUsage
        expr: |
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_evaluations_total[30m])) >= 20
          unless
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_context_count[30m]))
          >= 0.5
          * sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_evaluations_total[30m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Calls report no token usage, so there is no boundary to prune at.
          description: >-
            Fewer than half of the {{ $value | printf "%.0f" }} calls by {{ $labels.gen_ai_agent_name }} on
            {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) in 30 minutes reported usage.
          runbook: >-
            Check first that the calls succeed. Then check that a worker with a session calls
            request.record(usage), that streams are read to their end, and that no gateway drops the usage.

      - alert: OtelPruneRefetchesHigh
        expr: |
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_refetch_total{mode="active"}[30m]))
          / sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_evaluations_total{mode="active"}[30m]))
          > 0.1
          and
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (increase(prune_refetch_total{mode="active"}[30m])) >= 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The model keeps asking again for results that were cleared.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) repeats a
            cleared tool call at {{ $value | humanizePercentage }} of its LLM calls.
          runbook: >-
            Find the repeated tool in a trace whose refetch_count is above 0, and list it in keep_tools or raise
            protected_tokens. An agent that polls or reruns its tests repeats calls anyway: raise this threshold.

      - alert: OtelPruneErrors
        expr: |
          sum by (job, gen_ai_request_model, gen_ai_agent_name, mode) (
              increase(prune_evaluations_total{reason="error"}[15m]) > 0
            or
              last_over_time(prune_evaluations_total{reason="error"}[15m])
              unless last_over_time(prune_evaluations_total{reason="error"}[1h] offset 15m)
          ) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: otel_prune, a keep predicate or an estimator is raising.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) skipped about
            {{ $value | printf "%.0f" }} calls with an error in 15 minutes. The calls themselves went ahead.
          runbook: >-
            The otel_prune logger names each kind of error once, so search the worker's log from its start.
            Fix the keep predicate or estimator that it names; report anything else as a bug.
