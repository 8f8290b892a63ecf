"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), for wide layers on a CPU.

A 4×4 block of outputs is Aᵀ·[(G·w·Gᵀ) ⊙ (Bᵀ·x·B)]·A for its 6×6 block of inputs. Summed over the
channels, that is 36 matrix products with a quarter of the arithmetic. cuDNN has its own.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax import parallel

_LEAST_CHANNELS, _LEAST_PIXELS = 96, 256  # below these, the transforms cost more than they save
# With infinity, the points that the polynomials are evaluated at. These round less than ±1 and ±2.
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])


def _evaluation(coefficients: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_A: Any
_G: Any
_B: Any
_A, _G, _B = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (_evaluation(4), _evaluation(3), np.linalg.inv(_evaluation(6)))
)


def suits(x: Array, kernel: Array) -> bool:
    batch, height, width, _ = x.shape
    return (
        parallel.has_cpu_kernels()
        and x.dtype == jnp.float32
        and kernel.shape[:2] == (3, 3)
        and min(kernel.shape[2:]) >= _LEAST_CHANNELS
        and batch * height * width >= _LEAST_PIXELS
        and height % 4 == width % 4 == 0
    )


def _transformed(transform: np.ndarray, x: Array, side: int) -> Array:
    """Of the squares of this side at every fourth pixel, as `[36, blocks, channels]`."""
    for axis in (-2, -3):
        span = x.shape[axis] - side + 1
        x = jnp.stack([jax.lax.slice_in_dim(x, i, i + span, 4, axis % x.ndim) for i in range(side)])
    return (transform @ x.reshape(side**2, -1)).reshape(36, -1, x.shape[-1])


def _input_blocks(x: Array) -> Array:
    return _transformed(_B.T, jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), 6)


def _kernel_blocks(transform: np.ndarray, kernel: Array) -> Array:
    return (transform @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def _image(products: Array, shape: tuple[int, ...]) -> Array:
    batch, height, width, _ = shape
    outputs = (_A.T @ products.reshape(36, -1)).reshape(4, 4, batch, height // 4, width // 4, -1)
    return outputs.transpose(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)


@jax.custom_vjp
@jax.jit  # traced once for each shape, not once for each layer
def convolve(x: Array, kernel: Array) -> Array:
    """With stride 1 and zero padding that keeps the size."""
    return _image(_input_blocks(x) @ _kernel_blocks(_G, kernel), x.shape)


@jax.jit
def _backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Both gradients from the cotangent's blocks, since ⟨g, x ∗ w⟩ = ⟨x, g ∗ mirrored w⟩."""
    x, kernel = inputs
    blocks = _input_blocks(cotangent)
    products = jnp.einsum("pnc,pnk->pck", _transformed(_A, x, 4), blocks)
    mirrored = (_G.T[::-1] @ products.reshape(36, -1)).reshape(kernel.shape)
    backward = jnp.einsum("pnk,pck->pnc", blocks, _kernel_blocks(_G[:, ::-1], kernel))
    return _image(backward, x.shape), mirrored


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _backward)
