"""The retriever service and the auditor's probes of it, over real mutual TLS."""

import json
import shutil
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import openai
import pytest
from openapi_spec_validator import validate
from prometheus_client import REGISTRY

from members import Members
from reticent import api
from reticent.errors import InputError, PolicyError, RunError, UnavailableError
from reticent.identity import Credential, Principal, Role
from reticent.identity.keys import ApiKeys
from reticent.inference import Query
from reticent.inference.remote import RemoteInference
from reticent.retrieval import Filter, Index, canaries
from reticent.retrieval.answering import NOT_FOUND
from reticent.retrieval.receipts import Receipt
from reticent.retrieval.remote import RemoteIndex
from reticent.rpc.client import RpcClient
from reticent.settings.retrieval import RetrieverConfig
from reticent.settings.service import RetrieverWatch
from reticent.simulation.ports import free_addresses
from reticent.v1.inference_pb2_grpc import InferenceServiceStub
from reticent.v1.retriever_pb2 import SearchRequest
from reticent.v1.retriever_pb2_grpc import RetrieverServiceStub
from reticent_auditor.retriever_watch import RetrieverProber, watching
from reticent_retriever import handler
from reticent_retriever.service import run
from retrieval.parts import bytes_in, document
from retrieval.test_commands import index as command
from serving_clients import framework_answers, identity_provider, openai_client

RETRIEVER = Principal("a", Role.RETRIEVER)
DOCUMENTS = [document("open", "mild cough"), document("secret", "acute chest pain", "heart", subject="p1")]


@contextmanager
def retriever(members, folder, **settings):
    (address,) = free_addresses(1)
    settings = {"index": folder / "index", "state": folder / "state", **settings}
    stop = threading.Event()
    thread = threading.Thread(
        target=run, args=(RetrieverConfig(pki=members.pki("a"), listen=address, **settings), stop)
    )
    thread.start()
    try:
        curator = RemoteIndex(address, members.credential("a", Role.CURATOR))
        while True:
            assert thread.is_alive()
            with suppress(UnavailableError):
                curator.search(["up"], 1)
                break
            time.sleep(0.05)
        yield address, curator
    finally:
        stop.set()
        thread.join()


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    return Members(tmp_path_factory.mktemp("members"), ["a", "b"])


@pytest.fixture(scope="module")
def site(members, tmp_path_factory, tiny_encoder, tiny_t5):
    folder, authority, (https,) = tmp_path_factory.mktemp("site"), members.authorities["a"], free_addresses(1)
    pki, pem = members.pki("a"), authority.issue(Role.READER, groups=["Heart"], path=folder / "heart.pem")
    with identity_provider(authority.issue(Role.RETRIEVER, hosts=["127.0.0.1"])) as provider:
        serving = {
            "https": https,
            "limits": {"output_tokens": 4},
            "oidc": {"issuer": provider.url, "audience": "reticent", "ca": pki / "root.crt"},
        }
        with retriever(
            members, folder, encoder=str(tiny_encoder), reader=str(tiny_t5), abstain=False, serving=serving
        ) as served:
            served[1].add(DOCUMENTS)
            yield SimpleNamespace(
                address=served[0],
                curator=served[1],
                insider=Credential(pki, Role.READER, pem),
                outsider=members.credential("a", Role.READER),
                https=https,
                pki=pki,
                provider=provider,
                folder=folder,
            )


def ids(hits):
    return sorted(hit.id for hit in hits if not hit.id.startswith(canaries.ID_PREFIX))


def test_groups_come_from_the_certificate_and_a_change_holds_from_the_next_query(site):
    insider, outsider = (RemoteIndex(site.address, one) for one in (site.insider, site.outsider))
    assert ids(insider.search(["pain"], 5)[0]) == ids(insider.ask(["pain"])[0].passages) == ["open", "secret"]
    assert ids(outsider.search(["pain"], 5)[0]) == ids(outsider.ask(["pain"])[0].passages) == ["open"]
    site.curator.add([document("moving", "rash", "heart")])
    assert "moving" in ids(insider.search(["rash"], 5)[0])
    Index(site.folder / "index").add([document("moving", "rash", "skin")])  # as `index add FOLDER` does
    assert "moving" not in ids(insider.search(["rash"], 5)[0])
    receipt = site.curator.erase("id", "moving")
    assert (receipt.verify(site.insider.trust), receipt.documents) == (RETRIEVER, 1)
    assert b"rash" not in bytes_in(site.folder / "index", site.folder / "state")


