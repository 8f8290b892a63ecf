"""Layers of the convolutional networks. Tensors are NHWC, and modules carry diffusers' names."""

import math
import zlib
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.networks import winograd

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
    return jax.nn.gelu(x.astype(jnp.float32), approximate=False).astype(x.dtype)


def _mix(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def dropout(x: Array, rate: float, seeds: Array, layer: str) -> Array:
    """Dropout from two uint32 seeds an example, so a mask does not depend on the batch.

    Hashing the position costs a tenth of Threefry's arithmetic and fuses into its neighbours.
    """
    position = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32)
    salted = seeds ^ np.uint32(zlib.crc32(layer.encode()))
    bits = _mix(_mix(position + salted[:, :1]) ^ salted[:, 1:])
    return jnp.where(bits.reshape(x.shape) >= np.uint32(rate * 2**32), x / (1 - rate), 0)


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
    def __call__(self, x: Array) -> Array:
        init = nn.initializers.zeros if self.zero else KERNEL_INIT
        y = x @ self.param("kernel", init, (x.shape[-1], self.features)).astype(x.dtype)
        if self.has_variable("params", LORA_DOWN):
            down, up = (self.variables["params"][name] for name in (LORA_DOWN, LORA_UP))
            y += x @ down.T.astype(x.dtype) @ up.T.astype(x.dtype)
        if self.has_bias:
            y = biased(y, self.param("bias", nn.initializers.zeros, (self.features,)))
        return y


def convolve(x: Array, kernel: Array, stride: int, padding: Any) -> Array:
    kernel = kernel.astype(x.dtype)
    if kernel.shape[:2] == (1, 1) and stride == 1:
        return x @ kernel[0, 0]
    if stride == 1 and padding == [(1, 1)] * 2 and winograd.suits(x, kernel):
        return winograd.convolve(x, kernel)
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _convolve_doubled(x: Array, kernel: Array) -> Array:
    """Nearest-neighbour doubling and a 3×3 convolution, in 4/9 of the arithmetic.

    Each of the four output phases sees only 2×2 distinct input pixels, so its taps are summed.
    """

    def fold(taps: Array, axis: int, phase: int) -> Array:
        groups = jnp.split(taps, [1 + phase], axis)
        return jnp.concatenate([group.sum(axis, keepdims=True) for group in groups], axis)

    def output_phase(row: int, column: int) -> Array:
        padding = [(1 - row, row), (1 - column, column)]
        return convolve(x, fold(fold(kernel, 0, row), 1, column), 1, padding)

    batch, height, width, _ = x.shape
    rows = [jnp.concatenate([output_phase(row, 0), output_phase(row, 1)], -1) for row in (0, 1)]
    return jnp.stack(rows, axis=2).reshape(batch, 2 * height, 2 * width, -1)


class Conv(nn.Module):
    """A square convolution in the dtype of its input."""

    features: int
    size: int = 3
    stride: int = 1
    padding: tuple[int, int] | None = None
    upsample: bool = False
    zero: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.zeros if self.zero else KERNEL_INIT, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.upsample:
            y = _convolve_doubled(x, kernel)
        else:
            padding = self.padding or (self.size // 2, self.size // 2)
            y = convolve(x, kernel, self.stride, [padding] * 2)
        return biased(y, bias)


class GroupNorm(nn.Module):
    """Group normalisation as one reduction and one multiply-add, with float32 statistics.

    `modulation` is ADM's per-example (scale, shift), which folds into that multiply-add.
    """

    groups: int
    epsilon: float

    @nn.compact
    def __call__(self, x: Array, modulation: Array | None = None) -> Array:
        batch, *_, channels = x.shape
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))

        def group_mean(values: Array) -> Array:
            by_group = values.mean((1, 2)).reshape(batch, self.groups, -1).mean(-1)
            return jnp.repeat(by_group, channels // self.groups, axis=-1)

        precise = x.astype(jnp.float32)
        mean = group_mean(precise)
        variance = jnp.maximum(group_mean(precise**2) - mean**2, 0)
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        offset = bias - mean * gain
        if modulation is not None:
            stretch, shift = jnp.split(modulation.astype(jnp.float32), 2, axis=-1)
            gain, offset = gain * (1 + stretch), offset * (1 + stretch) + shift
        return (precise * gain[:, None, None] + offset[:, None, None]).astype(x.dtype)


def _resample(x: Array, direction: str | None) -> Array:
    if direction == "up":
        return x.repeat(2, axis=1).repeat(2, axis=2)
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
    def __call__(self, x: Array, time: Array | None = None, seeds: Array | None = None) -> Array:
        h = nn.silu(GroupNorm(self.groups, self.epsilon, name="norm1")(x))
        if self.resample == "down":
            h = _resample(h, "down")
        h = Conv(self.features, upsample=self.resample == "up", name="conv1")(h)

        modulation = None
        if time is not None:
            width = 2 * self.features if self.scale_shift else self.features
            projected = Dense(width, name="time_emb_proj")(time)
            if self.scale_shift:
                modulation = projected
            else:
                h = biased(h, projected[:, None, None])
        h = nn.silu(GroupNorm(self.groups, self.epsilon, name="norm2")(h, modulation))
        if self.dropout and seeds is not None:
            h = dropout(h, self.dropout, seeds, "/".join(self.path))
        h = Conv(self.features, zero=True, name="conv2")(h)

        x = _resample(x, self.resample)
        if x.shape[-1] != self.features:
            x = Conv(self.features, size=1, name="conv_shortcut")(x)
        return x + h
