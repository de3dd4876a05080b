"""Loading a base model as data: no pickle, no code that came with it, and no chatter."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from torch import nn
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel

from reticent.errors import InputError, ReticentError, RunError
from reticent.models.causal import CausalModel, TransformerModel
from reticent.models.chat import ChatTokenizer
from reticent.models.chat_template import ChatTemplate
from reticent.models.classifier import Classifier, PairTokenizer, PretrainedClassifier
from reticent.models.files import BaseIdentity, model_files, weight_files
from reticent.models.layout import LayerScope, is_transposed, within
from reticent.models.randomness import initial_values
from reticent.models.tokenizer import Tokenizer
from reticent.models.weights.frozen import FrozenWeight, frozen_weights, replace_weight
from reticent.models.weights.placement import Placement, Rest, load, move, unread_weights
from reticent.models.weights.stored import ToQuantize

M = TypeVar("M", bound=TransformerModel)


@dataclass(frozen=True)
class PretrainedLM:
    """A causal language model as it was loaded, with all that is needed to run it and save it again."""

    identity: BaseIdentity
    model: CausalModel
    tokenizer: Tokenizer
    template: ChatTemplate
    files: Mapping[str, bytes] = field(repr=False)  # config.json, and the tokenizer's
    head: tuple[str, ...] = ()  # it needs no new one


def load_base_model(
    name: str, revision: str | None, placement: Placement, *, chat: bool = False, bits: int = 32
) -> PretrainedLM:
    """The model, frozen and with its own dropout off. It computes in fp32, whatever its files hold."""
    with open_pretrained(name, revision) as (folder, identity, config):
        kind = _language_model_class(config)
        loaded = load_tokenizer(folder, config)
        begin = loaded.eos_token_id if loaded.bos_token_id is None else loaded.bos_token_id
        if begin is None:
            raise InputError(
                "its tokenizer has no token that begins or ends a text; name a causal language model"
            )
        tokenizer = Tokenizer(loaded.backend_tokenizer, begin, loaded.eos_token_id)
        source = loaded.chat_template
        tokens = {key: value for key, value in loaded.special_tokens_map.items() if isinstance(value, str)}
        template = ChatTemplate(source.get("default") if isinstance(source, dict) else source, tokens)
        network, lacking = load_weights(kind, folder, config, loaded, unread=True)
        require_all_weights(lacking)
        model = _placed(network, CausalModel, identity, placement, bits, LayerScope())
        return PretrainedLM(
            identity,
            model,
            ChatTokenizer(tokenizer, template) if chat else tokenizer,
            template,
            _config_files(folder),
        )


def load_classifier(
    name: str,
    revision: str | None,
    placement: Placement,
    labels: tuple[str, ...],
    *,
    bits: int = 32,
) -> PretrainedClassifier:
    """As `load_base_model`, with a new head unless the model has one for these labels, or none are given."""
    with open_pretrained(name, revision) as (folder, identity, config):
        if (
            config.is_encoder_decoder
            or type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        ):
            raise InputError(f"{config.model_type} cannot classify; name an encoder such as RoBERTa")
        own = tuple(str(label) for _, label in sorted((config.id2label or {}).items()))
        config.id2label = dict(enumerate(labels or own))
        loaded, text_config = load_tokenizer(folder, config), config.get_text_config()
        known = (getattr(text_config, "pad_token_id", None), loaded.pad_token_id, loaded.eos_token_id)
        text_config.pad_token_id = padding = next((token for token in known if token is not None), None)
        if padding is None:
            raise InputError("its tokenizer has no token to pad with; name an encoder such as RoBERTa")
        kind = transformers.AutoModelForSequenceClassification
        network, lacking = load_weights(
            kind, folder, config, loaded, unread=True, ignore_mismatched_sizes=True
        )
        head = _head(network, lacking) if labels else ()
        require_all_weights({key for key in lacking if not within(key, head)})
        for key, weight in frozen_weights(network).items():
            if within(key, head):
                replace_weight(weight, weight.widened())
        if lacking or labels not in ((), own):
            _init_head(network, head)
        typed = getattr(config, "type_vocab_size", 0) > 1
        wrap = partial(Classifier, labels=labels or own, typed=typed)
        model = _placed(network, wrap, identity, placement, bits, LayerScope(head))
        return PretrainedClassifier(
            identity, model, PairTokenizer(loaded.backend_tokenizer, padding), _config_files(folder), head
        )


@contextmanager
def load_errors(name: str, folder: Path | None = None) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except RunError as error:  # memory is short, which is no fault of the model's files
        raise type(error)(f"model {name}: {error}") from None
    except ReticentError as error:
        raise InputError(f"model {name}: {error}") from None
    except Exception as error:  # damaged files raise errors of every kind
        cause = str(error).replace(str(folder or name), name).strip().partition("\n")[0][:200]
        raise InputError(f"model {name}: it cannot be loaded ({type(error).__name__}: {cause})") from None


@contextmanager
def open_pretrained(name: str, revision: str | None) -> Iterator[tuple[Path, BaseIdentity, PreTrainedConfig]]:
    transformers.logging.set_verbosity(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    with model_files(name, revision) as (folder, identity), load_errors(name, folder):
        settings, _ = PreTrainedConfig.get_config_dict(folder)
        if settings.get("model_type") not in transformers.CONFIG_MAPPING:
            raise InputError(
                "transformers does not know its architecture, and code that comes with a model is never "
                "run; upgrade transformers or name another model"
            )
        if settings.get("quantization_config"):
            raise InputError("it is quantized; name the model that it was made from")
        config: PreTrainedConfig = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        # Either setting can name a kernel on the hub, which transformers would download and run.
        config._attn_implementation = None
        config._experts_implementation = None
        yield folder, identity, config


def load_tokenizer(folder: Path, config: PreTrainedConfig) -> Any:
    loaded = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    if getattr(loaded, "backend_tokenizer", None) is None:
        raise InputError("its tokenizer cannot map tokens back to text; save a tokenizer.json beside it")
    return loaded


def load_weights(
    kind: Any,
    folder: Path,
    config: PreTrainedConfig,
    tokenizer: Any,
    *,
    unread: bool = False,
    **options: bool,
) -> tuple[PreTrainedModel, set[str]]:
    """The network, and the names of the weights that its files lack. `unread` leaves its matrices in them."""
    files: dict[str, Any] = {"pretrained_model_name_or_path": folder, "use_safetensors": True}
    if unread:
        if getattr(config, "transformers_weights", None):
            raise InputError(
                "it cannot be loaded: its config.json names other weights than those of its digest"
            )
        kind = kind._model_mapping[type(config)]
        if kind.config_class is config.sub_configs.get("text_config"):
            config = config.get_text_config()
        files = {"pretrained_model_name_or_path": None, "state_dict": unread_weights(weight_files(folder))}
    network, found = kind.from_pretrained(
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
        **files,
        **options,
    )
    # Gemma 3's text models lack the special token for images. No text is ever read as a special token.
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    needed = {*range(len(network.get_input_embeddings().weight), len(tokenizer))}
    if needed - special or needed & {tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id}:
        raise InputError("its tokenizer has more tokens than its embeddings; use the model's own")
    network.eval().requires_grad_(False)
    return network, {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}


def require_all_weights(lacking: set[str]) -> None:
    if lacking:  # transformers fills them at random, so each silo would train a different model
        raise InputError(
            f"its weights lack {min(lacking)}; name a whole model of the kind that the task needs"
        )


def _head(network: PreTrainedModel, lacking: set[str]) -> tuple[str, ...]:
    """What lies outside the body, and the body's pooler if pretraining had none."""
    outside = [name for name, part in network.named_children() if part is not network.base_model]
    pooler = f"{network.base_model_prefix}.pooler"
    outside += [pooler] * any(within(key, (pooler,)) for key in lacking)
    return tuple(name for name in outside if list(network.get_submodule(name).parameters()))


