"""A released model in this process, which answers only while its evidence stands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reticent.errors import InputError
from reticent.inference import GREEDY, Decoding, Piece, Query, Scores, stream

if TYPE_CHECKING:
    from reticent.models import OpenModel
    from reticent.release.evidence import Release


class ReleasedModel:
    """A language model or a classifier that every contributor's auditor signed for. `open_release` gives one.

    Each call checks the verdicts again, so a later audit or a revocation takes it out of use.

        model = open_release("runs/notes")
        print(model.verdict, model.contributors, model.model_digest)
    """

    def __init__(self, _release: "Release", _model: "OpenModel") -> None:
        from reticent.serving.prompt_adapter import PromptAdapter

        @contextmanager
        def checked() -> Iterator["OpenModel"]:
            _release.check_still_stands()
            yield _model

        self._model = PromptAdapter(_model.task, checked)
        self.verdict, self.job, self.task = _release.decision, _release.job, _model.task
        self.model_digest = _release.candidate.model_digest
        self.contributors = tuple(_release.candidate.contributors)

    def generate(
        self,
        prompt: str,
        max_tokens: int = 128,
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """Continues the prompt, answers it or labels it, as the model's task was.

        print(open_release("runs/notes").generate("The patient presents with", max_tokens=20))
        """
        pieces = self.stream(prompt, max_tokens, decoding=Decoding(temperature, top_p, seed))
        return "".join(piece.text for piece in pieces)

    def stream(self, prompt: str, max_tokens: int = 128, *, decoding: Decoding = GREEDY) -> Iterator[Piece]:
        """The same text, piece by piece.

        for piece in open_release("runs/notes").stream("The patient presents with", 20):
            print(piece.text, end="")
        """
        if not isinstance(prompt, str) or max_tokens < 1:
            raise InputError("give one text as the prompt, and at least 1 as `max_tokens`")
        return stream(self._model, prompt, max_tokens, decoding)

    def score(self, queries: Sequence[Query]) -> list[list[Scores]]:
        """The log-probability of each token of each query's continuations, with prompts in the task's form.

        from reticent.inference import Query

        [[scores]] = open_release("runs/notes").score([Query("The patient", (" is well.",))])
        print(scores.logprobs.sum())
        """
        return self._model.score(queries)


def open_release(
    path: Path | str,
    *,
    pki: Path | str | None = None,
    recorded_roots: bool = False,
    allow_unenforced: bool = False,
    base_model: Path | str | None = None,
) -> ReleasedModel:
    """Checks a run's signed verdicts and loads its model, as `reticent generate` does.

    `path` is a run's folder, its `model/`, or an export. A model that is withheld, withdrawn or changed
    raises a `PolicyError`. The other arguments are the command's flags.

        model = open_release("runs/notes")
        print(model.generate("The patient presents with", max_tokens=20))
    """
    from reticent.release.loading import load_model, open_for_user

    release = open_for_user(path, Path(pki) if pki else None, recorded_roots, allow_unenforced)
    return ReleasedModel(release, load_model(release, Path(base_model) if base_model else None))
