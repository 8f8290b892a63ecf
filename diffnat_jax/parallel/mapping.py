"""Running a function on every device, each with its rows of a batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from diffnat_jax.parallel import devices, hosts
from diffnat_jax.trees import Tree

AXIS = "devices"


def _sharding(*spec: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices.local_devices()), (AXIS,)), PartitionSpec(*spec))


def shard(rows: Tree) -> Tree:
    """Splits this host's rows over its devices: `[n, ...]` to `[devices, n / devices, ...]`."""
    count = len(devices.local_devices())
    split = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), rows)
    return jax.device_put(split, _sharding(AXIS))


def on_each_device(tree: Tree) -> Tree:
    """Scalars of this host's, in the form that `shard` gives."""
    count = len(devices.local_devices())
    return jax.device_put(jax.tree.map(lambda x: np.full(count, x), tree), _sharding(AXIS))


def replicate(tree: Tree) -> Tree:
    return jax.device_put(tree, _sharding())


def mean_over_devices(tree: Tree) -> Tree:
    return jax.lax.pmean(tree, AXIS)


def pmap(
    function: Callable[..., Any], in_axes: Any, out_axes: Any = 0, donates: bool = False
) -> Any:
    """Over all devices of all hosts. `donates` gives up the first argument's memory."""
    return jax.pmap(
        function,
        AXIS,
        in_axes=in_axes,
        out_axes=out_axes,
        devices=devices.all_devices(),
        donate_argnums=(0,) if donates else (),
    )


class BatchMap:
    """Runs `function(shared, rows)` over all devices, compiled for one batch size.

    Every host passes the same rows, any number of them, and gets the whole result as NumPy
    arrays. A short batch is padded, so the last one does not compile again.
    """

    def __init__(self, function: Callable[[Any, Any], jax.Array], batch_size: int) -> None:
        self.batch_size = devices.round_up_to_devices(batch_size)
        self._mapped = pmap(function, in_axes=(None, 0))

    def __call__(self, shared: Any, rows: Any) -> np.ndarray:
        return np.concatenate(list(self.batches(shared, rows)))

    def batches(self, shared: Any, rows: Any) -> Any:
        count, shared = len(jax.tree.leaves(rows)[0]), replicate(shared)
        for number in range(math.ceil(count / self.batch_size)):
            first = number * self.batch_size
            padded = np.minimum(first + np.arange(self.batch_size), count - 1)
            own = padded[hosts.host_rows(self.batch_size)]
            batch = shard(jax.tree.map(lambda x, own=own: np.asarray(x[own]), rows))
            result = jax.device_get(self._mapped(shared, batch))
            if hosts.host_count() > 1:
                result = multihost_utils.process_allgather(result, tiled=True)
            yield result.reshape(self.batch_size, *result.shape[2:])[: count - first]

    def lower(self, shared: Any, row: Any) -> jax.stages.Lowered:
        """From shapes alone: those of what is shared, and of one row."""
        sizes = len(devices.local_devices()), self.batch_size // devices.device_count()
        rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*sizes, *x.shape), x.dtype), row)
        return self._mapped.lower(shared, rows)
