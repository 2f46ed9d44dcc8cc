# There is no alert for a learner that is down: to Prometheus, a finished run looks the same.
groups:
  - name: rollcast
    rules:
      - alert: RollcastNoProgress
        # Without actors, the next alert names the cause.
        expr: rate(rollcast_updates_total[5m]) == 0 and rollcast_actors > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has actors, but has made no update for 10 minutes."
          description: Look for a hung env or update with `rollcast status` and in log.txt.

      - alert: RollcastNoActors
        expr: rollcast_actors == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has had no actors for 5 minutes."
          description: Check that actors run, can reach the learner, and have its token.

      - alert: RollcastHighLag
        # Lag up to what flow control plans for is normal.
        expr: >-
          rollcast_lag > 8 unless on (instance)
          max by (instance) (rollcast_lag) <= max by (instance) (rollcast_max_lag)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} trains on steps that are {{ printf "%.0f" $value }} updates old.'
          description: Look for slow actors in `rollcast status`, or leave algo.batch_size to the run.

      - alert: RollcastBadData
        expr: increase(rollcast_invalid_steps_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is getting NaN, infinite or huge numbers."
          description: log.txt names the actor, and `rollcast check-env` finds the value.

      - alert: RollcastDroppedData
        expr: |
          rate(rollcast_stale_steps_total[5m]) + rate(rollcast_abandoned_steps_total[5m])
            > 0.1 * rate(rollcast_steps_total[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} drops more than one step for every ten that it trains on."
          description: Actors are late or keep leaving. For a slow env, raise flow.credit_seconds.

      - alert: RollcastStaleCheckpoint
        # Six times the default of checkpoint.every_seconds. An idle run has nothing to lose.
        expr: rollcast_checkpoint_age_seconds > 1800 and increase(rollcast_updates_total[30m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has saved no checkpoint for {{ humanizeDuration $value }}."
          description: If rollcast_save_failures_total rises, the disk is full or the bucket is out.
