"""Where diffusion happens: on the pixels, or in an autoencoder's latents."""

import dataclasses
from typing import Protocol

import jax.numpy as jnp
from jax import Array

from diffnat_jax.arrays import AnyArray, Params, Shapes
from diffnat_jax.networks.autoencoder import Autoencoder
from diffnat_jax.weights import hub


class Codec(Protocol):
    @property
    def factor(self) -> int:
        """Image pixels along the side of one encoded pixel."""

    @property
    def channels(self) -> int:
        """Of the encoded image."""

    @property
    def image_channels(self) -> int: ...

    def load(self) -> Params:
        """The frozen parameters that `encode` and `decode` take."""

    def shapes(self) -> Shapes:
        """Of those, without a download."""

    def encode(self, params: Params, images: Array) -> Array: ...

    def decode(self, params: Params, encoded: Array) -> Array: ...


@dataclasses.dataclass(frozen=True)
class Pixels:
    image_channels: int = 3
    factor = 1

    @property
    def channels(self) -> int:
        return self.image_channels

    def load(self) -> Params:
        return {}

    shapes = load

    def encode(self, params: Params, images: Array) -> Array:
        return images

    def decode(self, params: Params, encoded: Array) -> Array:
        return encoded


@dataclasses.dataclass(frozen=True)
class Latents:
    """The autoencoder works in colour. Grey goes in on all three channels, and is their mean."""

    name: str
    network: Autoencoder
    component: str = ""  # its folder in a pipeline
    image_channels: int = 3

    @property
    def factor(self) -> int:
        return self.network.design.factor

    @property
    def channels(self) -> int:
        return self.network.design.latent_channels

    def load(self) -> Params:
        return hub.read_params(self.name, self.component, self.shapes())

    def shapes(self) -> Shapes:
        return self.network.param_shapes()

    def encode(self, params: Params, images: Array) -> AnyArray:
        coloured = jnp.broadcast_to(images, (*images.shape[:-1], 3))
        return self.network.apply({"params": params}, coloured, method="encode")

    def decode(self, params: Params, encoded: Array) -> Array:
        images: AnyArray = self.network.apply({"params": params}, encoded, method="decode")
        return images.mean(-1, keepdims=True) if self.image_channels == 1 else images
