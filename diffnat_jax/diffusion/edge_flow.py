"""Edge-preserving flow matching: x_t = (1 − t)·x0 + c·ε, with c = t / D.

The target is the path's velocity v = c′·ε − x0, which sampling integrates. Solving for the image,

    x0 = (c′·x_t − c·v) / ((1 − t)·c′ + c),

needs the image's own edges, so the estimate starts from the isotropic one and iterates.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from diffnat_jax.diffusion.edge_damping import EdgeDamping
from diffnat_jax.diffusion.flow import Flow
from diffnat_jax.diffusion.process import Corruption, Prediction
from diffnat_jax.errors import require

_ESTIMATE_PASSES = 3


@dataclasses.dataclass(frozen=True)
class EdgeFlow(EdgeDamping, Flow):
    tau: str = "smoothstep"

    samplers: ClassVar[tuple[str, ...]] = ("heun", "euler", "ddim")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_damping()
        require(
            self.tau != "linear",
            "tau='linear' jumps at the transition, which no velocity can follow; use smoothstep.",
        )

    def _noise_scale_and_rate(self, clean: Array, t: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda t: t / self.damping(clean, t), (t,), (jnp.ones_like(t),))

    def corrupt(self, clean: Array, noise: Array, t: Array) -> Corruption:
        scale, rate = self._noise_scale_and_rate(clean, t)
        return Corruption((1 - t) * clean + scale * noise, rate * noise - clean)

    def estimate(self, output: Array, noisy: Array, t: Array) -> Array:
        clean = super().estimate(output, noisy, t)
        for _ in range(_ESTIMATE_PASSES):
            scale, rate = self._noise_scale_and_rate(jax.lax.stop_gradient(clean), t)
            clean = (rate * noisy - scale * output) / ((1 - t) * rate + scale)
        return clean

    def step(
        self, noisy: Array, prediction: Prediction, t: Array, s: Array, noise: Array | None = None
    ) -> Array:
        return noisy + (s - t) * prediction.output
