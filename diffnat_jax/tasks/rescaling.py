"""Custom Diffusion's augmentation: a photo shrunk onto grey or enlarged, and words that say so."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

PREFIXES = ("", "a far away ", "very small ", "zoomed in ", "close up ")
_SHRUNK_SHARE, _SHRUNK, _ENLARGED, _FAR_BELOW = 2 / 3, (1 / 3, 1.0), (1.2, 1.4), 0.6


class Rescaled(NamedTuple):
    image: Array
    mask: Array  # `[h, w, 1]`: the latents that show the photo, away from its edge with the grey
    prefix: Array  # a place in PREFIXES


def rescale(key: Array, image: Array, factor: int) -> Rescaled:
    """One square image in [-1, 1]. `factor` is the side of a latent, in pixels."""
    side = len(image)
    kind, size, wording, *place = jax.random.uniform(key, (5,))
    shrunk = kind < _SHRUNK_SHARE
    least, most = jnp.where(shrunk, jnp.array(_SHRUNK), jnp.array(_ENLARGED))
    extent = jnp.round(side * (least + size * (most - least)))
    corner = jnp.round(jnp.stack(place) * (side - extent))
    moved = jax.image.scale_and_translate(
        image, image.shape, (0, 1), jnp.full(2, extent / side), corner, "cubic"
    )

    cells = jnp.arange(side // factor)
    inside = (cells > corner[:, None] // factor) & (
        cells < (corner[:, None] + extent) // factor - 1
    )
    rows, columns = inside | ~shrunk
    far = jnp.where(extent < _FAR_BELOW * side, 1 + (wording < 0.5), 0)
    prefix = jnp.where(shrunk, far, 3 + (wording < 0.5))
    return Rescaled(moved.clip(-1, 1), jnp.outer(rows, columns)[..., None], prefix)
