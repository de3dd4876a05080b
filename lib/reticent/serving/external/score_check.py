"""Whether a server's scores are those of the audited weights. No record is used.

After each made-up prompt, the server names its likeliest next tokens, with their log-probabilities. Over all
of those, `error` is the mean distance to the audited model's, and `effect` is the mean distance between the
audited model and its base. A server that ignores the adapter has error = effect.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from faker import Faker
from numpy.typing import NDArray

from reticent.errors import UnavailableError
from reticent.models.runtime.decode_loop import next_logits, uncached_steps
from reticent.models.runtime.local import LocalInference

PROMPTS, TOP = 16, 10
MAX_ERROR = 0.2  # nats: above the rounding of bf16 and of 8 bits, and below that of 4
MAX_SHARE = 0.2  # of the effect
_MOST_TOKENS = 12  # of an answer's made-up start


@dataclass(frozen=True, repr=False)
class Reference:
    """Made-up prompts, and each token's log-probability after them: [prompts, vocabulary]."""

    rows: list[list[int]]
    audited: NDArray[np.float32]
    base: NDArray[np.float32]


def make_reference(model: LocalInference, as_prompt: Callable[[str], str]) -> Reference:
    """The prompts are new each time. Half go on into the answer, which is what a chat model learns."""
    faker, rows = Faker(), []
    faker.seed_instance(secrets.randbits(64))
    for number in range(PROMPTS):
        begun = model.tokenizer.encode(faker.sentence())[:_MOST_TOKENS] if number % 2 else []
        rows.append(model.tokenizer.start(as_prompt(faker.sentence(8).removesuffix("."))) + begun)

    def logprobs(base: bool) -> NDArray[np.float32]:
        with model.context(base):
            logits = next_logits(model.model, next(uncached_steps(model.model, rows)))
        return logits.log_softmax(dim=1).cpu().numpy()

    return Reference(rows, logprobs(base=False), logprobs(base=True))


def require_audited_scores(
    reference: Reference, likeliest: Callable[[Sequence[int], int], dict[int, float]]
) -> float:
    """Returns the error. Raises, with the likely cause, unless it is small."""
    given, audited, base = [], [], []
    for index, row in enumerate(reference.rows):
        top = likeliest(row, TOP)
        if len(top) < TOP or not all(0 <= token < reference.audited.shape[1] for token in top):
            raise UnavailableError(f"the inference server does not give {TOP} of this model's tokens")
        given.append(list(top.values()))
        audited.append(reference.audited[index, list(top)])
        base.append(reference.base[index, list(top)])
    error, from_base, effect = (
        float(np.abs(np.subtract(*pair)).mean())
        for pair in ((given, audited), (given, base), (audited, base))
    )
    if error < min(MAX_ERROR, MAX_SHARE * effect):  # NaN fails
        return error
    if from_base < error / 2:
        cause = "they are nearer the base model's, so it ignores the adapter; load the adapter there"
    elif error < MAX_ERROR:
        cause = "it holds other weights, or rounds too much for so small an update; run it in fp16"
    else:
        cause = "it holds other weights, or a coarse quantization; give it the release and its own base"
    raise UnavailableError(
        f"the inference server's scores are {error:.3g} nats from the audited model's, where training moved "
        f"them by {effect:.3g}: {cause}"
    )
