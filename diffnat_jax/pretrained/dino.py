"""DINO and DINOv2: the class token of a vision transformer, at 224²."""

import math

import numpy as np
from jax import Array

from diffnat_jax.arrays import Params, separable
from diffnat_jax.networks.layers import exact_gelu
from diffnat_jax.pretrained import resize, transformer
from diffnat_jax.weights.torch_layout import Tensors

SIDE = 224
_EPSILON = 1e-6
_BLOCK = {"norm1": "norm1", "norm2": "norm2", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}


def read_v1(tensors: Tensors) -> Params:
    """From the checkpoint of facebookresearch/dino."""
    names = _BLOCK | {"qkv": "attn.qkv", "out": "attn.proj"}
    return {
        "patch": (tensors["patch_embed.proj.weight"], tensors["patch_embed.proj.bias"]),
        "class": tensors["cls_token"],
        "positions": tensors["pos_embed"][0],
        "blocks": transformer.read_blocks(tensors, "blocks.", names),
        "norm": transformer.affine(tensors, "norm"),
    }


def read_v2(tensors: Tensors) -> Params:
    """From transformers' Dinov2Model, with its positions resampled as that class does it."""
    names = _BLOCK | {
        "qkv": " ".join(f"attention.attention.{part}" for part in ("query", "key", "value")),
        "out": "attention.output.dense",
        "scale1": "layer_scale1.lambda1",
        "scale2": "layer_scale2.lambda1",
    }
    kernel = tensors["embeddings.patch_embeddings.projection.weight"]
    first, grid = np.split(tensors["embeddings.position_embeddings"][0], [1])
    side, width = math.isqrt(len(grid)), grid.shape[-1]
    matrix = resize.torch_bicubic(side, SIDE // kernel.shape[-1])
    grid = separable(grid.reshape(side, side, -1), matrix, matrix)
    return {
        "patch": (kernel, tensors["embeddings.patch_embeddings.projection.bias"]),
        "class": tensors["embeddings.cls_token"],
        "positions": np.concatenate([first, grid.reshape(-1, width)]),
        "blocks": transformer.read_blocks(tensors, "encoder.layer.", names),
        "norm": transformer.affine(tensors, "layernorm"),
    }


def features(params: Params, normalised: Array) -> Array:
    tokens = transformer.embed_patches(params["patch"][0], normalised) + params["patch"][1]
    tokens = transformer.with_class_token(params["class"], tokens) + params["positions"]
    tokens = transformer.encode(params["blocks"], tokens, exact_gelu, _EPSILON)
    return transformer.layer_norm(params["norm"], tokens[:, 0], _EPSILON)