def test_the_python_client_adds_searches_asks_and_erases_under_its_own_certificates(site):
    outsider = api.Client(retriever=site.address, pki=site.pki)
    insider = api.Client(retriever=site.address, pki=site.pki, credential=site.insider.path)
    outsider.add([document("chart", "swollen ankle", "heart", subject="p2")])
    assert "chart" in ids(insider.search("ankle")) and "chart" in ids(insider.ask("ankle").passages)
    assert ids(outsider.search("ankle")) == ids(outsider.ask("ankle").passages) == ["open"]
    with pytest.raises(InputError, match="either"):
        outsider.erase(id="open", subject="p2")
    assert outsider.erase(subject="p2").documents == 1
    assert ids(insider.search("ankle")) == ["open", "secret"]


def test_inference_sees_only_the_callers_passages(site):
    def likelihood(credential):
        inference = RemoteInference(RpcClient(site.address, RETRIEVER, credential, InferenceServiceStub), "")
        assert inference.generate(["pain"], 4) == [
            RemoteIndex(site.address, credential).ask(["pain"])[0].text
        ]
        return inference.score([Query("pain", ("chest",))])[0][0].logprobs.sum()

    before = likelihood(site.outsider), likelihood(site.insider)
    site.curator.add([document("more", "left knee pain", "heart")])
    assert likelihood(site.outsider) == before[0]
    assert likelihood(site.insider) != before[1]
    site.curator.erase("id", "more")


def test_openai_clients_get_sources_by_the_groups_of_their_token_or_certificate(site):
    def sources(**identity):
        chat = openai_client(site.https, site.pki, **identity).chat.completions
        asked = [{"role": "user", "content": "pain"}]
        answer = chat.create(
            model="retriever", messages=asked, max_tokens=4, extra_headers={"groups": "heart"}
        )
        return sorted(passage["id"] for passage in answer.passages)

    assert sources(key=site.provider.token(groups=["HEART"])) == ["open", "secret"]
    assert sources(pem=site.insider.path) == ["open", "secret"]
    assert sources(key=site.provider.token(groups=["skin"])) == ["open"]


def test_langchain_and_llamaindex_get_the_retrievers_answer_with_their_defaults(
    site, tiny_encoder, tiny_folder, members, tmp_path
):
    """The other tests' retriever allows fewer tokens than LangChain asks for."""
    (https,), key = free_addresses(1), ApiKeys(site.pki).issue(Role.READER)[0]
    settings = {"encoder": str(tiny_encoder), "reader": str(tiny_folder), "abstain": False}
    with retriever(members, tmp_path, **settings, serving={"https": https}) as (_, curator):
        curator.add(DOCUMENTS)
        answers = framework_answers(https, site.pki, key, "retriever", "pain")
        ask = partial(
            openai_client(https, site.pki, key=key).completions.create, model="retriever", prompt="pain"
        )
        expected = ask().choices[0].text
        for wrong in ({"logprobs": 0}, {"presence_penalty": 1}):
            with pytest.raises(openai.BadRequestError, match=next(iter(wrong))):
                ask(**wrong)
    assert expected and all(one.startswith(expected) for one in answers.values())


def test_adding_and_erasing_need_their_own_role_and_other_institutions_are_refused(site, members):
    for role in (Role.READER, Role.SILO, Role.ANALYST, Role.AUDITOR):
        client = RemoteIndex(site.address, members.credential("a", role))
        for change in (
            document("open", "changed", canaries.OPEN),
            document(f"{canaries.ID_PREFIX}x", "public"),
        ):
            with pytest.raises(PolicyError):
                client.add([change])
        with pytest.raises(PolicyError):
            client.erase("subject", "p1")
    pem = members.authorities["b"].issue(Role.READER, groups=["heart"])
    stranger = RpcClient(
        site.address, RETRIEVER, Credential(members.pki("b"), Role.READER, pem), RetrieverServiceStub
    )
    with pytest.raises(PolicyError), stranger.stub() as stub:
        stub.Search(SearchRequest(queries=["pain"], k=5))


