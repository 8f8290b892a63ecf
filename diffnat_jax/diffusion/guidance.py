"""Guidance: a denoiser that is a weighted sum of the network's outputs under several conditions."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from diffnat_jax.diffusion.samplers import Denoiser


def guided(stacked: Denoiser, weights: Sequence[Array]) -> Denoiser:
    """`stacked` takes the branches one after another in one batch. Each has its weight."""

    def denoise(noisy: Array, t: Array) -> Array:
        outputs = stacked(*(jnp.concatenate([x] * len(weights)) for x in (noisy, t)))
        branches = zip(weights, jnp.split(outputs, len(weights)), strict=True)
        return sum((weight * output for weight, output in branches), jnp.zeros(()))

    return denoise
