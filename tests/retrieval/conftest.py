import pytest


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from retrieval.tiny_networks import make_network

    return make_network(tmp_path_factory.mktemp("encoder"), "bert")


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from retrieval.tiny_networks import make_network

    return make_network(tmp_path_factory.mktemp("reader"), "t5")
