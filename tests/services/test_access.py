"""Who may call what, over real mutual TLS."""

import urllib.request

import grpc
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from members import Members
from reticent.errors import InputError, PolicyError, UnavailableError
from reticent.federation.link import GrpcLink, aggregator_client, poll_request
from reticent.identity import CertificateAuthority, Principal, Role, TrustStore
from reticent.identity.pem import PEM, read_certificate
from reticent.rpc.client import RpcClient
from reticent.v1 import aggregator_pb2 as wire
from reticent.v1.aggregator_pb2_grpc import AggregatorServiceStub
from reticent_aggregator.service import RULES

Code = grpc.StatusCode


@pytest.fixture
def members(tmp_path):
    return Members(tmp_path, ["host", "a", "b"])


@pytest.fixture
def served(members, serve_aggregator):
    with serve_aggregator(members) as addresses:
        yield addresses


@pytest.fixture
def host(served):
    return served[0]


def channel(members, host, pem):
    root = (members.pki("host") / "root.crt").read_bytes()
    options = [("grpc.ssl_target_name_override", "aggregator.reticent.internal")]
    return grpc.secure_channel(host.address, grpc.ssl_channel_credentials(root, pem, pem), options)


def answer(link, method="reticent.v1.AggregatorService/ListJobs"):
    try:
        link.unary_unary(f"/{method}")(b"", timeout=20)
    except grpc.RpcError as error:
        return error.code(), error.details()
    return Code.OK, ""


def certificate(authority, principal, days=1):
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + authority.certify(principal, key, days).public_bytes(PEM)


def test_a_caller_with_no_certificate_is_refused(members, host):
    assert answer(channel(members, host, members.credential("a", Role.ANALYST).pem()))[0] == Code.OK
    assert answer(channel(members, host, None))[0] == Code.UNAVAILABLE
    assert answer(grpc.insecure_channel(host.address))[0] == Code.UNAVAILABLE


def test_a_caller_under_an_unknown_root_is_refused_whatever_name_it_takes(members, host, tmp_path):
    impostor = CertificateAuthority.create(tmp_path / "impostor", "a")
    assert answer(channel(members, host, impostor.issue(Role.ANALYST).read_bytes()))[0] == Code.UNAVAILABLE


def test_one_members_certificate_in_anothers_name_is_refused(members, host):
    pem = certificate(members.authorities["a"], Principal("b", Role.ANALYST))
    code, details = answer(channel(members, host, pem))
    assert code == Code.PERMISSION_DENIED
    assert "names the analyst of b, but that institution's root did not sign it" in details


def test_an_expired_certificate_is_refused(members, host):
    pem = certificate(members.authorities["a"], Principal("a", Role.ANALYST), days=-0.01)
    assert answer(channel(members, host, pem))[0] == Code.UNAVAILABLE


def test_every_method_refuses_every_role_but_its_own(members, host):
    service = wire.DESCRIPTOR.services_by_name["AggregatorService"]
    assert set(RULES) == {f"{service.full_name}/{method.name}" for method in service.methods}
    for role in Role:
        link = channel(members, host, members.credential("a", role).pem())
        for method in RULES:
            owners = [Role.ANALYST if "Job" in method else Role.SILO]
            owners += [Role.EXPERT] * method.endswith("ListWithdrawals")
            code, details = answer(link, method)
            refused = code == Code.PERMISSION_DENIED and "may not call" in details
            assert refused == (role not in owners), (role, method)


@pytest.mark.parametrize("peer", [Principal("b", Role.AGGREGATOR), Principal("host", Role.AUDITOR)])
def test_a_client_talks_only_to_the_peer_that_it_means(members, host, peer):
    client = RpcClient(host.address, peer, members.credential("a", Role.ANALYST), AggregatorServiceStub)
    with pytest.raises(UnavailableError), client.stub() as stub:
        stub.ListJobs(wire.ListJobsRequest(), timeout=20)


def test_revoking_and_dropping_take_effect_on_a_live_connection(members, host):
    links = {name: channel(members, host, members.credential(name, Role.ANALYST).pem()) for name in "ab"}
    assert {answer(link)[0] for link in links.values()} == {Code.OK}
    trust = TrustStore(members.pki("host"))
    revocations = members.authorities["a"].revoke(read_certificate(members.pki("a") / "analyst.pem"))
    (members.pki("host") / "trusted/a.crl").write_bytes(revocations.read_bytes())
    trust.drop("b")
    assert "was revoked" in answer(links["a"])[1]
    assert "no root is pinned for b" in answer(links["b"])[1]


