"""The `reticent` command and the local consortium. Commands import what is heavy only when they run."""
