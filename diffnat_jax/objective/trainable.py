"""Which of a network's parameters are trained, and which it gains for that."""

import dataclasses
import re

import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from diffnat_jax.arrays import Params, Shapes
from diffnat_jax.networks.layers import LORA_DOWN, LORA_UP
from diffnat_jax.weights import hub


def partition(params: Params, pattern: str) -> tuple[Params, Params]:
    """The parameters whose dotted names match, and the others."""
    flat = traverse_util.flatten_dict(params)
    matching = {path: x for path, x in flat.items() if re.search(pattern, ".".join(path))}
    others = {path: x for path, x in flat.items() if path not in matching}
    return traverse_util.unflatten_dict(matching), traverse_util.unflatten_dict(others)


def merge(first: Params, second: Params) -> Params:
    flat = traverse_util.flatten_dict(first) | traverse_util.flatten_dict(second)
    return traverse_util.unflatten_dict(flat)


@dataclasses.dataclass(frozen=True)
class Trainable:
    """Every parameter. With a base, that is DreamBooth (Ruiz et al. 2022)."""

    base: str = ""  # the pipeline whose UNet training starts from; if empty, it starts at random

    def split(self, params: Params) -> tuple[Params, Params]:
        """The network's parameters that are trained, and those that are left alone."""
        return params, {}

    def added(self, key: Array, shapes: Shapes) -> Params:
        """New parameters for a network of these shapes."""
        return {}

    def read(self, shapes: Shapes) -> Params:
        """These of the base's parameters."""
        return hub.read_params(self.base, "unet/", shapes) if shapes else {}


@dataclasses.dataclass(frozen=True)
class KeysAndValues(Trainable):
    """Those of the attention to the prompt, as in Custom Diffusion (Kumari et al. 2022)."""

    def split(self, params: Params) -> tuple[Params, Params]:
        return partition(params, r"attn2\.to_[kv]\.")


@dataclasses.dataclass(frozen=True)
class LowRank(Trainable):
    """LoRA (Hu et al. 2021) on every attention projection, with a scale of 1."""

    rank: int = 4

    def split(self, params: Params) -> tuple[Params, Params]:
        return {}, params

    def added(self, key: Array, shapes: Shapes) -> Params:
        kernels = traverse_util.flatten_dict(partition(shapes, r"attn[12]\..*kernel")[0])
        added = {}
        for number, (path, kernel) in enumerate(sorted(kernels.items())):
            inputs, outputs = kernel.shape
            down = jax.random.normal(jax.random.fold_in(key, number), (self.rank, inputs))
            added[*path[:-1], LORA_DOWN] = down / self.rank
            added[*path[:-1], LORA_UP] = jnp.zeros((outputs, self.rank))
        return traverse_util.unflatten_dict(added)
