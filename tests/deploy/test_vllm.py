"""vLLM in the silo's pod, as the chart renders it. vLLM itself does not run."""

import pytest

from deploy.charts import MOST, claim, helm, peer, render
from deploy.test_api_server import server  # noqa: F401
from reticent.settings.loader import parse_settings
from reticent.settings.service import SiloConfig

ON = {"enabled": True, "model": "Qwen/Qwen2.5-7B-Instruct"}
PASSWORD = {"name": "CHARTS_URL", "value": "secret"}


def values(vllm=ON, **silo):
    """Everything else that a silo can have, too."""
    most = MOST["institution"]
    return most | {"silo": most["silo"] | {"env": [PASSWORD], "vllm": vllm} | silo}


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    return render("institution", tmp_path_factory.mktemp("vllm"), values())


def pod(rendered):
    return rendered["StatefulSet"]["reticent-silo"]["spec"]["template"]["spec"]


def serving(rendered):
    text = rendered["ConfigMap"]["reticent-silo"]["data"]["silo.yaml"]
    return parse_settings(text, SiloConfig, origin="silo.yaml").serving


def flags(container):
    return dict(one.partition("=")[::2] for one in container["args"][1:])


def variables(container):
    return {one["name"]: one.get("value") for one in container["env"]}


def mounts(container):
    return {one["name"]: (one["mountPath"], one.get("readOnly", False)) for one in container["volumeMounts"]}


def test_the_silo_is_told_where_vllm_listens_and_reads_adapters(rendered):
    (silo, vllm), config = pod(rendered)["containers"], serving(rendered)
    assert (config.https, config.readers, config.server.kind) == ("0.0.0.0:8443", ("cardiology",), "vllm")
    assert config.server.url == "http://{--host}:{--port}/v1".format_map(flags(vllm))
    assert mounts(silo)["adapters"] == (str(config.server.adapters), False)
    assert mounts(vllm)["adapters"] == (str(config.server.adapters), True)
    assert "--enable-lora" in flags(vllm) and variables(vllm)["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] == "1"


def test_a_silo_that_serves_only_grpc_can_use_vllm(tmp_path):
    config = serving(render("institution", tmp_path, values(https=False, config={"serving": {}})))
    assert (config.https, config.server.kind) == (None, "vllm")


def test_vllm_shares_only_models_and_adapters_with_the_silo(rendered):
    spec = pod(rendered)
    silo, vllm = spec["containers"]
    assert mounts(silo).keys() & mounts(vllm).keys() == {"models", "adapters"}
    writes = {name for name, (_, read_only) in mounts(vllm).items() if not read_only}
    assert writes == mounts(vllm).keys() - mounts(silo).keys() == {"vllm-tmp", "vllm-shm"}
    assert PASSWORD in silo["env"] and PASSWORD not in vllm["env"]
    assert not spec["automountServiceAccountToken"] and "shareProcessNamespace" not in spec
    assert vllm["securityContext"] == silo["securityContext"]


def test_vllm_opens_no_port_to_another_pod(rendered, tmp_path):
    _, vllm = pod(rendered)["containers"]
    env, off = variables(vllm), render("institution", tmp_path, values(ON | {"enabled": False}))
    assert flags(vllm)["--host"] == env["VLLM_HOST_IP"] == "127.0.0.1" and "ports" not in vllm
    assert env["GLOO_SOCKET_IFNAME"] == env["NCCL_SOCKET_IFNAME"] == "lo"
    assert rendered["NetworkPolicy"] == off["NetworkPolicy"]
    ports = [
        {name: one["spec"]["ports"] for name, one in each["Service"].items()} for each in (rendered, off)
    ]
    assert ports[0] == ports[1]
    assert "vllm" not in str(off)


def test_vllm_neither_reports_nor_logs_nor_caches_prompts(rendered):
    _, vllm = pod(rendered)["containers"]
    assert {"--no-enable-prefix-caching", "--no-enable-log-requests"} <= flags(vllm).keys()
    assert flags(vllm)["--generation-config"] == "vllm"
    quiet = ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE")
    assert {variables(vllm)[name] for name in quiet} == {"1"}


def test_the_silo_stays_reachable_while_vllm_is_down(rendered):
    _, vllm = pod(rendered)["containers"]
    assert rendered["Service"]["reticent-silo"]["spec"]["publishNotReadyAddresses"]
    assert "initContainers" not in pod(rendered)
    health = serving(rendered).server.url.replace("/v1", "/health")
    assert all(health in vllm[probe]["exec"]["command"][-1] for probe in ("startupProbe", "livenessProbe"))


def test_a_paused_silo_runs_no_vllm(tmp_path):
    containers = pod(render("institution", tmp_path, values(paused=True)))["containers"]
    assert [one["name"] for one in containers] == ["silo"]


def test_vllm_is_sized_apart_from_the_silo(tmp_path):
    sizes = {"revision": "1234567", "maxLength": 1_048_576, "maxRank": 64, "maxAdapters": 2, "gpus": 4}
    chosen = ON | sizes | {"args": ["--gpu-memory-utilization=0.8", "--enforce-eager"]}
    silo, vllm = pod(render("institution", tmp_path, values(chosen)))["containers"]
    assert [one["resources"]["limits"]["nvidia.com/gpu"] for one in (silo, vllm)] == [2, 4]
    names = ("--revision", "--max-model-len", "--max-lora-rank", "--max-loras", "--tensor-parallel-size")
    assert [flags(vllm)[name] for name in names] == list(map(str, sizes.values()))
    assert (vllm["args"][0], vllm["args"][-2:]) == (ON["model"], chosen["args"])


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (values(https=False, config={}), "needs a silo that serves"),
        (values(config={"serving": {"server": {"kind": "vllm"}}}), "remove one of them"),
        (values({"enabled": True}), "silo.vllm.model is empty"),
        (values(models={}), "needs silo.models"),
        (values(models=claim("records")), "must not be the claim"),
        (values(models=claim("old-state")), "must not be the claim"),
        (values(machines=2), "cannot go with silo.machines"),
        (values() | {"networkPolicy": {"enabled": False}}, "needs networkPolicy.enabled"),
        (values(ON | {"maxRank": 24}), "/silo/vllm/maxRank"),
        (values(ON | {"model": "--grpc"}), "/silo/vllm/model"),
        *(
            (values(ON | {"args": [flag]}), "/silo/vllm/args/0")
            for flag in ("--host=0.0.0.0", "--hos=::", "--config", "--enable_prefix_caching")
        ),
    ],
)
def test_bad_values_for_vllm_are_refused_by_name(tmp_path, given, named):
    done = helm("template", "institution", tmp_path, given, "--kube-version=1.34.0")
    assert done.returncode != 0
    assert named in done.stderr


