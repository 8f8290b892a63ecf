"""The pooled features of the 2015 TensorFlow Inception graph, which define FID and KID.

Unlike torchvision's network, its average pools leave the padding out and its last block max-pools.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from diffnat_jax.arrays import Params
from diffnat_jax.pretrained.convnets import convolve, max_pool, read_normalised_convs
from diffnat_jax.weights.torch_layout import Tensors

SIDE = 299


def read(tensors: Tensors) -> Params:
    return read_normalised_convs(tensors, "conv", "bn", 1e-3)


def features(params: Params, images: Array) -> Array:
    """`[B, 299, 299, 3]` in [-1, 1] to `[B, 2048]`."""

    def layer(name: str, x: Array, stride: int = 1, padding: str | None = None) -> Array:
        return nn.relu(convolve(params[name], x, stride, padding))

    def branch(name: str, x: Array, reduces: bool = False) -> Array:
        """Its layers are `name`, or `name_1`, `name_2`, ..., and may end in a fork, `a` and `b`."""
        found = sorted(key for key in params if key == name or key.startswith(f"{name}_"))
        chain = [key for key in found if key[-1] not in "ab"]
        for key in chain:
            x = layer(key, x, 2, "VALID") if reduces and key == chain[-1] else layer(key, x)
        return jnp.concatenate([layer(key, x) for key in found[len(chain) :]] or [x], axis=-1)

    def mixed(block: str, x: Array, kernels: str) -> Array:
        if block == "7c":
            pooled = max_pool(x, stride=1, padding="SAME")
        else:
            pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
        paths = [branch(f"Mixed_{block}.branch{kernel}", x) for kernel in kernels.split()]
        return jnp.concatenate([*paths, layer(f"Mixed_{block}.branch_pool", pooled)], axis=-1)

    def reduction(block: str, x: Array, kernels: str) -> Array:
        paths = [branch(f"Mixed_{block}.branch{kernel}", x, True) for kernel in kernels.split()]
        return jnp.concatenate([*paths, max_pool(x)], axis=-1)

    x = layer("Conv2d_2a_3x3", layer("Conv2d_1a_3x3", images, 2, "VALID"), 1, "VALID")
    x = max_pool(layer("Conv2d_2b_3x3", x))
    x = max_pool(layer("Conv2d_4a_3x3", layer("Conv2d_3b_1x1", x), 1, "VALID"))
    for block in ("5b", "5c", "5d"):
        x = mixed(block, x, "1x1 5x5 3x3dbl")
    x = reduction("6a", x, "3x3 3x3dbl")
    for block in ("6b", "6c", "6d", "6e"):
        x = mixed(block, x, "1x1 7x7 7x7dbl")
    x = reduction("7a", x, "3x3 7x7x3")
    for block in ("7b", "7c"):
        x = mixed(block, x, "1x1 3x3 3x3dbl")
    return x.mean((1, 2))
