"""What a question gets back, from a folder or from the service."""

from dataclasses import dataclass, field, replace
from typing import Any

from reticent.experts.reading.result import Reading, shown, what_is_predicted
from reticent.tables.expert import Expert
from reticent.tables.prediction import Threshold, predict
from reticent.tasks.prompts import Features
from reticent.v1 import expert_pb2 as wire

UNCLAIMED = "No expert answers this question. The reply is the language model's own, and may be wrong."

_MAX_DOUBTS = 8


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
    """An answer, with the expert that gave it, what was read from the question, and any doubts about that."""

    text: str = field(repr=False)  # a label; why there is none; or without an expert the LLM's own answer
    expert: Provenance | None = None
    features: Features = field(default_factory=dict, repr=False)
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)  # the expert's
    llm_probabilities: dict[str, float] = field(default_factory=dict)  # as they come out of the LLM
    influences: dict[str, float] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict, repr=False)  # the words that each value came from
    doubts: tuple[str, ...] = field(default=(), repr=False)
    predicts: str | None = None  # what the label says, in the schema's words
    is_reworded: bool = field(default=False, compare=False)  # the question put it in other words

    @classmethod
    def unclaimed(cls, text: str) -> "ExpertAnswer":
        return cls(text, doubts=(UNCLAIMED,))

    def details(self) -> dict[str, Any]:
        expert = self.expert
        return {
            "answer": self.label,
            "expert": expert and expert.name,
            "predicts": self.predicts,
            "probabilities": self.probabilities or None,
            "llm_probabilities": self.llm_probabilities or None,
            "influences": self.influences,
            "features": {name: value for name, value in self.features.items() if value is not None},
            "sources": self.sources,
            "missing": [name for name, value in self.features.items() if value is None],
            "doubts": list(self.doubts),
            "epsilon": expert and expert.epsilon,
            "delta": expert and expert.delta,
            "unit": expert and expert.unit,
            "unenforced": expert and expert.unenforced,
            "contributors": expert and list(expert.contributors),
            "model_digest": expert and expert.model_digest,
        }

    def in_a_chat(self) -> str:
        """A chat shows only this, so a doubted answer asks back and gives no label."""
        if self.label is None:
            return self.text
        if not self.doubts:
            return f"Predicting {self.predicts}: {self.text}" if self.is_reworded else self.text
        read = ", ".join(f"{name} = {shown(value)}" for name, value in self.details()["features"].items())
        return (
            f"{' '.join(self.doubts)} I read: {read or 'nothing'}. "
            'Is that right? Correct it, or say "go ahead".'
        )

    def to_wire(self) -> wire.ConsultResponse:
        features = [wire.FeatureValue(name=name, source=self.sources.get(name, "")) for name in self.features]
        for feature, value in zip(features, self.features.values(), strict=True):
            if isinstance(value, str):
                feature.category = value
            elif value is not None:
                feature.number = value
        return wire.ConsultResponse(
            text=self.text,
            expert=self.expert.to_wire() if self.expert else None,
            features=features,
            declined=self.expert is not None and self.label is None,
            probabilities=_figures(self.probabilities),
            llm_probabilities=_figures(self.llm_probabilities),
            influences=_figures(self.influences),
            doubts=self.doubts,
            predicts=self.predicts or "",
        )

    @classmethod
    def from_wire(cls, response: wire.ConsultResponse) -> "ExpertAnswer":
        features = {
            feature.name: getattr(feature, kind) if (kind := feature.WhichOneof("value")) else None
            for feature in response.features
        }
        expert = Provenance.from_wire(response.expert) if response.HasField("expert") else None
        return cls(
            response.text,
            expert,
            features,
            label=response.text if expert and not response.declined else None,
            probabilities={one.name: one.value for one in response.probabilities},
            llm_probabilities={one.name: one.value for one in response.llm_probabilities},
            influences={one.name: one.value for one in response.influences},
            sources={feature.name: feature.source for feature in response.features if feature.source},
            doubts=tuple(response.doubts),
            predicts=response.predicts or None,
        )


def answer_for(
    expert: Expert, provenance: Provenance, reading: Reading, threshold: Threshold | None
) -> ExpertAnswer:
    """The expert's label for what was read, unless a doubt withholds it."""
    doubts = [doubt.text for doubt in sorted(reading.doubts, key=lambda doubt: not doubt.withholds)]
    if len(doubts) > _MAX_DOUBTS:
        doubts[_MAX_DOUBTS - 1 :] = [f"There are {len(doubts) - _MAX_DOUBTS + 1} more doubts."]
    (found,) = predict(expert, [reading.features], threshold)
    answer = ExpertAnswer(
        "",
        provenance,
        reading.features,
        sources=reading.sources,
        doubts=tuple(doubts),
        predicts=what_is_predicted(expert.schema),
        is_reworded=reading.is_reworded,
    )
    if reasons := [doubt.text for doubt in reading.doubts if doubt.withholds]:
        return replace(answer, text=" ".join(["No prediction was made.", *reasons]))
    return replace(
        answer,
        text=found.label,
        label=found.label,
        probabilities=found.probabilities,
        influences=found.influences,
    )


def _figures(figures: dict[str, float]) -> list[wire.NamedFigure]:
    return [wire.NamedFigure(name=name, value=value) for name, value in figures.items()]
