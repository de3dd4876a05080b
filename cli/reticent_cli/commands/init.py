"""`reticent init`: a member's root, certificates and commented configs, in one folder."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError, consequence
from reticent.identity import CertificateAuthority, Role
from reticent.identity.authority import ANSWERING_ROLES, host_name
from reticent.identity.principal import check_name
from reticent.settings.service import check_address
from reticent.storage.files import full_disk_errors, refuse_unless_empty
from reticent_cli import config_templates as templates
from reticent_cli.commands.pki import Hosts

app = typer.Typer(help="Set up the consortium's host, or an institution.", no_args_is_help=True)

Out = Annotated[Path | None, typer.Option("--out", help="The folder to make; NAME by default.")]
Aggregator = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where members reach the aggregator.")]


def _create(
    name: str, out: Path | None, roles: tuple[str, ...], files: dict[str, str], hosts: list[str] | None
) -> Path:
    check_name(name)
    for host in hosts or ():
        host_name(host)
    folder = out or Path(name)
    refuse_unless_empty(folder)
    try:
        with consequence("Nothing was made; run it again"), full_disk_errors(folder):
            authority = CertificateAuthority.create(folder / "pki", name)
            for role in roles:
                authority.issue(Role(role), hosts=(hosts or ()) if role in ANSWERING_ROLES else ())
            for file, text in files.items():
                (folder / file).write_text(text, encoding="utf-8")
    except BaseException:  # it was empty, and half a folder would refuse the next try
        shutil.rmtree(folder / "pki", ignore_errors=True)
        for file in files:
            (folder / file).unlink(missing_ok=True)
        raise
    return folder


def _quoted(host: str, address: str) -> dict[str, str]:
    try:
        return {"host": json.dumps(check_name(host)), "address": json.dumps(check_address(address))}
    except ValueError as error:
        raise InputError(f"--aggregator: {error}") from None


@app.command()
def host(name: str, aggregator: Aggregator = "127.0.0.1:7440", hosts: Hosts = None, out: Out = None) -> None:
    """Make the folder of the consortium's host, which runs the aggregator, and may lend experts."""
    names = _quoted(name, aggregator)
    address, _, port = aggregator.rpartition(":")
    listen = aggregator if address in ("127.0.0.1", "localhost", "[::1]") else f"0.0.0.0:{port}"
    files = {
        "aggregator.yaml": templates.AGGREGATOR.format(listen=json.dumps(listen)),
        "analyst.yaml": templates.ANALYST.format(**names),
        "expert.yaml": templates.EXPERT,
    }
    folder = _create(name, out, ("aggregator", "analyst", "expert", "reader"), files, hosts)
    print(
        f"Made {folder}. Send {folder}/pki/root.crt to each institution, and pin theirs with "
        "`reticent pki trust`."
    )


@app.command()
def institution(
    name: str,
    host: Annotated[str, typer.Option(metavar="NAME", help="The name of the consortium's host.")] = "host",
    aggregator: Aggregator = "127.0.0.1:7440",
    port: Annotated[
        int, typer.Option(min=1, max=62534, help="The silo's port; the auditor takes the next.")
    ] = 7450,
    hosts: Hosts = None,
    out: Out = None,
) -> None:
    """Make the folder of an institution, which runs a silo and an auditor, and may run a retriever."""
    if name == host:
        raise InputError(f"{name} is the host's name; give the institution another, or set --host")
    # Each service's pair of ports lies a thousand from the next, so institutions may be two apart.
    pairs = {"port": 0, "https": 1000, "metrics": 2000, "retriever": 3000}
    ports = {name: port + offset for name, offset in pairs.items()}
    ports |= {f"next_{name}": number + 1 for name, number in ports.items()}
    texts = {
        "silo.yaml": templates.SILO,
        "auditor.yaml": templates.AUDITOR,
        "retriever.yaml": templates.RETRIEVER,
        "analyst.yaml": templates.ANALYST,
    }
    files = {file: text.format(**_quoted(host, aggregator), **ports) for file, text in texts.items()}
    roles = ("silo", "auditor", "retriever", "analyst", "reader", "curator", "officer")
    folder = _create(name, out, roles, {**files, "site.yaml": templates.SITE}, hosts)
    print(
        f"Made {folder}. Send {folder}/pki/root.crt to the host and the peers, pin theirs with "
        f"`reticent pki trust`, and fill in {folder}/site.yaml."
    )
