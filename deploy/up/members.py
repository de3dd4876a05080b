"""The demo's members: their roots and certificates, and a namespace for each."""

import base64
import shutil
from pathlib import Path

from cryptography.hazmat.primitives import hashes

from deploy.up.kube import RELEASE, Kube, manifest
from deploy.up.shell import RETICENT, run
from reticent.errors import InputError
from reticent.identity import TrustStore
from reticent.simulation.demo import SPECIALTIES

HOST = "host"
INSTITUTIONS = tuple(SPECIALTIES)
MEMBERS = (HOST, *INSTITUTIONS)
MONITORING = "monitoring"

_OWNER = "reticent-demo"  # a namespace's label, which holds the start of the host's fingerprint
_ROLES = {HOST: ("aggregator", "expert")} | dict.fromkeys(INSTITUTIONS, ("silo", "auditor", "retriever"))


def namespace(member: str) -> str:
    return f"reticent-{member}"


NAMESPACES = tuple(map(namespace, (*MEMBERS, MONITORING)))
AGGREGATOR = f"{RELEASE}-aggregator.{namespace(HOST)}.svc:7440"


def make_members(folder: Path) -> None:
    """The commands that real members run. A folder that is there is kept."""
    if folder.exists():
        return
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    for member in MEMBERS:
        kind = "host" if member == HOST else "institution"
        run(*RETICENT, "init", kind, member, "--out", draft / member)
    for member in MEMBERS:
        run(*RETICENT, "pki", "trust", *draft.glob("*/pki/root.crt"), "--dir", draft / member)
    draft.rename(folder)


def claim_namespaces(kube: Kube, folder: Path) -> None:
    owner = _owner(folder)
    for name, found in _owners(kube).items():
        if found != owner:
            raise InputError(
                f"the namespace {name} exists in {kube.context}, and `make up` did not make it from this "
                "checkout; delete it, or name another context"
            )
    labels = {_OWNER: owner, "pod-security.kubernetes.io/enforce": "restricted"}
    kube.apply(
        "", *(manifest("Namespace", one, metadata={"name": one, "labels": labels}) for one in NAMESPACES)
    )


def delete_namespaces(kube: Kube, folder: Path) -> list[str]:
    """Only those that `claim_namespaces` made for these members."""
    owner = _owner(folder)
    names = [name for name, found in _owners(kube).items() if found == owner]
    if names:
        kube.kubectl("", "delete", "namespace", *names)
    return names


def give_identity(kube: Kube, folder: Path, member: str) -> None:
    """The root's key stays out of the cluster."""
    pki = folder / member / "pki"
    files = (pki / f"{role}.pem" for role in _ROLES[member])
    keys = {file.name: base64.b64encode(file.read_bytes()).decode() for file in files}
    roots = {file.name: file.read_text() for file in (pki / "trusted").glob("*.cr[tl]")}
    kube.apply(
        namespace(member),
        manifest("Secret", "reticent-pki", data=keys),
        manifest("ConfigMap", "reticent-trusted", data=roots),
    )


def _owner(folder: Path) -> str:
    return TrustStore(folder / HOST / "pki").root(HOST).fingerprint(hashes.SHA256()).hex()[:32]


def _owners(kube: Kube) -> dict[str, str | None]:
    found = (kube.get("", "namespace", *NAMESPACES) or {}).get("items", ())
    return {one["metadata"]["name"]: one["metadata"].get("labels", {}).get(_OWNER) for one in found}
