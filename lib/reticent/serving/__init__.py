"""Answering people and applications, over gRPC and an OpenAI-compatible endpoint. It needs no torch."""

from reticent.serving.access import AccessControl
from reticent.serving.backend import Backend, Completion, CompletionQuery, Emit, Usage, completion_of
from reticent.serving.https import serving_https
from reticent.serving.openai_requests import JsonBody
from reticent.serving.operations import Operation
from reticent.serving.servicer import LimitedInferenceServicer

__all__ = [
    "AccessControl",
    "Backend",
    "Completion",
    "CompletionQuery",
    "Emit",
    "JsonBody",
    "LimitedInferenceServicer",
    "Operation",
    "Usage",
    "completion_of",
    "serving_https",
]
