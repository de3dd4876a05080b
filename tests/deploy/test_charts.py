"""What the charts render, checked against the services that will read it."""

import json
import re

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from deploy.charts import MOST, helm, peer, render
from deploy.up.kube import CHARTS, ROOT
from members import Members
from reticent.errors import UnavailableError
from reticent.identity import Principal, Role
from reticent.identity.authority import _draft, _key_pem, _name
from reticent.identity.pem import PEM, read_key
from reticent.rpc.client import RpcClient
from reticent.rpc.server import serving
from reticent.settings.loader import parse_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.retrieval import RetrieverConfig
from reticent.settings.service import AggregatorConfig, AuditorConfig, ExpertConfig, ServiceConfig, SiloConfig
from reticent.simulation.ports import free_addresses
from reticent.training.distributed.cluster import Cluster

CONFIGS = {
    "aggregator.yaml": AggregatorConfig,
    "expert.yaml": ExpertConfig,
    "silo.yaml": SiloConfig,
    "auditor.yaml": AuditorConfig,
    "retriever.yaml": RetrieverConfig,
    "site.yaml": SitePolicy,
}


@pytest.fixture(scope="module")
def most(tmp_path_factory):
    folder = tmp_path_factory.mktemp("charts")
    return {chart: render(chart, folder, values) for chart, values in MOST.items()}


def pods(rendered):
    return {
        name.removeprefix("reticent-"): one["spec"]["template"]["spec"]
        for name, one in rendered["StatefulSet"].items()
    }


def volumes(pod):
    return {one["name"]: one for one in pod["volumes"]}


def arrows(rendered):
    """Each allowed connection, as "FROM -> TO:PORT". Between two pods, both ends must allow it."""

    def name(peer):
        if "namespaceSelector" in peer:
            return peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"]
        return peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"]

    deny = rendered["NetworkPolicy"]["reticent-deny"]["spec"]
    assert (deny.keys(), deny["policyTypes"]) == ({"podSelector", "policyTypes"}, ["Ingress", "Egress"])
    for one in rendered["StatefulSet"].values():
        assert (
            deny["podSelector"]["matchLabels"].items()
            <= one["spec"]["template"]["metadata"]["labels"].items()
        )
    allowed = {"from": set(), "to": set()}
    for role in (own := pods(rendered)):
        policy = rendered["NetworkPolicy"][f"reticent-{role}"]["spec"]
        for way, side in (("ingress", "from"), ("egress", "to")):
            for rule in policy.get(way) or ():
                assert rule[side] and rule["ports"]  # an empty list would mean all
                ends = [(name(peer), role) if side == "from" else (role, name(peer)) for peer in rule[side]]
                allowed[side] |= {(*pair, port["port"]) for pair in ends for port in rule["ports"]}
    assert all(one[0] in own and one[1] not in own for one in allowed["to"] - allowed["from"])
    assert all(one[0] not in own for one in allowed["from"] - allowed["to"])
    return {"{} -> {}:{}".format(*one) for one in allowed["from"] | allowed["to"]}


def test_only_the_designs_arrows_are_open(most, tmp_path):
    assert arrows(render("host", tmp_path, {})) == {"members -> aggregator:7440"}
    least = {"silo -> host:7440", "silo -> auditor:7451", "auditor -> silo:7450"}
    dns = {"silo -> kube-system:53", "auditor -> kube-system:53"}
    assert arrows(render("institution", tmp_path, {})) == least | dns
    assert arrows(most["host"]) == {
        *(f"{who} -> {to}" for who in ("members", "clients") for to in ("aggregator:7440", "expert:7441")),
        *("clients -> expert:8443", "prometheus -> aggregator:9440", "prometheus -> expert:9440"),
        *("expert -> aggregator:7440", "expert -> dns:53"),
    }
    assert arrows(most["institution"]) == least | {
        *("silo -> host:7441", "auditor -> retriever:7452", "retriever -> auditor:7451"),
        *("silo -> retriever:7452", "officers -> silo:8444"),
        *(f"clients -> {to}" for to in ("silo:7450", "silo:8443", "retriever:7452", "retriever:8443")),
        *(f"prometheus -> {role}:9440" for role in ("silo", "auditor", "retriever")),
        *(f"{role} -> dns:53" for role in ("silo", "auditor", "retriever")),
    }


