"""The router, as gRPC and HTTPS call it. Nothing here logs a question or the features read from it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from prometheus_client import Counter, Histogram

from reticent import serving
from reticent.errors import InputError, NotFoundError
from reticent.experts.answers import UNCLAIMED, ExpertAnswer
from reticent.experts.llm import Question
from reticent.experts.router import MAX_TURNS, ExpertRouter, LoadedExpert, chat_of
from reticent.identity import Caller
from reticent.inference import GREEDY, Decoding, Piece, Query, Scores
from reticent.tables.prediction import Threshold

ROUTED = "experts"  # the model's name when the service chooses the expert
_NEW_TOKENS = 64

ANSWERS = Counter("reticent_expert_answers", "Questions, by the expert used; empty for none", ["expert"])
SECONDS = Histogram(
    "reticent_expert_answer_seconds", "To route a question, and answer it if it has an expert"
)


def consult(
    router: ExpertRouter, question: Question, model: str, threshold: Threshold | None = None
) -> ExpertAnswer | None:
    """The answer of the expert that `model` names, or that the router picks. None if there is none."""
    began, loaded = time.perf_counter(), find_expert(router, model)
    answer = router.consult(question, loaded.provenance.name if loaded else None, threshold)
    if loaded and answer and answer.expert and model not in (answer.expert.name, answer.expert.model_digest):
        raise NotFoundError("the expert with this digest has just been replaced")
    SECONDS.observe(time.perf_counter() - began)
    ANSWERS.labels(answer.expert.name if answer and answer.expert else "").inc()
    return answer


def ask(
    access: serving.AccessControl,
    router: ExpertRouter,
    question: str,
    model: str,
    *,
    history: Sequence[str],
    threshold: Threshold | None,
    max_new_tokens: int,
) -> ExpertAnswer:
    """Within the service's limits. If no expert claims the question, the LLM answers, with a doubt."""
    access.check_prompt(question, *history)
    if answer := consult(router, chat_of(question, history[-MAX_TURNS:]), model, threshold):
        return answer
    count = max_new_tokens or min(_NEW_TOKENS, access.limits.output_tokens)
    access.check_output(count)
    return ExpertAnswer.unclaimed(router.llm.reply(question, count))


def find_expert(router: ExpertRouter, model: str) -> LoadedExpert | None:
    """The expert that a name or a digest means, or None to route."""
    if model in ("", ROUTED):
        return None
    for name, loaded in router.experts.items():
        if model in (name, loaded.provenance.model_digest):
            return loaded
    raise NotFoundError(f"no such model; the models are: {', '.join([ROUTED, *router.experts])}")


class RouterInference:
    """The router as an `Inference`.

    It generates answers to questions, and scores labels for rows in JSON, as the expert's audit did.
    """

    def __init__(self, router: ExpertRouter, caller: Caller, model: str) -> None:
        find_expert(router, model)
        self._router, self._model = router, model

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        texts = []
        for prompt in prompts:
            answer = None if base else consult(self._router, prompt, self._model)
            texts.append(answer.text if answer else self._router.llm.reply(prompt, max_new_tokens, decoding))
        return texts

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        if (loaded := find_expert(self._router, self._model)) is None:
            raise InputError("only an expert's labels can be scored; name the expert as the model")
        return loaded.expert.score(queries, base=base, moments=moments)


class RouterBackend:
    """The router behind the OpenAI-compatible endpoint. Only the LLM's own answers are ever sampled."""

    def __init__(self, router: ExpertRouter) -> None:
        self._router = router

    def models(self, caller: Caller) -> Sequence[str]:
        return [ROUTED, *sorted(self._router.experts)]

    def answer(
        self, caller: Caller, question: serving.CompletionQuery, emit: serving.Emit
    ) -> serving.Completion:
        question.refuse_logprobs("an expert's answer has `probabilities` instead")
        router, asked = self._router, question.messages or question.text
        if answer := consult(router, asked, question.model):
            usage = serving.Usage(len(router.llm.prompt(question.text)), 1)
            text = answer.in_a_chat() if question.messages else answer.text
            return serving.Completion(text, usage=usage, extra=answer.details())
        pieces = router.llm.stream(asked, question.tokens(), question.decoding)
        if question.messages:  # a chat shows only the text, so the text must say whose it is
            pieces = chain([Piece(f"{UNCLAIMED}\n\n")], pieces)
        return replace(
            serving.completion_of(pieces, question, emit), extra=ExpertAnswer.unclaimed("").details()
        )
