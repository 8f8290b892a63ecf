"""Losses on the clean-image estimate, written once for every task and process."""

import dataclasses
from typing import Any, Protocol

from jax import Array

from diffnat_jax.naturalness.loss import kc_loss


class ImageLoss(Protocol):
    def __call__(
        self, frozen: dict[str, Any], estimate: Array, truth: Array, signal_share: Array
    ) -> Array: ...


@dataclasses.dataclass(frozen=True)
class KurtosisConcentration:
    weight: float
    fade: bool  # weigh each example by its share of signal
    approximation: bool

    def __call__(
        self, frozen: dict[str, Any], estimate: Array, truth: Array, signal_share: Array
    ) -> Array:
        return kc_loss(estimate, signal_share if self.fade else 1, self.weight, self.approximation)
