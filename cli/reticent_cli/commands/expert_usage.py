"""`reticent expert`, once it is trained: attaching, asking, and the expert service's calls."""

import json
import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent.identity import Role
from reticent.release.run_folder import RunFolder, own_pki, runs_in
from reticent.settings.service import DEFAULT_ENCODER, DEFAULT_LLM, check_address
from reticent_cli.flags.release import (
    AllowUnenforced,
    Pki,
    RecordedRoots,
    Run,
    is_address,
)
from reticent_cli.terminal import WITHHELD, AsJson, bars, plain

if TYPE_CHECKING:
    from reticent.experts.answers import ExpertAnswer, Provenance
    from reticent.experts.remote import ExpertClient

app = typer.Typer()
log = logging.getLogger(__name__)

Address = Annotated[str, typer.Argument(metavar="ADDRESS", help="The expert service, as HOST:PORT.")]
Model = Annotated[str | None, typer.Option("--model", metavar="MODEL", help="The frozen LLM.")]
Encoder = Annotated[str | None, typer.Option("--encoder", metavar="MODEL", help="The small encoder.")]
Pem = Annotated[Path | None, typer.Option("--credential", metavar="FILE", help="A certificate kept apart.")]
Host = Annotated[
    str | None, typer.Option("--institution", metavar="NAME", help="Who runs the service, if not yours.")
]
Probability = Annotated[
    float | None,
    typer.Option("--threshold", metavar="P", help="Answer the positive label from this probability up."),
]
Positive = Annotated[
    str | None, typer.Option("--positive", metavar="LABEL", help="The label that --threshold is about.")
]


@app.command()
def attach(
    run: Run,
    model: Model = None,
    encoder: Encoder = None,
    layer: Annotated[int | None, typer.Option(help="The LLM's layer that the expert enters.")] = None,
    writer: Annotated[str | None, typer.Option(metavar="MODEL", help="An LLM that varies questions.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Of the encoder's training.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train the encoder and the decoder, from the schema alone."""
    from reticent.experts.released import open_expert

    schema = open_expert(run := RunFolder.resolve(run).path, allow_unenforced=True)[0].schema
    from reticent.experts import attachment
    from reticent.experts.llm import FrozenLlm
    from reticent.experts.word_embedder import WordEmbedder

    llm, embedder = FrozenLlm(_found(model or DEFAULT_LLM)), WordEmbedder(_found(encoder or DEFAULT_ENCODER))
    author = None if writer is None else FrozenLlm(writer)
    with bars() as shown:
        progress = partial(shown.show, schema.name)
        made = attachment.attach(
            schema, llm, embedder, layer=layer, writer=author, steps=steps, progress=progress
        )
    made.write(run / attachment.FOLDER, llm, embedder)
    if as_json:
        print(json.dumps({"expert": schema.name, "model": llm.identity.name, "layer": made.layer}))
    else:
        print(plain(f"Attached {schema.name} to {llm.identity.name}, at layer {made.layer}."))


@app.command()
def ask(
    target: Annotated[str, typer.Argument(help="An attached run, a folder of such runs, or HOST:PORT.")],
    question: Annotated[str | None, typer.Argument()] = None,
    queries: Annotated[Path | None, typer.Option(metavar="FILE", help="One question a line.")] = None,
    expert: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this one, and do not route.")
    ] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, help="Of the LLM's own answer.")] = 64,
    after: Annotated[
        list[str] | None, typer.Option(metavar="QUESTION", help="An earlier question to follow up on.")
    ] = None,
    threshold: Probability = None,
    positive: Positive = None,
    as_json: AsJson = False,
    allow_unenforced: AllowUnenforced = False,
    model: Model = None,
    encoder: Encoder = None,
    pki: Pki = None,
    recorded_roots: RecordedRoots = False,
    credential: Pem = None,
    institution: Host = None,
) -> None:
    """Ask in plain language. The right expert answers through the LLM, or else the LLM does alone."""
    from reticent.release.loading import open_for_user
    from reticent.retrieval.reading import read_queries
    from reticent.tables.prediction import Threshold

    rule = Threshold.given(threshold, positive)
    if (question is None) == (queries is None):
        raise InputError("give either a question, or --queries FILE")
    questions = read_queries(queries) if queries else [question or ""]
    if not all(map(str.strip, questions)):
        raise InputError("the question is empty; give one")
    if is_address(target):
        if model or encoder or allow_unenforced or recorded_roots:
            raise InputError("a service checks its own experts; leave out the flags that are for a folder")
        answer = _service(target, "reader", pki, credential, institution).ask
    else:
        if credential or institution:
            raise InputError(f"{target} is not an address; leave out the flags that are for a service")
        releases = [
            open_for_user(run, pki, recorded_roots, allow_unenforced) for run in runs_in(Path(target))
        ]
        if not releases:
            raise InputError(
                f"{target} holds no expert; name the folder of `reticent expert train`, or one of such"
            )
        from reticent.experts.router import open_router

        answer = open_router(releases, model=model, encoder=encoder).ask
    results = []
    for text in questions:
        found = answer(
            text, expert=expert, max_new_tokens=max_new_tokens, history=after or (), threshold=rule
        )
        results.append({"query": text, **found.details(), "text": found.text})
        if not as_json:
            print(plain((f"> {text}\n" if queries else "") + _explained(found)), flush=True)
    if as_json:
        print(json.dumps({"results": results}, indent=2))