def test_a_silo_can_be_given_a_server_elsewhere_with_its_key_and_a_way_there(tmp_path):
    own = {"kind": "vllm", "url": "https://llm.example.org/v1", "api_key_env": "LLM_KEY"}
    key = {"name": "LLM_KEY", "valueFrom": {"secretKeyRef": {"name": "llm", "key": "key"}}}
    rule = {"to": peer("llm"), "ports": [{"port": 443}]}
    given = values({}, config={"serving": {"server": own}}, env=[key], egress=[rule])
    rendered = render("institution", tmp_path, given)
    (silo,) = pod(rendered)["containers"]
    assert serving(rendered).server.url == own["url"] and key in silo["env"]
    assert rule in rendered["NetworkPolicy"]["reticent-silo"]["spec"]["egress"]


def test_the_pod_with_vllm_is_accepted_under_restricted(server, rendered):  # noqa: F811
    client, _ = server
    namespace = {"name": "vllm", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    client.post("/api/v1/namespaces", json={"metadata": namespace}).raise_for_status()
    within, strict = "/api/v1/namespaces/vllm", {"fieldValidation": "Strict"}
    client.post(f"{within}/serviceaccounts", json={"metadata": {"name": "default"}}).raise_for_status()
    for kind, body in (
        ("pods", {"metadata": {"name": "silo"}, "spec": pod(rendered)}),
        ("services", rendered["Service"]["reticent-silo"]),
    ):
        made = client.post(f"{within}/{kind}", params=strict, json=body)
        assert made.status_code == 201, made.text
