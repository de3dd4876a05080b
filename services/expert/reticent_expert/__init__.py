"""Hosts a frozen LLM with small private experts plugged in."""
