"""The limits on k and on a query, in a process whose memory and processor time are capped."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from reticent.retrieval.limits import MAX_K, MAX_QUERY
from retrieval.parts import document, make_index

CAPPED = """
import json, os, pathlib, resource, signal, sys
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
import psutil
sys.path.insert(0, sys.argv[1])
from reticent.errors import InputError
from retrieval.parts import reopen

indexes = {name: reopen(pathlib.Path(sys.argv[2]), method=name) for name in ("exact", "compressed", "bm25")}
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 512 * 2**20,) * 2)
signal.setitimer(signal.ITIMER_PROF, 30)
for name, index in indexes.items():
    outcomes = []
    for words, k in json.loads(sys.argv[3]):
        try:
            outcomes.append(len(index.search([" ".join(["pain"] * words)], [], k)[0]))
        except InputError as error:
            outcomes.append(str(error))
    print(json.dumps(outcomes))
"""
TOO_MANY = "k must be from 1 to 1,000"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the caps")
def test_the_limits_on_k_and_on_a_query_hold_under_a_cap_on_memory_and_time(tmp_path):
    make_index(tmp_path / "index").add(document(str(n), f"pain {n}") for n in range(MAX_K + 50))
    cases = [(1, MAX_K + 1), (1, 2**31 - 1), (1, 10**30), (1, -1), (10**6, 1), (MAX_QUERY // 5, MAX_K)]
    arguments = [Path(__file__).parents[1], tmp_path / "index", json.dumps(cases)]
    run = subprocess.run([sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-1000:]
    lines = run.stdout.splitlines()
    assert len(lines) == 3
    for *refusals, too_long, found in map(json.loads, lines):
        assert all(refusal.startswith(TOO_MANY) for refusal in refusals)
        assert "limit of 4,096 characters" in too_long
        assert found == MAX_K
