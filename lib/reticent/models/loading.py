"""Loading a base model as data: no pickle, no code that came with it, and no chatter."""

import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig, PreTrainedModel

from reticent.errors import InputError, ReticentError
from reticent.models.causal import CausalModel
from reticent.models.files import BaseIdentity, model_files
from reticent.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class BaseModel:
    identity: BaseIdentity
    model: CausalModel
    tokenizer: Tokenizer


def load_base_model(name: str, revision: str | None, device: torch.device) -> BaseModel:
    """The model in fp32, whatever its files hold, frozen and with its own dropout off."""
    transformers.logging.set_verbosity(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    with model_files(name, revision) as (folder, identity), warnings.catch_warnings(action="ignore"):
        try:
            config = _config(folder)
            tokenizer = _tokenizer(folder, config)
            model = CausalModel(_network(folder, config).to(device))
            if tokenizer.size > model.vocabulary:
                raise InputError("its tokenizer has more tokens than its embeddings; use the model's own")
        except ReticentError as error:
            raise InputError(f"model {name}: {error}") from None
        except Exception as error:  # damaged files raise errors of every kind
            cause = str(error).replace(str(folder), name).strip().partition("\n")[0][:200]
            raise InputError(f"model {name}: it cannot be loaded ({type(error).__name__}: {cause})") from None
    return BaseModel(identity, model, tokenizer)


def _config(folder: Path) -> PreTrainedConfig:
    settings, _ = PreTrainedConfig.get_config_dict(folder)
    if settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            "transformers does not know its architecture, and code that comes with a model is never run; "
            "upgrade transformers or name another model"
        )
    if settings.get("quantization_config"):
        raise InputError("it is quantized; name the model that it was made from")
    config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(
            f"{config.model_type} is not a causal language model; name one such as GPT-2 or Llama"
        )
    # Either setting can name a kernel on the hub, which transformers would download and run.
    config._attn_implementation = None
    config._experts_implementation = None
    return config


def _tokenizer(folder: Path, config: PreTrainedConfig) -> Tokenizer:
    loaded = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    backend = getattr(loaded, "backend_tokenizer", None)
    if backend is None:
        raise InputError("its tokenizer cannot map tokens back to text; save a tokenizer.json beside it")
    begin = loaded.eos_token_id if loaded.bos_token_id is None else loaded.bos_token_id
    if begin is None:
        raise InputError(
            "its tokenizer has no token that begins or ends a text; name a causal language model"
        )
    return Tokenizer(backend, begin, loaded.eos_token_id)


def _network(folder: Path, config: PreTrainedConfig) -> PreTrainedModel:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    network: PreTrainedModel = loaded[0]
    if missing := loaded[1]["missing_keys"]:
        # transformers fills them at random, so each silo would train a different model.
        raise InputError(f"its weights lack {min(missing)}; name a whole causal language model")
    network.eval().requires_grad_(False)
    return network
