"""The TARGET of `reticent index`: a folder, or a retriever's address. Some flags suit only one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from reticent.errors import InputError
from reticent.identity import Credential, Principal, Role
from reticent.identity.pem import read_certificate
from reticent.release.run_folder import RunFolder, own_pki
from reticent.settings.retrieval import DEFAULT_READER
from reticent.site.local_policy import default_state

if TYPE_CHECKING:
    from reticent.retrieval import Index, answering
    from reticent.retrieval.remote import RemoteIndex

_FOLDER, _SERVICE = "For a folder", "For a retriever's address"


def _option(flag: str, metavar: str | None, description: str, panel: str = _FOLDER) -> object:
    return typer.Option(flag, metavar=metavar, help=description, rich_help_panel=panel, show_default=False)


Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="An index's folder, or a retriever's HOST:PORT.")
]
Groups = Annotated[str | None, _option("--groups", "GROUP,...", "Read as a member of these groups.")]
State = Annotated[Path | None, _option("--state", "DIR", "Where the erasure and access logs are kept.")]
Method = Annotated[
    Literal["exact", "compressed", "bm25"] | None,
    _option(
        "--method", None, "How to search. A new index keeps it as its default, which is otherwise exact."
    ),
]
Encoder = Annotated[
    str | None, _option("--encoder", "MODEL", "A new index's encoder, or where its own is now.")
]
QueryEncoder = Annotated[str | None, _option("--query-encoder", "MODEL", "If queries have their own model.")]
Pooling = Annotated[
    Literal["mean", "cls"] | None, _option("--pooling", None, "If the encoder's files do not say; else mean.")
]
QueryPrefix = Annotated[str | None, _option("--query-prefix", "TEXT", "Such as 'query: ' for E5.")]
PassagePrefix = Annotated[str | None, _option("--passage-prefix", "TEXT", "Such as 'passage: ' for E5.")]
Reader = Annotated[str | None, _option("--reader", "MODEL", "A T5, a causal model, or a run's folder.")]
Pki = Annotated[Path | None, _option("--pki", "DIR", "Default: $RETICENT_PKI, or ./pki.", _SERVICE)]
Certificate = Annotated[
    Path | None, _option("--credential", "FILE", "Default: reader.pem, or curator.pem, there.", _SERVICE)
]

_ENCODER_FLAGS = ("encoder", "query_encoder", "pooling", "query_prefix", "passage_prefix")
_FOLDER_FLAGS = ("state", "method", "reader", "allow_unenforced", "recorded_roots", *_ENCODER_FLAGS)


def connect(context: typer.Context, role: Literal["reader", "curator"]) -> "RemoteIndex":
    from reticent.retrieval.remote import RemoteIndex

    flags = context.params
    if flags.get("groups") is not None:
        raise InputError("a service takes groups only from the caller's certificate; leave out --groups")
    _refuse(flags, _FOLDER_FLAGS, "a folder; a service takes it from its config")
    pki = own_pki(flags["pki"]) or Path("pki")
    path = Path(flags["credential"] or pki / f"{role}.pem")
    held = Principal.claimed_by(read_certificate(path)).role if flags["credential"] else Role(role)
    return RemoteIndex(flags["target"], Credential(pki, held, path))


def open_index(context: typer.Context, *, create: bool = False, every_copy: bool = False) -> "Index":
    from reticent.retrieval import Index
    from reticent.retrieval.index import check_vacant
    from reticent.retrieval.store.database import is_index

    flags = context.params
    unused = ("credential",) if flags.get("reader") else ("credential", "pki")
    _refuse(flags, unused, "a retriever's address, and TARGET is not HOST:PORT")
    folder, method = Path(flags["target"]).expanduser(), flags.get("method")
    state = Path(flags["state"]) if flags["state"] else None
    index = None
    if is_index(folder) or not create:
        index = Index(
            folder, state=state, method=method, every_copy=every_copy, new_log=bool(flags.get("new_log"))
        )
    else:
        check_vacant(folder)
    encoder = None
    if any(flags.get(flag) is not None for flag in _ENCODER_FLAGS):
        from reticent.retrieval.encoder import DualEncoder

        encoder = DualEncoder(
            flags.get("encoder"),
            query_name=flags.get("query_encoder"),
            pooling=flags.get("pooling"),
            query_prefix=flags.get("query_prefix"),
            passage_prefix=flags.get("passage_prefix"),
            like=index.binding if index else None,
        )
    if index is None:
        return Index.create(folder, state or default_state(), method or "exact", encoder)
    if encoder:
        index.use(encoder)
    return index


def open_reader(context: typer.Context, index: "Index") -> "answering.Reader":
    """A run's verdicts are checked as `reticent generate` checks them."""
    from reticent.release.loading import open_for_user
    from reticent.retrieval.reader import opening

    flags, trust = context.params, None
    name, allowed = flags["reader"] or DEFAULT_READER, flags["allow_unenforced"]
    if RunFolder.resolve(name).has_evidence:
        trust = open_for_user(name, flags["pki"], flags["recorded_roots"], allowed).trust
    return opening.open_reader(name, index, trust=trust, allow_unenforced=allowed)


def _refuse(flags: dict[str, Any], names: tuple[str, ...], purpose: str) -> None:
    for name in names:
        if flags.get(name) not in (None, False):
            raise InputError(f"--{name.replace('_', '-')} is for {purpose}")
