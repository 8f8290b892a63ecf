"""Where diffusion happens: on the pixels, or in an autoencoder's latents."""

import dataclasses
from typing import Any, Protocol

from jax import Array

from diffnat_jax.models import autoencoder, diffusers_unet


class Codec(Protocol):
    @property
    def factor(self) -> int:
        """Image pixels along the side of one encoded pixel."""

    @property
    def channels(self) -> int: ...

    def load(self) -> Any:
        """The frozen parameters that the other two methods take."""

    def encode(self, params: Any, images: Array) -> Array: ...

    def decode(self, params: Any, encoded: Array) -> Array: ...


@dataclasses.dataclass(frozen=True)
class Pixels:
    factor = 1
    channels = 3

    def load(self) -> None:
        return None

    def encode(self, params: Any, images: Array) -> Array:
        return images

    def decode(self, params: Any, encoded: Array) -> Array:
        return encoded


@dataclasses.dataclass(frozen=True)
class Latents:
    name: str
    network: autoencoder.Autoencoder
    component: str = ""  # its folder in a pipeline

    @property
    def factor(self) -> int:
        return self.network.design.factor

    @property
    def channels(self) -> int:
        return self.network.design.latent_channels

    def load(self) -> Any:
        return diffusers_unet.read_params(self.name, self.component, self.network.param_shapes())

    def encode(self, params: Any, images: Array) -> Any:
        return self.network.apply({"params": params}, images, method="encode")

    def decode(self, params: Any, encoded: Array) -> Any:
        return self.network.apply({"params": params}, encoded, method="decode")
