"""The panel behind each of the service's three faces. Nothing here logs a question or what was read in it."""

import time
from collections.abc import Callable, Sequence

from prometheus_client import Counter, Histogram

from reticent import serving
from reticent.errors import InputError, NotFoundError
from reticent.experts.answers import Answer
from reticent.experts.llm import Question
from reticent.experts.router import Panel, Seat
from reticent.identity import Caller
from reticent.inference import GREEDY, Decoding, Query, Scores

ROUTED = "experts"  # the model's name when the service chooses the expert

ANSWERS = Counter("reticent_expert_answers", "Questions, by the expert used; empty for none", ["expert"])
SECONDS = Histogram(
    "reticent_expert_answer_seconds", "To route a question, and answer it if it has an expert"
)


def consult(panel: Panel, question: Question, model: str) -> Answer | None:
    began, seat = time.perf_counter(), _seat(panel, model)
    answer = panel.consult(question, seat.provenance.name if seat else None)
    if seat and answer and answer.expert and model not in (answer.expert.name, answer.expert.model_digest):
        raise NotFoundError("the expert with this digest has just been replaced")
    SECONDS.observe(time.perf_counter() - began)
    ANSWERS.labels(answer.expert.name if answer and answer.expert else "").inc()
    return answer


def _seat(panel: Panel, model: str) -> Seat | None:
    """The expert that a name or a digest means, or None to route."""
    if model in ("", ROUTED):
        return None
    for name, seat in panel.seats.items():
        if model in (name, seat.provenance.model_digest):
            return seat
    raise NotFoundError(f"no such model; the models are: {', '.join([ROUTED, *panel.seats])}")


class PanelInference:
    """It generates for questions. It scores labels for rows in JSON, as the expert's own audit did."""

    def __init__(self, panel: Panel, caller: Caller, model: str) -> None:
        _seat(panel, model)
        self._panel, self._model = panel, model

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        texts = []
        for prompt in prompts:
            if answer := None if base else consult(self._panel, prompt, self._model):
                texts.append(answer.text)
            else:
                pieces = self._panel.llm.stream(prompt, max_new_tokens, decoding)
                texts.append("".join(piece.text for piece in pieces))
        return texts

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        if (seat := _seat(self._panel, self._model)) is None:
            raise InputError("only an expert's labels can be scored; name the expert as the model")
        return seat.expert.score(queries, base=base, moments=moments)


class PanelBackend:
    """An expert's answer is never sampled. The LLM's own is, if the request says so."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel

    def models(self, caller: Caller) -> Sequence[str]:
        return [ROUTED, *sorted(self._panel.seats)]

    def answer(
        self, caller: Caller, question: serving.Question, emit: Callable[[str], None]
    ) -> serving.Answer:
        panel, asked = self._panel, question.messages or question.text
        if answer := consult(panel, asked, question.model):
            usage = serving.Usage(len(panel.llm.prompt(asked)), 1)
            return serving.Answer(answer.text, usage=usage, extra=answer.details())
        decoding = Decoding(temperature=question.temperature, top_p=question.top_p, seed=question.seed)
        text = ""
        for piece in panel.llm.stream(asked, question.max_tokens, decoding):
            emit(piece.text)
            text += piece.text
            if piece.finish:
                usage = serving.Usage(piece.prompt_tokens, piece.new_tokens)
                return serving.Answer(text, piece.finish == "stop", usage, Answer(text).details())
            if question.enough.is_set():
                break
        return serving.Answer(text, extra=Answer(text).details())
