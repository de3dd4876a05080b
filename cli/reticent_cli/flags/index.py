"""The TARGET of `reticent index`: a folder, or a retriever's address. Some flags suit only one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from reticent.errors import InputError
from reticent.identity import Credential, Principal, Role
from reticent.identity.pem import read_certificate
from reticent.normalization import fold
from reticent.release.run_folder import RunFolder, own_pki
from reticent.settings.retrieval import (
    DEFAULT_LANGUAGE,
    DEFAULT_METHOD,
    DEFAULT_READER,
    PASSAGE_TOKENS,
    ReaderEndpoint,
    SearchMethod,
)
from reticent.site.local_policy import default_state

if TYPE_CHECKING:
    from reticent.retrieval import Filter, Index
    from reticent.retrieval.answering import Answerer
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
    SearchMethod | None,
    _option(
        "--method", None, "How to search. A new index keeps it as its default, which is otherwise hybrid."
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
Reranker = Annotated[
    str | None, _option("--reranker", "MODEL", "A cross-encoder for hybrid, or none. A new index keeps it.")
]
Language = Annotated[str | None, _option("--language", "NAME", "Of a new index's stemmer: english, or none.")]
PassageTokens = Annotated[int | None, _option("--passage-tokens", "N", "The size of a new index's passages.")]
Reader = Annotated[str | None, _option("--reader", "MODEL", "A T5, a causal model, or a run's folder.")]
Endpoint = Annotated[
    Path | None, _option("--reader-endpoint", "FILE", "In YAML: the site's own server, as the reader.")
]
Checker = Annotated[
    str | None, _option("--checker", "MODEL", "It judges whether a passage answers; or none.")
]
Margin = Annotated[float | None, _option("--margin", "X", "Above 0, more answers are held back.")]
NoAbstain = Annotated[bool, _option("--no-abstain", None, "Give the reader's answer, supported or not.")]
Subject = Annotated[
    list[str] | None, typer.Option("--subject", metavar="ID", help="Only that person's documents.")
]
Where = Annotated[
    list[str] | None, typer.Option("--where", metavar="KEY=VALUE", help="Only documents with this metadata.")
]
Pki = Annotated[Path | None, _option("--pki", "DIR", "Default: $RETICENT_PKI, or ./pki.", _SERVICE)]
Certificate = Annotated[
    Path | None, _option("--credential", "FILE", "Default: reader.pem, or curator.pem, there.", _SERVICE)
]

_ENCODER_FLAGS = ("encoder", "query_encoder", "pooling", "query_prefix", "passage_prefix")
_READER_FLAGS = (
    "reader",
    "reader_endpoint",
    "checker",
    "margin",
    "no_abstain",
    "allow_unenforced",
    "recorded_roots",
)
_FOLDER_FLAGS = ("state", "method", "reranker", "language", "passage_tokens", *_READER_FLAGS, *_ENCODER_FLAGS)


def filter_of(subject: list[str] | None, where: list[str] | None) -> "Filter":
    """A flag that is given twice is refused, since one of its values would be dropped in silence."""
    from reticent.retrieval import Filter

    pairs = [pair.partition("=") for pair in where or ()]
    if not all(
        fold(key) and fold(value) and key[-1] not in "!<>" and value[0] != "=" for key, _, value in pairs
    ):
        raise InputError("write --where as KEY=VALUE, such as type=pdf; only equal values can be asked for")
    if len(subject or ()) > 1 or len({fold(key) for key, _, _ in pairs}) < len(pairs):
        raise InputError("give one --subject, and one value for each key of --where")
    return Filter(subject[0] if subject else None, {key: value for key, _, value in pairs})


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
    reranker, language, tokens = map(flags.get, ("reranker", "language", "passage_tokens"))
    index = None
    if is_index(folder) or not create:
        index = Index(
            folder,
            state=state,
            method=method,
            every_copy=every_copy,
            new_log=bool(flags.get("new_log")),
            reranker=reranker,
        )
        index.check_design(language, tokens)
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
        return Index.create(
            folder,
            state or default_state(),
            method or DEFAULT_METHOD,
            encoder,
            reranker=reranker,
            language=language or DEFAULT_LANGUAGE,
            passage_tokens=PASSAGE_TOKENS if tokens is None else tokens,
        )
    if encoder:
        index.use(encoder)
    return index


def open_answerer(context: typer.Context, index: "Index") -> "Answerer":
    """A run's verdicts are checked as `reticent generate` checks them."""
    from reticent.release.loading import open_for_user
    from reticent.retrieval.answering import Answerer
    from reticent.retrieval.reader.opening import open_reader
    from reticent.retrieval.support.check import open_support_check
    from reticent.settings.loader import load_settings

    flags, trust = context.params, None
    name, allowed = flags["reader"] or DEFAULT_READER, flags["allow_unenforced"]
    if flags["reader_endpoint"]:
        _refuse(flags, ("reader",), "a model that runs here; leave it out, or --reader-endpoint")
        name = load_settings(Path(flags["reader_endpoint"]), ReaderEndpoint)
    elif RunFolder.resolve(name).has_evidence:
        trust = open_for_user(name, flags["pki"], flags["recorded_roots"], allowed).trust
    reader = open_reader(name, index, trust=trust, allow_unenforced=allowed)
    checked = not flags["no_abstain"] and flags["k"] != 0
    return Answerer(
        index,
        reader,
        support=open_support_check(flags["checker"], index, flags["margin"] or 0.0) if checked else None,
    )


def _refuse(flags: dict[str, Any], names: tuple[str, ...], purpose: str) -> None:
    for name in names:
        if flags.get(name) not in (None, False):
            raise InputError(f"--{name.replace('_', '-')} is for {purpose}")
