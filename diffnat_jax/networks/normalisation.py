"""Group normalisation, SiLU and dropout as one operation, in few passes over the image.

Whatever is constant over an image, such as a bias or the time's embedding, never touches the
pixels: it folds into one gain and one offset for each example and channel. Forwards, the image is
read for its sums and again for z = gain·x + offset. Backwards it is read twice too, and only x is
kept in between.
"""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffnat_jax.arrays import AnyArray

Pair = tuple[Array, Array]  # each [batch, channels]

# Keeps XLA from fusing across it, which here would store a whole image in float32.
_apart = jax.lax.optimization_barrier


class _Settings(NamedTuple):
    groups: int
    epsilon: float
    silu: bool
    dropout: float


class _Channels(NamedTuple):
    """Each is `[channels]` or `[batch, channels]`."""

    shift: AnyArray  # of the input
    scale: Array
    bias: Array


class _Saved(NamedTuple):
    parts: tuple[Array, ...]
    affine: Pair
    seeds: Array | None
    pull: Callable[[Pair], tuple[Pair, _Channels]]  # the gradient of `_affine`


def by_part(values: Array, parts: Sequence[Array], axis: int = -1) -> Sequence[Array]:
    """Cut into the channels that belong to each part."""
    return jax.lax.split(values, [x.shape[-1] for x in parts], axis % values.ndim)


def _sigmoid(z: Array) -> Array:
    """JAX's guards against an overflow that is harmless here, and is then too long to fuse."""
    return 1 / (1 + jnp.exp(-z))


def _mix(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _dropped(x: Array, rate: float, seeds: Array | None) -> Array:
    """Hashing the position costs a tenth of Threefry's arithmetic and fuses into its neighbours."""
    if seeds is None:
        return x
    position = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    first, second = seeds.T[..., None, None, None]
    kept = _mix(_mix(position + first) ^ second) >= np.uint32(rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _group_mean(groups: int, values: Array) -> Array:
    """By a window, which unlike a reduction needs no kernel of its own. It is its own transpose."""
    size = values.shape[-1] // groups
    sums = jax.lax.reduce_window(values, 0.0, jax.lax.add, (1, size), (1, size), "VALID")
    return jnp.repeat(sums / size, size, axis=-1)


_group_mean.defvjp(
    lambda groups, values: (_group_mean(groups, values), None),
    lambda groups, _, cotangent: (_group_mean(groups, cotangent),),
)


def _affine(settings: _Settings, pixels: int, sums: Pair, channels: _Channels) -> Pair:
    """The gain and the offset, from the sums of x² and of x."""
    (second, first), shift = (total / pixels for total in sums), channels.shift
    mean = _group_mean(settings.groups, first + shift)
    variance = _group_mean(settings.groups, second + shift * (2 * first + shift)) - mean**2
    gain = channels.scale * jax.lax.rsqrt(jnp.maximum(variance, 0) + settings.epsilon)
    return _apart((gain, channels.bias + (shift - mean) * gain))


def _sums(values: Sequence[Array], parts: Sequence[Array]) -> Pair:
    """Of v·x and of v, over the pixels."""
    each = [
        _apart(((v * x).sum((1, 2)), v.sum((1, 2)))) for v, x in zip(values, parts, strict=True)
    ]
    products, plain = (jnp.concatenate(x, -1) for x in zip(*each, strict=True))
    return products, plain


def _over_pixels(values: Array, parts: Sequence[Array]) -> Sequence[Array]:
    return by_part(values[:, None, None], parts)


def _mapped(parts: Sequence[Array], affine: Pair) -> list[Array]:
    gains, offsets = (_over_pixels(values, parts) for values in affine)
    return [x * gain + offset for x, gain, offset in zip(parts, gains, offsets, strict=True)]


@functools.partial(jax.jit, static_argnums=0)  # traced once for each shape, not for each layer
def _forward(
    settings: _Settings, parts: tuple[Array, ...], channels: _Channels, seeds: Array | None
) -> tuple[Array, _Saved]:
    precise = [x.astype(jnp.float32) for x in parts]
    of_sums = functools.partial(_affine, settings, math.prod(parts[0].shape[1:3]))
    affine, pull = jax.vjp(of_sums, _sums(precise, precise), channels)
    activated = (z * _sigmoid(z) if settings.silu else z for z in _mapped(parts, affine))
    results = [_dropped(y, settings.dropout, seeds).astype(parts[0].dtype) for y in activated]
    return jnp.concatenate(results, -1), _Saved(parts, affine, seeds, pull)


@functools.partial(jax.jit, static_argnums=0)
def _backward(
    settings: _Settings, saved: _Saved, cotangent: Array
) -> tuple[tuple[Array, ...], _Channels, None]:
    parts = saved.parts
    # Or XLA has a convolution write it in float32, and reads all parts for each of the two sums.
    apart = enumerate(_apart([cotangent] * len(parts)))
    cotangents = [by_part(whole, parts)[index] for index, whole in apart]

    def of_z(z: Array, own: Array) -> Array:
        passed, gate = _dropped(own.astype(z.dtype), settings.dropout, saved.seeds), _sigmoid(z)
        return passed * gate * (1 + z * (1 - gate)) if settings.silu else passed

    def slopes(affine: Pair) -> list[Array]:
        return list(map(of_z, _mapped(parts, affine), cotangents))

    (of_squares, of_sum), of_channels = saved.pull(_sums(slopes(saved.affine), parts))
    affine, through_sums = _apart((saved.affine, (2 * of_squares, of_sum)))
    terms = slopes(affine), _over_pixels(affine[0], parts), _mapped(parts, through_sums)
    of_parts = (slope * gain + rest for slope, gain, rest in zip(*terms, strict=True))
    return tuple(x.astype(cotangent.dtype) for x in of_parts), of_channels, None


_normalised = jax.custom_vjp(lambda *inputs: _forward(*inputs)[0], nondiff_argnums=(0,))
_normalised.defvjp(_forward, _backward)


class GroupNorm(nn.Module):
    """With float32 statistics."""

    groups: int
    epsilon: float
    silu: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        *parts: Array,
        shift: Array | float = 0.0,
        modulation: Array | None = None,
        seeds: Array | None = None,
    ) -> Array:
        """Normalises the parts side by side, plus a `shift` for each channel.

        `modulation` is ADM's (scale, shift) of the result. Dropout takes two uint32 `seeds` an
        example, so that a mask does not depend on the batch.
        """
        width = sum(x.shape[-1] for x in parts)
        scale = self.param("scale", nn.initializers.ones, (width,))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        if modulation is not None:
            stretch, lift = jnp.split(modulation.astype(jnp.float32), 2, axis=-1)
            scale, bias = scale * (1 + stretch), bias * (1 + stretch) + lift
        block = np.uint32(zlib.crc32("/".join(self.path[:-1]).encode()))
        salted = seeds ^ block if self.dropout and seeds is not None else None
        settings = _Settings(self.groups, self.epsilon, self.silu, self.dropout)
        return _normalised(settings, parts, _Channels(shift, scale, bias), salted)
