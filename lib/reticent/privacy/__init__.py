"""Differential privacy: the mechanisms that run, their price, and the ledger of them."""
