"""What callers get from a released model, through the gate and the batch."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from released_runs import Run, save_tuned
from reticent.errors import InputError, PolicyError, UnavailableError
from reticent.inference import Decoding, Query
from reticent.models import open_model
from reticent.models.batching import engine
from reticent.models.opening import language_model
from reticent.models.weights.frozen import frozen_weights
from reticent.serving import model_backend
from reticent.serving.registry import ModelRegistry
from reticent.settings.service import ModelServing
from reticent.v1.inference_pb2 import GenerateRequest
from serving_clients import framework_answers
from tiny_models import POSITIONS

PROMPT = "The patient was seen"
ASKED = {"model": "job", "prompt": PROMPT, "max_tokens": 12}
CHAT = {"model": "job", "messages": [{"role": "user", "content": PROMPT}]}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny_folder):
    folder = tmp_path_factory.mktemp("tuned") / "model"
    return folder, save_tuned(folder, task="text", model=str(tiny_folder))


@pytest.fixture(scope="module")
def alone(tuned):
    return open_model(tuned[0])


@pytest.fixture
def run(tmp_path, tuned):
    return Run(tmp_path, *tuned)


@pytest.fixture
def steps(monkeypatch):
    """The requests in each step of the batch. A step takes `seconds`, as a larger model's would."""
    seen, step = SimpleNamespace(sizes=[], seconds=0), engine.BatchEngine._step

    def watched(self, **batch):
        seen.sizes.append(len(batch["logits_to_keep"]))
        time.sleep(seen.seconds)
        return step(self, **batch)

    monkeypatch.setattr(engine.BatchEngine, "_step", watched)
    return seen


def test_https_and_grpc_callers_share_a_batch_and_get_what_each_would_alone(run, alone, steps):
    prompts, penalty = (
        [f"{PROMPT} {n}" for n in range(4)],
        Decoding(frequency_penalty=1, presence_penalty=0.5),
    )
    with run.served() as served, ThreadPoolExecutor(5) as pool:
        steps.seconds = 0.03
        asked = ASKED | {"max_tokens": 30, "frequency_penalty": 1, "presence_penalty": 0.5}
        over_grpc = pool.submit(served.grpc.generate, prompts, 30, decoding=penalty)
        answers = pool.map(lambda one: served.client.completions.create(**asked | {"prompt": one}), prompts)
        texts = [one.choices[0].text for one in answers]
        assert texts == over_grpc.result() == alone.generate(prompts, 30, decoding=penalty)
    assert texts != alone.generate(prompts, 30) and max(steps.sizes) > 4


def test_an_answer_that_a_stop_text_ends_is_counted(run, alone):
    stop = alone.generate([PROMPT], 12)[0][-2:]
    *_, last = pieces = list(alone.stream(PROMPT, 12, decoding=Decoding(stop=(stop,))))
    with run.served() as served:
        whole = served.client.completions.create(**ASKED, stop=stop)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (
        "".join(p.text for p in pieces),
        "stop",
    )
    assert whole.usage.completion_tokens == last.new_tokens > 0


def test_a_chat_with_no_length_is_as_long_as_the_model_or_the_site_allows(run):
    endless = {"frequency_penalty": -2}
    with run.served() as served:
        assert served.client.chat.completions.create(**CHAT, **endless).usage.total_tokens == POSITIONS + 1
        assert (
            served.client.completions.create(model="job", prompt=PROMPT, **endless).usage.completion_tokens
            == 128
        )
    with run.served(limits={"output_tokens": 7}) as served:
        assert served.client.chat.completions.create(**CHAT).usage.completion_tokens == 7


def test_log_probabilities_are_given_only_where_the_site_allows_them(run):
    query = [Query(PROMPT, (" today",))]
    for setting in (None, False):
        with run.served(logprobs=setting) as served:
            with pytest.raises(openai.BadRequestError, match=r"serving\.logprobs"):
                served.client.completions.create(**ASKED, logprobs=0)
            if setting is None:
                assert served.grpc.score(query)[0][0].logprobs.size
                continue
            with pytest.raises(PolicyError, match=r"serving\.logprobs"):
                served.grpc.score(query)


