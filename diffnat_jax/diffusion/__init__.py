"""Noise processes and samplers. Everywhere, t = 0 is data and t = 1 is noise."""

from diffnat_jax.diffusion.blue_noise import BlueNoise
from diffnat_jax.diffusion.edge import Edge
from diffnat_jax.diffusion.edge_flow import EdgeFlow
from diffnat_jax.diffusion.flow import Flow
from diffnat_jax.diffusion.inverse_heat import InverseHeat
from diffnat_jax.diffusion.isotropic import Isotropic
from diffnat_jax.diffusion.process import Process

# A process's dataclass fields are its config keys, under `process.<name>`.
PROCESSES: dict[str, type[Process]] = {
    "isotropic": Isotropic,
    "edge": Edge,
    "flow": Flow,
    "edge_flow": EdgeFlow,
    "blue_noise": BlueNoise,
    "inverse_heat": InverseHeat,
}
