"""A network's biases, gains and low-rank factors as one long vector, as the devices hold them.

They are two thirds of a UNet's arrays, and all that LoRA trains. Apart, each would cost every step
a few kernels and, for itself, its average and its moments, a few arguments.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from diffnat_jax.arrays import AnyArray, Params, Shapes
from diffnat_jax.networks.layers import LORA_DOWN, LORA_UP

_VECTORS = "(vectors)"


def _library(array: AnyArray) -> Any:
    """What is on the host stays there."""
    return np if isinstance(array, np.ndarray) else jnp


def _is_params(node: object) -> bool:
    return isinstance(node, dict) and not all(isinstance(x, tuple) and x for x in node.values())


def _is_small(name: str, shape: tuple[int, ...]) -> bool:
    return name in (LORA_DOWN, LORA_UP) or (len(shape) == 1 and name != "kernel")


class Packing:
    """Converts the parameters in any tree: also an optimiser's moments, whole or masked."""

    def __init__(self, shapes: Shapes) -> None:
        flat = sorted(traverse_util.flatten_dict(shapes).items())
        self._shapes = {path: x.shape for path, x in flat if _is_small(path[-1], x.shape)}
        self._ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])

    def _pack(self, params: Params) -> Params:
        flat = traverse_util.flatten_dict(params)
        joined, *_ = small = [flat.pop(path) for path in self._shapes]
        if jax.tree.leaves(joined):
            joined = _library(joined).concatenate([x.ravel() for x in small])
        return {**traverse_util.unflatten_dict(flat), _VECTORS: joined}

    def _unpack(self, packed: Params) -> Params:
        flat = traverse_util.flatten_dict(packed)
        joined = flat.pop((_VECTORS,))
        small = dict.fromkeys(self._shapes, joined)
        if jax.tree.leaves(joined):
            parts = zip(small, _library(joined).split(joined, self._ends[:-1]), strict=True)
            small = {path: x.reshape(self._shapes[path]) for path, x in parts}
        return traverse_util.unflatten_dict(flat | small)

    def _on_params[Tree](self, function: Any, tree: Tree) -> Tree:
        if not self._shapes:
            return tree
        return jax.tree.map(lambda x: function(x) if _is_params(x) else x, tree, is_leaf=_is_params)

    def packed[Tree](self, tree: Tree) -> Tree:
        return self._on_params(self._pack, tree)

    def unpacked[Tree](self, tree: Tree) -> Tree:
        return self._on_params(self._unpack, tree)
