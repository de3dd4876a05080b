"""The `Inference` interface. Importing it does not import torch."""

from reticent.inference.decoding import GREEDY, Decoding, Piece
from reticent.inference.interface import Inference, Query, Scores, stream

__all__ = ["GREEDY", "Decoding", "Inference", "Piece", "Query", "Scores", "stream"]
