"""`Inference` over gRPC: the client, and the servicer that answers it."""

from collections.abc import Callable, Sequence

import grpc
import numpy as np

from reticent.errors import InputError
from reticent.inference.interface import Inference, Query, Scores
from reticent.rpc.client import Client
from reticent.v1 import inference_pb2 as wire
from reticent.v1.inference_pb2_grpc import InferenceServiceServicer, InferenceServiceStub

METHODS = ("reticent.v1.InferenceService/Generate", "reticent.v1.InferenceService/Score")
MAX_TEXTS = 16384  # prompts or continuations in one call

_TIMEOUT = 3600.0


class RemoteInference:
    def __init__(self, client: Client[InferenceServiceStub], model_digest: str) -> None:
        self._client = client
        self._model = model_digest

    def generate(self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False) -> list[str]:
        request = wire.GenerateRequest(
            model_digest=self._model, base=base, prompts=prompts, max_new_tokens=max_new_tokens
        )
        with self._client.stub() as stub:
            return list(stub.Generate(request, timeout=_TIMEOUT).texts)

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        asked = [wire.Query(prompt=query.prompt, continuations=query.continuations) for query in queries]
        request = wire.ScoreRequest(model_digest=self._model, base=base, queries=asked, moments=moments)
        with self._client.stub() as stub:
            response = stub.Score(request, timeout=_TIMEOUT)
        return [[_from_wire(scores) for scores in query.continuations] for query in response.queries]


class InferenceServicer(InferenceServiceServicer):
    def __init__(self, find: Callable[[str], Inference]) -> None:
        """`find` gives the model with a digest, or raises."""
        self._find = find

    def Generate(self, request: wire.GenerateRequest, context: grpc.ServicerContext) -> wire.GenerateResponse:
        _check_count(len(request.prompts))
        model = self._find(request.model_digest)
        texts = model.generate(list(request.prompts), request.max_new_tokens, base=request.base)
        return wire.GenerateResponse(texts=texts)

    def Score(self, request: wire.ScoreRequest, context: grpc.ServicerContext) -> wire.ScoreResponse:
        _check_count(sum(len(query.continuations) or 1 for query in request.queries))
        queries = [Query(query.prompt, tuple(query.continuations)) for query in request.queries]
        answers = self._find(request.model_digest).score(queries, base=request.base, moments=request.moments)
        return wire.ScoreResponse(
            queries=[wire.QueryScores(continuations=map(_to_wire, answer)) for answer in answers]
        )


def _check_count(texts: int) -> None:
    if texts > MAX_TEXTS:
        raise InputError(f"one call may hold {MAX_TEXTS} texts, and this holds {texts}; send it in parts")


def _to_wire(scores: Scores) -> wire.Scores:
    return wire.Scores(
        logprobs=scores.logprobs.tolist(),
        greedy=scores.greedy.tolist(),
        vocab_mean=scores.vocab_mean.tolist(),
        vocab_variance=scores.vocab_variance.tolist(),
    )


def _from_wire(scores: wire.Scores) -> Scores:
    return Scores(
        logprobs=np.array(scores.logprobs, np.float32),
        greedy=np.array(scores.greedy, np.bool_),
        vocab_mean=np.array(scores.vocab_mean, np.float32),
        vocab_variance=np.array(scores.vocab_variance, np.float32),
    )
