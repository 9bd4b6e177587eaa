# Each alert is one for the whole run, however many ranks it has. They need recording.yml.
groups:
  - name: steptare-alerts
    interval: 30s
    rules:
      # The youngest step of any rank counts, since the others wait while one evaluates. The age runs on through a
      # compile, so the alert stays quiet for five more minutes, in which the step can end.
      - alert: SteptareStalled
        expr: |
          min by (run) (steptare_last_step_age_seconds unless steptare_finished == 1) > 600
          unless on (run) max_over_time(steptare_compiling[5m]) == 1
          unless on (run) max_over_time(steptare_world_ranks_compiling[5m]) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has ended no step for {{ $value | humanizeDuration }}, and is not compiling."

      # The job's own watchdog, whose limit fits the job. It takes a compile for a stall once that does no work.
      - alert: SteptareHung
        expr: |
          max by (run) (
            steptare_stalled == 1 unless steptare_compiling == 1 unless steptare_finished == 1
            or steptare_world_ranks_stalled > 0 unless on (run) steptare_world_finished == 1
              unless on (run) steptare_world_ranks_compiling > 0
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has stalled. Its page and `steptare explain` say where."

      - alert: SteptareCompileHung
        expr: |
          max by (run) (
            steptare_stalled == 1 and steptare_compiling == 1 unless steptare_finished == 1
            or steptare_world_ranks_stalled > 0 and on (run) steptare_world_ranks_compiling > 0
              unless on (run) steptare_world_finished == 1
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} is in a compile that does no work."

      # A Pushgateway keeps the outcome for ever, so it counts for its first 15 minutes.
      - alert: SteptareFailed
        expr: |
          max by (run, outcome) (
            steptare_outcome_info{outcome=~"failed|terminated|killed"}
            unless steptare_outcome_info offset 15m
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has ended without finishing: {{ $labels.outcome }}."

      # A job that ends well between two scrapes looks the same, unless it also pushes or is read by `steptare serve`.
      - alert: SteptareVanished
        expr: |
          group by (run) (last_over_time(steptare_finished[30m]) == 0)
          unless on (run) steptare_finished
          unless on (run) max_over_time(steptare_finished[30m]) == 1
          unless on (run) last_over_time(steptare_outcome_info{outcome="killed"}[30m])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} is gone, and its end was never seen."

      - alert: SteptareMemoryRunningOut
        expr: |
          group by (run) (
            predict_linear(steptare_memory_bytes{kind="available"}[30m], 3600) < 0
            and ignoring (kind) steptare_finished == 0
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} will run out of memory within an hour, if it goes on growing."

      - alert: SteptareCostlyFinding
        expr: |
          max by (run, code) (delta(steptare_finding_seconds[30m]) / 1800) > 0.25
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.run }} loses {{ $value | humanizePercentage }} of its time to {{ $labels.code }}."

      # A Pushgateway serves a dead job's last push for ever, so the age above never grows.
      - alert: SteptarePushesStopped
        expr: |
          max by (run) (time() - push_time_seconds and on (job, run, rank) steptare_finished == 0) > 600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has not finished, and last pushed {{ $value | humanizeDuration }} ago."

      # `for` is longer than the window, so the burst of a warm-up has left the window before it could fire. A first
      # step that compiles many graphs is no storm either: steps must be ending.
      - alert: SteptareRecompileStorm
        expr: |
          max by (run) (
            sum by (run, rank, job, instance) (increase(steptare_compiles_total[10m])) > 5
            and on (run, rank) increase(steptare_steps_total[10m]) > 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.run }} keeps recompiling: {{ $value | printf "%.0f" }} compiles in ten minutes.'

      - alert: SteptareRecompileLimit
        expr: max by (run) (steptare_recompile_limit_reached == 1 unless steptare_finished == 1)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} reached the recompile limit, so new shapes run uncompiled."

      # A host that waits for data while its device is busy loses nothing.
      - alert: SteptareLoaderStarved
        expr: |
          max by (run, prefix) (
            run_prefix_rank:steptare_data_wait_share:ratio_rate5m > 0.25
            unless run_prefix_rank:steptare_device_idle_share:ratio_rate5m <= 0.25
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} waits for data in {{ $value | humanizePercentage }} of its {{ $labels.prefix }} time."

      # By tokens where the run reports them, since samples may grow longer. The median ignores a short dip or peak.
      - alert: SteptareNetRateFell
        expr: |
          (
            run_prefix:steptare_tokens_per_net_second:rate5m
              / (quantile_over_time(0.5, run_prefix:steptare_tokens_per_net_second:rate5m[2h] offset 15m) > 0)
            or run_prefix:steptare_samples_per_net_second:rate5m
              / (quantile_over_time(0.5, run_prefix:steptare_samples_per_net_second:rate5m[2h] offset 15m) > 0)
          ) < 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} runs {{ $labels.prefix }} at {{ $value | humanizePercentage }} of its usual net rate."

      - alert: SteptareDetectorBlind
        expr: |
          max by (run, backend) (steptare_detector_info{quality="off"} unless on (run, rank) steptare_finished == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run }} cannot see {{ $labels.backend }} compiles, so they count as step time."

      - alert: SteptareRanksMissing
        expr: |
          sum by (run) (max by (run, state) (steptare_world_ranks{state=~"missing|dead"})) > 0
          unless on (run) steptare_world_finished == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} has no word from {{ $value }} of its ranks."
