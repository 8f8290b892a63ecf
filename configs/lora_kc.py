"""DreamBooth through LoRA, with the KC loss. Set data.source and subject.class_word."""

from diffnat_jax.configs import dreambooth_kc
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = dreambooth_kc.get_config()
    config.subject.method = "lora"
    config.optimizer.learning_rate = 1e-4
    config.train.checkpoint_every = 100
    return config