def test_log_probabilities_are_in_openais_forms(run, alone):
    expected = [
        one for piece in alone.stream(PROMPT, 12, decoding=Decoding(logprobs=3)) for one in piece.logprobs
    ]
    chat = CHAT | {"max_tokens": 12, "logprobs": True, "top_logprobs": 3}
    with run.served(logprobs=True) as served:
        text = served.client.completions.create(**ASKED, logprobs=3)
        whole = served.client.chat.completions.create(**chat)
        chunks = list(served.client.chat.completions.create(**chat, stream=True))
    openai.types.Completion.model_validate(text.to_dict())
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    content, scores = whole.choices[0].logprobs.content, text.choices[0].logprobs
    assert content == [one for chunk in chunks for one in chunk.choices[0].logprobs.content]
    assert scores.tokens == [one.token for one in content] == [one.token for one in expected]
    assert scores.token_logprobs == pytest.approx([one.logprob for one in expected], abs=1e-4)
    for one, top in zip(content, scores.top_logprobs, strict=True):
        assert len(one.top_logprobs) == 3 and one.top_logprobs[0].logprob == one.logprob == top[one.token]


def test_a_withdrawal_ends_an_answer_that_is_under_way(run, steps, monkeypatch):
    monkeypatch.setattr(model_backend, "RECHECK_SECONDS", 0)
    with run.served() as served:
        steps.seconds = 0.02
        next(chunks := served.client.chat.completions.create(**CHAT, stream=True))
        run.write(later=[run.verdict("a", "fail")])
        with pytest.raises(openai.APIError, match="out of service"):
            list(chunks)


@pytest.mark.parametrize("way", ["https", "grpc"])
def test_a_caller_who_hangs_up_gives_its_place_in_the_batch_to_the_next(run, steps, way):
    with run.served(batch={"requests": 1}) as served:
        served.client.completions.create(**ASKED)
        steps.seconds = 0.05
        with pytest.raises((openai.APITimeoutError, UnavailableError), match=r"(?i)timed out|deadline"):
            if way == "https":
                served.client.completions.create(**ASKED | {"max_tokens": 400}, timeout=0.5)
            with served.rpc.stub() as stub:
                stub.Generate(GenerateRequest(model_digest="job", prompts=[PROMPT], max_new_tokens=400), 0.5)
        served.client.completions.create(**ASKED | {"max_tokens": 1})
    assert len(steps.sizes) < 200


def test_one_call_neither_fills_the_batch_nor_holds_the_model_for_long(run, alone, steps):
    prompts = [f"{PROMPT} {n}" for n in range(7)]
    with run.served(batch={"requests": 8}) as served:
        steps.seconds = 0.01
        assert served.grpc.generate(prompts, 6) == alone.generate(prompts, 6)
        for more in {"base": True}, {"decoding": Decoding(beams=2)}:
            with pytest.raises(InputError, match="1024 tokens"):
                served.grpc.generate(prompts, 1025, **more)
    assert max(steps.sizes) == 3


def test_releases_on_one_base_share_its_weights_and_each_answers_as_itself(tmp_path, tuned, tiny_folder):
    other = tmp_path / "other", save_tuned(tmp_path / "other", draw=1, task="text", model=str(tiny_folder))
    runs = [Run(tmp_path / name, *one) for name, one in (("one", tuned), ("two", other))]
    registry = ModelRegistry(list, None, ModelServing())
    first, second = (registry.check(run.folder) for run in runs)
    with registry.running(), registry.using(first) as one, registry.using(second) as two:
        own, others = (frozen_weights(language_model(model).model.network) for model in (one, two))
        assert own and all(own[name].stored is others[name].stored for name in own)
        texts = [
            model_backend.ServedModel(registry, entry).generate([PROMPT], 12) for entry in (first, second)
        ]
        assert texts == [one.generate([PROMPT], 12), two.generate([PROMPT], 12)] and texts[0] != texts[1]


def test_langchain_and_llamaindex_work_with_their_defaults(run):
    with run.served(limits={"output_tokens": 256}) as served:
        answers = framework_answers(served.https, served.pki, served.key, "job", PROMPT)
        greedy = served.client.chat.completions.create(**CHAT).choices[0].message.content
    assert all(answers.values())
    assert answers["langchain chat"] == answers["langchain chat stream"] == greedy  # the others sample
