"""Stable Diffusion pipelines with random weights, in the layout of the v1 repositories."""

import itertools
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from diffnat_jax import files
from diffnat_jax.diffusers_io import pipelines
from diffnat_jax.pretrained import text_encoder
from diffnat_jax.weights import torch_layout


class Sizes(NamedTuple):
    """The configs of the three networks."""

    unet: dict[str, Any]
    vae: dict[str, Any]
    text: dict[str, Any]


def _sizes(
    unet: list[int], vae: list[int], text: tuple[int, int, int], blocks: int, heads: int, side: int
) -> Sizes:
    shared = {"layers_per_block": blocks, "norm_num_groups": min(32, unet[0] // 2)}
    attending, (text_width, text_layers, text_heads) = len(unet) - 1, text
    return Sizes(
        {
            **shared,
            "sample_size": side,
            "in_channels": 4,
            "out_channels": 4,
            "block_out_channels": unet,
            "down_block_types": ["CrossAttnDownBlock2D"] * attending + ["DownBlock2D"],
            "up_block_types": ["UpBlock2D"] + ["CrossAttnUpBlock2D"] * attending,
            "attention_head_dim": heads,
            "cross_attention_dim": text_width,
        },
        {
            **shared,
            "block_out_channels": vae,
            "down_block_types": ["DownEncoderBlock2D"] * len(vae),
            "up_block_types": ["UpDecoderBlock2D"] * len(vae),
            "latent_channels": 4,
        },
        {
            "hidden_size": text_width,
            "intermediate_size": 4 * text_width,
            "num_hidden_layers": text_layers,
            "num_attention_heads": text_heads,
            "hidden_act": "quick_gelu",
            "layer_norm_eps": 1e-5,
            "max_position_embeddings": 77,
        },
    )


SIZES = {
    "tiny": _sizes([8, 16], [8, 8], (12, 2, 3), blocks=1, heads=2, side=8),
    "small": _sizes([64, 128, 256], [32, 64, 64, 64], (128, 2, 2), blocks=1, heads=4, side=16),
    "v1": _sizes([320, 640, 1280, 1280], [128, 256, 512, 512], (768, 12, 12), 2, 8, side=64),
}
SCHEDULER = {
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "clip_sample": False,
    "steps_offset": 1,
    "timestep_spacing": "trailing",
}
MERGES = [("d", "o"), ("do", "g</w>"), ("t", "h"), ("th", "e</w>"), ("i", "n</w>"), ("k", "t")]
_BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
_TOKENS = [*_BYTES, *(f"{b}</w>" for b in _BYTES), *map("".join, MERGES)]
VOCABULARY = dict(zip([*_TOKENS, "<|startoftext|>", "<|endoftext|>"], itertools.count()))
TEXT_IDS = {
    "vocab_size": len(VOCABULARY),
    "bos_token_id": len(VOCABULARY) - 2,
    "eos_token_id": len(VOCABULARY) - 1,
}
_CLASSES = {
    "unet": ["diffusers", "UNet2DConditionModel"],
    "vae": ["diffusers", "AutoencoderKL"],
    "scheduler": ["diffusers", "DDIMScheduler"],
    "text_encoder": ["transformers", "CLIPTextModel"],
    "tokenizer": ["transformers", "CLIPTokenizer"],
    "safety_checker": [None, None],
    "feature_extractor": [None, None],
}


def write_vocabulary(folder: Path) -> None:
    """The tokenizer as transformers wrote it before version 5."""
    files.write_json(folder / "vocab.json", VOCABULARY)
    (folder / "merges.txt").write_text("#version: 0.2\n" + "\n".join(map(" ".join, MERGES)) + "\n")
    settings = {"pad_token": "<|endoftext|>", "model_max_length": 77}
    files.write_json(folder / "tokenizer_config.json", settings)


def _random_file(shapes: dict[str, tuple[int, ...]]) -> bytes:
    """Scaled so that activations neither vanish nor overflow."""
    random = np.random.default_rng(0)

    def tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
        values = random.random(shape, np.float32) - 0.5
        if len(shape) == 1:
            return 0.2 * values + name.endswith("weight")
        return values * (2 / math.prod(shape[1:]) ** 0.5)

    return torch_layout.to_safetensors(
        {name: tensor(name, shape) for name, shape in shapes.items()}
    )


def write_configs(folder: Path, size: str) -> Path:
    """Enough to build and lower a step."""
    sizes = SIZES[size]
    configs = {
        "model_index.json": {"_class_name": "StableDiffusionPipeline", **_CLASSES},
        "scheduler/scheduler_config.json": SCHEDULER,
        "unet/config.json": {"_class_name": "UNet2DConditionModel", **sizes.unet},
        "vae/config.json": {"_class_name": "AutoencoderKL", **sizes.vae},
        "text_encoder/config.json": {"model_type": "clip_text_model", **sizes.text, **TEXT_IDS},
    }
    for name, config in configs.items():
        files.write_json(folder / name, config)
    write_vocabulary(folder / "tokenizer")
    return folder


def codec() -> Any:
    """Stable Diffusion's autoencoder, without weights."""
    with tempfile.TemporaryDirectory() as folder:
        return pipelines.read_task(str(write_configs(Path(folder), "v1"))).codec


def inputs_of(codec: Any, method: str, batch: int, side: int) -> np.ndarray:
    """For its "encode" or "decode"."""
    shape = (side, side, 3) if method == "encode" else (*[side // codec.factor] * 2, codec.channels)
    return np.random.default_rng(0).standard_normal((batch, *shape), np.float32)


def write(folder: Path, size: str) -> Path:
    task = pipelines.read_task(str(write_configs(folder, size)))
    shapes = {
        "text_encoder/model.safetensors": text_encoder.tensor_shapes(SIZES[size].text | TEXT_IDS),
        "unet/diffusion_pytorch_model.safetensors": torch_layout.torch_shapes(task.param_shapes),
        "vae/diffusion_pytorch_model.safetensors": torch_layout.torch_shapes(task.codec.shapes()),
    }
    for name, tensors in shapes.items():
        files.write_bytes(folder / name, _random_file(tensors))
    return folder
