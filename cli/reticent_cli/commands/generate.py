"""`reticent generate`: one answer from a released model, embedded or served."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reticent.errors import InputError
from reticent.identity import Credential, Principal, Role
from reticent.release.run_folder import own_pki
from reticent.site.local_policy import default_state
from reticent_cli.flags import release as flag
from reticent_cli.terminal import AsJson, plain

if TYPE_CHECKING:
    from reticent.inference import Inference

app = typer.Typer()

ServiceKind = Literal["silo", "retriever", "expert"]

_SERVED = "For a service"


def _served(
    address: str,
    service: ServiceKind,
    model: str,
    pki: Path | None,
    pem: Path | None,
    institution: str | None,
) -> "Inference":
    from reticent.inference.remote import RemoteInference
    from reticent.rpc.client import RpcClient
    from reticent.v1.inference_pb2_grpc import InferenceServiceStub

    folder = own_pki(pki) or default_state() / "serving"
    if not folder.exists():
        raise InputError("a service answers only a reader; name the institution's pki folder with --pki")
    reader = Credential(folder, Role.READER, pem)
    peer = Principal(institution or reader.principal.institution, Role(service))
    return RemoteInference(RpcClient(address, peer, reader, InferenceServiceStub), model)


@app.command()
def generate(
    target: Annotated[str, typer.Argument(help="A released run's folder, or a service's gRPC HOST:PORT.")],
    prompt: str,
    max_tokens: Annotated[int, typer.Option(min=1, max=2**31, help="The most tokens to make.")] = 128,
    temperature: Annotated[float, typer.Option(help="Above 0, tokens are sampled.")] = 0.0,
    top_p: Annotated[float, typer.Option(help="Sample among this much of the probability.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Fixes the sample.")] = None,
    as_json: AsJson = False,
    pki: flag.Pki = None,
    recorded_roots: flag.RecordedRoots = False,
    allow_unenforced: flag.AllowUnenforced = False,
    base_model: flag.BaseModelFolder = None,
    service: Annotated[ServiceKind, typer.Option(rich_help_panel=_SERVED)] = "silo",
    model: Annotated[str, typer.Option(help="Where it serves several.", rich_help_panel=_SERVED)] = "",
    credential: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Not pki/reader.pem.", rich_help_panel=_SERVED)
    ] = None,
    institution: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who runs it, if not yours.", rich_help_panel=_SERVED)
    ] = None,
) -> None:
    """Continue a prompt, answer it or label it, as the model's task was."""
    from reticent.inference import Decoding, stream

    decoding = Decoding(temperature, top_p, seed)
    if flag.is_address(target):
        if recorded_roots or allow_unenforced or base_model:
            raise InputError("a service checks its own models; leave out the flags that are for a folder")
        made = stream(
            _served(target, service, model, pki, credential, institution), prompt, max_tokens, decoding
        )
    else:
        from reticent.api import open_release

        if model or credential or institution or service != "silo":
            raise InputError(f"{target} is not an address; leave out the flags that are for a service")
        made = open_release(
            target,
            pki=pki,
            recorded_roots=recorded_roots,
            allow_unenforced=allow_unenforced,
            base_model=base_model,
        ).stream(prompt, max_tokens, decoding=decoding)
    pieces = []
    for piece in made:
        pieces.append(piece)
        if not as_json:
            print(plain(piece.text), end="", flush=True)
    text = "".join(piece.text for piece in pieces)
    print(json.dumps({"text": text, "finish_reason": pieces[-1].finish}) if as_json else "")
