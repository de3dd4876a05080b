"""Importing bitsandbytes, which on some processors would download code from the hub and run it."""

import logging
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any


@cache
def import_bitsandbytes() -> Any | None:
    """Its `functional`, or None if it is not installed. Call it before using PEFT, which imports it too."""
    if find_spec("bitsandbytes") is None:
        return None
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it would advise installing `kernels`
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        return import_module("bitsandbytes.functional")
    finally:
        del sys.modules["kernels"]
        if kernels is not None:
            sys.modules["kernels"] = kernels
