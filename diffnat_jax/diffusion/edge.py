"""Edge-preserving diffusion: x_t = √ᾱ·x0 + √(1 − ᾱ)·ε / D.

Sampling takes D from the clean-image estimate, so its steps are exact only when that estimate is
(a single image) or when τ ≡ 1.
"""

import dataclasses
from typing import ClassVar

from diffnat_jax.diffusion.edge_damping import EdgeDamping
from diffnat_jax.diffusion.isotropic import Isotropic


@dataclasses.dataclass(frozen=True)
class Edge(EdgeDamping, Isotropic):
    prediction: str = "scaled_noise"

    samplers: ClassVar[tuple[str, ...]] = ("ancestral", "ddim", "euler")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_damping()
