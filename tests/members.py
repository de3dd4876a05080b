"""Institutions for tests: their roots, their notes, and the command that they run."""

import contextlib
import csv
import io
import random
import signal
import subprocess
import sys

import pytest

from reticent.identity import CertificateAuthority, Credential, Role, TrustStore
from reticent_cli.main import main

WORDS = [
    "pain",
    "fever",
    "cough",
    "rash",
    "stable",
    "mild",
    "acute",
    "left",
    "right",
    "chest",
    "knee",
    "dose",
]


class Members:
    """Each has its own root and every role, and pins all the others."""

    def __init__(self, folder, names):
        self.folder = folder
        self.authorities = {name: CertificateAuthority.create(self.pki(name), name) for name in names}
        for authority in self.authorities.values():
            for role in Role:
                authority.issue(role)
            for peer in self.authorities.values():
                TrustStore(authority.folder).pin(peer.root)

    def pki(self, name):
        return self.folder / name / "pki"

    def credential(self, name, role=Role.SILO):
        return Credential(self.pki(name), role)


def write_notes(path, count, seed):
    """Every note and patient carries a mark that a byte search can find."""
    generator = random.Random(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "note"])
        for number in range(count):
            words = " ".join(generator.choices(WORDS, k=12))
            writer.writerow([f"PATIENT{seed}x{number}", f"Zqxnote {words}."])
    return path


def command(*arguments):
    return [sys.executable, "-m", "reticent_cli", *map(str, arguments)]


def reticent(*arguments, cwd=None, code=0):
    done = subprocess.run(command(*arguments), cwd=cwd, capture_output=True, text=True, timeout=500)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def refused(*arguments, cwd, code):
    """As `reticent`, for a command that fails. `main` runs in this process, which has imported torch."""
    stderr, handler = io.StringIO(), signal.getsignal(signal.SIGTERM)
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stderr(stderr):
        patch.chdir(cwd)
        patch.setattr(sys, "argv", ["reticent", *map(str, arguments)])
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            signal.signal(signal.SIGTERM, handler)
    done = subprocess.CompletedProcess(arguments, ended.value.code, stderr=stderr.getvalue())
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def the_error(done):
    """The one error message of a command that failed."""
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    return message
