"""Inverse heat dissipation (IHDM, Rissanen et al. 2023).

Level k is the image blurred by a Gaussian of width s_k, which multiplies its DCT coefficients by
exp(−π²·(m²/H² + n²/W²)·s_k²/2). From a level with a little noise, the network predicts the way to
the level before. Sampling starts from a training image at the last level.
"""

import dataclasses
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.arrays import AnyArray, separable
from diffnat_jax.diffusion.process import Corruption, Prediction, Process
from diffnat_jax.errors import require

_LEVELS = 200
_MIN_BLUR = 0.5  # pixels
# Twice the paper's values, which are for images in [0, 1].
_TRAINING_NOISE, _SAMPLING_NOISE = 0.02, 0.025


def _dct_matrix(side: int) -> np.ndarray:
    basis = np.cos(np.pi * np.arange(side)[:, None] * (np.arange(side) + 0.5) / side)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


def _coefficients(images: AnyArray, most: int | None = None) -> AnyArray:
    """Up to `most` of the lowest along each axis."""
    return separable(images, *(_dct_matrix(side)[:most] for side in images.shape[1:3]))


@dataclasses.dataclass(frozen=True)
class InverseHeat(Process):
    max_blur: float = 0.75  # of the image's longer side. The authors use 0.75 at 32² and 1 at 128².

    samplers: ClassVar[tuple[str, ...]] = ("ancestral",)
    default_steps: ClassVar[int] = _LEVELS
    estimates_clean_image: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require(self.max_blur >= 0.125, "max_blur must be at least 0.125.")

    def _blurred(self, coefficients: AnyArray, size: tuple[int, ...], level: AnyArray) -> Array:
        """The image at a level, from the lowest of its DCT coefficients."""
        growth = self.max_blur * max(size) / _MIN_BLUR
        width = jnp.where(level > 0, _MIN_BLUR * growth ** ((level - 1) / (_LEVELS - 1)), 0)
        axes = list(zip(coefficients.shape[1:3], size, strict=True))
        down, across = ((np.arange(count, dtype=np.float32) / side) ** 2 for count, side in axes)
        decay = jnp.exp(-(np.pi**2 / 2 * (down[:, None] + across))[..., None] * width**2)
        return separable(
            decay * coefficients, *(_dct_matrix(side)[:count].T for count, side in axes)
        )

    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption:
        size, level = clean.shape[1:3], jnp.maximum(jnp.round(t * _LEVELS), 1)
        coefficients = _coefficients(clean)
        noisy = self._blurred(coefficients, size, level) + _TRAINING_NOISE * noise
        # In units of the noise, so that the target is of order 1 like every other process's.
        sharper = self._blurred(coefficients, size, level - 1)
        return Corruption(noisy, (sharper - noisy) / _TRAINING_NOISE)

    def estimate(self, output: Array, noisy: Array, t: Array) -> Array:
        """Only the level before, not the clean image."""
        return noisy + _TRAINING_NOISE * output

    def step(
        self, noisy: Array, prediction: Prediction, t: Array, s: Array, noise: Array | None = None
    ) -> Array:
        assert noise is not None
        # Not `prediction.clean`: clipping a blurred level would drain white and black areas.
        mean = self.estimate(prediction.output, noisy, t)
        return mean + jnp.where(s > 0, _SAMPLING_NOISE, 0) * noise

    def training_time(self, uniform: Array) -> Array:
        return 1 - jnp.floor(uniform * _LEVELS) / _LEVELS

    def sampling_times(self, steps: int, start: float) -> np.ndarray:
        require(
            steps == _LEVELS,
            f"inverse_heat undoes one of its {_LEVELS} blur levels a step, so it cannot sample in "
            f"{steps}. Leave the number of steps out.",
        )
        return super().sampling_times(steps, max(1, round(start * _LEVELS)) / _LEVELS)

    def memory_of(self, images: np.ndarray) -> np.ndarray:
        # The last level damps every higher frequency by more than exp(−2π²).
        return _coefficients(images, math.ceil(2 / self.max_blur) + 1)

    def prior(self, noise: Array, memory: Array | None) -> Array:
        return self._blurred(memory, noise.shape[1:3], _LEVELS) + _TRAINING_NOISE * noise
