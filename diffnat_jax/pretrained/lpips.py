"""LPIPS v0.1 (Zhang et al. 2018), on AlexNet for scoring or VGG16 for training."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.arrays import Params, Shapes, shaped
from diffnat_jax.pretrained.convnets import convolve, max_pool, read_conv
from diffnat_jax.weights import published

# The convolutions of each compared stage, as indices into torchvision's `features`.
STAGES = {
    "alex": ((0,), (3,), (6,), (8,), (10,)),
    "vgg": ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)),
}
_WIDTHS_AND_KERNELS = {
    "alex": ((64, 11), (192, 5), (384, 3), (256, 3), (256, 3)),
    "vgg": ((64, 3), (128, 3), (256, 3), (512, 3), (512, 3)),
}
LEAST_SIDE = {"alex": 31, "vgg": 16}
_SHIFT = np.array([-0.030, -0.088, -0.188], np.float32)
_SCALE = np.array([0.458, 0.448, 0.450], np.float32)


def load(network: str) -> tuple[Params, str]:
    """The parameters, and the digest of the backbone's file."""
    backbone, digest = published.FILES[network].tensors()
    heads, _ = published.FILES[f"lpips_{network}"].tensors()
    stages = [
        {
            "convs": [read_conv(backbone, f"features.{index}") for index in indices],
            "head": heads[f"lin{stage}.model.1.weight"].ravel(),
        }
        for stage, indices in enumerate(STAGES[network])
    ]
    return {"stages": stages}, digest


def shapes(network: str) -> Shapes:
    stages, inputs = [], 3
    for indices, (width, side) in zip(STAGES[network], _WIDTHS_AND_KERNELS[network], strict=True):
        convs = []
        for _ in indices:
            convs.append((shaped(side, side, inputs, width), shaped(width)))
            inputs = width
        stages.append({"convs": convs, "head": shaped(width)})
    return {"stages": stages}


def _unit_features(network: str, stages: list[Params], images: Array) -> list[Array]:
    x, found = (images - _SHIFT) / _SCALE, []
    for index, stage in enumerate(stages):
        if network == "alex" and index in (1, 2):
            x = max_pool(x)
        elif network == "vgg" and index:
            x = max_pool(x, size=2)
        for layer in stage["convs"]:
            wide = network == "alex" and index == 0
            x = jax.nn.relu(convolve(layer, x, 4, [(2, 2)] * 2) if wide else convolve(layer, x))
        # Inside the root, so that the gradient is finite where every channel is zero.
        found.append(x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-20))
    return found


def distance(network: str, params: Params, first: Array, second: Array) -> Array:
    """`[B]`, for two batches, grey or in colour, in [-1, 1]."""
    stages = params["stages"]
    pairs = zip(stages, *(_unit_features(network, stages, x) for x in (first, second)), strict=True)
    return jnp.stack([((a - b) ** 2 @ stage["head"]).mean((1, 2)) for stage, a, b in pairs]).sum(0)
