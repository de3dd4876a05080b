"""DP-SGD: sampling, per-sample gradients, clipping and noise. `reticent.privacy` accounts for it."""
