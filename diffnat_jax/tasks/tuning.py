"""The three ways to personalise a model: what each trains, adds and exports."""

import dataclasses
import re
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from diffnat_jax import files
from diffnat_jax.models import weights
from diffnat_jax.models.attention import LORA_DOWN, LORA_UP
from diffnat_jax.tasks.text_to_image import TextToImage

NEW_WORD = "new_word"  # its embedding's name among the parameters


def select(params: Any, pattern: str, matching: bool = True) -> Any:
    """The parameters whose dotted names match, or those whose names do not."""
    flat = traverse_util.flatten_dict(params)
    return traverse_util.unflatten_dict(
        {
            path: x
            for path, x in flat.items()
            if bool(re.search(pattern, ".".join(path))) == matching
        }
    )


def merge(first: Any, second: Any) -> Any:
    flat = traverse_util.flatten_dict(first) | traverse_util.flatten_dict(second)
    return traverse_util.unflatten_dict(flat)


@dataclasses.dataclass(frozen=True)
class Tuning:
    """DreamBooth (Ruiz et al. 2022) trains the whole UNet. The others change that."""

    trained: ClassVar[str] = ""  # matches the names of the UNet's parameters that change
    identifier: ClassVar[str] = "sks"
    learns_word: ClassVar[bool] = False  # if so, the identifier is a new token
    rescales: ClassVar[bool] = False  # see `rescaling`

    def added(self, key: Array, shapes: Any) -> Any:
        """New parameters for a UNet of these shapes."""
        return {}

    def exported(self, task: TextToImage, params: Any) -> files.Contents:
        return TextToImage.exported(task, params)


@dataclasses.dataclass(frozen=True)
class CustomDiffusion(Tuning):
    """Kumari et al. 2022: the keys and values of the prompt, and one new word."""

    trained: ClassVar[str] = r"attn2\.to_[kv]\."
    identifier: ClassVar[str] = "<new1>"
    learns_word: ClassVar[bool] = True
    rescales: ClassVar[bool] = True

    def exported(self, task: TextToImage, params: Any) -> files.Contents:
        tensors = {}
        for name, value in weights.to_torch(select(params, self.trained)).items():
            block, part = name.removesuffix(".weight").split(".attn2.")
            tensors[f"{block}.attn2.processor.{part}_custom_diffusion.weight"] = value
            # diffusers wants an entry for every attention layer; an empty one leaves it as it is.
            tensors[f"{block}.attn1.processor"] = np.zeros(0, np.float32)
        word = str(task.text.tokenizer.new_word)
        return {
            "pytorch_custom_diffusion_weights.safetensors": weights.to_safetensors(tensors),
            f"{word}.safetensors": weights.to_safetensors({word: np.asarray(params[NEW_WORD])}),
        }


@dataclasses.dataclass(frozen=True)
class LowRank(Tuning):
    """LoRA (Hu et al. 2021) on every attention projection, with a scale of 1."""

    rank: int

    trained: ClassVar[str] = "$^"  # nothing

    def added(self, key: Array, shapes: Any) -> Any:
        kernels = traverse_util.flatten_dict(select(shapes, r"attn[12]\..*kernel"))
        added = {}
        for number, (path, kernel) in enumerate(sorted(kernels.items())):
            inputs, outputs = kernel.shape
            down = jax.random.normal(jax.random.fold_in(key, number), (self.rank, inputs))
            added[*path[:-1], LORA_DOWN] = down / self.rank
            added[*path[:-1], LORA_UP] = jnp.zeros((outputs, self.rank))
        return traverse_util.unflatten_dict(added)

    def exported(self, task: TextToImage, params: Any) -> files.Contents:
        tensors = weights.to_torch({"unet": params})
        return {"pytorch_lora_weights.safetensors": weights.to_safetensors(tensors)}
