"""Losses on the decoded clean-image estimate, written once for every task and process."""

import dataclasses
from typing import Any, Protocol

import jax.numpy as jnp
from jax import Array

from diffnat_jax.models import lpips
from diffnat_jax.naturalness.loss import kc_loss


class ImageLoss(Protocol):
    @property
    def fade(self) -> bool:
        """Whether each example is weighed by its share of signal."""

    def load(self) -> Any:
        """The frozen parameters that the loss takes."""

    def __call__(self, params: Any, estimate: Array, truth: Array, emphasis: Array) -> Array:
        """The mean over the examples, each times its `emphasis`."""


@dataclasses.dataclass(frozen=True)
class KurtosisConcentration:
    weight: float
    fade: bool
    approximation: bool

    def load(self) -> None:
        return None

    def __call__(self, params: Any, estimate: Array, truth: Array, emphasis: Array) -> Array:
        return kc_loss(estimate, emphasis, self.weight, self.approximation)


@dataclasses.dataclass(frozen=True)
class Perceptual:
    weight: float
    fade: bool
    network: str

    def load(self) -> Any:
        return lpips.load(self.network)[0]

    def __call__(self, params: Any, estimate: Array, truth: Array, emphasis: Array) -> Array:
        return self.weight * jnp.mean(
            emphasis * lpips.distance(self.network, params, estimate, truth)
        )
