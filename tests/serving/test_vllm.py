"""The silo's side of vLLM, which needs a GPU. A stand-in speaks its documented API, over stock PEFT."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from released_runs import Run, save_tuned
from reticent.models import open_model
from reticent.serving.external import server as external
from task_records import METHODS

PROMPT = "The patient was seen"
ASKED = {"model": "job", "prompt": PROMPT, "max_tokens": 6}


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        adapters = [{"id": name, "parent": "base", "max_model_len": None} for name in self.server.adapters]
        self.reply(
            200, json.dumps({"data": [{"id": "base", "parent": None, "max_model_len": 100}, *adapters]})
        )

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server
        if self.path == "/v1/load_lora_adapter":
            base = AutoModelForCausalLM.from_pretrained(server.base)
            server.adapters[body["lora_name"]] = PeftModel.from_pretrained(base, body["lora_path"]).eval()
            return self.reply(200, "Success")
        if self.path == "/v1/unload_lora_adapter":
            del server.adapters[body["lora_name"]]
            return self.reply(200, "Success")
        if body["model"] not in server.adapters:
            return self.reply(404, json.dumps({"error": {"message": str(body)}}))
        server.salts.append(body["cache_salt"])
        events = list(self.events(body))
        if not body.get("stream"):
            return self.reply(200, json.dumps(events[0]))
        events = server.alter([*events, {"choices": [], "usage": events[-1]["usage"]}])
        return self.reply(200, "".join(f"data: {json.dumps(one)}\n\n" for one in events) + "data: [DONE]\n\n")

    @torch.no_grad()
    def events(self, body):
        row, sent = list(body["prompt"]), ""
        for made in range(1, body["max_tokens"] + 1):
            logprobs = self.server.adapters[body["model"]](torch.tensor([row])).logits[0, -1].log_softmax(0)
            row.append(token := int(logprobs.argmax()))
            text = self.server.tokenizer.decode(row[-made:])
            text = text if made == body["max_tokens"] else text.rstrip("\N{REPLACEMENT CHARACTER}")
            top = {
                f"token_id:{n}": float(logprobs[n])
                for n in logprobs.topk(body["logprobs"] or 1).indices.tolist()
            }
            scores = {
                "tokens": [f"token_id:{token}"],
                "token_logprobs": [float(logprobs[token])],
                "top_logprobs": [top],
            }
            choice = {
                "text": text[len(sent) :],
                "logprobs": None if body["logprobs"] is None else scores,
                "finish_reason": "length" if made == body["max_tokens"] else None,
            }
            sent = text
            yield {"choices": [choice], "usage": {"completion_tokens": made}}

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def vllm(tiny_folder, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.base, server.tokenizer = tiny_folder, AutoTokenizer.from_pretrained(tiny_folder)
        server.adapters, server.salts, server.alter, server.folder = {}, [], list, tmp_path / "adapters"
        server.section = {
            "kind": "vllm",
            "url": f"http://127.0.0.1:{server.server_port}/v1",
            "adapters": server.folder,
        }
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def release(folder, base, **job):
    return Run(folder, folder / "saved", save_tuned(folder / "saved", task="text", model=str(base), **job))


def test_an_adapter_is_handed_over_again_after_a_restart_and_taken_back_once_withdrawn(
    vllm, tmp_path, monkeypatch
):
    monkeypatch.setattr(external, "_TICK_SECONDS", 0.05)
    run = release(tmp_path, vllm.base)
    (expected,) = open_model(run.model).generate([PROMPT], 6)
    with run.served(server=vllm.section, logprobs=True) as served:
        whole = served.client.completions.create(**ASKED, logprobs=2)
        assert (whole.choices[0].text, whole.usage.completion_tokens) == (expected, 6)
        assert len(whole.choices[0].logprobs.tokens) == 6
        assert len(set(vllm.salts)) == len(vllm.salts) > 1
        assert sorted(one.name for one in vllm.folder.glob("*/*")) == [
            "adapter_config.json",
            "adapter_model.safetensors",
        ]
        vllm.adapters.clear()
        assert (
            served.client.with_options(max_retries=1).completions.create(**ASKED).choices[0].text == expected
        )
        (vllm.folder / "the site's own").mkdir()
        run.write(later=[run.verdict("a", "fail")])
        deadline = time.monotonic() + 30
        while vllm.adapters and time.monotonic() < deadline:
            time.sleep(0.05)
    assert (vllm.adapters, [one.name for one in vllm.folder.iterdir()]) == ({}, ["the site's own"])


def test_an_answer_that_breaks_off_is_an_error_that_quotes_nothing(vllm, tmp_path, caplog):
    with release(tmp_path, vllm.base).served(server=vllm.section) as served:
        for vllm.alter in (
            lambda events: events[:2],
            lambda events: [*events[:2], {"error": {"message": PROMPT}}],
            lambda _: [{"choices": [PROMPT]}],
        ):
            with pytest.raises(openai.InternalServerError, match="inference server") as error:
                served.client.completions.create(**ASKED)
            assert PROMPT not in error.value.message + caplog.text


def test_a_release_that_is_no_adapter_is_run_by_the_silo(vllm, tmp_path):
    run = release(tmp_path, vllm.base, method=METHODS["full"])
    with run.served(server=vllm.section) as served:
        assert [served.client.completions.create(**ASKED).choices[0].text] == open_model(run.model).generate(
            [PROMPT], 6
        )
    assert not vllm.salts
