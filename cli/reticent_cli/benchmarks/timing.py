"""One epoch of Reticent's loop or of Trainer with PEFT, timed on the same rows of tokens."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from reticent.models.devices import device_of
from reticent.models.files import model_files
from reticent.models.hub_kernels import import_bitsandbytes
from reticent.models.weights.products import onednn_matmul
from reticent.privacy.mechanism import Mechanism
from reticent.settings.job import Job
from reticent.training.sequences import COUNTED, EncodedRecord, Sequences, TokenRow, write_sequences
from reticent.training.transformer_trainer import TransformerTrainer

T = TypeVar("T")
Rows = list[list[int]]  # each with its begin token


@dataclass(frozen=True)
class Run:
    """Some timed work. The peak is the GPU's, or else the process's resident set."""

    tokens: int
    seconds: float
    cpu_seconds: float
    peak_mib: int


@dataclass(frozen=True, eq=False, repr=False)
class _Watched(Sequences):
    """Under DP the trainer keeps no count of tokens, so the rows that it reads are noted here."""

    read: list[int] = field(default_factory=list)

    def row(self, index: int) -> TokenRow:
        self.read.append(index)
        return super().row(index)


def timed(work: Callable[[], int]) -> Run:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    started, cpu = time.perf_counter(), time.process_time()
    tokens = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        peak = torch.cuda.max_memory_allocated()
    return Run(tokens, time.perf_counter() - started, time.process_time() - cpu, peak >> 20)


def in_subprocess(work: Callable[..., T], *arguments: Any) -> T:
    """In a process of its own, for a peak memory of its own. The caller must not have computed with torch."""
    start = "spawn" if torch.cuda.is_available() else "fork"  # CUDA does not survive a fork
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        return pool.submit(work, *arguments).result()


def matmul_limit(dtype: torch.dtype, side: int) -> dict[str, Any]:
    """The machine, and the speed of a square product by the faster of its libraries."""
    a, b = (torch.randn(side, side, dtype=dtype, device=device_of()) for _ in range(2))
    runs = [timed(lambda: (a @ b).numel()) for _ in range(6)]
    if dtype == torch.float32 and not torch.cuda.is_available() and torch.backends.mkldnn.is_available():
        runs += [timed(lambda: onednn_matmul(a, b.T).numel()) for _ in range(6)]
    return {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu",
        "threads": torch.get_num_threads(),
        "matmul_gflops": round(2 * side**3 / min(run.seconds for run in runs) / 1e9, 1),
        "matmul_gflop_per_cpu_second": round(2 * side**3 / min(run.cpu_seconds for run in runs) / 1e9, 1),
    }


def as_sequences(rows: Rows, scratch: Path) -> Sequences:
    """Each row is a record."""
    own = (TokenRow(row[1:], [COUNTED] * (len(row) - 1), row[0]) for row in rows)
    return write_sequences((EncodedRecord(str(number), [row]) for number, row in enumerate(own)), scratch)


def run_reticent(job: Job, rows: Rows, scratch: Path) -> Run:
    trainer, size, mechanism = TransformerTrainer(job), job.training.batch_size, None
    if job.privacy:
        mechanism = Mechanism("record", 1, size / len(rows), len(rows) // size, 1, size)
    warm_up = mechanism and replace(mechanism, steps=1, sample_rate=1)
    trainer.train(as_sequences(rows[:2], scratch), 1, mechanism=warm_up)
    sequences = _Watched(**vars(as_sequences(rows, scratch)))

    def epoch() -> int:
        trainer.train(sequences, 1, mechanism=mechanism)
        return int(sequences.lengths[sequences.read].sum())

    return timed(epoch)


def stock_parts(job: Job, rows: Rows) -> tuple[Any, Any, Any]:
    """A PEFT model, a collator that pads each batch to its longest row, and the examples."""
    import_bitsandbytes()
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq

    with model_files(job.model, job.revision) as (folder, _):
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        dtype = "auto" if job.training.precision == "bf16" else torch.float32
        base = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    tokenizer.pad_token = tokenizer.eos_token
    for module in base.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    rank, alpha = job.method.rank, int(job.method.alpha)
    lora = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules="all-linear")
    examples = [{"input_ids": row, "labels": row} for row in rows]
    return get_peft_model(base, lora), DataCollatorForSeq2Seq(tokenizer), examples


def run_trainer(job: Job, rows: Rows, scratch: Path, **options: Any) -> Run:
    from transformers import Trainer, TrainingArguments

    model, collator, examples = stock_parts(job, rows)
    arguments = TrainingArguments(
        str(scratch),
        num_train_epochs=1,
        learning_rate=job.training.learning_rate,
        bf16=job.training.precision == "bf16",
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{"per_device_train_batch_size": job.training.batch_size, **options},
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # it would use them all, where Reticent's rows use one

    def epoch() -> int:
        trainer.train()
        return sum(len(row) - 1 for row in rows)

    with redirect_stdout(sys.stderr):
        Trainer(model, arguments, collator, examples[:2]).train()
        trainer = Trainer(model, arguments, collator, examples)
        return timed(epoch)
