"""Each profile's runs, named DATA.MODEL.METHOD. A method has DP unless its name ends in `-no-dp`."""

from dataclasses import dataclass, replace

from studies.harness import Json, Profile

SEED = 0  # of the rows and the initial weights. Sampling and noise have none


@dataclass(frozen=True)
class Run:
    data: str
    model: str
    method: Json  # a job's, or of the kind `rgp`
    privacy: Json | None
    epochs: int
    batch_size: int
    learning_rate: float
    max_length: int = 128
    rows: int | None = None  # to train on; unset, all
    test_rows: int | None = None
    training_split: str = "train"
    test_split: str | None = None  # unset: the data set's usual one
    beams: int = 1
    new_tokens: int = 64
    caption_metrics: bool = False  # METEOR and CIDEr, which need pycocoevalcap and Java


_METHODS: dict[str, Json] = {
    "lora": {"kind": "lora", "rank": 16, "alpha": 32},
    "adapter": {"kind": "adapter", "bottleneck": 48},
    "compacter": {"kind": "compacter", "bottleneck": 96, "terms": 8},
    "rgp": {"kind": "rgp", "rank": 1},
    "full": {"kind": "full"},
}
_RATES = {"lora": 1e-3, "adapter": 1e-3, "compacter": 5e-3, "rgp": 3e-4, "full": 3e-4, "full-no-dp": 3e-5}
_CPU_RATES = {name: 4 * rate for name, rate in _RATES.items()}  # for narrower models and far fewer steps
_WRITER_LORA = {"kind": "lora", "rank": 4, "alpha": 32}
_GLUE_PRIVACY = {"epsilon": 6.7, "delta": 1e-5, "clip": 10}
_WRITER_PRIVACY = {"epsilon": 6, "delta": 1e-5, "clip": 1}


def _classifiers(
    lora: Run, models: dict[str, str], compared: str, rates: dict[str, float], plain_epochs: int
) -> dict[str, Run]:
    """Every method on the `compared` model; on both, LoRA with DP against full fine-tuning without."""
    runs = {}
    for size, model in models.items():
        for kind in _METHODS if size == compared else ("lora",):
            runs[f"{size}.{kind}"] = replace(
                lora, model=model, method=_METHODS[kind], learning_rate=rates[kind]
            )
        runs[f"{size}.full-no-dp"] = replace(
            lora,
            model=model,
            method=_METHODS["full"],
            privacy=None,
            epochs=plain_epochs,
            batch_size=64,
            learning_rate=rates["full-no-dp"],
        )
    return {f"{lora.data}.{name}": run for name, run in runs.items()}


def _writers(private: Run, models: dict[str, str], plain: Run) -> dict[str, Run]:
    return {
        f"{private.data}.{size}.{name}": replace(run, model=model)
        for size, model in models.items()
        for name, run in (("lora", private), ("lora-no-dp", plain))
    }


def _cpu() -> dict[str, Run]:
    lora = Run(
        "sst2", "", {}, _GLUE_PRIVACY, epochs=1, batch_size=256, learning_rate=0, max_length=96, rows=24576
    )
    minilm = "sentence-transformers/all-MiniLM-L{}-v2".format
    runs = _classifiers(lora, {"small": minilm(6), "large": minilm(12)}, "small", _CPU_RATES, 1)
    del runs["sst2.large.full-no-dp"]  # two cores have no time for it
    # With DP, `full` takes a backward pass for each row. So it gets fewer, and so does a LoRA beside it.
    for kind, full_size in (("full", runs.pop("sst2.small.full")), ("lora", runs["sst2.small.lora"])):
        runs[f"sst2.small.{kind}-few-rows"] = replace(full_size, rows=6144, batch_size=128)
    private = Run("e2e", "", _WRITER_LORA, _WRITER_PRIVACY, 1, 64, 2e-3, rows=1920, test_rows=200)
    plain = replace(private, privacy=None, batch_size=16, learning_rate=1e-3)
    return runs | _writers(private, {"small": "distilbert/distilgpt2"}, plain)


def _paper() -> dict[str, Run]:
    runs: dict[str, Run] = {}
    robertas = {"small": "FacebookAI/roberta-base", "large": "FacebookAI/roberta-large"}
    for data in ("sst2", "mnli", "qqp", "qnli"):
        privacy = _GLUE_PRIVACY | ({} if data == "sst2" else {"delta": 1e-6})  # below 1 / rows
        lora = Run(data, "", {}, privacy, epochs=20, batch_size=2000, learning_rate=0, max_length=256)
        runs |= _classifiers(lora, robertas, "large", _RATES, 3)
    gpt2 = "openai-community/gpt2"
    models = {"small": gpt2} | {size: f"{gpt2}-{size}" for size in ("medium", "large", "xl")}
    for data in ("e2e", "dart"):
        private = Run(data, "", _WRITER_LORA, _WRITER_PRIVACY, 20, 128, 4e-4, 512, beams=10, new_tokens=100)
        private = replace(private, caption_metrics=True)
        runs |= _writers(
            private, models, replace(private, privacy=None, epochs=5, batch_size=8, learning_rate=2e-4)
        )
    return runs


def _tiny() -> dict[str, Run]:
    """The `cpu` profile's arms, and one each on the other shapes of data, from their development splits."""
    runs = _cpu()
    for data, like in (("qnli", "sst2.small.lora"), ("dart", "e2e.small.lora")):
        runs[f"{data}.small.lora"] = replace(runs[like], data=data, training_split="dev", test_split="dev")
    classifiers = {"small": "tiny:roberta", "large": "tiny:bert"}
    return {
        name: replace(
            run,
            model=classifiers[name.split(".")[1]] if run.data in ("sst2", "qnli") else "tiny:gpt2",
            privacy=run.privacy and _GLUE_PRIVACY,  # one mechanism, since each takes seconds to calibrate
            epochs=1,
            rows=8,
            test_rows=4,
            batch_size=4,
            new_tokens=8,
        )
        for name, run in runs.items()
    }


def runs_of(profile: Profile) -> dict[str, Run]:
    return {"tiny": _tiny, "cpu": _cpu, "paper": _paper}[profile]()
