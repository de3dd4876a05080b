"""Each limit is tried in a process whose memory and processor time are capped."""

import gzip
import json
import subprocess
import sys
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from records.forms import workbook, write
from reticent.records.sources.formats import read_table
from reticent.records.sources.limits import MAX_IN_MEMORY, MAX_RECORD

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the caps")

CAPPED = """
import json, os, pathlib, resource, signal, sys
os.environ.update(OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system")
import openpyxl, pyarrow.parquet
from reticent.errors import InputError
from reticent.records.sources.formats import read_table
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy

resource.setrlimit(resource.RLIMIT_DATA, (512 * 2**20,) * 2)
for path in map(pathlib.Path, sys.argv[1:]):
    signal.setitimer(signal.ITIMER_PROF, 10)
    try:
        if path.suffix == ".yaml":
            outcome = repr(load_settings(path, SitePolicy))
        else:
            outcome = f"{sum(1 for _ in read_table(path))} rows"
    except InputError as error:
        outcome = str(error)
    print(json.dumps([path.name, outcome]), flush=True)
"""
MIB = 2**20
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
MERGES = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(30))


def zip_bomb(path):
    path.write_bytes(workbook([["text"], ["a"]]))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(65 * MIB))


def shared_text(path):
    """It expands too little to count as a bomb."""
    path.write_bytes(workbook([["text"], ["a"]]))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/padding.xml", bytes(3 * MIB), zipfile.ZIP_STORED)
        with archive.open("xl/moreStrings.xml", "w") as part:
            part.writelines([bytes(MIB)] * (MAX_IN_MEMORY // MIB))


def entity_bomb(path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    path.write_bytes(workbook([["text"], ["a"]]))
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/worksheets/sheet1.xml"] = f'<!DOCTYPE w [<!ENTITY e0 "ha">{entities}]><w>&e9;</w>'
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def dictionary_bomb(path):
    column = pyarrow.DictionaryArray.from_arrays([0] * 100_000, ["a" * MIB])
    pyarrow.parquet.write_table(
        pyarrow.table({"text": column}), path, store_schema=False, write_statistics=False
    )


def long_parquet(path):
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a" * (MAX_RECORD + 1)]}), path)


CASES = {
    "long-line.csv": (lambda _: "id,text\n1," + "a" * (MAX_RECORD + 1), "line 2: the record is larger"),
    "open-quote.csv": (
        lambda _: 'id,text\n1,"' + ("a" * 999 + "\n") * 17_000,
        "line 2: the record is larger",
    ),
    "long.jsonl": (lambda _: '{"text": "' + "a" * (MAX_RECORD + MIB), "limit of 16 MiB"),
    "long.parquet": (long_parquet, "row 1: the record is larger"),
    "wide.csv": (lambda _: "id,text" + ",ab" * 20_000 + "\n", "limit of 16,384"),
    "many-cells.csv": (lambda _: "id,text\n1" + ",ab" * 5_000_000 + "\n", "limit of 1,000,000"),
    "wide.jsonl": (lambda _: "".join(f'{{"k{n}": 1}}\n' for n in range(17_000)), "limit of 16,384"),
    "many-values.jsonl": (lambda _: '{"text": [' + "{}," * 5_000_000 + "{}]}", "limit of 1,000,000"),
    "deep.jsonl": (lambda _: '{"text": ' + "[" * 70 + "]" * 70 + "}", "limit of 64 levels"),
    "deeper.json": (lambda _: "[" * MIB, "limit of 64 levels"),
    "empty-rows.csv": (lambda _: "id,text\n1,a" + "\n" * 20 * MIB, "limit of 1,048,576 empty rows"),
    "bomb.csv.gz": (lambda _: gzip.compress(b"1,a\n" * MIB) * 2500, "limit of 200 times"),
    "bomb.xlsx": (zip_bomb, "limit of 200 times"),
    "shared-text.xlsx": (shared_text, "limit of 512 MiB"),
    "entities.xlsx": (entity_bomb, "damaged"),
    "bomb.parquet": (dictionary_bomb, "limit of 200 times"),
    "large.yaml": (lambda _: "#" * (MIB + 1), "limit of 1 MiB"),
    "deep.yaml": (lambda _: "[" * 500_000, "limit of 32 levels"),
    "laughs.yaml": (lambda _: LAUGHS, "limit of 10,000 values"),
    "merges.yaml": (lambda _: MERGES, "limit of 10,000 values"),
    "long-alias.yaml": (
        lambda _: f"a: &a {'x' * 100_000}\nmodels: [{'*a, ' * 5000}]",
        "limit of 10,000 values",
    ),
    "many.yaml": (lambda _: f"peers: [{'a,' * 400_000}]", "limit of 10,000 values"),
    "after-the-refusals.csv": (lambda _: "id,text\n1,a\n", "1 rows"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (make, _) in CASES.items():
        if content := make(folder / name):
            write(folder, name, content)
    run = subprocess.run([sys.executable, "-c", CAPPED, *CASES], cwd=folder, capture_output=True, text=True)
    for name in CASES:
        (folder / name).unlink()
    return dict(map(json.loads, run.stdout.splitlines())), f"exit {run.returncode}: {run.stderr[-1000:]}"


@pytest.mark.parametrize("name", CASES)
def test_a_limit_holds_under_a_cap_on_memory_and_time(outcomes, name):
    found, ending = outcomes
    assert CASES[name][1] in found.get(name, ending)


def test_a_record_just_within_the_limit_is_read(tmp_path):
    (row,) = read_table(write(tmp_path, "a.jsonl", json.dumps({"text": "a" * (MAX_RECORD - 20)})))
    assert len(row.cells["text"]) == MAX_RECORD - 20
