"""Past each limit comes a clear refusal, and the service goes on serving."""

import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import openai
import pytest

from reticent.errors import InputError, ProtocolError, RateError, UnavailableError
from reticent.identity import Role
from reticent.inference import Decoding, Query
from reticent.rpc.quota import MAX_IN_PROGRESS, Quota
from reticent.serving import app, https, model_cache
from serving_clients import client_tls

pytestmark = pytest.mark.timeout(120)
LIMITS = {"message_bytes": 4096, "prompt_characters": 100, "output_tokens": 10, "texts": 3}


def complete(client, prompt="x", **more):
    return client.completions.create(model="echo", prompt=prompt, **more).choices[0].text


def connect(site):
    host, _, port = site.https.partition(":")
    return client_tls(site.pki).wrap_socket(socket.create_connection((host, port), 60), server_hostname=host)


def test_both_faces_hold_the_same_limits_on_size(site):
    client, inference = site.serve(limits=LIMITS).client(), site.inference()
    for cause, prompt, tokens in (
        ("4096 bytes", "x" * 5000, 1),
        ("100 characters", "x" * 101, 1),
        ("10 tokens", "x", 11),
    ):
        with pytest.raises(openai.APIStatusError, match=cause) as refused:
            complete(client, prompt, max_tokens=tokens)
        assert refused.value.status_code == 413
        with pytest.raises(InputError, match=cause):
            inference.generate([prompt], tokens)
        with pytest.raises(InputError, match=cause):
            list(inference.stream(prompt, tokens))
        assert complete(client, "x" * 100, max_tokens=10) and inference.generate(["x" * 100] * 3, 10)
    with pytest.raises(openai.APIStatusError, match="100 characters"):
        client.chat.completions.create(model="echo", messages=[{"role": "user", "content": "x" * 60}] * 2)
    for cause, query in (
        ("100 characters", Query("x" * 60, ("", "x" * 60))),
        ("3 texts", Query("", ("x",) * 4)),
    ):
        with pytest.raises(InputError, match=cause):
            inference.score([query])
    for too_many in (
        lambda: inference.generate(["x"] * 4, 1),
        lambda: inference.generate(["x"], 1, decoding=Decoding(beams=4)),
        lambda: inference.token_ends(["x"] * 4),
    ):
        with pytest.raises(InputError, match="3 texts"):
            too_many()
    with pytest.raises(ProtocolError, match="larger than max"):
        inference.generate(["x" * (33 << 20)], 1)
    assert complete(client, "w " * 50) == "w " * 10 and inference.score([Query("x", ("y",))])


def test_a_huge_or_deep_body_is_refused_without_being_held(site):
    site.serve()
    headers = {"Authorization": f"Bearer {site.keys.issue(Role.READER)[0]}"}
    with httpx.Client(headers=headers, verify=client_tls(site.pki), trust_env=False, timeout=60) as http:
        url = f"https://{site.https}/v1/completions"
        for body in (b"[" * 500_000, b'{"model": "echo", "prompt": "\\ud800"}', b"\xff", b""):
            assert http.post(url, content=body).status_code == 400
        tracemalloc.start()
        try:
            assert http.post(url, content=iter([b" " * 2**16] * 2**10)).status_code == 413
            assert tracemalloc.get_traced_memory()[1] < 16 << 20
        finally:
            tracemalloc.stop()
    assert complete(site.client()) == "x "


def test_a_caller_has_one_rate_for_both_faces_and_others_are_not_slowed(site):
    client = site.serve(limits={"requests_per_minute": 2}).client(pem=site.pki / "reader.pem")
    inference = site.inference()
    assert complete(client) and inference.generate(["x"], 1)
    with pytest.raises(openai.RateLimitError, match="2 requests a minute") as refused:
        complete(client)
    assert 1 <= int(refused.value.response.headers["retry-after"]) <= 30
    with pytest.raises(RateError):
        inference.generate(["x"], 1)
    assert complete(site.client()) == "x "


def test_no_limit_blunts_the_institutions_own_auditor(site):
    site.serve(limits=LIMITS | {"requests_per_minute": 1})
    for _ in range(3):
        assert site.inference("a", Role.AUDITOR).generate(["x" * 5000] * 4, 11)
    with pytest.raises(InputError):
        site.inference("b", Role.AUDITOR).generate(["x"], 11)


def test_a_request_in_progress_holds_its_callers_place(site):
    client = site.serve(limits={"concurrent_requests": 1}).client()
    assert complete(client) and complete(client)
    with client.completions.create(model="echo", prompt="wait", stream=True):
        with pytest.raises(openai.RateLimitError, match="in progress"):
            complete(client)
        assert complete(site.client()) == "x "
    assert complete(client.with_options(max_retries=5)) == "x "


def test_a_client_that_stalls_is_cut_off(site, monkeypatch):
    monkeypatch.setattr(https, "IDLE_SECONDS", 1)
    monkeypatch.setattr(app, "BODY_SECONDS", 0.1)
    key = site.serve().keys.issue(Role.READER)[0]
    head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\nContent-Length: 9\r\n"
    with connect(site) as no_headers, connect(site) as no_body:
        no_headers.sendall(head.encode())
        no_body.sendall(f"{head}\r\n".encode())
        assert no_body.recv(99).startswith(b"HTTP/1.1 400") and no_headers.recv(99) == b""
    assert complete(site.client()) == "x "


def test_connections_past_the_limit_are_closed(site, monkeypatch):
    monkeypatch.setattr(https, "MAX_CONNECTIONS", 1)
    client = site.serve().client()
    with (
        client.completions.create(model="echo", prompt="wait", stream=True),
        pytest.raises(openai.APIConnectionError),
    ):
        complete(site.client())
    assert complete(client.with_options(max_retries=5)) == "x "


def test_a_bucket_refills_evenly_and_never_past_a_minutes_worth():
    now = 0.0
    quota = Quota(6, 1, lambda: now)

    def admitted():
        for count in range(100):
            try:
                with quota.admitted("a"):
                    pass
            except RateError as error:
                return count, error.seconds
        return None

    assert admitted() == (6, 10)
    now += 25
    assert admitted() == (2, 5)
    now += 3600
    assert admitted() == (6, 10)
    with ExitStack() as stack, pytest.raises(RateError, match="the service has"):
        for number in range(MAX_IN_PROGRESS + 1):
            stack.enter_context(quota.admitted(str(number)))
    assert number == MAX_IN_PROGRESS


def test_no_more_models_are_in_memory_than_there_is_room_for(monkeypatch):
    monkeypatch.setattr(model_cache, "WAIT_SECONDS", 0)
    models, loads = model_cache.ModelCache(1), []

    def using(name):
        return models.using(name, lambda: loads.append(name))

    with using("a"), using("a"), pytest.raises(UnavailableError, match="no room"), using("b"):
        pass
    for name in "abba":
        with using(name):
            pass
    assert loads == ["a", "b", "a"]


def test_a_model_answers_while_another_is_loaded_and_a_failed_load_is_tried_again():
    models, loading, go_on = model_cache.ModelCache(2), threading.Event(), threading.Event()

    def fail():
        loading.set()
        assert go_on.wait(30)
        raise UnavailableError("no memory")

    def use(name, load):
        with models.using(name, load) as model:
            return model

    use("a", lambda: 1)
    with ThreadPoolExecutor(1) as pool:
        failed = pool.submit(use, "b", fail)
        assert loading.wait(30) and use("a", fail) == 1
        go_on.set()
    assert isinstance(failed.exception(), UnavailableError) and use("b", lambda: 2) == 2
