"""A new member's folder: its root, its certificates and its commented configs."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cryptography import x509

from reticent.errors import InputError, consequence
from reticent.identity import CertificateAuthority, Role
from reticent.identity.authority import ANSWERING_ROLES, host_name
from reticent.identity.principal import check_name
from reticent.settings.service import check_address
from reticent.storage.files import full_disk_errors, refuse_unless_empty
from reticent_cli import config_templates as templates

HOST_ROLES = (Role.AGGREGATOR, Role.ANALYST, Role.EXPERT, Role.READER)
INSTITUTION_ROLES = (
    Role.SILO,
    Role.AUDITOR,
    Role.RETRIEVER,
    Role.ANALYST,
    Role.READER,
    Role.CURATOR,
    Role.OFFICER,
)


def port_of(aggregator: str) -> int:
    try:
        return int(check_address(aggregator).rpartition(":")[2])
    except ValueError as error:
        raise InputError(f"--aggregator: {error}") from None


def host_section(name: str, aggregator: str) -> str:
    """The value of a config's `host`."""
    port_of(aggregator)
    return f"{{name: {json.dumps(check_name(name))}, address: {json.dumps(aggregator)}}}"


def host_configs(name: str, address: str, ports: Mapping[str, int]) -> dict[str, str]:
    """`address` is where members reach the aggregator, which an ingress may give another port."""
    machine = address.rpartition(":")[0]
    interface = machine if machine in ("127.0.0.1", "localhost", "[::1]") else "0.0.0.0"
    listen = json.dumps(f"{interface}:{ports['aggregator']}")
    texts = {
        "aggregator.yaml": templates.AGGREGATOR,
        "analyst.yaml": templates.ANALYST,
        "expert.yaml": templates.EXPERT,
    }
    host = host_section(name, address)
    return {file: text.format(host=host, listen=listen, **ports) for file, text in texts.items()}


def institution_configs(host: str, ports: Mapping[str, int], *, guarded: bool) -> dict[str, str]:
    """`guarded` turns on de-identification, manual approval, the console and the copy of erasures."""
    choices = {
        "off": "" if guarded else "#",
        "approval": "manual" if guarded else "automatic",
        "deidentify": "true " if guarded else "false",
    }
    texts = {
        "silo.yaml": templates.SILO,
        "auditor.yaml": templates.AUDITOR,
        "retriever.yaml": templates.RETRIEVER,
        "analyst.yaml": templates.ANALYST,
        "site.yaml": templates.SITE,
    }
    return {file: text.format(host=host, **ports, **choices) for file, text in texts.items()}


def create(
    name: str,
    folder: Path,
    roles: Sequence[Role],
    hosts: Sequence[str],
    files_for: Callable[[x509.Certificate], Mapping[str, str]],
) -> x509.Certificate:
    """Makes all of the folder or none of it, and returns the new root."""
    check_name(name)
    for host in hosts:
        host_name(host)
    refuse_unless_empty(folder)
    files: Mapping[str, str] = {}
    try:
        with consequence("Nothing was made; run it again"), full_disk_errors(folder):
            authority = CertificateAuthority.create(folder / "pki", name)
            for role in roles:
                authority.issue(role, hosts=hosts if role in ANSWERING_ROLES else ())
            for file, text in (files := files_for(authority.root)).items():
                (folder / file).write_text(text, encoding="utf-8")
    except BaseException:  # it was empty, and half a folder would refuse the next try
        shutil.rmtree(folder / "pki", ignore_errors=True)
        for file in files:
            (folder / file).unlink(missing_ok=True)
        raise
    return authority.root