def test_an_institution_opens_no_port_to_the_outside_and_the_host_never_its_metrics(most):
    exposed = [
        (name, [port["name"] for port in one["spec"]["ports"]])
        for rendered in most.values()
        for name, one in rendered["Service"].items()
        if one["spec"].get("type", "ClusterIP") != "ClusterIP"
    ]
    assert exposed == [("reticent-aggregator", ["grpc"])]


def test_a_pod_holds_its_own_key_alone_and_only_the_silo_holds_records(most):
    for role, pod in (pods(most["host"]) | pods(most["institution"])).items():
        assert volumes(pod)["pki"]["projected"]["sources"][0]["secret"]["items"] == [
            {"key": f"{role}.pem", "path": f"{role}.pem"}
        ]
        assert ("data" in volumes(pod)) == (role == "silo")
    records = volumes(pods(most["institution"])["silo"])["data"]
    assert records["persistentVolumeClaim"] == {"claimName": "records", "readOnly": True}


def test_the_services_accept_their_configs(most):
    files = {
        name: parse_settings(text, CONFIGS[name], origin=name)
        for rendered in most.values()
        for one in rendered["ConfigMap"].values()
        for name, text in one["data"].items()
    }
    assert files.keys() == CONFIGS.keys()
    assert files["aggregator.yaml"].max_values == 2_000_000_000
    assert (files["silo.yaml"].serving.https, files["silo.yaml"].serving.readers) == (
        "0.0.0.0:8443",
        ("cardiology",),
    )
    assert files["auditor.yaml"].retriever.every == 60
    assert files["silo.yaml"].retriever == files["auditor.yaml"].retriever.address
    assert files["silo.yaml"].console.https == "0.0.0.0:8444"
    assert files["expert.yaml"].host.address == "reticent-aggregator:7440"
    assert files["retriever.yaml"].auditor == files["silo.yaml"].auditor == "reticent-auditor:7451"


def test_gpus_choose_the_image(most):
    containers = {role: pod["containers"][0] for role, pod in pods(most["institution"]).items()}
    variants = {role: one["image"].rpartition("-")[2] for role, one in containers.items()}
    assert variants == {"silo": "cuda", "auditor": "slim", "retriever": "cpu"}
    assert containers["silo"]["resources"]["limits"]["nvidia.com/gpu"] == 2
    assert {"name": "RETICENT_DEVICES", "value": "2"} in containers["silo"]["env"]


@pytest.mark.parametrize(
    ("chart", "values", "named"),
    [
        ("host", {"name": ""}, "/name"),
        ("host", {"networkPolicy": {"members": []}}, "networkPolicy.members is empty"),
        ("host", {"aggregator": {"gpus": 1}}, "gpus"),
        ("institution", {"host": {"address": "no-port"}}, "/host/address"),
        ("institution", {"networkPolicy": {"host": []}}, "networkPolicy.host is empty"),
        ("institution", {"silo": {"data": {"hostPath": {"path": "/srv"}}}}, "hostPath"),
        (
            "institution",
            {"silo": {"machines": 2}, "networkPolicy": {"enabled": False}},
            "silo.machines needs",
        ),
        ("institution", {"silo": {"config": {"site_state": "/tmp"}}}, "site_state"),
        ("institution", {"silo": {"egress": [{"to": [], "ports": [{"port": 443}]}]}}, "/silo/egress/0/to"),
    ],
)
def test_bad_values_are_refused_by_name(tmp_path, chart, values, named):
    done = helm("template", chart, tmp_path, values, "--kube-version=1.34.0")
    assert done.returncode != 0
    assert named in done.stderr