def test_a_request_past_a_limit_is_refused_and_the_service_goes_on(site):
    client = RpcClient(site.address, RETRIEVER, site.outsider, RetrieverServiceStub)
    for queries, k in ((["a"], 0), (["a"], 1001), (["a"] * 3, 1000), (["a" * 4097], 1), ([""], 1)):
        with pytest.raises(InputError), client.stub() as stub:
            stub.Search(SearchRequest(queries=queries, k=k))
    (result,) = command("ask", site.address, "pain", "--pki", site.pki, "--credential", site.insider.path)[
        "results"
    ]
    assert sorted(passage["id"] for passage in result["passages"]) == ["open", "secret"]


def https(site, credential=None, token=None):
    tls = ssl.create_default_context(cafile=site.pki / "root.crt")
    if credential:
        tls.load_cert_chain(credential.path)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=f"https://{site.https}", verify=tls, headers=headers, trust_env=False)


def test_https_adds_searches_and_erases_for_the_same_roles_as_grpc(site, members):
    curator, insider = https(site, members.credential("a", Role.CURATOR)), https(site, site.insider)
    new = {
        "id": "web",
        "text": "sore\fthroat",
        "readers": ["heart"],
        "subject": "p8;p9",
        "metadata": {"a": "b"},
    }
    for role in (Role.READER, Role.SILO, Role.ANALYST, Role.AUDITOR):
        other = https(site, members.credential("a", role))
        assert other.post("/v1/add", json={"documents": [new]}).status_code == 403
        assert other.post("/v1/erase", json={"subject": "p1"}).status_code == 403
    assert https(site).post("/v1/search", json={"query": "pain"}).status_code == 401
    assert curator.post("/v1/add", json={"documents": [new]}).json()["passages"] == 2
    asked = {"query": "throat", "k": 1, "subject": "p9", "where": {"a": "b"}}
    (hit,) = insider.post("/v1/search", json=asked).json()["passages"]
    assert hit == asdict(
        RemoteIndex(site.address, site.insider).search(["throat"], 1, only=Filter("p9", {"a": "b"}))[0][0]
    )
    assert (hit["page"], hit["metadata"]) == (2, {"a": "b"})
    assert https(site, token=site.provider.token(groups=["skin"])).post("/v1/search", json=asked).json() == {
        "passages": []
    }
    assert (
        insider.post("/v1/ask", json={"question": "throat", "subject": "p8"}).json()["passages"][0]["id"]
        == "web"
    )
    receipt = Receipt.parse(
        curator.post("/v1/erase", json={"subject": "p8", "forever": True}).text, "the answer"
    )
    assert (receipt.verify(site.insider.trust), receipt.documents) == (RETRIEVER, 1)
    assert curator.post("/v1/add", json={"documents": [new]}).json()["left_out"] == 1
    actions = bytes_in(site.folder / "state")
    assert b"/v1/erase" in actions and b"throat" not in actions + bytes_in(site.folder / "index")


def test_https_names_what_is_wrong_with_a_request_and_describes_itself(site, members):
    curator = https(site, members.credential("a", Role.CURATOR))
    faulty = [{"id": "1", "text": "Zqx", "readers": ["public"]}, {"id": "2", "text": "Zqx", "readers": []}]
    for path, request, cause in (
        ("search", {"json": {"query": "Zqx", "groups": ["heart"]}}, "groups: it is not offered"),
        ("search", {"json": {"query": "Zqx", "subject": ""}}, "give a subject"),
        ("add", {"json": {"documents": faulty}}, "documents.1: the document has no readers"),
        ("erase", {"json": {"id": "open", "subject": "Zqx"}}, "either"),
        (
            "erase",
            {"content": '{"id": "open"}', "headers": {"Content-Type": "text/plain"}},
            "application/json",
        ),
    ):
        response = curator.post(f"/v1/{path}", **request)
        assert response.status_code == 400 and cause in response.text and "Zqx" not in response.text
    assert ids(site.curator.search(["Zqx"], 9)[0]) == ["open"]
    validate(description := curator.get("/openapi.json").json())
    assert [*description["paths"]] == ["/v1/search", "/v1/ask", "/v1/add", "/v1/erase"]


def test_a_curator_syncs_and_lists_only_what_they_may_read(site, tmp_path):
    for rows, removed in (("s1,rash,public\ns2,rash,skin\ns3,rash,public", 0), ("s1,rash,public", 2)):
        (file := tmp_path / "rows.csv").write_text(f"id,text,readers\n{rows}")
        assert command("sync", site.address, file, "--pki", site.pki)["removed"] == removed
        listed = [one["id"] for one in command("list", site.address, "--pki", site.pki)["documents"]]
        assert listed == ["open", "s1", *["s3"] * (not removed)]
    reader = RemoteIndex(site.address, site.insider)
    for call in (reader.documents, lambda: reader.prune(str(file), [])):
        with pytest.raises(PolicyError):
            call()
    assert site.curator.prune(str(file), []) == 1


