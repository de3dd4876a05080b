"""The study's three profiles."""

from dataclasses import dataclass, replace

from studies.harness import Profile


@dataclass(frozen=True)
class Settings:
    llm: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    encoder_steps: int | None = None  # the product's default
    seed: int = 0  # of the split, the masks and the phrasing; never of DP noise
    tables: tuple[str, ...] = ("titanic", "wine", "bank", "nursery")
    train_rows: int | None = None
    test_rows: int | None = 500
    masked: float = 0.1
    epsilons: tuple[float, ...] = (0.5, 2, 8)
    delta: float = 1e-6
    repeats: int = 1  # trainings at each ε
    layers: tuple[int, ...] = (0, 14, 29)  # besides the default, on the first table
    routed_rows: int | None = 100  # of each table, with all the experts loaded
    api_rows: int | None = 40
    lora_rows: int | None = 100  # that each LoRA is tested on
    lora_examples: int = 240
    lora_epochs: int = 1
    lora_rate: float = 2e-3
    gan_epsilons: tuple[float, ...] = (2,)
    gan_rounds: int = 200


PROFILES: dict[Profile, Settings] = {
    "cpu": Settings(),
    "paper": replace(
        Settings(),
        llm="mistralai/Mistral-7B-Instruct-v0.3",
        test_rows=None,
        repeats=5,
        layers=(0, 4, 8, 12, 16, 20, 24, 28, 31),
        routed_rows=None,
        api_rows=None,
        lora_rows=None,
        lora_examples=10_000,
        lora_epochs=3,
        lora_rate=2e-4,
        gan_epsilons=(0.5, 2, 8),
    ),
    "tiny": replace(
        Settings(),
        llm="tiny:bloom",
        encoder="tiny:bert",
        encoder_steps=30,
        tables=("titanic",),
        train_rows=400,
        test_rows=6,
        epsilons=(8,),
        repeats=1,
        layers=(1,),
        routed_rows=2,
        api_rows=1,
        lora_examples=8,
        gan_epsilons=(8,),
        gan_rounds=2,
    ),
}
