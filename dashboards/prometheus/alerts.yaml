# Alerts for otel_prune, made by its dashboards/generator/alerts.py. They need rules.yaml.
#
# Shadow workers change no request: they raise only the alerts that say that the set-up is wrong.
groups:
  - name: otel-prune
    rules:
      - alert: OtelPruneRulesMissing
        expr: |
          absent(prune:rules:loaded)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The recording rules are not loaded.
          description: >-
            Without them the dashboards are empty, and no other alert of otel_prune can be raised.
          runbook: >-
            List rules.yaml under rule_files. The command otel-prune dashboards writes it.

      - alert: OtelPruneContextGrowingWithoutFires
        expr: |
          histogram_quantile(0.9, sum by (mode, job, gen_ai_request_model, gen_ai_agent_name, le) (sum_over_time(prune:context_bucket:1m{mode="active"}[30m])))
          > 32000
          and
          (sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:context_sum:1m{mode="active"}[15m]))
          / (sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:context_count:1m{mode="active"}[15m])) > 0)
          > 1.07
          * sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:context_sum:1m{mode="active"}[1h]))
          / (sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:context_count:1m{mode="active"}[1h])) > 0)
          or
          histogram_quantile(0.9, sum by (mode, job, gen_ai_request_model, gen_ai_agent_name, le) (sum_over_time(prune:context_bucket:1m{mode="active"}[30m])))
          > 2
          * histogram_quantile(0.1, sum by (mode, job, gen_ai_request_model, gen_ai_agent_name, le) (sum_over_time(prune:context_bucket:1m{mode="active"}[30m]))))
          and
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:context_count:1m{mode="active"}[30m])) >= 20
          unless
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:evaluations:1m{mode="active", decision="fire"}[30m])) > 0
          unless
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:evaluations:1m{mode="active", reason="below_payback"}[30m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The context is growing and nothing is being pruned.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) has not
            fired for 30 minutes, and a tenth of its prompts exceed {{ $value | humanize }} tokens.
          runbook: >-
            Follow the advice for this agent on the Overview dashboard. If the Tuning dashboard shows that the
            prompt is mostly not tool results, pruning cannot help and the host must compact it.

      - alert: OtelPruneLosingMoney
        expr: |
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:cost:1m{mode="active", scenario="pruned"}[1h]))
          - sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:cost:1m{mode="active", scenario="unpruned"}[1h])) > 0.25
          and sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:cost:1m{mode="active", scenario="pruned"}[1h]))
          > 1.05 * sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:cost:1m{mode="active", scenario="unpruned"}[1h]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            Pruning costs more than it saves.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) paid ${{
            $value | printf "%.2f" }} more for input in the last hour than the modelled cost of the same calls
            unpruned.
          runbook: >-
            If OtelPruneRefetchesHigh is raised too: The model fetches cleared results again. Add that tool to
            keep_tools, or raise protected_tokens. If not: Fires rewrite more of the cache than later calls earn
            back. Set policy="payback". If that is set already, turn pruning off for this agent.
            OTEL_PRUNE_MODE=off stops pruning at the next start.

      - alert: OtelPruneLosingUnits
        expr: |
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:units:1m{mode="active", scenario="pruned"}[1h]))
          - sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:units:1m{mode="active", scenario="unpruned"}[1h])) > 50000
          and sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:units:1m{mode="active", scenario="pruned"}[1h]))
          > 1.05 * sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:units:1m{mode="active", scenario="unpruned"}[1h]))
          unless sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:spent_cost:1m{mode="active"}[1h]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            Pruning makes more work for an unpriced model than it saves.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) used {{
            $value | humanize }} more token units of input in the last hour than the modelled cost of the same
            calls unpruned.
          runbook: >-
            If OtelPruneRefetchesHigh is raised too: The model fetches cleared results again. Add that tool to
            keep_tools, or raise protected_tokens. If not: Fires rewrite more of the cache than later calls earn
            back. Set policy="payback". If that is set already, turn pruning off for this agent.
            OTEL_PRUNE_MODE=off stops pruning at the next start.

      - alert: OtelPruneNoUsage
        expr: |
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:evaluations:1m[30m])) >= 20
          unless sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:context_count:1m[30m]))
          >= 0.5 * sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:evaluations:1m[30m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Calls report no token usage, so there is no boundary to prune at.
          description: >-
            Fewer than half of the {{ $value | printf "%.0f" }} calls by {{ $labels.gen_ai_agent_name }} on {{
            $labels.gen_ai_request_model }} ({{ $labels.job }}) in 30 minutes reported usage.
          runbook: >-
            Check that the calls succeed, and that no gateway drops the usage. Read streams to their end. With a
            session, call request.record(usage).

      - alert: OtelPruneRefetchesHigh
        expr: |
          (sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:refetch:1m{mode="active"}[30m])) >= 5)
          / sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:evaluations:1m{mode="active"}[30m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The model keeps asking again for results that were cleared.
          description: >-
            {{ $labels.gen_ai_agent_name }} on {{ $labels.gen_ai_request_model }} ({{ $labels.job }}) repeats a
            cleared tool call at {{ $value | humanizePercentage }} of its LLM calls. {{- with printf `topk(1,
            (sum by (mode, gen_ai_tool_name) (sum_over_time(prune:tool_tokens:1m{job=%[1]q,
            gen_ai_request_model=%[2]q, gen_ai_agent_name=%[3]q, mode="active", kind="refetched"}[30m])) > 0))`
            $labels.job $labels.gen_ai_request_model $labels.gen_ai_agent_name | query }} The most refetched
            tool is {{ . | first | label "gen_ai_tool_name" }}.{{ end }}
          runbook: >-
            With tool_names on, this alert names the tool, and so does Tokens by tool on the Tuning dashboard.
            Add that tool to keep_tools, or raise protected_tokens. An agent that polls or reruns its tests
            repeats calls anyway: raise this threshold. Beware a tool that answers a repeat with "unchanged
            since you read it": once its result is cleared, the model cannot get it back and may ask for ever.
            Its answers are short, so it need not be the tool named here. List it in keep_tools, or make it
            answer in full.

      - alert: OtelPruneErrors
        expr: |
          sum by (mode, job, gen_ai_request_model, gen_ai_agent_name) (sum_over_time(prune:evaluations:1m{reason="error"}[15m])) > 0
          or
          sum by (mode, job, stage) (sum_over_time(prune:errors:1m{stage!~"a keep predicate or an estimator|preparing a request"}[15m])) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            otel_prune, or a function that you gave it, is raising.
          description: >-
            {{ if $labels.stage }}Workers of {{ $labels.job }} failed about {{ $value | printf "%.0f" }} times
            at the stage "{{ $labels.stage }}"{{ else }}{{ $labels.gen_ai_agent_name }} on {{
            $labels.gen_ai_request_model }} ({{ $labels.job }}) skipped about {{ $value | printf "%.0f" }} calls
            with an error{{ end }} in 15 minutes. The calls themselves went ahead.
          runbook: >-
            The otel_prune logger names each kind of error once, so search the worker's log from its start. Fix
            the keep predicate, estimator, summarize function or observer that it names; report anything else as
            a bug.

  - name: otel-prune-holdout
    interval: 15m
    rules:
      - alert: OtelPruneScoreFell
        expr: |
          -max by (job, gen_ai_agent_name) (last_over_time(prune:difference:7d{figure="score"}[10m])) > 0.02
          > 3 / 1.96 * max by (job, gen_ai_agent_name) (last_over_time(prune:uncertainty:7d{figure="score"}[10m]))
          unless on (gen_ai_agent_name) last_over_time(prune:mismatch:7d[10m])
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            Pruned tasks score clearly lower than held-out ones.
          description: >-
            Over 7 days, pruned tasks of {{ $labels.gen_ai_agent_name }} ({{ $labels.job }}) scored {{ $value |
            printf "%.2f" }} less.
          runbook: >-
            Check on the Impact dashboard that both arms are scored equally often. Raise protected_tokens, or
            list the most refetched tool on the Tuning dashboard in keep_tools. OTEL_PRUNE_MODE=off stops
            pruning at the next start. The alert looks back 7 days, so after a change, judge by the Impact
            dashboard from that time on.

      - alert: OtelPruneCallsRose
        expr: |
          max by (job, gen_ai_agent_name) (last_over_time(prune:difference:7d{figure="calls"}[10m])
          / last_over_time(prune:holdout_mean:7d{figure="calls"}[10m])) > 0.1
          > 3 / 1.96 * max by (job, gen_ai_agent_name) (last_over_time(prune:uncertainty:7d{figure="calls"}[10m])
          / last_over_time(prune:holdout_mean:7d{figure="calls"}[10m]))
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            Pruned tasks take clearly more calls than held-out ones.
          description: >-
            Over 7 days, pruned tasks of {{ $labels.gen_ai_agent_name }} ({{ $labels.job }}) took {{ $value |
            humanizePercentage }} more calls.
          runbook: >-
            The model may be redoing work whose results were cleared. Raise protected_tokens, or list the most
            refetched tool on the Tuning dashboard in keep_tools. OTEL_PRUNE_MODE=off stops pruning at the next
            start. The alert looks back 7 days, so after a change, judge by the Impact dashboard from that time
            on.
