"""Serves releases as a silo would, with no consortium."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from reticent.errors import AuthenticationError, InputError
from reticent.identity import CertificateAuthority, Credential, Role, TrustStore
from reticent.identity.keys import ApiKeys
from reticent.identity.principal import ASKING_ROLES
from reticent.inference.remote import METHODS
from reticent.release.aliases import aliases_in
from reticent.release.run_folder import RunFolder, runs_in
from reticent.rpc.server import serving
from reticent.serving import AccessControl, LimitedInferenceServicer, serving_https
from reticent.serving.model_backend import ModelBackend
from reticent.serving.registry import ModelRegistry
from reticent.settings.loader import load_settings
from reticent.settings.service import ModelServing, ServiceConfig, check_address
from reticent.storage.files import private_folder, write_atomic
from reticent.tasks import TASKS
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server

_HTTPS = "127.0.0.1:7461"


def read_settings(
    config: Path | None, https: str | None, listen: str, allow_unenforced: bool
) -> ModelServing:
    settings = load_settings(config, ModelServing) if config else ModelServing()
    https = https or settings.https or _HTTPS
    for flag, address in (("--https", https), ("--listen", listen)):
        try:
            check_address(address)
        except ValueError as error:
            raise InputError(f"{flag}: {error}") from None
    allow_unenforced |= settings.allow_unenforced
    return settings.model_copy(update={"https": https, "allow_unenforced": allow_unenforced})


@contextmanager
def serving_releases(
    place: Path,
    trust: TrustStore | None,
    pki: Path,
    state: Path,
    settings: ModelServing,
    listen: str,
    base: Path | None,
) -> Iterator[list[str]]:
    """Serves one run, or a folder of runs with its aliases, while the block lasts. Gives their names."""
    run, credential = RunFolder.resolve(place), Credential(pki, Role.SILO)
    if run.has_evidence:
        registry = ModelRegistry(lambda: [run.path], trust, settings, base)
        first = registry.check(run.path)
    else:

        def aliases() -> dict[str, Path]:
            return aliases_in(place / "runs") | aliases_in(place)

        registry = ModelRegistry(partial(runs_in, place), trust, settings, base, aliases)
        if not (names := registry.names()):
            raise InputError(f"{place} holds no model that may be served; `reticent model list` says why")
        first = registry.find(names[0])
    with registry.using(first) if TASKS[first.task].gives_label else registry.generating(first):
        pass
    access, backend = AccessControl(settings, credential), ModelBackend(registry, settings.readers)
    config = ServiceConfig(pki=pki, state=state, listen=listen)
    rules = dict.fromkeys(METHODS, access.rule(*ASKING_ROLES))
    register = partial(add_InferenceServiceServicer_to_server, LimitedInferenceServicer(access, backend.find))
    with (
        registry.running(),
        serving(config, credential, rules, register) as calls,
        serving_https(access, backend, calls),
    ):
        yield registry.names()


def local_identity(folder: Path) -> Path:
    """A root of the user's own, good for this machine alone, with one reader."""
    with FileLock(private_folder(folder) / "lock"):
        authority = (
            CertificateAuthority(folder)
            if (folder / "root.key").exists()
            else CertificateAuthority.create(folder, "local")
        )
        authority.issue(Role.SILO)
        authority.issue(Role.READER)
        keys, path = ApiKeys(folder), folder / "api-key"
        with suppress(FileNotFoundError, AuthenticationError):
            keys.identify(path.read_text().strip(), authority.institution)
            return folder
        write_atomic(path, f"{keys.issue(Role.READER)[0]}\n".encode())
    return folder
