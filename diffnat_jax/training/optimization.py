"""How gradients change the weights and their average."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import optax
from flax import traverse_util
from jax import Array

OPTIMIZERS = ("muon", "adamw")
_ADAM_RMS = 0.2  # of an Adam update; scaled to it, Muon takes the same learning rates


def _muon_axes(params: Any) -> Any:
    """Muon is for hidden matrices. The rest, and the layers that touch the image, stay Adam's."""

    def axes(path: tuple[str, ...], value: Array) -> Any:
        if path[-1] != "kernel" or path[0] in ("conv_in", "conv_out"):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(value.ndim - 1)), value.ndim - 1)

    return traverse_util.path_aware_map(axes, params)


@dataclasses.dataclass(frozen=True)
class Optimization:
    name: str
    learning_rate: float
    warmup_steps: int
    beta1: float
    beta2: float
    weight_decay: float
    clip_norm: float  # 0 turns clipping off
    ema_decay: float  # 0 keeps no average

    def rate(self, updates: Any) -> Any:
        """Warm-up, then constant, so that a run of any length is valid and can be extended."""
        return self.learning_rate * jnp.minimum(1, (updates + 1) / max(1, self.warmup_steps))

    def transformation(self) -> optax.GradientTransformation:
        if self.name == "adamw":
            rule = optax.adamw(self.rate, self.beta1, self.beta2, weight_decay=self.weight_decay)
        else:
            rule = optax.contrib.muon(
                self.rate,
                beta=self.beta1,
                weight_decay=self.weight_decay,
                adam_b1=self.beta1,
                adam_b2=self.beta2,
                adam_weight_decay=self.weight_decay,
                muon_weight_dimension_numbers=_muon_axes,
                consistent_rms=_ADAM_RMS,
            )
        return optax.chain(optax.clip_by_global_norm(self.clip_norm or jnp.inf), rule)

    def ema_share(self, updates: Array) -> Array:
        """The new weights' share. The average starts short, to forget the random start."""
        return jnp.maximum(1 - self.ema_decay, 9 / (updates + 10))
