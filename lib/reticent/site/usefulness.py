"""How useful a candidate is on the site's held-out records, and whether that meets the site's floor."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from reticent.errors import InputError
from reticent.evaluation.result import Utility, WrittenAnswers, is_better
from reticent.inference import Inference
from reticent.inference.interface import token_ends
from reticent.progress import Progress
from reticent.records import Record
from reticent.report.text import METRICS, written
from reticent.settings.policy import Floor
from reticent.tasks import TASKS, Task
from reticent.training.sequences import LongRecords
from reticent.training.trainer import Trainer

ANSWERS, ANSWER_TOKENS = 32, 64


class AnswerScorer:
    """Has a chat model write its own answers. Perplexity can fall while what it writes is of no use."""

    def __init__(self, trainer: Trainer[Any], held_out: Iterable[Record], long_records: LongRecords) -> None:
        examples = (part for record in held_out for part in trainer.trained_parts(record, long_records)[:1])
        self._examples = list(islice((one for one in examples if one.text.strip()), ANSWERS))
        self._base: list[str | None] | None = None  # the same in every round

    def score(self, inference: Inference, progress: Progress) -> WrittenAnswers | None:
        from reticent.evaluation.overlap import rouge_l  # its libraries are slow to import

        progress("writing answers", 0, 1)
        self._base = self._base or self.answers(inference, base=True)
        texts = [one.text for one in self._examples]
        references = [
            text[: ends[:ANSWER_TOKENS][-1]] if ends else text
            for text, ends in zip(texts, token_ends(inference, texts), strict=True)
        ]
        rows = zip(self._base, self.answers(inference), references, strict=True)
        answered = [
            (base, tuned, [real]) for base, tuned, real in rows if base is not None and tuned is not None
        ]
        if not answered:
            return None
        base, tuned, real = zip(*answered, strict=True)
        return WrittenAnswers(
            base=rouge_l(base, real).value / 100, tuned=rouge_l(tuned, real).value / 100, records=len(real)
        )

    def answers(
        self, inference: Inference, tokens: int = ANSWER_TOKENS, *, base: bool = False
    ) -> list[str | None]:
        """None for a prompt that leaves the model too few positions for an answer."""
        prompts = [one.prompt for one in self._examples]
        with suppress(InputError):
            return [*inference.generate(prompts, tokens, base=base)]
        answers: list[str | None] = [None] * len(prompts)
        for at, prompt in enumerate(prompts):
            with suppress(InputError):
                (answers[at],) = inference.generate([prompt], tokens, base=base)
        return answers


def shortfalls(floor: Floor, utility: Utility | None, task: Task) -> list[str]:
    """Each way in which a model is under the floor. What could not be measured is."""
    if floor == Floor():
        return []
    if utility is None:
        return ["its usefulness was not measured, and the site policy sets a `floor`"]
    scores, lines = utility.scores(), []
    for name, (base, tuned) in scores.items():
        has = f"its {METRICS[name]} is {written(name, tuned)}"
        if (limit := getattr(floor, name)) is not None and is_better(name, limit, tuned):
            lines.append(f"{has}, and `floor.{name}` is {written(name, limit)}")
        elif floor.beats_base and not is_better(name, tuned, base):
            lines.append(f"{has}, and `floor.beats_base` asks for better than {written(name, base)}")
    if floor.rouge_l and TASKS[task].is_chat and "rouge_l" not in scores:
        lines.append("its ROUGE-L was not measured, and the site policy sets `floor.rouge_l`")
    return lines
