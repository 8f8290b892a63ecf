"""CLIP's two towers, from transformers' CLIPModel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.arrays import Params
from diffnat_jax.networks.layers import exact_gelu
from diffnat_jax.pretrained import transformer
from diffnat_jax.weights import torch_layout
from diffnat_jax.weights.torch_layout import Tensors

_EPSILON = 1e-5
_BLOCK = {
    "norm1": "layer_norm1",
    "qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "out": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
}


def _quick_gelu(x: Array) -> Array:
    return x * jax.nn.sigmoid(1.702 * x)


ACTIVATIONS = {"quick_gelu": _quick_gelu, "gelu": exact_gelu}


class TextDesign(NamedTuple):
    heads: int | None = None  # None is heads of the usual width
    activation: str = "quick_gelu"
    epsilon: float = _EPSILON


def read_vision(tensors: Tensors) -> Params:
    return {
        "patch": tensors["vision_model.embeddings.patch_embedding.weight"],
        "class": tensors["vision_model.embeddings.class_embedding"],
        "positions": tensors["vision_model.embeddings.position_embedding.weight"],
        "first_norm": transformer.affine(tensors, "vision_model.pre_layrnorm"),  # sic
        "blocks": transformer.read_blocks(tensors, "vision_model.encoder.layers.", _BLOCK),
        "norm": transformer.affine(tensors, "vision_model.post_layernorm"),
        "projection": tensors["visual_projection.weight"].T,
    }


def read_text(tensors: Tensors) -> Params:
    """Also from a CLIPTextModel, whose names have had no prefix since transformers 5."""
    tensors = torch_layout.renamed(tensors, {"text_model.": ""})
    return {
        "tokens": tensors["embeddings.token_embedding.weight"],
        "positions": tensors["embeddings.position_embedding.weight"],
        "blocks": transformer.read_blocks(tensors, "encoder.layers.", _BLOCK),
        "norm": transformer.affine(tensors, "final_layer_norm"),
    }


def image_features(params: Params, normalised: Array) -> Array:
    tokens = transformer.embed_patches(params["patch"], normalised)
    tokens = transformer.with_class_token(params["class"], tokens) + params["positions"]
    tokens = transformer.layer_norm(params["first_norm"], tokens, _EPSILON)
    tokens = transformer.encode(params["blocks"], tokens, _quick_gelu, _EPSILON)
    return transformer.layer_norm(params["norm"], tokens[:, 0], _EPSILON) @ params["projection"]


def text_states(params: Params, embedded: Array, design: TextDesign) -> Array:
    """The last hidden states of `[B, tokens, width]`."""
    count, activation = embedded.shape[1], ACTIVATIONS[design.activation]
    tokens, causal = embedded + params["positions"][:count], np.tri(count, dtype=bool)[None, None]
    tokens = transformer.encode(
        params["blocks"], tokens, activation, design.epsilon, causal, design.heads
    )
    return transformer.layer_norm(params["norm"], tokens, design.epsilon)


def text_features(params: Params, projection: Array, ids: Array, ends: Array) -> Array:
    """`ids` is `[B, tokens]`, and `ends` has the place of each row's end-of-text token."""
    states = text_states(params, jnp.take(params["tokens"], ids, axis=0), TextDesign())
    return states[np.arange(len(ids)), ends] @ projection.T
