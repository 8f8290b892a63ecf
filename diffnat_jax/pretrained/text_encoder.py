"""A Stable Diffusion pipeline's CLIP text encoder, with its tokenizer."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax import files
from diffnat_jax.arrays import Params, Shapes, shapes_of
from diffnat_jax.errors import UserError, require_choice
from diffnat_jax.pretrained import clip
from diffnat_jax.pretrained.tokenizer import Tokenizer
from diffnat_jax.weights import hub, torch_layout


def tensor_shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of the weights file of a CLIPTextModel with this config."""
    width, hidden = config["hidden_size"], config["intermediate_size"]
    layer: dict[str, Any] = {f"self_attn.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
    layer |= {"mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    layer |= {"layer_norm1": (width,), "layer_norm2": (width,)}
    numbers = range(config["num_hidden_layers"])
    layers = {f"encoder.layers.{n}.{name}": x for n in numbers for name, x in layer.items()}
    layers["final_layer_norm"] = (width,)
    shapes = {f"{name}.weight": x for name, x in layers.items()}
    shapes |= {f"{name}.bias": x[:1] for name, x in layers.items()}
    shapes["embeddings.position_embedding.weight"] = config["max_position_embeddings"], width
    shapes["embeddings.token_embedding.weight"] = config["vocab_size"], width
    return {f"text_model.{name}": shape for name, shape in shapes.items()}


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    pipeline: str  # a folder or a hub name
    design: clip.TextDesign
    width: int
    tokenizer: Tokenizer
    tensor_shapes: dict[str, tuple[int, ...]] = dataclasses.field(repr=False, compare=False)

    @classmethod
    def open(cls, pipeline: str) -> "TextEncoder":
        root = hub.folder(pipeline, ["text_encoder/config.json", "tokenizer/*"])
        config, source = (
            files.read_json(root / "text_encoder/config.json"),
            f"{pipeline}/text_encoder",
        )
        hub.require_supported(source, config, {"model_type": "clip_text_model"})
        design = clip.TextDesign(
            config["num_attention_heads"], config["hidden_act"], config["layer_norm_eps"]
        )
        require_choice(f"The hidden_act of {source}", design.activation, clip.ACTIVATIONS)
        settings = files.read_json(root / "tokenizer/tokenizer_config.json")
        tokenizer = Tokenizer(root / "tokenizer", config["max_position_embeddings"])
        if padding := settings.get("pad_token"):
            padding = padding["content"] if isinstance(padding, dict) else padding
            tokenizer = dataclasses.replace(tokenizer, padding=padding)
        return cls(pipeline, design, config["hidden_size"], tokenizer, tensor_shapes(config))

    def with_word(self, word: str) -> "TextEncoder":
        return dataclasses.replace(
            self, tokenizer=dataclasses.replace(self.tokenizer, new_word=word)
        )

    def load(self) -> Params:
        path = hub.weights_file(self.pipeline, "text_encoder/")
        try:
            return clip.read_text(torch_layout.in_float32(hub.read_tensors(path)))
        except KeyError as error:
            raise UserError(f"{path} has no tensor {error}; it is not CLIP's.") from error

    def shapes(self) -> Shapes:
        blank = {name: np.zeros(shape, np.float32) for name, shape in self.tensor_shapes.items()}
        return shapes_of(clip.read_text(blank))

    def __call__(self, params: Params, ids: Array, new_embedding: Array | None = None) -> Array:
        """`[B, length]` to `[B, length, width]`. `new_embedding` is the new word's."""
        embedded = jnp.take(params["tokens"], ids, axis=0, mode="clip")
        if new_embedding is not None:
            assert self.tokenizer.new_word
            is_new = ids == self.tokenizer.id_of(self.tokenizer.new_word)
            embedded = jnp.where(is_new[..., None], new_embedding, embedded)
        return clip.text_states(params, embedded, self.design)
