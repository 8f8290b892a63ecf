"""The device program that makes a batch of images, for every task."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffnat_jax.data.images import to_pixels, to_signed
from diffnat_jax.diffusion import samplers
from diffnat_jax.tasks.task import Task


def noise_cell(task: Task) -> int:
    """The side, in image pixels, of the squares that tiles of a photo are aligned to."""
    assert task.upscaling
    return math.lcm(task.upscaling.scale, task.codec.factor)


def white_noise(task: Task, key: Array, origin: Array | None) -> Array:
    """One example's white noise. A tile's is keyed by place, so that overlapping tiles agree."""
    if origin is None:
        return jax.random.normal(key, task.shape)
    side = noise_cell(task) // task.codec.factor
    height, width, channels = task.shape

    def cell(row: Array, column: Array) -> Array:
        cell_key = jax.random.fold_in(jax.random.fold_in(key, row), column)
        return jax.random.normal(cell_key, (side, side, channels))

    rows, columns = origin[0] + jnp.arange(height // side), origin[1] + jnp.arange(width // side)
    cells = jax.vmap(jax.vmap(cell, (None, 0), 1), (0, None))(rows, columns)
    return cells.reshape(task.shape)


def generate(task: Task, sampler: str, trace: bool, shared: Any, rows: dict[str, Array]) -> Array:
    """uint8 images, or with `trace` each step's clean-image estimate, `[n, steps, H, W, 3]`.

    `rows` has each example's `index`, which seeds it, and may have a `guide` to start from
    (SDEdit), a `low`-resolution input, and the `origin` of a tile in noise cells. The rest is the
    task's own `sampling_rows`.
    """
    weights, seed, times = shared
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), rows["index"])

    def noise(draw: Array | int) -> Array:
        def one(key: Array, origin: Array | None) -> Array:
            return white_noise(task, jax.random.fold_in(key, draw), origin)

        return jax.vmap(one)(keys, rows.get("origin"))

    condition = task.condition(weights, rows["low"]) if task.upscaling else None
    if "guide" in rows:
        clean = task.encode(weights, to_signed(rows["guide"]), condition)
        start = task.process.corrupt(
            clean, noise(0), jnp.full((len(keys), 1, 1, 1), times[0])
        ).noisy
    else:
        memory = weights.frozen.get("prior")
        if memory is not None:
            memory = jax.vmap(lambda key: jax.random.choice(jax.random.fold_in(key, 1), memory))(
                keys
            )
        start = task.process.prior(noise(0), memory)

    denoiser = task.sampling_denoiser(weights, rows, condition)
    backward = samplers.Backward(task.process, denoiser, task.clip)
    result, estimates = samplers.run(backward, sampler, start, times, lambda step: noise(step + 2))

    def decoded(clean: Array) -> Array:
        return to_pixels(task.decode(weights, clean, condition))

    return jax.lax.map(decoded, estimates).swapaxes(0, 1) if trace else decoded(result)
