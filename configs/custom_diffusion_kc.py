"""Custom Diffusion with the KC loss. Set data.source to 3 to 5 photos, and subject.class_word."""

from diffnat_jax.configs import dreambooth_kc
from ml_collections import ConfigDict

from diffnat_jax import parallel


def get_config() -> ConfigDict:
    config = dreambooth_kc.get_config()
    config.subject.method = "custom_diffusion"
    config.subject.template = "photo of a {}"
    config.data.flip = True
    config.optimizer.learning_rate = 4e-5
    config.train.batch_size = parallel.round_up_to_devices(2)
    config.train.steps = 250
    config.train.preview_every = 50
    config.train.checkpoint_every = 50
    return config
