"""What a `retrieval_qa` job retrieves with."""

from reticent.settings.base import ModelName, Settings


class Retrieval(Settings):
    encoder: ModelName = "sentence-transformers/all-MiniLM-L6-v2"
