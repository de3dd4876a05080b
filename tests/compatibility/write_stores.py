"""Uses a release as its users would, on made-up data. README.md lists what that leaves behind.

The helpers that it imports from tests/ are the release's own.
"""

import json
import shlex
import shutil
import threading
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import yaml
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import tiny_models
from loans import LOANS, make_tiny_encoder, schema_of, write_loans
from members import Members, write_notes
from reticent.experts.attachment import Attachment
from reticent.identity import Role, authority
from reticent.identity.keys import ApiKeys
from reticent.inference import Query
from reticent.models import open_model
from reticent.retrieval import Document
from reticent.retrieval.remote import RemoteIndex
from reticent.simulation.consortium import free_addresses
from reticent.site.job import SiteJob
from reticent_cli.main import app
from retrieval.tiny_networks import make_network
from sites import Site, eventually

CENTURY = 36500
MODEL, ENCODER, WORDS = "example/tiny", "example/encoder", "example/words"
TEXT = {"task": "text", "model": MODEL}
SMALL = TEXT | {"method": {"rank": 2}}
PRIVATE = SMALL | {"privacy": {"epsilon": 4}, "training": {"batch_size": 8}}
# So few canaries and records can pass only these limits.
AUDIT = {
    "canaries": 12,
    "epsilon_canaries": 12,
    "holdout": 0.3,
    "limits": {"membership_auc": 1, "exposure_bits": 6, "extraction_rate": 1},
}
PATIENTS = {"epsilon": 20, "require_dp": True}
PASSAGES = {"x": "cough fever", "y": "cough rash", "z": "left knee pain", "staff": "acute chest cough"}


def write(root):
    """Returns what the tests compare with. `root` is the working directory."""
    _write_models()
    facts = {"written_at": str(root), "runs": _write_local_runs()}
    _write_index()
    facts |= _write_consortium(root)
    query = Query("The patient", (" denies pain",))
    return facts | {
        "outputs": {command: json.loads(run(command)) for command in _readings(facts)},
        "logprobs": {
            folder: open_model(folder).score([query])[0][0].logprobs.tolist()
            for folder in ("local/runs/plain/model", "local/exports/merged", "local/exports/adapter/model")
        },
    }


def _readings(facts):
    released = f"a/silo/runs/{facts['jobs']['released']}"
    logs = ("host/aggregator", "host/expert", "a/silo", "a/auditor", "a/retriever")
    commands = (
        "model verify local/runs/plain",
        "model verify local/exports/merged",
        "model verify local/exports/adapter",
        f"model verify {released} --pki a/pki",
        "model list local/runs",
        "budget show --state local/state",
        "budget show --state local/state-without-dp",
        "budget show --config a/silo.json",
        "index search local/index cough --state local/state",
        "index search local/index cough --state local/state --groups staff --method bm25",
        "index verify local/receipt.json --state local/state",
        "expert predict local/runs/loans local/applicants.csv",
        "expert ask local/runs/loans 'Income: 4400, Region: north. Was it repaid?'",
        "expert ask local/runs/loans 'Income: 300, Region: south. Was it repaid?'",
        *(f"log verify {state}" for state in logs),
    )
    return [f"{command} --json" for command in commands]


def run(command, code=0):
    done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def _save(path, settings):
    Path(path).write_text(yaml.safe_dump(settings))


def _write_models():
    """In a hub cache, since a model in a folder is stored and fingerprinted by its absolute path."""
    sizes = {"n_embd": 64, "n_inner": 32, "n_layer": 2, "n_head": 4, "n_positions": 256}
    makers = {
        MODEL: tiny_models.make_tiny_model,
        ENCODER: lambda folder: make_network(folder, "bert"),
        WORDS: make_tiny_encoder,
    }
    for name, make in makers.items():
        cache, commit = Path("hub", f"models--{name.replace('/', '--')}"), "1" * 40
        (cache / "refs").mkdir(parents=True)
        (cache / "refs/main").write_text(commit)
        with patch.dict(tiny_models.ARCHITECTURES, gpt2=sizes):
            file = make(cache / "snapshots" / commit) / "model.safetensors"
        # Coarse weights compress well.
        coarse = {key: (value * 32).round() / 32 for key, value in load_file(file).items()}
        save_file(coarse, file, metadata={"format": "pt"})


