"""Reticent's library. docs/reference/python-api.md lists its public names; the rest may change."""
