import ast
import subprocess
from pathlib import Path

import yaml

from manual.pages import DOCS, ROOT, rows, sections
from monitoring.shipped import DOCUMENTED, RULES, RULES_FILE
from programs import program

CASES = Path(__file__).with_name("alerts_test.yaml")
ALERTS = {rule["alert"] for rule in RULES}


def test_promtool_accepts_the_rules_and_passes_their_cases():
    for arguments in (["check", "rules", RULES_FILE], ["test", "rules", CASES]):
        done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_in_which_it_fires_and_one_in_which_it_does_not():
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == ALERTS
    assert {case["alertname"] for case in cases if not case.get("exp_alerts")} == ALERTS


def test_the_manual_says_what_to_do_for_every_alert():
    text = (DOCS / "guide/alerts.md").read_text()
    assert [row[:2] for row in rows(text, "Alert", "Severity")] == [
        [f"[{rule['alert']}](#{rule['alert'].lower()})", rule["labels"]["severity"]] for rule in RULES
    ]
    assert {name for name in sections(text) if name.startswith("reticent")} == set(map(str.lower, ALERTS))


def test_the_manual_lists_every_metric_with_its_type_and_labels():
    declared = {}
    sources = (path for folder in ("lib", "services", "cli") for path in (ROOT / folder).rglob("*.py"))
    for text in filter(lambda text: "prometheus_client" in text, map(Path.read_text, sources)):
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(
                    ast.Name("Counter" | "Gauge" | "Histogram" as kind), [ast.Constant(name), _, *rest]
                ):
                    labels = list(ast.literal_eval(rest[0])) if rest else []
                    declared[name + "_total" * (kind == "Counter")] = (kind.lower(), labels)
    assert {name: row[1:] for name, row in DOCUMENTED.items()} == declared
