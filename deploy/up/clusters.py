"""The part of `make up` that differs between clusters: making one, and getting images into it."""

import json
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from deploy.up.images import Images
from deploy.up.kube import Kube
from deploy.up.shell import run, say
from reticent.errors import InputError

NAME = "reticent"


class LocalCluster(ABC):
    """Its kubeconfig is kept in `folder`, which is also the proof that it was made here."""

    program: str
    context: str

    def __init__(self, folder: Path) -> None:
        self.config = folder / f"{self.program}.kubeconfig"
        self.kube = Kube(self.context, self.config)

    def check(self) -> None:
        if self._exists() and not self.config.exists():
            raise InputError(
                f"{self.program} already has a cluster named {NAME}, which `make up` did not make here; "
                f"delete it, or use it with `make up CONTEXT={self.context} REGISTRY=...`"
            )

    def create(self) -> None:
        self.config.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.config.touch(mode=0o600)
        self._start()

    def load(self, images: Images) -> None:
        for variant in images.variants:
            say(f"Loading {images.name(variant)}")
            # Beside the kubeconfig, since /tmp may be too small.
            with tempfile.TemporaryDirectory(dir=self.config.parent) as scratch:
                images.save(variant, archive := Path(scratch, "image.tar"))
                self._load(archive)

    def _run(self, *arguments: str | Path) -> None:
        run(self.program, *arguments, shown=True, env={"KUBECONFIG": str(self.config)})

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _load(self, archive: Path) -> None: ...

    @abstractmethod
    def delete(self) -> None: ...


class Kind(LocalCluster):
    program, context = "kind", f"kind-{NAME}"

    def _exists(self) -> bool:
        return NAME in run("kind", "get", "clusters").split()

    def _start(self) -> None:
        if self._exists():
            self._run("export", "kubeconfig", "--name", NAME)
        else:
            self._run("create", "cluster", "--name", NAME, "--wait", "5m")

    def _load(self, archive: Path) -> None:
        self._run("load", "image-archive", archive, "--name", NAME)

    def delete(self) -> None:
        self._run("delete", "cluster", "--name", NAME)


class Minikube(LocalCluster):
    program, context = "minikube", NAME

    def _exists(self) -> bool:
        profiles = json.loads(run("minikube", "profile", "list", "--light", "--output", "json"))
        return any(one["Name"] == NAME for group in profiles.values() for one in group or ())

    def _start(self) -> None:
        self._run("start", "--profile", NAME, "--memory", "10g", "--disk-size", "40g")

    def _load(self, archive: Path) -> None:
        self._run("image", "load", archive, "--profile", NAME)

    def delete(self) -> None:
        self._run("delete", "--profile", NAME)


LOCAL_CLUSTERS: dict[str, type[Kind | Minikube]] = {"kind": Kind, "minikube": Minikube}


def made_in(folder: Path) -> LocalCluster | None:
    clusters = (kind(folder) for kind in LOCAL_CLUSTERS.values())
    return next((cluster for cluster in clusters if cluster.config.exists()), None)


def named(context: str) -> Kube:
    contexts = run("kubectl", "config", "get-contexts", "--output=name").split()
    if context not in contexts:
        raise InputError(f"kubectl has no context {context}; it has: {', '.join(contexts) or 'none'}")
    return Kube(context)
