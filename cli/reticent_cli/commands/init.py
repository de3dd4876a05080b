"""`reticent init`: a member's root, certificates and commented configs, in one folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError
from reticent.identity import Role
from reticent.identity.pem import PEM
from reticent.identity.trust import fingerprint
from reticent_cli import member_folder
from reticent_cli.commands.pki import Hosts

app = typer.Typer(help="Set up the consortium's host, or an institution.", no_args_is_help=True)

Out = Annotated[Path | None, typer.Option("--out", help="The folder to make; NAME by default.")]
Aggregator = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where members reach the aggregator.")]

_HOST_PORTS = {"expert": 7441, "expert_https": 8441, "aggregator_metrics": 9440, "expert_metrics": 9441}
# Each pair of ports lies a thousand from the next, so institutions may be two apart.
_OFFSETS = {
    "silo": 0,
    "auditor": 1,
    "silo_https": 1000,
    "retriever_https": 1001,
    "silo_metrics": 2000,
    "auditor_metrics": 2001,
    "retriever": 3000,
    "retriever_metrics": 3001,
}
_CONSOLE_OFFSET = 4000


def _create(name: str, folder: Path, roles: Sequence[Role], hosts: Hosts, files: dict[str, str]) -> str:
    """The root is also written under the member's name, so that several can be saved to one folder."""
    root = member_folder.create(
        name,
        folder,
        roles,
        hosts or (),
        lambda root: {**files, f"{name}.crt": root.public_bytes(PEM).decode()},
    )
    return f"Its fingerprint, for them to confirm by another channel:\n{name}  {fingerprint(root)}"


@app.command()
def host(name: str, aggregator: Aggregator = "127.0.0.1:7440", hosts: Hosts = None, out: Out = None) -> None:
    """Make the folder of the consortium's host, which runs the aggregator, and may lend experts."""
    ports = {"aggregator": member_folder.port_of(aggregator), **_HOST_PORTS}
    folder, files = out or Path(name), member_folder.host_configs(name, aggregator, ports)
    confirm = _create(name, folder, member_folder.HOST_ROLES, hosts, files)
    print(
        f"Made {folder}. Send {folder}/{name}.crt to each institution, and pin theirs with "
        f"`reticent pki trust`. {confirm}"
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
    ports = {use: port + offset for use, offset in _OFFSETS.items()}
    ports["console"] = port + _CONSOLE_OFFSET if port + _CONSOLE_OFFSET < 2**16 else port - _CONSOLE_OFFSET
    section, folder = member_folder.host_section(host, aggregator), out or Path(name)
    files = member_folder.institution_configs(section, ports, guarded=False)
    confirm = _create(name, folder, member_folder.INSTITUTION_ROLES, hosts, files)
    print(
        f"Made {folder}. Send {folder}/{name}.crt to the host and the peers, pin theirs with "
        f"`reticent pki trust`, and fill in {folder}/site.yaml. {confirm}"
    )
