"""The real images and charts on a real kubelet, for `make test-cluster`. Each test builds on the last."""

import json
import os
import re
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
import yaml

from deploy.up import members
from deploy.up.demo import SERVICES, WITH_RETRIEVER, Demo
from deploy.up.images import LOCAL, WITHOUT_GPU, Images
from deploy.up.kube import Kube, manifest
from deploy.up.members import HOST, INSTITUTIONS, MEMBERS, MONITORING, namespace
from deploy.up.shell import RETICENT, ROOT, run
from loans import LOANS, make_tiny_encoder, write_loans
from reticent.errors import InputError
from reticent.identity.pem import read_certificate

FIRST, SECOND, _ = INSTITUTIONS
ROUNDS = 4
SILO = "--config=/config/silo.yaml"
# The gate is enforced, with limits that chance cannot reach.
AUDIT = {"limits": {"membership_auc": 0.95, "exposure_bits": 5, "extraction_rate": 0.2}}
SCHEMA = yaml.load(LOANS, yaml.BaseLoader)
SCHEMA["features"] = dict(sorted(SCHEMA["features"].items()))  # as Helm leaves them in the site policy


def tiny_models(cache):
    """In the layout of the hub's cache, where `make up` finds the real ones."""
    from retrieval.tiny_networks import make_network
    from tiny_models import make_tiny_model

    for name, make in {"gpt2": make_tiny_model, "bert": make_tiny_encoder, "t5": make_network}.items():
        model, commit = cache / f"models--tiny--{name}", "0" * 40
        make(model / "snapshots" / commit, *(["t5"] if name == "t5" else []))
        (model / "refs").mkdir()
        (model / "refs/main").write_text(commit)
    return {"model": "tiny/gpt2", "llm": "tiny/gpt2", "encoder": "tiny/bert", "reader": "tiny/t5"}


