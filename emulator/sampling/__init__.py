"""The one sampler, with its random streams and kernels."""
