"""All five services as real processes on loopback, and a real Prometheus that scrapes them through a job."""

import json
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress

import pytest
import yaml

from loans import make_tiny_encoder
from members import Members, command, reticent, write_notes
from monitoring.shipped import RULES_FILE
from programs import program
from reticent.identity import Role
from reticent.simulation.ports import free_addresses

SILOS = ("north", "south")
# Four things are wrong on purpose: `absent` runs no silo, the expert's certificate has a week left, the job
# takes most of the budget, and no model's exposure could be within this limit.
POLICY = {
    "peers": list(SILOS),
    "min_contributors": 2,
    "datasets": {"default": {"path": "notes.csv", "size": 30}},
    "populations": {"patients": {"epsilon": 7}},
    "audit": {
        "enforce": False,
        "canaries": 12,
        "epsilon_canaries": 4,
        "limits": {"exposure_bits": 0.01},
    },
}


class Prometheus:
    def __init__(self, address, processes):
        self._address, self._processes = address, processes

    def get(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            return json.load(answer)["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def wait_for(self, expression):
        """The suite's own timeout ends a wait that is in vain."""
        while True:
            for log, process in self._processes.items():
                assert process.poll() is None, log.read_text()
            with suppress(urllib.error.URLError):  # it is still starting
                if found := self.query(expression):
                    return found
            time.sleep(0.5)


def service_configs(folder, llm, spare):
    """By institution and role, without the keys that all of them have."""
    encoder = make_tiny_encoder(folder / "encoder")
    host = {"name": "host", "address": spare.pop()}
    configs = {
        ("host", "aggregator"): {"listen": host["address"]},
        ("host", "expert"): {"listen": spare.pop(), "model": str(llm), "encoder": str(encoder)},
    }
    for name in SILOS:
        silo, auditor = spare.pop(), spare.pop()
        configs[name, "silo"] = {"listen": silo, "site": "site.yaml", "host": host, "auditor": auditor}
        configs[name, "auditor"] = {"listen": auditor, "site": "site.yaml", "silo": silo}
    retriever = {"listen": spare.pop(), "index": "index", "method": "bm25", "reader": None}
    retriever["auditor"] = configs["north", "auditor"]["listen"]
    configs["north", "retriever"] = retriever | {"serving": {"https": spare.pop()}}
    configs["north", "auditor"]["retriever"] = {"address": retriever["listen"], "every": 5}
    return configs


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, tiny_folder):
    """It has seen one job with differential privacy to its end, and one question to the expert service."""
    binary, folder = program("prometheus"), tmp_path_factory.mktemp("consortium")
    members = Members(folder, ["host", "absent", *SILOS])
    members.authorities["host"].issue(Role.EXPERT, days=7)
    for seed, name in enumerate(SILOS):
        write_notes(folder / name / "notes.csv", 30, seed)
        audit = POLICY["audit"] | {"prompt_attacks": int(name == "north")}
        write_yaml(folder / name / "site.yaml", POLICY | {"models": [str(tiny_folder)], "audit": audit})
    address, *spare = free_addresses(16)
    configs = service_configs(folder, tiny_folder, spare)
    with ExitStack() as stack:
        processes = {}

        def start(name, arguments):
            log = folder / f"{name}.log"
            process = subprocess.Popen(
                arguments, stdin=subprocess.PIPE, stderr=stack.enter_context(log.open("w"))
            )
            processes[log] = stack.enter_context(process)
            stack.callback(process.kill)

        for (name, role), config in configs.items():
            config |= {"pki": "pki", "state": f"state/{role}", "metrics": spare.pop()}
            path = write_yaml(folder / name / f"{role}.yaml", config)
            start(f"{name}.{role}", command("serve", role, "--config", path, "--exit-with-stdin"))
        targets = [config["metrics"] for config in configs.values()]
        scraping = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [str(RULES_FILE)],
            "scrape_configs": [{"job_name": "reticent", "static_configs": [{"targets": targets}]}],
        }
        flags = {
            "config.file": write_yaml(folder / "prometheus.yaml", scraping),
            "storage.tsdb.path": folder / "series",
            "web.listen-address": address,
        }
        start("prometheus", [binary, *(f"--{flag}={value}" for flag, value in flags.items())])
        server = Prometheus(address, processes)
        server.wait_for(f"count(reticent_service_info) == {len(configs)}")

        home, expert = folder / "north", configs["host", "expert"]["listen"]
        write_yaml(home / "analyst.yaml", {"pki": "pki", "host": configs["north", "silo"]["host"]})
        job = {"task": "text", "model": str(tiny_folder), "silos": list(SILOS), "rounds": 1}
        write_yaml(home / "job.yaml", job | {"training": {"batch_size": 8}, "privacy": {"epsilon": 6}})
        reticent("job", "submit", "job.yaml", "--watch", cwd=home)
        reticent(
            "expert", "ask", expert, "Zqxnote?", "--institution", "host", "--max-new-tokens", 2, cwd=home
        )
        for seen in (
            'reticent_jobs_finished_total{outcome="unenforced"} == 1',
            f"count(reticent_epsilon_spent > 0) == {len(SILOS)}",
            f"count(reticent_audited_round == 1) == {len(SILOS)}",
            "reticent_expert_answers_total == 1",
        ):
            server.wait_for(seen)
        yield server
