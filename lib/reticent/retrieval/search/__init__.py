"""An index in memory: exact, compressed, BM25 and hybrid search over the passages that a caller may read."""
