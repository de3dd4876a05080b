"""What a question gets back, from a folder or from the service."""

from dataclasses import dataclass, field
from typing import Any

from reticent.tasks.prompts import Features
from reticent.v1 import expert_pb2 as wire


@dataclass(frozen=True)
class Provenance:
    """Which expert answered: its digest, its privacy guarantee, and who trained it."""

    name: str
    model_digest: str
    epsilon: float | None
    delta: float | None
    contributors: tuple[str, ...]
    unenforced: bool
    unit: str | None = None  # what ε protects: a record, or a subject

    def to_wire(self) -> wire.ServedExpert:
        return wire.ServedExpert(**vars(self))

    @classmethod
    def from_wire(cls, served: wire.ServedExpert) -> "Provenance":
        epsilon, delta = (served.epsilon, served.delta) if served.HasField("epsilon") else (None, None)
        contributors, unit = tuple(served.contributors), served.unit or None
        return cls(served.name, served.model_digest, epsilon, delta, contributors, served.unenforced, unit)


@dataclass(frozen=True)
class ExpertAnswer:
    """An answer, with the expert that gave it and the features that were read from the question."""

    text: str  # a label, or without an expert the LLM's own answer
    expert: Provenance | None = None
    features: Features = field(default_factory=dict, repr=False)

    def details(self) -> dict[str, Any]:
        expert = self.expert
        return {
            "answer": self.text if expert else None,
            "expert": expert and expert.name,
            "features": {name: value for name, value in self.features.items() if value is not None},
            "missing": [name for name, value in self.features.items() if value is None],
            "epsilon": expert and expert.epsilon,
            "delta": expert and expert.delta,
            "unit": expert and expert.unit,
            "unenforced": expert and expert.unenforced,
            "contributors": expert and list(expert.contributors),
            "model_digest": expert and expert.model_digest,
        }

    def to_wire(self) -> wire.ConsultResponse:
        features = [wire.FeatureValue(name=name) for name in self.features]
        for feature, value in zip(features, self.features.values(), strict=True):
            if isinstance(value, str):
                feature.category = value
            elif value is not None:
                feature.number = value
        expert = self.expert.to_wire() if self.expert else None
        return wire.ConsultResponse(text=self.text, expert=expert, features=features)

    @classmethod
    def from_wire(cls, response: wire.ConsultResponse) -> "ExpertAnswer":
        features = {
            feature.name: getattr(feature, kind) if (kind := feature.WhichOneof("value")) else None
            for feature in response.features
        }
        expert = Provenance.from_wire(response.expert) if response.HasField("expert") else None
        return cls(response.text, expert, features)
