"""PSNR and SSIM of batches of images with values from 0 to 255."""

import jax.numpy as jnp
import numpy as np
from jax import Array

WINDOW = 11
_BEST_PSNR = 100  # for identical images: infinity has no mean, and no place in JSON
_LUMA = np.array([65.481, 128.553, 24.966], np.float32) / 255


def luma(images: Array) -> Array:
    """BT.601 Y, rounded to 8 bits as in the MATLAB scripts of super-resolution papers."""
    return jnp.round(16 + images @ _LUMA)[..., None]


def psnr(first: Array, second: Array) -> Array:
    error = jnp.mean((first - second) ** 2, (1, 2, 3))
    return jnp.minimum(10 * jnp.log10(255**2 / error), _BEST_PSNR)


def _blur(images: Array) -> Array:
    """A Gaussian window with σ = 1.5, wherever it fits whole."""
    taps = np.exp(-((np.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * 1.5**2))
    weights = (taps / taps.sum()).tolist()
    height, width = (side - WINDOW + 1 for side in images.shape[1:3])
    down = sum((w * images[:, i : i + height] for i, w in enumerate(weights)), jnp.zeros(()))
    return sum((w * down[:, :, i : i + width] for i, w in enumerate(weights)), jnp.zeros(()))


def ssim(first: Array, second: Array) -> Array:
    """Wang et al. 2004, averaged over the channels."""
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    x, y = first - 128, second - 128  # centred, so that the variances cancel less
    mean_x, mean_y = _blur(x), _blur(y)
    variances = _blur(x**2 + y**2) - mean_x**2 - mean_y**2
    covariance = _blur(x * y) - mean_x * mean_y
    mean_x, mean_y = mean_x + 128, mean_y + 128
    brightness = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return jnp.mean(brightness * (2 * covariance + c2) / (variances + c2), (1, 2, 3))
