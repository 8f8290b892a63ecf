"""Excess kurtosis of wavelet sub-bands, and its spread (DiffNat, equation 6)."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from diffnat_jax import parallel
from diffnat_jax.arrays import AnyArray
from diffnat_jax.errors import require
from diffnat_jax.naturalness.wavelets import WAVELETS, AxisOperator, axis_operator

# (filter down the rows, filter along the columns) for PyWavelets' cH, cV, cD and cA.
_BANDS = ((1, 0), (0, 1), (1, 1), (0, 0))
# Relative to the image's variance: above float32's rounding noise, far below a photo's bands.
_VARIANCE_FLOOR = 1e-12

_einsum = functools.partial(jnp.einsum, precision="highest")


def _standardised(images: ArrayLike) -> Array:
    """`[B, H, C, W]` of zero mean and unit variance, which kurtosis does not see."""
    x = jnp.asarray(images, jnp.float32)
    require(
        x.ndim == 4 and x.shape[-1] <= 4 and 0 not in x.shape[1:],
        f"Images must be [batch, height, width, channels] with up to 4 channels, not {x.shape}.",
    )
    x = x.swapaxes(2, 3)
    x -= jax.lax.stop_gradient(x.mean((1, 2, 3), keepdims=True))
    variance = jax.lax.stop_gradient(jnp.mean(x**2, (1, 2, 3), keepdims=True))
    return x * jax.lax.rsqrt(variance + _VARIANCE_FLOOR)


Bands = Sequence[tuple[int, int]]


def _power_sums(
    patch: Array, matrices: Sequence[Array], valid: Sequence[Array], means: Array, bands: Bands
) -> Array:
    """`[2, wavelets, bands]`: one tile's sums of squares and of fourth powers."""
    # Apart, or XLA makes one product of the two and then copies each out of it.
    patches = jax.lax.optimization_barrier([patch] * len(means))
    halves = [_einsum("kyh,hcw->kycw", matrices[0][:, i], x) for i, x in enumerate(patches)]
    counted = valid[0][:, :, None, None] * valid[1][:, None, None, :]
    sums = []
    for i, j in bands:
        band = _einsum("kycw,kxw->kycx", halves[i], matrices[1][:, j])
        squares = ((band - means[i, j][:, None, None, None]) * counted) ** 2
        sums.append(jnp.stack([squares.sum((1, 2, 3)), (squares**2).sum((1, 2, 3))]))
    return jnp.stack(sums, axis=-1)


def _from_sums(
    sums: AnyArray, rows: AxisOperator, columns: AxisOperator, channels: int
) -> AnyArray:
    count = rows.valid.sum((1, 2)) * columns.valid.sum((1, 2)) * channels
    second, fourth = sums / count[:, None]
    variance = second + _VARIANCE_FLOOR
    # Dividing by the squared variance would underflow in a flat image's gradient.
    return fourth / variance / variance - 3


def _image_kurtosis(image: Array, rows: AxisOperator, columns: AxisOperator, bands: Bands) -> Array:
    """`[wavelets, bands]` for one standardised image, with its channels pooled."""
    rows, columns = jax.tree.map(jnp.asarray, (rows, columns))
    # A band's mean is linear in the image, so one pass gives centred moments.
    means = _einsum("kih,hw,kjw->ijk", rows.average, image.mean(1), columns.average)

    def power_sums(patch: Array, *valid: Array) -> Array:
        return _power_sums(patch, (rows.matrices, columns.matrices), valid, means, bands)

    @jax.checkpoint
    def tile_sums(tile: Array) -> Array:
        row, column = tile
        patch = image[rows.windows[row]][:, :, columns.windows[column]]
        return power_sums(patch, rows.valid[:, row], columns.valid[:, column])

    tiles = np.array(list(np.ndindex(len(rows.windows), len(columns.windows))))
    if len(tiles) == 1:
        sums = power_sums(image, rows.valid[:, 0], columns.valid[:, 0])
    else:
        sums = jax.lax.map(tile_sums, tiles).sum(0)

    return _from_sums(sums, rows, columns, image.shape[1])


_tile_sums = jax.jit(_power_sums, static_argnames="bands")


