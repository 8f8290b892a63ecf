"""Training batches. Which images a step sees depends on the seed and the step alone."""

import math
from typing import NamedTuple

import grain
import jax
import numpy as np
from jax import Array

from diffnat_jax import parallel
from diffnat_jax.arrays import AnyArray
from diffnat_jax.data.dataset import Dataset, Fields

_PREFETCH = 4


class Batch(NamedTuple):
    """Some examples of a global batch.

    They are dealt in turn, like cards, to the devices and then to each device's passes. So each
    part spans all noise levels, and has its fair share of any stretch of the batch.
    """

    fields: Fields
    index: AnyArray  # [n]: each example's place in the global batch, which seeds its randomness

    def keys(self, key: Array) -> Array:
        """One for each example, whichever device has it."""
        return jax.vmap(jax.random.fold_in, (None, 0))(key, self.index)

    def most_of(self, stretch: int, batch_size: int) -> int:
        """How many of `stretch` consecutive examples of the global batch can be in this part."""
        parts = batch_size // len(self.index)
        return math.ceil(stretch / parts)


def training_batches(
    dataset: Dataset, batch_size: int, seed: int, first_step: int
) -> grain.DatasetIterator:
    """This host's part of every batch from `first_step` on, already on the devices."""
    dealt = np.arange(batch_size, dtype=np.int32).reshape(-1, parallel.device_count()).T.ravel()
    index = dealt[parallel.host_rows(batch_size)]

    def read(rows: np.ndarray) -> Batch:
        fields = jax.tree.map(lambda field: np.asarray(field[rows[index]]), dataset.fields)
        return parallel.shard(Batch(fields, index))

    # With an end, because Grain's endless length overflows in batches of one.
    order = grain.MapDataset.range(len(dataset)).shuffle(seed).repeat()[: 2**52].batch(batch_size)
    # Grain deals out positions only, so that a batch is one copy out of the mapped file.
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=_PREFETCH)
    return iter(order[first_step:].map(read).to_iter_dataset(options))
