# For `promtool test rules`. Each alert is quiet, fires for the right pools only, and clears.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'ringpool_saturations_total{pool="ill"}', values: 0+20x20 400x20 }
      - { series: 'ringpool_tasks_submitted_total{pool="ill"}', values: 0+1000x40 }
      - { series: 'ringpool_saturations_total{pool="blocked"}', values: 0+1x20 20x20 }
      - { series: 'ringpool_tasks_submitted_total{pool="blocked"}', values: 0x40 }
      - { series: 'ringpool_saturations_total{pool="well"}', values: 0+5x40 }
      - { series: 'ringpool_tasks_submitted_total{pool="well"}', values: 0+1000x40 }
      - { series: 'ringpool_saturations_total{pool="idle"}', values: 0x40 }
      - { series: 'ringpool_tasks_submitted_total{pool="idle"}', values: 0x40 }
    alert_rule_test:
      - { alertname: RingpoolSaturated, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolSaturated
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "Over 1% of submits find pool ill full. Add workers or cut the load."
          - exp_labels: { pool: blocked, severity: warning }
            exp_annotations:
              summary: "Over 1% of submits find pool blocked full. Add workers or cut the load."
      - { alertname: RingpoolSaturated, eval_time: 30m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_tasks_lost_total{pool="ill", reason="evicted"}', values: 0x9 1x30 }
      - { series: 'ringpool_tasks_lost_total{pool="ill", reason="shed"}', values: 0x40 }
      - { series: 'ringpool_tasks_lost_total{pool="restarted", reason="shed"}', values: 7x9 0x30 }
      - { series: 'ringpool_tasks_lost_total{pool="spilling", reason="duplicate"}', values: 0+10x40 }
      - { series: 'ringpool_tasks_lost_total{pool="both", reason="superseded"}', values: 0+1000x40 }
      - { series: 'ringpool_tasks_lost_total{pool="both", reason="evicted"}', values: 0x9 1x30 }
    alert_rule_test:
      - { alertname: RingpoolLosingTasks, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolLosingTasks
        eval_time: 11m
        exp_alerts:
          - exp_labels: { pool: ill, reason: evicted, severity: warning }
            exp_annotations:
              summary: "Pool ill is losing tasks: evicted."
          - exp_labels: { pool: both, reason: evicted, severity: warning }
            exp_annotations:
              summary: "Pool both is losing tasks: evicted."
      - { alertname: RingpoolLosingTasks, eval_time: 20m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_queue_depth{pool="ill"}', values: 90x20 0x20 }
      - { series: 'ringpool_feed_depth{pool="ill"}', values: 0x40 }
      - { series: 'ringpool_queue_capacity{pool="ill"}', values: 100x40 }
      - { series: 'ringpool_queue_depth{pool="well"}', values: 80x40 }
      - { series: 'ringpool_feed_depth{pool="well"}', values: 0x40 }
      - { series: 'ringpool_queue_capacity{pool="well"}', values: 100x40 }
      - { series: 'ringpool_queue_depth{pool="hand-off"}', values: 1x40 }
      - { series: 'ringpool_feed_depth{pool="hand-off"}', values: 0x40 }
      - { series: 'ringpool_queue_capacity{pool="hand-off"}', values: 0x40 }
      - { series: 'ringpool_queue_depth{pool="unbounded"}', values: 5000x40 }
      - { series: 'ringpool_feed_depth{pool="unbounded"}', values: 0x40 }
      - { series: 'ringpool_queue_depth{pool="fed"}', values: 510x40 }
      - { series: 'ringpool_feed_depth{pool="fed"}', values: 500x40 }
      - { series: 'ringpool_queue_capacity{pool="fed"}', values: 100x40 }
      - { series: 'ringpool_queue_depth{pool="fed-and-ill"}', values: 590x20 0x20 }
      - { series: 'ringpool_feed_depth{pool="fed-and-ill"}', values: 500x20 0x20 }
      - { series: 'ringpool_queue_capacity{pool="fed-and-ill"}', values: 100x40 }
    alert_rule_test:
      - { alertname: RingpoolQueueNearlyFull, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolQueueNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "The queue of pool ill is 90% full, with little room for a burst."
          - exp_labels: { pool: fed-and-ill, severity: warning }
            exp_annotations:
              summary: "The queue of pool fed-and-ill is 90% full, with little room for a burst."
      - { alertname: RingpoolQueueNearlyFull, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_queue_bytes{pool="ill"}', values: 900x20 0x20 }
      - { series: 'ringpool_queue_max_bytes{pool="ill"}', values: 1000x40 }
      - { series: 'ringpool_queue_bytes{pool="well"}', values: 800x40 }
      - { series: 'ringpool_queue_max_bytes{pool="well"}', values: 1000x40 }
    alert_rule_test:
      - { alertname: RingpoolQueueBytesNearlyFull, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolQueueBytesNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "The queue of pool ill holds 90% of its max_bytes, with little room for a burst."
      - { alertname: RingpoolQueueBytesNearlyFull, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_feed_depth{pool="ill"}', values: 90x20 0x20 }
      - { series: 'ringpool_feed_capacity{pool="ill"}', values: 100x40 }
      - { series: 'ringpool_feed_depth{pool="well"}', values: 80x40 }
      - { series: 'ringpool_feed_capacity{pool="well"}', values: 100x40 }
      - { series: 'ringpool_feed_depth{pool="no-feeds"}', values: 0x40 }
      - { series: 'ringpool_feed_capacity{pool="no-feeds"}', values: 0x40 }
    alert_rule_test:
      - { alertname: RingpoolFeedsNearlyFull, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolFeedsNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "The feeds of pool ill are 90% full, with little room for a burst."
      - { alertname: RingpoolFeedsNearlyFull, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_task_wait_seconds_bucket{pool="ill", le="1.0"}', values: 0+95x20 2000+100x19 }
      - { series: 'ringpool_task_wait_seconds_bucket{pool="ill", le="2.5"}', values: 0+100x40 }
      - { series: 'ringpool_task_wait_seconds_bucket{pool="ill", le="+Inf"}', values: 0+100x40 }
      - { series: 'ringpool_task_wait_seconds_bucket{pool="well", le="1.0"}', values: 0+995x40 }
      - { series: 'ringpool_task_wait_seconds_bucket{pool="well", le="2.5"}', values: 0+1000x40 }
      - { series: 'ringpool_task_wait_seconds_bucket{pool="well", le="+Inf"}', values: 0+1000x40 }
    alert_rule_test:
      - { alertname: RingpoolLongWait, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolLongWait
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "Over 1% of tasks wait more than 1 s in pool ill. Add workers or shorten the queue."
      - { alertname: RingpoolLongWait, eval_time: 30m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_throttled_seconds_total{pool="ill"}', values: 0+55x20 1100x20 }
      - { series: 'ringpool_throttled_seconds_total{pool="bursty"}', values: 0+10x40 }
    alert_rule_test:
      - { alertname: RingpoolThrottled, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "The rate limit of pool ill holds tasks back over half the time."
      - { alertname: RingpoolThrottled, eval_time: 30m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_tasks_cancelled_total{pool="ill"}', values: 0+910x20 18200x20 }
      - { series: 'ringpool_tasks_accepted_total{pool="ill"}', values: 0+1000x40 }
      - { series: 'ringpool_tasks_cancelled_total{pool="well"}', values: 0+50x40 }
      - { series: 'ringpool_tasks_accepted_total{pool="well"}', values: 0+1000x40 }
    alert_rule_test:
      - { alertname: RingpoolCancelling, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolCancelling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "Over 10% of the tasks of pool ill are cancelled while they wait. Its clients are giving up."
      - { alertname: RingpoolCancelling, eval_time: 30m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_sinks_down{pool="ill"}', values: 1x10 0x10 }
      - { series: 'ringpool_tasks_failed_total{pool="ill"}', values: 0+500x20 }
      - { series: 'ringpool_tasks_running{pool="ill"}', values: 0x20 }
      - { series: 'ringpool_tasks_completed_total{pool="ill"}', values: 0+9x20 }
      - { series: 'ringpool_sinks_down{pool="told-to-wait"}', values: 1x10 0x10 }
      - { series: 'ringpool_tasks_failed_total{pool="told-to-wait"}', values: 500x20 }
      - { series: 'ringpool_tasks_running{pool="told-to-wait"}', values: 500x20 }
      - { series: 'ringpool_tasks_completed_total{pool="told-to-wait"}', values: 9x20 }
      - { series: 'ringpool_sinks_down{pool="one-429"}', values: 0x2 1 0x17 }
      - { series: 'ringpool_tasks_failed_total{pool="one-429"}', values: 0x2 500x18 }
      - { series: 'ringpool_tasks_running{pool="one-429"}', values: 500x20 }
      - { series: 'ringpool_tasks_completed_total{pool="one-429"}', values: 0+9x20 }
      - { series: 'ringpool_sinks_down{pool="idle-since"}', values: 0 1x19 }
      - { series: 'ringpool_tasks_failed_total{pool="idle-since"}', values: 0 500x19 }
      - { series: 'ringpool_tasks_running{pool="idle-since"}', values: 1x20 }
      - { series: 'ringpool_tasks_completed_total{pool="idle-since"}', values: 0+9x20 }
    alert_rule_test:
      - { alertname: RingpoolSinkDown, eval_time: 2m, exp_alerts: [] }
      - alertname: RingpoolSinkDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "The sink of pool ill is down, and tasks are piling up or being lost."
          - exp_labels: { pool: told-to-wait, severity: critical }
            exp_annotations:
              summary: "The sink of pool told-to-wait is down, and tasks are piling up or being lost."
      - { alertname: RingpoolSinkDown, eval_time: 12m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_workers_busy{pool="ill"}', values: 4x40 }
      - { series: 'ringpool_workers_in_other_call{pool="ill"}', values: 0x40 }
      - { series: 'ringpool_workers{pool="ill"}', values: 4x40 }
      - { series: 'ringpool_workers_max{pool="ill"}', values: 4x40 }
      - { series: 'ringpool_queue_depth{pool="ill"}', values: 0x40 }
      - { series: 'ringpool_longest_call_seconds{pool="ill"}', values: 0x5 60+60x13 0x20 }
      - { series: 'ringpool_handler_calls{pool="ill"}', values: 0+9x5 45x14 50+9x20 }
      - { series: 'ringpool_workers_busy{pool="below-max"}', values: 2x40 }
      - { series: 'ringpool_workers_in_other_call{pool="below-max"}', values: 0x40 }
      - { series: 'ringpool_workers{pool="below-max"}', values: 2x40 }
      - { series: 'ringpool_workers_max{pool="below-max"}', values: 4x40 }
      - { series: 'ringpool_queue_depth{pool="below-max"}', values: 3x40 }
      - { series: 'ringpool_longest_call_seconds{pool="below-max"}', values: 0x5 60+60x13 0x20 }
      - { series: 'ringpool_handler_calls{pool="below-max"}', values: 0+9x5 45x14 50+9x20 }
      - { series: 'ringpool_workers_busy{pool="hung-tick"}', values: 0x40 }
      - { series: 'ringpool_workers_in_other_call{pool="hung-tick"}', values: 1x40 }
      - { series: 'ringpool_workers{pool="hung-tick"}', values: 1x40 }
      - { series: 'ringpool_workers_max{pool="hung-tick"}', values: 4x40 }
      - { series: 'ringpool_queue_depth{pool="hung-tick"}', values: 0x40 }
      - { series: 'ringpool_longest_call_seconds{pool="hung-tick"}', values: 0x5 60+60x13 0x20 }
      - { series: 'ringpool_handler_calls{pool="hung-tick"}', values: 0+9x5 45x14 50+9x20 }
      - { series: 'ringpool_workers_busy{pool="one-of-four"}', values: 4x40 }
      - { series: 'ringpool_workers_in_other_call{pool="one-of-four"}', values: 0x40 }
      - { series: 'ringpool_workers{pool="one-of-four"}', values: 4x40 }
      - { series: 'ringpool_workers_max{pool="one-of-four"}', values: 4x40 }
      - { series: 'ringpool_queue_depth{pool="one-of-four"}', values: 9x40 }
      - { series: 'ringpool_longest_call_seconds{pool="one-of-four"}', values: 0x5 60+60x13 0x20 }
      - { series: 'ringpool_handler_calls{pool="one-of-four"}', values: 0+9x40 }
      - { series: 'ringpool_workers_busy{pool="one-long-task"}', values: 1x40 }
      - { series: 'ringpool_workers_in_other_call{pool="one-long-task"}', values: 0x40 }
      - { series: 'ringpool_workers{pool="one-long-task"}', values: 1x40 }
      - { series: 'ringpool_workers_max{pool="one-long-task"}', values: 4x40 }
      - { series: 'ringpool_queue_depth{pool="one-long-task"}', values: 0x40 }
      - { series: 'ringpool_longest_call_seconds{pool="one-long-task"}', values: 0x5 60+60x13 0x20 }
      - { series: 'ringpool_handler_calls{pool="one-long-task"}', values: 0+9x5 45x14 50+9x20 }
      - { series: 'ringpool_workers_busy{pool="backing-off"}', values: 1x40 }
      - { series: 'ringpool_workers_in_other_call{pool="backing-off"}', values: 0x40 }
      - { series: 'ringpool_workers{pool="backing-off"}', values: 1x40 }
      - { series: 'ringpool_workers_max{pool="backing-off"}', values: 1x40 }
      - { series: 'ringpool_queue_depth{pool="backing-off"}', values: 9x40 }
      - { series: 'ringpool_longest_call_seconds{pool="backing-off"}', values: 0x40 }
      - { series: 'ringpool_handler_calls{pool="backing-off"}', values: 0+9x5 45x14 50+9x20 }
    alert_rule_test:
      - { alertname: RingpoolStalled, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "Every worker of pool ill is busy and no task is ending. Take a thread dump."
          - exp_labels: { pool: below-max, severity: critical }
            exp_annotations:
              summary: "Every worker of pool below-max is busy and no task is ending. Take a thread dump."
          - exp_labels: { pool: hung-tick, severity: critical }
            exp_annotations:
              summary: "Every worker of pool hung-tick is busy and no task is ending. Take a thread dump."
      - { alertname: RingpoolStalled, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_longest_call_seconds{pool="ill"}', values: 0x5 60+60x13 0x20 }
      - { series: 'ringpool_longest_call_seconds{pool="slow"}', values: 240x40 }
    alert_rule_test:
      - { alertname: RingpoolWorkerStuck, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolWorkerStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "A worker of pool ill has been in one call for over 5 minutes. Take a thread dump."
      - { alertname: RingpoolWorkerStuck, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_stopped_by_panic{pool="ill"}', values: 0x4 1x5 0x10 }
      - { series: 'ringpool_stopped_by_panic{pool="well"}', values: 0x20 }
    alert_rule_test:
      - { alertname: RingpoolStopped, eval_time: 4m, exp_alerts: [] }
      - alertname: RingpoolStopped
        eval_time: 6m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "A panic has stopped pool ill, which now refuses every task. Restart it."
      - { alertname: RingpoolStopped, eval_time: 12m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_tasks_panicked_total{pool="task"}', values: 0x9 1x30 }
      - { series: 'ringpool_hook_panics_total{pool="task"}', values: 0x40 }
      - { series: 'ringpool_tasks_panicked_total{pool="hook"}', values: 0x40 }
      - { series: 'ringpool_hook_panics_total{pool="hook"}', values: 0x9 1x30 }
      - { series: 'ringpool_tasks_panicked_total{pool="well"}', values: 3x40 }
      - { series: 'ringpool_hook_panics_total{pool="well"}', values: 0x40 }
    alert_rule_test:
      - { alertname: RingpoolPanicking, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolPanicking
        eval_time: 11m
        exp_alerts:
          - exp_labels: { pool: task, severity: warning }
            exp_annotations:
              summary: "Tasks or hooks of pool task are panicking."
          - exp_labels: { pool: hook, severity: warning }
            exp_annotations:
              summary: "Tasks or hooks of pool hook are panicking."
      - { alertname: RingpoolPanicking, eval_time: 20m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_breaker_state{pool="ill"}', values: 2 2 1 2 2 1 2 2 1 2 0x20 }
      - { series: 'ringpool_policy_breaker_state{pool="once"}', values: 0 0 0 0 2 0x25 }
      - { series: 'ringpool_policy_breaker_state{pool="idle"}', values: 1x30 }
    alert_rule_test:
      - { alertname: RingpoolBreakerOpen, eval_time: 4m, exp_alerts: [] }
      - alertname: RingpoolBreakerOpen
        eval_time: 7m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "The breaker of pool ill keeps opening, and refuses every task while it is open."
      - { alertname: RingpoolBreakerOpen, eval_time: 15m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_pending{pool="ill"}', values: 0+100x20 1900-100x19 }
      - { series: 'ringpool_policy_spill_pending{pool="draining"}', values: 5000-100x40 }
      - { series: 'ringpool_policy_spill_pending{pool="well"}', values: 0x40 }
    alert_rule_test:
      - { alertname: RingpoolSpillBacklogGrowing, eval_time: 14m, exp_alerts: [] }
      - alertname: RingpoolSpillBacklogGrowing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "Pool ill spills tasks faster than it replays them, and will reach its quota."
      - { alertname: RingpoolSpillBacklogGrowing, eval_time: 35m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_store_failing{pool="ill"}', values: 1x10 0x10 }
      - { series: 'ringpool_policy_spill_store_failing{pool="once"}', values: 0 0 0 0 0 1 0x15 }
    alert_rule_test:
      - { alertname: RingpoolSpillStoreFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: RingpoolSpillStoreFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "The spill store of pool ill is failing. Check its disk or server."
      - { alertname: RingpoolSpillStoreFailing, eval_time: 12m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_store_losses_total{pool="ill"}', values: 0x4 1x25 }
      - { series: 'ringpool_policy_spill_store_losses_total{pool="well"}', values: 0x30 }
    alert_rule_test:
      - { alertname: RingpoolSpillStoreLostTasks, eval_time: 4m, exp_alerts: [] }
      - alertname: RingpoolSpillStoreLostTasks
        eval_time: 6m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "The spill store of pool ill has lost confirmed tasks. Check how its server restarted."
      - { alertname: RingpoolSpillStoreLostTasks, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_dead_letters{pool="ill"}', values: 0x4 3x5 0x10 }
      - { series: 'ringpool_policy_spill_dead_letters{pool="well"}', values: 0x20 }
    alert_rule_test:
      - { alertname: RingpoolSpillDeadLetters, eval_time: 4m, exp_alerts: [] }
      - alertname: RingpoolSpillDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "Pool ill has 3 dead letters to look at."
      - { alertname: RingpoolSpillDeadLetters, eval_time: 12m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_refused_total{pool="ill"}', values: 0x4 7x20 }
      - { series: 'ringpool_policy_spill_refused_total{pool="once"}', values: 7x25 }
    alert_rule_test:
      - { alertname: RingpoolSpillRefusing, eval_time: 4m, exp_alerts: [] }
      - alertname: RingpoolSpillRefusing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "The spill of pool ill is handing tasks back. Check its quota, its staging and its store."
      - { alertname: RingpoolSpillRefusing, eval_time: 12m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_quota_used_bytes{pool="ill"}', values: 900x10 100x10 }
      - { series: 'ringpool_policy_spill_quota_bytes{pool="ill"}', values: 1000x21 }
      - { series: 'ringpool_policy_spill_quota_used_bytes{pool="roomy"}', values: 900x21 }
      - { series: 'ringpool_policy_spill_quota_bytes{pool="roomy"}', values: 2000x21 }
    alert_rule_test:
      - { alertname: RingpoolSpillQuotaNearlyFull, eval_time: 4m, exp_alerts: [] }
      - alertname: RingpoolSpillQuotaNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: { pool: ill, severity: warning }
            exp_annotations:
              summary: "The spill of pool ill has used 90% of its quota. Dead letters count too."
      - { alertname: RingpoolSpillQuotaNearlyFull, eval_time: 12m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_policy_spill_store_unsafe{pool="ill"}', values: 1x5 0x10 }
      - { series: 'ringpool_policy_spill_store_unsafe{pool="well"}', values: 0x16 }
    alert_rule_test:
      - alertname: RingpoolSpillStoreUnsafe
        eval_time: 1m
        exp_alerts:
          - exp_labels: { pool: ill, severity: critical }
            exp_annotations:
              summary: "The spill store of pool ill can lose confirmed tasks. On Redis, set maxmemory-policy to noeviction."
      - { alertname: RingpoolSpillStoreUnsafe, eval_time: 7m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_stage_busy{pipeline="md", stage="journal"}', values: 1x20 0x20 }
      - { series: 'ringpool_stage_handled_total{pipeline="md", stage="journal"}', values: 0+100x5 500x14 600+100x20 }
      - { series: 'ringpool_stage_busy{pipeline="md", stage="waiting"}', values: 0x40 }
      - { series: 'ringpool_stage_handled_total{pipeline="md", stage="waiting"}', values: 0+100x5 500x35 }
      - { series: 'ringpool_stage_busy{pipeline="md", stage="working"}', values: 1x40 }
      - { series: 'ringpool_stage_handled_total{pipeline="md", stage="working"}', values: 0+100x40 }
    alert_rule_test:
      - { alertname: RingpoolStageStuck, eval_time: 7m, exp_alerts: [] }
      - alertname: RingpoolStageStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: { pipeline: md, stage: journal, severity: critical }
            exp_annotations:
              summary: "Stage journal of pipeline md is stuck in one event, and holds the others back. Take a thread dump."
      - { alertname: RingpoolStageStuck, eval_time: 22m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_stage_failed{pipeline="md", stage="book"}', values: 0x9 1x10 0x20 }
      - { series: 'ringpool_stage_failed{pipeline="md", stage="journal"}', values: 0x40 }
    alert_rule_test:
      - { alertname: RingpoolPipelineStopped, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolPipelineStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: { pipeline: md, stage: book, severity: critical }
            exp_annotations:
              summary: "A panic in stage book has stopped pipeline md, which now refuses every event. Restart it."
      - { alertname: RingpoolPipelineStopped, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_pipeline_refusals_total{pipeline="md", reason="capacity-saturated"}', values: 0x9 1x30 }
      - { series: 'ringpool_pipeline_refusals_total{pipeline="md", reason="task-too-large"}', values: 0x40 }
    alert_rule_test:
      - { alertname: RingpoolPipelineRefusing, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolPipelineRefusing
        eval_time: 11m
        exp_alerts:
          - exp_labels: { pipeline: md, reason: capacity-saturated, severity: warning }
            exp_annotations:
              summary: "Pipeline md is refusing events: capacity-saturated."
      - { alertname: RingpoolPipelineRefusing, eval_time: 20m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_pipeline_fill_ratio{pipeline="md"}', values: 0.9x20 0x20 }
      - { series: 'ringpool_pipeline_fill_ratio{pipeline="well"}', values: 0.8x40 }
    alert_rule_test:
      - { alertname: RingpoolPipelineNearlyFull, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolPipelineNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pipeline: md, severity: warning }
            exp_annotations:
              summary: "The ring of pipeline md is over 80% full. Look for the stage with the most lag."
      - { alertname: RingpoolPipelineNearlyFull, eval_time: 25m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'ringpool_stage_wait_seconds_bucket{pipeline="md", stage="book", le="1"}', values: 0+90x20 1900+100x20 }
      - { series: 'ringpool_stage_wait_seconds_bucket{pipeline="md", stage="book", le="2.5"}', values: 0+100x41 }
      - { series: 'ringpool_stage_wait_seconds_bucket{pipeline="md", stage="book", le="+Inf"}', values: 0+100x41 }
      - { series: 'ringpool_stage_wait_seconds_bucket{pipeline="md", stage="journal", le="1"}', values: 0+100x41 }
      - { series: 'ringpool_stage_wait_seconds_bucket{pipeline="md", stage="journal", le="+Inf"}', values: 0+100x41 }
    alert_rule_test:
      - { alertname: RingpoolStageLongWait, eval_time: 9m, exp_alerts: [] }
      - alertname: RingpoolStageLongWait
        eval_time: 15m
        exp_alerts:
          - exp_labels: { pipeline: md, stage: book, severity: warning }
            exp_annotations:
              summary: "Over 1% of events take more than 1 s to reach stage book of pipeline md."
      - { alertname: RingpoolStageLongWait, eval_time: 30m, exp_alerts: [] }
