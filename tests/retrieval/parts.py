"""What the retrieval tests share. It imports no torch."""

import hashlib

import numpy as np

from reticent.retrieval import Document, Index
from reticent.retrieval.binding import Binding, Tower


class WordEmbedder:
    """A real, if plain, encoder: the mean of a fixed random vector for each word."""

    def __init__(self, dimensions=32):
        tower = Tower(name="words", revision="", digest="words", prefix="")
        self.binding = Binding(
            passage=tower, query=tower, pooling="mean", normalised=True, dimensions=dimensions
        )
        self.queries = self.passages

    def passages(self, texts):
        sums = np.array([sum(map(self._word, text.split())) for text in texts])
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)

    def _word(self, word):
        return np.frombuffer(hashlib.shake_128(word.encode()).digest(self.binding.dimensions), np.int8) + 0.5


def make_index(folder, method="exact", embedder=None):
    return Index.create(folder, folder.parent / "state", method, embedder or WordEmbedder())


def reopen(folder, **options):
    index = Index(folder, **options)
    index.use(WordEmbedder(index.binding.dimensions))
    return index


def document(id, text, readers="public", **more):
    return Document(id, text, frozenset([readers]), **more)


def held(index, groups=()):
    """Every passage that these groups may read."""
    return sorted((hit.id, hit.part, hit.text) for hit in index.search(["all"], groups, 1000)[0])


def bytes_in(*folders):
    return b"\n".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())
