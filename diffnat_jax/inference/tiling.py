"""Enlarging a picture of any size: overlapping tiles that cover it, and their seamless blend."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from diffnat_jax.arrays import Size, round_up

Restore = Callable[
    [np.ndarray, np.ndarray], Iterable[np.ndarray]
]  # (small tiles, corners) to large


def origins(size: Size, tile: Size, cell: int) -> np.ndarray:
    """`[n, 2]` corners on multiples of `cell`, for tiles that overlap by a quarter or more."""

    def starts(side: int, extent: int) -> list[int]:
        stride = max(1, 3 * extent // 4 // cell) * cell
        return [*range(0, side - extent, stride), side - extent]

    return np.array(list(itertools.product(*map(starts, size, tile))), np.int32)


def _ramp(extent: int) -> np.ndarray:
    inwards = np.minimum(np.arange(extent), np.arange(extent)[::-1]) + 0.5
    return np.sin(np.pi / 2 * np.minimum(inwards / (extent / 4), 1)) ** 2


def blend(
    tiles: Iterable[np.ndarray], corners: np.ndarray, size: Size, tile: tuple[int, int, int]
) -> np.ndarray:
    """A weighted mean in which each tile fades out towards its border, where it knows least."""
    height, width, channels = tile
    window = np.outer(_ramp(height), _ramp(width))[..., None].astype(np.float32)
    total, weight = np.zeros((*size, channels), np.float32), np.zeros((*size, 1), np.float32)
    for pixels, (top, left) in zip(tiles, corners, strict=True):
        area = np.s_[top : top + height, left : left + width]
        total[area] += window * pixels
        weight[area] += window
    total /= weight
    return np.rint(total, out=total).astype(np.uint8)


def _tiled(
    image: np.ndarray, scale: int, tile: tuple[int, int, int], cell: int, restore: Restore
) -> np.ndarray:
    height, width = (scale * side for side in image.shape[:2])
    size = max(tile[0], round_up(height, cell)), max(tile[1], round_up(width, cell))
    padding = (0, (size[0] - height) // scale), (0, (size[1] - width) // scale), (0, 0)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, padding, "symmetric"), (tile[0] // scale, tile[1] // scale, tile[2])
    )
    corners = origins(size, tile[:2], cell)
    low = windows[corners[:, 0] // scale, corners[:, 1] // scale, 0]
    return blend(restore(low, corners), corners, size, tile)[:height, :width]


def enlarged(
    image: np.ndarray, scale: int, tile: tuple[int, int, int], cell: int, restore: Restore
) -> np.ndarray:
    """With the image's own channels, whether the model's tiles are grey or in colour."""
    if image.shape[2] == tile[2]:
        return _tiled(image, scale, tile, cell, restore)
    if tile[2] == 3:
        coloured = _tiled(image.repeat(3, axis=2), scale, tile, cell, restore)
        return np.rint(coloured.mean(2, keepdims=True)).astype(np.uint8)
    if (image == image[..., :1]).all():
        return _tiled(image[..., :1], scale, tile, cell, restore).repeat(3, axis=2)
    planes = np.split(image, 3, axis=2)
    return np.concatenate([_tiled(x, scale, tile, cell, restore) for x in planes], axis=2)
