"""Devices and hosts. Everything else sees one global batch and one copy of the weights."""

import collections
import ctypes
import functools
import os
import platform
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from diffnat_jax import files
from diffnat_jax.errors import UserError, require

AXIS = "devices"


def join_hosts(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Starts JAX's distributed runtime. Without a coordinator, JAX asks the cluster."""
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate" if coordinator else None,
    )


def start() -> str:
    """Turns on the compilation cache, checks the devices and describes them."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if (
        not has_accelerator()
        and not jax.config.values["jax_platforms"]
        and (extra := _installed_accelerator())
    ):
        raise UserError(
            f"This machine has a {extra.upper()} device, but JAX sees only the CPU. Run "
            f"`pip install -e '.[{extra}]'` in the checkout, or set JAX_PLATFORMS=cpu to use the "
            "CPU on purpose."
        )
    require(
        host_count() == 1 or jax.distributed.is_initialized(),
        f"This job has {host_count()} hosts. Pass --distributed on each of them.",
    )
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    devices = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    return f"{devices} on {host_count()} host{'s' * (host_count() > 1)}"


@functools.cache
def keep_freed_memory() -> None:
    """Where there is only a CPU, has glibc keep what XLA frees. Call it before any other JAX.

    XLA allocates its scratch space anew for every step, and faulting those pages in again costs a
    tenth of the step. This affects the whole process, so only the commands ask for it.
    """
    if platform.libc_ver()[0] != "glibc" or _installed_accelerator():
        return
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
    for option, value in {trim_threshold: -1, mmap_max: 0, arena_max: 1}.items():
        ctypes.CDLL(None).mallopt(option, value)

    def trim_after_compiling(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration") and duration_secs > 1:
            ctypes.CDLL(None).malloc_trim(0)  # gigabytes, in pieces too small to use again

    jax.monitoring.register_event_duration_secs_listener(trim_after_compiling)


def _installed_accelerator() -> str | None:
    """The install extra for an accelerator that is physically present."""
    from jax._src import hardware_utils

    if hardware_utils.num_available_tpu_chips_and_device_id()[0]:
        return "tpu"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return "cuda" if hardware_utils.has_visible_nvidia_gpu() and not hidden else None


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_cudnn() -> bool:
    """Whether cuDNN's fused attention runs here: on NVIDIA GPUs from Ampere on."""
    device = jax.devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def compute_dtype(name: str = "auto") -> Any:
    if name == "auto":
        name = "bfloat16" if has_accelerator() else "float32"
    return jnp.dtype(name)


def device_count() -> int:
    return jax.device_count()


def host_count() -> int:
    return jax.process_count()


def is_main_host() -> bool:
    return jax.process_index() == 0


def wait_for_hosts(name: str) -> None:
    if host_count() > 1:
        multihost_utils.sync_global_devices(name)


def on_all_hosts(condition: bool) -> bool:
    """Hosts must take the same branch wherever it decides what the devices run."""
    if host_count() == 1:
        return condition
    return bool(multihost_utils.process_allgather(np.asarray(condition)).all())


def host_rows(batch_size: int) -> slice:
    """This host's part of a global batch."""
    size = batch_size // host_count()
    return slice(jax.process_index() * size, (jax.process_index() + 1) * size)


def _sharding(*spec: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (AXIS,)), PartitionSpec(*spec))


def shard(rows: Any) -> Any:
    """Splits this host's rows over its devices: `[n, ...]` to `[devices, n / devices, ...]`."""
    count = jax.local_device_count()
    split = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), rows)
    return jax.device_put(split, _sharding(AXIS))


def on_each_device(value: Any) -> Any:
    """A value of this host's, in the form that `shard` gives."""
    return np.full(jax.local_device_count(), value)


def replicate(tree: Any) -> Any:
    return jax.device_put(tree, _sharding())


def mean_over_devices(tree: Any) -> Any:
    return jax.lax.pmean(tree, AXIS)


def pmap_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """Maps `step(carry, frozen, batch)`. The carry has no device axis and is donated."""
    return jax.pmap(step, AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


def round_up_to_devices(size: int) -> int:
    return -(-size // device_count()) * device_count()


class BatchMap:
    """Runs `function(weights, rows)` over all devices, compiled for one batch size.

    Every host passes the same global batch and gets the whole result, as NumPy arrays. A short
    batch is padded, so the last one does not compile again.
    """

    def __init__(self, function: Callable[[Any, Any], Any], batch_size: int) -> None:
        self.batch_size = round_up_to_devices(batch_size)
        self._mapped = jax.pmap(function, AXIS, in_axes=(None, 0))

    def __call__(self, weights: Any, batch: Any) -> Any:
        count = len(jax.tree.leaves(batch)[0])
        rows = np.minimum(np.arange(self.batch_size), count - 1)[host_rows(self.batch_size)]
        result = self._mapped(weights, shard(jax.tree.map(lambda x: x[rows], batch)))
        result = jax.device_get(result)
        if host_count() > 1:
            result = multihost_utils.process_allgather(result, tiled=True)
        return jax.tree.map(lambda x: x.reshape(self.batch_size, *x.shape[2:])[:count], result)

    def over(self, weights: Any, rows: np.ndarray) -> np.ndarray:
        """For any number of rows."""
        starts = range(0, len(rows), self.batch_size)
        return np.concatenate([self(weights, rows[i : i + self.batch_size]) for i in starts])