@app.command()
def publish(
    run: Run,
    address: Address,
    allow_unenforced: AllowUnenforced = False,
    as_json: AsJson = False,
    pki: Pki = None,
    credential: Pem = None,
    institution: Host = None,
) -> None:
    """Send the weights, the schema and ε to an expert service, as the silo."""
    from reticent.experts.released import open_to_publish

    service = _service(address, "silo", pki, credential, institution)
    _, provenance = open_to_publish(
        run := RunFolder.resolve(run).path, service.trust, allow_unenforced=allow_unenforced
    )
    if provenance.epsilon is None:
        log.warning("this expert was trained without differential privacy, and the service gets its weights")
    if len(provenance.contributors) > 1:
        log.warning(
            "the service gets the weights that encryption kept from the aggregator; if one host runs both, "
            "agree on this with the other contributors"
        )
    with bars() as shown:
        served = service.publish(run, partial(shown.show, provenance.name))
    print(json.dumps(asdict(served)) if as_json else plain(f"Published {_described(served)}"))


@app.command("list")
def list_experts(
    address: Address,
    as_json: AsJson = False,
    pki: Pki = None,
    credential: Pem = None,
    institution: Host = None,
) -> None:
    """List the experts that a service answers with."""
    experts = _service(address, "reader", pki, credential, institution).experts()
    if as_json:
        print(json.dumps({"experts": [asdict(one) for one in experts]}))
    else:
        print(plain("\n".join(map(_described, experts))) or "No experts.")


@app.command()
def withdraw(
    name: str, address: Address, pki: Pki = None, credential: Pem = None, institution: Host = None
) -> None:
    """Have a service stop answering with an expert, and delete it."""
    folder = own_pki(pki)
    hosting = folder and not credential and not (folder / "silo.pem").exists()
    _service(address, "expert" if hosting else "silo", pki, credential, institution).withdraw(name)
    print(plain(f"Withdrew {name}."))


@app.command()
def check(
    run: Run,
    address: Address,
    as_json: AsJson = False,
    pki: Pki = None,
    credential: Pem = None,
    institution: Host = None,
) -> None:
    """As the auditor, check with synthetic rows that a service answers with this expert."""
    from reticent.experts.check import QUESTIONS, ROWS, check_expert
    from reticent.experts.released import open_expert

    expert, provenance = open_expert(run, allow_unenforced=True)
    found = check_expert(_service(address, "auditor", pki, credential, institution), expert, provenance)
    if as_json:
        print(json.dumps({"passed": found.passed, **asdict(found)}))
    elif not found.same_terms:
        print("Not this expert: the service reports another digest, or other privacy terms.")
    else:
        print(
            f"{'This' if found.passed else 'Not this'} expert: {found.rows_that_differ} of {ROWS} rows and "
            f"{found.answers_that_differ} of {QUESTIONS} answers differ."
        )
    if not found.passed:
        raise typer.Exit(WITHHELD)


def _service(
    address: str, role: str, pki: Path | None, pem: Path | None, institution: str | None
) -> "ExpertClient":
    from reticent.api.client import own_credential
    from reticent.experts.remote import ExpertClient

    try:
        check_address(address)
    except ValueError as error:
        raise InputError(f"{address} is not an address; {error}") from None
    credential = own_credential(Role(role), pki, pem)
    return ExpertClient(address, institution or credential.principal.institution, credential)


def _found(model: str) -> str:
    """A folder is remembered by its whole path, since the question may come from elsewhere."""
    return str(Path(model).absolute()) if Path(model).is_dir() else model


def _described(expert: "Provenance") -> str:
    terms = "no differential privacy"
    if expert.epsilon is not None:
        terms = f"ε = {expert.epsilon:g}, δ = {expert.delta:g}, for a {expert.unit or 'record'}"
    waiver = ", audit waived" if expert.unenforced else ""
    return f"{expert.name} ({terms}{waiver}), from {', '.join(expert.contributors)}"


def _explained(answer: "ExpertAnswer") -> str:
    from reticent.experts.reading.result import shown
    from reticent.tables.prediction import likeliest, weighed

    if answer.expert is None:
        return f"No expert answers this question.\n  The LLM's own reply may be wrong: {answer.text.strip()}"
    details = answer.details()
    read = (
        f"{name} = {shown(value)}" + (f' ("{answer.sources[name]}")' if name in answer.sources else "")
        for name, value in details["features"].items()
    )
    lines = [
        ("about", answer.predicts),
        *(("doubt", doubt) for doubt in answer.doubts),
        ("chances", likeliest(answer.probabilities)),
        ("weighed", weighed(answer.influences)),
        ("expert", _described(answer.expert)),
        ("read", ", ".join(read) or "nothing"),
        ("missing", ", ".join(details["missing"]) or "nothing"),
    ]
    headline = "No prediction was made." if answer.label is None else answer.label
    return "\n".join([headline, *(f"  {key + ':':<9}{text}" for key, text in lines if text)])
