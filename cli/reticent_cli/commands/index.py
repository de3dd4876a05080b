"""`reticent index`: passages that are read only by those allowed, and erased on request."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reticent.errors import InputError, UnavailableError, consequence
from reticent.identity import TrustStore
from reticent.settings.retrieval import DEFAULT_READ, MAX_READ
from reticent.site.local_policy import dataset_from, default_state
from reticent_cli.flags import files as flag
from reticent_cli.flags import index as place
from reticent_cli.flags import release
from reticent_cli.terminal import AsJson, bars, plain, say

if TYPE_CHECKING:
    from reticent.retrieval import Hit

app = typer.Typer(no_args_is_help=True)
log = logging.getLogger(__name__)

Queries = Annotated[Path | None, typer.Option("--queries", metavar="FILE", help="One a line.")]
Folder = Annotated[str, typer.Argument(metavar="FOLDER")]


@app.command()
@flag.reading("text", "id", "subject")
def add(
    context: typer.Context,
    flags: flag.Flags,
    target: place.Target,
    file: Annotated[Path, typer.Argument(help="A table with id and text, or a folder of text files.")],
    readers: Annotated[
        str | None, typer.Option(metavar="GROUP,...", help="For rows that name none; `public` is everyone.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="COLUMN", help="The title's column.")] = None,
    readers_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="The readers' column.")] = None,
    as_json: AsJson = False,
    method: place.Method = None,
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
    from reticent.retrieval import read_documents

    dataset = dataset_from(file, **flags)
    documents = read_documents(dataset, [readers or ""], title=title, readers_column=readers_column)
    index = (
        place.connect(context, "curator")
        if release.is_address(target)
        else place.open_index(context, create=True)
    )
    stored = 0

    def note(done: int) -> None:
        nonlocal stored
        stored = done
        shown.show("index", "adding", done, len(documents))

    try:
        with bars() as shown:
            added = index.add(documents, done=note)
    except (KeyboardInterrupt, UnavailableError):
        say(
            f"The first {stored:,} of {len(documents):,} document(s) were added, and the batch under way may "
            "have been. Run it again to add the rest."
        )
        raise
    if added.left_out:
        log.warning("left out %d document(s) of people who were erased for good", added.left_out)
    summary = f"Added {added.documents:,} document(s), as {added.passages:,} passage(s)."
    counts = {key: count for key, count in asdict(added).items() if count or key != "left_out"}
    print(json.dumps(counts) if as_json else summary)


@app.command()
def search(
    context: typer.Context,
    target: place.Target,
    query: Annotated[str | None, typer.Argument()] = None,
    queries: Queries = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="Passages for each query.")] = 5,
    as_json: AsJson = False,
    groups: place.Groups = None,
    method: place.Method = None,
    encoder: place.Encoder = None,
    query_encoder: place.QueryEncoder = None,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
) -> None:
    """Find the best passages among those that the caller may read."""
    asked = _asked(query, queries, "QUERY")
    if release.is_address(target):
        found = place.connect(context, "reader").search(asked, k)
    else:
        found = place.open_index(context).search(asked, [groups or ""], k)
    _print([(one, None, hits) for one, hits in zip(asked, found, strict=True)], as_json)


@app.command()
def ask(
    context: typer.Context,
    target: place.Target,
    question: Annotated[str | None, typer.Argument()] = None,
    queries: Queries = None,
    k: Annotated[
        int | None, typer.Option("-k", metavar="N", help="Passages to read: 3, or 0 for none.")
    ] = None,
    as_json: AsJson = False,
    groups: place.Groups = None,
    reader: place.Reader = None,
    allow_unenforced: release.AllowUnenforced = False,
    recorded_roots: release.RecordedRoots = False,
    method: place.Method = None,
    encoder: place.Encoder = None,
    query_encoder: place.QueryEncoder = None,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
) -> None:
    """Answer from the passages that the caller may read, and name them."""
    asked = _asked(question, queries, "QUESTION")
    if release.is_address(target):
        answers = place.connect(context, "reader").ask(asked, k)
    else:
        from reticent.retrieval.limits import check_k

        check_k(k := DEFAULT_READ if k is None else k, 0, MAX_READ)
        index = place.open_index(context)
        from reticent.retrieval.answering import Answerer

        answerer, answers = Answerer(index, place.open_reader(context, index), [groups or ""], k), []
        with bars() as shown:
            for done, one in enumerate(asked):
                shown.show("index", "answering", done, len(asked))
                answers += answerer.ask([one])
    _print([(one, answer.text, answer.passages) for one, answer in zip(asked, answers, strict=True)], as_json)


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


def _asked(one: str | None, file: Path | None, name: str) -> list[str]:
    from reticent.retrieval.limits import check_queries
    from reticent.retrieval.reading import read_queries

    if (one is None) == (file is None):
        raise InputError(f"give either a {name} or --queries FILE")
    asked = read_queries(file) if file else [one or ""]
    check_queries(asked)
    return asked


def _print(results: "list[tuple[str, str | None, list[Hit]]]", as_json: bool) -> None:
    if as_json:
        entries = [
            {
                "query": query,
                **({} if answer is None else {"answer": answer}),
                "passages": [*map(asdict, hits)],
            }
            for query, answer, hits in results
        ]
        print(json.dumps({"results": entries}))
        return
    for query, answer, hits in results:
        lines = [f"> {query}"] * (len(results) > 1) + [answer or ""] * (answer is not None)
        for hit in hits:
            lines.append(f"  {hit.score:.3f}  {hit.id}, part {hit.part}: {' '.join(hit.text.split())}")
        print(plain("\n".join(lines if hits else [*lines, "  (no passage)"])))
