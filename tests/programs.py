"""Outside programs that tests run, which deploy/tools.sh lists."""

import os
import shutil
from pathlib import Path

import pytest

FETCHED = Path(__file__).parents[1] / ".tools" / "bin"


def program(name: str) -> str:
    """Its path, from `make tools` or else from PATH. Without it, the test is skipped, or fails in CI."""
    path = shutil.which(name, path=FETCHED) or shutil.which(name)
    return path or missing(f"{name} is missing; `make tools` fetches it")


def missing(reason: str):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
