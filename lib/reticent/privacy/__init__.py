"""Differential privacy: the mechanisms that run, their ε, and the ledger of them."""
