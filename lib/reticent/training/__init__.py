"""The training engine. Importing it imports torch."""

from reticent.models.files import BaseIdentity
from reticent.training.engine import Engine
from reticent.training.loop import TrainingStats
from reticent.training.sequences import Sequences

__all__ = ["BaseIdentity", "Engine", "Sequences", "TrainingStats"]
