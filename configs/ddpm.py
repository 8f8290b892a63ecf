"""DDPM with AdamW, as both papers train. Their recipes start from this one."""

from diffnat_jax.configs import base
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = base.get_config()
    config.process.name = "isotropic"
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 2e-4
    config.optimizer.warmup_steps = 500
    return config