def test_the_charts_agree_with_each_other_and_with_the_package():
    schemas = [json.loads((CHARTS / chart / "values.schema.json").read_text()) for chart in MOST]
    assert schemas[0]["definitions"] == schemas[1]["definitions"]
    for chart in MOST:
        version = yaml.safe_load((CHARTS / chart / "Chart.yaml").read_text())["appVersion"]
        assert f'\nversion = "{version}"\n' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize("chart", MOST)
def test_the_alerts_and_the_dashboard_ship_unchanged(tmp_path, chart):
    wanted = {"serviceMonitor": True, "rules": True, "dashboard": True}
    rendered = render(chart, tmp_path, {"monitoring": wanted})
    rules = yaml.safe_load((CHARTS / "monitoring/alerts.yaml").read_text())
    assert rendered["PrometheusRule"]["reticent"]["spec"] == rules
    dashboard = rendered["ConfigMap"]["reticent-dashboard"]["data"]["reticent.json"]
    assert dashboard == (CHARTS / "monitoring/dashboard.json").read_text()
    monitor = rendered["ServiceMonitor"]["reticent"]["spec"]
    scraped = [
        name
        for name, one in rendered["Service"].items()
        if monitor["selector"]["matchLabels"].items() <= one["metadata"]["labels"].items()
        and monitor["endpoints"][0]["port"] in [port["name"] for port in one["spec"]["ports"]]
    ]
    assert len(scraped) == len(rendered["StatefulSet"])


def test_a_service_can_use_the_certificate_that_cert_manager_is_asked_for(tmp_path):
    values = {"pki": {"certManager": {"issuerRef": {"name": "root"}}}}
    rendered = render("institution", tmp_path, values)
    (asked,) = [one["spec"] for one in rendered["Certificate"].values()]
    mounted = {role: volumes(pod)["pki"]["projected"]["sources"][0] for role, pod in pods(rendered).items()}
    assert mounted["silo"]["secret"]["name"] == asked["secretName"]
    assert mounted["auditor"]["secret"]["name"] == "reticent-pki"
    members, key = Members(tmp_path, ["st-marys"]), ec.generate_private_key(ec.SECP256R1())
    authority = members.authorities["st-marys"]
    names = [*map(x509.UniformResourceIdentifier, asked["uris"]), *map(x509.DNSName, asked["dnsNames"])]
    subject = _name(*asked["subject"]["organizations"], asked["commonName"])
    certificate = (
        _draft(subject, authority.root.subject, key, x509.random_serial_number(), 30)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(read_key(authority.folder / "root.key"), hashes.SHA256())
    )
    (authority.folder / "silo.pem").write_bytes(_key_pem(key) + certificate.public_bytes(PEM))
    config = ServiceConfig(pki=authority.folder, state=tmp_path / "state", listen=free_addresses(1)[0])
    config.state.mkdir()
    auditor = members.credential("st-marys", Role.AUDITOR)
    client = RpcClient(config.listen, Principal("st-marys", Role.SILO), auditor, health_pb2_grpc.HealthStub)

    def check():
        with client.stub() as stub:
            return stub.Check(health_pb2.HealthCheckRequest(), timeout=60).status

    with serving(config, members.credential("st-marys"), {}, lambda server: None):
        assert check() == health_pb2.HealthCheckResponse.SERVING
        authority.revoke(certificate)
        with pytest.raises(UnavailableError, match="was revoked"):
            check()


