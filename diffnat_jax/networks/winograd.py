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
    """Never by the batch size, so that an example rounds alike in any batch."""
    _, height, width, _ = x.shape
    return (
        parallel.has_winograd()
        and x.dtype == jnp.float32
        and kernel.shape[:2] == (3, 3)
        and min(kernel.shape[2:]) >= _LEAST_CHANNELS
        and height * width >= _LEAST_PIXELS
        and height % 4 == width % 4 == 0
    )


def _input_blocks(x: Array) -> Array:
    """Bᵀ·x·B, as `[36, blocks, channels]`."""
    _, height, width, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = [
        jax.lax.slice(
            padded, (0, i, j, 0), (len(x), height - 3 + i, width - 3 + j, channels), (1, 4, 4, 1)
        )
        for i, j in np.ndindex(6, 6)
    ]
    return (_B.T @ jnp.stack(taps).reshape(36, -1)).reshape(36, -1, channels)


def _apply(blocks: Array, kernel: Array, shape: tuple[int, ...]) -> Array:
    batch, height, width, _ = shape
    products = blocks @ (_G @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])
    outputs = (_A.T @ products.reshape(36, -1)).reshape(4, 4, batch, height // 4, width // 4, -1)
    return outputs.transpose(2, 3, 0, 4, 1, 5).reshape(batch, height, width, -1)


@jax.custom_vjp
@jax.jit  # traced once for each shape, not once for each layer
def convolve(x: Array, kernel: Array) -> Array:
    """With stride 1 and zero padding that keeps the size."""
    return _apply(_input_blocks(x), kernel, x.shape)


@jax.jit
def _backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Both gradients from the cotangent's blocks, since ⟨g, x ∗ w⟩ = ⟨x, g ∗ mirrored w⟩."""
    x, kernel = inputs
    batch, height, width, channels = x.shape
    blocks = _input_blocks(cotangent)
    cells = x.reshape(batch, height // 4, 4, width // 4, 4, channels).transpose(2, 4, 0, 1, 3, 5)
    products = jnp.einsum(
        "pnc,pnk->pck", (_A @ cells.reshape(16, -1)).reshape(36, -1, channels), blocks
    )
    mirrored = (_G.T[::-1] @ products.reshape(36, -1)).reshape(kernel.shape)
    return _apply(blocks, kernel[::-1, ::-1].swapaxes(2, 3), x.shape), mirrored


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _backward)
