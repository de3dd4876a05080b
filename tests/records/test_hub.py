"""The real hub client, against a server on loopback that speaks the hub's two routes."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from records.forms import parquet

# The client reads its endpoint once, on import, so it runs in a process of its own.
CLIENT = """
import json, sys
from reticent.errors import InputError
from reticent.records import read_records
from reticent.settings.policy import Dataset

def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        sys.exit(f"the test tried to reach {arguments[0]}")

def read(options):
    try:
        return " ".join(f"{record.id}={record.text}" for record in read_records(Dataset(**options)))
    except InputError as error:
        return str(error)

sys.addaudithook(stay_on_loopback)
print(json.dumps([read(options) for options in json.loads(sys.argv[1])]))
"""
COMMIT = "c0ffee00" * 5
REPOSITORIES = {
    "ward/notes": {
        "README.md": b"# Notes",
        "notes.py": b"raise SystemExit",
        "data/train-00000-of-00002.parquet": parquet([["id", "text"], ["007", "one"]]),
        "data/train-00001-of-00002.parquet": parquet([["id", "text"], ["008", "two"]]),
        "data/test-00000-of-00001.parquet": parquet([["id", "text"], ["009", "three"]]),
    },
    "ward/languages": {"en/train.csv": b"id,text\n007,yes\n", "de/train.csv": b"id;text\n007;ja\n"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body)

    def do_HEAD(self):
        owner, name, *rest = self.path.split("?")[0].split("/datasets/")[1].split("/")
        files = REPOSITORIES.get(f"{owner}/{name}")
        if files is None:
            body = b""
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in files]
            body = json.dumps({"id": f"{owner}/{name}", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = files["/".join(rest[2:])]
        self.send_response(200 if files else 404)
        if not files:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body


@pytest.fixture
def read(tmp_path):
    def run(*datasets, offline=False):
        environment = {
            **{
                k: v
                for k, v in os.environ.items()
                if not k.upper().startswith(("HF_", "HUGGING", "HTTP", "ALL_"))
            },
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": str(int(offline)),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        options = json.dumps([{"path": one} if isinstance(one, str) else one for one in datasets])
        return json.loads(subprocess.check_output([sys.executable, "-c", CLIENT, options], env=environment))

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        server.shutdown()


def test_a_split_is_read_from_all_its_files_and_then_offline(read, tmp_path):
    test = {"path": "hf://datasets/ward/notes", "split": "test"}
    assert read("hf:ward/notes", test) == ["007=one 008=two", "009=three"]
    assert not list(tmp_path.rglob("*.py"))
    next(tmp_path.rglob("train-00001-of-00002.parquet")).unlink()
    partial, whole = read("hf:ward/notes", test, offline=True)
    assert "only 1 of its 2 files" in partial
    assert whole == "009=three"


def test_subsets_are_not_mixed_and_what_cannot_be_had_is_named(read):
    german, english, mixed, absent, no_split, no_prefix = read(
        "hf:ward/languages/de",
        "hf:ward/languages@main/en/train.csv",
        "hf:ward/languages",
        "hf:ward/absent",
        {"path": "hf:ward/notes", "split": "validation"},
        "ward/notes",
    )
    assert (german, english) == ("007=ja", "007=yes")
    assert "several subsets" in mixed
    assert "hf:ward/absent: cannot be had" in absent
    assert "no table of the split `validation`" in no_split
    assert "no such file" in no_prefix
