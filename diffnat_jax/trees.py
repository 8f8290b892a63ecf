"""Names for the pytrees that are passed around."""

from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Params: TypeAlias = dict[str, Any]  # arrays, nested by the names of the modules that own them
Shapes: TypeAlias = dict[str, Any]  # the same, with a `jax.ShapeDtypeStruct` for each array
AnyArray: TypeAlias = Any  # on the host or on a device; `jax.Array | np.ndarray` has no arithmetic
Tree = TypeVar("Tree")  # any pytree, where a function gives back the kind that it was given


def shapes_of(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), x.dtype), tree)


def size_in_bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
