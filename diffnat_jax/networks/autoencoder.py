"""diffusers' AutoencoderKL and VQModel, from the UNet's blocks."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from diffnat_jax.arrays import Shapes, shaped
from diffnat_jax.networks import layers
from diffnat_jax.networks.attention import SelfAttention
from diffnat_jax.networks.normalisation import GroupNorm


@dataclasses.dataclass(frozen=True)
class Design:
    widths: tuple[int, ...]
    blocks: int
    groups: int
    hidden_channels: int  # between the coders and their 1×1 projections
    latent_channels: int
    codebook_size: int  # 0 for the KL model
    middle_attention: bool
    scaling: float
    shift: float

    @property
    def factor(self) -> int:
        return 2 ** (len(self.widths) - 1)


class Coder(nn.Module):
    """The encoder, or with `decodes` the decoder."""

    design: Design
    out_channels: int
    decodes: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        design = self.design
        norm: dict[str, Any] = {"groups": design.groups, "epsilon": 1e-6}
        # Block by block, so that a gradient through the decoder keeps only their inputs.
        resnet: Any = functools.partial(nn.remat(layers.ResnetBlock), **norm)
        widths = design.widths[::-1] if self.decodes else design.widths

        def middle(h: Array) -> Array:
            h = resnet(h.shape[-1], name="mid_block.resnets.0")(h)
            if design.middle_attention:
                h = nn.remat(SelfAttention)(None, name="mid_block.attentions.0", **norm)(h)
            return resnet(h.shape[-1], name="mid_block.resnets.1")(h)

        h = layers.Conv(widths[0], name="conv_in")(x)
        h = middle(h) if self.decodes else h
        for level, width in enumerate(widths):
            prefix = f"{'up' if self.decodes else 'down'}_blocks.{level}"
            for index in range(design.blocks + 1 if self.decodes else design.blocks):
                h = resnet(width, name=f"{prefix}.resnets.{index}")(h)
            if level == len(widths) - 1:
                break
            if self.decodes:
                h = layers.Conv(width, upsample=True, name=f"{prefix}.upsamplers.0.conv")(h)
            else:
                h = layers.Conv(width, 3, 2, (0, 1), name=f"{prefix}.downsamplers.0.conv")(h)
        h = h if self.decodes else middle(h)
        h = GroupNorm(silu=True, name="conv_norm_out", **norm)(h)
        return layers.Conv(self.out_channels, name="conv_out")(h)


class Autoencoder(nn.Module):
    design: Design
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        design = self.design
        moments = 1 if design.codebook_size else 2
        self.encoder = Coder(design, moments * design.hidden_channels, decodes=False)
        self.quant_conv = layers.Conv(moments * design.latent_channels, size=1)
        self.post_quant_conv = layers.Conv(design.hidden_channels, size=1)
        self.decoder = Coder(design, 3, decodes=True)
        if design.codebook_size:
            shape = (design.codebook_size, design.latent_channels)
            self.codebook = self.param("quantize.embedding.weight", nn.initializers.zeros, shape)

    def __call__(self, images: Array) -> Array:
        return self.decode(self.encode(images))

    def encode(self, images: Array) -> Array:
        """The posterior's mean, or the VQ model's vectors before rounding, scaled for diffusion."""
        moments = self.quant_conv(self.encoder(images.astype(self.dtype))).astype(jnp.float32)
        return (
            moments[..., : self.design.latent_channels] - self.design.shift
        ) * self.design.scaling

    def decode(self, latents: Array) -> Array:
        z = latents / self.design.scaling + self.design.shift
        if self.design.codebook_size:
            distances = jnp.sum((z[..., None, :] - self.codebook) ** 2, axis=-1)
            z += jax.lax.stop_gradient(jnp.take(self.codebook, distances.argmin(-1), axis=0) - z)
        return self.decoder(self.post_quant_conv(z.astype(self.dtype))).astype(jnp.float32)

    @nn.nowrap
    def param_shapes(self) -> Shapes:
        image = shaped(1, self.design.factor, self.design.factor, 3)
        return jax.eval_shape(lambda x: self.init(jax.random.key(0), x), image)["params"]