def test_the_manuals_values_are_accepted(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guide/deployment.md").read_text(), re.DOTALL)
    institution, host = map(yaml.safe_load, blocks)
    assert render("host", tmp_path, host)["Service"]["reticent-aggregator"]["spec"]["type"] == "LoadBalancer"
    files = render("institution", tmp_path, institution)["ConfigMap"]["reticent-silo"]["data"]
    assert "notes" in parse_settings(files["site.yaml"], SitePolicy, origin="site.yaml").datasets


def test_a_silo_alone_gets_its_databases_url_and_a_way_there(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guide/sources.md").read_text(), re.DOTALL)
    policy, values = map(yaml.safe_load, blocks)
    rendered = render("institution", tmp_path, values | {"site": policy})
    (site,) = {
        one["data"]["site.yaml"] for one in rendered["ConfigMap"].values() if "site.yaml" in one["data"]
    }
    assert parse_settings(site, SitePolicy, origin="site").datasets["charts"].sql.url_env == "CHARTS_URL"
    assert [role for role, pod in pods(rendered).items() if "CHARTS_URL" in str(pod)] == ["silo"]
    assert ["silo" in name for name, one in rendered["NetworkPolicy"].items() if "5432" in str(one)] == [True]


@pytest.mark.parametrize(
    ("silo", "limits"),
    [
        ({}, {"cpu": 4, "memory": "16Gi"}),
        ({"gpus": 8}, {"cpu": 16, "memory": "80Gi", "nvidia.com/gpu": 8}),
        (
            {"gpus": 1, "resources": {"limits": {"memory": "9Gi"}}},
            {"cpu": 4, "memory": "9Gi", "nvidia.com/gpu": 1},
        ),
    ],
)
def test_a_silos_limits_grow_with_its_gpus_unless_they_are_given(tmp_path, silo, limits):
    (container,) = pods(render("institution", tmp_path, {"silo": silo}))["silo"]["containers"]
    assert container["resources"]["limits"] == limits


def test_a_silos_other_machines_hold_no_secret_and_reach_only_each_other(tmp_path, monkeypatch):
    env = [{"name": "CHARTS_URL", "value": "secret"}, {"name": "NCCL_DEBUG", "value": "WARN"}]
    silo = MOST["institution"]["silo"] | {"machines": 3, "env": env}
    silo["egress"] = [{"to": peer("database"), "ports": [{"port": 5432}]}]
    rendered = render("institution", tmp_path, {"silo": silo})
    spec, own = rendered["StatefulSet"]["reticent-worker"]["spec"], pods(rendered)
    assert (spec["ordinals"]["start"], spec["replicas"]) == (1, 2)
    assert volumes(own["worker"]).keys() == {"tmp", "shm", "models"}
    assert "NCCL_DEBUG" in str(own["worker"]) and "CHARTS_URL" not in str(own["worker"])

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for role in ("silo", "worker"):
        with monkeypatch.context() as patch:
            for one in own[role]["containers"][0]["env"]:
                patch.setenv(one["name"], one.get("value", "1"))
            assert Cluster.of_environment() == Cluster(2, 3, "reticent-silo-0.reticent-silo-metrics", 7453)

    between = rendered["NetworkPolicy"]["reticent-machines"]["spec"]
    (inward,), (outward,) = between["ingress"], between["egress"]
    roles = [one["podSelector"]["matchLabels"]["app.kubernetes.io/component"] for one in inward["from"]]
    assert roles == between["podSelector"]["matchExpressions"][0]["values"] == ["silo", "worker"]
    assert outward["to"] == inward["from"]
    (dns,) = rendered["NetworkPolicy"]["reticent-worker"]["spec"]["egress"]
    assert {port["port"] for port in dns["ports"]} == {53}


def test_a_silo_behind_a_proxy_is_told_of_it_and_may_call_only_its_port(tmp_path):
    route = {
        "address": "aggregator.example.org:443",
        "proxy": "http://proxy:3128",
        "tlsName": "a.example.org",
    }
    rendered = render("institution", tmp_path, MOST["institution"] | {"host": route})
    host = parse_settings(
        rendered["ConfigMap"]["reticent-silo"]["data"]["silo.yaml"], SiloConfig, origin=""
    ).host
    assert (host.proxy, host.tls_name) == (route["proxy"], route["tlsName"])
    assert [arrow[-4:] for arrow in arrows(rendered) if arrow.endswith((":443", ":3128"))] == ["3128"]
