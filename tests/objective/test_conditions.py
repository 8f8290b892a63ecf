"""Class labels, as a condition that the package does not have, through all that it does have."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from diffnat_jax.arrays import shaped
from diffnat_jax.data.dataset import Dataset, Fields
from diffnat_jax.data.images import to_signed
from diffnat_jax.networks.network import Conditioning
from diffnat_jax.objective.conditions import Condition
from diffnat_jax.training import session
from diffnat_jax.training.experiment import Run
from diffnat_jax.training.run_directory import RunDirectory
from tests import helpers, toys

NAMES, LEVELS = ("dark", "light"), np.array([-0.4, 0.4])


@dataclasses.dataclass(frozen=True)
class Label(Condition):
    width: int

    def initial_params(self, key, frozen):
        return {"class_embedding": jax.random.normal(key, (len(NAMES) + 1, self.width))}

    def of_examples(self, fields, keys):
        return jnp.where(jax.vmap(jax.random.uniform)(keys) < 0.2, len(NAMES), fields.label)

    def requested(self, sampling, index):
        return np.array([NAMES.index(name) for name in sampling.prompts])[
            index % len(sampling.prompts)
        ]

    def null(self, sampling, index):
        return np.full(len(index), len(NAMES))

    def default_sampling(self, of_the_process):
        return dataclasses.replace(of_the_process, guidance=1.0, prompt=NAMES)

    def embed(self, weights, codec, inputs):
        return Conditioning(vector=weights.params["class_embedding"][inputs])

    def embedded_shapes(self, shape):
        return Conditioning(vector=shaped(1, self.width))


class Labelled:
    def require_present(self):
        pass

    def load(self):
        label = np.arange(64, dtype=np.int32) % 2
        values = LEVELS[label, None, None, None] + 0.2 * np.random.default_rng(0).normal(
            size=(64, 8, 8, 3)
        )
        return Dataset(Fields(np.uint8(127.5 * (values + 1).clip(0, 2)), label=label), "two levels")


def test_labels_train_preview_and_guide_without_an_edit_to_the_package(tmp_path):
    settings = {
        "process.name": "flow",
        "kc.weight": 0,
        "train.steps": 600,
        "train.preview_every": 600,
    }
    built = helpers.experiment(
        settings | {"train.checkpoint_every": 600, "optimizer.learning_rate": 0.02}
    )
    built = toys.replaced(built, network=toys.Perceptron(), condition=Label(16))
    stream = dataclasses.replace(built.objective.streams[0], images=Labelled())
    objective = dataclasses.replace(built.objective, streams=(stream,))
    built = dataclasses.replace(built, objective=objective, sampling=built.task.default_sampling)
    session.train(built, directory := RunDirectory(tmp_path))
    assert (tmp_path / "samples/0000600.png").exists()

    model = Run(directory, built).model()
    unguided, half, plain = (
        to_signed(model.sample(16, guidance=weight)).reshape(8, 2, -1).mean((0, 2))
        for weight in (0, 0.5, 1)
    )
    assert plain == pytest.approx(LEVELS, abs=0.06)
    assert np.ptp(unguided) < 0.1 and 0.2 < np.ptp(half) < np.ptp(plain) - 0.05


def test_the_unet_reads_a_vector():
    task = toys.replaced(helpers.experiment(), condition=Label(32)).task
    weights = helpers.unfrozen(helpers.random_params(task.param_shapes))
    conditioning = task.condition.embed(weights, None, np.array([0, 0, 1]))
    same, again, other = jax.jit(task.denoiser(weights, conditioning))(
        jnp.ones((3, 8, 8, 3)), jnp.full(3, 0.5)
    )
    assert np.abs(same - again).max() < 1e-6 < 1e-5 < np.abs(same - other).max()
