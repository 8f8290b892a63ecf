"""A network and a process, put together into a loss and a denoiser."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.data.cache import evenly_spaced
from diffnat_jax.data.images import to_signed
from diffnat_jax.diffusion.process import Process
from diffnat_jax.diffusion.samplers import Denoiser
from diffnat_jax.models.unet import UNet
from diffnat_jax.tasks.image_losses import ImageLoss

_MOST_REMEMBERED = 10_000


class Weights(NamedTuple):
    params: Any
    frozen: dict[str, Any]  # never trained, and passed as arguments so as not to be compiled in


class Draws(NamedTuple):
    """The randomness of some training examples."""

    uniform: Array  # sets the time; the batch covers [0, 1) evenly
    flip: Array
    noise: Array
    dropout_seeds: Array


@dataclasses.dataclass(frozen=True)
class Task:
    """Unconditional generation."""

    network: UNet
    process: Process
    size: tuple[int, int]
    flip: bool = True
    clip: float | None = 1.0
    image_losses: Mapping[str, ImageLoss] = dataclasses.field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one example, as the process sees it."""
        return *self.size, self.network.architecture.out_channels // self.process.heads

    @property
    def loss_names(self) -> tuple[str, ...]:
        return "denoising", *self.image_losses

    def remember(self, pixels: np.ndarray) -> np.ndarray | None:
        """What the process's prior keeps of the training set."""
        chosen = evenly_spaced(len(pixels), _MOST_REMEMBERED)
        parts = []
        for rows in np.array_split(chosen, -(-len(chosen) // 64)):
            if (part := self.process.remember(to_signed(pixels[rows]))) is None:
                return None
            parts.append(part)
        return np.concatenate(parts)

    def denoiser(self, params: Any, dropout_seeds: Array | None = None) -> Denoiser:
        def denoise(noisy: Array, t: Array) -> Any:
            timesteps = self.process.timestep(t).reshape(-1)
            return self.network.apply({"params": params}, noisy, timesteps, dropout_seeds)

        return denoise

    def draw(self, key: Array, index: Array, batch_size: int) -> Draws:
        def one(index: Array) -> Draws:
            example_key = jax.random.fold_in(key, index)
            bits = jax.random.bits(jax.random.fold_in(example_key, 0), (4,), jnp.uint32)
            uniform = (index + bits[0] / 2.0**32) / batch_size
            noise = jax.random.normal(jax.random.fold_in(example_key, 1), self.shape)
            return Draws(jnp.minimum(uniform, 1 - 2**-24), bits[1] % 2 == 1, noise, bits[2:])

        return jax.vmap(one)(index)

    def losses(self, weights: Weights, pixels: Array, draws: Draws) -> dict[str, Array]:
        """The terms whose sum is trained on, each a mean over these examples."""
        if self.flip:
            pixels = jnp.where(draws.flip[:, None, None, None], pixels[:, :, ::-1], pixels)
        images = to_signed(pixels)
        t = self.process.training_time(draws.uniform)[:, None, None, None]
        noisy, target, weight = self.process.corrupt(images, draws.noise, t)
        output = self.denoiser(weights.params, draws.dropout_seeds)(noisy, t)
        terms = {"denoising": jnp.mean(weight * (output - target) ** 2)}
        for name, loss in self.image_losses.items():
            estimate = self.process.estimate(output, noisy, t)
            terms[name] = loss(weights.frozen, estimate, images, self.process.signal_share(t))
        return terms
