"""Tokens and key sets in the shapes that Entra ID documents, and that Keycloak issues."""

import base64
import time

import jwt
import openai
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding

from reticent.errors import AuthenticationError, InputError, PolicyError, UnavailableError
from reticent.identity import Role
from reticent.identity.pem import read_certificate
from reticent.serving.oidc import OidcVerifier
from reticent.serving.token_claims import REPEAT_SECONDS
from reticent.settings.loader import parse_settings
from reticent.settings.service import ConsoleOidc, Oidc
from serving_clients import identity_provider

TENANT, OTHER_TENANT = "aaaabbbb-0000-cccc-1111-dddd2222eeee", "9188040d-6c67-4c5b-b112-36a304b66dad"
API, CLIENT = "00001111-aaaa-2222-bbbb-3333cccc4444", "11112222-bbbb-3333-cccc-4444dddd5555"
GROUP = "07dd8a60-bf6d-4e17-8844-230b77145381"
WELL_KNOWN = "/.well-known/openid-configuration"
CONSOLE = {"url": "https://127.0.0.1:8444", "officers": ["privacy"]}


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


class Issuer:
    """One tenant or realm of the loopback provider. Each key's entry is given less the key itself."""

    def __init__(self, site, provider, key, path, entries, **claims):
        self.provider, self.path, self._key, self._ca = provider, path, key, site.pki / "root.crt"
        self.claims = {"iss": provider.url + path, "iat": int(time.time())} | claims
        public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), True)
        chain = [base64.b64encode(read_certificate(self._ca).public_bytes(Encoding.DER)).decode()]
        shared = {"kty": "RSA", "use": "sig", "n": public["n"], "e": public["e"], "x5c": chain}
        self.discovery = {"issuer": self.claims["iss"], "jwks_uri": f"{provider.url}{path}/keys"}
        provider.documents[path + WELL_KNOWN] = self.discovery
        provider.documents[f"{path}/keys"] = {"keys": [shared | entry for entry in entries]}

    def token(self, kid="signing", **changes):
        return self.provider.token(kid, self._key, "RS256", **self.claims | changes)

    def settings(self, kind=Oidc, **settings):
        return kind(**{"issuer": self.claims["iss"], "audience": API, "ca": self._ca} | settings)

    def asking(self, kind=Oidc, clock=time.monotonic, **settings):
        """Gives the caller that a token makes, with some of its claims changed."""
        verifier = OidcVerifier(self.settings(kind, **settings), clock)
        return lambda **changes: verifier.identify(self.token(**changes), "a")


@pytest.fixture
def provider(site):
    with identity_provider(site.authority.issue(Role.EXPERT)) as provider:
        yield provider


@pytest.fixture
def entra(site, provider, key):
    tenants = {"signing": TENANT, "shared": "{tenantid}", "foreign": OTHER_TENANT}
    entries = [{"kid": kid, "x5t": kid, "issuer": f"{provider.url}/{t}/v2.0"} for kid, t in tenants.items()]
    claims = {"aud": API, "azp": CLIENT, "tid": TENANT, "ver": "2.0", "scp": "Notes.Read Ask"}
    return Issuer(site, provider, key, f"/{TENANT}/v2.0", entries, **claims, groups=[GROUP])


@pytest.fixture
def keycloak(site, provider, key):
    entries = [{"kid": "signing", "alg": "RS256"}, {"kid": "encrypting", "alg": "RSA-OAEP", "use": "enc"}]
    claims = {
        "aud": [API, "account"],
        "typ": "Bearer",
        "azp": "chat",
        "scope": "openid ask profile",
        "realm_access": {"roles": ["offline_access", "nurse"]},
        "resource_access": {"llm.example.org": {"roles": ["reader"]}, "account": {"roles": ["view-profile"]}},
        "groups": ["/cardiology"],
    }
    return Issuer(site, provider, key, "/realms/hospital", entries, **claims)


def test_an_application_of_the_tenant_is_no_reader_without_the_scope(site, entra):
    site.serve(oidc=entra.settings(scope="Ask"))
    with pytest.raises(openai.PermissionDeniedError, match="lacks the scope `Ask`"):
        site.client(key=entra.token(scp=None, idtyp="app")).completions.create(model="echo", prompt="x")
    assert not site.backend.asked
    most = [f"{number:08x}{GROUP[8:]}" for number in range(200)]  # that Entra ID puts in a token
    answer = site.client(key=entra.token(groups=most)).completions.create(model="echo", prompt="x")
    assert answer.groups == most


