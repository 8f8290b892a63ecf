"""A stream gives each step as many examples as the batch has, and has loss terms of its own."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from diffnat_jax.arrays import shaped
from diffnat_jax.data.batches import Batch
from diffnat_jax.data.dataset import Dataset, Fields, Images
from diffnat_jax.data.images import to_signed
from diffnat_jax.objective.forward import Draws, Examples
from diffnat_jax.objective.task import Task
from diffnat_jax.objective.terms import Term
from diffnat_jax.objective.weights import Frozen, Weights

Held = Any  # a pytree that a stream computes once, and gets back on the devices in every step


class Step(NamedTuple):
    """What a stream makes its examples from."""

    task: Task
    weights: Weights
    key: Array
    batch: Batch
    batch_size: int  # over all devices

    def draws(self, key: Array) -> Draws:
        return Draws.of(self.batch, key, self.batch_size, self.task.shape)


@dataclasses.dataclass(frozen=True)
class Stream:
    """The batch's own images, mirrored at random."""

    images: Images
    terms: Mapping[str, Term]
    flip: bool = False

    def prepare(self, task: Task, frozen: Frozen, dataset: Dataset) -> tuple[Dataset, Held]:
        """Computes what training cannot change: more fields, and what it holds."""
        return dataset, None

    def shapes(self, task: Task) -> tuple[Fields, Held]:
        """Of one row of `prepare`'s dataset, and of what it holds, without reading anything."""
        return Fields(shaped(*task.image_shape, dtype=jnp.uint8)), None

    def mirrored(self, fields: Fields, draws: Draws) -> Fields:
        """With one view of the latents: the mirror's own, since a mirrored latent is not that."""
        pixels, latents, flips = fields.pixels, fields.latents, draws.flip & self.flip
        if self.flip:
            pixels = jnp.where(flips[:, None, None, None], pixels[:, :, ::-1], pixels)
        if latents is not None:
            latents = jax.vmap(lambda views, flip: views[flip.astype(int)])(latents, flips)
        return fields._replace(pixels=pixels, latents=latents)

    def examples(self, step: Step, held: Held) -> Examples:
        task, weights, draws = step.task, step.weights, step.draws(step.key)
        fields = self.mirrored(step.batch.fields, draws)
        inputs = task.condition.of_examples(fields, draws.condition_key)
        conditioning = task.condition.embed(weights, task.codec, inputs)
        images = to_signed(fields.pixels)
        return Examples(task.encode(weights, images, conditioning), conditioning, draws, images)
