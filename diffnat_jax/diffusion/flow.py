"""Flow matching (Lipman et al. 2022): x_t = (1 − t)·x0 + t·ε, predicting the velocity ε − x0."""

import dataclasses
from typing import ClassVar

import jax
from jax import Array

from diffnat_jax.diffusion.gaussian import Gaussian
from diffnat_jax.diffusion.schedules import STEPS
from diffnat_jax.errors import require_choice

TIMES = ("uniform", "logit_normal")


@dataclasses.dataclass(frozen=True)
class Flow(Gaussian):
    times: str = "uniform"

    samplers: ClassVar[tuple[str, ...]] = ("ancestral", "heun", "dpmpp_2m", "euler", "ddim")

    def __post_init__(self) -> None:
        require_choice("times", self.times, TIMES)

    def training_time(self, uniform: Array) -> Array:
        if self.times == "logit_normal":
            uniform = jax.nn.sigmoid(jax.scipy.special.ndtri(uniform))
        return super().training_time(uniform)

    def timestep(self, t: Array) -> Array:
        """From 0 to 1000, as diffusers' flow schedulers count."""
        return t * STEPS
