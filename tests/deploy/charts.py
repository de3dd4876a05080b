"""Values for the charts, and what they render to."""

import json
import os
import subprocess

import yaml

from deploy.up.kube import CHARTS
from programs import program


def peer(name):
    return [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}]


def claim(name):
    return {"persistentVolumeClaim": {"claimName": name}}


_IMAGE = {"repository": "registry.example.org/reticent"}
LEAST = {
    "host": {"name": "host", "image": _IMAGE, "networkPolicy": {"members": peer("members")}},
    "institution": {
        "name": "st-marys",
        "image": _IMAGE,
        "host": {"address": "aggregator.example.org:7440"},
        "networkPolicy": {"host": peer("host")},
    },
}
_PEERS = {"clients": peer("clients"), "prometheus": peer("prometheus"), "dns": peer("dns")}
_SCHEDULING = {"nodeSelector": {"gpu": "yes"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
MOST = {
    "host": {
        "image": {"pullSecrets": ["registry"]},
        "aggregator": {"service": {"type": "LoadBalancer"}, "config": {"max_values": 2_000_000_000}},
        "expert": {"enabled": True, "https": True, "gpus": 1, "models": claim("models")},
        "networkPolicy": _PEERS,
    },
    "institution": {
        "host": {"expertPort": 7441},
        "site": {"models": ["distilbert/distilgpt2"], "datasets": {"notes": {"path": "/data/notes.csv"}}},
        "silo": {
            "https": True,
            "console": True,
            "gpus": 2,
            "scheduling": _SCHEDULING,
            "config": {"serving": {"readers": ["cardiology"], "certificate": "/extra/tls-combined.pem"}},
            "data": claim("records"),
            "models": claim("models"),
            "extra": {"secret": {"secretName": "https"}},
            "state": {"existingClaim": "old-state"},
        },
        "auditor": {"paused": True, "config": {"retriever": {"every": 60}}},
        "retriever": {"enabled": True, "https": True, "index": {"storageClass": "fast"}},
        "networkPolicy": _PEERS | {"officers": peer("officers")},
        "podLabels": {"team": "platform"},
    },
}


def helm(action, chart, folder, values, *flags):
    """`values` are laid over the least that the chart needs."""
    (least := folder / "least.json").write_text(json.dumps(LEAST[chart]))
    command = [program("helm"), action, "reticent", CHARTS / chart, "--values", least, "--values=-", *flags]
    env = {**os.environ, "KUBECACHEDIR": str(folder / "cache")}
    return subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)


def render(chart, folder, values):
    """The manifests, by kind and then by name."""
    done = helm("template", chart, folder, values, "--kube-version=1.34.0")
    assert done.returncode == 0, done.stderr
    found = {}
    for one in filter(None, yaml.safe_load_all(done.stdout)):
        found.setdefault(one["kind"], {})[one["metadata"]["name"]] = one
    return found
