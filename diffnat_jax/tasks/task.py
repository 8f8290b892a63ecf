"""A network, a process, a codec and a condition, put together into a loss and a denoiser."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.data.batches import Batch
from diffnat_jax.data.cache import evenly_spaced
from diffnat_jax.data.images import to_signed
from diffnat_jax.diffusion.process import Process
from diffnat_jax.diffusion.samplers import Denoiser
from diffnat_jax.models.unet import UNet
from diffnat_jax.tasks.codecs import Codec, Pixels
from diffnat_jax.tasks.image_losses import ImageLoss
from diffnat_jax.tasks.upscaling import Upscaling

_MOST_REMEMBERED = 10_000


class Weights(NamedTuple):
    params: Any
    # Never trained, and passed as arguments so as not to be compiled in: "codec", "prior", and
    # each image loss's under its name.
    frozen: dict[str, Any]


class Draws(NamedTuple):
    """The randomness of some training examples."""

    uniform: Array  # sets the time: the batch covers [0, 1) evenly, from its noisiest example
    flip: Array
    noise: Array
    dropout_seeds: Array


@dataclasses.dataclass(frozen=True)
class Task:
    network: UNet
    process: Process
    size: tuple[int, int]  # of the images
    flip: bool = True
    clip: float | None = 1.0  # bound on the clean estimate while sampling
    codec: Codec = dataclasses.field(default_factory=Pixels)
    upscaling: Upscaling | None = None
    image_losses: Mapping[str, ImageLoss] = dataclasses.field(default_factory=dict)
    decoded_share: float = 1.0  # the least noisy part of the batch that the image losses see

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one example, as the process sees it."""
        height, width = (side // self.codec.factor for side in self.size)
        return height, width, self.codec.channels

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

    def condition(self, weights: Weights, low: Array) -> Array:
        assert self.upscaling
        return self.codec.encode(weights.frozen.get("codec"), self.upscaling.enlarge(low))

    def encode(self, weights: Weights, images: Array, condition: Any) -> Array:
        """Images to the x0 of the process."""
        encoded = self.codec.encode(weights.frozen.get("codec"), images)
        return self.upscaling.to_residual(encoded, condition) if self.upscaling else encoded

    def decode(self, weights: Weights, clean: Array, condition: Any) -> Array:
        encoded = self.upscaling.from_residual(clean, condition) if self.upscaling else clean
        return self.codec.decode(weights.frozen.get("codec"), encoded)

    def denoiser(self, params: Any, condition: Any = None, dropout_seeds: Any = None) -> Denoiser:
        def denoise(noisy: Array, t: Array) -> Any:
            inputs = noisy if condition is None else jnp.concatenate([noisy, condition], axis=-1)
            timesteps = self.process.timestep(t).reshape(-1)
            return self.network.apply({"params": params}, inputs, timesteps, dropout_seeds)

        return denoise

    def draw(self, key: Array, index: Array, batch_size: int) -> Draws:
        def one(index: Array) -> Draws:
            example_key = jax.random.fold_in(key, index)
            bits = jax.random.bits(jax.random.fold_in(example_key, 0), (4,), jnp.uint32)
            uniform = (index + bits[0] / 2.0**32) / batch_size
            noise = jax.random.normal(jax.random.fold_in(example_key, 1), self.shape)
            return Draws(jnp.minimum(uniform, 1 - 2**-24), bits[1] % 2 == 1, noise, bits[2:])

        return jax.vmap(one)(index)

    def losses(
        self, weights: Weights, key: Array, part: Batch, batch_size: int
    ) -> dict[str, Array]:
        """The terms whose sum is trained on, each a mean over this part of the global batch."""
        draws, pixels = self.draw(key, part.index, batch_size), part.pixels
        if self.flip:
            pixels = jnp.where(draws.flip[:, None, None, None], pixels[:, :, ::-1], pixels)
        images = to_signed(pixels)
        condition = (
            self.condition(weights, self.upscaling.shrink(pixels)) if self.upscaling else None
        )
        t = self.process.training_time(draws.uniform)[:, None, None, None]
        clean = self.encode(weights, images, condition)
        noisy, target, weight = self.process.corrupt(clean, draws.noise, t)
        output = self.denoiser(weights.params, condition, draws.dropout_seeds)(noisy, t)
        terms = {"denoising": jnp.mean(weight * (output - target) ** 2)}
        if not self.image_losses:
            return terms

        # Which examples count is set by their global index; this part's are among its last.
        counted = math.ceil(self.decoded_share * batch_size)
        here = -(-counted * len(pixels) // batch_size)
        index, images, condition, output, noisy, t = jax.tree.map(
            lambda x: x[-here:], (part.index, images, condition, output, noisy, t)
        )
        estimate = self.decode(weights, self.process.estimate(output, noisy, t), condition)
        included = (index >= batch_size - counted) * (here / len(pixels))
        for name, loss in self.image_losses.items():
            emphasis = included * (self.process.signal_share(t).ravel() if loss.fade else 1)
            terms[name] = loss(weights.frozen.get(name), estimate, images, emphasis)
        return terms
