"""Answering people and applications, over gRPC and an OpenAI-compatible endpoint. It needs no torch."""

from reticent.serving.access import AccessControl
from reticent.serving.backend import Backend, Completion, CompletionQuery, Usage
from reticent.serving.https import serving_https
from reticent.serving.openai_format import JsonBody
from reticent.serving.operations import Operation
from reticent.serving.servicer import LimitedInferenceServicer

__all__ = [
    "AccessControl",
    "Backend",
    "Completion",
    "CompletionQuery",
    "JsonBody",
    "LimitedInferenceServicer",
    "Operation",
    "Usage",
    "serving_https",
]
