"""A model as the files that diffusers loads."""

import numpy as np

from diffnat_jax import files
from diffnat_jax.arrays import Params
from diffnat_jax.diffusers_io import schedulers, unet_config
from diffnat_jax.errors import UserError, require
from diffnat_jax.inference.model import Model
from diffnat_jax.networks.unet import UNet
from diffnat_jax.objective.codecs import Pixels
from diffnat_jax.objective.conditions import NEW_WORD, Condition, Text
from diffnat_jax.objective.task import Task
from diffnat_jax.objective.trainable import KeysAndValues, LowRank
from diffnat_jax.weights import hub
from diffnat_jax.weights.torch_layout import to_safetensors, to_torch

UNET_WEIGHTS = "unet/diffusion_pytorch_model.safetensors"


def contents(model: Model) -> files.Contents:
    task, params = model.task, model.weights.params
    if not isinstance(task.condition, Text):
        return _unconditional(task, params)
    if isinstance(task.trainable, LowRank):
        return {"pytorch_lora_weights.safetensors": to_safetensors(to_torch({"unet": params}))}
    if isinstance(task.trainable, KeysAndValues):
        word = str(task.condition.encoder.tokenizer.new_word)
        embedding = to_safetensors({word: np.asarray(params[NEW_WORD])})
        return _processors(task.trainable.split(params)[0]) | {f"{word}.safetensors": embedding}
    return _stable_diffusion(task.condition.encoder.pipeline, params)


def _unconditional(task: Task, params: Params) -> files.Contents:
    require(
        task.condition == Condition() and isinstance(task.codec, Pixels),
        "diffusers' DDPMPipeline is unconditional and works on pixels, and this model is not.",
    )
    if not isinstance(task.network, UNet):
        raise UserError(f"diffusers does not have the network {type(task.network).__name__}.")
    height, width, channels = task.image_shape
    unet = unet_config.to_config(task.network.architecture)
    unet |= {"in_channels": channels, "out_channels": channels}
    unet["sample_size"] = height if height == width else task.size
    scheduler = schedulers.to_config(task.process)
    parts = {
        name: ["diffusers", config["_class_name"]]
        for name, config in (("unet", unet), ("scheduler", scheduler))
    }
    return {
        "scheduler/scheduler_config.json": files.json_bytes(scheduler),
        "unet/config.json": files.json_bytes(unet),
        UNET_WEIGHTS: to_safetensors(to_torch(params)),
        "model_index.json": files.json_bytes({"_class_name": "DDPMPipeline", **parts}),
    }


def _stable_diffusion(base: str, params: Params) -> files.Contents:
    """The base pipeline with these weights in its UNet, and one file for each other's."""
    root = hub.folder(base, ["*.json", "tokenizer/*"])
    found: files.Contents = {"model_index.json": root / "model_index.json"}
    for component in files.read_json(root / "model_index.json"):
        for path in (root / component).glob("*"):
            if path.suffix in (".json", ".txt") and not path.name.startswith("."):
                found[f"{component}/{path.name}"] = path
        if component != "unet" and f"{component}/config.json" in found:
            path = hub.weights_file(base, f"{component}/")
            found[f"{component}/{path.name.replace('.fp16', '')}"] = path
    return found | {UNET_WEIGHTS: to_safetensors(to_torch(params))}


def _processors(keys_and_values: Params) -> files.Contents:
    tensors = {}
    for name, value in to_torch(keys_and_values).items():
        block, part = name.removesuffix(".weight").split(".attn2.")
        tensors[f"{block}.attn2.processor.{part}_custom_diffusion.weight"] = value
        # diffusers wants an entry for every attention layer; an empty one leaves it as it is.
        tensors[f"{block}.attn1.processor"] = np.zeros(0, np.float32)
    return {"pytorch_custom_diffusion_weights.safetensors": to_safetensors(tensors)}
