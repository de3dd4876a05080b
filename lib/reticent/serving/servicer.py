"""The `Inference` service for callers of every kind: each gets its own view, within the limits."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

import grpc

from reticent.identity import Caller
from reticent.inference.interface import Inference
from reticent.inference.remote import InferenceServicer
from reticent.serving.access import AccessControl
from reticent.v1 import inference_pb2 as wire
from reticent.v1.inference_pb2_grpc import InferenceServiceServicer


@runtime_checkable
class Cancellable(Protocol):
    """One call's view of a model, which stops its work once `cancelled` is set."""

    cancelled: threading.Event


class LimitedInferenceServicer(InferenceServiceServicer):
    """Checks a request against the limits, then passes it to the model as this caller may see it."""

    def __init__(self, access: AccessControl, find: Callable[[Caller, str], Inference]) -> None:
        """`find` gives the model of a digest or a name, as this caller may see it, or raises."""
        self._access, self._find = access, find

    def Generate(self, request: wire.GenerateRequest, context: grpc.ServicerContext) -> wire.GenerateResponse:
        count = len(request.prompts) * max(request.decoding.beams, 1)
        servicer = self._checked(context, request.prompts, count, request.max_new_tokens)
        return servicer.Generate(request, context)

    def Stream(
        self, request: wire.StreamRequest, context: grpc.ServicerContext
    ) -> Iterator[wire.StreamResponse]:
        servicer = self._checked(context, [request.prompt], request.decoding.beams, request.max_new_tokens)
        return servicer.Stream(request, context)

    def Tokenize(self, request: wire.TokenizeRequest, context: grpc.ServicerContext) -> wire.TokenizeResponse:
        return self._checked(context, request.texts, len(request.texts)).Tokenize(request, context)

    def Score(self, request: wire.ScoreRequest, context: grpc.ServicerContext) -> wire.ScoreResponse:
        longest = [query.prompt + max(query.continuations, key=len, default="") for query in request.queries]
        count = sum(len(query.continuations) or 1 for query in request.queries)
        return self._checked(context, longest, count).Score(request, context)

    def _checked(
        self, context: grpc.ServicerContext, prompts: Sequence[str], texts: int, new_tokens: int = 0
    ) -> InferenceServicer:
        access, caller = self._access, self._access.caller(context)
        if access.is_metered(caller):
            access.check_texts(texts)
            access.check_prompt(max(prompts, key=len, default=""))
            access.check_output(new_tokens)
        return InferenceServicer(partial(self._model, caller, context))

    def _model(self, caller: Caller, context: grpc.ServicerContext, name: str) -> Inference:
        model = self._find(caller, name)
        if isinstance(model, Cancellable) and not context.add_callback(model.cancelled.set):
            model.cancelled.set()  # the call has ended already
        return model
