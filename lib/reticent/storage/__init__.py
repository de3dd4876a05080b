"""Durable state: whole files, content-addressed blobs and versioned SQLite databases."""
