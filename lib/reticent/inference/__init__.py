"""The `Inference` interface. Importing it does not import torch."""

from reticent.inference.interface import Inference, Query, Scores

__all__ = ["Inference", "Query", "Scores"]
