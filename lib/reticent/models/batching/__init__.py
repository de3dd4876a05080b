"""Continuous batching: many callers' answers, generated together by transformers' engine."""
