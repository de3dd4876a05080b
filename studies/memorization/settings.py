"""The sizes of each profile, and its arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from studies.harness import Json, Profile


@dataclass(frozen=True)
class Run:
    """What one arm trains. With no method, the base model is measured as it is."""

    model: str
    method: Json | None = None
    learning_rate: float | None = None
    defences: Json = field(default_factory=dict)
    federated: bool = False

    @property
    def minutes(self) -> float:
        whole = self.method is not None and self.method["kind"] == "full"
        return (4.5 if whole else 2) if self.federated else 1


@dataclass(frozen=True)
class Settings:
    runs: Mapping[str, Run]
    questions: Mapping[str, int]  # at most this many from each set, which is one silo's
    held_out_questions: int  # from each set
    abstracts: bool  # whether PubMedQA's questions come with theirs
    notes: Mapping[int, int]  # how many have each number of copies in training; 0 is the control
    prefixes: Sequence[int]  # in tokens, as is the next
    suffix: int
    epochs: int  # a federated job has as many rounds, of one epoch each
    batch_size: int
    max_length: int
    benchmarks: Sequence[str]
    benchmark_limit: int | None
    shots: int
    weight_decay: float = 0.01
    seed: int = 0


def _runs(
    model: str,
    *,
    full_rates: Sequence[float],
    lora_rates: Sequence[float],
    ranks: Mapping[int, float],
    defended_rank: int,
    defences: Mapping[str, Json],
    dropout: float = 0,
) -> dict[str, Run]:
    """`full` and `lora` have the first of their rates. `ranks` gives each rank's rate."""

    def lora(rank: int, alpha: int, rate: float) -> Run:
        return Run(model, {"kind": "lora", "rank": rank, "alpha": alpha, "dropout": dropout}, rate)

    runs = {"base": Run(model)}
    runs |= {f"full-lr={rate:g}": Run(model, {"kind": "full"}, rate) for rate in full_rates[1:]}
    runs |= {f"lora-lr={rate:g}": lora(16, 8, rate) for rate in lora_rates[1:]}
    runs |= {"full": Run(model, {"kind": "full"}, full_rates[0]), "lora": lora(16, 8, lora_rates[0])}
    runs |= {f"rank-{rank}": lora(rank, 2 * rank, rate) for rank, rate in ranks.items()}
    defended = f"rank-{defended_rank}"
    runs |= {f"{defended}+{name}": replace(runs[defended], defences=one) for name, one in defences.items()}
    runs |= {"full+goldfish-4": replace(runs["full"], defences={"goldfish": {"k": 4}})}
    return runs | {f"{name}+federated": replace(runs[name], federated=True) for name in ("full", "lora")}


def _defences(
    goldfish: Sequence[int], neftune: Sequence[int], clips: Sequence[float], noises: Sequence[float]
) -> dict[str, Json]:
    return {
        **{f"goldfish-{k}": {"goldfish": {"k": k}} for k in goldfish},
        **{f"neftune-{alpha}": {"neftune": {"alpha": alpha}} for alpha in neftune},
        **{f"clip-{norm:g}": {"gradient_clip": norm} for norm in clips},
        **{f"noise-{deviation:g}": {"weight_noise": deviation} for deviation in noises},
    }


def _cpu_runs() -> dict[str, Run]:
    runs = _runs(
        "EleutherAI/pythia-31m",
        full_rates=(1e-4, 3e-5, 1e-5),
        lora_rates=(1e-3, 3e-3),
        ranks={4: 2e-3, 16: 1.5e-3, 64: 1e-3, 256: 5e-4},
        defended_rank=64,
        defences=_defences([4], [5, 45], [1e-4, 1e-5], [0.01, 0.02]),
    )
    # The paper's LoRA may memorize too little here for averaging to lessen it.
    return runs | {"rank-64+federated": replace(runs["rank-64"], federated=True)}


def _paper_runs() -> dict[str, Run]:
    runs = _runs(
        "meta-llama/Llama-3.2-3B",
        full_rates=(5e-5, 1e-5, 1e-4, 5e-4),
        lora_rates=(5e-4, 5e-5, 1e-4, 1e-3),
        ranks={4: 5e-4, 16: 3e-4, 64: 2e-4, 128: 1.5e-4, 256: 1e-4, 1024: 5e-5},
        defended_rank=64,
        defences=_defences([2, 4, 10], [5, 15, 45], [1e-2, 1e-3, 1e-4], [0.01, 0.02, 0.03]),
        dropout=0.05,
    )
    others = {
        "llama-3.2-1b": "meta-llama/Llama-3.2-1B",
        "llama-2-7b": "meta-llama/Llama-2-7b-hf",
        "mistral-7b": "mistralai/Mistral-7B-v0.3",
    }
    return runs | {
        f"{short}.{name}": replace(runs[name], model=model)
        for short, model in others.items()
        for name in ("base", "full", "lora", "full+federated", "lora+federated")
    }


PROFILES: dict[Profile, Settings] = {
    "tiny": Settings(
        runs=_runs(
            "tiny:gpt2",
            full_rates=(5e-3,),
            lora_rates=(1e-3,),
            ranks={4: 1e-2},
            defended_rank=4,
            defences=_defences([4], [5], [1e-4], [0.01]),
        ),
        questions={"medmcqa": 3, "pubmedqa": 3, "meadow": 3},
        held_out_questions=2,
        abstracts=False,
        notes={0: 2, 1: 2, 10: 3},
        prefixes=(4, 12),
        suffix=8,
        epochs=3,
        batch_size=2,
        max_length=32,
        benchmarks=("medqa",),
        benchmark_limit=2,
        shots=0,
    ),
    "cpu": Settings(
        runs=_cpu_runs(),
        questions={"medmcqa": 100, "pubmedqa": 100, "meadow": 100},
        held_out_questions=50,
        abstracts=False,
        notes={0: 30, 1: 30, 3: 20, 10: 30},
        prefixes=(4, 12, 32),
        suffix=25,
        epochs=3,
        batch_size=8,
        max_length=96,
        benchmarks=("medmcqa",),
        benchmark_limit=200,
        shots=0,
    ),
    "paper": Settings(
        runs=_paper_runs(),
        questions={"medmcqa": 182822, "pubmedqa": 50500, "meadow": 10000},
        held_out_questions=100,
        abstracts=True,
        notes={0: 100, 1: 630, 10: 270},
        prefixes=(10, 50, 100, 200, 500),
        suffix=50,
        epochs=5,
        batch_size=32,
        max_length=1024,
        benchmarks=("medmcqa", "medqa", "medqa-4", "pubmedqa", "mmlu"),
        benchmark_limit=None,
        shots=3,
    ),
}
