"""`reticent join` and `reticent start`: from nothing to a running member, with one file each way."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError
from reticent.identity.trust import fingerprint
from reticent.settings.loader import load_settings
from reticent.settings.retrieval import RetrieverConfig
from reticent.settings.service import AggregatorConfig, AuditorConfig, ExpertConfig, ServiceConfig, SiloConfig
from reticent.site.joining.files import Member, check_public_address, request_text
from reticent.site.joining.host import Admission
from reticent.site.joining.member import Acceptance, refuse_unless_joined
from reticent.site.joining.pinning import Pinning
from reticent_cli import member_folder
from reticent_cli.commands.init import Aggregator, Out
from reticent_cli.commands.pki import Folder, Hosts
from reticent_cli.commands.serve import Service, stop_signal
from reticent_cli.supervisor import supervise
from reticent_cli.terminal import say

app = typer.Typer()
join = typer.Typer(help="Found a consortium, or join one, with one file each way.", no_args_is_help=True)
app.add_typer(join, name="join")

Fingerprints = Annotated[
    list[str] | None,
    typer.Option(
        "--fingerprint",
        metavar="SHA256",
        help="A new root's, as its owner gave it to you. Give one for each, in place of the questions.",
    ),
]

_HOST_PORTS = ("aggregator", "aggregator_metrics", "expert", "expert_metrics", "expert_https")
_MEMBER_PORTS = (
    "silo",
    "auditor",
    "console",
    "silo_metrics",
    "auditor_metrics",
    "silo_https",
    "retriever",
    "retriever_metrics",
    "retriever_https",
)
_CONFIGS: dict[Service, type[ServiceConfig]] = {
    Service.AGGREGATOR: AggregatorConfig,
    Service.AUDITOR: AuditorConfig,
    Service.SILO: SiloConfig,
    Service.RETRIEVER: RetrieverConfig,
    Service.EXPERT: ExpertConfig,
}


def _ports(first: int, uses: Sequence[str]) -> dict[str, int]:
    if first + len(uses) > 2**16:
        raise InputError(f"{len(uses)} ports from {first} would pass 65535; give a lower --port")
    return {use: first + offset for offset, use in enumerate(uses)}


def _describe(ports: Mapping[str, int]) -> str:
    uses = ", ".join(f"{port} {use.replace('_', ' ')}" for use, port in ports.items())
    return f"It takes the ports {min(ports.values())} to {max(ports.values())}: {uses}."


def _confirmed(pinning: Pinning, given: list[str] | None) -> list[str]:
    """Shows every fingerprint. Unless some were given, asks about each new one until an answer is not yes."""
    for member in pinning.members:
        say(f"{member}  ({'new' if member in pinning.new else 'pinned already'})")
    if given or not pinning.new:
        return given or []
    say("Have each new member tell you its fingerprint itself, by phone or in person, and compare all of it.")
    confirmed = []
    for member in pinning.new:
        print(
            f"Did {member.name} tell you the fingerprint above? [y/N] ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        answer = sys.stdin.readline() if sys.stdin else ""
        if not (answer and sys.stdin.isatty()):
            say("")
        if answer.strip().lower() not in ("y", "yes"):
            break
        confirmed.append(fingerprint(member.root))
    return confirmed


def _report(pinning: Pinning) -> None:
    for member in pinning.new:
        print(f"Pinned {member}")
    for member in pinning.revoking:
        print(f"Installed the revocation list of {member.name}.")


@join.command()
def host(
    name: str,
    aggregator: Aggregator = "127.0.0.1:7440",
    port: Annotated[
        int | None, typer.Option(min=1, help="The first of its five ports; that of --aggregator by default.")
    ] = None,
    hosts: Hosts = None,
    out: Out = None,
) -> None:
    """Found a consortium: make the folder of its host."""
    check_public_address(aggregator)
    folder, ports = out or Path(name), _ports(port or member_folder.port_of(aggregator), _HOST_PORTS)
    files = member_folder.host_configs(name, aggregator, ports)
    root = member_folder.create(name, folder, member_folder.HOST_ROLES, hosts or (), lambda _: files)
    print(f"Made {folder}. {_describe(ports)}")
    print(f"Your fingerprint, to tell each member by phone or in person:\n{Member(root)}")
    print(f"Next, in {folder}: `reticent join admit` on the members' requests, and `reticent start`.")


@join.command()
def request(
    name: str,
    port: Annotated[int, typer.Option(min=1, help="The first of its nine ports.")] = 7450,
    hosts: Hosts = None,
    out: Out = None,
) -> None:
    """Make an institution's folder, and the request to send to the host."""
    folder, ports, file = out or Path(name), _ports(port, _MEMBER_PORTS), f"{name}-request.txt"
    files = member_folder.institution_configs("{}", ports, guarded=True)
    root = member_folder.create(
        name,
        folder,
        member_folder.INSTITUTION_ROLES,
        hosts or (),
        lambda root: {**files, file: request_text(Member(root))},
    )
    print(f"Made {folder}. {_describe(ports)}")
    print(f"Your fingerprint, to tell the host and each peer by phone or in person:\n{Member(root)}")
    print(f"Send {folder / file} to the host. Then, in {folder}: `reticent join accept` on its answer.")


