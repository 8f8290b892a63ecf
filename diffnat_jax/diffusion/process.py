"""What training and sampling need of a noise process.

Images are `[B, H, W, C]` in [-1, 1], and times are `[B, 1, 1, 1]`. No method draws random
numbers: the caller passes unit white noise, keyed by example.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require


class Corruption(NamedTuple):
    """The denoising loss is the mean of `weight · (output − target)²`."""

    noisy: Array
    target: Array
    weight: Array | float = 1.0


class Prediction(NamedTuple):
    output: Array  # the network's
    clean: Array  # the estimate of x0 that follows from it


@dataclasses.dataclass(frozen=True)
class Process(abc.ABC):
    samplers: ClassVar[tuple[str, ...]]  # those that are valid; the first is the default
    default_steps: ClassVar[int] = 50
    heads: ClassVar[int] = 1  # output channels for each image channel
    estimates_clean_image: ClassVar[bool] = True

    @abc.abstractmethod
    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption: ...

    @abc.abstractmethod
    def estimate(self, output: Array, noisy: Array, t: Array) -> Array:
        """The clean image that the network's output implies."""

    @abc.abstractmethod
    def step(
        self, noisy: Array, prediction: Prediction, t: Array, s: Array, noise: Array | None = None
    ) -> Array:
        """Moves from time t to s: ancestrally with `noise`, deterministically without."""

    def scales(self, t: Array) -> tuple[Array, Array]:
        """(a, s) in x_t = a·x0 + s·noise."""
        return 1 - t, t

    def signal_share(self, t: Array) -> Array:
        """ᾱ, extended to every path."""
        signal, noise = self.scales(t)
        return signal**2 / (signal**2 + noise**2)

    def training_time(self, uniform: Array) -> Array:
        """Turns a draw from [0, 1) into a time to train at."""
        return 1 - uniform * (1 - 1 / STEPS)

    def timestep(self, t: Array) -> Array:
        """What the network is told: diffusers' index, from 0 to 999."""
        return t * STEPS - 1

    def sampling_times(self, steps: int, start: float) -> np.ndarray:
        """Times from `start` down to 0, at the density of `steps` for the whole way."""
        require(1 <= steps <= STEPS, f"Sampling takes 1 to {STEPS} steps, not {steps}.")
        return np.linspace(start, 0, max(1, round(steps * start)) + 1, dtype=np.float32)

    def remember(self, images: np.ndarray) -> np.ndarray | None:
        """What the prior needs to keep of each of these training images, if anything."""
        return None

    def prior(self, noise: Array, memory: Any) -> Array:
        """x at t = 1. `memory` is a row of `remember`'s result for each example."""
        return noise
