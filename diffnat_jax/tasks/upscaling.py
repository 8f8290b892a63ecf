"""Super-resolution: how training pairs are made, and what the network is given."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from diffnat_jax.data.images import grid, to_pixels, to_signed

DOWNSAMPLINGS = ("bicubic", "area")


@dataclasses.dataclass(frozen=True)
class Upscaling:
    """The network sees the enlarged input beside x_t, and generates what that input lacks.

    `gain` brings this residual to about the range of an image, which the schedules are made for.
    With a gain of 0 it generates the image itself, as guided diffusion does.
    """

    scale: int
    downsampling: str
    gain: float

    def shrink(self, pixels: Any) -> Array:
        """uint8 to uint8, like the file that a user would bring."""
        images, (batch, height, width, _) = to_signed(pixels), pixels.shape
        low_height, low_width = height // self.scale, width // self.scale
        if self.downsampling == "area":
            blocks = images.reshape(batch, low_height, self.scale, low_width, self.scale, 3)
            return to_pixels(blocks.mean((2, 4)))
        return to_pixels(jax.image.resize(images, (batch, low_height, low_width, 3), "cubic"))

    def enlarge(self, low: Any) -> Array:
        """uint8 to [-1, 1], by bicubic interpolation."""
        batch, height, width, _ = low.shape
        shape = (batch, height * self.scale, width * self.scale, 3)
        return jax.image.resize(to_signed(low), shape, "cubic").clip(-1, 1)

    def to_residual(self, encoded: Array, condition: Array) -> Array:
        return (encoded - condition) * self.gain if self.gain else encoded

    def from_residual(self, residual: Array, condition: Array) -> Array:
        return condition + residual / self.gain if self.gain else residual

    def bicubic(self, truth: np.ndarray) -> np.ndarray:
        """The baseline: shrunk, then enlarged without a network."""
        return np.asarray(to_pixels(self.enlarge(self.shrink(truth))))

    def sheet(self, ours: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """A row for each example: input, bicubic, ours, truth."""
        low = np.asarray(self.shrink(truth))
        blocky = low.repeat(self.scale, axis=1).repeat(self.scale, axis=2)
        rows = np.stack([blocky, self.bicubic(truth), ours, truth], axis=1)
        return grid(rows.reshape(-1, *truth.shape[1:]), columns=4, least_side=128)
