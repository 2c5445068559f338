"""The analyses of a `Network`, for any PyTorch module."""
