"""A backend is handed only an identity and groups that were verified."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from typer.testing import CliRunner

from reticent.errors import AuthenticationError, InputError, UnavailableError
from reticent.identity import Role
from reticent.identity.pem import read_certificate
from reticent.serving.oidc import KEYS_SECONDS, MAX_WAITING, RETRY_SECONDS, OidcVerifier
from reticent.settings.loader import parse_settings
from reticent.settings.service import Oidc, Serving
from reticent_cli.commands import pki
from serving_clients import client_tls, identity_provider


def who(client):
    answer = client.completions.create(model="echo", prompt="x")
    return answer.role, answer.groups


def run_pki(site, *arguments):
    arguments = [*map(str, arguments), "--dir", str(site.pki.parent)]
    return CliRunner().invoke(pki.app, arguments, catch_exceptions=False).stdout.strip()


@pytest.fixture
def provider(site):
    pem = site.authority.issue(Role.EXPERT)
    with identity_provider(pem) as provider:
        provider.settings = Oidc(issuer=provider.url, audience="reticent", ca=site.pki / "root.crt")
        yield provider


def test_nobody_is_answered_without_proof(site):
    site.serve()
    with httpx.Client(
        base_url=f"https://{site.https}/v1", verify=client_tls(site.pki), trust_env=False
    ) as http:
        for headers in ({}, {"Authorization": "Basic YTpi"}, {"Authorization": "Bearer rtk-guess"}):
            assert http.get("/models", headers=headers).status_code == 401
            assert http.post("/completions", headers=headers, json={}).status_code == 401
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{site.https}/v1/models", trust_env=False)
    assert not site.backend.asked and who(site.client()) == ("reader", [])


def test_a_certificates_groups_follow_the_one_rule_and_outlast_renewal(site):
    (site.pki / "curator.pem").unlink()
    pem = run_pki(site, "issue", "curator", "--groups", " Cardiology ;WARD  7,Kardiologie Süd")
    expected = ("curator", ["cardiology", "kardiologie süd", "ward 7"])
    assert who(site.serve().client(pem=pem)) == expected
    run_pki(site, "renew")
    assert who(site.client(pem=pem)) == expected
    host, _, port = site.https.partition(":")
    with client_tls(site.pki).wrap_socket(
        socket.create_connection((host, port)), server_hostname=host
    ) as link:
        assert x509.load_der_x509_certificate(link.getpeercert(True)) == read_certificate(
            site.pki / "silo.pem"
        )


def test_only_the_institutions_own_readers_and_curators_are_let_in(site):
    site.serve()
    with pytest.raises(openai.PermissionDeniedError):
        who(site.client(pem=site.pki / "analyst.pem"))
    for pem in (site.members.pki("b") / "reader.pem", site.authority.issue(Role.READER, days=-0.01)):
        with pytest.raises(openai.APIConnectionError):
            who(site.client(pem=pem))
    assert not site.backend.asked


def test_another_members_certificate_carries_no_groups_here(site):
    for authority in site.members.authorities.values():
        authority.issue(Role.READER, groups=["cardiology"])
    site.serve()
    assert [site.inference(name).generate(["x"], 1) for name in "ab"] == [["cardiology"], [""]]


def test_revoking_takes_effect_on_a_live_connection(site):
    key = run_pki(site, "issue", "reader", "--api-key", "--groups", "Oncology")
    (entry,) = (site.pki / "keys").iterdir()
    assert key not in entry.name + entry.read_text()
    pem = site.pki / "reader.pem"
    for client, groups, file in (
        (site.serve().client(key=key), ["oncology"], entry),
        (site.client(pem=pem), [], pem),
    ):
        assert who(client) == ("reader", groups)
        run_pki(site, "revoke", file)
        with pytest.raises(openai.AuthenticationError, match="revoked"):
            who(client)
    with pytest.raises(openai.AuthenticationError):
        who(site.client(key=site.keys.issue(Role.READER, days=-1)[0]))


def test_no_certificate_can_be_issued_to_pass_for_another_role(site):
    with pytest.raises(InputError, match="cannot name a host"):
        site.authority.issue(Role.SILO, hosts=["Auditor.reticent.internal"])
    run_pki(site, "renew", "--https-host", "llm.invalid")
    named = {
        role
        for role in Role
        if b"llm.invalid" in read_certificate(site.pki / f"{role}.pem").tbs_certificate_bytes
    }
    assert named == {Role.SILO, Role.RETRIEVER, Role.EXPERT}
    with pytest.raises(InputError, match="serves no HTTPS"):
        site.authority.issue(Role.READER, hosts=["llm.invalid"])
    with pytest.raises(InputError, match="only a reader or a curator"):
        site.authority.issue(Role.SILO, groups=["a"])
    with pytest.raises(InputError, match="only a reader, a curator or an officer"):
        site.keys.issue(Role.AUDITOR)


def test_a_token_makes_a_reader_only_if_every_claim_holds(site, provider):
    site.serve(oidc=provider.settings)
    token = provider.token(groups=["Cardiology ", "CN=x,oncology", "x；oncology", 7])
    assert who(site.client(key=token)) == ("reader", ["cardiology"])
    for refused in (
        provider.token(aud="another"),
        provider.token(iss="https://127.0.0.1"),
        provider.token(exp=time.time() - 120),
        provider.token(nbf=time.time() + 120),
        provider.token(exp=None),
        provider.token(sub=None),
        provider.token(key=ec.generate_private_key(ec.SECP256R1())),
        provider.token(key="s" * 32, algorithm="HS256"),
        provider.token(algorithm="none"),
        "not.a.token",
    ):
        with pytest.raises(openai.AuthenticationError):
            who(site.client(key=refused))
    assert who(site.client()) == ("reader", [])


def test_the_providers_keys_are_followed_and_not_believed_for_ever(provider):
    now = 0.0
    issuer, first = OidcVerifier(provider.settings, lambda: now), provider.token()
    assert issuer.identify(first, "a").name == "token:ada"
    provider.add_key("second")
    del provider.keys["first"]
    with pytest.raises(AuthenticationError):
        issuer.identify(provider.token("second"), "a")
    assert provider.fetches == 1
    now += RETRY_SECONDS
    assert issuer.identify(provider.token("second"), "a")
    with pytest.raises(AuthenticationError):
        issuer.identify(first, "a")
    provider.up, now = False, now + KEYS_SECONDS + 1
    with pytest.raises(UnavailableError):
        issuer.identify(provider.token("second"), "a")


def test_keys_are_taken_only_over_a_verified_link(provider):
    with pytest.raises(UnavailableError):
        OidcVerifier(provider.settings.model_copy(update={"ca": None})).identify(provider.token(), "a")
    with pytest.raises(InputError, match="https://"):
        parse_settings("https: a:1\noidc: {issuer: 'http://login.invalid', audience: a}", Serving, origin="x")


def test_a_provider_that_hangs_holds_up_few_callers_and_none_with_a_known_key(provider):
    now = 0.0
    issuer = OidcVerifier(provider.settings, lambda: now)
    issuer.identify(provider.token(), "a")
    provider.answering.clear()
    provider.add_key("second")
    now += RETRY_SECONDS
    with ThreadPoolExecutor(MAX_WAITING + 1) as pool:
        calls = [pool.submit(issuer.identify, provider.token("second"), "a") for _ in range(MAX_WAITING + 1)]
        assert isinstance(next(as_completed(calls)).exception(), UnavailableError)
        assert issuer.identify(provider.token(), "a")
        provider.answering.set()
    assert (sum(call.exception() is None for call in calls), provider.fetches) == (MAX_WAITING, 2)
