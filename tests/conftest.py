import os
from pathlib import Path

import pytest

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["LANGSMITH_TRACING_V2"] = "false"  # it outranks every other switch of LangChain's tracing


@pytest.fixture(autouse=True, scope="session")
def _no_test_touches_the_users_state(tmp_path_factory):
    os.environ["RETICENT_STATE"] = str(tmp_path_factory.mktemp("user-state"))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tiny_models import make_tiny_model

    return make_tiny_model(tmp_path_factory.mktemp("models") / "tiny")


def pytest_collection_modifyitems(items):
    """The quick files go last, so that no worker is left alone with a slow one at the end."""
    quick = tuple((Path(__file__).parent / "quick.txt").read_text().split())
    items.sort(key=lambda item: item.nodeid.startswith(quick))
