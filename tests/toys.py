"""Networks that compile at once, and whose right answers are known."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp

from diffnat_jax.diffusion import Flow
from diffnat_jax.inference.model import Model
from diffnat_jax.networks.network import Network
from diffnat_jax.objective.task import Task
from tests import helpers


class Perceptron(Network):
    """Each pixel by itself."""

    image_layers = ("first", "last")

    @nn.compact
    def __call__(self, x, timesteps, conditioning, seeds):
        time = jnp.broadcast_to(timesteps[:, None, None, None] / 1000, (*x.shape[:3], 1))
        h = nn.Dense(16, name="first")(jnp.concatenate([x, time], -1))
        if conditioning.vector is not None:
            h += conditioning.vector[:, None, None]
        return nn.Dense(self.out_channels, name="last")(
            nn.silu(nn.Dense(24, name="hidden")(nn.silu(h)))
        )


class GaussianOracle(Network):
    """Flow matching's exact velocity, if pixels are independent and normal."""

    mean: float
    deviation: float

    def __call__(self, x, timesteps, conditioning, seeds):
        t = timesteps[:, None, None, None] / 1000
        share = (1 - t) * self.deviation**2 / (((1 - t) * self.deviation) ** 2 + t**2)
        return (x - self.mean - share * (x - (1 - t) * self.mean)) / t


def oracle(mean, deviation, size=(16, 16)):
    task = Task(GaussianOracle(mean, deviation), Flow(), size)
    return Model(task, helpers.unfrozen({}), task.default_sampling)


def replaced(experiment, **parts):
    """The experiment with other parts in its task."""
    task = dataclasses.replace(experiment.task, **parts)
    objective = dataclasses.replace(experiment.objective, task=task)
    return dataclasses.replace(experiment, objective=objective)
