"""The kurtosis spread in PyTorch, by ptwt."""

from typing import Any

import ptwt
import torch

from benchmarks.peer.setup import DEVICE, Setup, Work


def _kurtosis(images: Any, order: int) -> Any:
    """`[batch, 3]` for the detail bands of one Daubechies wavelet."""
    _, *details = ptwt.wavedec2(images, f"db{order}", mode="symmetric", level=1)
    bands = torch.stack(details[0], 1)
    centred = bands.flatten(2) - bands.flatten(2).mean(2, keepdim=True)
    return (centred**4).mean(2) / (centred**2).mean(2) ** 2


def spread(images: Any) -> Any:
    """`[batch]` for NCHW. As in ours, only the extreme bands are computed with gradients."""
    with torch.no_grad():
        found = torch.cat([_kurtosis(images, order) for order in range(1, 28)], 1)
    extremes = torch.stack([found.argmax(1), found.argmin(1)], 1).tolist()
    pairs = [
        [_kurtosis(image[None], band // 3 + 1)[0, band % 3] for band in bands]
        for image, bands in zip(images, extremes, strict=True)
    ]
    return torch.stack([largest - smallest for largest, smallest in pairs])


def both_ways(_: Setup, batch: int, side: int) -> Work:
    images = torch.distributions.Laplace(0, 1).sample((batch, 3, side, side)).to(DEVICE)
    images.requires_grad_()
    return lambda: spread(images).mean().backward()
