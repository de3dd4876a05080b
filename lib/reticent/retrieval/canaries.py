"""The ids and groups kept for the auditor's canary documents. No other caller can read those."""

from reticent.retrieval.documents import Document

ID_PREFIX = "reticent-canary/"
OPEN = "reticent-canary-open"  # the auditor's role carries this group, and no other
CLOSED = "reticent-canary-closed"  # nobody's


def is_canary(document: Document) -> bool:
    return document.id.startswith(ID_PREFIX) and document.readers <= {OPEN, CLOSED}
