"""`reticent index`: passages that are read only by those allowed, and erased on request."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from reticent.errors import InputError, UnavailableError, consequence
from reticent.identity import TrustStore
from reticent.site.local_policy import dataset_from, default_state
from reticent_cli.commands import index_asking
from reticent_cli.flags import files as flag
from reticent_cli.flags import index as place
from reticent_cli.flags import release
from reticent_cli.terminal import AsJson, bars, plain, say

app = typer.Typer(no_args_is_help=True)
log = logging.getLogger(__name__)

Folder = Annotated[str, typer.Argument(metavar="FOLDER")]

_WARNINGS = {
    "left_out": "left out %d document(s) of people who were erased for good",
    "erased_before": (
        "%d document(s) are back after their id or subject was erased. To keep a person out, run "
        "`reticent index erase --subject ID --forever`"
    ),
    "new_source": (
        "%d document(s) replaced ones with the same id from another source. If both are wanted, give them "
        "ids of their own, or add the folder that holds both"
    ),
    "new_readers": "%d document(s) now have other readers than before",
}


@app.command("sync", help="Add documents, and erase those from the same source that it no longer has.")
@app.command()
@flag.reading("text", "id", "subject")
def add(
    context: typer.Context,
    flags: flag.Flags,
    target: place.Target,
    file: Annotated[Path, typer.Argument(help="A table with id and text, a folder, or one document.")],
    readers: Annotated[
        str | None, typer.Option(metavar="GROUP,...", help="For rows that name none; `public` is everyone.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="COLUMN", help="The title's column.")] = None,
    readers_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="The readers' column.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN,...", help="To keep with each document.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Names this import. Default: its full path.")
    ] = None,
    as_json: AsJson = False,
    method: place.Method = None,
    reranker: place.Reranker = None,
    language: place.Language = None,
    passage_tokens: place.PassageTokens = None,
    encoder: place.Encoder = None,
    query_encoder: place.QueryEncoder = None,
    pooling: place.Pooling = None,
    query_prefix: place.QueryPrefix = None,
    passage_prefix: place.PassagePrefix = None,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
) -> None:
    """Add documents, making the index if need be. Adding an id again replaces its text and its readers."""
    from reticent.retrieval import Document, read_documents

    dataset, syncing = dataset_from(file, **flags), context.command.name == "sync"
    if (
        syncing
        and not source
        and any((dataset.where, dataset.sheet, dataset.json_key, dataset.split, dataset.sql))
    ):
        raise InputError(
            "this reads a part of its source, and syncing would erase the documents of the other parts; name "
            "the part with --source, or give the whole's name to erase them"
        )
    documents = read_documents(
        dataset,
        [readers or ""],
        title=title,
        readers_column=readers_column,
        metadata=",".join(metadata or ()).split(","),
        source_name=source,
    )
    index = (
        place.connect(context, "curator")
        if release.is_address(target)
        else place.open_index(context, create=True)
    )
    stored, kept = 0, set(documents.skipped_ids)

    def noted(document: Document) -> Document:
        kept.add(document.id)
        return document

    def note(done: int) -> None:
        nonlocal stored
        stored = done
        shown.show("index", "adding", done, len(documents))

    try:
        with bars() as shown:
            added = index.add(map(noted, documents), done=note)
    except (KeyboardInterrupt, UnavailableError):
        say(
            f"The first {stored:,} of {len(documents):,} document(s) were added, and the batch under way may "
            "have been. Run it again to add the rest."
        )
        raise
    counts = {key: count for key, count in asdict(added).items() if count or key in ("documents", "passages")}
    for key, warning in _WARNINGS.items():
        if key in counts:
            log.warning(warning, counts[key])
    summary = f"Added {added.documents:,} document(s), as {added.passages:,} passage(s)."
    if added.replaced or added.unchanged:
        summary += (
            f" Of those, {added.replaced:,} replaced an older one, and {added.unchanged:,} had not changed."
        )
    if syncing:
        counts["removed"] = index.prune(documents.source, kept)
        summary += f" Erased {counts['removed']:,} that the source no longer has."
    print(json.dumps(counts) if as_json else summary)


@app.command("list")
def list_documents(
    context: typer.Context,
    target: place.Target,
    subject: place.Subject = None,
    where: place.Where = None,
    as_json: AsJson = False,
    groups: place.Groups = None,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
) -> None:
    """Show the documents, without their text. A service shows those that the curator may read."""
    only = place.filter_of(subject, where)
    if release.is_address(target):
        listed = place.connect(context, "curator").documents(only=only)
    else:
        listed = place.open_index(context).documents(None if groups is None else [groups], only=only)
    if as_json:
        print(json.dumps({"documents": [*map(asdict, listed)]}))
        return
    for one in listed:
        facts = {"readers": ", ".join(one.readers), "subject": "; ".join(one.subjects), "source": one.source}
        details = "".join(f"  {name}: {value}" for name, value in facts.items() if value)
        print(plain(" ".join(one.id.split()) + f"  {one.passages:,} passage(s){details}"))
    say(f"{len(listed):,} document(s).")


@app.command()
def erase(
    context: typer.Context,
    target: place.Target,
    id: Annotated[list[str] | None, typer.Option(metavar="ID", help="One document.")] = None,
    subject: Annotated[list[str] | None, typer.Option(metavar="SUBJECT", help="All of one person's.")] = None,
    as_json: AsJson = False,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
    forever: Annotated[bool, typer.Option("--forever", help="Later imports leave that person out.")] = False,
) -> None:
    """Erase from the disk, and print a signed receipt in JSON."""
    from reticent.retrieval.documents import subjects_in
    from reticent.retrieval.erasing import NOT_ERASED
    from reticent.retrieval.receipts import local_signer, sign_receipt

    by, name = _one_name(id, subject)
    if release.is_address(target):
        signed = place.connect(context, "curator").erase(by, name, forever=forever)
    else:
        with consequence(NOT_ERASED):
            index = place.open_index(context)
            signer = local_signer(index.state)
        signed = index.receipts(by, name).keep(sign_receipt(signer, index.erase(by, name, forever=forever)))
    if by == "subject" and len(subjects_in(name)) > 1:
        log.warning("that was taken as one subject; to erase several people, give each in a run of their own")
    if not signed.documents:
        log.warning("the index held no document with that %s; check its spelling and case", by)
    try:
        print(json.dumps(signed.model_dump(mode="json"), indent=2), flush=True)
    except OSError:
        say("It is erased, but the receipt could not be written. `reticent index receipt` prints it again.")
        raise


@app.command()
def receipt(
    context: typer.Context,
    target: Folder,
    id: Annotated[list[str] | None, typer.Option(metavar="ID", help="As it was given to `erase`.")] = None,
    subject: Annotated[list[str] | None, typer.Option(metavar="SUBJECT", help="Likewise.")] = None,
    state: place.State = None,
) -> None:
    """Print the receipt of the latest erasure of a document or a person again."""
    kept = place.open_index(context).receipts(*_one_name(id, subject)).latest()
    print(json.dumps(kept.model_dump(mode="json"), indent=2))


@app.command()
def reapply(
    context: typer.Context,
    target: Folder,
    state: place.State = None,
    new_log: Annotated[
        bool, typer.Option("--new-log", help="Go on without an erasure log that is lost.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Apply every logged erasure to a backup that was restored at another path."""
    count = place.open_index(context, every_copy=True).reapplied
    print(json.dumps({"erasures": count}) if as_json else f"Applied {count:,} erasure(s).")


