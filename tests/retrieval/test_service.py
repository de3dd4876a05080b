"""The retriever service and the auditor's probes of it, over real mutual TLS."""

import shutil
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from members import Members
from reticent import api
from reticent.errors import InputError, PolicyError, UnavailableError
from reticent.identity import Credential, Principal, Role
from reticent.inference import Query
from reticent.inference.remote import RemoteInference
from reticent.retrieval import Index, canaries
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
from serving_clients import identity_provider, openai_client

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
            members, folder, encoder=str(tiny_encoder), reader=str(tiny_t5), serving=serving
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
