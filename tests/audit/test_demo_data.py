"""The demo's files are a valid job, and data that the default policy accepts."""

import csv
from collections import Counter

import pytest
import yaml

from audit.scripted import TEXT, whole
from reticent.audit.gate import check_auditable
from reticent.audit.probes import make_probes
from reticent.records import Record
from reticent.settings.audit import AuditPolicy
from reticent.settings.job import Job
from reticent.simulation.demo import write_demo


@pytest.mark.parametrize("leaky", [False, True])
def test_the_demo_is_repeatable_and_auditable(tmp_path, leaky):
    job, files = write_demo(tmp_path / "first", leaky=leaky)
    _, again = write_demo(tmp_path / "second", leaky=leaky)
    assert Job.model_validate(yaml.safe_load(job.read_text())).rounds >= 2
    assert len(files) == 3

    notes = []
    for silo, file in files.items():
        assert file.read_bytes() == again[silo].read_bytes()
        rows = csv.DictReader(file.read_text().splitlines())
        records = [Record(row["note_id"], row["patient_id"], row["note"]) for row in rows]
        held_out = min(100, len({record.subject for record in records}) // 2)
        check_auditable(
            make_probes(records[held_out:], records[:held_out], AuditPolicy(), whole, TEXT),
            AuditPolicy(),
        )
        notes += [record.text for record in records]
    assert len(set(notes)) == len(notes)
    assert all("Synthetic" in note for note in notes)
    headers = Counter(note.partition("Synthetic")[0] for note in notes if note.startswith("Patient: "))
    assert list(headers.values()) == [24] * 9 * leaky
