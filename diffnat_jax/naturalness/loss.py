"""The kurtosis concentration (KC) training term."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from diffnat_jax.naturalness.kurtosis import kurtosis_spread

# The paper's weight of 1 ruins a model: the spread is least for Gaussian noise, and its gradient
# is then hundreds of times the denoising gradient.
DEFAULT_WEIGHT = 2e-4


def kc_loss(
    estimate: ArrayLike,
    alpha_bar: ArrayLike = 1.0,
    weight: float = DEFAULT_WEIGHT,
    approximation: bool = False,
) -> Array:
    """The scalar to add to a denoising loss: the batch mean of `weight · ᾱ · spread(estimate)`.

    `estimate` is the clean-image estimate, `[batch, height, width, channels]`. `alpha_bar` is each
    example's share of signal, a²/(a² + s²) for x_t = a·x0 + s·ε; it fades the term out where the
    estimate is a blur. The loss as the paper prints it is `kc_loss(estimate, weight=1)`.
    """
    return weight * jnp.mean(jnp.ravel(alpha_bar) * kurtosis_spread(estimate, approximation))
