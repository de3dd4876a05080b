"""A table job does not pay for importing transformers."""

import subprocess
import sys

import pytest

from loans import LOANS, write_loans


@pytest.mark.slow
def test_a_private_table_job_imports_no_transformers(tmp_path):
    (tmp_path / "loans.yaml").write_text(LOANS)
    write_loans(tmp_path / "loans.csv")
    command = "expert train loans.csv --schema loans.yaml --epsilon 8 --out run --state state"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "reticent_cli", *command.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-1000:]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "reticent.training.dp.clipping" in imported
    assert not imported & {"transformers", "peft"}