def test_a_credential_still_signs_while_its_file_is_half_written(members):
    credential = members.credential("a")
    before = credential.current()
    credential.path.write_bytes(credential.pem()[:100])
    assert credential.current() == before


def test_renewal_and_new_members_need_no_restart(members, host, tmp_path):
    link = GrpcLink(host, members.credential("a"))
    link.poll(poll_request(""))
    old = read_certificate(members.pki("a") / "silo.pem")
    members.authorities["a"].issue(Role.SILO)
    members.authorities["host"].issue(Role.AGGREGATOR)
    (members.pki("host") / "trusted/a.crl").write_bytes(members.authorities["a"].revoke(old).read_bytes())
    assert link.poll(poll_request("")).version
    newcomer = CertificateAuthority.create(tmp_path / "newcomer", "newcomer")
    TrustStore(members.pki("host")).pin(newcomer.root)
    assert answer(channel(members, host, newcomer.issue(Role.ANALYST).read_bytes()))[0] == Code.OK


def test_a_client_sends_nothing_to_a_revoked_server_even_one_that_lies(members, host, monkeypatch):
    link = GrpcLink(host, members.credential("a"))
    link.poll(poll_request(""))
    revocations = members.authorities["host"].revoke(read_certificate(members.pki("host") / "aggregator.pem"))
    (members.pki("a") / "trusted/host.crl").write_bytes(revocations.read_bytes())
    with pytest.raises(UnavailableError, match="was revoked"):
        link.poll(poll_request(""))
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match=r"(?i)verification|name"):
        patch.setattr(RpcClient, "_identify_server", lambda _, root, pem: (12345, root))
        link.poll(poll_request(""))
    members.authorities["host"].issue(Role.AGGREGATOR)
    assert link.poll(poll_request("")).version


def test_a_certificate_that_cannot_be_read_for_a_moment_is_waited_for(members, host):
    link, path = GrpcLink(host, members.credential("a")), members.pki("a") / "silo.pem"
    moved = path.rename(path.with_name("away"))
    with pytest.raises(UnavailableError, match="cannot read"):
        link.poll(poll_request(""))
    moved.rename(path)
    assert link.poll(poll_request("")).version


def test_a_job_is_hidden_from_members_that_it_does_not_invite(members, host):
    spec = '{"task": "text", "model": "none", "silos": ["a", "host"]}'
    with aggregator_client(host, members.credential("a", Role.ANALYST), AggregatorServiceStub).stub() as stub:
        job = stub.SubmitJob(wire.SubmitJobRequest(spec=spec, id="0" * 32)).status.id
    assert not GrpcLink(host, members.credential("b")).poll(poll_request(job)).HasField("view")
    with (
        pytest.raises(PolicyError),
        aggregator_client(host, members.credential("b", Role.ANALYST), AggregatorServiceStub).stub() as stub,
    ):
        assert not stub.ListJobs(wire.ListJobsRequest()).jobs
        stub.GetJob(wire.GetJobRequest(id=job))


def test_health_and_metrics_answer(members, served):
    host, metrics = served
    stub = health_pb2_grpc.HealthStub(channel(members, host, members.credential("a").pem()))
    request = health_pb2.HealthCheckRequest(service="reticent.v1.AggregatorService")
    assert stub.Check(request).status == health_pb2.HealthCheckResponse.SERVING
    with urllib.request.urlopen(f"http://{metrics}/metrics") as page:
        assert b'reticent_rpc_calls_total{method="grpc.health.v1.Health/Check",status="OK"}' in page.read()


def test_a_pinned_root_is_never_replaced_in_silence(members, tmp_path):
    with pytest.raises(InputError, match="another root is already pinned for a"):
        TrustStore(members.pki("b")).pin(CertificateAuthority.create(tmp_path / "other", "a").root)


def test_an_institutions_analysts_share_one_rate_and_its_silo_is_not_slowed(members, serve_aggregator):
    with serve_aggregator(members, analyst_requests_per_minute=2) as (host, _):
        authority = members.authorities["a"]
        links = [channel(members, host, authority.issue(Role.ANALYST).read_bytes()) for _ in range(3)]
        assert [answer(link)[0] for link in links] == [Code.OK, Code.OK, Code.RESOURCE_EXHAUSTED]
        assert "2 requests a minute" in answer(links[0])[1]
        assert answer(channel(members, host, members.credential("b", Role.ANALYST).pem()))[0] == Code.OK
        assert GrpcLink(host, members.credential("a")).poll(poll_request("")).version
