"""MUSIQ (Ke et al. 2021): a transformer over 32² patches of an image at three scales."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.arrays import Params, separable
from diffnat_jax.networks.convolution import convolve
from diffnat_jax.networks.normalisation import GroupNorm
from diffnat_jax.pretrained import resize, transformer
from diffnat_jax.pretrained.convnets import max_pool
from diffnat_jax.weights.torch_layout import Tensors

MOST_PIXELS = 4096 * 2048  # attention over the native patches is quadratic in this
_PATCH, _GRID, _WIDTH, _DEPTH = 32, 10, 384, 14
_LONGER_SIDES = (224, 384)
_EPSILON = 1e-6


def read(tensors: Tensors) -> Params:
    """From the makers' Flax checkpoint."""

    def get(name: str) -> np.ndarray:
        return tensors[f"opt/target/{name}"]

    def norm(name: str) -> tuple[np.ndarray, np.ndarray]:
        return get(f"{name}/scale").ravel(), get(f"{name}/bias").ravel()

    def dense(*names: str) -> tuple[np.ndarray, np.ndarray]:
        biases = [get(f"{name}/bias").ravel() for name in names]
        kernels = [get(f"{name}/kernel").reshape(-1, len(biases[0])) for name in names]
        return np.concatenate(kernels, axis=-1), np.concatenate(biases)

    def unit(prefix: str, suffix: str) -> dict[str, Any]:
        kernel = get(f"{prefix}conv{suffix}/kernel")
        standardised = (kernel - kernel.mean((0, 1, 2))) / (kernel.std((0, 1, 2)) + 1e-5)
        scale, bias = norm(f"{prefix}gn{suffix}")
        return {"kernel": standardised, "norm": {"scale": scale, "bias": bias}}

    def block(base: str) -> dict[str, Any]:
        attention = f"{base}/MultiHeadDotProductAttention_1"
        return {
            "norm1": norm(f"{base}/LayerNorm_0"),
            "qkv": dense(*(f"{attention}/{part}" for part in ("query", "key", "value"))),
            "out": dense(f"{attention}/out"),
            "norm2": norm(f"{base}/LayerNorm_2"),
            "fc1": dense(f"{base}/MlpBlock_3/Dense_0"),
            "fc2": dense(f"{base}/MlpBlock_3/Dense_1"),
        }

    blocks = [block(f"Transformer/encoderblock_{index}") for index in range(_DEPTH)]
    return {
        "root": unit("", "_root"),
        **{suffix: unit("block1/unit1/", suffix) for suffix in ("1", "2", "3", "_proj")},
        "embedding": dense("embedding"),
        "positions": get("Transformer/posembed_input/pos_embedding")[0],
        "scales": get("Transformer/scaleembed_input/scale_embedding")[0],
        "class": get("Transformer/cls"),
        "blocks": transformer.stack(blocks),
        "norm": norm("Transformer/encoder_norm"),
        "head": dense("head"),
    }


def _embed(params: Params, patches: Array) -> Array:
    """`[N, 32, 32, 3]` through a five-layer ResNet."""

    def unit(name: str, x: Array, stride: int = 1, epsilon: float = 1e-4) -> Any:
        x = convolve(x, params[name]["kernel"], stride, "SAME")
        return GroupNorm(32, epsilon).apply({"params": params[name]["norm"]}, x)

    x = max_pool(jax.nn.relu(unit("root", patches, 2, _EPSILON)), padding="SAME")
    h = jax.nn.relu(unit("2", jax.nn.relu(unit("1", x))))
    x = jax.nn.relu(unit("_proj", x) + unit("3", h))
    return transformer.linear(params["embedding"], x.reshape(len(x), -1))


def _tokens(params: Params, images: Array, scale: int) -> Array:
    excess = [-side % _PATCH for side in images.shape[1:3]]
    padded = jnp.pad(images, [(0, 0), *((n // 2, n - n // 2) for n in excess), (0, 0)])
    patches = transformer.patches(padded, _PATCH)
    tokens = _embed(params, patches.reshape(-1, _PATCH, _PATCH, 3)).reshape(len(images), -1, _WIDTH)
    rows, columns = (np.arange(n // _PATCH) * _GRID // (n // _PATCH) for n in padded.shape[1:3])
    cells = (rows[:, None] * _GRID + columns).ravel()
    return tokens + params["positions"][cells] + params["scales"][scale]


def score(params: Params, images: Array) -> Array:
    """Images in [-1, 1] to opinion scores, `[B]`, from about 0 to 100."""
    sides = images.shape[1:3]
    versions = []
    for longer in _LONGER_SIDES:
        ratio = np.float32(longer) / np.float32(max(sides))
        matrices = (
            resize.tensorflow_gaussian(n, max(1, round(np.float32(n) * ratio))) for n in sides
        )
        versions.append(separable(images, *matrices))
    tokens = [_tokens(params, version, scale) for scale, version in enumerate([*versions, images])]
    x = transformer.with_class_token(params["class"], jnp.concatenate(tokens, axis=1))
    x = transformer.encode(params["blocks"], x, jax.nn.gelu, _EPSILON)
    return transformer.linear(
        params["head"], transformer.layer_norm(params["norm"], x[:, 0], _EPSILON)
    )[:, 0]
