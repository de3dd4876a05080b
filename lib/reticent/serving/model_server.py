"""`reticent model serve`: a silo's serving, for one run and with no consortium."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from reticent.errors import AuthenticationError, InputError
from reticent.identity import Authority, Credential, Role, Trust
from reticent.identity.caller import ASKING_ROLES
from reticent.identity.keys import ApiKeys
from reticent.inference.remote import METHODS
from reticent.rpc.server import serving
from reticent.serving import Access, ServedInference, serving_https
from reticent.serving.model_backend import ModelBackend
from reticent.serving.registry import ModelRegistry
from reticent.settings.loader import load_settings
from reticent.settings.service import ServiceConfig
from reticent.settings.serving import ModelServing, check_address
from reticent.site.local_policy import default_state
from reticent.storage.files import private_folder, write_whole
from reticent.v1.inference_pb2_grpc import add_InferenceServiceServicer_to_server
from reticent_cli.terminal import say

_HTTPS = "127.0.0.1:7461"


def local_pki() -> Path:
    return default_state() / "serving"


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


def serve_run(
    run: Path,
    trust: Trust | None,
    pki: Path | None,
    settings: ModelServing,
    listen: str,
    base: Path | None,
    stop: Callable[[], threading.Event],
) -> None:
    """`stop` is asked for once the model is loaded, so that Ctrl-C interrupts the loading."""
    credential = Credential(pki or _local_identity(), Role.SILO)
    access, registry = Access(settings, credential), ModelRegistry(lambda: [run], trust, settings, base)
    entry, readers = registry.check(run), ModelBackend(registry, settings.readers)
    config = ServiceConfig(pki=credential.folder, state=local_pki(), listen=listen)
    rules = dict.fromkeys(METHODS, access.rule(*ASKING_ROLES))
    register = partial(add_InferenceServiceServicer_to_server, ServedInference(access, readers.find))
    with registry.using(entry.release):
        stopped = stop()
    with serving(config, credential, rules, register) as calls, serving_https(access, readers, calls):
        keys = "from `reticent pki issue reader --api-key`" if pki else f"in {credential.folder / 'api-key'}"
        say(
            f"Serving the model {entry.name} at https://{settings.https}/v1, and over gRPC at {listen}.\n"
            f"Clients trust {settings.certificate or credential.folder / 'root.crt'}, and send a key {keys}."
        )
        stopped.wait()


def _local_identity() -> Path:
    """A root of the user's own, good for this machine alone, with one reader."""
    folder = private_folder(local_pki())
    with FileLock(folder / "lock"):
        authority = Authority(folder) if (folder / "root.key").exists() else Authority.create(folder, "local")
        authority.issue(Role.SILO)
        authority.issue(Role.READER)
        keys, path = ApiKeys(folder), folder / "api-key"
        with suppress(FileNotFoundError, AuthenticationError):
            keys.identify(path.read_text().strip(), authority.institution)
            return folder
        write_whole(path, f"{keys.issue(Role.READER)[0]}\n".encode())
    return folder
