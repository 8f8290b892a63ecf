"""Edge-preserving noise on human sketches (Eitz et al. 2012). Point data.source at their PNGs."""

from diffnat_jax.configs import celeba_edge
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = celeba_edge.get_config()
    config.data.source = "data/sketches"
    config.process.edge.prediction = "v"  # unlike a noise target, it trains the background's level
    config.process.isotropic.prediction = "v"
    config.optimizer.learning_rate = 2e-4
    config.train.steps = 100_000
    config.train.checkpoint_every = 10_000
    config.eval.num = 10_000
    return config
