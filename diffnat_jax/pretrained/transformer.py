"""One pre-norm transformer, for frozen networks. Each of them brings only its own stem."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.arrays import AnyArray, Layer, Params
from diffnat_jax.networks.attention import attend
from diffnat_jax.weights.torch_layout import Tensors

HEAD_WIDTH = 64


def affine(tensors: Tensors, name: str) -> Layer:
    """The (weight, bias) of a PyTorch linear or normalisation layer."""
    return tensors[f"{name}.weight"].T, tensors[f"{name}.bias"]


def read_blocks(tensors: Tensors, prefix: str, names: Mapping[str, str]) -> Params:
    """Stacks the numbered PyTorch blocks under `prefix`, for one scan to run.

    `names` maps norm1, norm2, out, fc1, fc2 and qkv (its parts separated by spaces) to their names
    in a block. LayerScale, under scale1 and scale2, is folded into the layer before it.
    """

    def block(base: str) -> dict[str, Any]:
        layers = {}
        for role in ("norm1", "qkv", "out", "norm2", "fc1", "fc2"):
            parts = [affine(tensors, base + name) for name in names[role].split()]
            layers[role] = tuple(np.concatenate(x, axis=-1) for x in zip(*parts, strict=True))
        for role, scale in (("out", "scale1"), ("fc2", "scale2")):
            if scale in names:
                layers[role] = tuple(x * tensors[base + names[scale]] for x in layers[role])
        return layers

    bases = (f"{prefix}{index}." for index in itertools.count())
    present = itertools.takewhile(lambda base: f"{base}{names['fc1']}.weight" in tensors, bases)
    return stack([block(base) for base in present])


def stack(blocks: list[dict[str, Any]]) -> Params:
    return jax.tree.map(lambda *layers: np.stack(layers), *blocks)


def linear(layer: Layer, x: Array) -> Array:
    return x @ layer[0] + layer[1]


def layer_norm(layer: Layer, x: Array, epsilon: float) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return (
        centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + epsilon) * layer[0]
        + layer[1]
    )


def encode(
    blocks: Params,
    x: Array,
    activation: Callable[[Array], Array],
    epsilon: float,
    mask: AnyArray = None,
    heads: int | None = None,
) -> Array:
    """`[B, tokens, width]` through all blocks. `mask` broadcasts to `[B, 1, queries, keys]`."""

    def block(x: Array, p: Params) -> tuple[Array, None]:
        query, key, value = jnp.split(linear(p["qkv"], layer_norm(p["norm1"], x, epsilon)), 3, -1)
        x += linear(p["out"], attend(query, key, value, heads or x.shape[-1] // HEAD_WIDTH, mask))
        hidden = activation(linear(p["fc1"], layer_norm(p["norm2"], x, epsilon)))
        return x + linear(p["fc2"], hidden), None

    return jax.lax.scan(block, x, blocks)[0]


def with_class_token(token: AnyArray, tokens: Array) -> Array:
    first = jnp.broadcast_to(token.reshape(-1), (len(tokens), 1, tokens.shape[-1]))
    return jnp.concatenate([first, tokens], axis=1)


def patches(images: AnyArray, side: int) -> AnyArray:
    """`[B, H, W, C]` to `[B, patches, side, side, C]`, row by row."""
    batch, height, width, channels = images.shape
    cells = images.reshape(batch, height // side, side, width // side, side, channels)
    return cells.swapaxes(2, 3).reshape(batch, -1, side, side, channels)


def embed_patches(kernel: AnyArray, images: Array) -> Array:
    """`kernel` is a PyTorch convolution's, whose stride is its size."""
    return jnp.einsum("bphwc,ochw->bpo", patches(images, kernel.shape[-1]), kernel)
