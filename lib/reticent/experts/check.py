"""Whether a service answers with the very expert that passed the audit.

The service is not the institution's own, so it is sent only rows drawn from the public schema. They are
drawn afresh, and cannot be answered without the weights.
"""

from dataclasses import dataclass, replace
from random import SystemRandom

import numpy as np

from reticent.errors import NotFoundError
from reticent.experts.answers import ExpertAnswer, Provenance
from reticent.experts.questions import QuestionGenerator
from reticent.experts.remote import ExpertClient
from reticent.inference import Query, Scores
from reticent.records.schema_rows import random_row
from reticent.tables.expert import Expert
from reticent.tables.prediction import predict
from reticent.tasks.prompts import row_prompt

ROWS, QUESTIONS = 64, 8

_LABELS_PER_ROW, _ROWS_PER_CALL = 2, 8
_TOLERANCE = 1e-5  # both sides compute in 64 bits, and scores travel in 32


@dataclass(frozen=True)
class ExpertCheck:
    """Where a served expert differed from the local one."""

    same_terms: bool  # the digest, privacy terms and waiver that the service reports
    rows_that_differ: int
    answers_that_differ: int  # from the expert's label for the features that the service says it read

    @property
    def passed(self) -> bool:
        return self.same_terms and not self.rows_that_differ and not self.answers_that_differ


def check_expert(service: ExpertClient, expert: Expert, provenance: Provenance) -> ExpertCheck:
    schema, rng = expert.schema, SystemRandom()
    served = next((one for one in service.experts() if one.name == schema.name), None)
    if served is None:
        raise NotFoundError(f"the service has no expert {schema.name}; see `reticent expert publish`")
    if _terms(served) != _terms(provenance):
        return ExpertCheck(same_terms=False, rows_that_differ=0, answers_that_differ=0)
    rows = 0
    for _ in range(ROWS // _ROWS_PER_CALL):
        prompts = (row_prompt(random_row(schema, rng, 0.1)) for _ in range(_ROWS_PER_CALL))
        queries = [
            Query(prompt, tuple(rng.sample(schema.label.values, _LABELS_PER_ROW))) for prompt in prompts
        ]
        theirs = service.inference(schema.name).score(queries)
        rows += _ROWS_PER_CALL - sum(map(_agree, expert.score(queries), theirs))
    questions, answers, declined = QuestionGenerator(schema, rng), 0, 0
    for _ in range(QUESTIONS):
        answer = service.ask(questions.draw().text, expert=schema.name)
        same = answer.expert is not None and _terms(answer.expert) == _terms(provenance)
        if same and answer.label is None and answer.doubts:
            declined += not _lacks_a_required_feature(answer, expert)
        else:
            answers += not (same and _is_the_experts(answer, expert))
    # An honest encoder declines a synthetic question now and then, but a host must not hide behind that.
    answers += declined if declined > QUESTIONS // 2 else 0
    return ExpertCheck(same_terms=True, rows_that_differ=rows, answers_that_differ=answers)


def _is_the_experts(answer: ExpertAnswer, expert: Expert) -> bool:
    (own,) = predict(expert, [answer.features], explain=False)
    theirs = answer.probabilities or own.probabilities  # an older service gives none
    return (
        answer.label == own.label
        and theirs.keys() == own.probabilities.keys()
        and all(abs(own.probabilities[label] - chance) <= _TOLERANCE for label, chance in theirs.items())
    )


def _lacks_a_required_feature(answer: ExpertAnswer, expert: Expert) -> bool:
    return any(
        one.required and answer.features.get(name) is None for name, one in expert.schema.features.items()
    )


def _agree(own: list[Scores], theirs: list[Scores]) -> bool:
    return len(own) == len(theirs) and all(
        a.logprobs.shape == b.logprobs.shape and np.allclose(a.logprobs, b.logprobs, _TOLERANCE, _TOLERANCE)
        for a, b in zip(own, theirs, strict=True)
    )


def _terms(provenance: Provenance) -> Provenance:
    """Less the names, since the service lists the publisher of an expert that was trained alone."""
    return replace(provenance, name="", contributors=())