def load(name):
    pipe = (
        'buildah push --quiet "$0" "docker-archive:/dev/stdout:$0" | ctr --namespace=k8s.io images import -'
    )
    run("bash", "-o", "pipefail", "-c", pipe, name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    images = Images("buildah", LOCAL, os.environ["RETICENT_TEST_TAG"], WITHOUT_GPU)
    names = ("localhost/pause:latest", "localhost/prometheus:test", *map(images.name, images.variants))
    with ThreadPoolExecutor(1) as pool:
        loading = pool.map(load, names)
        models = tiny_models(Path(os.environ["HF_HUB_CACHE"]))
        list(loading)
    kube = Kube("kubernetes-super-admin@kubernetes")
    loans = {"path": "/data/loans.csv", "size": 500, "schema": SCHEMA}
    site = {"audit": AUDIT, "more_datasets": {"loans": loans}}
    return Demo(
        kube, folder, images, prometheus="localhost/prometheus:test", cross_encoders=(), **site, **models
    )


@pytest.fixture(scope="module")
def jobs():
    return {}


def until(what, seconds=900):
    deadline = time.monotonic() + seconds
    while not (found := what()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return found


def inside(demo, member, role, *command):
    return demo.kube.kubectl(namespace(member), "exec", f"reticent-{role}-0", "--", *command)


def pod_ids(demo):
    listing = demo.kube.get("", "pods", "--all-namespaces")["items"]
    return {
        (one["metadata"]["namespace"], one["metadata"]["name"]): one["metadata"]["uid"] for one in listing
    }


def upgrade_silo(demo, member, **changes):
    chart, values = demo.release(member)
    values["silo"] |= changes
    demo.kube.install(namespace(member), chart, values)
    demo.kube.wait(namespace(member))


def sync_pki(demo, member):
    """As the manual has it."""
    (lines,) = re.findall(
        r"^put\(\).*?^sync_pki$", (ROOT / "docs/guide/deployment.md").read_text(), re.M | re.S
    )
    lines = lines.replace("-n reticent", f"-n {namespace(member)}")
    run("bash", "-e", "-o", "pipefail", "-c", f"cd {demo.members / member}\n{lines}")


def budget(demo, member):
    return json.loads(inside(demo, member, "silo", "reticent", "budget", "show", SILO, "--json"))[
        "populations"
    ]


def submit(demo, **spec):
    (demo.folder / "next.json").write_text(json.dumps(spec))
    return demo.job("submit", demo.folder / "next.json")["id"]


def report(demo, member, job_id):
    path = f"/state/silo/runs/{job_id}/report.json"
    return json.loads(until(lambda: inside(demo, member, "silo", "sh", "-c", f"cat {path} || true")))


def ask(demo, member, role, port, command, *arguments):
    with demo.kube.forward(namespace(member), f"reticent-{role}", port) as address:
        pki = demo.members / member / "pki"
        return json.loads(run(*RETICENT, *command.split(), address, *arguments, "--pki", pki, "--json"))


def passages(demo):
    (result,) = ask(demo, WITH_RETRIEVER, "retriever", 7452, "index ask", "What of the income?")["results"]
    assert isinstance(result["answer"], str)
    return {one["id"] for one in result["passages"]}


def consult(demo, income=4400):
    question = f"Income: {income}, Region: north. Was it repaid?"
    (result,) = ask(demo, HOST, "expert", 7441, "expert ask", question, "--expert=loans")["results"]
    return result


def test_a_job_runs_across_three_namespaces_to_a_released_model(demo, jobs):
    jobs["demo"] = demo.up()
    for member in INSTITUTIONS:
        found = report(demo, member, jobs["demo"])
        assert found["verdict"] == "released"
        assert [one["silos"] for one in found["rounds"]] == [list(INSTITUTIONS)] * 2
        assert "</html>" in (demo.folder / f"{member}.html").read_text()
    inside(demo, FIRST, "silo", "reticent", "model", "verify", f"/state/silo/runs/{jobs['demo']}")


def test_a_second_make_up_changes_nothing(demo, jobs):
    before = pod_ids(demo)
    assert demo.up() == jobs["demo"]
    assert pod_ids(demo) == before


def test_the_pods_are_unprivileged_and_the_slim_image_has_no_torch(demo):
    facts = "id -u; grep ' / ' /proc/mounts | cut -d' ' -f4 | cut -d, -f1; cd /pki; ls *.pem *.key || true"
    for member, role in ((HOST, "aggregator"), (FIRST, "silo"), (FIRST, "auditor")):
        assert inside(demo, member, role, "sh", "-c", facts).split() == ["10001", "ro", f"{role}.pem"]
    finding = "import importlib.util as u; print(u.find_spec('torch'))"
    assert inside(demo, HOST, "aggregator", "python", "-c", finding) == "None\n"


def test_a_running_silo_is_backed_up(demo):
    inside(demo, SECOND, "silo", "reticent", "backup", "silo", SILO, "--out=/tmp/backup")
    demo.kube.kubectl(namespace(SECOND), "cp", "reticent-silo-0:/tmp/backup", str(demo.folder / "backup"))
    assert any((demo.folder / "backup").iterdir())


def test_a_job_finishes_though_a_silo_and_the_aggregator_are_deleted_mid_round(demo, jobs):
    from reticent.federation.analyst import Analyst
    from reticent.settings.loader import load_settings
    from reticent.settings.service import AnalystConfig
    from reticent.v1.aggregator_pb2 import Stage

    training, privacy = {"max_length": 64}, {"epsilon": 6, "delta": 1e-5}
    spec = {"task": "text", "model": demo.model, "dataset": "notes", "seed": 1}
    jobs["private"] = submit(demo, **spec, rounds=ROUNDS, training=training, privacy=privacy)
    before = pod_ids(demo)
    with demo.analyst() as config:
        analyst = Analyst(load_settings(config, AnalystConfig))
        until(lambda: analyst.status(jobs["private"]).round >= 2)
        # The round cannot end without this silo, so the aggregator too is deleted in the middle of it.
        demo.kube.kubectl(namespace(SECOND), "delete", "pod", "reticent-silo-0", "--now")
        status = analyst.status(jobs["private"])
    demo.kube.kubectl(namespace(HOST), "delete", "pod", "reticent-aggregator-0", "--now")
    assert status.stage == Stage.STAGE_TRAINING
    print(f"\nThe pods were deleted in round {status.round} of {ROUNDS}.")
    until(lambda: len(pod_ids(demo)) == len(before))
    demo.kube.kubectl(
        namespace(HOST), "wait", "pod/reticent-aggregator-0", "--for=condition=Ready", "--timeout=10m"
    )

    ended = demo.job("watch", jobs["private"])
    assert ended["stage"] == "released"
    assert [one["silos"] for one in ended["rounds"]] == [list(INSTITUTIONS)] * ROUNDS
    assert len({report(demo, member, jobs["private"])["model_digest"] for member in INSTITUTIONS}) == 1
    replaced = {pod for pod, uid in pod_ids(demo).items() if uid != before[pod]}
    assert replaced == {(namespace(SECOND), "reticent-silo-0"), (namespace(HOST), "reticent-aggregator-0")}


def test_the_retriever_answers_from_what_the_reader_may_read(demo):
    rows = ["id,text,readers", "open,Income is high,public", "gone,Income is low,public", "shut,Income,staff"]
    (file := demo.folder / "passages.csv").write_text("\n".join(rows))
    ask(demo, WITH_RETRIEVER, "retriever", 7452, "index add", file)
    assert passages(demo) == {"open", "gone"}
    ask(demo, WITH_RETRIEVER, "retriever", 7452, "index erase", "--id=gone")
    assert passages(demo) == {"open"}


def test_the_expert_answers_once_a_silo_has_published_it(demo, jobs):
    header, *rows = write_loans(demo.folder / "loans.csv", 1500).read_text().splitlines()
    for number, member in enumerate(INSTITUTIONS):
        patch = {"data": {"loans.csv": "\n".join([header, *rows[number::3]])}}
        demo.kube.kubectl(namespace(member), "patch", "configmap/notes", "--patch", json.dumps(patch))
    for member in INSTITUTIONS:
        until(lambda member=member: "loans.csv" in inside(demo, member, "silo", "ls", "/data"))
    spec = {"task": "table", "schema": SCHEMA, "dataset": "loans", "rounds": 1}
    jobs["table"] = submit(demo, **spec, privacy={"epsilon": 4, "delta": 1e-5})
    assert demo.job("watch", jobs["table"])["stage"] == "released"
    report(demo, FIRST, jobs["table"])
    address = f"reticent-expert.{namespace(HOST)}.svc:7441"
    publish = ("reticent", "expert", "publish", f"/state/silo/runs/{jobs['table']}", address)
    inside(demo, FIRST, "silo", *publish, "--institution", HOST)
    answer = consult(demo)
    assert (answer["expert"], answer["features"]["Income"]) == ("loans", 4400)
    # In the table, those who earn over 2,500 repay. Only an expert that learned it gives both answers.
    assert (answer["answer"], consult(demo, income=300)["answer"]) == ("yes", "no")


def test_renewals_and_revocations_reach_running_pods(demo, jobs):
    home, before = demo.members / FIRST, pod_ids(demo)
    key = run(*RETICENT, "pki", "issue", "reader", "--api-key", "--dir", home).strip()
    run(*RETICENT, "pki", "renew", "silo", "--dir", home)
    sync_pki(demo, FIRST)
    renewed = read_certificate(home / "pki/silo.pem").serial_number
    trust = ssl.create_default_context(cafile=home / "pki/root.crt")
    request = {"model": jobs["demo"], "prompt": "Synthetic", "max_tokens": 4}

    def answers_with_the_new_certificate():
        with (
            demo.kube.forward(namespace(FIRST), "reticent-silo", 8443) as address,
            httpx.Client(verify=trust, headers={"Authorization": f"Bearer {key}"}, timeout=120) as client,
        ):
            reply = client.post(f"https://{address}/v1/completions", json=request)
            shown = reply.extensions["network_stream"].get_extra_info("ssl_object").getpeercert()
            return reply.is_success and int(shown["serialNumber"], 16) == renewed

    until(answers_with_the_new_certificate, 300)
    run(*RETICENT, "pki", "revoke", *home.glob("pki/keys/*"), "--dir", home)
    sync_pki(demo, FIRST)
    until(lambda: not answers_with_the_new_certificate(), 300)
    assert pod_ids(demo) == before


def test_prometheus_scrapes_every_service_and_holds_the_alerts(demo):
    with demo.kube.forward(namespace(MONITORING), "prometheus", 9090) as address:

        def get(path, **parameters):
            return httpx.get(f"http://{address}/api/v1/{path}", params=parameters, timeout=60).json()["data"]

        services = sum(map(len, SERVICES.values()))
        until(lambda: len(get("query", query="up == 1")["result"]) == services, 120)
        rules = [rule for group in get("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}


def test_helm_upgrade_keeps_all_state(demo, jobs):
    def state():
        return {
            "jobs": demo.job("list"),
            "budgets": [budget(demo, one) for one in INSTITUTIONS],
            "reports": [report(demo, one, job_id) for one in INSTITUTIONS for job_id in jobs.values()],
            "passages": passages(demo),
            "expert": consult(demo),
        }

    before, pods = state(), pod_ids(demo)
    assert all(before["budgets"])
    newer = replace(demo, images=replace(demo.images, tag="newer"))
    for variant in demo.images.variants:
        run(
            "ctr",
            "--namespace=k8s.io",
            "images",
            "tag",
            demo.images.name(variant),
            newer.images.name(variant),
        )
    for member in MEMBERS:
        newer.kube.install(namespace(member), *newer.release(member))
    for member in MEMBERS:
        demo.kube.wait(namespace(member))
    assert {pod for pod, uid in pod_ids(demo).items() if uid == pods[pod]} == {
        (namespace(MONITORING), "prometheus-0")
    }
    assert state() == before


def test_a_silo_restored_onto_an_empty_volume_gets_its_later_charges_back(demo, jobs):
    before, kube = budget(demo, SECOND), demo.kube
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kube.apply(namespace(SECOND), manifest("PersistentVolumeClaim", "restored", spec=size))
    upgrade_silo(demo, SECOND, state={"existingClaim": "restored"}, paused=True)
    kube.kubectl(namespace(SECOND), "cp", str(demo.folder / "backup"), "reticent-silo-0:/tmp/backup")
    inside(demo, SECOND, "silo", "reticent", "restore", "silo", "/tmp/backup", SILO)
    assert budget(demo, SECOND) != before
    upgrade_silo(demo, SECOND, state={"existingClaim": "restored"})
    inside(demo, SECOND, "silo", "reticent", "reconcile", "silo", SILO)
    assert budget(demo, SECOND) == before
    assert report(demo, SECOND, jobs["demo"])["verdict"] == "released"


def test_an_officer_forgets_a_person_and_withdraws_an_expert_in_the_console(demo, jobs):
    home = demo.members / WITH_RETRIEVER
    (file := demo.folder / "theirs.csv").write_text("id,text,readers,subject\ntheirs,Income fell,public,P7")
    ask(demo, WITH_RETRIEVER, "retriever", 7452, "index add", file, "--subject=subject")
    assert "theirs" in passages(demo)
    trust = ssl.create_default_context(cafile=home / "pki/root.crt")
    trust.load_cert_chain(home / "pki/officer.pem")
    with (
        demo.kube.forward(namespace(WITH_RETRIEVER), "reticent-silo", 8444) as address,
        httpx.Client(base_url=f"https://{address}", verify=trust, timeout=120) as http,
    ):
        form = {
            "csrf": re.search(r'name="csrf" value="(\w+)"', http.get("/people").text)[1],
            "confirmed": "yes",
        }
        assert "1 document in indexes" in http.post("/people/forget", data=form | {"subject": "P7"}).text
        assert http.post(f"/releases/{jobs['table']}/withdraw", data=form | {"reason": "Stale"}).is_redirect
    assert passages(demo) == {"open"}
    until(lambda: not ask(demo, HOST, "expert", 7441, "expert list")["experts"], 60)
    until(lambda: report(demo, INSTITUTIONS[2], jobs["table"])["withdrawal"], 60)


def test_make_down_deletes_only_what_make_up_made(demo):
    demo.kube.kubectl("", "create", "namespace", "reticent-other")
    members.make_members(strangers := demo.folder / "strangers")
    with pytest.raises(InputError, match="did not make it"):
        members.claim_namespaces(demo.kube, strangers)
    assert members.delete_namespaces(demo.kube, strangers) == []
    assert sorted(members.delete_namespaces(demo.kube, demo.members)) == sorted(members.NAMESPACES)
    left = demo.kube.kubectl("", "get", "namespaces", "--output=name").split()
    assert [name for name in left if "reticent" in name] == ["namespace/reticent-other"]
