"""Oxford Flowers at 64², with the KC loss."""

from ml_collections import ConfigDict

from diffnat_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.data.source = "tfds:oxford_flowers102:train+validation+test"
    config.data.resolution = 64
    config.train.steps = 100_000
    return config
