"""What training and sampling need of a noise process.

Images are `[B, H, W, C]` in [-1, 1], and times are `[B, 1, 1, 1]`. For use in other loops,
`corrupt` and `estimate` also take a scalar or `[B]`. No method draws random numbers: the caller
passes unit white noise, keyed by example.
"""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require

_RANGE = "t must be a fraction from 0, the image, to 1, noise. Step n of 1,000 is (n + 1) / 1000."


class Corruption(NamedTuple):
    """The denoising loss is the mean of `weight · (output − target)²`."""

    noisy: Array
    target: Array
    weight: Array | float = 1.0


class Prediction(NamedTuple):
    output: Array  # the network's
    clean: Array  # the estimate of x0 that follows from it


def _taking_any_times(method: Callable[..., Any]) -> Callable[..., Any]:
    """`[B]` would otherwise broadcast over the channels, without an error if B is 3."""

    @functools.wraps(method)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        self, images, other, t = inspect.signature(method).bind(*arguments, **named).args
        if not isinstance(t, jax.core.Tracer):
            values = np.asarray(jax.device_get(t))
            require(((values >= 0) & (values <= 1)).all(), _RANGE)
        elif t.ndim:
            require(jnp.issubdtype(t.dtype, jnp.floating), _RANGE)
        t = jnp.asarray(t, jnp.float32)
        if t.ndim < jnp.ndim(images):
            require(
                t.size in (1, len(images)),
                f"t has {t.size} times for {len(images)} images. Give one, or one for each.",
            )
            t = t.reshape(-1, *[1] * (images.ndim - 1))
        return method(self, images, other, t)

    return wrapped


@dataclasses.dataclass(frozen=True)
class Process(abc.ABC):
    samplers: ClassVar[tuple[str, ...]]  # those that are valid; the first is the default
    default_steps: ClassVar[int] = 50
    heads: ClassVar[int] = 1  # output channels for each image channel
    estimates_clean_image: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        for name in {"corrupt", "estimate"} & vars(cls).keys():
            setattr(cls, name, _taking_any_times(getattr(cls, name)))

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

    def memory_of(self, images: np.ndarray) -> np.ndarray | None:
        """What `prior` needs to keep of each of these training images, if anything."""
        return None

    def prior(self, noise: Array, memory: Array | None) -> Array:
        """x at t = 1. `memory` is a row of `memory_of`'s result for each example."""
        return noise