def test_a_scope_and_a_role_must_each_be_there_whole(entra):
    ask = entra.asking(scope="Ask", role="Reader")
    assert ask(roles=["Other", "Reader"]).role == ask(scp=["Ask"], roles="Reader").role == Role.READER
    for scopes in (None, "Ask.All", "ask", "Reader"):
        with pytest.raises(PolicyError, match="lacks the scope `Ask`"):
            ask(scp=scopes, roles=["Reader", "Ask"])
    for roles in (None, ["Readers"], ["Not Reader"], {"Reader": False}):
        with pytest.raises(PolicyError, match="lacks the role `Reader` in `roles`"):
            ask(scp="Ask Reader", roles=roles)
    assert entra.asking(role="Reader")(scp=None, idtyp="app", roles=["Reader"]).role == Role.READER


def test_a_role_counts_only_at_the_client_that_is_named(keycloak):
    ask = keycloak.asking(scope="ask", role="reader", roles_claim="resource_access.llm.example.org.roles")
    assert ask().role == Role.READER
    with pytest.raises(PolicyError, match="lacks the role"):
        ask(resource_access={"llm": {"roles": ["reader"]}}, realm_access={"roles": ["reader"]})


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({}, "set `oidc.scope` or `oidc.role`"),
        ({"scope": "ask", "audience": [API, "account"]}, "every client the audience `account`"),
        ({"scope": "ask"}, None),
        ({"role": "reader"}, None),
        ({"kind": ConsoleOidc, **CONSOLE}, None),
    ],
)
def test_a_config_that_lets_in_too_many_is_warned_of_at_start(caplog, settings, warning):
    settings = {"issuer": "https://127.0.0.1", "audience": API} | settings
    OidcVerifier(settings.pop("kind", Oidc)(**settings))
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


def test_entras_version_1_needs_its_own_issuer_and_may_have_either_audience(entra):
    issuer = f"{entra.provider.url}/sts/{TENANT}/"
    old = {"iss": issuer, "ver": "1.0", "azp": None, "appid": CLIENT, "aud": f"api://{API}"}
    with pytest.raises(AuthenticationError, match="requestedAccessTokenVersion"):
        entra.asking()(**old)
    path = f"/{TENANT}{WELL_KNOWN}?appid={API}"
    entra.provider.documents[path] = entra.discovery | {"issuer": issuer}
    for entry in entra.provider.documents[f"{entra.path}/keys"]["keys"]:
        del entry["issuer"]
    ask = entra.asking(issuer=issuer, discovery=entra.provider.url + path, audience=[API, f"api://{API}"])
    assert ask(**old).groups == ask(**old | {"aud": API}).groups == {GROUP}
    with pytest.raises(AuthenticationError, match=r"not in `oidc\.audience`"):
        ask(**old | {"aud": f"api://{CLIENT}"})


def test_only_the_tenants_own_keys_and_tokens_count(entra, caplog):
    ask = entra.asking()
    assert ask().name == ask(kid="shared").name == "token:ada"
    with pytest.raises(AuthenticationError, match="no key"):
        ask(kid="foreign")
    with pytest.raises(AuthenticationError, match=r"not `oidc\.issuer`"):
        ask(kid="shared", iss=f"{entra.provider.url}/{OTHER_TENANT}/v2.0", tid=OTHER_TENANT)
    entra.discovery["issuer"] = f"{entra.provider.url}/{{tenantid}}/v2.0"  # as `common` calls itself
    with pytest.raises(UnavailableError):
        entra.asking()()
    assert entra.discovery["issuer"] in caplog.text


def test_only_keycloaks_plain_access_tokens_make_a_reader(keycloak):
    ask = keycloak.asking()
    assert ask().role == Role.READER
    logout = {"http://schemas.openid.net/event/backchannel-logout": {}}
    for changes, cause in (
        ({"typ": "ID"}, "send an access token"),
        ({"typ": "Logout", "events": logout}, "send an access token"),
        ({"typ": None, "events": logout}, "send an access token"),
        ({"cnf": {"x5t#S256": "a"}}, "bound to a key"),
        ({"typ": "DPoP", "cnf": {"jkt": "a"}}, "bound to a key"),
        ({"aud": "account"}, "audience"),
        ({"sub": None}, "no `sub` claim"),
        ({"kid": "encrypting"}, "no key"),
    ):
        with pytest.raises(AuthenticationError, match=cause):
            ask(**changes)


