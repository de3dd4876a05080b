"""The flags of an officer's commands, which work on a silo's state whether or not it is running."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.federation.terms import JOB_ID
from reticent.identity import Credential, Role
from reticent.release.run_folder import RunFolder
from reticent.settings.loader import load_settings
from reticent.settings.service import SiloConfig

if TYPE_CHECKING:
    from reticent.recovery.witness import Witness
    from reticent_silo.officer import Officer

DEFAULT_CONFIG = Path("silo.yaml")

Config = Annotated[Path, typer.Option("--config", help="The silo's config.")]
OptionalConfig = Annotated[Path | None, typer.Option("--config", help="The silo's config, for a served job.")]
Certificate = Annotated[
    Path | None,
    typer.Option("--credential", metavar="FILE", help="An officer's; pki/officer.pem by default."),
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, or a served job's id.")]
Digest = Annotated[str | None, typer.Option(help="Refuse unless it is still the one that `job show` gave.")]


def silo_config(path: Path) -> SiloConfig:
    """`job`'s other commands take analyst.yaml, so that stands for the silo.yaml beside it."""
    return load_settings(path.with_name(DEFAULT_CONFIG.name) if path.stem == "analyst" else path, SiloConfig)


def officer_at(config: SiloConfig, credential: Path | None) -> "Officer":
    from reticent_silo.officer import Officer
    from reticent_silo.stores import SiloStores

    return Officer.with_certificate(SiloStores(config), credential)


def witness_of(officer: "Officer") -> "Witness":
    from reticent_silo.recovery import open_witness

    config = officer.stores.config
    return open_witness(config, Credential(config.pki, Role.SILO))


def served_run(run: str, config: Path | None, credential: Path | None) -> "tuple[Officer, str] | None":
    """The officer and the job's id, or None for the folder of a local run."""
    from reticent_silo.stores import config_of

    if JOB_ID.fullmatch(run) and not Path(run).exists():
        return officer_at(silo_config(config or DEFAULT_CONFIG), credential), run
    folder = RunFolder.resolve(run)
    if (state := folder.silo_state) is None:
        if config or credential:
            raise InputError(f"{run} is no run of a silo; leave out --config and --credential")
        return None
    settings = silo_config(config) if config else config_of(state)
    if settings.state.resolve() != state:
        raise InputError(
            f"{run} is not in the `state` of {config}; name the config of the silo that keeps it"
        )
    return officer_at(settings, credential), folder.path.resolve().name
