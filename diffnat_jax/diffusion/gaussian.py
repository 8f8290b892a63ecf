"""Processes of the form x_t = a·x0 + s·e, where e = ε / D is white noise, damped pixel by pixel.

A prediction type is a target p·x0 + q·e. With x_t, that makes two linear equations, so

    x0 = (q·x_t − s·target) / (q·a − s·p)

whatever the type. The step to an earlier time keeps a part of the old noise and draws the rest.
With σ = s / D, the posterior of the forward process keeps the share (a_t·σ_s / (a_s·σ_t))² of the
variance; DDIM keeps all of it.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from diffnat_jax.arrays import AnyArray
from diffnat_jax.diffusion.process import Corruption, Prediction, Process

# (a, s) to (p, q)
PREDICTIONS: dict[str, Callable[[Array, Array], tuple[AnyArray, AnyArray]]] = {
    "noise": lambda a, s: (0, 1),
    "scaled_noise": lambda a, s: (0, s),
    "x0": lambda a, s: (1, 0),
    "v": lambda a, s: (-s, a),
}


@dataclasses.dataclass(frozen=True)
class Gaussian(Process):
    def target_coefficients(self, t: Array) -> tuple[AnyArray, AnyArray]:
        """(p, q). Unless overridden, the velocity of a straight path."""
        return -1, 1

    def damping(self, clean: Array, t: Array) -> Array | float:
        """D."""
        return 1.0

    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption:
        (a, s), (p, q) = self.scales(t), self.target_coefficients(t)
        damped = noise / self.damping(clean, t)
        return Corruption(a * clean + s * damped, p * clean + q * damped)

    def estimate(self, output: Array, noisy: Array, t: Array) -> Array:
        (a, s), (p, q) = self.scales(t), self.target_coefficients(t)
        return (q * noisy - s * output) / (q * a - s * p)

    def step(
        self, noisy: Array, prediction: Prediction, t: Array, s: Array, noise: Array | None = None
    ) -> Array:
        clean = prediction.clean
        (a_t, sigma_t), (a_s, sigma_s) = self.scales(t), self.scales(s)
        sigma_t, sigma_s = sigma_t / self.damping(clean, t), sigma_s / self.damping(clean, s)
        direction = (noisy - a_t * clean) / sigma_t
        if noise is not None:
            kept = jnp.minimum(a_t * sigma_s / (a_s * sigma_t), 1)
            direction = kept * direction + jnp.sqrt(1 - kept**2) * noise
        return a_s * clean + sigma_s * direction
