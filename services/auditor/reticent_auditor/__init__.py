"""Probes a candidate from outside, and signs a verdict."""
