"""A network, a process, a codec and a condition, put together into a loss and a denoiser."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax import files
from diffnat_jax.data.batches import Batch
from diffnat_jax.data.cache import evenly_spaced
from diffnat_jax.data.images import to_signed
from diffnat_jax.diffusion.process import Process
from diffnat_jax.diffusion.samplers import Denoiser
from diffnat_jax.errors import require
from diffnat_jax.models import diffusers_unet
from diffnat_jax.models.unet import UNet
from diffnat_jax.models.weights import to_safetensors, to_torch
from diffnat_jax.tasks import schedulers
from diffnat_jax.tasks.codecs import Codec, Pixels
from diffnat_jax.tasks.image_losses import ImageLoss
from diffnat_jax.tasks.sampling import Sampling
from diffnat_jax.tasks.upscaling import Upscaling

_MOST_REMEMBERED = 10_000


class Weights(NamedTuple):
    params: Any
    # Never trained, and passed as arguments so as not to be compiled in: what `load_frozen` gives,
    # "prior", and while training "tables" and each image loss's under its name.
    frozen: dict[str, Any]


class Draws(NamedTuple):
    """The randomness of some training examples."""

    uniform: Array  # sets the time: the batch covers [0, 1) evenly, from its noisiest example
    flip: Array
    noise: Array
    dropout_seeds: Array


class Attempt(NamedTuple):
    """What the network made of some noised examples."""

    noisy: Array
    t: Array
    output: Array
    errors: Array  # squared and weighted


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

    preview_count: ClassVar[int] = 16

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one example, as the process sees it."""
        height, width = (side // self.codec.factor for side in self.size)
        return height, width, self.codec.channels

    @property
    def loss_names(self) -> tuple[str, ...]:
        return "denoising", *self.image_losses

    def param_shapes(self) -> Any:
        """Of the parameters that are trained."""
        return self.network.param_shapes()

    def initial_params(self, key: Array) -> Any:
        return self.network.initial_params(key)

    def load_frozen(self) -> dict[str, Any]:
        return {"codec": self.codec.load()}

    def tables(self, frozen: Any, photos: np.ndarray, class_images: np.ndarray | None) -> Any:
        """What `losses` looks up instead of computing it in every step."""
        return None

    def exported(self, params: Any) -> files.Contents:
        """The files that diffusers loads."""
        require(
            self.upscaling is None and self.codec == Pixels(),
            "diffusers' DDPMPipeline is unconditional and works on pixels, and this model is not.",
        )
        height, width = self.size
        unet = diffusers_unet.to_config(self.network.architecture)
        unet["sample_size"] = height if height == width else self.size
        scheduler = schedulers.to_config(self.process)
        parts = {
            name: ["diffusers", config["_class_name"]]
            for name, config in (("unet", unet), ("scheduler", scheduler))
        }
        return {
            "scheduler/scheduler_config.json": files.json_bytes(scheduler),
            "unet/config.json": files.json_bytes(unet),
            f"unet/{diffusers_unet.WEIGHTS_FILE}": to_safetensors(to_torch(params)),
            "model_index.json": files.json_bytes({"_class_name": "DDPMPipeline", **parts}),
        }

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

    def default_sampling(self) -> Sampling:
        return Sampling(self.process.samplers[0], self.process.default_steps)

    def sampling_rows(self, sampling: Sampling, index: np.ndarray) -> dict[str, np.ndarray]:
        """What `sampling_denoiser` needs to know of each of these images."""
        return {}

    def sampling_denoiser(
        self, weights: Weights, rows: dict[str, Array], condition: Any
    ) -> Denoiser:
        return self.denoiser(self.network.in_compute_dtype(weights.params), condition)

    def draw(self, key: Array, index: Array, batch_size: int) -> Draws:
        def one(index: Array) -> Draws:
            example_key = jax.random.fold_in(key, index)
            bits = jax.random.bits(jax.random.fold_in(example_key, 0), (4,), jnp.uint32)
            uniform = (index + bits[0] / 2.0**32) / batch_size
            noise = jax.random.normal(jax.random.fold_in(example_key, 1), self.shape)
            return Draws(jnp.minimum(uniform, 1 - 2**-24), bits[1] % 2 == 1, noise, bits[2:])

        return jax.vmap(one)(index)

    def flipped(self, pixels: Array, draws: Draws) -> Array:
        if not self.flip:
            return pixels
        return jnp.where(draws.flip[:, None, None, None], pixels[:, :, ::-1], pixels)

    def attempt(self, params: Any, clean: Array, condition: Any, draws: Draws) -> Attempt:
        t = self.process.training_time(draws.uniform)[:, None, None, None]
        noisy, target, weight = self.process.corrupt(clean, draws.noise, t)
        output = self.denoiser(params, condition, draws.dropout_seeds)(noisy, t)
        return Attempt(noisy, t, output, weight * (output - target) ** 2)

    def losses(
        self, weights: Weights, key: Array, part: Batch, batch_size: int
    ) -> dict[str, Array]:
        """The terms whose sum is trained on, each a mean over this part of the global batch."""
        draws = self.draw(key, part.index, batch_size)
        pixels = self.flipped(part.pixels, draws)
        images = to_signed(pixels)
        condition = (
            self.condition(weights, self.upscaling.shrink(pixels)) if self.upscaling else None
        )
        clean = self.encode(weights, images, condition)
        attempt = self.attempt(weights.params, clean, condition, draws)
        terms = self.image_terms(weights, attempt, images, condition, part.index, batch_size)
        return {"denoising": attempt.errors.mean(), **terms}

    def image_terms(
        self,
        weights: Weights,
        attempt: Attempt,
        images: Array,
        condition: Any,
        index: Array,
        batch_size: int,
        eligible: Array | bool = True,
    ) -> dict[str, Array]:
        """The losses on the decoded estimates of the least noisy `eligible` examples."""
        if not self.image_losses:
            return {}
        # Which examples count is set by their global index; this part's are among its last.
        counted = math.ceil(self.decoded_share * batch_size)
        here = -(-counted * len(index) // batch_size)
        included = ((index >= batch_size - counted) & eligible) * (here / len(index))
        included, images, condition, (noisy, t, output, _) = jax.tree.map(
            lambda x: x[-here:], (included, images, condition, attempt)
        )
        estimate = self.decode(weights, self.process.estimate(output, noisy, t), condition)
        terms = {}
        for name, loss in self.image_losses.items():
            emphasis = included * (self.process.signal_share(t).ravel() if loss.fade else 1)
            terms[name] = loss(weights.frozen.get(name), estimate, images, emphasis)
        return terms
