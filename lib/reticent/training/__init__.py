"""The training loop, and the trainer of transformer models. Importing the package imports nothing."""
