"""A real kube-apiserver judges the charts. It has no controllers, so the test makes each pod itself."""

import secrets
import subprocess
import time
from contextlib import ExitStack

import httpx
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deploy.charts import MOST, helm
from programs import program
from reticent.simulation.ports import free_addresses


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A client, and the flags that lead helm to the same server."""
    etcd, apiserver, _ = map(program, ("etcd", "kube-apiserver", "helm"))
    folder = tmp_path_factory.mktemp("api-server")
    store, peer, address = free_addresses(3)
    token = secrets.token_hex(16)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(*form, serialization.NoEncryption())
    (folder / "key").write_bytes(key)
    commands = (
        f"--data-dir=etcd --listen-client-urls=http://{store} --advertise-client-urls=http://{store} "
        f"--listen-peer-urls=http://{peer}",
        f"--etcd-servers=http://{store} --cert-dir=. --token-auth-file=tokens --bind-address=127.0.0.1 "
        f"--secure-port={address.partition(':')[2]} --advertise-address=127.0.0.1 "
        "--endpoint-reconciler-type=none --service-account-issuer=test --service-account-key-file=key "
        "--service-account-signing-key-file=key",
    )
    with ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for path, flags in zip((etcd, apiserver), commands, strict=True):
            process = subprocess.Popen([path, *flags.split()], cwd=folder, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        headers = {"Authorization": f"Bearer {token}"}
        client = stack.enter_context(
            httpx.Client(
                base_url=f"https://{address}", headers=headers, verify=False, trust_env=False, timeout=120
            )
        )
        while not _is_ready(client):
            assert all(one.poll() is None for one in processes), (folder / "log").read_text()[-2000:]
            time.sleep(0.5)
        config = {
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": f"https://{address}", "insecure-skip-tls-verify": True},
                }
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (folder / "kubeconfig").write_text(yaml.safe_dump(config))
        yield client, ("--kubeconfig", folder / "kubeconfig", "--kube-context=test")


def _is_ready(client):
    try:
        return client.get("/readyz").is_success
    except httpx.TransportError:
        return False


@pytest.mark.parametrize(
    ("chart", "everything", "services"),
    [("host", False, 1), ("host", True, 2), ("institution", False, 2), ("institution", True, 4)],
)
def test_the_charts_pods_are_accepted_under_restricted(server, tmp_path, chart, everything, services):
    client, flags = server
    name = f"{chart}-{services}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    client.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}).raise_for_status()
    within = f"/v1/namespaces/{name}"
    client.post(f"/api{within}/serviceaccounts", json={"metadata": {"name": "default"}}).raise_for_status()

    flags += ("--set=silo.machines=2",) * (everything and chart == "institution")
    done = helm("install", chart, tmp_path, MOST[chart] if everything else {}, "--namespace", name, *flags)
    assert done.returncode == 0, done.stderr
    workloads = client.get(f"/apis/apps{within}/statefulsets").json()["items"]
    assert len(workloads) == services
    for workload in workloads:
        pod = workload["spec"]["template"]
        pod["metadata"]["generateName"] = "pod-"
        made = client.post(f"/api{within}/pods", json=pod)
        assert made.status_code == 201, made.text
        (container,) = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert {"cpu", "memory"} <= container["resources"]["limits"].keys()

        del container["securityContext"]["capabilities"]
        assert 'violates PodSecurity \\"restricted' in client.post(f"/api{within}/pods", json=pod).text
