"""A PostgreSQL server of its own on loopback, for the reading benchmark and the tests."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reticent.simulation.ports import free_addresses


def find_programs() -> Path | None:
    """The folder of `initdb` and `pg_ctl`. Debian keeps them off PATH."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    return next((path.parent for path in (*on_path, *Path("/usr/lib/postgresql").glob("*/bin/initdb"))), None)


@contextmanager
def postgres_server(programs: Path) -> Iterator[str]:
    """Gives the URL of its superuser."""
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    password, (address,) = secrets.token_hex(8), free_addresses(1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if user:
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, user)

        def run(program: str, *arguments: str) -> None:
            command = [str(programs / program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "-U",
            "owner",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        host, _, port = address.partition(":")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h {host} -p {port} -k '' -F")
        try:
            yield f"postgresql://owner:{password}@{address}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
