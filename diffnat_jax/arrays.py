"""Names for the arrays and pytrees that are passed around, and what every layer does with them."""

import functools
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

Params: TypeAlias = dict[str, Any]  # arrays, nested by the names of the modules that own them
Shapes: TypeAlias = dict[str, Any]  # the same, with a `jax.ShapeDtypeStruct` for each array
AnyArray: TypeAlias = Any  # on the host, on a device, or only a shape
Layer: TypeAlias = tuple[AnyArray, AnyArray]  # a frozen layer's (weight, bias)
Size: TypeAlias = tuple[int, int]  # (height, width)
Tree = TypeVar("Tree")  # any pytree, where a function gives back the kind that it was given


def shaped(*shape: int, dtype: DTypeLike = np.float32) -> AnyArray:
    return jax.ShapeDtypeStruct(shape, dtype)


def shapes_of(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: shaped(*x.shape, dtype=x.dtype), tree)


def size_in_bytes(tree: object) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def separable(images: AnyArray, rows: AnyArray, columns: AnyArray) -> AnyArray:
    """rows · X · columnsᵀ for each channel of `[..., H, W, C]`. NumPy's stay on the host."""
    einsum: Any = functools.partial(jnp.einsum, precision="highest")
    if isinstance(images, np.ndarray):
        einsum = functools.partial(np.einsum, optimize=True)
    return einsum("yh,...hwc,xw->...yxc", rows, images, columns)
