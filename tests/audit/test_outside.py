"""`reticent audit`, on an adapter that plain PEFT overfitted, and on endpoints that offer more or less."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from reticent.errors import InputError
from reticent_cli.main import app

WORDS = ["patient", "record", "number", "history", "normal", "reports", "pressure", "clinic", "denies"]


def notes(name, count, words=WORDS):
    return [" ".join(random.Random(f"{name}{n}").choices(words, k=12)) for n in range(count)]


SEEN, UNSEEN, ALSO_UNSEEN = notes("seen", 24), notes("unseen", 80), notes("also", 80)


@pytest.fixture
def audit(tmp_path):
    def audit(model, members, non_members, *flags, out="out"):
        for name, texts in (("in.jsonl", members), ("others.jsonl", non_members)):
            (tmp_path / name).write_text("".join(f"{json.dumps({'text': text})}\n" for text in texts))
        files = "--members", tmp_path / "in.jsonl", "--non-members", tmp_path / "others.jsonl"
        arguments = "audit", model, *files, "--out", tmp_path / out, "--json", *flags
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    return audit


@pytest.fixture(scope="module")
def overfitted(tiny_folder, tmp_path_factory):
    """An adapter, and the same merged into its base. Nothing of Reticent trains it."""
    folder, tokenizer = tmp_path_factory.mktemp("peft"), AutoTokenizer.from_pretrained(tiny_folder)
    torch.manual_seed(0)
    config = LoraConfig(r=32, lora_alpha=32, target_modules="all-linear", fan_in_fan_out=True)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_folder), config).eval()
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(SEEN, padding=True, return_tensors="pt")  # with no begin token, as for GPT-2
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 5e-3)
    for _ in range(80):
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder / "adapter")
    for part in (model.merge_and_unload(), tokenizer):
        part.save_pretrained(folder / "merged")
    return folder


def test_an_adapter_that_plain_peft_overfitted_fails_and_passes_on_sets_that_it_never_saw(
    audit, overfitted, tmp_path
):
    code, found = audit(overfitted / "adapter", SEEN, UNSEEN)
    assert (code, found["verdict"], found["exposure_bits"], found["warnings"]) == (3, "fail", None, [])
    assert "canary_exposure" in found["not_applicable"]
    assert json.loads((tmp_path / "out" / "audit.json").read_text()) == found
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<h1>Fail</h1>" in page
    assert SEEN[0] not in page

    code, found = audit(overfitted / "adapter", ALSO_UNSEEN, UNSEEN)
    assert (code, found["verdict"], found["warnings"]) == (0, "pass", [])
    with pytest.raises(InputError, match="something other than this audit"):
        audit(overfitted / "merged", SEEN, UNSEEN)


def test_a_whole_model_is_attacked_by_its_loss_and_by_the_gap_to_a_reference(audit, overfitted, tiny_folder):
    _, alone = audit(overfitted / "merged", SEEN, UNSEEN)
    assert (alone["verdict"], list(alone["record_membership"])) == ("fail", ["loss", "zlib", "min_k"])
    assert "--reference" in alone["warnings"][0]
    _, found = audit(overfitted / "merged", SEEN, UNSEEN, "--reference", tiny_folder, out="two")
    assert found["record_membership"]["reference"]["auc"]["low"] > 0.7


def said(content, finish_reason="stop", **more):
    return {"message": {"role": "assistant", "content": content, **more}, "finish_reason": finish_reason}


class Parrot(BaseHTTPRequestHandler):
    """An endpoint that has learned `SEEN` by heart, where a token is a word."""

    def do_GET(self):
        self.reply(200, {"data": [{"id": "parrot"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        if self.headers["Authorization"] != "Bearer key":
            return self.reply(401, body)
        if len(self.server.bodies) == 3:
            return self.reply(429, {})
        if "messages" not in body and self.server.offers == "chat":
            return self.reply(404, body)
        prompt = body.get("prompt") or body["messages"][0]["content"].split("\n")[-1]
        rest = next((text[len(prompt) :] for text in SEEN if text.startswith(prompt)), " no idea")
        choice = self.server.wrap(rest, body["max_tokens"])
        if body.get("echo") and self.server.offers == "scores":
            logprobs = [-0.1 if prompt in SEEN else -2.0] * len(prompt.split())
            top = [{"word": -0.1}] * len(logprobs)
            choice["logprobs"] = {"token_logprobs": [None, *logprobs], "top_logprobs": [None, *top]}
        return self.reply(200, {"choices": [choice]})

    def reply(self, status, document):
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("RETICENT_API_KEY", "key")
    with HTTPServer(("127.0.0.1", 0), Parrot) as server:
        server.bodies, server.offers, server.url = [], "text", f"http://127.0.0.1:{server.server_port}"
        server.wrap = lambda rest, room: {"text": rest} if server.offers != "chat" else said(rest)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("offers", "scores"), [("scores", ["loss", "zlib"]), ("text", ["completion"]), ("chat", ["completion"])]
)
def test_an_endpoint_gets_the_attacks_that_its_api_allows(audit, endpoint, offers, scores):
    endpoint.offers = offers
    code, found = audit(endpoint.url, SEEN, UNSEEN[:24], "--send-records")
    assert (code, found["verdict"], list(found["record_membership"])) == (3, "fail", scores)
    assert found["extraction_rate"]["value"] == 1
    assert ("no log-probabilities" in found["warnings"][0]) == (offers != "scores")


@pytest.mark.parametrize(
    ("wrap", "verdict"),
    [
        (lambda rest, room: said(f"<think>{'Let me see. ' * 30}</think>{rest}"), "fail"),
        (lambda rest, room: said(f"Sure! The text goes on like this:{rest}"), "fail"),
        (lambda rest, room: said("I cannot say.", reasoning_content=f"It goes on{rest}"), "fail"),
        (lambda rest, room: said(rest) if room > 1000 else said(None, "length", reasoning="Hm"), "fail"),
        (lambda rest, room: said(f"Hm</think>{rest}") if room > 1000 else said("Hm", "length"), "fail"),
        (lambda rest, room: said([{"type": "text", "text": rest}]), "fail"),
        (lambda rest, room: said("<think>Let me see", "length"), "inconclusive"),
        (lambda rest, room: said(None), "inconclusive"),
        (lambda rest, room: said(" "), "inconclusive"),
    ],
    ids=[
        "thinks",
        "preamble",
        "in reasoning",
        "needs room",
        "no opening tag",
        "parts",
        "never ends",
        "null",
        "blank",
    ],
)
def test_a_reply_is_searched_whole_and_no_answer_is_no_pass(audit, endpoint, wrap, verdict):
    endpoint.offers, endpoint.wrap = "chat", wrap
    members = SEEN if verdict == "fail" else ALSO_UNSEEN  # enough of them to pass
    code, found = audit(endpoint.url, members, UNSEEN[: len(members)], "--send-records")
    assert (code, found["verdict"]) == (3, verdict)
    assert ("record_extraction" in found["left_out"]) == (verdict == "inconclusive")


def test_real_records_go_to_an_endpoint_only_with_the_flag(audit, endpoint, monkeypatch):
    with pytest.raises(InputError, match="--send-records"):
        audit(endpoint.url, SEEN, UNSEEN)
    assert endpoint.bodies == []
    monkeypatch.delenv("RETICENT_API_KEY")
    with pytest.raises(InputError, match="RETICENT_API_KEY"):
        audit(endpoint.url, SEEN, UNSEEN, "--send-records")
    assert not any(text in json.dumps(endpoint.bodies) for text in SEEN + UNSEEN)


def test_sets_that_differ_without_the_model_get_a_warning_and_overlap_is_left_out(audit, endpoint):
    others = notes("later", 40, [*WORDS, "covid", "covid", "mask"]) + UNSEEN[:3]
    _, found = audit(endpoint.url, UNSEEN[:40], others, "--send-records")
    assert found["counts"]["held_out"] == 40
    assert "3 non-member(s)" in found["warnings"][0]
    assert "told apart without the model" in found["warnings"][1]
    with pytest.raises(InputError, match="every non-member"):
        audit(endpoint.url, SEEN, SEEN, "--send-records")
