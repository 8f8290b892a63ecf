"""What the frozen convolutional networks share."""

from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array

from diffnat_jax.arrays import Layer
from diffnat_jax.networks import convolution
from diffnat_jax.weights.torch_layout import Tensors


def read_conv(tensors: Tensors, name: str) -> Layer:
    return tensors[f"{name}.weight"].transpose(2, 3, 1, 0), tensors[f"{name}.bias"]


def read_normalised_convs(
    tensors: Tensors, conv: str, norm: str, epsilon: float
) -> dict[str, Layer]:
    """Every `<name>.<conv>`, by name, with the batch normalisation `<name>.<norm>` folded in."""
    found = {}
    for key, kernel in tensors.items():
        if (name := key.removesuffix(f".{conv}.weight")) != key:
            scale, bias, mean, variance = (
                tensors[f"{name}.{norm}.{part}"]
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            gain = scale / np.sqrt(variance + epsilon)
            found[name] = kernel.transpose(2, 3, 1, 0) * gain, bias - mean * gain
    return found


def convolve(layer: Layer, x: Array, stride: int = 1, padding: Any = None) -> Array:
    """The padding defaults to half the kernel on each side."""
    kernel, bias = layer
    padding = padding or [(side // 2, side // 2) for side in kernel.shape[:2]]
    return convolution.convolve(x, kernel, stride, padding) + bias


def max_pool(x: Array, size: int = 3, stride: int = 2, padding: Any = "VALID") -> Array:
    return nn.max_pool(x, (size, size), (stride, stride), padding)