def kurtosis_of_any_size(image: np.ndarray) -> np.ndarray:
    """`subband_kurtosis` of one image, tile by tile from the host, so that no size compiles."""
    x = image.swapaxes(1, 2).astype(np.float32)
    x -= x.mean(dtype=np.float64)
    x /= np.sqrt(np.mean(x**2, dtype=np.float64) + _VARIANCE_FLOOR)
    rows, columns = (axis_operator(side, tiled=True) for side in image.shape[:2])
    means = np.einsum("kih,hw,kjw->ijk", rows.average, x.mean(1), columns.average, optimize=True)
    matrices, means = jax.device_put(((rows.matrices, columns.matrices), means))

    def sums(row: int, column: int) -> np.ndarray:
        patch, *valid = jax.device_put(
            (
                x[rows.windows[row]][:, :, columns.windows[column]],
                rows.valid[:, row],
                columns.valid[:, column],
            )
        )
        return jax.device_get(_tile_sums(patch, matrices, valid, means, _BANDS[:3]))

    tiles = np.ndindex(len(rows.windows), len(columns.windows))
    total = np.sum([sums(*tile) for tile in tiles], axis=0, dtype=np.float64)
    return _from_sums(total, rows, columns, x.shape[1]).astype(np.float32)


def _operators(x: Array) -> tuple[AxisOperator, AxisOperator]:
    return axis_operator(x.shape[1]), axis_operator(x.shape[3])


def _fitting(x: Array, wavelets: int) -> int:
    """How many times one image's bands of this many wavelets fit into a chunk."""
    rows, columns = (operator.matrices.shape[2] for operator in _operators(x))
    # Coefficients of one band in flight. A CPU wants them in its cache, an accelerator wants many.
    budget = parallel.cpu_or_accelerator(2**19, 2**26)
    return max(1, budget // (wavelets * rows * columns * x.shape[2]))


def _in_chunks(function: Callable[..., Array], most: int, *arguments: object) -> Array:
    """Joins what `function` gives for up to `most` rows at a time of the arguments."""
    count = len(jax.tree.leaves(arguments)[0])
    if count <= most:
        return function(*arguments)
    # A divisor, because a remainder would be compiled a second time.
    size = max(n for n in range(1, most + 1) if count % n == 0)
    chunks = jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), arguments)
    results = jax.lax.map(jax.checkpoint(lambda chunk: function(*chunk)), chunks)
    return results.reshape(count, *results.shape[2:])


def _all_bands(x: Array, approximation: bool) -> Array:
    rows, columns = _operators(x)

    def one_image(image: Array) -> Array:
        def some_wavelets(down: Sequence[Array], across: Sequence[Array]) -> Array:
            operators = AxisOperator(rows.windows, *down), AxisOperator(columns.windows, *across)
            return _image_kurtosis(image, *operators, _BANDS if approximation else _BANDS[:3])

        return _in_chunks(some_wavelets, _fitting(x, 1), rows[1:], columns[1:])

    return _in_chunks(jax.vmap(one_image), _fitting(x, WAVELETS), x)


@functools.partial(jax.jit, static_argnames="approximation")
def subband_kurtosis(images: ArrayLike, approximation: bool = False) -> Array:
    """Excess kurtosis `[batch, 27, 3]`: db1 to db27 by PyWavelets' cH, cV and cD.

    `images` is `[batch, height, width, channels]`, of any dtype and range. `approximation` adds
    cA as a fourth band. A band without variance gives -3.
    """
    return _all_bands(_standardised(images), approximation)


@functools.partial(jax.jit, static_argnames="approximation")
def kurtosis_spread(images: ArrayLike, approximation: bool = False) -> Array:
    """The largest minus the smallest sub-band kurtosis, `[batch]`. Differentiable.

    The gradient touches two bands only, so they are found without it and then recomputed.
    """
    x = _standardised(images)
    found = _all_bands(jax.lax.stop_gradient(x), approximation)
    bands = found.shape[-1]
    flat = found.reshape(len(x), WAVELETS * bands)
    extremes = jnp.stack([flat.argmax(1), flat.argmin(1)], axis=1)

    def spread(image: Array, extreme: Array) -> Array:
        (rows, columns), filters = _operators(x), jnp.array(_BANDS)[extreme % bands]
        rows = rows.select(extreme // bands, filters[:, 0])
        columns = columns.select(extreme // bands, filters[:, 1])
        largest, smallest = _image_kurtosis(image, rows, columns, [(0, 0)])[:, 0]
        return largest - smallest

    return _in_chunks(jax.vmap(spread), _fitting(x, 2), x, extremes)
