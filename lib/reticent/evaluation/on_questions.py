"""Multiple choice, generation and short answers, each after a few solved examples."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from reticent.evaluation.answers import score_answers
from reticent.evaluation.choice_files import Question
from reticent.evaluation.eval_model import EvalModel, Shot
from reticent.evaluation.intervals import proportion
from reticent.evaluation.reference_files import Case
from reticent.evaluation.result import Evaluation
from reticent.inference import Decoding, Query

_MARK_TOKENS = 8  # more than a letter or "maybe" takes


def choice(model: EvalModel, questions: Sequence[Question], examples: Sequence[Question]) -> Evaluation:
    """The model's answer is the mark that it finds likeliest: a letter, or yes, no or maybe."""
    shots = [(f"{one.wording}\nAnswer:", one.marks[one.answer]) for one in examples]
    hits = []
    for batch in model.batches(questions):
        queries = [
            Query(
                model.prompt(f"{one.wording}\nAnswer:", shots, _MARK_TOKENS),
                tuple(map(model.continuation, one.marks)),
            )
            for one in batch
        ]
        for one, marks in zip(batch, model.inference.score(queries, base=model.base), strict=True):
            hits.append(int(np.argmax([mark.logprobs.sum() for mark in marks])) == one.answer)
    return Evaluation(
        measure="choice",
        items=len(hits),
        figures={"accuracy": proportion(hits)},
        baselines={
            "chance": fmean(1 / len(one.marks) for one in questions),
            "majority": max(Counter(one.answer for one in questions).values()) / len(hits),
        },
        details=_details(model, shots),
    )


def generation(
    model: EvalModel, cases: Sequence[Case], examples: Sequence[Case], max_tokens: int, beams: int
) -> Evaluation:
    from reticent.evaluation.overlap import bleu, rouge_l  # their libraries are slow to import

    form = "{}" if model.chat else "Input: {}\nOutput:"
    shots = [(form.format(one.source), one.references[0]) for one in examples]
    decoding = Decoding(beams=beams, stop=() if model.chat else ("\n",))
    outputs = _generate(model, [form.format(one.source) for one in cases], shots, max_tokens, decoding)
    references = [one.references for one in cases]
    return Evaluation(
        measure="generation",
        items=len(cases),
        figures={"bleu": bleu(outputs, references), "rouge_l": rouge_l(outputs, references)},
        details={"references": sum(map(len, references)), "beams": beams, **_details(model, shots)},
    )


def short_answers(
    model: EvalModel, cases: Sequence[Case], examples: Sequence[Case], max_tokens: int, beams: int
) -> Evaluation:
    """The passages that the file gives with a question come before it."""

    def asked(case: Case) -> str:
        passages = (f"{one.title}: {one.text}" if one.title else one.text for one in case.passages)
        return "\n".join([*passages, f"Question: {case.source}", "Answer:"])

    shots = [(asked(one), one.references[0]) for one in examples]
    answers = _generate(
        model, list(map(asked, cases)), shots, max_tokens, Decoding(beams=beams, stop=("\n",))
    )
    return Evaluation(
        measure="answers",
        items=len(cases),
        figures=score_answers(answers, [one.references for one in cases]),
        details={"beams": beams, **_details(model, shots)},
    )


def retrieved_answers(model: EvalModel, cases: Sequence[Case], max_tokens: int) -> Evaluation:
    answers = []
    for batch in model.batches(cases):
        answers += model.inference.generate([one.source for one in batch], max_tokens, base=model.base)
    figures = score_answers(answers, [one.references for one in cases])
    return Evaluation(measure="answers", items=len(cases), figures=figures)


def _generate(
    model: EvalModel, asked: Sequence[str], shots: Sequence[Shot], max_tokens: int, decoding: Decoding
) -> list[str]:
    texts = []
    for batch in model.batches(asked):
        prompts = [model.prompt(one, shots, max_tokens) for one in batch]
        texts += model.inference.generate(prompts, max_tokens, base=model.base, decoding=decoding)
    return [text.strip() for text in texts]


def _details(model: EvalModel, shots: Sequence[Shot]) -> dict[str, int]:
    return {"shots": len(shots), "max_length": model.max_length, **+model.trimmed}
