"""Passages that never enter any weights: read only by those allowed, and erased on request."""

from reticent.retrieval.documents import Document, Filter, Hit
from reticent.retrieval.index import Index
from reticent.retrieval.reading import read_documents

__all__ = ["Document", "Filter", "Hit", "Index", "read_documents"]
