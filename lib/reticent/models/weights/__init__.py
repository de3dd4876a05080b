"""Frozen weights: how they are stored, widened for use, and shared between the models of one process."""
