"""The UNet: DDPM's by default.

It is ADM's with `scale_shift` and `resnet_resampling`, and Stable Diffusion's with `context_width`.
"""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from diffnat_jax.models import layers
from diffnat_jax.models.attention import SelfAttention, TextTransformer


@dataclasses.dataclass(frozen=True)
class Architecture:
    """`widths` and `attention` have an entry for each level, from the finest."""

    widths: tuple[int, ...]
    attention: tuple[bool, ...]
    in_channels: int = 3
    out_channels: int = 3
    blocks: int = 2
    middle_attention: bool = True
    head_width: int | None = None  # None is one head
    groups: int = 32
    epsilon: float = 1e-6
    scale_shift: bool = False
    resnet_resampling: bool = False
    downsample_padding: int = 0  # 0 pads the bottom and right only
    cos_first: bool = False
    frequency_shift: float = 1
    context_width: int = 0  # of the prompt's tokens; if not 0, attention is to them too
    heads: int = 1  # with a context, instead of `head_width`

    @property
    def size_multiple(self) -> int:
        """Image sides must be a multiple of this."""
        return 2 ** (len(self.widths) - 1)


class UNet(nn.Module):
    architecture: Architecture
    dropout: float = 0.0
    dtype: Any = jnp.float32
    remat: bool = False
    fixes_first_token: bool = False  # see TextTransformer

    @nn.compact
    def __call__(
        self,
        x: Array,
        timesteps: Array,
        dropout_seeds: Array | None = None,
        context: Array | None = None,
    ) -> Array:
        """Maps `[B, H, W, C]` and `[B]` to float32. Seeds, uint32 `[B, 2]`, turn dropout on."""
        spec = self.architecture
        norm: dict[str, Any] = {"groups": spec.groups, "epsilon": spec.epsilon}
        wrap: Any = nn.remat if self.remat else lambda module: module
        resnet_block = functools.partial(
            wrap(layers.ResnetBlock), dropout=self.dropout, scale_shift=spec.scale_shift, **norm
        )

        def attention(h: Array, name: str) -> Array:
            if context is None:
                return wrap(SelfAttention)(spec.head_width, name=name, **norm)(h)
            layer = wrap(TextTransformer)(
                spec.heads, spec.groups, self.fixes_first_token, name=name
            )
            return layer(h, context.astype(self.dtype))

        first = spec.widths[0]
        time = layers.timestep_embedding(timesteps, first, spec.cos_first, spec.frequency_shift)
        for index in (1, 2):
            time = layers.dense(4 * first, f"time_embedding.linear_{index}", self.dtype)(time)
            time = nn.silu(time)

        def block(h: Array, prefix: str, index: int, width: int, attends: bool) -> Array:
            h = resnet_block(width, name=f"{prefix}.resnets.{index}")(h, time, dropout_seeds)
            return attention(h, f"{prefix}.attentions.{index}") if attends else h

        def resample(h: Array, prefix: str, direction: str) -> Array:
            name, width = f"{prefix}.{direction}samplers.0", h.shape[-1]
            if spec.resnet_resampling:
                return resnet_block(width, resample=direction, name=name)(h, time, dropout_seeds)
            if direction == "up":
                return layers.Conv(width, upsample=True, name=f"{name}.conv")(h)
            padding = (spec.downsample_padding, 1)
            return layers.Conv(width, stride=2, padding=padding, name=f"{name}.conv")(h)

        levels = list(zip(spec.widths, spec.attention, strict=True))
        h = layers.Conv(first, name="conv_in")(x.astype(self.dtype))
        skips = [h]
        for level, (width, attends) in enumerate(levels):
            for index in range(spec.blocks):
                h = block(h, f"down_blocks.{level}", index, width, attends)
                skips.append(h)
            if level < len(levels) - 1:
                h = resample(h, f"down_blocks.{level}", "down")
                skips.append(h)

        h = block(h, "mid_block", 0, spec.widths[-1], spec.middle_attention)
        h = block(h, "mid_block", 1, spec.widths[-1], False)

        for level, (width, attends) in enumerate(reversed(levels)):
            for index in range(spec.blocks + 1):
                h = jnp.concatenate([h, skips.pop()], axis=-1)
                h = block(h, f"up_blocks.{level}", index, width, attends)
            if level < len(levels) - 1:
                h = resample(h, f"up_blocks.{level}", "up")

        h = nn.silu(layers.GroupNorm(name="conv_norm_out", **norm)(h))
        return layers.Conv(spec.out_channels, zero=True, name="conv_out")(h).astype(jnp.float32)

    @nn.nowrap
    def initial_params(self, key: Array) -> Any:
        """Fresh parameters, made without running or compiling the network."""
        side, channels = self.architecture.size_multiple, self.architecture.in_channels
        image = jax.ShapeDtypeStruct((1, side, side, channels), jnp.float32)
        timesteps = jax.ShapeDtypeStruct((1,), jnp.float32)
        width = self.architecture.context_width
        context = jax.ShapeDtypeStruct((1, 1, width), jnp.float32) if width else None
        return self.clone(remat=False).lazy_init(key, image, timesteps, None, context)["params"]

    @nn.nowrap
    def param_shapes(self) -> Any:
        return jax.eval_shape(self.initial_params, jax.random.key(0))

    @nn.nowrap
    def in_compute_dtype(self, params: Any) -> Any:
        """For weights that do not change: the kernels rounded once, not in every pass."""
        return traverse_util.path_aware_map(
            lambda path, x: x.astype(self.dtype, copy=False) if path[-1] == "kernel" else x, params
        )
