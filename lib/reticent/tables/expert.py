"""A trained expert: its files, and its predictions. It needs no torch, so an auditor can run one."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load, save

from reticent.errors import InputError, RunError
from reticent.inference import GREEDY, Decoding, Query, Scores
from reticent.inference.interface import label_scores
from reticent.settings.job import Privacy
from reticent.settings.schema import Schema
from reticent.storage.documents import VersionedJson
from reticent.tables.inputs import encode_rows, feature_of_input
from reticent.tasks.prompts import Features, read_row

CARD, WEIGHTS = "expert.json", "expert.safetensors"
HIDDEN = (400, 200)

_ROWS_AT_ONCE = 4096


class ExpertCard(VersionedJson):
    """expert.json. It lies beside the weights, so that a verdict binds the schema and ε with them."""

    model_config = ConfigDict(serialize_by_alias=True)

    format: int = 2  # only if a feature is required, so that older versions can read every other card
    table: Schema = Field(alias="schema")
    privacy: Privacy | None  # of the job and its ancestors together; each contributor spent no more

    @model_validator(mode="before")
    @classmethod
    def _lowest_format(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(schema := fields.get("schema"), Schema):
            return {"format": 1 + any(one.required for one in schema.features.values())} | fields
        return fields


def shapes(schema: Schema) -> dict[str, tuple[int, ...]]:
    """In the order of the flat weights that silos average."""
    found: dict[str, tuple[int, ...]] = {}
    for layer, (inputs, outputs) in enumerate(
        pairwise((len(feature_of_input(schema)), *HIDDEN, len(schema.label.values)))
    ):
        found |= {f"{layer}.weight": (outputs, inputs), f"{layer}.bias": (outputs,)}
    return found


class Expert:
    """A trained table model. As an `Inference`, its prompts are rows in JSON, and its base is uniform."""

    def __init__(self, card: ExpertCard, weights: Mapping[str, NDArray[np.float32]]) -> None:
        if {name: array.shape for name, array in weights.items()} != shapes(card.table):
            raise InputError(
                f"the weights do not have the shapes that the schema {card.table.name} needs; train it again"
            )
        if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in weights.values()):
            raise InputError("the weights are not all finite 32-bit floats; train the expert again")
        self.card, self.schema = card, card.table
        # In 64 bits, the order in which a batch is summed moves no decision.
        self.weights = {name: array.astype(np.float64) for name, array in weights.items()}

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            card = ExpertCard.read(folder / CARD)
            if card is None:
                raise InputError(f"{folder} holds no expert; name the folder of `reticent expert train`")
            weights = load((folder / WEIGHTS).read_bytes())
        except RunError:
            raise InputError(f"{CARD} is damaged, or its schema is not valid; train it again") from None
        except (SafetensorError, FileNotFoundError, KeyError, TypeError):
            raise InputError(
                f"{WEIGHTS} is missing or is not safetensors, and nothing else is loaded; train it again"
            ) from None
        return cls(card, weights)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.card.write(folder / CARD, mode=0o644)
        (folder / WEIGHTS).write_bytes(save({k: v.astype(np.float32) for k, v in self.weights.items()}))

    def logprobs(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """[rows, inputs] → [rows, labels]."""
        parts = []
        for start in range(0, max(len(inputs), 1), _ROWS_AT_ONCE):
            states = inputs[start : start + _ROWS_AT_ONCE].astype(np.float64)
            for layer in range(len(HIDDEN) + 1):
                states = np.maximum(states, 0) if layer else states
                states = states @ self.weights[f"{layer}.weight"].T + self.weights[f"{layer}.bias"]
            parts.append(states - np.logaddexp.reduce(states, axis=1, keepdims=True))
        return np.concatenate(parts)

    def predict(self, rows: Sequence[Features]) -> list[str]:
        places = self.logprobs(encode_rows(self.schema, rows)).argmax(axis=1)
        return [self.schema.label.values[place] for place in places]

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        if decoding != GREEDY:
            raise InputError("an expert gives its likeliest label only; leave out the decoding settings")
        return [
            self.schema.label.values[place] for place in self._prompt_logprobs(prompts, base).argmax(axis=1)
        ]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        rows = self._prompt_logprobs([query.prompt for query in queries], base)
        return [
            [self._scores(row, label, moments) for label in query.continuations]
            for query, row in zip(queries, rows, strict=True)
        ]

    def _prompt_logprobs(self, prompts: Sequence[str], base: bool) -> NDArray[np.float64]:
        logprobs = self.logprobs(encode_rows(self.schema, [read_row(prompt) for prompt in prompts]))
        return np.full_like(logprobs, -np.log(logprobs.shape[1])) if base else logprobs

    def _scores(self, logprobs: NDArray[np.float64], label: str, moments: bool) -> Scores:
        if label not in self.schema.label.values:
            raise InputError(f"only the labels of the schema {self.schema.name} can be scored")
        return label_scores(logprobs, self.schema.label.values.index(label), moments)
