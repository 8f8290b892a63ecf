"""Convolutions of NHWC images with HWIO kernels, each in the form that its device does best."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from diffnat_jax import parallel
from diffnat_jax.arrays import shaped
from diffnat_jax.networks import winograd

_SAME = [(1, 1)] * 2


def pointwise(x: Array, matrix: Array) -> Array:
    """In two dimensions, where a CPU is up to twice as fast with the matrix's gradient."""
    return (x.reshape(-1, x.shape[-1]) @ matrix.astype(x.dtype)).reshape(*x.shape[:-1], -1)


def convolve(x: Array, kernel: Array, stride: int, padding: Any) -> Array:
    kernel = kernel.astype(x.dtype)
    if kernel.shape[:2] == (1, 1) and stride == 1:
        return pointwise(x, kernel[0, 0])
    if stride == 1 and padding == _SAME and winograd.suits(x, kernel):
        return winograd.convolve(x, kernel)
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def doubled(x: Array) -> Array:
    return x.repeat(2, axis=1).repeat(2, axis=2)


def _halve(large: Array, taps: Array) -> Array:
    return convolve(large, taps, 2, _SAME)


@jax.custom_vjp
def _spread(x: Array, taps: Array) -> Array:
    """The transpose of `_halve`. As JAX derives it, the taps' gradient is no routine of cuDNN."""
    batch, height, width, _ = x.shape
    large = shaped(batch, 2 * height, 2 * width, taps.shape[2], dtype=x.dtype)
    return jax.linear_transpose(lambda y: _halve(y, taps), large)(x)[0]


def _spread_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, taps = inputs
    halved, pull = jax.vjp(functools.partial(_halve, cotangent), taps)
    return halved, pull(x)[0]


_spread.defvjp(lambda *inputs: (_spread(*inputs), inputs), _spread_backward)


def convolve_doubled(x: Array, kernel: Array) -> Array:
    """Nearest-neighbour doubling and a 3×3 convolution.

    Neighbouring taps see the same pixel. With those summed, it is a transposed 4×4 convolution, of
    4/9 the arithmetic. A CPU is slow at that, and gains more from Winograd's transform.
    """
    if parallel.has_cpu_kernels():
        return convolve(doubled(x), kernel, 1, _SAME)
    padded = jnp.pad(kernel[::-1, ::-1].mT, [*_SAME, (0, 0), (0, 0)])
    rows = padded[:-1] + padded[1:]
    return _spread(x, (rows[:, :-1] + rows[:, 1:]).astype(x.dtype))
