"""Custom Diffusion's augmentation: a photo shrunk onto grey or enlarged, and words that say so."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

PREFIXES = ("", "a far away ", "very small ", "zoomed in ", "close up ")
_FAR, _NEAR = 1, 3  # where their two wordings start
_SHRUNK_SHARE, _SHRUNK, _ENLARGED, _FAR_BELOW = 2 / 3, (1 / 3, 1.0), (1.2, 1.4), 0.6


class Rescaled(NamedTuple):
    image: Array
    mask: Array  # `[h, w, 1]`: the latents that show the photo, away from its edge with the grey
    prefix: Array  # a place in PREFIXES


def rescale(key: Array, image: Array, factor: int) -> Rescaled:
    """One image in [-1, 1]. `factor` is the side of a latent, in pixels."""
    sides = jnp.array(image.shape[:2])
    kind, size, wording, *place = jax.random.uniform(key, (5,))
    shrunk = kind < _SHRUNK_SHARE
    least, most = jnp.where(shrunk, jnp.array(_SHRUNK), jnp.array(_ENLARGED))
    extent = jnp.round(sides * (least + size * (most - least)))
    corner = jnp.round(jnp.stack(place) * (sides - extent))
    moved = jax.image.scale_and_translate(
        image, image.shape, (0, 1), extent / sides, corner, "cubic"
    )

    def inside(axis: int) -> Array:
        cells = jnp.arange(image.shape[axis] // factor)
        first, end = corner[axis] // factor, (corner[axis] + extent[axis]) // factor
        return ~shrunk | ((cells > first) & (cells < end - 1))

    either = jnp.where(wording < 0.5, 1, 0)
    far = jnp.where(extent[0] < _FAR_BELOW * sides[0], _FAR + either, 0)
    prefix = jnp.where(shrunk, far, _NEAR + either)
    return Rescaled(moved.clip(-1, 1), jnp.outer(inside(0), inside(1))[..., None], prefix)
