import pytest
from typer.testing import CliRunner

from loans import LOANS, make_tiny_encoder, schema_of, train_loans
from reticent_cli.main import app


@pytest.fixture(scope="session")
def command():
    def run(*arguments, code=0):
        result = CliRunner().invoke(app, ["expert", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stdout

    return run


@pytest.fixture(scope="session")
def expert_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("experts")


@pytest.fixture(scope="session")
def encoder_folder(expert_folder):
    return make_tiny_encoder(expert_folder / "encoder")


@pytest.fixture(scope="session")
def frozen(tiny_folder, encoder_folder):
    from reticent.experts.llm import FrozenLlm
    from reticent.experts.word_embedder import WordEmbedder

    return FrozenLlm(str(tiny_folder)), WordEmbedder(str(encoder_folder))


@pytest.fixture(scope="session")
def loans_attachment(frozen):
    """It is made before any table exists."""
    from reticent.experts.attachment import attach

    return attach(schema_of(LOANS), *frozen, steps=160)


@pytest.fixture(scope="session")
def loans_run(expert_folder):
    return train_loans(expert_folder / "loans")


@pytest.fixture(scope="session")
def reversed_run(expert_folder):
    return train_loans(expert_folder / "reversed", reverse=True, privacy={"epsilon": 8})
