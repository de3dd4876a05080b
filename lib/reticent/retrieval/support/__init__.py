"""Whether a passage supports an answer: it is about the person asked after, and it answers the question."""
