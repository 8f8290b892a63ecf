"""CLIP's two towers, from transformers' CLIPModel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.models import transformer
from diffnat_jax.models.weights import Tensors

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


def read_vision(tensors: Tensors) -> Any:
    return {
        "patch": tensors["vision_model.embeddings.patch_embedding.weight"],
        "class": tensors["vision_model.embeddings.class_embedding"],
        "positions": tensors["vision_model.embeddings.position_embedding.weight"],
        "first_norm": transformer.affine(tensors, "vision_model.pre_layrnorm"),  # sic
        "blocks": transformer.read_blocks(tensors, "vision_model.encoder.layers.", _BLOCK),
        "norm": transformer.affine(tensors, "vision_model.post_layernorm"),
        "projection": tensors["visual_projection.weight"].T,
    }


def read_text(tensors: Tensors) -> Any:
    return {
        "tokens": tensors["text_model.embeddings.token_embedding.weight"],
        "positions": tensors["text_model.embeddings.position_embedding.weight"],
        "blocks": transformer.read_blocks(tensors, "text_model.encoder.layers.", _BLOCK),
        "norm": transformer.affine(tensors, "text_model.final_layer_norm"),
        "projection": tensors["text_projection.weight"].T,
    }


def image_features(params: Any, normalised: Array) -> Array:
    tokens = transformer.embed_patches(params["patch"], normalised)
    tokens = transformer.with_class_token(params["class"], tokens) + params["positions"]
    tokens = transformer.layer_norm(params["first_norm"], tokens, _EPSILON)
    tokens = transformer.encode(params["blocks"], tokens, _quick_gelu, _EPSILON)
    return transformer.layer_norm(params["norm"], tokens[:, 0], _EPSILON) @ params["projection"]


def text_features(params: Any, ids: Array) -> Array:
    """`ids` is `[B, tokens]`, each row ending with the end-of-text token."""
    count = ids.shape[1]
    tokens = jnp.take(params["tokens"], ids, axis=0) + params["positions"][:count]
    causal = np.tri(count, dtype=bool)[None, None]
    tokens = transformer.encode(params["blocks"], tokens, _quick_gelu, _EPSILON, causal)
    return transformer.layer_norm(params["norm"], tokens[:, -1], _EPSILON) @ params["projection"]
