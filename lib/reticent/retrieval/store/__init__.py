"""An index on disk: passages, who may read them, and the erasure and access logs."""
