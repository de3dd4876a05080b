"""The training loop, and the trainer of transformer models. DP-SGD is in `dp`."""
