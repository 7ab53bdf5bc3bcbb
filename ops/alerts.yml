# Prometheus alert rules for ringpool. Adjust the thresholds to your pools.
groups:
  - name: ringpool
    rules:
      - alert: RingpoolSaturated
        expr: rate(ringpool_saturations_total[5m]) / rate(ringpool_tasks_submitted_total[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of submits find pool {{ $labels.pool }} full. Add workers or cut the load."

      # A superseded task or a duplicate has another in its place.
      - alert: RingpoolLosingTasks
        expr: increase(ringpool_tasks_lost_total{reason!="superseded", reason!="duplicate"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} is losing tasks: {{ $labels.reason }}."

      # The depth includes feeds, and the capacity does not.
      - alert: RingpoolQueueNearlyFull
        expr: (ringpool_queue_depth - ringpool_feed_depth) / (ringpool_queue_capacity > 0) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The queue of pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full, with little room for a burst."

      - alert: RingpoolQueueBytesNearlyFull
        expr: ringpool_queue_bytes / ringpool_queue_max_bytes > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The queue of pool {{ $labels.pool }} holds {{ $value | humanizePercentage }} of its max_bytes, with little room for a burst."

      - alert: RingpoolFeedsNearlyFull
        expr: ringpool_feed_depth / (ringpool_feed_capacity > 0) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The feeds of pool {{ $labels.pool }} are {{ $value | humanizePercentage }} full, with little room for a burst."

      - alert: RingpoolLongWait
        expr: histogram_quantile(0.99, rate(ringpool_task_wait_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of tasks wait more than 1 s in pool {{ $labels.pool }}. Add workers or shorten the queue."

      - alert: RingpoolThrottled
        expr: rate(ringpool_throttled_seconds_total[5m]) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The rate limit of pool {{ $labels.pool }} holds tasks back over half the time."

      - alert: RingpoolCancelling
        expr: rate(ringpool_tasks_cancelled_total[5m]) / (rate(ringpool_tasks_accepted_total[5m]) > 0) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the tasks of pool {{ $labels.pool }} are cancelled while they wait. Its clients are giving up."

      # The gauge dips when a batch is given up. A new batch shows an old answer, so tasks must also be
      # failing or held back.
      - alert: RingpoolSinkDown
        expr: max_over_time(ringpool_sinks_down[1m]) > 0 and (increase(ringpool_tasks_failed_total[2m]) > 0 or ringpool_tasks_running > 0 and increase(ringpool_tasks_completed_total[2m]) == 0)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The sink of pool {{ $labels.pool }} is down, and tasks are piling up or being lost."

      # A pool grows past its core size only when its queue is full, so it can stall below its maximum.
      - alert: RingpoolStalled
        expr: ringpool_workers_busy + ringpool_workers_in_other_call >= ringpool_workers and ringpool_longest_call_seconds > 5 * 60 and changes(ringpool_handler_calls[5m]) == 0 and (ringpool_queue_depth > 0 or ringpool_workers >= ringpool_workers_max or ringpool_workers_in_other_call > 0)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Every worker of pool {{ $labels.pool }} is busy and no task is ending. Take a thread dump."

      - alert: RingpoolWorkerStuck
        expr: ringpool_longest_call_seconds > 5 * 60
        labels: { severity: warning }
        annotations:
          summary: "A worker of pool {{ $labels.pool }} has been in one call for over 5 minutes. Take a thread dump."

      - alert: RingpoolStopped
        expr: ringpool_stopped_by_panic == 1
        labels: { severity: critical }
        annotations:
          summary: "A panic has stopped pool {{ $labels.pool }}, which now refuses every task. Restart it."

      - alert: RingpoolPanicking
        expr: increase(ringpool_tasks_panicked_total[5m]) + increase(ringpool_hook_panics_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tasks or hooks of pool {{ $labels.pool }} are panicking."

      # An overloaded breaker passes through half-open between its cool-downs.
      - alert: RingpoolBreakerOpen
        expr: max_over_time(ringpool_policy_breaker_state[3m]) == 2
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The breaker of pool {{ $labels.pool }} keeps opening, and refuses every task while it is open."

      - alert: RingpoolSpillBacklogGrowing
        expr: deriv(ringpool_policy_spill_pending[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} spills tasks faster than it replays them, and will reach its quota."

      - alert: RingpoolSpillStoreFailing
        expr: ringpool_policy_spill_store_failing == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The spill store of pool {{ $labels.pool }} is failing. Check its disk or server."

      - alert: RingpoolSpillStoreLostTasks
        expr: increase(ringpool_policy_spill_store_losses_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The spill store of pool {{ $labels.pool }} has lost confirmed tasks. Check how its server restarted."

      - alert: RingpoolSpillDeadLetters
        expr: ringpool_policy_spill_dead_letters > 0
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} has {{ $value }} dead letters to look at."

      - alert: RingpoolSpillRefusing
        expr: increase(ringpool_policy_spill_refused_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The spill of pool {{ $labels.pool }} is handing tasks back. Check its quota, its staging and its store."

      - alert: RingpoolSpillQuotaNearlyFull
        expr: ringpool_policy_spill_quota_used_bytes / ringpool_policy_spill_quota_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The spill of pool {{ $labels.pool }} has used {{ $value | humanizePercentage }} of its quota. Dead letters count too."

      - alert: RingpoolSpillStoreUnsafe
        expr: ringpool_policy_spill_store_unsafe == 1
        labels: { severity: critical }
        annotations:
          summary: "The spill store of pool {{ $labels.pool }} can lose confirmed tasks. On Redis, set maxmemory-policy to noeviction."

      # A stage that only waits for another is not busy, so this names the one at fault.
      - alert: RingpoolStageStuck
        expr: ringpool_stage_busy == 1 and changes(ringpool_stage_handled_total[3m]) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Stage {{ $labels.stage }} of pipeline {{ $labels.pipeline }} is stuck in one event, and holds the others back. Take a thread dump."

      - alert: RingpoolPipelineStopped
        expr: ringpool_stage_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "A panic in stage {{ $labels.stage }} has stopped pipeline {{ $labels.pipeline }}, which now refuses every event. Restart it."

      - alert: RingpoolPipelineRefusing
        expr: increase(ringpool_pipeline_refusals_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is refusing events: {{ $labels.reason }}."

      - alert: RingpoolPipelineNearlyFull
        expr: ringpool_pipeline_fill_ratio > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The ring of pipeline {{ $labels.pipeline }} is over 80% full. Look for the stage with the most lag."

      - alert: RingpoolStageLongWait
        expr: histogram_quantile(0.99, rate(ringpool_stage_wait_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of events take more than 1 s to reach stage {{ $labels.stage }} of pipeline {{ $labels.pipeline }}."