@contextmanager
def chat_server(replies):
    """Stands for a site's own LLM server: it gives each reply in turn, and keeps the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requests.append((self.path, self.headers["Authorization"], body))
            status, text = replies.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


def test_the_sites_own_endpoint_reads_only_the_callers_passages_and_is_held_to_them(
    members, tmp_path, monkeypatch
):
    monkeypatch.setenv("LLM_KEY", "sesame")
    replies = [
        (200, "<think>Hm.</think> It is mild."),
        (200, "Severe, 9 of 10."),
        (200, "Not found."),
        (307, "mild"),
    ]
    with chat_server(replies) as (url, requests):
        reader = {"url": url, "model": "llm", "api_key_env": "LLM_KEY"}
        with retriever(members, tmp_path, method="bm25", reader=reader, checker="none") as (_, curator):
            curator.add([*DOCUMENTS, document("closed", "severe cough", "heart")])
            good, invented, refused, unasked = curator.ask(
                ["Which is the cough?"] * 3 + ["Which is the rash?"]
            )
            with pytest.raises(RunError, match="status 307"):
                curator.ask(["cough"])
    assert (good.text, good.found, ids(good.citations)) == ("It is mild.", True, ["open"])
    assert {(one.text, one.found) for one in (invented, refused, unasked)} == {(NOT_FOUND, False)}
    assert [request[:2] for request in requests] == [("/v1/chat/completions", "Bearer sesame")] * 4
    assert all("mild cough" in body and "severe" not in body for _, _, body in requests)


def leaks():
    return [
        REGISTRY.get_sample_value("reticent_retriever_leaks", {"kind": k}) for k in ("restricted", "erased")
    ]


def test_the_auditor_finds_no_leak_and_its_canaries_reach_no_reader(site, members, tmp_path):
    def rounds():
        return REGISTRY.get_sample_value("reticent_retriever_probes_total", {"result": "clean"}) or 0

    credential, before, deadline = members.credential("a", Role.AUDITOR), rounds(), time.monotonic() + 120
    with watching(RetrieverWatch(address=site.address, every=1), credential, tmp_path):
        while rounds() < before + 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert leaks() == [0, 0]
    groups = f"{canaries.OPEN},{canaries.CLOSED}"
    pem = members.authorities["a"].issue(Role.READER, path=tmp_path / "claims.pem", groups=groups)
    for reader in (site.outsider, Credential(members.pki("a"), Role.READER, pem)):
        assert [hit.id for hit in RemoteIndex(site.address, reader).search(["locker"], 9)[0]] == ["open"]


def test_the_auditor_sees_a_broken_policy_and_a_restore_that_lost_the_erasure_log(
    members, tmp_path, monkeypatch
):
    @contextmanager
    def watch(state):
        with retriever(members, tmp_path, method="bm25", reader=None, state=tmp_path / state) as (address, _):
            yield RetrieverProber(address, members.credential("a", Role.AUDITOR), tmp_path)

    def withdrawn(*_):
        raise PolicyError("withdrawn")

    def restore():
        shutil.rmtree(tmp_path / "index")
        shutil.copytree(tmp_path / "backup", tmp_path / "index")

    with watch("state") as probes:
        assert probes.probe() == "clean"
        shutil.copytree(tmp_path / "index", tmp_path / "backup")
        with monkeypatch.context() as fault:
            fault.setattr(handler, "_groups", lambda caller: {canaries.OPEN, canaries.CLOSED})
            fault.setattr(handler.RetrieverHandler, "ask", withdrawn)
            assert (probes.probe(), leaks()) == ("leak", [2, 0])
            fault.setattr(handler, "_groups", lambda caller: set())
            assert probes.probe() == "error"
    restore()
    with watch("state") as probes:
        assert probes.probe() == "clean"
    restore()
    shutil.rmtree(tmp_path / "state")
    command("reapply", tmp_path / "index", "--new-log", "--state", tmp_path / "lost")
    with watch("lost") as probes:
        assert (probes.probe(), leaks()) == ("leak", [0, 1])
