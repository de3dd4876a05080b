"""Running other programs."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from os import environ
from pathlib import Path

from reticent.errors import InputError, RunError

ROOT = Path(__file__).parents[2]
RETICENT = (sys.executable, "-m", "reticent_cli")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def require(*needs: tuple[str, ...]) -> list[str]:
    """For each need, the first of its programs that is installed. Names all that are missing at once."""
    found = [next(filter(shutil.which, programs), "") for programs in needs]
    if missing := [" or ".join(programs) for programs, one in zip(needs, found, strict=True) if not one]:
        raise InputError(f"not on PATH: {'; '.join(missing)}. Install what is missing, and run this again")
    return found


def run(
    *command: str | Path,
    given: str = "",
    shown: bool = False,
    env: Mapping[str, str] | None = None,
    allow: int = 0,
) -> str:
    """Returns the output, unless it is `shown` as it comes. `allow` is an exit code that is no failure."""
    done = subprocess.run(
        command,
        input=given,
        text=True,
        env={**environ, **(env or {})},
        stdout=None if shown else subprocess.PIPE,
        stderr=None if shown else subprocess.PIPE,
        check=False,
    )
    if done.returncode not in (0, allow):
        said = f"\n{done.stderr.strip()}" if done.stderr else ""
        raise RunError(f"`{' '.join(map(str, command))}` ended with code {done.returncode}{said}")
    return done.stdout or ""
