import pytest

from consortium import running_consortium


@pytest.fixture(scope="module")
def consortium(tmp_path_factory, tiny_folder):
    """The tests of one file share it, and each leaves no job running."""
    with running_consortium(tmp_path_factory.mktemp("consortium"), tiny_folder) as running:
        yield running
