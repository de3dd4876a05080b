"""`reticent backup`, `restore` and `reconcile`."""

from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError
from reticent.identity import Credential, Principal, Role
from reticent.monitoring.actions import local_user
from reticent.settings.loader import load_settings
from reticent.settings.retrieval import RetrieverConfig
from reticent.settings.service import AggregatorConfig, AuditorConfig, ExpertConfig, ServiceConfig, SiloConfig
from reticent_cli.commands.serve import Service

app = typer.Typer()

Config = Annotated[Path, typer.Option(help="The service's config.")]

_WITNESSED = (Service.SILO, Service.RETRIEVER)


def _load(service: Service, path: Path) -> tuple[ServiceConfig, Principal]:
    """Not by way of the service's module, which may need torch."""
    kinds: dict[Service, type[ServiceConfig]] = {
        Service.AGGREGATOR: AggregatorConfig,
        Service.SILO: SiloConfig,
        Service.AUDITOR: AuditorConfig,
        Service.RETRIEVER: RetrieverConfig,
        Service.EXPERT: ExpertConfig,
    }
    config = load_settings(path, kinds[service])
    if isinstance(config, RetrieverConfig) and config.auditor is None:
        raise InputError(
            f"{path} names no `auditor`, so a restore would bring erased passages back; set it, and restart "
            "the retriever"
        )
    return config, Credential(config.pki, Role(service)).principal


def _folders(config: ServiceConfig) -> dict[str, Path]:
    named = {key: getattr(config, key, None) for key in ("state", "site_state", "index")}
    return {key: folder for key, folder in named.items() if folder is not None}


@app.command()
def backup(
    service: Service, config: Config, out: Annotated[Path, typer.Option(help="A new or empty folder.")]
) -> None:
    """Copy a service's state, while it runs or not. The copy is as private as the state."""
    from reticent.recovery.backup import back_up

    settings, owner = _load(service, config)
    made = back_up(owner, _folders(settings), out, local_user())
    print(f"Backed up {len(made.files)} files of {owner} to {out}.")


@app.command()
def restore(
    service: Service,
    folder: Annotated[Path, typer.Argument(metavar="BACKUP", help="What `reticent backup` wrote.")],
    config: Config,
) -> None:
    """Put a backup into a stopped service's empty folders."""
    from reticent.recovery.backup import restore

    settings, owner = _load(service, config)
    made = restore(owner, _folders(settings), folder, local_user()).time.isoformat(timespec="seconds")
    print(f"Restored {owner} as it was at {made}.")
    if service in _WITNESSED:
        print(f"Now, with the auditor running: reticent reconcile {service} --config {config}")


@app.command()
def reconcile(
    service: Annotated[Service, typer.Argument(metavar="silo|retriever")],
    config: Config,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on though the auditor's copy may lack the latest.")
    ] = False,
) -> None:
    """Put back the charges or erasures that a restored service lacks, from its auditor's copy."""
    if service not in _WITNESSED:
        raise InputError("only a silo and a retriever have a copy at the auditor; name one of those")
    settings, owner = _load(service, config)
    credential = Credential(settings.pki, owner.role)
    if isinstance(settings, SiloConfig):
        from reticent_silo.recovery import open_witness

        count = open_witness(settings, credential).reconcile(local_user(), accept_loss=accept_loss)
    else:
        from reticent.retrieval.recovery import reconcile_index

        assert isinstance(settings, RetrieverConfig)
        count = reconcile_index(settings, credential, local_user(), accept_loss=accept_loss)
    print(f"Put back {count} fact(s): {owner} now has all that its auditor's copy has.")
