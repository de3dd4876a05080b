"""llama.cpp's server on loopback, and the GGUF files of a Llama model and its LoRA adapter for it.

conda-forge's build comes without llama.cpp's own converters, which know every architecture.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig

from reticent.errors import InputError
from reticent.models.files import model_files, weight_files
from reticent.models.peft.lora import PEFT_CONFIG, PEFT_WEIGHTS
from reticent_cli.benchmarks.servers import Server, running

try:
    import gguf
except ImportError:
    raise InputError("the comparison with llama.cpp needs the package gguf; install reticent[gguf]") from None


def write_base(model: str, out: Path, bf16: bool = False) -> Path:
    """In fp32, as Reticent computes, unless `bf16`."""
    with model_files(model, None) as (folder, _):
        config, tokenizer = AutoConfig.from_pretrained(folder), folder / "tokenizer.json"
        words = json.loads(tokenizer.read_bytes()) if tokenizer.exists() else {}
        if (
            config.model_type != "llama"
            or config.rope_parameters["rope_type"] != "default"
            or (words.get("decoder") or {}).get("type") != "ByteLevel"
        ):
            raise InputError(
                f"only a Llama model like SmolLM2 is converted for llama.cpp, and {model} is not"
            )
        tensors = {name: one for path in weight_files(folder) for name, one in load_file(path).items()}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_vocabulary(writer, words, config)
    for name, values in tensors.items():
        own, values = f"{_name(name, config)}.weight", _paired(name, values, config)
        if bf16 and values.dim() == 2:
            halves = values.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(own, halves, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(own, values.float().numpy())
    return _write(writer, out)


def write_adapter(model: str, adapter: Path, out: Path) -> Path:
    with model_files(model, None) as (folder, _):
        config = AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(
        gguf.Keys.Adapter.LORA_ALPHA, json.loads((adapter / PEFT_CONFIG).read_bytes())["lora_alpha"]
    )
    for name, values in load_file(adapter / PEFT_WEIGHTS).items():
        layer, factor, _ = name.removeprefix("base_model.model.").rsplit(".", 2)
        values = _paired(layer, values, config) if factor == "lora_B" else values
        writer.add_tensor(f"{_name(layer, config)}.weight.{factor.lower()}", values.float().numpy())
    return _write(writer, out)


@contextmanager
def llama_server(
    program: str, address: str, base: Path, adapter: Path | None, name: str, options: Sequence[object]
) -> Iterator[Server]:
    host, _, port = address.rpartition(":")
    command = [program, "--model", base, "--host", host, "--port", port, "--offline", "--no-ui", "--no-slots"]
    command += ["--alias", name, "--cache-ram", "0", *(["--lora", adapter] if adapter else [])]
    with running([*command, *options], f"http://{address}/v1", base.with_name(f"llama-{port}.log")) as server:
        yield server


def _name(name: str, config: Any) -> str:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    if (own := names.get_name(name.removesuffix(".weight"))) is None:
        raise InputError(f"{name} cannot be converted for llama.cpp")
    return str(own)


def _paired(name: str, values: Tensor, config: Any) -> Tensor:
    """Its rotary embedding turns neighbours in a head, where transformers' turns the head's two halves."""
    if "q_proj" not in name and "k_proj" not in name:
        return values
    return values.view(-1, 2, config.head_dim // 2, values.shape[1]).transpose(1, 2).reshape(values.shape)


def _add_vocabulary(writer: Any, words: dict[str, Any], config: Any) -> None:
    added = {one["id"]: one for one in words["added_tokens"]}
    spellings = {number: text for text, number in words["model"]["vocab"].items()}
    spellings |= {number: one["content"] for number, one in added.items()}
    numbers = range(config.vocab_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([spellings.get(number, f"[unused {number}]") for number in numbers])
    writer.add_token_types([gguf.TokenType.CONTROL if n in added else gguf.TokenType.NORMAL for n in numbers])
    writer.add_token_merges(
        [one if isinstance(one, str) else " ".join(one) for one in words["model"]["merges"]]
    )
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(True)  # as Reticent reads a text


def _write(writer: Any, out: Path) -> Path:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out