def test_a_path_gives_its_own_group_and_no_other(keycloak):
    for root, path, groups in (
        (None, "/Cardiology", {"/cardiology", "cardiology"}),
        (None, "/external/cardiology", {"/external/cardiology", "external/cardiology"}),
        (None, "/cardiology/students", {"/cardiology/students", "cardiology/students"}),
        (None, "external/cardiology", {"external/cardiology"}),
        (None, "//cardiology", {"//cardiology"}),
        (None, "/ ／cardiology", set()),
        ("/hospital", "/hospital／cardiology", set()),
        (None, "/x,cardiology", set()),
        ("/Hospital", "/hospital/cardiology", {"/hospital/cardiology", "cardiology"}),
        ("/hospital/", "/hospital", {"/hospital"}),
        ("/hospital", "/cardiology", {"/cardiology"}),
        ("/hospital", "/hospital-b/cardiology", {"/hospital-b/cardiology"}),
        ("/hospital", "/b/hospital/cardiology", {"/b/hospital/cardiology"}),
        ("/hospital", "/hospital~/cardiology", {"/hospital~/cardiology"}),
        ("/", "cardiology", set()),
    ):
        assert keycloak.asking(groups_root=root)(groups=[path]).groups == groups, (root, path)


def test_a_nested_claim_is_found_whatever_dots_its_names_hold(keycloak):
    url = "https://example.org/claims.groups"
    shadowed = {"llm": {"roles": ["a"]}, "llm.roles": {"roles": ["b"]}}
    for path, changes, groups in (
        ("realm_access.roles", {}, {"offline_access", "nurse"}),
        ("resource_access.llm.example.org.roles", {}, {"reader"}),
        ("resource_access.llm.roles", {}, set()),
        ("resource_access.llm.roles", {"resource_access": shadowed}, {"a"}),
        (f"resource_access.{url}.roles", {"resource_access": {url: {"roles": ["a"]}}}, {"a"}),
        (url, {url: "a"}, {"a"}),
        ("resource_access", {}, set()),
        ("a.b", {"a.b": ["whole"], "a": {"b": ["nested"]}}, {"whole"}),
        ("a.b.c", {"a.b": {"c": ["one"]}, "a": {"b.c": ["other"]}}, set()),
    ):
        assert keycloak.asking(groups_claim=path)(**changes).groups == groups, path


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"_claim_names": {"groups": "src1"}}, "group overage"),
        ({"hasgroups": True}, "group overage"),
        ({}, "lists none in `groups`"),
        ({"groups": ["CN=Cardiology,OU=Wards"]}, "a comma"),
        ({"groups": ["Cardiology"]}, "needs full paths"),
    ],
)
def test_the_log_says_why_a_caller_has_no_groups_once_an_hour(entra, caplog, changes, cause):
    now = 0.0
    ask = entra.asking(clock=lambda: now, scope="Ask", groups_root="/")
    sources = {"src1": {"endpoint": f"{entra.provider.url}/getMemberObjects"}}
    for now, logged in ((0.0, 1), (1.0, 1), (REPEAT_SECONDS, 2)):
        assert not ask(**{"groups": None, "_claim_sources": sources, "sub": f"ada{now}"} | changes).groups
        assert [cause in message for message in caplog.messages] == [True] * logged
    assert not any(word in caplog.text for word in ("eyJ", "ada0", "Cardiology"))
    assert entra.provider.fetches == 0  # which counts requests for any other path


def test_the_console_takes_its_own_id_tokens_and_reads_their_groups_alike(entra, keycloak):
    ask = keycloak.asking(ConsoleOidc, groups_root="/hospital", **CONSOLE)
    own = {"typ": "ID", "aud": API, "azp": API, "scope": None, "groups": ["/hospital/privacy"]}
    assert ask(**own).role == Role.OFFICER
    assert ask(**own | {"groups": ["/external/privacy"]}).role == Role.READER
    for changes in ({"typ": "Bearer"}, {"typ": "Logout"}, {"azp": "chat"}):
        with pytest.raises(AuthenticationError, match="not an ID token of this console"):
            ask(**own | changes)
    ask = entra.asking(ConsoleOidc, groups_claim="roles", **CONSOLE)
    assert ask(azp=None, scp=None, roles=["Privacy"]).role == Role.OFFICER
    for changes in ({}, {"azp": None, "appid": CLIENT}):
        with pytest.raises(AuthenticationError, match="not an ID token of this console"):
            ask(roles=["Privacy"], **changes)


@pytest.mark.parametrize(
    ("kind", "text", "fault"),
    [
        (Oidc, "audience: []", "audience"),
        (Oidc, "audience: a\nscope:", "scope: has no value"),
        (Oidc, "audience: a\nrole: ''", "role"),
        (Oidc, "audience: a\ngroups_root: hospital", "groups_root"),
        (Oidc, "audience: a\ndiscovery: http://login.invalid", "https://"),
        (ConsoleOidc, "audience: a\nurl: https://a.invalid\nofficers: [a]\nscope: a", "remove `scope`"),
        (ConsoleOidc, "audience: [a, b]\nurl: https://a.invalid\nofficers: [a]", "audience"),
    ],
)
def test_a_setting_that_could_not_hold_is_refused(kind, text, fault):
    with pytest.raises(InputError, match=fault):
        parse_settings(f"issuer: https://login.invalid\n{text}", kind, origin="x")
