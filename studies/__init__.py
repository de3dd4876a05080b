"""The papers' experiments, run with the product. Not shipped."""
