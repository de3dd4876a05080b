"""One Prometheus for the whole demo, with the alerts. Real members each run their own."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from deploy.up.kube import CHARTS, RELEASE, Kube, manifest
from deploy.up.members import MONITORING, namespace
from deploy.up.models import LOCKED_DOWN, UNPRIVILEGED

IMAGE = "quay.io/prometheus/prometheus:v3.5.0"
NAME = "prometheus"
PORT = 9090


def install(kube: Kube, services: Mapping[str, Sequence[str]], image: str) -> None:
    """`services` are each member's roles."""
    targets = [
        f"{RELEASE}-{role}-metrics.{namespace(member)}.svc:9440"
        for member, roles in services.items()
        for role in roles
    ]
    config = {
        "global": {"scrape_interval": "10s", "evaluation_interval": "10s"},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [{"job_name": "reticent", "static_configs": [{"targets": targets}]}],
    }
    files = {
        "prometheus.yaml": json.dumps(config),
        "alerts.yaml": (CHARTS / "monitoring/alerts.yaml").read_text(),
    }
    container = {
        "name": NAME,
        "image": image,
        "args": ["--config.file=/config/prometheus.yaml", "--storage.tsdb.path=/data"],
        "securityContext": LOCKED_DOWN,
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"httpGet": {"port": PORT, "path": "/-/ready"}},
        "volumeMounts": [{"name": one, "mountPath": f"/{one}"} for one in ("config", "data")],
    }
    volumes = [{"name": "config", "configMap": {"name": NAME}}, {"name": "data", "emptyDir": {}}]
    labels = {"app.kubernetes.io/name": NAME}
    checksum = hashlib.sha256(json.dumps(files).encode()).hexdigest()
    workload = {
        "serviceName": NAME,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels, "annotations": {"checksum/config": checksum}},
            "spec": {"containers": [container], "volumes": volumes, **UNPRIVILEGED},
        },
    }
    kube.apply(
        namespace(MONITORING),
        manifest("ConfigMap", NAME, data=files),
        manifest("Service", NAME, spec={"selector": labels, "ports": [{"port": PORT}]}),
        manifest("StatefulSet", NAME, apiVersion="apps/v1", spec=workload),
    )
