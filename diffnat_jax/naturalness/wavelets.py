"""One level of the Daubechies transforms along an axis, as matrices.

The transform is linear, so jaxwt applied to the identity gives its low- and high-pass matrices,
boundary included. A sub-band of an image X is then A·X·Bᵀ. A long axis is cut into overlapping
tiles that share one matrix, so time grows with the area and memory does not.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jaxwt
import numpy as np

from diffnat_jax.arrays import AnyArray

WAVELETS = 27  # db1 to db27
_HALO = 2 * WAVELETS - 2  # inputs that the longest filter reads before its own pair
_LONGEST_UNTILED = 320
_TILE_OUTPUTS = 96


class AxisOperator(NamedTuple):
    """Every field but `windows` starts with the wavelet. Filter 0 is low-pass, 1 is high-pass."""

    windows: AnyArray  # [tiles, inputs]: the positions that each tile reads
    matrices: AnyArray  # [wavelets, 2, outputs, inputs]
    valid: AnyArray  # [wavelets, tiles, outputs]: 0 past the end of a wavelet's coefficients
    average: AnyArray  # [wavelets, 2, length]: maps a signal to its mean coefficient

    def select(self, wavelets: AnyArray, filters: AnyArray) -> "AxisOperator":
        """These wavelets, each with just one of its filters."""
        matrices, valid, average = (jnp.asarray(x) for x in self[1:])
        return AxisOperator(
            self.windows,
            matrices[wavelets, filters, None],
            valid[wavelets],
            average[wavelets, filters, None],
        )


def _coefficient_counts(length: int) -> np.ndarray:
    return (length + 2 * np.arange(1, WAVELETS + 1) - 1) // 2


@functools.cache
def _matrices(length: int) -> np.ndarray:
    """`[wavelets, 2, outputs, length]`, with zero rows after a short filter's outputs."""

    @jax.jit
    def transform(identity: jax.Array) -> list[list[jax.Array]]:
        names = (f"db{order + 1}" for order in range(WAVELETS))
        return [jaxwt.wavedec(identity, name, mode="symmetric", level=1) for name in names]

    # The caller may be tracing; these are constants of its program.
    with jax.core.eval_context(), jax.default_device(jax.local_devices()[0]):
        responses = jax.device_get(transform(jax.device_put(np.eye(length, dtype=np.float32))))
    matrices = np.zeros((WAVELETS, 2, _coefficient_counts(length)[-1], length), np.float32)
    for matrix, (low, high) in zip(matrices, responses, strict=True):
        matrix[:, : low.shape[1]] = low.T, high.T
    return matrices


@functools.lru_cache(maxsize=32)
def axis_operator(length: int, tiled: bool = False) -> AxisOperator:
    counts = _coefficient_counts(length)
    if length <= _LONGEST_UNTILED and not tiled:
        windows, matrices = np.arange(length)[None], _matrices(length)
    else:
        stride = 2 * _TILE_OUTPUTS
        tiles = math.ceil(counts[-1] / _TILE_OUTPUTS)
        extended = np.pad(np.arange(length), (_HALO, tiles * stride - length), "symmetric")
        windows = np.lib.stride_tricks.sliding_window_view(extended, _HALO + stride)[::stride]
        # These rows touch neither boundary, so they serve every tile.
        matrices = _matrices(_HALO + stride)[:, :, _HALO // 2 :][:, :, :_TILE_OUTPUTS]

    positions = np.arange(len(windows) * matrices.shape[2]).reshape(len(windows), -1)
    valid = (positions < counts[:, None, None]).astype(np.float32)
    average = np.zeros((WAVELETS, 2, length))
    shares = (valid / counts[:, None, None])[:, None] @ matrices
    np.add.at(np.moveaxis(average, 2, 0), windows, np.moveaxis(shares, (2, 3), (0, 1)))
    return AxisOperator(windows, matrices, valid, average.astype(np.float32))
