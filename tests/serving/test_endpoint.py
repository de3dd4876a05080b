"""The official `openai` client against the endpoint."""

import random

import openai
import pytest

from reticent.inference.decoding import Decoding, Progress, pieces_of

TURNS = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "one two three"}]


@pytest.fixture
def client(site):
    return site.serve().client()


def test_models_are_listed_and_named(client):
    assert [model.id for model in client.models.list()] == ["echo", "owner/name"]
    assert client.models.retrieve("owner/name").owned_by == "a"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")
    with pytest.raises(openai.NotFoundError, match="offered here"):
        client.embeddings.create(model="echo", input="x")


def test_a_completion_is_the_same_whole_and_streamed(client):
    asked = {"model": "echo", "prompt": "one two three", "max_tokens": 2}
    whole = client.completions.create(**asked)
    openai.types.Completion.model_validate(whole.to_dict())
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == ("one two ", "length")
    assert whole.usage.total_tokens == 5
    *chunks, last = client.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert [chunk.choices[0].text for chunk in chunks] == ["one ", "two ", ""]
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("length", whole.usage)


def test_a_chat_is_the_same_whole_and_streamed(site, client):
    whole = client.chat.completions.create(model="echo", messages=TURNS, temperature=0.5, top_p=0.9, seed=3)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    (question,) = site.backend.asked
    assert [turn["role"] for turn in question.messages] == ["system", "user"]
    assert question.decoding == Decoding(0.5, 0.9, 3)
    parts = [{"type": "text", "text": "one two"}, {"type": "text", "text": " three"}]
    with client.chat.completions.stream(
        model="echo", messages=[{"role": "user", "content": parts}]
    ) as chunks:
        streamed = chunks.get_final_completion()
    for choice in (*whole.choices, *streamed.choices):
        assert (choice.message.role, choice.message.content) == ("assistant", "one two three ")
        assert choice.finish_reason == "stop"


def test_text_is_sent_as_it_is_made_and_stops_when_the_caller_leaves(site, client):
    with client.completions.create(model="echo", prompt="wait forever", stream=True) as chunks:
        assert next(chunks).choices[0].text == "wait "
        assert not site.backend.asked[0].cancelled.is_set()
    assert site.backend.asked[0].cancelled.wait(30)


def test_a_stop_sequence_ends_the_answer_however_it_is_cut(client):
    choice = client.completions.create(
        model="echo", prompt="one two three", stop="o t", max_tokens=9
    ).choices[0]
    assert (choice.text, choice.finish_reason) == ("one tw", "stop")
    generator = random.Random(0)

    for _ in range(500):
        text, *stops = ("".join(generator.choices("abc", k=k)) for k in (12, 4, generator.randint(1, 3)))
        ends = ((n, stop) for n in range(13) for stop in stops if text[:n].endswith(stop))
        expected = next((text[: n - len(stop)] for n, stop in ends), text)
        steps = [Progress(text[:cut], cut) for cut in [*sorted(generator.choices(range(12), k=3)), 12]]
        pieces = list(pieces_of(steps, 1, 12, stops))
        assert "".join(one.text for one in pieces) == expected
        assert pieces[-1].finish == ("length" if expected == text else "stop")


def test_a_caller_that_does_not_stream_is_cancelled_when_it_hangs_up_and_gets_its_place_back(site):
    client = site.serve(limits={"concurrent_requests": 1}).client()
    with pytest.raises(openai.APITimeoutError):
        client.completions.create(model="echo", prompt="wait forever", timeout=1)
    assert site.backend.waiting.wait(30) and site.backend.asked[0].cancelled.wait(30)
    assert (
        client.with_options(max_retries=3).completions.create(model="echo", prompt="x").choices[0].text
        == "x "
    )


def test_a_caller_that_never_reads_is_hung_up_on(site, monkeypatch):
    monkeypatch.setattr("reticent.serving.https.UNREAD_SECONDS", 0.2)
    limits = {"message_bytes": 32 << 20, "prompt_characters": 32 << 20}
    prompt = f"{'x' * 2**20} " * 24 + "wait"  # more than the sockets hold
    with site.serve(limits=limits).client().completions.create(model="echo", prompt=prompt, stream=True):
        assert site.backend.asked[0].cancelled.wait(30)


def test_several_prompts_get_a_choice_each(client):
    whole = client.completions.create(model="echo", prompt=["one", "two three"])
    assert [(one.index, one.text) for one in whole.choices] == [(0, "one "), (1, "two three ")]
    assert whole.usage.completion_tokens == 3


def test_what_open_webui_and_other_clients_add_by_default_changes_nothing(client):
    tool = {
        "type": "function",
        "function": {"name": "get_current_timestamp", "parameters": {"type": "object"}},
    }
    earlier = {"role": "assistant", "content": "Hi", "annotations": [], "tool_calls": [], "refusal": None}
    messages = [TURNS[1] | {"name": "ada"}, earlier, TURNS[1]]
    for more in (
        {"tools": [tool]},
        {"tools": [tool], "tool_choice": "auto", "parallel_tool_calls": True},
        {"tools": [], "tool_choice": "none", "prompt_cache_key": "k", "logprobs": False, "n": 1},
    ):
        chunks = client.chat.completions.create(model="echo", messages=messages, stream=True, **more)
        assert "".join(one.choices[0].delta.content for one in chunks) == "one two three "


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("tool_choice", {"tool_choice": "required"}),
        ("tool_choice", {"tool_choice": {"type": "function", "function": {"name": "f"}}}),
        ("tool_calls", {"messages": [{"role": "assistant", "content": "", "tool_calls": [{}]}, *TURNS]}),
        ("response_format", {"response_format": {"type": "json_object"}}),
        ("top_logprobs", {"top_logprobs": 2}),
    ],
    ids=str,
)
def test_a_chat_that_needs_what_is_not_offered_is_refused_by_name(client, name, wrong):
    with pytest.raises(openai.BadRequestError, match=name):
        client.chat.completions.create(**{"model": "echo", "messages": TURNS} | wrong)


@pytest.mark.parametrize(
    "wrong",
    [
        {"n": 2},
        {"logprobs": 21},
        {"frequency_penalty": 3},
        {"max_tokens": 0},
        {"stream": True, "prompt": ["a", "b"]},
    ],
    ids=str,
)
def test_a_parameter_that_would_not_be_honoured_is_refused_by_name(client, wrong):
    asked = {"model": "echo", "prompt": "x", "n": 1, "frequency_penalty": 0, "user": "u", "seed": None}
    with pytest.raises(openai.BadRequestError, match=next(iter(wrong))):
        client.completions.create(**asked | wrong)
    assert client.completions.create(**asked).choices[0].text == "x "


def test_a_fault_quotes_no_prompt_in_its_answer_or_the_log(client, caplog):
    with pytest.raises(openai.InternalServerError) as whole:
        client.completions.create(model="echo", prompt="Zqxnote crash")
    with pytest.raises(openai.APIError, match="internal error") as streamed:
        list(client.completions.create(model="echo", prompt="Zqxnote crash", stream=True))
    with pytest.raises(openai.BadRequestError) as malformed:
        client.chat.completions.create(model="echo", messages=[{"role": "Zqxnote", "content": ["Zqxnote"]}])
    assert "KeyError" in caplog.text
    assert "Zqxnote" not in f"{whole.value}{streamed.value}{malformed.value}{caplog.text}"
    with pytest.raises(openai.NotFoundError):
        client.completions.create(model="other", prompt="x", stream=True)
