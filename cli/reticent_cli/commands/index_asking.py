"""`reticent index search` and `reticent index ask`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.settings.retrieval import DEFAULT_READ, MAX_READ
from reticent_cli.flags import index as place
from reticent_cli.flags import release
from reticent_cli.terminal import AsJson, bars, plain

if TYPE_CHECKING:
    from reticent.retrieval.documents import Answer, Hit

app = typer.Typer()

Queries = Annotated[Path | None, typer.Option("--queries", metavar="FILE", help="One a line.")]


@app.command()
def search(
    context: typer.Context,
    target: place.Target,
    query: Annotated[str | None, typer.Argument()] = None,
    queries: Queries = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="Passages for each query.")] = 5,
    subject: place.Subject = None,
    where: place.Where = None,
    as_json: AsJson = False,
    groups: place.Groups = None,
    method: place.Method = None,
    reranker: place.Reranker = None,
    encoder: place.Encoder = None,
    query_encoder: place.QueryEncoder = None,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
) -> None:
    """Find the best passages among those that the caller may read."""
    asked, only = _asked(query, queries, "QUERY"), place.filter_of(subject, where)
    if release.is_address(target):
        found = place.connect(context, "reader").search(asked, k, only=only)
    else:
        found = place.open_index(context).search(asked, [groups or ""], k, only=only)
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
    subject: place.Subject = None,
    where: place.Where = None,
    as_json: AsJson = False,
    groups: place.Groups = None,
    reader: place.Reader = None,
    reader_endpoint: place.Endpoint = None,
    checker: place.Checker = None,
    margin: place.Margin = None,
    no_abstain: place.NoAbstain = False,
    allow_unenforced: release.AllowUnenforced = False,
    recorded_roots: release.RecordedRoots = False,
    method: place.Method = None,
    reranker: place.Reranker = None,
    encoder: place.Encoder = None,
    query_encoder: place.QueryEncoder = None,
    state: place.State = None,
    pki: place.Pki = None,
    credential: place.Certificate = None,
) -> None:
    """Answer from the passages that the caller may read and cite them, or say that none answers."""
    asked, only = _asked(question, queries, "QUESTION"), place.filter_of(subject, where)
    if release.is_address(target):
        answers = place.connect(context, "reader").ask(asked, k, only=only)
    else:
        from reticent.retrieval.limits import check_k

        check_k(k := DEFAULT_READ if k is None else k, 0, MAX_READ)
        answerer, answers = place.open_answerer(context, place.open_index(context)), []
        answerer = replace(answerer, groups=[groups or ""], k=k, only=only)
        with bars() as shown:
            for done, one in enumerate(asked):
                shown.show("index", "answering", done, len(asked))
                answers += answerer.ask([one])
    _print([(one, answer, answer.passages) for one, answer in zip(asked, answers, strict=True)], as_json)


def _asked(one: str | None, file: Path | None, name: str) -> list[str]:
    from reticent.retrieval.limits import check_queries
    from reticent.retrieval.reading import read_queries

    if (one is None) == (file is None):
        raise InputError(f"give either a {name} or --queries FILE")
    asked = read_queries(file) if file else [one or ""]
    check_queries(asked)
    return asked


def _print(results: "list[tuple[str, Answer | None, list[Hit]]]", as_json: bool) -> None:
    if as_json:
        print(json.dumps({"results": [_entry(*result) for result in results]}))
        return
    for query, answer, hits in results:
        lines = [f"> {query}"] * (len(results) > 1) + ([answer.text] if answer else [])
        if answer and answer.found is not None:
            lines += map(_line, answer.citations)
        else:
            lines += [*map(_line, hits)] or ["  (no passage)"]
        print(plain("\n".join(lines)))


def _entry(query: str, answer: "Answer | None", hits: "list[Hit]") -> dict[str, object]:
    entry: dict[str, object] = {"query": query}
    if answer:
        entry |= {"answer": answer.text, "found": answer.found, "citations": [*map(asdict, answer.citations)]}
    return entry | {"passages": [*map(asdict, hits)]}


def _line(hit: "Hit") -> str:
    page = f", page {hit.page}" if hit.page else ""
    return f"  {hit.score:.3f}  {hit.id}, part {hit.part}{page}: {' '.join(hit.text.split())}"
