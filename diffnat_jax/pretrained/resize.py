"""Other libraries' resizing rules as `[out, in]` matrices: metrics are defined by them."""

from collections.abc import Callable

import numpy as np


def _centres(size: int, new_size: int) -> np.ndarray:
    return (np.arange(new_size) + 0.5) * size / new_size - 0.5


def _clamped(
    size: int, new_size: int, kernel: Callable[..., np.ndarray], radius: int
) -> np.ndarray:
    """PyTorch's `interpolate` without antialiasing: taps past the border repeat its pixel."""
    centres = _centres(size, new_size)[:, None]
    taps = np.floor(centres).astype(int) + np.arange(1 - radius, radius + 1)
    matrix = np.zeros((new_size, size), np.float32)
    rows = np.arange(new_size)[:, None]
    np.add.at(matrix, (rows, taps.clip(0, size - 1)), kernel(np.abs(taps - centres)))
    return matrix


def torch_bilinear(size: int, new_size: int) -> np.ndarray:
    return _clamped(size, new_size, lambda x: 1 - x, radius=1)


def torch_bicubic(size: int, new_size: int) -> np.ndarray:
    def keys(x: np.ndarray, a: float = -0.75) -> np.ndarray:
        return np.where(x <= 1, ((a + 2) * x - a - 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2)

    return _clamped(size, new_size, keys, radius=2)


def tensorflow_gaussian(size: int, new_size: int) -> np.ndarray:
    """σ = 0.5 within 1.5 pixels, without antialiasing, renormalised at the border."""
    # In float32 like TensorFlow, because rounding decides the taps at exactly 1.5.
    step = 1 / (np.float32(new_size) / np.float32(size))
    centres = (np.arange(new_size, dtype=np.float32) + 0.5) * step
    distance = np.abs(np.arange(size, dtype=np.float32) + 0.5 - centres[:, None])
    weights = np.exp(-2 * distance**2) * (distance < 1.5)
    return weights / weights.sum(1, keepdims=True)
