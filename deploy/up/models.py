"""Models reach the pods as at a site with no internet: in a volume, laid out as the hub's cache."""

import subprocess
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deploy.up.kube import Kube, Manifest, manifest
from reticent.errors import RunError
from reticent.models.hub import find_on_hub

_HOLDS = "reticent-demo/models"
_LOADER = "model-loader"
_NEEDED = (".json", ".safetensors", ".txt", ".model", ".jinja")

LOCKED_DOWN: Manifest = {
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}
UNPRIVILEGED: Manifest = {
    "automountServiceAccountToken": False,
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 10001,
        "runAsGroup": 10001,
        "fsGroup": 10001,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


def fetch(name: str) -> Path:
    """Downloads a model unless it is in the user's cache, and returns its snapshot there."""
    source = find_on_hub(name, None)
    for file in source.names:
        if file.endswith(_NEEDED) and (Path(file).parent == Path() or "Pooling" in file):
            source.fetch(file)
    return source.fetch("config.json").parent


def fill(kube: Kube, namespace: str, claim: str, snapshots: Sequence[Path], image: str) -> Manifest:
    """Makes a claim that holds these models, and returns it as a volume's source."""
    volume = {"persistentVolumeClaim": {"claimName": claim}}
    wanted = " ".join(f"{one.parents[1].name}@{one.name}" for one in snapshots)
    found = kube.get(namespace, "pvc", claim)
    if found and found["metadata"].get("annotations", {}).get(_HOLDS) == wanted:
        return volume
    container = {
        "name": _LOADER,
        "image": image,
        "command": ["sleep", "3600"],
        "securityContext": LOCKED_DOWN,
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "models", **volume}], **UNPRIVILEGED}
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    remove = ("delete", "pod", _LOADER, "--ignore-not-found", "--now")
    kube.kubectl(namespace, *remove)
    kube.apply(
        namespace, manifest("PersistentVolumeClaim", claim, spec=size), manifest("Pod", _LOADER, spec=pod)
    )
    kube.kubectl(namespace, "wait", f"pod/{_LOADER}", "--for=condition=Ready", "--timeout=10m")
    _copy(kube, namespace, snapshots)
    kube.kubectl(namespace, *remove)
    kube.kubectl(namespace, "annotate", "pvc", claim, "--overwrite", f"{_HOLDS}={wanted}")
    return volume


def _copy(kube: Kube, namespace: str, snapshots: Sequence[Path]) -> None:
    unpack = [*kube.command(namespace), "exec", "--stdin", _LOADER, "--", "tar", "-x", "-C", "/models"]
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(unpack, stdin=subprocess.PIPE) as process,
        tarfile.open(fileobj=process.stdin, mode="w|", dereference=True) as archive,
    ):
        for snapshot in snapshots:
            model = snapshot.parents[1]
            for path in (model / "refs" / "main", snapshot):
                archive.add(path, path.relative_to(model.parent))
    if process.wait():
        raise RunError(f"the models could not be copied to {namespace}; check the volume's space")
