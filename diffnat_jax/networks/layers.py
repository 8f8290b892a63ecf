"""Layers of the convolutional networks. Tensors are NHWC, and modules carry diffusers' names."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.networks.convolution import convolve, convolve_doubled, doubled
from diffnat_jax.networks.normalisation import GroupNorm, by_part

LORA_DOWN, LORA_UP = "lora_A.weight", "lora_B.weight"  # PEFT's names and layout
# PyTorch's default, so that learning rates from the literature carry over.
KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def timestep_embedding(timesteps: Array, width: int, cos_first: bool, shift: float) -> Array:
    half = width // 2
    frequencies = np.exp(-math.log(10_000) * np.arange(half) / (half - shift)).astype(np.float32)
    angles = timesteps[:, None].astype(jnp.float32) * frequencies
    waves = [jnp.sin(angles), jnp.cos(angles)]
    return jnp.concatenate(waves[::-1] if cos_first else waves, axis=-1)


def exact_gelu(x: Array) -> Array:
    """By erf, like PyTorch's. JAX's is by erfc, which takes a CPU three times as long."""
    precise = x.astype(jnp.float32)
    return (precise / 2 * (1 + jax.lax.erf(precise * 0.5**0.5))).astype(x.dtype)


def biased(x: Array, bias: Array) -> Array:
    """Broadcast in float32, so that its gradient is not summed over all pixels in bfloat16."""
    return x + jnp.broadcast_to(bias.astype(jnp.float32), x.shape).astype(x.dtype)


class Dense(nn.Module):
    """In the dtype of its input, plus a low-rank update (LoRA) if its parameters have one.

    The update stays apart from the kernel, where bfloat16 would round it away.
    """

    features: int
    has_bias: bool = True
    zero: bool = False

    @nn.compact
    def weights(self, width: int) -> tuple[Array, Any]:
        """The kernel for inputs of this width, and the bias or None."""
        init = nn.initializers.zeros if self.zero else KERNEL_INIT
        kernel = self.param("kernel", init, (width, self.features))
        if not self.has_bias:
            return kernel, None
        return kernel, self.param("bias", nn.initializers.zeros, (self.features,))

    def __call__(self, x: Array) -> Array:
        kernel, bias = self.weights(x.shape[-1])
        y = x @ kernel.astype(x.dtype)
        if self.has_variable("params", LORA_DOWN):
            down, up = (self.variables["params"][name] for name in (LORA_DOWN, LORA_UP))
            y += x @ down.T.astype(x.dtype) @ up.T.astype(x.dtype)
        return y if bias is None else biased(y, bias)


class Conv(nn.Module):
    """A square convolution in the dtype of its input."""

    features: int
    size: int = 3
    stride: int = 1
    padding: tuple[int, int] | None = None
    upsample: bool = False
    zero: bool = False

    def __call__(self, x: Array) -> Array:
        return biased(*self.apart(x))

    @nn.compact
    def apart(self, *parts: Array) -> tuple[Array, Array]:
        """The product with the parts side by side, and the bias that is still to be added."""
        shape = (self.size, self.size, sum(x.shape[-1] for x in parts), self.features)
        kernel = self.param("kernel", nn.initializers.zeros if self.zero else KERNEL_INIT, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        padding = [self.padding or (self.size // 2, self.size // 2)] * 2
        products = (
            convolve_doubled(x, own) if self.upsample else convolve(x, own, self.stride, padding)
            for x, own in zip(parts, by_part(kernel, parts, axis=2), strict=True)
        )
        return functools.reduce(jnp.add, products), bias


def _resample(x: Array, direction: str | None) -> Array:
    if direction == "up":
        return doubled(x)
    if direction == "down":
        batch, height, width, channels = x.shape
        return x.reshape(batch, height // 2, 2, width // 2, 2, channels).mean((2, 4))
    return x


class ResnetBlock(nn.Module):
    features: int
    groups: int
    epsilon: float
    dropout: float = 0.0
    scale_shift: bool = False
    resample: str | None = None

    @nn.compact
    def __call__(
        self,
        x: Array,
        time: Array | None = None,
        seeds: Array | None = None,
        skip: Array | None = None,
    ) -> Array:
        """A `skip` counts as more channels of `x`, without the copy that would join them."""
        parts = [x] if skip is None else [x, skip]
        norm = functools.partial(GroupNorm, self.groups, self.epsilon, silu=True)
        h = norm(name="norm1")(*parts)
        if self.resample == "down":
            h = _resample(h, "down")
        h, shift = Conv(self.features, upsample=self.resample == "up", name="conv1").apart(h)

        modulation = None
        if time is not None:
            width = 2 * self.features if self.scale_shift else self.features
            projected = Dense(width, name="time_emb_proj")(time)
            if self.scale_shift:
                modulation = projected
            else:
                shift += projected
        h = norm(dropout=self.dropout, name="norm2")(
            h, shift=shift, modulation=modulation, seeds=seeds
        )
        h, bias = Conv(self.features, zero=True, name="conv2").apart(h)

        parts = [_resample(part, self.resample) for part in parts]
        if sum(part.shape[-1] for part in parts) == self.features:
            return jnp.concatenate(parts, -1) + biased(h, bias)
        x, more = Conv(self.features, size=1, name="conv_shortcut").apart(*parts)
        return x + biased(h, bias + more)
