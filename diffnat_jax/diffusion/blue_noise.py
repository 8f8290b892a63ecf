"""Blue noise for diffusion models (BNDM, Huang et al. 2024).

    x_t = (1 − t)·x0 + t·n,    n = (1 − γ)·b + γ·ε,

where b is the white noise ε with its low frequencies removed. One head predicts x0 − n and the
other (t − δ)·(b − ε), δ being one of 1,000 steps. The difference of two points on a path is

    x_s − x_t = (t − s)·(x0 − n_t) + (γ_t − γ_s)·s·(b − ε).
"""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.diffusion.process import Corruption, Prediction, Process
from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require

_DELTA = 1 / STEPS
_STOP_BAND, _PASS_BAND = 0.125, 0.375  # cycles a pixel


def blue(white: Array) -> Array:
    """Filters white noise by a radial high-pass profile that keeps its variance."""
    height, width = white.shape[1:3]
    radius = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width))
    ramp = np.clip((radius - _STOP_BAND) / (_PASS_BAND - _STOP_BAND), 0, 1)
    gain = np.sin(np.pi / 2 * ramp)
    gain = (gain / np.sqrt(np.mean(gain**2)))[:, : width // 2 + 1, None].astype(np.float32)
    return jnp.fft.irfft2(jnp.fft.rfft2(white, axes=(1, 2)) * gain, (height, width), axes=(1, 2))


@dataclasses.dataclass(frozen=True)
class BlueNoise(Process):
    # A small value turns the noise white early. The authors use 1000 at 64² and 0.2 at 128².
    gamma_width: float = 1000.0

    samplers: ClassVar[tuple[str, ...]] = ("euler", "ddim")
    heads: ClassVar[int] = 2

    def __post_init__(self) -> None:
        require(self.gamma_width > 0, "gamma_width must be above 0.")

    def gamma(self, t: Array) -> Array:
        # sigmoid(x) − ½ = tanh(x / 2) / 2, which does not cancel when the width is large.
        return jnp.tanh(1.5 * t / self.gamma_width) / np.tanh(1.5 / self.gamma_width)

    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption:
        excess = blue(noise) - noise
        mixed = noise + (1 - self.gamma(t)) * excess
        slope = (self.gamma(t) - self.gamma(t - _DELTA)) / _DELTA
        return Corruption(
            noisy=(1 - t) * clean + t * mixed,
            target=jnp.concatenate([clean - mixed, (t - _DELTA) * excess], axis=-1),
            # Doubled, so that the mean over both heads is the sum of their two losses.
            weight=2 * jnp.concatenate([jnp.ones_like(t), slope], -1).repeat(clean.shape[-1], -1),
        )

    def estimate(self, output: Array, noisy: Array, t: Array) -> Array:
        return noisy + t * output[..., : noisy.shape[-1]]

    def step(
        self, noisy: Array, prediction: Prediction, t: Array, s: Array, noise: Array | None = None
    ) -> Array:
        excess = prediction.output[..., noisy.shape[-1] :] / jnp.maximum(t - _DELTA, _DELTA)
        towards_clean = (prediction.clean - noisy) / t
        return noisy + (t - s) * towards_clean + (self.gamma(t) - self.gamma(s)) * s * excess