@torch.no_grad()
def _init_head(network: PreTrainedModel, head: tuple[str, ...]) -> None:
    """The same whatever the job's seed, since it is part of the base that audits compare with.

    It is not zero, which passes no gradient to the body: a DP job has too few steps to grow out of that.
    """
    for name, layer in network.named_modules():
        if within(name, head) and isinstance(layer, nn.Linear):
            layer.weight.data = initial_values(f"head/{name}", layer.out_features, layer.in_features)
            if layer.bias is not None:
                layer.bias.data = torch.zeros(layer.out_features)


def _language_model_class(config: PreTrainedConfig) -> Any:
    if not config.is_encoder_decoder:
        if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM
        has_language_model = type(config.get_text_config()) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if has_language_model and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return transformers.AutoModelForImageTextToText
    raise InputError(f"{config.model_type} is not a causal language model; name one such as GPT-2 or Llama")


def _placed(
    network: PreTrainedModel,
    wrap: Callable[[PreTrainedModel], M],
    identity: BaseIdentity,
    placement: Placement,
    bits: int,
    scope: LayerScope,
) -> M:
    move(network, placement.device)
    # Wrapping runs the model, which would quantize every unread weight only to forget it.
    model = wrap(network) if placement.rest is Rest.FILES else None
    for layer in scope.projections(network).values() if bits == 4 else ():
        if isinstance(layer.weight, FrozenWeight) and not isinstance(layer.weight.stored, ToQuantize):
            layer.weight.stored = ToQuantize(layer.weight.stored, is_transposed(layer))
    if model is None:
        load(network, identity.weights_digest, placement)
    return model or wrap(network)


def _config_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir() if ".safetensors" not in path.name}