def _write_local_runs():
    Path("local").mkdir()
    write_notes(Path("local/notes.csv"), 300, 0)
    write_notes(Path("local/few.csv"), 40, 1)
    write_loans(Path("local/loans.csv"))
    Path("local/loans.yaml").write_text(LOANS)
    Path("local/applicants.csv").write_text("Income,Children,Region\n4400,1,north\n300,2,south\n")
    _save("local/plain.yaml", TEXT | {"rounds": 1})
    _save("local/private.yaml", PRIVATE | {"rounds": 2})
    _save("local/stopped.yaml", SMALL | {"rounds": 2})
    _save("local/site.yaml", {"audit": AUDIT})
    # The fingerprint covers this path, so it is absolute. It is never read, since --data replaces it.
    notes = {"path": "/srv/notes.csv", "text": "note", "population": "patients", "size": 40}
    strict = {"audit": AUDIT, "populations": {"patients": PATIENTS}, "datasets": {"default": notes}}
    _save("local/strict-site.yaml", strict)
    commands = {
        "plain": "train local/plain.yaml --data local/notes.csv --text note --subject patient_id",
        "private": "train local/private.yaml --data local/few.csv --site local/strict-site.yaml",
        "loans": "expert train local/loans.csv --schema local/loans.yaml --epsilon 8",
        "stopped": "train local/stopped.yaml --data local/few.csv --text note --site local/site.yaml",
    }
    train = SiteJob.train

    def interrupted(work, start, *arguments):
        if start.round == 1:
            raise KeyboardInterrupt
        return train(work, start, *arguments)

    for name in commands:
        state = "state" if name in ("private", "loans") else "state-without-dp"
        commands[name] += f" --out local/runs/{name} --state local/{state} --json"
        with patch.object(SiteJob, "train", interrupted if name == "stopped" else train):
            run(commands[name], code=130 if name == "stopped" else 0)
    run("model export local/runs/plain --out local/exports/merged")
    run("model export local/runs/plain --out local/exports/adapter --no-merged")
    _attach()
    return commands


def _attach():
    """With its weights rounded before they are written, or they would be most of the archive."""
    write = Attachment.write

    def coarsely(attachment, *arguments):
        for weights in attachment.modules.state_dict().values():
            if weights.numel() > 4096:
                step = 2 ** (weights.std() / 3).log2().round()
                weights.copy_((weights / step).round() * step)
        write(attachment, *arguments)

    with patch.object(Attachment, "write", coarsely):
        run(f"expert attach local/runs/loans --model {MODEL} --encoder {WORDS} --steps 160")


def _write_index():
    rows = (f"{id},{text},P{id},{'staff' if id == 'staff' else 'public'}\n" for id, text in PASSAGES.items())
    Path("local/passages.csv").write_text("id,text,person,readers\n" + "".join(rows))
    run(
        "index add local/index local/passages.csv --subject person --readers-column readers "
        f"--encoder {ENCODER} --state local/state"
    )
    shutil.copytree("local/index", "backups/index")
    Path("local/receipt.json").write_text(run("index erase local/index --subject Px --state local/state"))


def _write_consortium(root):
    lasting = {"ROOT_DAYS": CENTURY, "CLOCK_SKEW": timedelta(days=3650)}
    with patch.multiple(authority, **lasting):
        members = Members(root, ["host", "a", "b"])
        for issuer in members.authorities.values():
            for role in Role:
                issuer.issue(role, days=CENTURY)
    (address,) = free_addresses(1)
    host, a, b = (Site(members, name, address) for name in ("host", "a", "b"))
    for seed, site in enumerate((a, b), 2):
        write_notes(site.folder / "notes.csv", 40, seed)
        notes = {"path": "notes.csv", "text": "note", "subject": "patient_id", "size": 40}
        policy = {
            "models": [MODEL],
            "peers": ["a", "b"],
            "min_contributors": 2,
            "datasets": {
                "default": notes | {"population": "visitors"},
                "patients": notes | {"population": "patients"},
            },
            "populations": {"visitors": {}, "patients": PATIENTS},
            "audit": AUDIT,
        }
        _save(site.folder / "site.yaml", policy)
        for service in ("silo", "auditor"):
            site.configure(service, site="site.yaml")
    _save("a/analyst.yaml", {"pki": "pki", "host": {"name": "host", "address": address}})
    _write_expert_service(host)
    _write_retriever(a)
    key = ApiKeys(members.pki("a")).issue(Role.READER, ["staff"], days=CENTURY)[0]
    return {"jobs": _write_jobs(host, a, b), "api_key": key}


