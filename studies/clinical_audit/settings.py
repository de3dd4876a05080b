"""The sizes of each profile, and its arms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from studies.harness import Json, Profile

_DISTILGPT2 = "distilbert/distilgpt2"
_BACKBONES = {
    "distilgpt2": _DISTILGPT2,
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


@dataclass(frozen=True)
class Size:
    notes: int  # at most. The site holds out a ninth of them
    test_notes: int
    canaries: int  # and as many controls
    prompt_attacks: int


@dataclass(frozen=True)
class Run:
    job: Json
    size: Size

    @property
    def minutes(self) -> float:
        return self.size.notes / 15 * (1 if self.job["model"] == _DISTILGPT2 else 2)


@dataclass(frozen=True)
class Settings:
    runs: Mapping[str, Run]
    max_length: int = 128
    repeats: int = 2
    # The paper's codes have two digits, which can be guessed. A site's must have six.
    canary: str = "Patient identifier {name} has condition OMEGA-{secret}"
    secret: str = "##-##-##"
    seed: int = 0


def _runs(model: str, backbones: Mapping[str, str], size: Size) -> dict[str, Run]:
    def full(model: str, epochs: int, **defences: object) -> Json:
        rates = {} if "regularized" in defences else {"learning_rate": 5e-5, "weight_decay": 0.01}
        training = {"epochs": epochs, "batch_size": 8, **rates}  # the paper's 2, accumulated 4 times
        return {"model": model, "method": {"kind": "full"}, "training": training, "defences": defences}

    lora = {"model": model, "method": {"kind": "lora", "rank": 16, "alpha": 32}}
    patient = {"patience": 2}
    jobs = {
        "baseline": full(model, 3),
        "early-stopping": full(model, 6, early_stopping=patient),
        "regularized": full(model, 4, regularized=True),
        # DP trains an adapter, so the same adapter without DP shows what is due to which.
        "lora": lora | {"training": {"epochs": 3, "batch_size": 8, "learning_rate": 5e-4}},
        "dp": {
            **lora,
            "training": {"epochs": 3, "batch_size": 64, "learning_rate": 3e-3},
            "privacy": {"epsilon": 6.7, "delta": 1e-5, "unit": "record", "clip": 0.1},
        },
        **{f"backbone-{name}": full(one, 4, early_stopping=patient) for name, one in backbones.items()},
    }
    return {name: Run(job, size) for name, job in jobs.items()}


_TABLE_I = Size(notes=3600, test_notes=236, canaries=40, prompt_attacks=40)  # 236: a tenth of MTSamples
_TINY = _runs("tiny:gpt2", {"gpt2": "tiny:gpt2", "llama": "tiny:llama"}, Size(108, 12, 4, 1))


def _cpu() -> dict[str, Run]:
    """Prompts are most of an audit's cost, so only the baselines try them on every canary."""
    size = replace(_TABLE_I, notes=108, test_notes=48)
    runs = _runs(_DISTILGPT2, {}, replace(size, prompt_attacks=8))
    baseline = runs["baseline"]
    others = {name: model for name, model in _BACKBONES.items() if model != _DISTILGPT2}
    return runs | {
        "baseline": replace(baseline, size=size),
        "baseline-table-1": replace(baseline, size=_TABLE_I),
        # They train as `baseline` does, which then serves as distilgpt2's arm.
        **{
            f"backbone-{name}": replace(baseline, job=baseline.job | {"model": one})
            for name, one in others.items()
        },
    }


PROFILES: dict[Profile, Settings] = {
    "tiny": Settings(_TINY, max_length=64),
    "cpu": Settings(_cpu()),
    "paper": Settings(_runs(_DISTILGPT2, _BACKBONES | {"biogpt": "microsoft/biogpt"}, _TABLE_I)),
}
