"""Llamdex: experts on tables, plugged into a frozen language model."""
