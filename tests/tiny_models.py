"""Tiny random language models, built offline, that stand in for real ones in tests."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
)

POSITIONS = 512
END, BEGIN = "<|endoftext|>", "<|begin|>"

_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": POSITIONS,
}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": POSITIONS},
    "llama": {**_DECODER, "num_key_value_heads": 2},
    "gpt_neox": _DECODER,
    # Capped logits and a sliding window: the head alone does not give this model's logits.
    "gemma2": {
        **_DECODER,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "final_logit_softcapping": 8.0,
        "sliding_window": 24,
    },
    # Positions come from the attention mask, and have no limit.
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    # Recurrent: no attention, and no keys or values to cache.
    "rwkv": {"hidden_size": 64, "num_hidden_layers": 2, "context_length": POSITIONS},
}

_GROUPED = {**_DECODER, "num_key_value_heads": 2, "head_dim": 16}
_WINDOWED = {**_GROUPED, "sliding_window": 24}
_ALTERNATING = {**_WINDOWED, "layer_types": ["sliding_attention", "full_attention"]}
_VISION = {**_DECODER, "hidden_size": 32, "image_size": 28, "patch_size": 14}
# Each has a part that no architecture above has. Fewer tests run on these.
OTHER_ARCHITECTURES: dict[str, dict[str, Any]] = {
    "cohere": {**_GROUPED, "logit_scale": 0.25},
    "gemma": _GROUPED,
    "gemma3_text": _ALTERNATING,
    "granite": {**_GROUPED, "logits_scaling": 3.0, "attention_multiplier": 0.5},
    "ministral3": _WINDOWED,
    "mistral": _WINDOWED,
    "olmo2": _GROUPED,
    "phi3": _WINDOWED,
    "qwen2": {**_ALTERNATING, "use_sliding_window": True},
    "qwen3": {**_ALTERNATING, "use_sliding_window": True},
    "smollm3": {**_ALTERNATING, "use_sliding_window": True},
    # A mixture of experts, whose file has a tensor for each expert and whose network has one for all.
    "mixtral": {**_GROUPED, "num_local_experts": 4, "num_experts_per_tok": 2},
    # Each has a vision tower with as many layers as its text model.
    "gemma3": {"text_config": _ALTERNATING, "vision_config": _VISION, "mm_tokens_per_image": 4},
    "mistral3": {"text_config": _WINDOWED, "vision_config": {**_VISION, "head_dim": 8}},
}

# Whole tokens, so that prose is shorter than its bytes and a word can straddle the end of a prompt.
_WORDS = """the and of with was for is in to a on no patient record number code history pain left right
normal year old denies reports mg daily blood pressure clinic follow up weeks note seen The Patient"""


def make_tiny_model(
    folder: Path, architecture: str = "gpt2", *, special=(), added=(), template=None, dtype=torch.float32
) -> Path:
    """Writes a model of 2 layers and width 64, the same on every call. Each digit is one token.

    `architecture` is one of those above, the encoder "roberta" or "bert", or "t5", which has one layer.
    """
    if architecture == "t5":
        return _make_t5(folder)
    if architecture in ("roberta", "bert"):
        return _make_encoder(folder, architecture)
    tokenizer = _tokenizer(adds_begin=architecture in ("llama", "gemma2"))
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.add_tokens(list(added))
    tokenizer.chat_template = template
    settings = dict((ARCHITECTURES | OTHER_ARCHITECTURES)[architecture], tie_word_embeddings=False)
    tokens = {
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    sees = "text_config" in settings
    settings |= {"text_config": settings["text_config"] | tokens} if sees else tokens
    config = AutoConfig.for_model(architecture, **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_config(config)
        # LoRA leaves the head frozen, and at the usual 0.02 no hidden state could make a token certain.
        torch.nn.init.normal_(model.get_output_embeddings().weight, std=0.25)
    tokenizer.save_pretrained(folder)
    if dtype != torch.float32 or architecture in OTHER_ARCHITECTURES:
        model.to(dtype).save_pretrained(folder, max_shard_size="100KB")
        return folder
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    save_model(model, str(folder / "model.safetensors"), metadata={"format": "pt"})
    return folder


def _make_encoder(folder: Path, architecture: str) -> Path:
    tokenizer = _tokenizer(adds_begin=True)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    marks = [(BEGIN, tokenizer.bos_token_id), (END, tokenizer.eos_token_id)]
    second = f"$B:1 {END}:1" if architecture == "bert" else f"{END} $B {END}"
    single = f"{BEGIN} $A {END}"
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single, f"{single} {second}", marks
    )
    # RoBERTa counts positions from the one after its padding token.
    positions = POSITIONS + (tokenizer.pad_token_id + 1 if architecture == "roberta" else 0)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        type_vocab_size=2 if architecture == "bert" else 1,
        initializer_range=0.1,
        **{**_DECODER, "max_position_embeddings": positions},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _make_t5(folder: Path) -> Path:
    tokenizer = _tokenizer(adds_begin=False)
    marks = {"pad_token_id": tokenizer.convert_tokens_to_ids(BEGIN), "eos_token_id": tokenizer.eos_token_id}
    sizes = {"d_model": 64, "d_ff": 128, "d_kv": 32, "num_layers": 1, "num_heads": 2}
    config = AutoConfig.for_model("t5", vocab_size=len(tokenizer), **marks, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer(adds_begin: bool) -> PreTrainedTokenizerFast:
    vocabulary = {symbol: i for i, symbol in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    merges = []
    for word in _WORDS.split():
        spelling = "Ġ" + word
        for end in range(2, len(spelling) + 1):
            if spelling[:end] not in vocabulary:
                vocabulary[spelling[:end]] = len(vocabulary)
                merges.append((spelling[: end - 1], spelling[end - 1]))
    backend = Tokenizer(models.BPE(vocabulary, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([END, BEGIN])
    if adds_begin:
        begin = [(BEGIN, backend.token_to_id(BEGIN))]
        backend.post_processor = processors.TemplateProcessing(f"{BEGIN} $A", special_tokens=begin)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=BEGIN if adds_begin else END, eos_token=END
    )
