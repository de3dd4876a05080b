"""Generated texts against their references, in lower case as in the E2E challenge."""

import shutil
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from reticent.errors import InputError
from studies.harness import Json


def overlap(outputs: list[str], references: list[list[str]]) -> Json:
    """Each input's BLEU counts are kept, so that two arms can be compared in pairs."""
    from nltk.translate.nist_score import corpus_nist
    from sacrebleu.metrics.bleu import BLEU

    from reticent.evaluation.overlap import rouge_l

    counter = BLEU(lowercase=True, effective_order=True)
    scores = [counter.sentence_score(*pair) for pair in zip(outputs, references, strict=True)]
    given = [_words(output) for output in outputs]
    wanted = [[_words(one) for one in own] for own in references]
    return {
        "bleu_counts": [[*one.counts, *one.totals, one.sys_len, one.ref_len] for one in scores],
        "rouge_l": rouge_l(outputs, references).model_dump(),
        # It divides by the number of five-word runs.
        "nist": corpus_nist(wanted, given) if max(map(len, given)) >= 5 else None,
    }


def bleu(counts: list[list[int]], less: list[list[int]] | None = None) -> Json:
    """Corpus BLEU, or its paired difference from that of `less`, with the bootstrap over inputs."""
    from sacrebleu.metrics.bleu import BLEU

    from reticent.evaluation.intervals import bootstrap

    def score(totals: NDArray[np.float64]) -> float:
        *grams, length, reference_length = map(round, totals.tolist())
        return BLEU.compute_bleu(grams[:4], grams[4:], length, reference_length, smooth_method="exp").score

    if less is None:
        return bootstrap(counts, score).model_dump()
    pairs, width = [a + b for a, b in zip(counts, less, strict=True)], len(counts[0])
    return bootstrap(pairs, lambda totals: score(totals[:width]) - score(totals[width:])).model_dump()


def require_caption_metrics() -> None:
    if not (find_spec("pycocoevalcap") and shutil.which("java")):
        raise InputError("METEOR and CIDEr need Java, and `.venv/bin/uv pip install pycocoevalcap==1.2`")


def caption_metrics(outputs: list[str], references: list[list[str]]) -> Json:
    """METEOR from 0 to 100, and CIDEr, by the COCO captions' scorers."""
    given = {number: [" ".join(_words(output))] for number, output in enumerate(outputs)}
    wanted = {number: [" ".join(_words(one)) for one in own] for number, own in enumerate(references)}
    meteor, _ = import_module("pycocoevalcap.meteor.meteor").Meteor().compute_score(wanted, given)
    cider, _ = import_module("pycocoevalcap.cider.cider").Cider().compute_score(wanted, given)
    return {"meteor": 100 * meteor, "cider": float(cider)}


def _words(text: str) -> list[str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return list(Tokenizer13a()(text.lower()).split())
