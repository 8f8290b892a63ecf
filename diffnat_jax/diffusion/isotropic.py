"""DDPM (Ho et al. 2020): x_t = √ᾱ·x0 + √(1 − ᾱ)·ε."""

import dataclasses
from typing import ClassVar

from jax import Array

from diffnat_jax.arrays import AnyArray
from diffnat_jax.diffusion import schedules
from diffnat_jax.diffusion.gaussian import PREDICTIONS, Gaussian
from diffnat_jax.errors import require_choice


@dataclasses.dataclass(frozen=True)
class Isotropic(Gaussian):
    schedule: str = "linear"
    prediction: str = "v"

    samplers: ClassVar[tuple[str, ...]] = ("ancestral", "dpmpp_2m", "ddim", "euler", "heun")

    def __post_init__(self) -> None:
        require_choice("schedule", self.schedule, schedules.BETAS)
        require_choice("prediction", self.prediction, PREDICTIONS)

    def scales(self, t: Array) -> tuple[Array, Array]:
        return schedules.scales(self.schedule, t)

    def target_coefficients(self, t: Array) -> tuple[AnyArray, AnyArray]:
        return PREDICTIONS[self.prediction](*self.scales(t))
