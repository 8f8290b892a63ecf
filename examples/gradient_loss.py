"""A loss term of your own: the estimate's horizontal and vertical slopes should be the image's.

python train.py --config=examples/gradient_loss.py --config.terms.slopes.weight=0.2
diffnat sample runs/gradient_loss --out samples
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from diffnat_jax.configs import demo
from jax import Array
from ml_collections import ConfigDict

import diffnat_jax


@diffnat_jax.register("slopes")
@dataclasses.dataclass(frozen=True)
class Slopes(diffnat_jax.ImageTerm):
    def measure(self, frozen: dict[str, Any], estimate: Array, truth: Array) -> Array:
        down, across = (jnp.abs(jnp.diff(estimate - truth, axis=axis)) for axis in (1, 2))
        return down.mean((1, 2, 3)) + across.mean((1, 2, 3))


def get_config() -> ConfigDict:
    config = demo.get_config()
    config.terms.slopes.weight = 0.1
    return config
