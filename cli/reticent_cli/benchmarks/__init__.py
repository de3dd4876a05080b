"""The processes of `reticent bench`."""
