"""Parameters to and from PyTorch's layout, by one reversible rule.

A parameter's path joined by dots is its PyTorch name, with `kernel` and `scale` called `weight`.
Kernels are transposed: HWIO to OIHW, and [in, out] to [out, in].
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flax import traverse_util

from diffnat_jax.arrays import Params, Shapes
from diffnat_jax.errors import require

Tensors = Mapping[str, np.ndarray]

_TO_TORCH_AXES = {2: (1, 0), 4: (3, 2, 0, 1)}


def _torch_form(path: tuple[str, ...], rank: int) -> tuple[str, tuple[int, ...]]:
    """A parameter's PyTorch name, and the transposition that gives its PyTorch layout."""
    leaf = "weight" if path[-1] in ("kernel", "scale") else path[-1]
    axes = _TO_TORCH_AXES[rank] if path[-1] == "kernel" else tuple(range(rank))
    return ".".join((*path[:-1], leaf)), axes


def to_torch(params: Params) -> dict[str, np.ndarray]:
    tensors = {}
    for path, value in traverse_util.flatten_dict(params).items():
        name, axes = _torch_form(path, value.ndim)
        tensors[name] = np.ascontiguousarray(np.transpose(value, axes))
    return tensors


def torch_shapes(shapes: Shapes) -> dict[str, tuple[int, ...]]:
    forms = (
        (*_torch_form(path, x.ndim), x) for path, x in traverse_util.flatten_dict(shapes).items()
    )
    return {name: tuple(x.shape[axis] for axis in axes) for name, axes, x in forms}


def from_torch(tensors: Tensors, shapes: Shapes, source: str) -> Params:
    """Float32 parameters with the structure of `shapes`. Tensors that it lacks are ignored."""
    for name, shape in torch_shapes(shapes).items():
        require(name in tensors, f"{source} has no tensor {name}; it is not the expected model.")
        require(
            tensors[name].shape == shape,
            f"{source}: {name} has the shape {tensors[name].shape}, but {shape} is needed.",
        )

    flat = traverse_util.flatten_dict(shapes)

    def ours(path: tuple[str, ...]) -> np.ndarray:
        name, axes = _torch_form(path, flat[path].ndim)
        return np.ascontiguousarray(tensors[name].transpose(np.argsort(axes)), np.float32)

    with ThreadPoolExecutor() as pool:  # transposing gigabytes takes longer than reading them
        return traverse_util.unflatten_dict(dict(zip(flat, pool.map(ours, flat), strict=True)))


def in_float32(tensors: Tensors) -> dict[str, np.ndarray]:
    return {name: value.astype(np.float32, copy=False) for name, value in tensors.items()}


def to_safetensors(tensors: Tensors) -> bytes:
    import safetensors.numpy

    return safetensors.numpy.save(dict(tensors), {"format": "pt"})


def renamed(tensors: Tensors, replacements: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Applies each substring replacement, in order, to every name."""
    result = dict(tensors)
    for old, new in replacements.items():
        result = {name.replace(old, new): value for name, value in result.items()}
    return result