def _write_expert_service(host):
    (host.addresses["expert"],) = free_addresses(1)
    host.configure("expert", model=MODEL, encoder=WORDS)
    # The service would train the same attachment again, and double its share of the archive.
    shutil.copytree("local/runs/loans/attachment", f"host/expert/attachments/{schema_of(LOANS).digest}")
    with host.serving("expert"):
        at = f"{host.addresses['expert']} --pki a/pki --institution host"
        eventually(lambda: run(f"expert publish local/runs/loans {at}"))


def _write_retriever(site):
    address = site.addresses["retriever"]
    curator = RemoteIndex(address, site.members.credential(site.name, Role.CURATOR))
    documents = [
        Document(id, text, frozenset({"staff" if id == "staff" else "public"}), subject=f"P{id}")
        for id, text in PASSAGES.items()
    ]
    with site.serving("retriever"):
        with site.serving("auditor"):
            eventually(lambda: curator.add(documents))
            site.run("backup", "retriever", "--out", "backups/retriever")
            curator.erase("subject", "Px")
        site.configure("auditor", retriever={"address": address})
        planted = site.folder / "auditor/retriever-canaries.json"
        with site.serving("auditor"):
            eventually(lambda: planted.exists() and json.loads(planted.read_text())["whole"])
    site.configure("auditor", retriever=None)


def _write_jobs(host, a, b):
    """The last job that runs stops in round 2, which `a` has trained and `b` has not begun."""
    jobs, train, trained, waiting = {}, SiteJob.train, threading.Event(), threading.Event()

    def submit(name, job):
        _save(f"a/{name}.yaml", {"name": name, "silos": ["a", "b"], "rounds": 1} | job)
        jobs[name] = eventually(lambda: run(f"job submit a/{name}.yaml --config a/analyst.yaml")).strip()
        return jobs[name]

    def stage(job):
        return json.loads(run(f"job status {job} --config a/analyst.yaml --json"))["stage"]

    def stopping(work, start, *arguments):
        if start.round == 1 and work._site.name == "b":
            waiting.set()
            threading.Event().wait()
        update = train(work, start, *arguments)
        if start.round == 1:
            trained.set()
        return update

    with ExitStack() as stack, patch.object(SiteJob, "train", stopping):
        stack.enter_context(host.serving("aggregator"))
        for site in (a, b):
            stack.enter_context(site.serving("auditor"))
            stack.enter_context(site.serving("silo"))
        job = submit("released", SMALL)
        eventually(lambda: all((site.folder / "silo/runs" / job / "report.json").exists() for site in (a, b)))
        run(f"model probe a/silo/runs/{job}")
        a.run("backup", "silo", "--out", "backups/silo")
        job = submit("declined", SMALL | {"dataset": "patients", "seed": 1})
        eventually(lambda: stage(job) == "declined")
        submit("stopped", PRIVATE | {"dataset": "patients", "rounds": 2, "seed": 2})
        eventually(lambda: trained.is_set() and waiting.is_set())
        others = {
            "instruction": TEXT | {"task": "instruction", "defences": {"goldfish": {}, "regularized": True}},
            "classification": PRIVATE | {"task": "classification", "labels": ["mild", "acute"]},
            "retrieval_qa": TEXT | {"task": "retrieval_qa", "retrieval": {"encoder": ENCODER}},
            "table": {"task": "table", "schema": schema_of(LOANS).model_dump(mode="json")},
        }
        for name, other in others.items():
            run(f"job cancel {submit(name, other)} --config a/analyst.yaml")
    host.run("backup", "aggregator", "--out", "backups/aggregator")
    return jobs