@app.command("log")
def access_log(
    context: typer.Context,
    target: Folder,
    id: Annotated[str | None, typer.Option(metavar="ID", help="Only what touched this document.")] = None,
    state: place.State = None,
    as_json: AsJson = False,
) -> None:
    """Show who added, read and erased."""
    entries = place.open_index(context).accesses(id)
    if as_json:
        print(json.dumps({"entries": list(entries)}))
        return
    for entry in entries:
        member = f" ({', '.join(entry['groups'])})" if entry["groups"] else ""
        print(plain(f"{entry['time']}  {entry['who']}{member}  {entry['action']} {len(entry['documents'])}"))


@app.command()
def verify(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT.json")],
    pki: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Pins the signer's root. Default: that of your folders."),
    ] = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="As it was given for the index.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check the signature of an erasure's receipt."""
    from reticent.retrieval.receipts import Receipt, local_pki
    from reticent_cli.flags.receipts import read_receipt

    parsed = read_receipt(receipt, Receipt)
    signer = parsed.verify(TrustStore(pki or local_pki(state or default_state())))
    summary = (
        f"Signed by {signer}: {parsed.documents:,} document(s) erased at {parsed.time:%Y-%m-%d %H:%M} UTC."
    )
    print(json.dumps({"signer": signer.institution, "erasure": parsed.erasure}) if as_json else summary)


def _one_name(ids: list[str] | None, subjects: list[str] | None) -> tuple[Literal["id", "subject"], str]:
    """Were they plain options, all but the last of several would be dropped in silence."""
    if len(names := [*(ids or ()), *(subjects or ())]) != 1:
        raise InputError("give one --id or one --subject; each erasure has its own receipt")
    return "id" if ids else "subject", names[0]


app.add_typer(index_asking.app)
