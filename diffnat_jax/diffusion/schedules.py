"""Variance-preserving schedules: ᾱ over 1,000 discrete steps, with log ᾱ interpolated between."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

STEPS = 1000


def _cosine_betas() -> np.ndarray:
    """Nichol and Dhariwal 2021, equation 17."""
    alpha_bar = np.cos((np.linspace(0, 1, STEPS + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.minimum(1 - alpha_bar[1:] / alpha_bar[:-1], 0.999)


BETAS: dict[str, Callable[[], np.ndarray]] = {
    "linear": lambda: np.linspace(1e-4, 0.02, STEPS),
    "cosine": _cosine_betas,
    "scaled_linear": lambda: (
        np.linspace(0.00085**0.5, 0.012**0.5, STEPS) ** 2
    ),  # Stable Diffusion's
}


def scales(schedule: str, t: Array) -> tuple[Array, Array]:
    """(√ᾱ, √(1 − ᾱ)). Discrete step n lies at t = (n + 1) / 1000, and ᾱ(0) = 1."""
    table = jnp.asarray(np.append(0, np.cumsum(np.log1p(-BETAS[schedule]()))), jnp.float32)
    position = t * STEPS
    below = jnp.clip(position.astype(jnp.int32), 0, STEPS - 1)
    log_alpha_bar = table[below] + (position - below) * (table[below + 1] - table[below])
    return jnp.exp(log_alpha_bar / 2), jnp.sqrt(-jnp.expm1(log_alpha_bar))
