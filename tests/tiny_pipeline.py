"""A Stable Diffusion pipeline with small random networks, in the layout of the v1 repositories."""

import itertools

import jax
import numpy as np
import tokenizers

from diffnat_jax import files
from diffnat_jax.models import autoencoder, diffusers_unet, weights
from diffnat_jax.models.unet import UNet
from tests import helpers

UNET = {
    "sample_size": 8,
    "in_channels": 4,
    "out_channels": 4,
    "block_out_channels": [8, 16],
    "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
    "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "attention_head_dim": 2,
    "cross_attention_dim": 12,
}
VAE = {
    "block_out_channels": [8, 8],
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "latent_channels": 4,
}
TEXT = {
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
    "max_position_embeddings": 77,
}
SCHEDULER = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
MERGES = [("d", "o"), ("do", "g</w>"), ("t", "h"), ("th", "e</w>"), ("i", "n</w>"), ("k", "t")]
_BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
_TOKENS = [*_BYTES, *(f"{b}</w>" for b in _BYTES), *map("".join, MERGES)]
VOCABULARY = dict(zip([*_TOKENS, "<|startoftext|>", "<|endoftext|>"], itertools.count()))


def write_vocabulary(folder):
    """The tokenizer as transformers wrote it before version 5."""
    files.write_json(folder / "vocab.json", VOCABULARY)
    (folder / "merges.txt").write_text("#version: 0.2\n" + "\n".join(map(" ".join, MERGES)) + "\n")
    settings = {"pad_token": "<|endoftext|>", "model_max_length": 77}
    files.write_json(folder / "tokenizer_config.json", settings)


def _text_tensors():
    width, hidden = TEXT["hidden_size"], TEXT["intermediate_size"]
    layer = {f"self_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
    layer |= {"mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    layer |= {"layer_norm1": (width,), "layer_norm2": (width,)}
    shapes = {f"encoder.layers.{n}.{name}": x for n in (0, 1) for name, x in layer.items()}
    shapes |= {"final_layer_norm": (width,), "embeddings.position_embedding": (77, width)}
    shapes["embeddings.token_embedding"] = len(VOCABULARY), width
    random = np.random.default_rng(0)
    return {
        f"text_model.{name}.{leaf}": 0.5 * random.standard_normal(size, np.float32)
        for name, shape in shapes.items()
        for leaf, size in (("weight", shape), ("bias", shape[:1]))
    }


def _random_tensors(shapes):
    params = jax.tree.map_with_path(
        lambda path, x: x + (path[-1].key == "scale"), helpers.random_params(shapes)
    )
    return weights.to_safetensors(weights.to_torch(params))


def write(folder):
    parts = {name: ["diffusers", name] for name in ("unet", "vae", "text_encoder", "tokenizer")}
    configs = {
        "model_index.json": {"_class_name": "StableDiffusionPipeline", **parts},
        "scheduler/scheduler_config.json": SCHEDULER,
        "unet/config.json": {"_class_name": "UNet2DConditionModel", **UNET},
        "vae/config.json": {"_class_name": "AutoencoderKL", **VAE},
        "text_encoder/config.json": {"model_type": "clip_text_model", **TEXT},
    }
    configs["model_index.json"]["scheduler"] = ["diffusers", "PNDMScheduler"]
    for name, config in configs.items():
        files.write_json(folder / name, config)
    write_vocabulary(folder / "tokenizer")
    coder = autoencoder.Autoencoder(autoencoder.read_design(str(folder), "vae/"))
    coder_shapes = jax.eval_shape(coder.init, jax.random.key(0), np.zeros((1, 2, 2, 3)))["params"]
    unet_shapes = UNet(diffusers_unet.from_text_config(UNET, "tiny")).param_shapes()
    tensors = {
        f"unet/{diffusers_unet.WEIGHTS_FILE}": _random_tensors(unet_shapes),
        f"vae/{diffusers_unet.WEIGHTS_FILE}": _random_tensors(coder_shapes),
        "text_encoder/model.safetensors": weights.to_safetensors(_text_tensors()),
    }
    files.write_folder(folder, tensors, overwrite=False)
    return folder


def settings(base, **changes):
    """Overrides that fit a personalisation recipe to this pipeline. `__` in a key is a dot."""
    return {
        "subject.base": base,
        "subject.class_word": "dog",
        "subject.class_images": 3,
        "data.resolution": 16,
        "train.batch_size": 2,
        "train.steps": 4,
        "train.log_every": 2,
        "train.checkpoint_every": 2,
        "train.preview_every": 0,
        "optimizer.learning_rate": 1e-2,
        "sample.steps": 2,
    } | {key.replace("__", "."): value for key, value in changes.items()}
