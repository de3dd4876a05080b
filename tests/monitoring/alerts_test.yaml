# For `promtool test rules`. Time starts at 0, and a series has a value each minute unless its test says otherwise.
rule_files: [../../deploy/k8s/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a short wait is no stall, a long one is, and it ends with the wait
    interval: 1m
    input_series:
      - {series: reticent_job_stuck, values: 1 1 1 1 0 1x9 0}
    alert_rule_test:
      - {alertname: ReticentRoundStalled, eval_time: 9m}
      - alertname: ReticentRoundStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The job waits for a silo that it cannot do without.}
      - {alertname: ReticentRoundStalled, eval_time: 15m}

  - name: a job is slow after six hours in one round, and an idle aggregator never is
    interval: 1m
    input_series:
      - {series: 'reticent_job_progress_seconds{instance="busy"}', values: 60x420 25260}
      - {series: 'reticent_job_progress_seconds{instance="idle"}', values: 0x421}
    alert_rule_test:
      - {alertname: ReticentJobSlow, eval_time: 6h}
      - alertname: ReticentJobSlow
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning, instance: busy}
            exp_annotations: {summary: The job has been in one stage or round for 6h 59m 0s.}
      - {alertname: ReticentJobSlow, eval_time: 7h1m}

  - name: a silo that restarts is not lost
    interval: 1m
    input_series:
      - {series: 'reticent_silo_present{silo="lakeview"}', values: 1 0x9}
      - {series: 'reticent_silo_present{silo="northside"}', values: 1 1 1 1 0 0 0 1x3}
    alert_rule_test:
      - {alertname: ReticentSiloLost, eval_time: 5m}
      - alertname: ReticentSiloLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, silo: lakeview}
            exp_annotations: {summary: The aggregator does not hear the silo of lakeview.}

  - name: a silo tells its own institution that it is cut off
    interval: 1m
    input_series:
      - {series: reticent_aggregator_reachable, values: 1 0x5 1}
    alert_rule_test:
      - {alertname: ReticentAggregatorUnreachable, eval_time: 5m}
      - alertname: ReticentAggregatorUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: This silo gets no answer from the aggregator.}
      - {alertname: ReticentAggregatorUnreachable, eval_time: 7m}

  - name: one sum that fails its check is told for an hour
    interval: 1m
    input_series:
      - {series: reticent_failed_sum_checks_total, values: 0x4 1x70}
    alert_rule_test:
      - {alertname: ReticentSumAltered, eval_time: 4m}
      - alertname: ReticentSumAltered
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: An encrypted sum failed this silo's check.}
      - {alertname: ReticentSumAltered, eval_time: 70m}

  - name: each population is held to its own cap, and one with no cap to none
    interval: 1m
    input_series:
      - {series: 'reticent_epsilon_held{population="patients"}', values: 6 7 3}
      - {series: 'reticent_epsilon_cap{population="patients"}', values: 8 8 8}
      - {series: 'reticent_epsilon_held{population="staff"}', values: 7 7 7}
      - {series: 'reticent_epsilon_cap{population="staff"}', values: 20 20 20}
      - {series: 'reticent_epsilon_held{population="(all records)"}', values: 50 50 50}
    alert_rule_test:
      - {alertname: ReticentBudgetNearlySpent, eval_time: 0m}
      - alertname: ReticentBudgetNearlySpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, population: patients}
            exp_annotations: {summary: "Of the budget of patients, 87.5% is spent or reserved."}
      - {alertname: ReticentBudgetNearlySpent, eval_time: 2m}

  - name: leakage is judged by its lower bound, against its own auditor's limit
    interval: 1m
    input_series:
      - {series: 'reticent_leakage{instance="a", figure="membership_auc", bound="low"}', values: 0.6 0.8}
      - {series: 'reticent_leakage{instance="a", figure="membership_auc", bound="value"}', values: 0.72 0.85}
      - {series: 'reticent_leakage{instance="a", figure="membership_auc", bound="high"}', values: 0.8 0.9}
      - {series: 'reticent_leakage_limit{instance="a", figure="membership_auc"}', values: 0.7 0.7}
      - {series: 'reticent_leakage{instance="a", figure="exposure_bits", bound="low"}', values: 1.2 1.2}
      - {series: 'reticent_leakage_limit{instance="a", figure="exposure_bits"}', values: 2 2}
      - {series: 'reticent_leakage{instance="b", figure="membership_auc", bound="low"}', values: 0.8 0.8}
      - {series: 'reticent_leakage_limit{instance="b", figure="membership_auc"}', values: 0.9 0.9}
    alert_rule_test:
      - {alertname: ReticentLeakageOverLimit, eval_time: 0m}
      - alertname: ReticentLeakageOverLimit
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, figure: membership_auc}
            exp_annotations: {summary: "In the latest audit, membership_auc is at least 0.80, which is over its limit."}

  - name: a further attack counts only if the site gave it a limit
    interval: 1m
    input_series:
      - {series: 'reticent_leakage_part{part="min_k_auc", bound="low"}', values: "0.9"}
      - {series: 'reticent_leakage_part{part="zlib_auc", bound="low"}', values: "0.9"}
      - {series: 'reticent_leakage_part{part="prompt_leakage", bound="low"}', values: "0.2"}
      - {series: 'reticent_leakage_part{part="verbatim_extraction", bound="low"}', values: "0.3"}
      - {series: 'reticent_leakage_limit{figure="zlib_auc"}', values: "0.7"}
      - {series: 'reticent_leakage_limit{figure="prompt_leakage_rate"}', values: "0.1"}
      - {series: 'reticent_leakage_limit{figure="verbatim_rate"}', values: "0.1"}
    alert_rule_test:
      - alertname: ReticentLeakageOverLimit
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, figure: zlib_auc}
            exp_annotations: {summary: "In the latest audit, zlib_auc is at least 0.90, which is over its limit."}
          - exp_labels: {severity: critical, figure: prompt_leakage_rate}
            exp_annotations: {summary: "In the latest audit, prompt_leakage_rate is at least 0.20, which is over its limit."}
          - exp_labels: {severity: critical, figure: verbatim_rate}
            exp_annotations: {summary: "In the latest audit, verbatim_rate is at least 0.30, which is over its limit."}

  - name: a lower bound on ε above the claim
    interval: 1m
    input_series:
      - {series: 'reticent_audited_epsilon{kind="claimed"}', values: 1 1}
      - {series: 'reticent_audited_epsilon{kind="lower_bound"}', values: 0.4 2.5}
    alert_rule_test:
      - {alertname: ReticentEpsilonRefuted, eval_time: 0m}
      - alertname: ReticentEpsilonRefuted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The latest audit puts ε at 2.50 or more, which is over the job's claim."}

  - name: the first later audit that does not pass is seen, for an hour
    interval: 1m
    input_series:
      - {series: 'reticent_later_audits_total{verdict="pass"}', values: 0 1x70}
      - {series: 'reticent_later_audits_total{verdict="fail"}', values: 0 0 0 1x68}
      - {series: 'reticent_later_audits_total{verdict="inconclusive"}', values: 0x71}
    alert_rule_test:
      - {alertname: ReticentLaterAuditNotPassed, eval_time: 2m}
      - alertname: ReticentLaterAuditNotPassed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, verdict: fail}
            exp_annotations: {summary: "A released model was audited again, and the verdict is fail."}
      - {alertname: ReticentLaterAuditNotPassed, eval_time: 65m}

  - name: a leak outlasts the clean round that follows it
    interval: 1m
    input_series:
      - {series: 'reticent_retriever_leaks{kind="erased"}', values: 0 1 0x70}
      - {series: 'reticent_retriever_leaks{kind="restricted"}', values: 0x72}
    alert_rule_test:
      - {alertname: ReticentRetrieverLeak, eval_time: 0m}
      - alertname: ReticentRetrieverLeak
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, kind: erased}
            exp_annotations: {summary: The retriever gave away a canary passage that was erased.}
      - {alertname: ReticentRetrieverLeak, eval_time: 65m}

  - name: probes are missed only by an auditor that watches a retriever
    interval: 1m
    input_series:
      - {series: 'reticent_retriever_probed_seconds{instance="stopped"}', values: 0x40}
      - {series: 'reticent_retriever_probe_interval_seconds{instance="stopped"}', values: 300x40}
      - {series: 'reticent_retriever_probed_seconds{instance="probing"}', values: 0+60x40}
      - {series: 'reticent_retriever_probe_interval_seconds{instance="probing"}', values: 300x40}
      - {series: 'reticent_retriever_probed_seconds{instance="no-retriever"}', values: 0x40}
      - {series: 'reticent_retriever_probe_interval_seconds{instance="no-retriever"}', values: 0x40}
    alert_rule_test:
      - {alertname: ReticentRetrieverUnprobed, eval_time: 25m}
      - alertname: ReticentRetrieverUnprobed
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stopped}
            exp_annotations: {summary: The auditor cannot finish its probes of the retriever.}

  - name: a service that is upgraded at another address is not down
    interval: 1m
    input_series:
      - {series: 'reticent_service_info{role="auditor", institution="a", instance="1", version="1"}', values: 1 stale}
      - {series: 'reticent_service_info{role="silo", institution="a", instance="2", version="1"}', values: 1 stale}
      - {series: 'reticent_service_info{role="silo", institution="a", instance="3", version="2"}', values: _ _ _ 1x20}
      - {series: 'reticent_service_info{role="auditor", institution="b", instance="4", version="1"}', values: 1x23}
    alert_rule_test:
      - {alertname: ReticentServiceDown, eval_time: 10m}
      - alertname: ReticentServiceDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, role: auditor, institution: a}
            exp_annotations: {summary: The auditor of a cannot be scraped.}

  - name: a restored service is behind until it is reconciled
    interval: 1m
    input_series:
      - {series: 'reticent_witness_state{state="in_step"}', values: 1 0 1}
      - {series: 'reticent_witness_state{state="behind"}', values: 0 1 0}
    alert_rule_test:
      - {alertname: ReticentStateBehind, eval_time: 0m}
      - alertname: ReticentStateBehind
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, state: behind}
            exp_annotations: {summary: "This service's state is older than its auditor's copy, and it refuses work."}
      - {alertname: ReticentStateBehind, eval_time: 2m}

  - name: a service that lost its auditor is still without it after a restart
    interval: 1m
    input_series:
      - {series: 'reticent_witness_state{state="in_step"}', values: 1 0 0 0 0 0 0 1}
      - {series: 'reticent_witness_state{state="unreachable"}', values: 0 1 1 1 0 0 0 0}
      - {series: 'reticent_witness_state{state="waiting"}', values: 0 0 0 0 1 1 1 0}
    alert_rule_test:
      - {alertname: ReticentAuditorUnreachable, eval_time: 5m}
      - alertname: ReticentAuditorUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "This service cannot reach its auditor, so its work waits."}
      - {alertname: ReticentAuditorUnreachable, eval_time: 7m}

  - name: an officer is told of a job that has waited for an hour
    interval: 1m
    input_series:
      - {series: reticent_awaiting_officer, values: 0 1x62 0}
    alert_rule_test:
      - {alertname: ReticentOfficerAwaited, eval_time: 60m}
      - alertname: ReticentOfficerAwaited
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A job has waited an hour for an officer's approval or sign-off.}
      - {alertname: ReticentOfficerAwaited, eval_time: 64m}

  - name: a certificate is told of from 14 days before its end, after its end too, and until it is renewed
    interval: 1m
    input_series:
      - {series: 'reticent_certificate_expiry_seconds{instance="soon"}', values: 1209690 1209690 1209690 31536000}
      - {series: 'reticent_certificate_expiry_seconds{instance="expired"}', values: _ _ 60 31536000}
    alert_rule_test:
      - {alertname: ReticentCertificateExpiring, eval_time: 1m}
      - alertname: ReticentCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: soon}
            exp_annotations: {summary: This service's certificate has less than 14 days left.}
          - exp_labels: {severity: warning, instance: expired}
            exp_annotations: {summary: This service's certificate has less than 14 days left.}
      - {alertname: ReticentCertificateExpiring, eval_time: 3m}

  - name: late messages and one stray caller are no cause for alarm
    interval: 1m
    input_series:
      - {series: 'reticent_refusals_total{reason="late"}', values: 0+10x20}
      - {series: 'reticent_refusals_total{reason="identity"}', values: 0 1x9 1+3x9}
    alert_rule_test:
      - {alertname: ReticentCallsRefused, eval_time: 10m}
      - alertname: ReticentCallsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, reason: identity}
            exp_annotations: {summary: "Calls are being refused, with the reason identity."}

  - name: one entry that the action log lost
    interval: 1m
    input_series:
      - {series: reticent_action_log_failures_total, values: 0 0 1x20}
    alert_rule_test:
      - {alertname: ReticentActionLogFailing, eval_time: 1m}
      - alertname: ReticentActionLogFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: This service cannot write its action log.}
      - {alertname: ReticentActionLogFailing, eval_time: 20m}
