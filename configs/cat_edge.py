"""Edge-preserving noise on AFHQ-Cat at 128². Download AFHQ from clovaai/stargan-v2 first."""

from diffnat_jax.configs import celeba_edge
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = celeba_edge.get_config()
    config.data.source = "data/afhq/train/cat"
    config.train.steps = 200_000
    return config
