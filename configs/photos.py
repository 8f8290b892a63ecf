"""Your own photos at 64², with the settings that got furthest in docs/results.md."""

from diffnat_jax.configs import base
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = base.get_config()
    config.train.steps = 50_000
    config.train.checkpoint_every = 5_000
    return config
