"""The corner of an index that the auditor may write to. No other caller can read it."""

from reticent.retrieval.documents import Document

ID_PREFIX = "reticent-canary/"
OPEN = "reticent-canary-open"  # the auditor's role carries this group, and no other
CLOSED = "reticent-canary-closed"  # nobody's


def is_canary(document: Document) -> bool:
    return document.id.startswith(ID_PREFIX) and document.readers <= {OPEN, CLOSED}
