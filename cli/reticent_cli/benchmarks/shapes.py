"""Models with the shapes of well-known ones and random weights, so that a benchmark needs no network."""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from reticent.errors import InputError
from reticent.models.writing import SHARD_BYTES, WHOLE_WEIGHTS, write_tensors

_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


def _shape(kind: str, sizes: tuple[int, ...], key_heads: int, *, tied: bool, **more: Any) -> dict[str, Any]:
    named = dict(zip(_SIZES, sizes, strict=True))
    return {
        "model_type": kind,
        "num_key_value_heads": key_heads,
        "tie_word_embeddings": tied,
        **named,
        **more,
    }


SHAPES = {
    "tiny": _shape("llama", (512, 64, 128, 2, 4), 2, tied=False),
    "smollm2-135m": _shape("llama", (49152, 576, 1536, 30, 9), 3, tied=True),
    "llama-3.2-1b": _shape("llama", (128256, 2048, 8192, 16, 32), 8, tied=True),
    "llama-3.1-8b": _shape("llama", (128256, 4096, 14336, 32, 32), 8, tied=False),
    "gemma-2-9b": _shape("gemma2", (256000, 3584, 14336, 42, 16), 8, tied=True, head_dim=256),
}
_END = "<|end|>"


def config_of(shape: str) -> Any:
    if shape not in SHAPES:
        raise InputError(f"there is no shape {shape}; name one of {', '.join(SHAPES)}")
    tokens: dict[str, Any] = {"bos_token_id": 256, "eos_token_id": 256, "pad_token_id": None}
    return AutoConfig.for_model(**SHAPES[shape], **tokens, max_position_embeddings=8192, dtype="bfloat16")


def write_random_model(folder: Path, shape: str) -> Path:
    """In bf16, a shard at a time. Each byte of a text is one token."""
    config, generator = config_of(shape), torch.Generator().manual_seed(0)
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config)
    shards, size = list[dict[str, torch.Size]]([{}]), 0
    for name, parameter in network.named_parameters():
        if size and size + parameter.nbytes > SHARD_BYTES:
            shards.append({})
            size = 0
        shards[-1][name], size = parameter.shape, size + parameter.nbytes

    def values(shape: torch.Size) -> torch.Tensor:
        ones = torch.ones(shape, dtype=torch.bfloat16)
        return ones if len(shape) == 1 else ones.uniform_(-0.03, 0.03, generator=generator)

    files = [f"model-{number:05}-of-{len(shards):05}.safetensors" for number in range(1, len(shards) + 1)]
    for file, shard in zip(files, shards, strict=True):
        write_tensors(folder / file, {name: values(shape) for name, shape in shard.items()})
    index = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
    (folder / f"{WHOLE_WEIGHTS}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))
    config.architectures = [type(network).__name__]
    config.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def byte_tokenizer() -> PreTrainedTokenizerFast:
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(symbols)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([_END])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=_END, eos_token=_END)
