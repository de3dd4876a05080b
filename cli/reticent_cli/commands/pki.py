"""`reticent pki`: pin peers' roots; issue, renew and revoke this institution's certificates."""

from pathlib import Path
from typing import Annotated

import typer
from cryptography import x509

from reticent.errors import InputError, consequence
from reticent.identity import CertificateAuthority, Role, TrustStore
from reticent.identity.authority import ANSWERING_ROLES
from reticent.identity.keys import ApiKeys
from reticent.identity.pem import parse_certificate, read_certificate, read_pem
from reticent.identity.trust import fingerprint
from reticent_cli.terminal import say

app = typer.Typer(
    help="Manage roots and certificates. Running services follow at once.", no_args_is_help=True
)

Folder = Annotated[Path, typer.Option("--dir", help="The member's folder, as `join` or `init` made it.")]
Days = Annotated[int, typer.Option(min=1, max=3650, help="How long the certificate lasts.")]
Hosts = Annotated[
    list[str] | None,
    typer.Option("--https-host", metavar="NAME", help="A name or address at which HTTPS clients reach it."),
]
TlsNames = Annotated[
    list[str] | None,
    typer.Option("--tls-name", metavar="NAME", help="For the aggregator: a member's `host.tls_name`."),
]


@app.command()
def trust(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Peers' root.crt files, or revocation lists.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Drop this member's root.")] = None,
    folder: Folder = Path(),
) -> None:
    """Pin roots, and list those pinned. Confirm each fingerprint with its owner by another channel."""

    def parsed(file: Path) -> x509.Certificate | x509.CertificateRevocationList:
        try:
            return x509.load_pem_x509_crl(data := read_pem(file))
        except ValueError:
            return parse_certificate(data, file)

    pinned, given = TrustStore(folder / "pki"), [parsed(file) for file in files or ()]
    for name in remove or ():
        pinned.drop(name)
    for one in given:
        if isinstance(one, x509.Certificate):
            pinned.pin(one)
        else:
            pinned.add_revocations(one)
    for name in pinned.institutions():
        print(f"{name}  {fingerprint(pinned.root(name))}")


@app.command()
def issue(
    role: Annotated[str, typer.Argument(help="A service, or analyst, reader, curator or officer.")],
    out: Annotated[Path | None, typer.Option(help="Write here, not to pki/ROLE.pem.")] = None,
    groups: Annotated[str, typer.Option(metavar="GROUP,...", help="Of a reader or a curator.")] = "",
    hosts: Hosts = None,
    api_key: Annotated[bool, typer.Option("--api-key", help="Print an API key for HTTPS instead.")] = False,
    days: Days = 365,
    folder: Folder = Path(),
    holder: Annotated[str, typer.Option(metavar="NAME", help="An officer's own name, for the log.")] = "",
) -> None:
    """Issue a key and certificate for a role."""
    if role not in list(Role):
        raise InputError(f"there is no role {role!r}; the roles are {', '.join(Role)}")
    if api_key:
        if out or hosts:
            raise InputError("an API key is printed, and names no host; leave out --out and --https-host")
        TrustStore(folder / "pki")
        key, entry = ApiKeys(folder / "pki").issue(Role(role), groups, days, holder)
        print(key)
        say(f"It cannot be shown again. To end it: reticent pki revoke {entry}")
        return
    path = out or folder / "pki" / f"{role}.pem"
    if path.exists():
        raise InputError(
            f"{path} exists; replace it with `reticent pki renew`, or name another file with --out"
        )
    print(
        CertificateAuthority(folder / "pki").issue(
            Role(role), days=days, path=path, groups=groups, hosts=hosts or (), holder=holder
        )
    )


@app.command()
def renew(
    roles: Annotated[
        list[str] | None, typer.Argument(help="Every role that has a certificate, by default.")
    ] = None,
    hosts: Hosts = None,
    days: Days = 365,
    folder: Folder = Path(),
    tls_names: TlsNames = None,
) -> None:
    """Replace keys and certificates, keeping groups and hosts. Old ones hold until expired or revoked."""
    authority = CertificateAuthority(folder / "pki")
    held = [role for role in Role if (authority.folder / f"{role}.pem").exists()]
    if unknown := set(roles or ()) - set(held):
        raise InputError(
            f"there is no certificate for {', '.join(sorted(unknown))}; see `reticent pki issue`"
        )
    if tls_names and Role.AGGREGATOR not in (roles or held):
        raise InputError("--tls-name is for the aggregator's certificate; run this in the host's folder")
    for role in map(Role, roles or held):
        retired = authority.retire(role)
        added = hosts if role in ANSWERING_ROLES else tls_names if role == Role.AGGREGATOR else None
        print(f"{authority.renew(role, days, added or ())}  (the old certificate: {retired})")


@app.command()
def revoke(
    certificate: Annotated[Path, typer.Argument(help="A certificate issued here, or an API key's entry.")],
    folder: Folder = Path(),
) -> None:
    """Revoke a certificate. Send the list that this prints to every member, for `reticent pki trust`."""
    if (keys := ApiKeys(folder / "pki")).holds(certificate):
        keys.revoke(certificate)
        say("The API key is revoked.")
        return
    with consequence("Nothing was revoked; run it again"):
        print(CertificateAuthority(folder / "pki").revoke(read_certificate(certificate)))
