"""Finds the values that point at a person in records, and replaces them with surrogates.

Importing this loads none of torch, spaCy, Presidio and Faker.
"""

from reticent.identifiers.detector import identify
from reticent.identifiers.surrogates import random_decoy

__all__ = ["identify", "random_decoy"]
