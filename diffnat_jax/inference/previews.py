"""Sheets that show how good a model is, and the small images that a super-resolution model gets."""

import functools
from collections.abc import Iterator

import numpy as np
from jax import Array

from diffnat_jax import parallel
from diffnat_jax.arrays import Params
from diffnat_jax.data.dataset import Dataset, evenly_spaced
from diffnat_jax.data.images import grid, to_pixels
from diffnat_jax.diffusion.sampling import Sampling
from diffnat_jax.inference.model import Model, fitting_batch
from diffnat_jax.objective.conditions import LowResolution
from diffnat_jax.objective.task import Task


class Restoration:
    """Shrinks images and enlarges them again, a batch at a time, on all devices."""

    def __init__(self, task: Task, condition: LowResolution) -> None:
        def bicubic(_: None, truth: Array) -> Array:
            return to_pixels(condition.enlarge(condition.shrink(truth)))

        size, self._scale = fitting_batch(task), condition.scale
        self.shrunk = functools.partial(
            parallel.BatchMap(lambda _, x: condition.shrink(x), size), None
        )
        self.bicubic = functools.partial(parallel.BatchMap(bicubic, size), None)

    def restored(
        self, model: Model, sampling: Sampling, index: np.ndarray, truth: np.ndarray
    ) -> Iterator[np.ndarray]:
        return model.generate(sampling, index, self.shrunk(truth), quiet=True)

    def sheet(self, ours: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """A row for each example: input, bicubic, ours, truth."""
        blocky = self.shrunk(truth).repeat(self._scale, axis=1).repeat(self._scale, axis=2)
        rows = np.stack([blocky, self.bicubic(truth), ours, truth], axis=1)
        return grid(rows.reshape(-1, *truth.shape[1:]), columns=4, least_side=128)


class Previews:
    """Shows how far training on a dataset has come."""

    def __init__(self, model: Model, dataset: Dataset) -> None:
        condition = model.task.condition
        self._model, self._count = model, condition.preview_count
        self._truth = np.asarray(dataset.fields.pixels[evenly_spaced(len(dataset), self._count)])
        self._restoration = (
            Restoration(model.task, condition) if isinstance(condition, LowResolution) else None
        )

    def __call__(self, params: Params) -> np.ndarray:
        model = self._model.with_params(params)
        if not self._restoration:
            return grid(model.sample(self._count))
        index = np.arange(len(self._truth))
        ours = self._restoration.restored(model, model.defaults, index, self._truth)
        return self._restoration.sheet(np.stack(list(ours)), self._truth)
