"""Overlapping tiles that cover a picture of any size, and their seamless blend."""

import itertools
from collections.abc import Iterable

import numpy as np


def origins(size: tuple[int, ...], tile: int, cell: int) -> np.ndarray:
    """`[n, 2]` corners on multiples of `cell`, for tiles that overlap by a quarter or more."""
    stride = max(1, 3 * tile // 4 // cell) * cell
    starts = ([*range(0, side - tile, stride), side - tile] for side in size)
    return np.array(list(itertools.product(*starts)), np.int32)


def blend(
    tiles: Iterable[np.ndarray], corners: np.ndarray, size: tuple[int, ...], tile: int
) -> np.ndarray:
    """A weighted mean in which each tile fades out towards its border, where it knows least."""
    inwards = np.minimum(np.arange(tile), np.arange(tile)[::-1]) + 0.5
    ramp = np.sin(np.pi / 2 * np.minimum(inwards / (tile / 4), 1)) ** 2
    window = np.outer(ramp, ramp)[..., None].astype(np.float32)
    total, weight = np.zeros((*size, 3), np.float32), np.zeros((*size, 1), np.float32)
    for pixels, (top, left) in zip(tiles, corners, strict=True):
        area = np.s_[top : top + tile, left : left + tile]
        total[area] += window * pixels
        weight[area] += window
    total /= weight
    return np.rint(total, out=total).astype(np.uint8)
