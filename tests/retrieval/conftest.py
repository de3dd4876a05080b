import pytest


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from retrieval.tiny_networks import make_network

    return make_network(tmp_path_factory.mktemp("encoder"), "bert")


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from retrieval.tiny_networks import make_network

    return make_network(tmp_path_factory.mktemp("reader"), "t5")


@pytest.fixture(scope="session")
def tiny_reranker(tmp_path_factory):
    """Its weights are large, so that its scores are far enough apart to change a ranking."""
    from transformers import AutoModelForSequenceClassification

    from retrieval.tiny_networks import make_network

    options = {"kind": AutoModelForSequenceClassification, "num_labels": 1, "initializer_range": 0.6}
    return str(make_network(tmp_path_factory.mktemp("reranker"), "bert", **options))
