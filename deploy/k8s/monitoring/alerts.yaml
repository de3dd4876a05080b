# Prometheus alert rules. docs/guide/alerts.md says what to do for each; tests/monitoring/alerts_test.yaml tests them.
# The host and every institution load the same file. A rule is silent where its service does not run.
groups:
  - name: reticent-jobs
    rules:
      - alert: ReticentRoundStalled
        expr: reticent_job_stuck == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The job waits for a silo that it cannot do without.

      - alert: ReticentJobSlow
        expr: time() - (reticent_job_progress_seconds > 0) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: The job has been in one stage or round for {{ $value | humanizeDuration }}.

      - alert: ReticentSiloLost
        expr: reticent_silo_present == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The aggregator does not hear the silo of {{ $labels.silo }}.

      - alert: ReticentAggregatorUnreachable
        expr: reticent_aggregator_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: This silo gets no answer from the aggregator.

  - name: reticent-privacy
    rules:
      - alert: ReticentSumAltered
        expr: increase(reticent_failed_sum_checks_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: An encrypted sum failed this silo's check.

      - alert: ReticentBudgetNearlySpent
        expr: reticent_epsilon_held / reticent_epsilon_cap >= 0.8
        labels: {severity: warning}
        annotations:
          summary: Of the budget of {{ $labels.population }}, {{ $value | humanizePercentage }} is spent or reserved.

      # The gate's own test for a fail. The parts are the attacks that have a limit only if the site sets one.
      - alert: ReticentLeakageOverLimit
        expr: |
          (
              reticent_leakage{bound="low"}
            or
              label_replace(
                reticent_leakage_part{bound="low", part=~"zlib_auc|min_k_auc"},
                "figure", "$1", "part", "(.*)"
              )
            or
              label_replace(
                reticent_leakage_part{bound="low", part=~"prompt_leakage|verbatim_extraction"},
                "figure", "${1}_rate", "part", "(prompt_leakage|verbatim).*"
              )
          ) > ignoring (bound, part) reticent_leakage_limit
        labels: {severity: critical}
        annotations:
          summary: In the latest audit, {{ $labels.figure }} is at least {{ $value | printf "%.2f" }}, which is over its limit.

      - alert: ReticentEpsilonRefuted
        expr: reticent_audited_epsilon{kind="lower_bound"} > ignoring (kind) reticent_audited_epsilon{kind="claimed"}
        labels: {severity: critical}
        annotations:
          summary: The latest audit puts ε at {{ $value | printf "%.2f" }} or more, which is over the job's claim.

      - alert: ReticentLaterAuditNotPassed
        expr: increase(reticent_later_audits_total{verdict!="pass"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: A released model was audited again, and the verdict is {{ $labels.verdict }}.

      # A clean round clears the gauge, and may come before anyone has looked.
      - alert: ReticentRetrieverLeak
        expr: max_over_time(reticent_retriever_leaks[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: The retriever gave away a canary passage that was {{ $labels.kind }}.

      - alert: ReticentRetrieverUnprobed
        expr: time() - reticent_retriever_probed_seconds > 2 * (reticent_retriever_probe_interval_seconds > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The auditor cannot finish its probes of the retriever.

  - name: reticent-services
    rules:
      # By who the service is, not by `up`: a deleted pod has no `up`, and its successor has another address.
      - alert: ReticentServiceDown
        expr: |
          group by (role, institution) (last_over_time(reticent_service_info[1d]))
          unless on (role, institution) reticent_service_info
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.role }} of {{ $labels.institution }} cannot be scraped.

      - alert: ReticentStateBehind
        expr: reticent_witness_state{state="behind"} == 1
        labels: {severity: critical}
        annotations:
          summary: This service's state is older than its auditor's copy, and it refuses work.

      # Without `state`, so that a restart from one of the two into the other does not start the wait again.
      - alert: ReticentAuditorUnreachable
        expr: max without (state) (reticent_witness_state{state=~"waiting|unreachable"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: This service cannot reach its auditor, so its work waits.

      - alert: ReticentOfficerAwaited
        expr: reticent_awaiting_officer == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A job has waited an hour for an officer's approval or sign-off.

      - alert: ReticentCertificateExpiring
        expr: reticent_certificate_expiry_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: This service's certificate has less than 14 days left.

      - alert: ReticentCallsRefused
        expr: increase(reticent_refusals_total{reason=~"identity|protocol|fault"}[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Calls are being refused, with the reason {{ $labels.reason }}.

      - alert: ReticentActionLogFailing
        expr: increase(reticent_action_log_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: This service cannot write its action log.
