"""Noisy linear networks: an encoder, a few noisy neurons, and the decoder that restores the input best."""

from hwnoise.networks.models.linear.codes import LinearCode, best_code, pca_code
from hwnoise.networks.models.linear.fitting import fit_code

__all__ = ["LinearCode", "best_code", "fit_code", "pca_code"]
