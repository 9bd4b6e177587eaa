# Rates and shares for the alerts, and for your own queries. The dashboards do not need them.
#
# Work is divided by its own timer for each series, and only then summed over ranks. Divisors are filtered with `> 0`,
# so a window that was all tare has no value. `max` drops the double of a rank that comes from two targets.
groups:
  - name: steptare-recording
    interval: 30s
    rules:
      - record: run_prefix:steptare_samples_per_net_second:rate5m
        expr: |
          max by (run, prefix) (
            rate(steptare_world_samples_total{prefix!="none"}[5m]) / (rate(steptare_world_net_seconds_total[5m]) > 0)
            and steptare_world_samples_total > 0
          )
          or (
            sum by (run, prefix) (max by (run, prefix, rank) (
              rate(steptare_samples_total{prefix!="none"}[5m]) / (rate(steptare_net_seconds_total[5m]) > 0)
              and steptare_samples_total > 0
            ))
            unless on (run) steptare_world_size
          )

      - record: run_prefix:steptare_samples_per_gross_second:rate5m
        expr: |
          max by (run, prefix) (
            rate(steptare_world_samples_total{prefix!="none"}[5m]) / (rate(steptare_world_gross_seconds_total[5m]) > 0)
            and steptare_world_samples_total > 0
          )
          or (
            sum by (run, prefix) (max by (run, prefix, rank) (
              rate(steptare_samples_total{prefix!="none"}[5m]) / (rate(steptare_gross_seconds_total[5m]) > 0)
              and steptare_samples_total > 0
            ))
            unless on (run) steptare_world_size
          )

      - record: run_prefix:steptare_tokens_per_net_second:rate5m
        expr: |
          max by (run, prefix) (
            rate(steptare_world_tokens_total{prefix!="none"}[5m]) / (rate(steptare_world_net_seconds_total[5m]) > 0)
            and steptare_world_tokens_total > 0
          )
          or (
            sum by (run, prefix) (max by (run, prefix, rank) (
              rate(steptare_tokens_total{prefix!="none"}[5m]) / (rate(steptare_net_seconds_total[5m]) > 0)
              and steptare_tokens_total > 0
            ))
            unless on (run) steptare_world_size
          )

      - record: run_prefix:steptare_tokens_per_gross_second:rate5m
        expr: |
          max by (run, prefix) (
            rate(steptare_world_tokens_total{prefix!="none"}[5m]) / (rate(steptare_world_gross_seconds_total[5m]) > 0)
            and steptare_world_tokens_total > 0
          )
          or (
            sum by (run, prefix) (max by (run, prefix, rank) (
              rate(steptare_tokens_total{prefix!="none"}[5m]) / (rate(steptare_gross_seconds_total[5m]) > 0)
              and steptare_tokens_total > 0
            ))
            unless on (run) steptare_world_size
          )

      - record: run_category:steptare_time_seconds:rate5m
        expr: |
          sum by (run, category) (max by (run, prefix, category) (rate(steptare_world_time_seconds_total[5m])))
          or (
            avg by (run, category) (sum by (run, rank, category) (
              max by (run, rank, prefix, category) (rate(steptare_time_seconds_total[5m]))
            ))
            unless on (run) steptare_world_size
          )

      - record: run_category:steptare_time_share:ratio_rate5m
        expr: |
          run_category:steptare_time_seconds:rate5m
            / on (run) group_left () (sum by (run) (run_category:steptare_time_seconds:rate5m) > 0)

      - record: run_prefix_rank:steptare_data_wait_share:ratio_rate5m
        expr: |
          max by (run, prefix, rank) (
            rate(steptare_time_seconds_total{category="data_wait", prefix!="none"}[5m])
              / ignoring (category) (rate(steptare_net_seconds_total[5m]) > 0)
          )

      - record: run_prefix_rank:steptare_device_idle_share:ratio_rate5m
        expr: |
          max by (run, prefix, rank) (
            rate(steptare_device_idle_seconds_total[5m])
              / (rate(steptare_device_idle_seconds_total[5m]) + rate(steptare_device_busy_seconds_total[5m]) > 0)
          )
