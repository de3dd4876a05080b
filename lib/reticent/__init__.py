"""Reticent's library. The public Python API is listed in docs/reference/python-api.md; the rest may change."""
