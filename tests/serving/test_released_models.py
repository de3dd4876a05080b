"""No release without evidence: serving, export and `generate` refuse what the verdicts do not bear out."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import openai
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from members import Members, write_notes
from released_runs import Run, save_tuned
from reticent import api
from reticent.errors import InputError, NotFoundError, PolicyError, WithheldError
from reticent.identity import Caller, Role
from reticent.identity.pem import read_certificate
from reticent.identity.statements import FINDINGS, sign
from reticent.inference import Query
from reticent.models import open_model
from reticent.release.evidence import check_release
from reticent.release.loading import load_model, open_release
from reticent.retrieval import Index
from reticent.serving import CompletionQuery, registry
from reticent.serving.registry import ModelRegistry
from reticent.settings.service import ModelServing
from reticent.simulation.ports import free_addresses
from reticent.tasks.prompts import texts_prompt
from reticent.v1.statement_pb2 import Statement, Verdict
from reticent_cli.main import app
from serving_clients import openai_client
from task_records import METHODS
from tiny_models import make_tiny_model

PROMPT = "The patient was seen"
READER = Caller("a", Role.READER, "ada")


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def refuses(run, error, cause, *flags):
    """Each way to use the model."""
    out = run.folder.parent / "out"
    for use in (
        ["model", "serve", run.folder],
        ["model", "export", run.folder, "--out", out],
        ["model", "verify", run.folder],
        ["generate", run.folder, PROMPT],
    ):
        with pytest.raises(error, match=cause):
            cli(*use, "--pki", run.pki, *flags)
    assert not list(out.parent.glob("*out*"))


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny_folder):
    folder = tmp_path_factory.mktemp("tuned") / "model"
    return folder, save_tuned(folder, task="text", model=str(tiny_folder))


@pytest.fixture
def run(tmp_path, tuned):
    return Run(tmp_path, *tuned)


def alter_weights(run):
    (path,) = run.model.glob("*.safetensors")
    data = path.read_bytes()
    path.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])


def revoke_an_auditor(run):
    revocations = run.members.authorities["b"].revoke(read_certificate(run.members.pki("b") / "auditor.pem"))
    shutil.copy(revocations, run.pki / "trusted")


def sign_under_other_roots(run):
    run.members = Members(run.folder.parent / "others", ["a", "b", "c"])
    run.write()


FAULTS = {
    "withheld": (lambda run: run.write(b=run.verdict("b", "fail")), "verdict of b is fail"),
    "inconclusive": (lambda run: run.write(b=run.verdict("b", "inconclusive")), "b is inconclusive"),
    "altered weights": (alter_weights, "not the model that the verdicts are for"),
    "an added file": (lambda run: (run.model / "adapter_model.bin").touch(), "not the model"),
    "another digest": (lambda run: run.write(b=run.verdict("b", model_digest="sha256:0")), "verdict of b"),
    "a missing verdict": (lambda run: run.write(a=None), "no valid verdict of a"),
    "no verdicts": (lambda run: run.write(a=None, b=None, c=None), "there are no verdicts"),
    "no evidence": (lambda run: (run.folder / "verdicts.json").unlink(), "no verdicts.json"),
    "damaged evidence": (lambda run: run.write(a=b"\xff"), "damaged"),
    "a silo that left early": (lambda run: run.write(c=None), "no valid verdict of c"),
    "a silo that left early, written out by one": (
        lambda run: run.write(a=run.verdict("a", contributors=["a", "b"]), c=None),
        "no valid verdict of b",
    ),
    "a waiver beside a fail": (
        lambda run: run.write(a=run.verdict("a", "fail", waived=True), b=run.verdict("b", "fail")),
        "verdict of b is fail",
    ),
    "a revoked auditor": (revoke_an_auditor, "no valid verdict of b"),
    "other roots": (sign_under_other_roots, "not the one pinned here"),
    "an unpinned contributor": (lambda run: (run.pki / "trusted/c.crt").unlink(), "no root is pinned for c"),
    "a later fail, whatever follows": (
        lambda run: run.write(later=[run.verdict("a", "fail"), run.verdict("a")]),
        "withdrawn",
    ),
    "a later audit that cannot tell": (
        lambda run: run.write(later=[run.verdict("a", "inconclusive")]),
        "withdrawn",
    ),
    "a later verdict that cannot be read": (lambda run: run.write(later=[b""]), "may be a fail"),
    "a waiver that was taken back": (
        lambda run: run.write(a=run.verdict("a", "fail", waived=True), later=[run.verdict("a", "fail")]),
        "withdrawn",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_no_release_without_evidence(run, fault):
    spoil, cause = FAULTS[fault]
    readers = run.readers(allow_unenforced=True)
    assert readers.answer(READER, CompletionQuery("job", PROMPT, 2), lambda _: None).usage.completion_tokens
    spoil(run)
    refuses(run, WithheldError, cause, "--allow-unenforced")
    assert readers.models(READER) == []
    with pytest.raises(InputError, match="no such model"):
        readers.find(READER, "job")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json"])
def test_another_base_model_or_tokenizer_is_refused(run, tiny_folder, tmp_path, file):
    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    verified = json.loads(cli("model", "verify", run.folder, "--base-model", moved, "--json"))
    assert (verified["base_checked"], verified["roots"]) == (True, "recorded")
    with (moved / file).open("a") as changed:
        changed.write(" ")
    refuses(run, InputError, "not what was audited|not the base model", "--base-model", moved)


def test_an_unenforced_model_needs_the_flag_and_no_later_pass_lifts_that(run, tmp_path):
    run.write(b=run.verdict("b", "fail", waived=True), later=[run.verdict("b")])
    refuses(run, PolicyError, "--allow-unenforced")
    assert (run.readers().models(READER), run.readers(allow_unenforced=True).models(READER)) == ([], ["job"])
    assert [one["status"] for one in json.loads(cli("model", "list", tmp_path, "--json"))["models"]] == [
        "unenforced"
    ]
    cli("model", "export", run.folder, "--out", tmp_path / "out", "--allow-unenforced", "--no-merged")
    assert "did not pass" in (tmp_path / "out/README.md").read_text()
    with pytest.raises(PolicyError):
        cli("generate", tmp_path / "out", PROMPT)


def test_a_verdict_outlives_its_certificate_and_a_pass_ends_a_suspension(run):
    authority = run.members.authorities["b"]
    expired = run.members.credential("b", Role.AUDITOR)
    authority.issue(Role.AUDITOR, days=-0.01)
    said = Statement(job="job", verdict=Verdict(candidate=run.candidate, finding=FINDINGS["pass"]))
    verdict = sign(expired, said).SerializeToString()
    authority.issue(Role.AUDITOR)
    run.write(b=verdict, later=[run.verdict("a", "inconclusive"), run.verdict("a")])
    assert check_release(run.folder, run.members.credential("a").trust).decision == "released"


def test_only_the_listed_groups_may_ask(run):
    readers, member = (
        run.readers(readers=["Cardiology "]),
        Caller("a", Role.READER, "x", frozenset({"cardiology"})),
    )
    assert (readers.models(READER), readers.models(member)) == ([], ["job"])
    with pytest.raises(PolicyError):
        readers.find(READER, "job")


def test_an_export_is_the_tuned_model_for_stock_transformers(run, tiny_folder, tmp_path):
    out = tmp_path / "out"
    cli("model", "export", run.folder, "--out", out, "--pki", run.pki)
    tokens = AutoTokenizer.from_pretrained(out)(PROMPT, return_tensors="pt").input_ids
    base = AutoModelForCausalLM.from_pretrained(tiny_folder)
    with torch.no_grad():
        before, merged = base(tokens).logits, AutoModelForCausalLM.from_pretrained(out)(tokens).logits
        torch.testing.assert_close(
            merged, PeftModel.from_pretrained(base, run.model)(tokens).logits, atol=1e-3, rtol=0
        )
    assert (merged - before).abs().max() > 0.1
    card = (out / "README.md").read_text()
    assert run.candidate.model_digest in card and "| c | pass |" in card
    assert json.loads(cli("model", "verify", out, "--pki", run.pki, "--json"))["verdict"] == "released"
    assert cli("generate", out, PROMPT, "--pki", run.pki) == cli("generate", run.folder, PROMPT)
    with pytest.raises(InputError, match="not an empty folder"):
        cli("model", "export", run.folder, "--out", out)
    (out / "config.json").write_text("{}")
    with pytest.raises(WithheldError, match="since it was exported"):
        cli("model", "verify", out)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "lora"])
def test_every_method_is_served_as_it_was_saved(tmp_path, tiny_folder, method):
    base = save_tuned(tmp_path / "saved", task="text", model=str(tiny_folder), method=METHODS[method])
    readers, saved = Run(tmp_path, tmp_path / "saved", base).readers(), open_model(tmp_path / "saved")
    answer = readers.answer(READER, CompletionQuery("job", PROMPT, 8), lambda _: None)
    assert [answer.text] == saved.generate([PROMPT], 8) != saved.generate([PROMPT], 8, base=True)


def uses(path, tmp_path):
    """Each command that opens a language model by its path. The index is never reached."""
    notes = write_notes(tmp_path / "notes.csv", 3, seed=0)
    Index.create(index := Path(mkdtemp(dir=tmp_path)), tmp_path / "state", "bm25", None).close()
    return [
        ["generate", path, PROMPT, "--max-tokens", 1],
        ["evaluate", path, "--data", notes],
        ["model", "verify", path],
        ["model", "export", path, "--out", mkdtemp(dir=tmp_path), "--no-merged"],
        ["index", "ask", index, "What?", "--reader", path],
    ]


@pytest.mark.parametrize("name", ["run", "run/model", "link", "model", "plain", "plain/model", "merged"])
def test_every_command_takes_each_name_of_a_release_and_refuses_it_once_it_is_damaged(run, tmp_path, name):
    for link in ("link", "model"):
        (tmp_path / link).symlink_to(run.model)
    cli("model", "export", run.folder, "--out", tmp_path / "plain", "--no-merged")
    cli("model", "export", run.folder, "--out", tmp_path / "merged")
    for use in uses(tmp_path / name, tmp_path):
        assert cli(*use), use
    for damaged in (run.model, tmp_path / "plain/model", tmp_path / "merged"):
        alter_weights(SimpleNamespace(model=damaged))
    for use in uses(tmp_path / name, tmp_path):
        with pytest.raises(WithheldError):
            cli(*use)


def test_a_merged_export_without_its_list_of_files_or_its_verdicts_is_refused(run, tmp_path):
    cli("model", "export", run.folder, "--out", out := tmp_path / "merged")
    (out / "audited/export.json").unlink()
    for use in uses(out, tmp_path):
        with pytest.raises(WithheldError, match="since it was exported"):
            cli(*use)
    (out / "audited/verdicts.json").unlink()
    for use in uses(out, tmp_path):
        with pytest.raises(WithheldError):
            cli(*use)


def test_a_model_that_is_open_in_python_stops_answering_once_it_is_withdrawn(run):
    model = api.open_release(run.folder, pki=run.pki)
    assert (model.verdict, model.contributors) == ("released", ("a", "b", "c"))
    assert [model.generate(PROMPT, 8)] == open_model(run.model).generate([PROMPT], 8)
    revoke_an_auditor(run)
    for use in (lambda: model.generate(PROMPT, 8), lambda: model.score([Query(PROMPT, (" today",))])):
        with pytest.raises(WithheldError, match="no valid verdict of b"):
            use()


def test_weights_that_change_while_they_are_loaded_are_refused(run):
    release = open_release(run.folder, None)
    alter_weights(run)
    with pytest.raises(WithheldError, match="changed while it was loaded"):
        load_model(release)


def test_each_task_is_asked_in_plain_text(tmp_path):
    encoder = str(make_tiny_model(tmp_path / "roberta", "roberta"))
    base = save_tuned(tmp_path / "labels", task="classification", model=encoder, labels=["well", "ill"])
    run = Run(tmp_path / "one", tmp_path / "labels", base)
    [scores] = open_model(run.model).score([Query(texts_prompt(PROMPT), ("well", "ill"))])
    likelier = "well" if scores[0].logprobs.sum() > scores[1].logprobs.sum() else "ill"
    assert cli("generate", run.folder, PROMPT).strip() == likelier
    batch = run.readers().find(READER, "job")
    plain, spelt = (batch.generate([text], 1) for text in (PROMPT, texts_prompt(PROMPT)))
    assert plain == spelt == [likelier]
    decoder = str(make_tiny_model(tmp_path / "llama", "llama"))
    run = Run(
        tmp_path / "two", tmp_path / "chat", save_tuned(tmp_path / "chat", task="instruction", model=decoder)
    )
    turn = {"role": "user", "content": PROMPT}
    plain, chat, longer = (
        run.readers().answer(READER, CompletionQuery("job", PROMPT, 4, turns), lambda _: None)
        for turns in ((), (turn,), ({"role": "system", "content": "Be brief."}, turn))
    )
    assert plain == chat and longer.usage.prompt_tokens > chat.usage.prompt_tokens


def test_the_official_client_gets_the_same_text_from_model_serve_as_generate(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RETICENT_STATE", str(tmp_path / "state"))
    stop, serving = threading.Event(), threading.Event()
    monkeypatch.setattr("reticent_cli.commands.model.stop_signal", lambda: stop)
    monkeypatch.setattr("reticent_cli.commands.model.say", lambda _: serving.set())
    (listen, https), pki = free_addresses(2), tmp_path / "state/serving"
    text = json.loads(cli("generate", run.folder, PROMPT, "--max-tokens", 8, "--json"))["text"]
    with ExitStack() as stack:
        arguments = ["model", "serve", str(run.folder), "--listen", listen, "--https", https]
        server = stack.enter_context(ThreadPoolExecutor(1)).submit(app, arguments, standalone_mode=False)
        stack.callback(stop.set)
        while not (server.done() or serving.wait(0.1)):
            pass
        client = stack.enter_context(openai_client(https, pki, key=(pki / "api-key").read_text().strip()))
        (model,) = client.models.list()
        asked = {"model": model.id, "max_tokens": 8}
        whole = client.completions.create(prompt=PROMPT, **asked)
        assert (whole.choices[0].text, whole.usage.completion_tokens) == (text, 8)
        turns = [{"role": "user", "content": PROMPT}]
        pieces = [
            one.choices[0].delta.content
            for one in client.chat.completions.create(messages=turns, stream=True, **asked)
        ]
        assert "".join(pieces) == text and len(pieces) > 2
        samples = [
            client.completions.create(prompt=PROMPT, temperature=2, seed=seed, **asked).choices[0].text
            for seed in (1, 1, 2)
        ]
        assert samples[0] == samples[1] != samples[2]
        with pytest.raises(openai.BadRequestError, match="positions"):
            client.completions.create(prompt="x" * 600, **asked)
        assert json.loads(cli("generate", listen, PROMPT, "--max-tokens", 8, "--json"))["text"] == text
        alter_weights(run)
        with pytest.raises(openai.NotFoundError):
            client.completions.create(prompt=PROMPT, **asked)
    assert server.result() is None


def test_a_request_checks_the_evidence_of_the_release_that_it_names_and_of_no_other(run, monkeypatch):
    others, checked = [run.folder.with_name(f"other-{number}") for number in range(99)], []
    monkeypatch.setattr(registry, "_labels", lambda one: ("job",) if one == run.folder else (one.name,))
    models = ModelRegistry(lambda: [*others, run.folder], None, ModelServing())
    monkeypatch.setattr(models, "check", lambda one, check=models.check: checked.append(one) or check(one))
    assert models.find("job").release.job == "job" and checked == [run.folder]
    run.write(b=run.verdict("b", "fail"))
    with pytest.raises(NotFoundError):
        models.find("job")


def test_a_second_release_with_the_first_ones_name_does_not_take_it(tmp_path, tuned, monkeypatch):
    first, second = (Run(tmp_path / job, *tuned, job).folder for job in ("first", "second"))
    reports = {first: (("notes", "first"), 1.0), second: (("notes", "second"), 2.0)}
    monkeypatch.setattr(registry, "_reported", reports.get)
    models = ModelRegistry(lambda: [second, first], None, ModelServing())
    assert models.names() == ["notes", "second"]
    assert [models.find(name).release.job for name in ("notes", "second")] == ["first", "second"]
