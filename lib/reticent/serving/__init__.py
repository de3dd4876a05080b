"""Answering people and applications, over gRPC and an OpenAI-compatible endpoint. It needs no torch."""

from reticent.serving.access import Access
from reticent.serving.backend import Backend, Completion, CompletionQuery, Usage
from reticent.serving.https import serving_https
from reticent.serving.servicer import ServedInference

__all__ = ["Access", "Backend", "Completion", "CompletionQuery", "ServedInference", "Usage", "serving_https"]
