"""`Inference` over a model in this process: scoring and generation."""