@join.command()
def admit(
    requests: Annotated[
        list[Path] | None, typer.Argument(help="Members' requests. With none, the answer is written anew.")
    ] = None,
    fingerprints: Fingerprints = None,
    folder: Folder = Path(),
) -> None:
    """As the host, pin the roots of those who ask, and write the answer for all members."""
    admission = Admission(folder, requests or ())
    members = admission.apply(_confirmed(admission.pinning, fingerprints))
    _report(admission.pinning)
    names = ", ".join(member.name for member in members)
    print(f"The members are {names}, and the aggregator is at {admission.host.address}.")
    print(f"Send {admission.answer} to every member.")


@join.command()
def accept(
    answer: Annotated[Path, typer.Argument(help="The host's answer.")],
    fingerprints: Fingerprints = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A peer in the answer that is not to be pinned.")
    ] = None,
    folder: Folder = Path(),
) -> None:
    """As a member, pin the roots in the host's answer, and fill in `host` and `peers`."""
    acceptance = Acceptance(folder, answer, without or ())
    say(f"The host is {acceptance.host.name}, at {acceptance.host.address}.")
    acceptance.apply(_confirmed(acceptance.pinning, fingerprints))
    _report(acceptance.pinning)
    for remark in acceptance.remarks():
        say(f"warning: {remark}")
    print(f"The peers in {acceptance.site} are: {', '.join(acceptance.peers) or 'none yet'}.")
    if any(member.name == acceptance.host.name for member in acceptance.pinning.new):
        print("Next: list your `models` and `datasets` there, then `reticent start` and `reticent doctor`.")
        if console := acceptance.config.console:
            print(
                f"Officers approve jobs at https://{console.https}. Give each a key: "
                "`reticent pki issue officer --api-key --holder NAME`."
            )


@app.command()
def start(
    retriever: Annotated[
        bool, typer.Option("--retriever", help="Also run an institution's retriever.")
    ] = False,
    expert: Annotated[bool, typer.Option("--expert", help="Also run the host's expert service.")] = False,
    folder: Folder = Path(),
) -> None:
    """Run a member's services until SIGTERM or Ctrl-C: the host's aggregator, or an auditor and a silo."""
    paths, optional = (
        {service: folder / f"{service}.yaml" for service in _CONFIGS},
        {Service.RETRIEVER: retriever, Service.EXPERT: expert},
    )
    configs = {service: path for service, path in paths.items() if optional.get(service, path.exists())}
    if not configs:
        raise InputError(
            f"{folder.absolute()} holds no service's config; run this in a member's folder, or give --dir"
        )
    if Service.SILO in configs:
        refuse_unless_joined(configs[Service.SILO])
    settings = {service: load_settings(path, _CONFIGS[service]) for service, path in configs.items()}
    stop = stop_signal()
    listed = ", ".join(f"the {service} on {config.listen}" for service, config in settings.items())
    say(f"Starting {listed}. Ctrl-C stops everything.")
    supervise({str(service): path for service, path in configs.items()}, stop)
