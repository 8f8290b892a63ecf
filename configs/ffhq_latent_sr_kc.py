"""Super-resolution of FFHQ to 256² in Stable Diffusion's latents, with the KC loss."""

from diffnat_jax.configs import ffhq_sr_kc
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ffhq_sr_kc.get_config()
    config.latent.autoencoder = "stabilityai/sd-vae-ft-mse"
    config.model.width = 192
    config.model.multipliers = (1, 2, 2, 4)
    return config
