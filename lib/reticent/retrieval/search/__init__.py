"""An index in memory: exact, compressed and BM25 search over the passages that a caller may read."""
