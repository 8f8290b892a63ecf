"""Inverse heat dissipation (IHDM, Rissanen et al. 2023).

Level k is the image blurred by a Gaussian of width s_k, which multiplies its DCT coefficients by
exp(−π²·(m² + n²)·s_k² / (2·N²)). From a level with a little noise, the network predicts the way to
the level before. Sampling starts from a training image at the last level.
"""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.diffusion.process import Corruption, Prediction, Process
from diffnat_jax.errors import require

_LEVELS = 200
_MIN_BLUR = 0.5  # pixels
# Twice the paper's values, which are for images in [0, 1].
_TRAINING_NOISE, _SAMPLING_NOISE = 0.02, 0.025


def _dct_matrix(side: int) -> np.ndarray:
    basis = np.cos(np.pi * np.arange(side)[:, None] * (np.arange(side) + 0.5) / side)
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)


def _transform(matrix: np.ndarray, images: Any) -> Array:
    return jnp.einsum("yh,bhwc,xw->byxc", matrix, images, matrix, precision="highest")


@dataclasses.dataclass(frozen=True)
class InverseHeat(Process):
    max_blur: float = 0.75  # of the image's side. The authors use 0.75 at 32² and 1 at 128².

    samplers: ClassVar[tuple[str, ...]] = ("ancestral",)
    default_steps: ClassVar[int] = _LEVELS
    estimates_clean_image: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require(self.max_blur >= 0.125, "max_blur must be at least 0.125.")

    def _blurred(self, coefficients: Array, side: int, level: Any) -> Array:
        """The image at a level, from the lowest of its DCT coefficients."""
        width = _MIN_BLUR * (self.max_blur * side / _MIN_BLUR) ** ((level - 1) / (_LEVELS - 1))
        squares = np.arange(coefficients.shape[1], dtype=np.float32) ** 2
        rates = (np.pi**2 * (squares[:, None] + squares) / (2 * side**2))[..., None]
        decay = jnp.exp(-rates * jnp.where(level > 0, width, 0) ** 2)
        return _transform(_dct_matrix(side)[: len(squares)].T, coefficients * decay)

    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption:
        side, level = clean.shape[1], jnp.maximum(jnp.round(t * _LEVELS), 1)
        coefficients = _transform(_dct_matrix(side), clean)
        noisy = self._blurred(coefficients, side, level) + _TRAINING_NOISE * noise
        # In units of the noise, so that the target is of order 1 like every other process's.
        sharper = self._blurred(coefficients, side, level - 1)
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

    def remember(self, images: np.ndarray) -> np.ndarray:
        # The last level damps every higher frequency by more than exp(−2π²).
        lowest = _dct_matrix(images.shape[1])[: math.ceil(2 / self.max_blur) + 1]
        return np.asarray(_transform(lowest, images))

    def prior(self, noise: Array, memory: Any) -> Array:
        return self._blurred(memory, noise.shape[1], _LEVELS) + _TRAINING_NOISE * noise
