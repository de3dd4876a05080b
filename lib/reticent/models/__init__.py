"""Base models: where they come from, what identifies them, and how they are run, adapted and saved.

Importing it does not import torch. Using one of its names does.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reticent.models.export import export_model
    from reticent.models.opening import OpenModel, open_model

__all__ = ["OpenModel", "export_model", "open_model"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'export' if name == 'export_model' else 'opening'}"), name)
