"""A noise process of your own: x_t = (1 − tᵖ)·x0 + tᵖ·ε, which lingers at low noise for p > 1.

python train.py --config=examples/power_path.py --config.process.power_path.power=1.5
diffnat sample runs/power_path --import examples/power_path.py --out samples
"""

import dataclasses
from typing import ClassVar

from diffnat_jax.configs import demo
from jax import Array
from ml_collections import ConfigDict

import diffnat_jax


@diffnat_jax.register("power_path")
@dataclasses.dataclass(frozen=True)
class PowerPath(diffnat_jax.Gaussian):
    power: float = 2.0

    samplers: ClassVar[tuple[str, ...]] = ("ancestral", "ddim", "heun")

    def scales(self, t: Array) -> tuple[Array, Array]:
        return 1 - t**self.power, t**self.power

    def target_coefficients(self, t: Array) -> tuple[float, float]:
        return -1, 1  # the network predicts ε − x0


def get_config() -> ConfigDict:
    config = demo.get_config()
    config.process.name = "power_path"
    return config
