"""ResNet-50's pooled features, from transformers' ResNetForImageClassification."""

from jax import Array
from jax.nn import relu

from diffnat_jax.arrays import Params
from diffnat_jax.pretrained.convnets import convolve, max_pool, read_normalised_convs
from diffnat_jax.weights.torch_layout import Tensors

_DEPTHS = (3, 4, 6, 3)


def read(tensors: Tensors) -> Params:
    return read_normalised_convs(tensors, "convolution", "normalization", 1e-5)


def features(params: Params, normalised: Array) -> Array:
    x = relu(convolve(params["resnet.embedder.embedder"], normalised, stride=2))
    x = max_pool(x, padding=[(1, 1)] * 2)
    for stage, depth in enumerate(_DEPTHS):
        for index in range(depth):
            block = f"resnet.encoder.stages.{stage}.layers.{index}"
            stride = 2 if stage and not index else 1
            h = relu(convolve(params[f"{block}.layer.0"], x))
            h = relu(convolve(params[f"{block}.layer.1"], h, stride))
            shortcut = x if index else convolve(params[f"{block}.shortcut"], x, stride)
            x = relu(shortcut + convolve(params[f"{block}.layer.2"], h))
    return x.mean((1, 2))
