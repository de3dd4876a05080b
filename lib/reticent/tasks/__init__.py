"""Tasks."""

from typing import Literal

Task = Literal["text", "instruction", "classification", "retrieval_qa", "table"]
