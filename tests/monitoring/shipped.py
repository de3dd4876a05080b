"""The rules and the dashboard that Reticent ships, and the metrics that its manual lists."""

import json

import yaml

from manual.pages import DOCS, ROOT, rows, sections, spans

RULES_FILE = ROOT / "deploy/k8s/monitoring/alerts.yaml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads(RULES_FILE.with_name("dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]

# For each name: the page's section, the type and the labels.
DOCUMENTED = {
    name.strip("`"): (section, kind, spans(labels))
    for section, text in sections((DOCS / "reference/metrics.md").read_text()).items()
    for name, kind, labels, _ in rows(text, "Metric", "Type", "Labels")
}
