"""Reads a file, a folder or a hub data set of any format into a `Table`."""
