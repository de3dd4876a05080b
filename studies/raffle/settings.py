"""The sizes of each profile."""

from dataclasses import dataclass, replace

from studies.harness import Profile


@dataclass(frozen=True)
class Settings:
    """The defaults are the `cpu` profile."""

    reader: str = "google/flan-t5-small"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    training_file: str = "nq_open/nq-open-oracle.jsonl.gz"
    test_file: str = "nq_open/nq-open-oracle.jsonl.gz"
    corpus_file: str | None = None  # unset: the paragraphs that come with the training file's questions
    questions_read: int | None = None  # of each file; unset, all
    silos: int = 8
    training_questions: int = 64  # at each silo
    test_questions: int = 32
    relevant: int = 1  # passages for each question
    shared: float = 0.8  # of the other passages, which are public
    passages: int = 2  # read for each question
    max_length: int = 160
    rank: int = 8
    learning_rate: float = 1e-3
    batch_size: int = 2
    local_epochs: int = 1
    central_epochs: int = 1
    rounds: int = 1
    round_epochs: int = 1
    seed: int = 0


_CPU = Settings()
PROFILES: dict[Profile, Settings] = {
    "tiny": replace(
        _CPU,
        reader="tiny:t5",
        encoder="tiny:bert",
        questions_read=16,
        silos=2,
        training_questions=2,
        test_questions=1,
        max_length=32,
        rank=2,
    ),
    "cpu": _CPU,
    "paper": replace(
        _CPU,
        reader="google/flan-t5-base",
        encoder="facebook/contriever",
        training_file="nq_open/NQ-open.train.jsonl",
        test_file="nq_open/NQ-open.dev.jsonl",
        corpus_file="wiki-dec2018/text-list-100-sec.jsonl",
        test_questions=450,
        relevant=5,
        passages=40,
        max_length=384,
        rank=16,
        learning_rate=4e-4,
        batch_size=64,
        local_epochs=1000,
        central_epochs=125,
        rounds=10,
        round_epochs=64,
    ),
}
