"""Holds policy-scoped indexes; searches, answers with sources, and erases."""
