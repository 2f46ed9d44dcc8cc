# For `promtool test rules`. Each alert has a learner that deserves it, and ones that do not.
rule_files:
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 1m

tests:
  - name: no progress
    interval: 1m
    input_series:
      - {series: 'rollcast_updates_total{instance="stuck"}', values: 0+10x10 100x20}
      - {series: 'rollcast_actors{instance="stuck"}', values: 4x30}
      - {series: 'rollcast_updates_total{instance="resumed"}', values: 500+10x10 520+10x20}
      - {series: 'rollcast_actors{instance="resumed"}', values: 4x30}
      - {series: 'rollcast_updates_total{instance="alone"}', values: 100x30}
      - {series: 'rollcast_actors{instance="alone"}', values: 0x30}
    alert_rule_test:
      - {alertname: RollcastNoProgress, eval_time: 18m, exp_alerts: []}
      - alertname: RollcastNoProgress
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: stuck, severity: critical}
            exp_annotations:
              summary: stuck has actors, but has made no update for 10 minutes.
              description: Look for a hung env or update with `rollcast status` and in log.txt.

  - name: no actors
    interval: 1m
    input_series:
      - {series: 'rollcast_actors{instance="left"}', values: 4 4 0x10}
      - {series: 'rollcast_actors{instance="back"}', values: 4 4 0 0 0 0 4x6}
    alert_rule_test:
      - {alertname: RollcastNoActors, eval_time: 5m, exp_alerts: []}
      - alertname: RollcastNoActors
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: left, severity: critical}
            exp_annotations:
              summary: left has had no actors for 5 minutes.
              description: Check that actors run, can reach the learner, and have its token.

  - name: high lag
    interval: 1m
    input_series:
      - {series: 'rollcast_lag{instance="behind"}', values: 12x15}
      - {series: 'rollcast_lag{instance="busy"}', values: 4x15}
      - {series: 'rollcast_lag{instance="large"}', values: 12x15}
      - {series: 'rollcast_max_lag{instance="large"}', values: 24x15}
      - {series: 'rollcast_lag{instance="recovered"}', values: 12x5 2x10}
    alert_rule_test:
      - {alertname: RollcastHighLag, eval_time: 5m, exp_alerts: []}
      - alertname: RollcastHighLag
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: behind, severity: warning}
            exp_annotations:
              summary: behind trains on steps that are 12 updates old.
              description: Look for slow actors in `rollcast status`, or leave algo.batch_size to the run.

  - name: bad data
    interval: 1m
    input_series:
      - {series: 'rollcast_invalid_steps_total{instance="once"}', values: 0x4 64x20}
      - {series: 'rollcast_invalid_steps_total{instance="long ago"}', values: 64x25}
    alert_rule_test:
      - alertname: RollcastBadData
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: once, severity: warning}
            exp_annotations:
              summary: once is getting NaN, infinite or huge numbers.
              description: log.txt names the actor, and `rollcast check-env` finds the value.
      - {alertname: RollcastBadData, eval_time: 20m, exp_alerts: []}

  - name: dropped data
    interval: 1m
    input_series:
      # Neither cause is over the limit by itself.
      - {series: 'rollcast_steps_total{instance="lossy"}', values: 0+1000x15}
      - {series: 'rollcast_stale_steps_total{instance="lossy"}', values: 0+60x15}
      - {series: 'rollcast_abandoned_steps_total{instance="lossy"}', values: 0+60x15}
      - {series: 'rollcast_steps_total{instance="fine"}', values: 0+1000x15}
      - {series: 'rollcast_stale_steps_total{instance="fine"}', values: 0+60x15}
      - {series: 'rollcast_abandoned_steps_total{instance="fine"}', values: 0x15}
    alert_rule_test:
      - {alertname: RollcastDroppedData, eval_time: 5m, exp_alerts: []}
      - alertname: RollcastDroppedData
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: lossy, severity: warning}
            exp_annotations:
              summary: lossy drops more than one step for every ten that it trains on.
              description: Actors are late or keep leaving. For a slow env, raise flow.credit_seconds.

  - name: stale checkpoint
    interval: 1m
    input_series:
      - {series: 'rollcast_checkpoint_age_seconds{instance="unsaved"}', values: 0+60x40}
      - {series: 'rollcast_updates_total{instance="unsaved"}', values: 0+10x40}
      - {series: 'rollcast_checkpoint_age_seconds{instance="saved"}', values: 200x40}
      - {series: 'rollcast_updates_total{instance="saved"}', values: 0+10x40}
      - {series: 'rollcast_checkpoint_age_seconds{instance="idle"}', values: 0+60x40}
      - {series: 'rollcast_updates_total{instance="idle"}', values: 0x40}
    alert_rule_test:
      - {alertname: RollcastStaleCheckpoint, eval_time: 33m, exp_alerts: []}
      - alertname: RollcastStaleCheckpoint
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: unsaved, severity: warning}
            exp_annotations:
              summary: unsaved has saved no checkpoint for 40m 0s.
              description: If rollcast_save_failures_total rises, the disk is full or the bucket is out.
