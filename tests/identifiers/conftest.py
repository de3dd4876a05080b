import pytest


@pytest.fixture(scope="session")
def ner_folder(tmp_path_factory):
    from identifiers.tiny_ner import make_tiny_ner

    return make_tiny_ner(tmp_path_factory.mktemp("ner") / "tiny")
