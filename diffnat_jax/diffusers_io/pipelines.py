"""Models from diffusers' pipelines, in a folder or on the hub."""

from pathlib import Path
from typing import Any

from jax.typing import DTypeLike

from diffnat_jax import files, parallel
from diffnat_jax.arrays import Size
from diffnat_jax.diffusers_io import autoencoder_config, schedulers, unet_config
from diffnat_jax.errors import require, require_choice
from diffnat_jax.inference.model import Model
from diffnat_jax.networks.autoencoder import Autoencoder
from diffnat_jax.networks.unet import UNet
from diffnat_jax.objective.codecs import Latents, Pixels
from diffnat_jax.objective.conditions import Text
from diffnat_jax.objective.task import Task
from diffnat_jax.objective.weights import Weights
from diffnat_jax.pretrained.text_encoder import TextEncoder
from diffnat_jax.weights import hub

_STABLE_DIFFUSION = "StableDiffusionPipeline"
_KINDS = ("DDPMPipeline", "DDIMPipeline", _STABLE_DIFFUSION)


def _configs(name: str, kinds: tuple[str, ...]) -> tuple[Path, str]:
    """The folder that has a pipeline's config files, and its class."""
    root = hub.folder(name, ["model_index.json", "*config.json"])
    require(
        (root / "model_index.json").exists(),
        f"{name} is not a model: a run directory has run.json, and a diffusers pipeline has "
        "model_index.json.",
    )
    kind: Any = files.read_json(root / "model_index.json").get("_class_name")
    require_choice(f"The pipeline of {name}", kind, kinds)
    return root, kind


def _component(root: Path, name: str) -> str:
    """Early pipelines keep all their files in one folder."""
    return f"{name}/" if (root / name).is_dir() else ""


def _size(config: dict[str, Any], name: str, factor: int = 1) -> Size:
    side: Any = config.get("sample_size")
    require(side, f"The UNet of {name} has no sample_size. Add the image size to its config.json.")
    height, width = (side, side) if isinstance(side, int) else side
    return factor * height, factor * width


def _unconditional(name: str, root: Path, dtype: DTypeLike) -> Task:
    scheduler = files.read_json(root / _component(root, "scheduler") / "scheduler_config.json")
    process = schedulers.from_config(scheduler, name)
    clip = scheduler.get("clip_sample_range", 1.0) if scheduler.get("clip_sample", True) else None
    config = files.read_json(root / _component(root, "unet") / "config.json")
    channels = 1 if config.get("in_channels") == 1 else 3
    network = UNet(unet_config.from_config(config, name), out_channels=channels, dtype=dtype)
    hub.require_supported(name, config, {"in_channels": channels, "out_channels": channels})
    return Task(network, process, _size(config, name), Pixels(channels), clip=clip)


def stable_diffusion(name: str, dtype: DTypeLike) -> Task:
    """Reads the configs only."""
    root, _ = _configs(name, (_STABLE_DIFFUSION,))
    config = files.read_json(root / "unet/config.json")
    architecture = unet_config.from_text_config(config, name)
    design, text = autoencoder_config.read_design(name, "vae/"), TextEncoder.open(name)
    channels = dict.fromkeys(("in_channels", "out_channels"), design.latent_channels)
    hub.require_supported(name, config, {**channels, "cross_attention_dim": text.width})
    return Task(
        UNet(architecture, out_channels=design.latent_channels, dtype=dtype),
        schedulers.from_config(files.read_json(root / "scheduler/scheduler_config.json"), name),
        _size(config, name, design.factor),
        Latents(name, Autoencoder(design, dtype), "vae/"),
        Text(text),
        clip=None,
    )


def read_task(name: str) -> Task:
    root, kind = _configs(name, _KINDS)
    dtype = parallel.compute_dtype()
    return (
        stable_diffusion(name, dtype)
        if kind == _STABLE_DIFFUSION
        else _unconditional(name, root, dtype)
    )


def with_weights(name: str, task: Task) -> Model:
    root, _ = _configs(name, _KINDS)
    params = hub.read_params(name, _component(root, "unet"), task.param_shapes)
    return Model(task, Weights(params, task.load_frozen()), task.default_sampling)
