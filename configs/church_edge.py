"""Edge-preserving noise on LSUN-Church at 128²."""

from diffnat_jax.configs import celeba_edge
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = celeba_edge.get_config()
    config.data.source = "hf:tglcourse/lsun_church_train"  # tfds:lsun needs tensorflow_io
    return config
