"""Training batches. Which images a step sees depends on the seed and the step alone."""

from typing import Any, NamedTuple

import grain
import numpy as np

from diffnat_jax import parallel

_PREFETCH = 4


class Batch(NamedTuple):
    pixels: Any  # uint8 [n, H, W, 3]
    index: Any  # [n]: each example's place in the global batch, which seeds its randomness
    row: Any = None  # [n]: its place in the dataset


def training_batches(
    pixels: np.ndarray, batch_size: int, parts: int, seed: int, first_step: int
) -> grain.DatasetIterator:
    """This host's part of every batch from `first_step` on, already on the devices.

    Examples are dealt in turn to the `parts` (devices × passes) that a batch is split into, so
    that each part spans all noise levels and ends with its least noisy examples.
    """
    dealt = np.arange(batch_size, dtype=np.int32).reshape(-1, parts).T.ravel()
    rows = dealt[parallel.host_rows(batch_size)]
    # With an end, because Grain's endless length overflows in batches of one.
    order = grain.MapDataset.range(len(pixels)).shuffle(seed).repeat()[: 2**52].batch(batch_size)
    # Grain deals out positions only, so that a batch is one copy out of the mapped file.
    batches = order[first_step:].map(
        lambda chosen: parallel.shard(Batch(np.asarray(pixels[chosen[rows]]), rows, chosen[rows]))
    )
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=_PREFETCH)
    return iter(batches.to_iter_dataset(options))
