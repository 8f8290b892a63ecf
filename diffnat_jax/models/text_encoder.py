"""A Stable Diffusion pipeline's CLIP text encoder, with its tokenizer."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from diffnat_jax.errors import UserError, require_choice
from diffnat_jax.models import clip, hub, weights
from diffnat_jax.models.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    pipeline: str  # a folder or a hub name
    design: clip.TextDesign
    width: int
    tokenizer: Tokenizer

    @classmethod
    def open(cls, pipeline: str) -> "TextEncoder":
        root = hub.folder(pipeline, ["text_encoder/config.json", "tokenizer/*"])
        config, source = (
            hub.read_json(root / "text_encoder/config.json"),
            f"{pipeline}/text_encoder",
        )
        hub.require_supported(source, config, {"model_type": "clip_text_model"})
        design = clip.TextDesign(
            config["num_attention_heads"], config["hidden_act"], config["layer_norm_eps"]
        )
        require_choice(f"The hidden_act of {source}", design.activation, clip.ACTIVATIONS)
        settings = hub.read_json(root / "tokenizer/tokenizer_config.json")
        tokenizer = Tokenizer(root / "tokenizer", config["max_position_embeddings"])
        if padding := settings.get("pad_token"):
            padding = padding["content"] if isinstance(padding, dict) else padding
            tokenizer = dataclasses.replace(tokenizer, padding=padding)
        return cls(pipeline, design, config["hidden_size"], tokenizer)

    def with_word(self, word: str) -> "TextEncoder":
        return dataclasses.replace(
            self, tokenizer=dataclasses.replace(self.tokenizer, new_word=word)
        )

    def load(self) -> Any:
        path = hub.weights_file(self.pipeline, "text_encoder/")
        try:
            return clip.read_text(weights.in_float32(hub.read_tensors(path)))
        except KeyError as error:
            raise UserError(f"{path} has no tensor {error}; it is not CLIP's.") from error

    def __call__(self, params: Any, ids: Array, new_embedding: Array | None = None) -> Array:
        """`[B, length]` to `[B, length, width]`. `new_embedding` is the new word's."""
        embedded = jnp.take(params["tokens"], ids, axis=0, mode="clip")
        if new_embedding is not None:
            assert self.tokenizer.new_word
            is_new = ids == self.tokenizer.id_of(self.tokenizer.new_word)
            embedded = jnp.where(is_new[..., None], new_embedding, embedded)
        return clip.text_states(params, embedded, self.design)
