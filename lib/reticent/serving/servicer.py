"""The `Inference` service for callers of every kind: each gets its own view, within the limits."""

from collections.abc import Callable
from functools import partial

import grpc

from reticent.identity import Caller
from reticent.inference.interface import Inference
from reticent.inference.remote import InferenceServicer
from reticent.serving.access import Access
from reticent.v1 import inference_pb2 as wire
from reticent.v1.inference_pb2_grpc import InferenceServiceServicer


class ServedInference(InferenceServiceServicer):
    def __init__(self, access: Access, find: Callable[[Caller, str], Inference]) -> None:
        """`find` gives the model of a digest or a name, as this caller may see it, or raises."""
        self._access, self._find = access, find

    def Generate(self, request: wire.GenerateRequest, context: grpc.ServicerContext) -> wire.GenerateResponse:
        access, caller = self._access, self._access.caller(context)
        if access.is_metered(caller):
            access.check_texts(len(request.prompts))
            access.check_output(request.max_new_tokens)
            for prompt in request.prompts:
                access.check_prompt(prompt)
        return InferenceServicer(partial(self._find, caller)).Generate(request, context)

    def Score(self, request: wire.ScoreRequest, context: grpc.ServicerContext) -> wire.ScoreResponse:
        access, caller = self._access, self._access.caller(context)
        if access.is_metered(caller):
            access.check_texts(sum(len(query.continuations) or 1 for query in request.queries))
            for query in request.queries:
                access.check_prompt(query.prompt, max(query.continuations, key=len, default=""))
        return InferenceServicer(partial(self._find, caller)).Score(request, context)
