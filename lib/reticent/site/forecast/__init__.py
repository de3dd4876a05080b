"""`reticent plan`: what a local run of a job would do and cost, found without running it."""
