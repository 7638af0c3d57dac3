# Recording rules for otel_prune's dashboards and alerts, made by its dashboards/generator/recording.py.
#
# prune:NAME:1m is what all workers added to prune_NAME in one minute, so a total is its sum_over_time().
# Do not change a group's interval. increase() would miss a series' first sample, which is all that a short
# process sends. So a rule takes the latest sample less the one before, or all of it if it is new or lower.
# A process that returns after a longer silence than a rule looks back is not new: that export is left out.
#
# To fill the rules in for stored data, load them first, and run this once, at least three hours later:
#
#   promtool tsdb create-blocks-from rules --url URL --start START --end LOADED --output-dir blocks rules.yaml
#
# Then move what is in blocks/ into Prometheus' data directory. START and LOADED are Unix times. LOADED is
# when you loaded the rules: later minutes would count twice. Wait the three hours, because a restart drops
# every recent sample that is older than the newest block. One run is enough, since the rules that end
# in :7d read the filled week by themselves. But promtool hides one rule from another, so in filled data
# a process that returned after such a long silence counts again.
groups:
  - name: otel-prune-calls
    interval: 1m
    rules:
      - record: prune:rules:loaded
        expr: |
          vector(1)
      - record: prune:returned_after_1d:1m
        expr: |
          group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[1m] offset 1m))
          and group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[15d] offset 2m))
          unless group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[1d] offset 2m))
      - record: prune:evaluations:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, decision, reason, estimate_source) (
            last_over_time(prune_evaluations_total[1m] offset 1m)
              - last_over_time(prune_evaluations_total[1d] offset 2m) >= 0
            or last_over_time(prune_evaluations_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:tokens:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, kind) (
            last_over_time(prune_tokens_total[1m] offset 1m)
              - last_over_time(prune_tokens_total[1d] offset 2m) >= 0
            or last_over_time(prune_tokens_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:refetch:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_refetch_total[1m] offset 1m)
              - last_over_time(prune_refetch_total[1d] offset 2m) >= 0
            or last_over_time(prune_refetch_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:errors:1m
        expr: |
          sum by (job, mode, stage) (
            last_over_time(prune_errors_total[1m] offset 1m)
              - last_over_time(prune_errors_total[1d] offset 2m) >= 0
            or last_over_time(prune_errors_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:missed_calls:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_missed_calls_total[1m] offset 1m)
              - last_over_time(prune_missed_calls_total[1d] offset 2m) >= 0
            or last_over_time(prune_missed_calls_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:past_limit:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_past_limit_total[1m] offset 1m)
              - last_over_time(prune_past_limit_total[1d] offset 2m) >= 0
            or last_over_time(prune_past_limit_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:cache_miss_cost:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, cause) (
            last_over_time(prune_cache_miss_cost_total[1m] offset 1m)
              - last_over_time(prune_cache_miss_cost_total[1d] offset 2m) >= 0
            or last_over_time(prune_cache_miss_cost_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:cache_miss_units:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, cause) (
            last_over_time(prune_cache_miss_units_total[1m] offset 1m)
              - last_over_time(prune_cache_miss_units_total[1d] offset 2m) >= 0
            or last_over_time(prune_cache_miss_units_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:long_cache:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, kind) (
            last_over_time(prune_long_cache_total[1m] offset 1m)
              - last_over_time(prune_long_cache_total[1d] offset 2m) >= 0
            or last_over_time(prune_long_cache_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:context_sum:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_context_sum[1m] offset 1m)
              - last_over_time(prune_context_sum[1d] offset 2m) >= 0
            or last_over_time(prune_context_sum[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:context_count:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_context_count[1m] offset 1m)
              - last_over_time(prune_context_count[1d] offset 2m) >= 0
            or last_over_time(prune_context_count[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:savings_sum:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, decision, min_savings) (
            last_over_time(prune_savings_sum[1m] offset 1m)
              - last_over_time(prune_savings_sum[1d] offset 2m) >= 0
            or last_over_time(prune_savings_sum[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:savings_count:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, decision, min_savings) (
            last_over_time(prune_savings_count[1m] offset 1m)
              - last_over_time(prune_savings_count[1d] offset 2m) >= 0
            or last_over_time(prune_savings_count[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:tail_tokens_sum:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_tail_tokens_sum[1m] offset 1m)
              - last_over_time(prune_tail_tokens_sum[1d] offset 2m) >= 0
            or last_over_time(prune_tail_tokens_sum[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:tail_tokens_count:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_tail_tokens_count[1m] offset 1m)
              - last_over_time(prune_tail_tokens_count[1d] offset 2m) >= 0
            or last_over_time(prune_tail_tokens_count[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:candidate_count_sum:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_candidate_count_sum[1m] offset 1m)
              - last_over_time(prune_candidate_count_sum[1d] offset 2m) >= 0
            or last_over_time(prune_candidate_count_sum[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:candidate_count_count:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_candidate_count_count[1m] offset 1m)
              - last_over_time(prune_candidate_count_count[1d] offset 2m) >= 0
            or last_over_time(prune_candidate_count_count[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:protected_start_index_sum:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_protected_start_index_sum[1m] offset 1m)
              - last_over_time(prune_protected_start_index_sum[1d] offset 2m) >= 0
            or last_over_time(prune_protected_start_index_sum[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:protected_start_index_count:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_protected_start_index_count[1m] offset 1m)
              - last_over_time(prune_protected_start_index_count[1d] offset 2m) >= 0
            or last_over_time(prune_protected_start_index_count[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:duration_seconds_sum:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_duration_seconds_sum[1m] offset 1m)
              - last_over_time(prune_duration_seconds_sum[1d] offset 2m) >= 0
            or last_over_time(prune_duration_seconds_sum[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:duration_seconds_count:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_duration_seconds_count[1m] offset 1m)
              - last_over_time(prune_duration_seconds_count[1d] offset 2m) >= 0
            or last_over_time(prune_duration_seconds_count[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:cost:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, scenario, tenant) (
            last_over_time(prune_cost_total[1m] offset 1m)
              - last_over_time(prune_cost_total[1d] offset 2m) >= 0
            or last_over_time(prune_cost_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
            or label_replace(
              last_over_time(prune_cost_total{scenario="unpruned"}[1m] offset 1m)
                - last_over_time(prune_cost_total{scenario="unpruned"}[1d] offset 2m) >= 0
              or last_over_time(prune_cost_total{scenario="unpruned"}[1m] offset 1m)
                unless on (job, instance) prune:returned_after_1d:1m, "scenario", "compacted", "", "")
          )
      - record: prune:units:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, scenario) (
            last_over_time(prune_units_total[1m] offset 1m)
              - last_over_time(prune_units_total[1d] offset 2m) >= 0
            or last_over_time(prune_units_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
            or label_replace(
              last_over_time(prune_units_total{scenario="unpruned"}[1m] offset 1m)
                - last_over_time(prune_units_total{scenario="unpruned"}[1d] offset 2m) >= 0
              or last_over_time(prune_units_total{scenario="unpruned"}[1m] offset 1m)
                unless on (job, instance) prune:returned_after_1d:1m, "scenario", "compacted", "", "")
          )
      - record: prune:spent_cost:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, tenant) (
            last_over_time(prune_cost_total{mode="active", scenario="pruned"}[1m] offset 1m)
              - last_over_time(prune_cost_total{mode="active", scenario="pruned"}[1d] offset 2m) >= 0
            or last_over_time(prune_cost_total{mode="active", scenario="pruned"}[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
            or last_over_time(prune_cost_total{mode!="active", scenario="unpruned"}[1m] offset 1m)
              - last_over_time(prune_cost_total{mode!="active", scenario="unpruned"}[1d] offset 2m) >= 0
            or last_over_time(prune_cost_total{mode!="active", scenario="unpruned"}[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:spent_units:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode) (
            last_over_time(prune_units_total{mode="active", scenario="pruned"}[1m] offset 1m)
              - last_over_time(prune_units_total{mode="active", scenario="pruned"}[1d] offset 2m) >= 0
            or last_over_time(prune_units_total{mode="active", scenario="pruned"}[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
            or last_over_time(prune_units_total{mode!="active", scenario="unpruned"}[1m] offset 1m)
              - last_over_time(prune_units_total{mode!="active", scenario="unpruned"}[1d] offset 2m) >= 0
            or last_over_time(prune_units_total{mode!="active", scenario="unpruned"}[1m] offset 1m)
              unless on (job, instance) prune:returned_after_1d:1m
          )
      - record: prune:returned_after_6h:1m
        expr: |
          group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[1m] offset 1m))
          and group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[15d] offset 2m))
          unless group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[6h] offset 2m))
      - record: prune:prompt_tokens:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, part) (
            last_over_time(prune_prompt_tokens_total[1m] offset 1m)
              - last_over_time(prune_prompt_tokens_total[6h] offset 2m) >= 0
            or last_over_time(prune_prompt_tokens_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:1m
          )
      - record: prune:tool_tokens:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, gen_ai_tool_name, kind) (
            last_over_time(prune_tool_tokens_total[1m] offset 1m)
              - last_over_time(prune_tool_tokens_total[6h] offset 2m) >= 0
            or last_over_time(prune_tool_tokens_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:1m
          )
      - record: prune:context_bucket:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, le) (
            (
              last_over_time(prune_context_bucket[1m] offset 1m)
                - last_over_time(prune_context_bucket[6h] offset 2m) >= 0
              or last_over_time(prune_context_bucket[1m] offset 1m)
                unless on (job, instance) prune:returned_after_6h:1m
            )
            and on (job, instance) last_over_time(prune_context_bucket{le!="+Inf"}[1m] offset 1m)
          )
      - record: prune:savings_bucket:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, decision, min_savings, le) (
            (
              last_over_time(prune_savings_bucket[1m] offset 1m)
                - last_over_time(prune_savings_bucket[6h] offset 2m) >= 0
              or last_over_time(prune_savings_bucket[1m] offset 1m)
                unless on (job, instance) prune:returned_after_6h:1m
            )
            and on (job, instance) last_over_time(prune_savings_bucket{le!="+Inf"}[1m] offset 1m)
          )
      - record: prune:tail_tokens_bucket:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, le) (
            (
              last_over_time(prune_tail_tokens_bucket[1m] offset 1m)
                - last_over_time(prune_tail_tokens_bucket[6h] offset 2m) >= 0
              or last_over_time(prune_tail_tokens_bucket[1m] offset 1m)
                unless on (job, instance) prune:returned_after_6h:1m
            )
            and on (job, instance) last_over_time(prune_tail_tokens_bucket{le!="+Inf"}[1m] offset 1m)
          )
      - record: prune:candidate_count_bucket:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, le) (
            (
              last_over_time(prune_candidate_count_bucket[1m] offset 1m)
                - last_over_time(prune_candidate_count_bucket[6h] offset 2m) >= 0
              or last_over_time(prune_candidate_count_bucket[1m] offset 1m)
                unless on (job, instance) prune:returned_after_6h:1m
            )
            and on (job, instance) last_over_time(prune_candidate_count_bucket{le!="+Inf"}[1m] offset 1m)
          )
      - record: prune:protected_start_index_bucket:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, le) (
            (
              last_over_time(prune_protected_start_index_bucket[1m] offset 1m)
                - last_over_time(prune_protected_start_index_bucket[6h] offset 2m) >= 0
              or last_over_time(prune_protected_start_index_bucket[1m] offset 1m)
                unless on (job, instance) prune:returned_after_6h:1m
            )
            and on (job, instance) last_over_time(prune_protected_start_index_bucket{le!="+Inf"}[1m] offset 1m)
          )
      - record: prune:duration_seconds_bucket:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, le) (
            (
              last_over_time(prune_duration_seconds_bucket[1m] offset 1m)
                - last_over_time(prune_duration_seconds_bucket[6h] offset 2m) >= 0
              or last_over_time(prune_duration_seconds_bucket[1m] offset 1m)
                unless on (job, instance) prune:returned_after_6h:1m
            )
            and on (job, instance) last_over_time(prune_duration_seconds_bucket{le!="+Inf"}[1m] offset 1m)
          )
      - record: prune:budgets:1m
        expr: |
          sum by (job, gen_ai_provider_name, gen_ai_request_model, gen_ai_agent_name, mode, protected_tokens) (
            last_over_time(prune_fire_total[1m] offset 1m)
              - last_over_time(prune_fire_total[6h] offset 2m) >= 0
            or last_over_time(prune_fire_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:1m
            or last_over_time(prune_skip_total[1m] offset 1m)
              - last_over_time(prune_skip_total[6h] offset 2m) >= 0
            or last_over_time(prune_skip_total[1m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:1m
          )

  - name: otel-prune-tasks
    interval: 5m
    rules:
      - record: prune:returned_after_6h:5m
        expr: |
          group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[5m] offset 1m))
          and group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[15d] offset 6m))
          unless group by (job, instance) (last_over_time({__name__=~"prune_duration_seconds_count|prune_score_count"}[6h] offset 6m))
      - record: prune:impact_tasks:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_tasks_total[5m] offset 1m)
              - last_over_time(prune_impact_tasks_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_tasks_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_calls:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_calls_total[5m] offset 1m)
              - last_over_time(prune_impact_calls_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_calls_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_metered:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_metered_total[5m] offset 1m)
              - last_over_time(prune_impact_metered_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_metered_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_cost:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_cost_total[5m] offset 1m)
              - last_over_time(prune_impact_cost_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_cost_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_units:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_units_total[5m] offset 1m)
              - last_over_time(prune_impact_units_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_units_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_repeats:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_repeats_total[5m] offset 1m)
              - last_over_time(prune_impact_repeats_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_repeats_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_scored:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_scored_total[5m] offset 1m)
              - last_over_time(prune_impact_scored_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_scored_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_score:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode) (
            last_over_time(prune_impact_score_total[5m] offset 1m)
              - last_over_time(prune_impact_score_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_score_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_tasks_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_tasks_total[5m] offset 1m)
              - last_over_time(prune_impact_tasks_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_tasks_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_calls_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_calls_total[5m] offset 1m)
              - last_over_time(prune_impact_calls_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_calls_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_cost_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_cost_total[5m] offset 1m)
              - last_over_time(prune_impact_cost_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_cost_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_units_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_units_total[5m] offset 1m)
              - last_over_time(prune_impact_units_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_units_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_repeats_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_repeats_total[5m] offset 1m)
              - last_over_time(prune_impact_repeats_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_repeats_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_scored_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_scored_total[5m] offset 1m)
              - last_over_time(prune_impact_scored_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_scored_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:impact_score_by_group:5m
        expr: |
          sum by (job, gen_ai_agent_name, mode, task_group) (
            last_over_time(prune_impact_score_total[5m] offset 1m)
              - last_over_time(prune_impact_score_total[6h] offset 6m) >= 0
            or last_over_time(prune_impact_score_total[5m] offset 1m)
              unless on (job, instance) prune:returned_after_6h:5m
          )
      - record: prune:tasks:7d
        expr: |
          sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))
        labels:
          figure: cost
      - record: prune:holdout_mean:7d
        expr: |
          (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_cost:5m{mode="holdout"}[7d])) > 0)
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="holdout"}[7d])) > 0)
        labels:
          figure: cost
      - record: prune:difference:7d
        expr: |
          ((sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_cost:5m{mode="active"}[7d])) > 0)
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="active"}[7d])) >= 30)
          - (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_cost:5m{mode="holdout"}[7d])) > 0)
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="holdout"}[7d])) >= 30)
          and 2 * stddev by (job, gen_ai_agent_name) (sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_metered:5m[7d]))
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_calls:5m[7d]))) <= 0.03)
        labels:
          figure: cost
      - record: prune:uncertainty:7d
        expr: |
          clamp_min(1.96 * sqrt(max by (job, gen_ai_agent_name) ((sum by (job, gen_ai_agent_name, mode) (sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_cost_by_group:5m[7d])
          or label_replace(-sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_tasks_by_group:5m[7d]))
          * ignoring (task_group) group_left () (sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_cost:5m[7d]))
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))), "term", "mean", "", "")) ^ 2) + 0)
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d])))
          * sum by (job, gen_ai_agent_name) (1 / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))) * 1.032258065), 1e-09)
        labels:
          figure: cost
      - record: prune:tasks:7d
        expr: |
          sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))
        labels:
          figure: units
      - record: prune:holdout_mean:7d
        expr: |
          (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_units:5m{mode="holdout"}[7d])) > 0)
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="holdout"}[7d])) > 0)
        labels:
          figure: units
      - record: prune:difference:7d
        expr: |
          ((sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_units:5m{mode="active"}[7d])) > 0)
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="active"}[7d])) >= 30)
          - (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_units:5m{mode="holdout"}[7d])) > 0)
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="holdout"}[7d])) >= 30)
          and 2 * stddev by (job, gen_ai_agent_name) (sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_metered:5m[7d]))
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_calls:5m[7d]))) <= 0.03)
        labels:
          figure: units
      - record: prune:uncertainty:7d
        expr: |
          clamp_min(1.96 * sqrt(max by (job, gen_ai_agent_name) ((sum by (job, gen_ai_agent_name, mode) (sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_units_by_group:5m[7d])
          or label_replace(-sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_tasks_by_group:5m[7d]))
          * ignoring (task_group) group_left () (sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_units:5m[7d]))
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))), "term", "mean", "", "")) ^ 2) + 0)
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d])))
          * sum by (job, gen_ai_agent_name) (1 / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))) * 1.032258065), 1e-09)
        labels:
          figure: units
      - record: prune:tasks:7d
        expr: |
          sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))
        labels:
          figure: calls
      - record: prune:holdout_mean:7d
        expr: |
          sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_calls:5m{mode="holdout"}[7d]))
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="holdout"}[7d])) > 0)
        labels:
          figure: calls
      - record: prune:difference:7d
        expr: |
          (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_calls:5m{mode="active"}[7d]))
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="active"}[7d])) >= 30)
          - sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_calls:5m{mode="holdout"}[7d]))
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m{mode="holdout"}[7d])) >= 30))
        labels:
          figure: calls
      - record: prune:uncertainty:7d
        expr: |
          clamp_min(1.96 * sqrt(max by (job, gen_ai_agent_name) ((sum by (job, gen_ai_agent_name, mode) (sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_calls_by_group:5m[7d])
          or label_replace(-sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_tasks_by_group:5m[7d]))
          * ignoring (task_group) group_left () (sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_calls:5m[7d]))
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))), "term", "mean", "", "")) ^ 2) + 1)
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d])))
          * sum by (job, gen_ai_agent_name) (1 / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))) * 1.032258065), 1e-09)
        labels:
          figure: calls
      - record: prune:tasks:7d
        expr: |
          sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_scored:5m[7d]))
        labels:
          figure: score
      - record: prune:holdout_mean:7d
        expr: |
          sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_score:5m{mode="holdout"}[7d]))
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_scored:5m{mode="holdout"}[7d])) > 0)
        labels:
          figure: score
      - record: prune:difference:7d
        expr: |
          (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_score:5m{mode="active"}[7d]))
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_scored:5m{mode="active"}[7d])) >= 30)
          - sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_score:5m{mode="holdout"}[7d]))
          / (sum by (job, gen_ai_agent_name) (sum_over_time(prune:impact_scored:5m{mode="holdout"}[7d])) >= 30))
        labels:
          figure: score
      - record: prune:uncertainty:7d
        expr: |
          clamp_min(1.96 * sqrt(max by (job, gen_ai_agent_name) ((sum by (job, gen_ai_agent_name, mode) (sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_score_by_group:5m[7d])
          or label_replace(-sum by (job, gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_scored_by_group:5m[7d]))
          * ignoring (task_group) group_left () (sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_score:5m[7d]))
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_scored:5m[7d]))), "term", "mean", "", "")) ^ 2) + 1)
          / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_scored:5m[7d])))
          * sum by (job, gen_ai_agent_name) (1 / sum by (job, gen_ai_agent_name, mode) (sum_over_time(prune:impact_scored:5m[7d]))) * 1.032258065), 1e-09)
        labels:
          figure: score
      - record: prune:mismatch:7d
        expr: |
          group by (gen_ai_agent_name) (sum by (gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_scored_by_group:5m[7d] offset 5m)
          or label_replace(-sum_over_time(prune:impact_tasks_by_group:5m[7d]), "term", "tasks", "", "")
          or label_replace(-sum_over_time(prune:impact_tasks_by_group:5m[1d] offset 7d), "term", "earlier tasks", "", "")) > 0.5
          or sum by (gen_ai_agent_name) (sum by (gen_ai_agent_name, mode) (sum by (gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_scored_by_group:5m[7d])
          or label_replace(-sum by (gen_ai_agent_name, mode, task_group) (sum_over_time(prune:impact_tasks_by_group:5m[7d]))
          * ignoring (task_group) group_left () (sum by (gen_ai_agent_name, mode) (sum_over_time(prune:impact_scored:5m[7d]))
          / sum by (gen_ai_agent_name, mode) (sum_over_time(prune:impact_tasks:5m[7d]))), "term", "mean", "", "")) ^ 2))
          / (sum by (gen_ai_agent_name) (sum_over_time(prune:impact_scored:5m[7d])) > 0)
          > clamp_min(1.75 * (1 - (sum by (gen_ai_agent_name) (sum_over_time(prune:impact_scored:5m[7d])) > 0)
          / (sum by (gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m[7d])) > 0)), 1)
          and count by (gen_ai_agent_name) (sum by (gen_ai_agent_name, mode) (sum_over_time(prune:impact_scored:5m[7d])) >= 30) == 2)
          and (sum by (gen_ai_agent_name) (sum_over_time(prune:impact_tasks:5m[7d])) > 0)
