"""`Inference` over gRPC: the client, and the servicer that answers it."""

from collections.abc import Callable, Iterator, Sequence

import grpc
import numpy as np

from reticent.errors import InputError
from reticent.inference.decoding import GREEDY, Decoding, Finish, Piece
from reticent.inference.interface import Inference, Query, Scores, stream, token_ends
from reticent.rpc.client import RpcClient
from reticent.v1 import inference_pb2 as wire
from reticent.v1.inference_pb2_grpc import InferenceServiceServicer, InferenceServiceStub

METHODS = tuple(
    f"reticent.v1.InferenceService/{call}" for call in ("Generate", "Score", "Stream", "Tokenize")
)
MAX_TEXTS = 16384  # prompts or continuations in one call

_TIMEOUT = 3600.0
_FINISHES: dict[Finish | None, wire.Finish.ValueType] = {
    None: wire.FINISH_UNSPECIFIED,
    "stop": wire.FINISH_STOP,
    "length": wire.FINISH_LENGTH,
}


class RemoteInference:
    """The `Inference` of one model that a gRPC service holds."""

    def __init__(self, client: RpcClient[InferenceServiceStub], model_digest: str) -> None:
        self._client = client
        self._model = model_digest

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        request = wire.GenerateRequest(
            model_digest=self._model,
            base=base,
            prompts=prompts,
            max_new_tokens=max_new_tokens,
            decoding=_write_decoding(decoding),
        )
        with self._client.stub() as stub:
            return list(stub.Generate(request, timeout=_TIMEOUT).texts)

    def stream(self, prompt: str, max_new_tokens: int, *, decoding: Decoding = GREEDY) -> Iterator[Piece]:
        request = wire.StreamRequest(
            model_digest=self._model,
            prompt=prompt,
            max_new_tokens=max_new_tokens,
            decoding=_write_decoding(decoding),
        )
        finishes = {number: name for name, number in _FINISHES.items()}
        with self._client.stub() as stub:
            for part in stub.Stream(request, timeout=_TIMEOUT):
                yield Piece(part.text, finishes.get(part.finish, "stop"), part.prompt_tokens, part.new_tokens)

    def token_ends(self, texts: Sequence[str]) -> list[list[int]]:
        request = wire.TokenizeRequest(model_digest=self._model, texts=texts)
        with self._client.stub() as stub:
            return [list(text.ends) for text in stub.Tokenize(request, timeout=_TIMEOUT).texts]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        asked = [wire.Query(**vars(query)) for query in queries]
        request = wire.ScoreRequest(model_digest=self._model, base=base, queries=asked, moments=moments)
        with self._client.stub() as stub:
            response = stub.Score(request, timeout=_TIMEOUT)
        return [[_from_wire(scores) for scores in query.continuations] for query in response.queries]


class InferenceServicer(InferenceServiceServicer):
    """Answers the gRPC calls of `RemoteInference` from local models."""

    def __init__(self, find: Callable[[str], Inference]) -> None:
        """`find` gives the model with a digest, or raises."""
        self._find = find

    def Generate(self, request: wire.GenerateRequest, context: grpc.ServicerContext) -> wire.GenerateResponse:
        _check_count(len(request.prompts))
        model = self._find(request.model_digest)
        decoding = _read_decoding(request.decoding)
        texts = model.generate(
            list(request.prompts), request.max_new_tokens, base=request.base, decoding=decoding
        )
        return wire.GenerateResponse(texts=texts)

    def Stream(
        self, request: wire.StreamRequest, context: grpc.ServicerContext
    ) -> Iterator[wire.StreamResponse]:
        model, decoding = self._find(request.model_digest), _read_decoding(request.decoding)
        for piece in stream(model, request.prompt, request.max_new_tokens, decoding):
            yield wire.StreamResponse(
                text=piece.text,
                finish=_FINISHES[piece.finish],
                prompt_tokens=piece.prompt_tokens,
                new_tokens=piece.new_tokens,
            )

    def Tokenize(self, request: wire.TokenizeRequest, context: grpc.ServicerContext) -> wire.TokenizeResponse:
        _check_count(len(request.texts))
        texts = token_ends(self._find(request.model_digest), list(request.texts))
        return wire.TokenizeResponse(texts=[wire.TokenEnds(ends=ends) for ends in texts])

    def Score(self, request: wire.ScoreRequest, context: grpc.ServicerContext) -> wire.ScoreResponse:
        _check_count(sum(len(query.continuations) or 1 for query in request.queries))
        queries = [Query(query.prompt, tuple(query.continuations), query.bare) for query in request.queries]
        answers = self._find(request.model_digest).score(queries, base=request.base, moments=request.moments)
        return wire.ScoreResponse(
            queries=[wire.QueryScores(continuations=map(_to_wire, answer)) for answer in answers]
        )


def _check_count(texts: int) -> None:
    if texts > MAX_TEXTS:
        raise InputError(f"one call may hold {MAX_TEXTS} texts, and this holds {texts}; send it in parts")


def _write_decoding(decoding: Decoding) -> wire.Decoding:
    if decoding.logprobs is not None:
        raise InputError("gRPC gives no log-probabilities with an answer; call `score`, or use HTTPS")
    return wire.Decoding(**{key: value for key, value in vars(decoding).items() if key != "logprobs"})


def _read_decoding(decoding: wire.Decoding) -> Decoding:
    return Decoding(
        temperature=decoding.temperature,
        top_p=decoding.top_p if decoding.HasField("top_p") else 1,
        seed=decoding.seed if decoding.HasField("seed") else None,
        beams=decoding.beams if decoding.HasField("beams") else 1,
        stop=tuple(decoding.stop),
        frequency_penalty=decoding.frequency_penalty,
        presence_penalty=decoding.presence_penalty,
    )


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
