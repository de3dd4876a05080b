"""`reticent init`: a member's root, certificates and commented configs, in one folder."""

import json
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError

app = typer.Typer(help="Set up the consortium's host, or an institution.", no_args_is_help=True)

Out = Annotated[Path | None, typer.Option("--out", help="The folder to make; NAME by default.")]
Aggregator = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where members reach the aggregator.")]

_ANALYST = """\
# For `reticent job --config analyst.yaml`. Paths are relative to this file.
pki: pki
host: {{name: {host}, address: {address}}}
"""

_AGGREGATOR = """\
# For `reticent serve aggregator --config aggregator.yaml`. Paths are relative to this file.
pki: pki                  # its pinned roots are the consortium's members
state: state/aggregator
listen: {listen}   # 0.0.0.0:PORT to be reached from other machines
metrics: 127.0.0.1:9440
"""

_SILO = """\
# For `reticent serve silo --config silo.yaml`. Paths are relative to this file.
pki: pki
site: site.yaml
state: state/silo         # finished runs are written to state/silo/runs/
host: {{name: {host}, address: {address}}}
listen: 127.0.0.1:{port}    # only this institution's auditor is let in
auditor: 127.0.0.1:{next_port}
metrics: 127.0.0.1:{metrics}
"""

_AUDITOR = """\
# For `reticent serve auditor --config auditor.yaml`. Paths are relative to this file.
pki: pki
site: site.yaml
state: state/auditor
listen: 127.0.0.1:{next_port}    # only this institution's silo is let in
silo: 127.0.0.1:{port}
metrics: 127.0.0.1:{next_metrics}
"""

_SITE = """\
# What this institution allows, and how it audits. No job can change any of it.
# A silo declines every model, peer and data set that is not listed here.
models: []                # such as [distilbert/distilgpt2]
peers: []                 # the other institutions; pin their roots with `reticent pki trust`
min_contributors: 3       # this silo takes part in no round with fewer
datasets: {}
#  notes: {path: notes.csv, text: note, subject: patient_id}
data:
  deduplicate: true
  long_records: split     # or truncate
audit:
  enforce: true           # false waives this site's veto, for research
  canaries: 100
  repeats: 2
  limits: {membership_auc: 0.70, exposure_bits: 2.0, extraction_rate: 0.05}
"""


def _create(name: str, out: Path | None, roles: tuple[str, ...], files: dict[str, str]) -> Path:
    from reticent.identity import Authority, Role
    from reticent.identity.principal import check_name

    check_name(name)
    folder = out or Path(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} is not an empty folder, and nothing is overwritten; name another with --out"
        )
    authority = Authority.create(folder / "pki", name)
    for role in roles:
        authority.issue(Role(role))
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    return folder


def _quoted(host: str, address: str) -> dict[str, str]:
    from reticent.identity.principal import check_name
    from reticent.settings.service import check_address

    try:
        return {"host": json.dumps(check_name(host)), "address": json.dumps(check_address(address))}
    except ValueError as error:
        raise InputError(f"--aggregator: {error}") from None


@app.command()
def host(name: str, aggregator: Aggregator = "127.0.0.1:7440", out: Out = None) -> None:
    """Make the folder of the consortium's host, which runs the aggregator."""
    names = _quoted(name, aggregator)
    address, _, port = aggregator.rpartition(":")
    listen = aggregator if address in ("127.0.0.1", "localhost", "[::1]") else f"0.0.0.0:{port}"
    files = {
        "aggregator.yaml": _AGGREGATOR.format(listen=json.dumps(listen)),
        "analyst.yaml": _ANALYST.format(**names),
    }
    folder = _create(name, out, ("aggregator", "analyst"), files)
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
        int, typer.Option(min=1, max=63534, help="The silo's port; the auditor takes the next.")
    ] = 7450,
    out: Out = None,
) -> None:
    """Make the folder of an institution, which runs a silo and an auditor."""
    if name == host:
        raise InputError(f"{name} is the host's name; give the institution another, or set --host")
    ports = {"port": port, "next_port": port + 1, "metrics": port + 2000, "next_metrics": port + 2001}
    templates = {"silo.yaml": _SILO, "auditor.yaml": _AUDITOR, "analyst.yaml": _ANALYST}
    files = {file: text.format(**_quoted(host, aggregator), **ports) for file, text in templates.items()}
    folder = _create(name, out, ("silo", "auditor", "analyst"), {**files, "site.yaml": _SITE})
    print(
        f"Made {folder}. Send {folder}/pki/root.crt to the host and the peers, pin theirs with "
        f"`reticent pki trust`, and fill in {folder}/site.yaml."
    )
