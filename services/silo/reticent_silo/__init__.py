"""Trains on the institution's data, and serves the candidate to its auditor."""
