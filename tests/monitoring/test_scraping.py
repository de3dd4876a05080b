"""What the dashboard, the rules and the manual name is what a running consortium gives Prometheus."""

import re

from monitoring.shipped import DASHBOARD, DOCUMENTED, PANEL_QUERIES, RULES

ROLES = {"aggregator", "silo", "auditor", "retriever", "expert"}
# What Grafana fills in.
VARIABLES = {"$institution": ".*", "$__rate_interval": "10m", "$__range": "1h"}


def filled(query):
    return re.sub(r"\$[a-z_]+", lambda found: VARIABLES[found[0]], query)


def test_every_selector_of_the_rules_and_the_dashboard_finds_a_series(prometheus):
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    queries = [*(rule["expr"] for rule in RULES), *map(filled, PANEL_QUERIES), *variables]
    selectors = {one for query in queries for one in re.findall(r"\breticent_\w+(?:\{[^}]*\})?", query)}
    assert len(selectors) > len(RULES)
    assert [selector for selector in selectors if not prometheus.query(selector)] == []


def test_every_query_of_the_dashboard_has_data_and_the_labels_of_its_legend(prometheus):
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            results = prometheus.query(filled(target["expr"]))
            assert results, panel["title"]
            wanted = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
            assert wanted - {"expert"} <= set(results[0]["metric"]), panel["title"]  # empty for the LLM alone


def test_the_rules_raise_what_is_wrong(prometheus):
    for labels in (
        'alertname="ReticentSiloLost", silo="absent"',
        'alertname="ReticentCertificateExpiring"',
        'alertname="ReticentBudgetNearlySpent", population="patients"',
        'alertname="ReticentLeakageOverLimit", figure="exposure_bits"',
    ):
        prometheus.wait_for(f"ALERTS{{{labels}}}")
    assert len(prometheus.query('ALERTS{alertname="ReticentCertificateExpiring"}')) == 1
    assert not prometheus.query('ALERTS{alertname=~"ReticentRoundStalled|ReticentJobSlow|.*(Leak|Behind)"}')
    loaded = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert [rule["health"] for rule in loaded] == ["ok"] * len(RULES)


def test_each_service_gives_the_metrics_that_the_manual_lists_for_it(prometheus):
    for name, (section, kind, _) in DOCUMENTED.items():
        series = name + "_count" * (kind == "histogram")
        found = prometheus.query(f"reticent_service_info and on (instance) {series}")
        roles = {one["metric"]["role"] for one in found}
        if name == "reticent_https_requests_total":
            assert "retriever" in roles
        else:
            assert roles >= (ROLES if section == "every-service" else {section}), name


def test_no_label_holds_a_record_a_subject_or_a_question(prometheus):
    held = str(prometheus.query('{job="reticent"}'))
    assert "patients" in held and "Zqxnote" not in held and "PATIENT" not in held
